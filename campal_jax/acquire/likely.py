"""Cheap and tight upper bounds for Core-set, from the centres whose mean view is nearest."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Bool, Float

from campal_jax.acquire.distances import (
    Embeddings,
    block_kernel,
    block_of,
    pairwise,
    require_finite,
)
from campal_jax.acquire.nearest import BLOCK_VIEWS, ROW_VIEWS, Bounds, closest
from campal_jax.runtime import sharding, tiling
from campal_jax.types import Indices

Means = Float[np.ndarray, "N 1 D"]
_GUESSES = 8

_mean_kernel = sharding.pmap_rows(lambda _, sets: sets.factors()[0].mean(1, keepdims=True))


def mean_views(sets: Embeddings, name: str) -> Means:
    """Each sample's mean view, as a set of one."""
    if sets.features.shape[1] == 1:
        return require_finite(np.asarray(sets.features, np.float32), name)
    return require_finite(sets.map(_mean_kernel, None, views=2048), name)


@functools.cache
def _paired_kernel(kind: str) -> Callable[[None, tuple[Embeddings, Embeddings]], jax.Array]:
    def one_pair(a: Embeddings, b: Embeddings) -> jax.Array:
        return pairwise(Embeddings(a.features[None]), Embeddings(b.features[None]), kind)[0, 0]

    return sharding.pmap_rows(lambda _, pairs: jax.vmap(one_pair)(*pairs))


class LikelyCenters:
    """Guesses at each candidate's nearest centre. A wrong guess costs time, and never a pick."""

    def __init__(self, pool: Embeddings, means: Means, centers: Embeddings, kind: str) -> None:
        self.tile_rows = pool.tile_rows(ROW_VIEWS)
        self._pool, self._centers, self._kind = pool, centers, kind
        self._means, self._center_means = means, mean_views(centers, "centers")
        # Between single points the first guess is right.
        self._single = pool.features.shape[1] == centers.features.shape[1] == 1
        self._pending = np.full(len(means), not self._single)

    def first_bounds(self) -> Bounds:
        """Every candidate's distance to its likeliest centre."""
        likeliest = closest(Embeddings(self._means), Embeddings(self._center_means), 512)

        def paired(tile: Indices) -> jax.Array:
            pairs = self._pool.take(tile), self._centers.take(likeliest[tile])
            return _paired_kernel(self._kind)(None, pairs)

        return tiling.map_tiles(paired, np.arange(len(likeliest)), self._pool.tile_rows(1024))

    def stale(self, rows: Indices | int | slice = slice(None)) -> Bool[np.ndarray, "..."]:
        """Whether each of `rows` has further guesses to try."""
        return self._pending[rows]

    def tighten(self, bounds: Bounds, rows: Indices, floor: float) -> None:
        """Tries the next few guesses for `rows`, which spares most of them the other centres."""
        targets, kernel = self._center_means[:, 0], block_kernel(self._kind)
        guesses, halves = min(_GUESSES, len(targets)), np.einsum("ld,ld->l", targets, targets) / 2
        for tile, _ in tiling.tiles(rows, self.tile_rows):
            if bounds[tile].max() < floor:
                continue
            # einsum, because BLAS would start threads that then spin against XLA's.
            gaps = halves - np.einsum("nd,ld->nl", self._means[tile, 0], targets)
            guessed = np.unique(np.argpartition(gaps, guesses - 1)[:, :guesses])
            for members, _ in tiling.tiles(guessed, self._centers.tile_rows(BLOCK_VIEWS)):
                block = block_of(self._centers, members, self._pool)
                found = self._pool.map(kernel, block, ROW_VIEWS, tile).min(1)
                bounds[tile] = np.minimum(bounds[tile], found)
            self._pending[tile] = False
