"""Core-set (Sener and Savarese, 2018): greedy farthest-first selection over sets of views."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Float

from campal_jax import parallel
from campal_jax.acquire.distances import Embeddings, checked_pair, pairwise, require_finite
from campal_jax.acquire.nearest import Bounds, References, distances_to
from campal_jax.acquire.ranking import top_k
from campal_jax.arrays import as_count
from campal_jax.types import Array, Indices


def k_center(
    candidates: Float[Array, "N V D"], centers: Float[Array, "L W D"], k: int, *, kind: str
) -> Indices:
    """Picks `k` candidates in turn, each the farthest from the centres and the earlier picks.

    With no centres, the first pick is the candidate whose mean view is nearest the mean. Ties go
    to the lower index. The picks are exactly greedy, though most distances are never computed.

    >>> k_center([[[1.0]], [[9.0]], [[5.0]]], [[[0.0]]], 2, kind="standard")
    array([1, 2])
    """
    pool, known = checked_pair(candidates, centers, ("candidates", "centers"))
    picks, covered = References(pool, pool, kind), References(pool, known, kind)
    covered.indices.extend(range(len(known.features)))
    k = min(as_count(k, "k"), len(pool.features))
    if not k:
        return np.empty(0, int)

    means = _mean_views(pool, "candidates")
    if covered.indices:
        bounds = _distances_to_likely_nearest(pool, means, known, kind)
    else:
        offsets = means - means.mean(0, dtype=np.float64).astype(np.float32)
        picks.indices.append(int(np.einsum("nvd,nvd->n", offsets, offsets).argmin()))
        bounds = distances_to(pool, picks.indices[0], kind)
    require_finite(bounds, "candidates or centers")
    while len(picks.indices) < k:
        # Masked, because in float32 a pick's distance to itself need not be 0.
        bounds[picks.indices[-1:]] = -np.inf
        picks.indices.append(_farthest(bounds, (picks, covered)))
    return np.array(picks.indices)


def _farthest(bounds: Bounds, groups: tuple[References, ...]) -> int:
    """Tightens the largest bounds until the largest of all is exact, and returns its row."""
    counts = {group: group.tile_rows for group in groups}
    while True:
        best = int(bounds.argmax())
        group = next((group for group in groups if group.stale(best)), None)
        if group is None:
            return best
        stale = np.flatnonzero(group.stale())
        rows = stale[top_k(bounds[stale], counts[group])]
        # A row stops once it falls behind one that is already exact, or out of this batch.
        exact = ~np.logical_or.reduce([other.stale() for other in groups])
        floor = max(bounds.max(where=exact, initial=0), bounds[rows[-1]])
        group.tighten(bounds, rows, floor)
        counts[group] *= 2


_mean_kernel = parallel.spread(lambda _, sets: sets.factors()[0].mean(1, keepdims=True))


def _mean_views(sets: Embeddings, name: str) -> Float[np.ndarray, "N 1 D"]:
    if sets.features.shape[1] == 1:
        return require_finite(np.asarray(sets.features, np.float32), name)
    return require_finite(sets.map(_mean_kernel, None, views=2048), name)


@parallel.spread
def _closest_kernel(block: Embeddings, points: Embeddings) -> tuple[jax.Array, jax.Array]:
    distances = pairwise(points, block, "standard")
    return distances.min(1), distances.argmin(1)


@functools.cache
def _paired_kernel(kind: str) -> Callable[[None, tuple[Embeddings, Embeddings]], jax.Array]:
    def one_pair(a: Embeddings, b: Embeddings) -> jax.Array:
        return pairwise(Embeddings(a.features[None]), Embeddings(b.features[None]), kind)[0, 0]

    return parallel.spread(lambda _, pairs: jax.vmap(one_pair)(*pairs))


def _distances_to_likely_nearest(
    pool: Embeddings, means: Float[np.ndarray, "N 1 D"], centers: Embeddings, kind: str
) -> Bounds:
    """Each candidate's distance to the centre with the nearest mean view: often its minimum."""
    points, center_points = Embeddings(means), Embeddings(_mean_views(centers, "centers"))
    rows = np.arange(len(means))
    gaps, likely = np.full(len(rows), np.inf), np.zeros(len(rows), int)
    for members, _ in parallel.tiles(np.arange(len(centers.features)), points.tile_rows(512)):
        block = parallel.replicate(center_points.take(members))
        found, where = points.map(_closest_kernel, block, views=1024)
        gaps, likely = np.minimum(found, gaps), np.where(found < gaps, members[where], likely)
    return parallel.map_tiles(
        lambda tile: _paired_kernel(kind)(None, (pool.take(tile), centers.take(likely[tile]))),
        rows,
        pool.tile_rows(2048),
    )
