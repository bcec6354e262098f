"""Query the images that best stand for those that the model is unsure of.

The idea is Uncertainty Herding's (Bae et al., 2025). The sampling and the cost are ours.
"""

import jax
import jax.numpy as jnp
import numpy as np

from campal_jax.acquire.clusters import unit_norm
from campal_jax.acquire.cover import cover
from campal_jax.runtime import keys, progress
from campal_jax.selectors.base import Scene, WithoutViews
from campal_jax.types import Indices, Key, Outputs

_SAMPLE, _SAMPLE_PER_PICK = 3000, 4


@jax.jit
def _doubts(outputs: Outputs) -> jax.Array:
    p = jnp.pad(jax.nn.softmax(outputs.logits), ((0, 0), (0, 1)))  # There may be only one class.
    first, second = jax.lax.top_k(p, 2)[0].T
    # With a floor, a model that has no doubts still covers the pool.
    return (1 - first + second) ** 2 + 1e-9


def priority_sample(
    rng: np.random.Generator, weights: np.ndarray, size: int
) -> tuple[Indices, np.ndarray]:
    """`size` rows, heavy ones more often, and weights under which their sums are unbiased.

    It is the priority sampling of Duffield et al. (2007).
    """
    priorities = weights / (1 - rng.random(len(weights)))
    order = np.argsort(-priorities, kind="stable")
    rows, threshold = np.sort(order[:size]), priorities[order[size:]].max(initial=0)
    return rows, np.maximum(weights[rows], np.float32(threshold))


class Herding(WithoutViews):
    """Coverage among a sample drawn by uncertainty, so its time hardly grows with the pool."""

    needs_logits = False

    def __call__(self, key: Key, scene: Scene, k: int) -> Indices:
        """Facility location on centred features, weighted by (1 - margin)^2."""
        doubts = scene.candidates.originals(_doubts)
        size = max(_SAMPLE, _SAMPLE_PER_PICK * k)
        rows, weights = priority_sample(keys.generator(key), doubts, size)
        features = scene.candidates.features(rows)
        known = scene.labeled.features() if len(scene.labeled.views) else features[:0]
        with progress.phase("selection"):
            centre = features.mean(0)
            features, known = unit_norm(features - centre), unit_norm(known - centre)
            return rows[np.asarray(cover(features, known, features, weights, k))]
