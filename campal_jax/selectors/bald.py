"""BALD (Houlsby et al., 2011) with dropout (Gal et al., 2017): query where the nets disagree."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Float

from campal_jax.acquire.scores import Scores
from campal_jax.augment.losses import jensen_shannon
from campal_jax.models import Backbone
from campal_jax.selectors.base import Scene
from campal_jax.selectors.campal import ByViewScores
from campal_jax.training.objective import Objective
from campal_jax.types import Array, Key, Outputs

PASSES = 20
WITH_DROPOUT = Objective(dropout=0.3)
# About how far a sure prediction's logit leads the others in a net trained without smoothing.
_SURE_GAP = 12


def sharpening(smoothing: float, num_classes: int) -> float:
    """The factor on the logits that undoes label smoothing.

    Smoothing keeps even a sure prediction away from 1, where dropout then moves it most, so that
    BALD would ask for the easiest images.
    """
    gap = math.log1p(num_classes * (1 - smoothing) / smoothing) if smoothing else math.inf
    return max(_SURE_GAP / max(gap, 1), 1)


@functools.partial(jax.jit, static_argnums=0)
def mutual_information(
    backbone: Backbone, variables: Any, key: Key, features: Float[Array, "... D"], factor: float
) -> Scores:
    """The entropy of the mean prediction minus the mean entropy, over 20 dropout passes.

    Dropout lies before the last layer, so only that layer runs again. All images meet the same
    20 nets, which keeps sampling noise out of their comparison.
    """
    masks = WITH_DROPOUT.mask(key, (PASSES, features.shape[-1]))
    logits: Any = backbone.apply(variables, features[..., None, :] * masks, method="logits")
    return jensen_shannon(factor * logits)


class Bald(ByViewScores):
    """BALD as a score, which like any other can take views."""

    requires = ("stages",)

    def scorer(self, key: Key, scene: Scene) -> Callable[[Outputs], Scores]:
        """`mutual_information` under the scene's model."""
        backbone, variables = scene.model.backbone, scene.model.variables
        factor = float(sharpening(scene.train.label_smoothing, backbone.num_classes))
        return lambda x: mutual_information(backbone, variables, key, x.features, factor)
