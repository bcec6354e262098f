"""k-means, and how typical each point is of its cluster."""

from typing import Any

import numpy as np
import scipy
from jaxtyping import Float

from campal_jax.acquire.distances import Embeddings
from campal_jax.acquire.nearest import closest
from campal_jax.acquire.seeding import spread_out
from campal_jax.types import Indices

Points = Float[np.ndarray, "N D"]
_ITERATIONS, _NEIGHBOURS = 20, 20
# Of a larger cluster, a sample of this size stands for the whole, which keeps the time linear.
_LARGEST_SAMPLE = 2000


def unit_norm(points: Any) -> Any:
    """The points scaled to length 1. The origin stays where it is."""
    xp = points.__array_namespace__()
    return points / xp.maximum(xp.linalg.norm(points, axis=-1, keepdims=True), 1e-12)


def k_means(rng: np.random.Generator, points: Points, k: int) -> Indices:
    """Each point's cluster, by Lloyd's algorithm from k-means++ seeds."""
    sets, rows = Embeddings(points[:, None]), np.arange(len(points))
    salt, first = rng.integers(2**32, size=1, dtype=np.uint32), int(rng.choice(rows))
    centers = points[spread_out(salt, sets, first, k, "standard", "the features")]
    clusters = np.full(len(points), -1)
    for _ in range(_ITERATIONS):
        before, clusters = clusters, closest(sets, Embeddings(centers[:, None]), block_views=128)
        if (clusters == before).all():
            break
        members = scipy.sparse.csr_array(
            (np.ones(len(rows), np.float32), (clusters, rows)), (k, len(rows))
        )
        sizes = np.bincount(clusters, minlength=k)[:, None]
        np.divide(members @ points, sizes, out=centers, where=sizes > 0)
    return clusters


def most_typical_first(rng: np.random.Generator, points: Points) -> Indices:
    """Orders unit-norm points by their mean distance to their 20 nearest neighbours."""
    order = (
        np.arange(len(points)) if len(points) <= _LARGEST_SAMPLE else rng.permutation(len(points))
    )
    sample = points[order[:_LARGEST_SAMPLE]].astype(np.float64)
    squared = np.maximum(2 - 2 * sample @ sample.T, 0)
    # A point is its own nearest neighbour, hence one more.
    count = min(_NEIGHBOURS, len(sample) // 2) + 1
    spacing = np.sqrt(np.partition(squared, count - 1)[:, :count]).sum(1)
    # Rounded, because two points that are each other's neighbour tie, and noise must not decide.
    order[: len(sample)] = order[np.argsort(spacing.round(5), kind="stable")]
    return order
