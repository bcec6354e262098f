"""Greedy facility location: the picks that bring a weighted pool closest to a labeled point."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from campal_jax.acquire.clusters import Points
from campal_jax.acquire.distances import Block, Embeddings, block_of, to_block
from campal_jax.acquire.nearest import Bounds, References, distances_to
from campal_jax.runtime import sharding, tiling
from campal_jax.types import Indices

# The squared distance between opposite unit vectors, which stands for "no centre yet".
_FARTHEST = 4.0
# A pick usually comes nearest to a few targets, and the first pass concerns them all.
_FEW, _MANY = 32, 512
_ROWS = 4096


def cover(
    candidates: Points, centers: Points, targets: Points, weights: Float[np.ndarray, " M"], k: int
) -> Indices:
    """Picks `k` candidates in turn, each the one that most lowers the cost of the targets.

    A target costs its weight times its squared distance to the nearest centre or pick. No point
    is longer than 1. Ties go to the lower index.

    >>> line = np.float32([[-1.0], [0.3], [0.4], [0.5], [1.0]])
    >>> cover(line, line[:1], line[:4], np.ones(4), 1)
    array([2])
    """
    pool, known, wanted = (Embeddings(x[:, None]) for x in (candidates, centers, targets))
    gaps, everyone = np.full(len(targets), _FARTHEST, np.float32), np.arange(len(targets))
    covered = References(wanted, known, "standard")
    covered.indices.extend(range(len(centers)))
    covered.tighten(gaps, everyone, -np.inf)

    def savings(rows: Indices, nearer: Bounds) -> np.ndarray:
        """What each candidate would save on the targets at `rows`, beyond the gaps `nearer`."""
        total, size = np.zeros(len(candidates)), _FEW if len(rows) <= 4 * _FEW else _MANY
        for tile, count in tiling.tiles(rows, size):
            shares = np.float32(weights[tile] * (np.arange(size) < count))
            shared = block_of(wanted, tile, pool), gaps[tile], nearer[tile], shares
            total += pool.map(_savings_kernel, shared, _ROWS)
        return total

    # A pick changes only the terms of the targets that it is nearest to, so gains stay exact.
    gains, picks = savings(everyone, np.zeros_like(gaps)), []
    for _ in range(k):
        picks.append(int(gains.argmax()))
        nearer = np.minimum(gaps, distances_to(wanted, picks[-1], "standard", pool))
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
