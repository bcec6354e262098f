"""Greedy facility location: the picks that bring a weighted pool closest to a labeled point."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from campal_jax.acquire import dense
from campal_jax.acquire.distances import Block, Embeddings, block_of, prepare, to_block
from campal_jax.acquire.nearest import Bounds, References, distances_to
from campal_jax.runtime import sharding, tiling
from campal_jax.runtime.data_parallel import all_gather
from campal_jax.types import Array, Indices

Points = Float[Array, "N D"]
# The squared distance between opposite unit vectors, which stands for "no centre yet".
_FARTHEST = 4.0
# A pick usually comes nearest to a few targets, and the first pass concerns them all.
_FEW, _MANY = 32, 512
_ROWS = 4096


def cover(
    candidates: Points, centers: Points, targets: Points, weights: Float[Array, " M"], k: int
) -> dense.Picks:
    """Picks `k` candidates in turn, each the one that most lowers the cost of the targets.

    A target costs its weight times its squared distance to the nearest centre or pick. No point
    is longer than 1. Ties go to the lower index. Works under `jit` too.

    >>> line = np.float32([[-1.0], [0.3], [0.4], [0.5], [1.0]])
    >>> cover(line, line[:1], line[:4], np.ones(4), 1)
    array([2])
    """
    pool, known, wanted = (Embeddings(x[:, None]) for x in (candidates, centers, targets))
    if not dense.suits((pool, known, wanted, weights), 4 * len(candidates) * len(targets)):
        return _lazily(pool, known, wanted, np.asarray(weights), k)
    # Targets are padded as centres are, and the repeats get no weight.
    shared = dense.padded(known), *dense.padded((wanted, weights)), len(targets)
    return dense.select(_densely, pool, shared, k)[0]


def _densely(
    pool: Embeddings, is_real: jax.Array, shared: tuple[Any, ...], k: int
) -> tuple[jax.Array, list[Any]]:
    centers, targets, weights, count = shared
    weights, anchor = weights * (jnp.arange(len(weights)) < count), dense.row_of(pool, 0)
    distances = to_block(pool, prepare(targets, anchor), "standard")

    def savings(gaps: jax.Array, _: jax.Array) -> jax.Array:
        return all_gather(jnp.sum(jnp.maximum(gaps - distances, 0) * weights, axis=1))

    gaps = jnp.minimum(dense.nearest(targets, centers, anchor, "standard"), _FARTHEST)
    return dense.greedy(
        savings, lambda pick: dense.row_of(distances, pick)[0], gaps, is_real, k
    ), []


def _lazily(
    pool: Embeddings, known: Embeddings, wanted: Embeddings, weights: np.ndarray, k: int
) -> Indices:
    gaps, everyone = np.full(len(weights), _FARTHEST, np.float32), np.arange(len(weights))
    covered = References(wanted, known, "standard")
    covered.indices.extend(range(len(known.features)))
    covered.tighten(gaps, everyone, -np.inf)

    def savings(rows: Indices, nearer: Bounds) -> np.ndarray:
        """What each candidate would save on the targets at `rows`, beyond the gaps `nearer`."""
        total, size = np.zeros(len(pool.features)), _FEW if len(rows) <= 4 * _FEW else _MANY
        for tile, count in tiling.tiles(rows, size):
            shares = np.float32(weights[tile] * (np.arange(size) < count))
            shared = block_of(wanted, tile, pool), gaps[tile], nearer[tile], shares
            total += pool.map(_savings_kernel, shared, _ROWS)
        return total

    # A pick changes only the terms of the targets that it is nearest to, so gains stay exact.
    gains, picks = savings(everyone, np.zeros_like(gaps)), []
    for _ in range(k):
        picks.append(int(gains.argmax()))
        nearer = np.minimum(gaps, distances_to(wanted, picks[-1:], "standard", pool))
        gains -= savings(np.flatnonzero(nearer < gaps), nearer)
        gains[picks[-1]], gaps = -np.inf, nearer
    return np.array(picks, int)


@sharding.pmap_rows
def _savings_kernel(
    shared: tuple[Block, jax.Array, jax.Array, jax.Array], candidates: Embeddings
) -> Float[jax.Array, " N"]:
    targets, gaps, nearer, weights = shared
    distances = jnp.clip(to_block(candidates, targets, "standard"), nearer, gaps)
    return jnp.matmul(gaps - distances, weights, precision="highest")
