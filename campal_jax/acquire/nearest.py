"""Each candidate's set distance to its nearest reference, worked out only as far as needed.

A minimum over some references bounds the minimum over all from above. Core-set and BADGE both
keep such a bound for every candidate, and tighten it only where it could change the next pick.
"""

import jax
import numpy as np
from jaxtyping import Bool, Float

from campal_jax.acquire.distances import Block, Embeddings, block_kernel, block_of, to_block
from campal_jax.runtime import sharding, tiling
from campal_jax.types import Indices

Bounds = Float[np.ndarray, " N"]
# Few rows, since few need tightening at a time; yet enough for a product at full speed.
ROW_VIEWS, BLOCK_VIEWS = 256, 1024


def _narrowed(views: int, sets: Embeddings) -> int:
    """Smaller tiles for sets of few views, whose full tiles would be mostly padding."""
    return views * min(sets.features.shape[1], 8) // 8


class References:
    """A growing list of centres from `source`, and how many each candidate was compared with."""

    def __init__(
        self,
        candidates: Embeddings,
        source: Embeddings,
        kind: str,
        block_views: int = BLOCK_VIEWS,
        row_views: int = ROW_VIEWS,
    ) -> None:
        self.indices: list[int] = []
        self._row_views = _narrowed(row_views, candidates)
        self.tile_rows = candidates.tile_rows(self._row_views)
        self._candidates = candidates
        self._source = source
        self._kernel = block_kernel(kind)
        self._block_size = source.tile_rows(_narrowed(block_views, source))
        self._met = np.zeros(len(candidates.features), np.int32)
        self._blocks: dict[int, tuple[int, Block]] = {}

    def stale(self, rows: Indices | int | slice = slice(None)) -> Bool[np.ndarray, "..."]:
        """Whether the bound of each of `rows` still leaves out some centre."""
        return self._met[rows] < len(self.indices)

    def tighten(self, bounds: Bounds, rows: Indices, floors: Bounds | float) -> None:
        """Lowers `bounds[rows]` until each is exact, or has fallen below its floor."""
        for start in range(0, len(self.indices), self._block_size):
            end = min(start + self._block_size, len(self.indices))
            due = (self._met[rows] >= start) & (self._met[rows] < end)
            alive = bounds[rows] >= floors
            needed = np.count_nonzero(due & alive)
            if not needed:
                continue
            # A tile costs the same full or empty, so rows that have dropped out fill the last.
            chosen = np.concatenate([rows[due & alive], rows[due & ~alive]])
            chosen = chosen[: needed + -needed % self.tile_rows]
            bounds[chosen] = np.minimum(bounds[chosen], self._nearest(chosen, start, end))
            self._met[chosen] = end

    def _nearest(self, rows: Indices, start: int, end: int) -> Bounds:
        if self._blocks.get(start, (0,))[0] != end:
            # Repeating references fills the block without changing any minimum.
            members = np.resize(self.indices[start:end], self._block_size)
            self._blocks[start] = end, block_of(self._source, members, self._candidates)
        return self._candidates.map(
            self._kernel, self._blocks[start][1], self._row_views, rows
        ).min(1)


def distances_to(candidates: Embeddings, rows: list[int], kind: str) -> Bounds:
    """Every candidate's set distance to the nearest of a few of its own `rows`."""
    references = block_of(candidates, np.array(rows), candidates)
    return candidates.map(block_kernel(kind), references, views=2048).min(1)


@sharding.pmap_rows
def _closest_kernel(block: Block, points: Embeddings) -> tuple[jax.Array, jax.Array]:
    distances = to_block(points, block, "standard")
    return distances.min(1), distances.argmin(1)


def closest(points: Embeddings, targets: Embeddings, block_views: int) -> Indices:
    """For each point, the row of the nearest target. Both are sets of one view."""
    gaps, rows = np.full(len(points.features), np.inf), np.zeros(len(points.features), int)
    for tile, _ in tiling.tiles(np.arange(len(targets.features)), points.tile_rows(block_views)):
        found, where = points.map(_closest_kernel, block_of(targets, tile, points), 1024)
        gaps, rows = np.minimum(found, gaps), np.where(found < gaps, tile[where], rows)
    return rows
