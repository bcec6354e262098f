"""The graph of nearest neighbours among a pool's features."""

import hashlib

import jax
import numpy as np
from jaxtyping import Float, Int

from campal_jax.models.feature_cache import FeatureCache
from campal_jax.models.kernel_head import squared_distances
from campal_jax.runtime import device, sharding, tiling

_ROWS = 256


def nearest_neighbours(
    points: Float[np.ndarray, "N D"], k: int, cache: FeatureCache
) -> Int[np.ndarray, "N k"]:
    """Each point's `k` nearest points, itself among them, by exact search. `cache` keeps them.

    >>> nearest_neighbours(np.float32([[0], [5], [1]]), 2, FeatureCache()).tolist()
    [[0, 2], [1, 2], [2, 0]]
    """

    def search(_: object) -> np.ndarray:
        everyone, size = sharding.replicate(points), device.round_up(_ROWS)
        shared = everyone, np.empty(min(k, len(points)))
        rows = np.arange(len(points))
        return tiling.map_tiles(lambda tile: _nearest(shared, points[tile]), rows, size)[None]

    digest = hashlib.sha256(np.ascontiguousarray(points).data).digest()
    return cache.get(f"neighbours_{k}_{digest.hex()[:24]}", [digest], search)[0].astype(np.int32)


@sharding.pmap_rows
def _nearest(shared: tuple[jax.Array, jax.Array], points: jax.Array) -> jax.Array:
    everyone, places = shared
    return jax.lax.top_k(-squared_distances(points, everyone), len(places))[1]
