"""Query the images that best stand for the parts of the pool where two classes compete.

The idea is Uncertainty Herding's (Bae et al., 2025). The weights and the cost are ours.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from campal_jax.acquire.clusters import unit_norm
from campal_jax.acquire.cover import cover
from campal_jax.acquire.scores import runner_up
from campal_jax.runtime import device, keys, progress
from campal_jax.selectors.base import Scene, WithoutViews
from campal_jax.types import Array, Indices, Key, Outputs

# Of more candidates, a sample of this size stands for the pool, which keeps the time linear.
MOST_TARGETS = 15_000


@jax.jit
def _features_and_weights(outputs: Outputs) -> tuple[Array, Array]:
    # With a floor, a model that has no doubts, or no second class yet, still covers the pool.
    return outputs.features, jnp.maximum(runner_up(outputs.logits), 1e-6)


class Coverage(WithoutViews):
    """Margin alone piles its picks on images that resemble no class; this spreads them out."""

    needs_logits = False

    def __call__(self, key: Key, scene: Scene, k: int) -> Indices:
        """Facility location on standardised features, weighted by the runner-up's probability."""
        features, weights = scene.candidates.originals(_features_and_weights, on_device=True)
        known = features[:0]
        if len(rows := device.padded_rows(len(scene.labeled.views))):
            known, _ = scene.labeled.originals(_features_and_weights, rows=rows, on_device=True)
        with progress.phase("selection"):
            targets = keys.subset(key, np.arange(len(features)), MOST_TARGETS)
            return np.asarray(cover(*_standardized(features, known, weights, targets), k))


@device.numpy_or_jit
def _standardized(
    features: Any, known: Any, weights: Any, targets: Indices
) -> tuple[Array, Array, Array, Array]:
    """The arguments of `cover`."""
    mean, spread = features[targets].mean(0), features[targets].std(0)
    # A feature that hardly varies is rounding, which must not be magnified.
    spread += 1e-3 * spread.max() + (spread.max() == 0)
    features, known = (unit_norm((x - mean) / spread) for x in (features, known))
    return features, known, features[targets], weights[targets]
