"""k-means++ seeding, as a race: each candidate runs at its distance to the nearest earlier pick.

With an exponential length for each, the winner is drawn in proportion to that distance. So a draw
is a maximum, which the lazy and the dense selection both find, with the same result.
"""

from typing import Any

import numpy as np

from campal_jax.acquire.distances import Embeddings, require_finite
from campal_jax.acquire.nearest import Bounds, References, distances_to
from campal_jax.acquire.ranking import top_k
from campal_jax.runtime import keys
from campal_jax.types import Array, Indices

# The first pick is an outlier and bounds nothing well, so all candidates meet this many at once.
_EARLY_PICKS = 4
_ROW_VIEWS = 64  # The winner is nearly always among the first few leaders.


def race_lengths(salt: Any, turn: Any, count: int) -> Any:
    """Exponential draws for the first `count` candidates, in NumPy or in compiled code."""
    xp = salt.__array_namespace__()
    bits = keys.scramble(keys.scramble(salt, xp.full(1, turn)), xp.arange(count, dtype=np.uint32))
    # Short of 1, which float32 would round the largest up to.
    return -xp.log1p((bits.astype(np.float32) + 0.5) * np.float32(-(1 - 2**-24) / 2**32))


def speeds(distances: Array) -> Any:
    """The distances with a floor, so that candidates which all lie at 0 win equally often."""
    return distances.__array_namespace__().maximum(distances, np.float32(1e-30))


def spread_out(salt: Array, pool: Embeddings, first: int, k: int, kind: str, name: str) -> Indices:
    """`first`, then picks in proportion to the set distance to the nearest earlier one: k in all.

    Most distances are never computed. `name` is what the user knows `pool` as.
    """
    picks = References(pool, pool, kind, row_views=_ROW_VIEWS)
    picks.indices.append(first)
    bounds = require_finite(distances_to(pool, [first], kind), name)
    while (turn := len(picks.indices)) < k:
        if turn == _EARLY_PICKS:
            bounds = np.minimum(bounds, distances_to(pool, picks.indices, kind))
        lengths = race_lengths(salt, turn, len(bounds))
        lengths[picks.indices] = np.inf
        picks.indices.append(_winner(bounds, lengths, picks))
    return np.array(picks.indices)


def _winner(bounds: Bounds, lengths: np.ndarray, picks: References) -> int:
    """Tightens the leaders' bounds until the one in front is exact."""
    count = picks.tile_rows
    while picks.stale(best := int((paces := speeds(bounds) / lengths).argmax())):
        picks.tighten(bounds, top_k(paces, count), -np.inf)
        count *= 2
    return best
