"""Core-set (Sener and Savarese, 2018): greedy farthest-first selection over sets of views."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from campal_jax.acquire import dense
from campal_jax.acquire.distances import Embeddings, check_kind, checked_pair, require_finite
from campal_jax.acquire.likely import LikelyCenters, mean_views
from campal_jax.acquire.nearest import BLOCK_VIEWS, Bounds, References, distances_to
from campal_jax.acquire.ranking import top_k
from campal_jax.runtime.arrays import as_count
from campal_jax.runtime.data_parallel import all_gather
from campal_jax.types import Array, Indices


def k_center(
    candidates: Float[Array, "N V D"], centers: Float[Array, "L W D"], k: int, *, kind: str
) -> dense.Picks:
    """Picks `k` candidates in turn, each the farthest from the centres and the earlier picks.

    With no centres, the first pick is the candidate whose mean view is nearest the mean. Ties go
    to the lower index. The picks are exactly greedy, though a CPU never computes most distances.
    Works under `jit` too.

    >>> k_center([[[1.0]], [[9.0]], [[5.0]]], [[[0.0]]], 2, kind="standard")
    array([1, 2])
    """
    pool, known = checked_pair(candidates, centers, ("candidates", "centers"))
    check_kind(kind)
    if not (k := min(as_count(k, "k"), len(pool.features))):
        return np.empty(0, int)
    if not dense.suits((pool, known), pool.nbytes + known.nbytes):
        return _lazily(pool, known, k, kind)
    picks, norm = dense.select(_densely, pool, dense.padded(known), k, kind)
    require_finite(norm, "candidates or centers")
    return picks


def _densely(
    pool: Embeddings, is_real: jax.Array, centers: Embeddings, k: int, kind: str
) -> tuple[jax.Array, jax.Array]:
    gaps = first = all_gather(dense.nearest(pool, centers, dense.row_of(pool, 0), kind))
    if not len(centers.features):
        means = all_gather(pool.factors()[0].mean(1))
        first = -jnp.square(means - means.mean(0, where=is_real[:, None])).sum(1)

    def priorities(gaps: jax.Array, turn: jax.Array) -> jax.Array:
        return jnp.where(turn, gaps, first)

    picks = dense.greedy(priorities, dense.distances_within(pool, kind), gaps, is_real, k)
    return picks, dense.largest_norm(pool, centers)


def _lazily(pool: Embeddings, known: Embeddings, k: int, kind: str) -> Indices:
    picks, covered = References(pool, pool, kind), References(pool, known, kind, 2 * BLOCK_VIEWS)
    covered.indices.extend(range(len(known.features)))
    means = mean_views(pool, "candidates")
    groups: tuple[References | LikelyCenters, ...] = (picks, covered)
    if covered.indices:
        likely = LikelyCenters(pool, means, known, kind)
        bounds, groups = likely.first_bounds(), (picks, likely, covered)
    else:
        offsets = means - means.mean(0, dtype=np.float64).astype(np.float32)
        picks.indices.append(int(np.einsum("nvd,nvd->n", offsets, offsets).argmin()))
        bounds = distances_to(pool, picks.indices, kind)
    require_finite(bounds, "candidates or centers")
    while len(picks.indices) < k:
        # Masked, because in float32 a pick's distance to itself need not be 0.
        bounds[picks.indices[-1:]] = -np.inf
        picks.indices.append(_farthest(bounds, groups))
    return np.array(picks.indices)


def _farthest(bounds: Bounds, groups: tuple[References | LikelyCenters, ...]) -> int:
    """Tightens the largest bounds until the largest of all is exact, and returns its row.

    `groups` run from the cheapest way of tightening to the dearest.
    """
    counts = {group: group.tile_rows for group in groups}

    def leading(group: References | LikelyCenters) -> Indices:
        stale = np.flatnonzero(group.stale())
        return stale[top_k(bounds[stale], counts[group])]

    while True:
        best = int(bounds.argmax())
        group = next((group for group in groups if group.stale(best)), None)
        if group is None:
            return best
        exact = ~np.logical_or.reduce([other.stale() for other in groups])
        to_beat = bounds.max(where=exact, initial=0)
        # A dear way waits until the cheaper ones are spent on all contenders in its batch.
        rows = leading(group)
        contenders = rows[bounds[rows] >= to_beat]
        if (cheapest := next(g for g in groups if g.stale(contenders).any())) is not group:
            group, rows = cheapest, leading(cheapest)
        # A row stops once it cannot win, or falls out of this batch.
        group.tighten(bounds, rows, max(to_beat, bounds[rows[-1]]))
        counts[group] *= 2
