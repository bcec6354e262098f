"""k-means++ seeding: exact, though most distances are never computed."""

import numpy as np

from campal_jax.acquire.distances import Embeddings, require_finite
from campal_jax.acquire.nearest import Bounds, References, distances_to
from campal_jax.types import Indices

# Not a tile size, so that the picks are the same on any hardware.
_FIRST_PROPOSALS = 16


def spread_out(
    rng: np.random.Generator, pool: Embeddings, first: int, k: int, kind: str, name: str
) -> Indices:
    """`first`, then picks in proportion to the set distance to the nearest earlier one: k in all.

    `name` is what the user knows `pool` as.
    """
    picks = References(pool, pool, kind)
    picks.indices.append(first)
    weights = require_finite(distances_to(pool, first, kind), name)
    while len(picks.indices) < k:
        # Masked, because in float32 a pick's distance to itself need not be 0.
        weights[picks.indices[-1]] = 0
        picks.indices.append(_draw(rng, weights, picks))
    return np.array(picks.indices)


def _draw(rng: np.random.Generator, weights: Bounds, picks: References) -> int:
    """One draw in proportion to the exact weights, by rejection from their stale upper bounds."""
    count = _FIRST_PROPOSALS
    while (cumulative := np.cumsum(weights, dtype=np.float64))[-1] > 0:
        proposals = np.searchsorted(cumulative, rng.random(count) * cumulative[-1], side="right")
        # Set before tightening: acceptance is the exact weight over the weight at draw time.
        thresholds = rng.random(count) * weights[proposals]
        picks.tighten(weights, proposals, thresholds)
        if (accepted := weights[proposals] > thresholds).any():
            return int(proposals[accepted.argmax()])
        count = min(2 * count, max(len(weights), _FIRST_PROPOSALS))
    return int(rng.choice(np.delete(np.arange(len(weights)), picks.indices)))
