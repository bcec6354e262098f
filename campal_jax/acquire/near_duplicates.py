"""A batch without near-duplicates, from any way of ranking."""

import itertools
from collections.abc import Callable

import numpy as np

from campal_jax.acquire.clusters import Points
from campal_jax.types import Indices


def without_near_duplicates(
    rank: Callable[[Indices, int], Indices], features: Points, k: int, cosine: float
) -> Indices:
    """The first `k` picks whose unit `features` lie below this `cosine` with all earlier ones.

    `rank(rows, count)` picks `count` of `rows`, best first. A replacement is a later pick of a
    longer ranking, so a method that spreads its picks spreads it from the whole batch. Where too
    few are unlike, near-duplicates fill it.
    """
    offered, unlike = np.arange(len(features)), np.ones(len(features), bool)
    first = ranking = rank(offered, k)
    kept: list[int] = []
    for attempt in itertools.count(1):
        for row in ranking:
            if unlike[row] and len(kept) < k:
                kept.append(row)
                unlike &= np.einsum("nd,d->n", features, features[row]) < cosine
                unlike[row] = False
        if len(kept) == k or not unlike.any():
            break
        if attempt > 1:
            # A long burst would fill ranking after ranking. What is kept stays, to be spread from.
            offered = np.union1d(np.flatnonzero(unlike), kept)
        ranking = rank(offered, min(k * 2 ** min(attempt, 3), len(offered)))
    return np.append(kept, first[~np.isin(first, kept)][: k - len(kept)]).astype(int)
