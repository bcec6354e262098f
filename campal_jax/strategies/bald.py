"""BALD (Houlsby et al., 2011) with dropout (Gal et al., 2017): query where the nets disagree."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Float

from campal_jax.acquire.scores import Scores
from campal_jax.learn.losses import jensen_shannon
from campal_jax.learn.objective import Objective
from campal_jax.models import Backbone
from campal_jax.strategies.campal import Campal
from campal_jax.strategies.selectors import ByViewScores, Scene
from campal_jax.types import Key, Outputs

PASSES = 20
WITH_DROPOUT = Objective(dropout=0.3)


@functools.partial(jax.jit, static_argnums=0)
def mutual_information(
    backbone: Backbone, variables: Any, key: Key, features: Float[jax.Array, "... D"]
) -> Scores:
    """The entropy of the mean prediction minus the mean entropy, over 20 dropout passes.

    Dropout lies before the last layer, so only that layer runs again. All images meet the same
    20 nets, which keeps sampling noise out of their comparison.
    """
    masks = WITH_DROPOUT.mask(key, (PASSES, features.shape[-1]))
    logits: Any = backbone.apply(variables, features[..., None, :] * masks, method="logits")
    return jensen_shannon(logits)


class ByDisagreement(ByViewScores):
    """BALD as a score, which like any other can take views."""

    def scorer(self, key: Key, scene: Scene) -> Callable[[Outputs], Scores]:
        """`mutual_information` under the scene's model."""
        model = scene.model
        return lambda x: mutual_information(model.backbone, model.variables, key, x.features)


class Bald(Campal):
    """Trains with the dropout that it then samples."""

    objective = WITH_DROPOUT
    selector_type = ByDisagreement
