"""TA-VAAL's training (Kim et al., 2021): a ranker learns which images have the larger loss."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from campal_jax.learners.base import Learner
from campal_jax.models import Backbone
from campal_jax.models.ranker import Ranker
from campal_jax.models.weights import fresh_weights
from campal_jax.runtime import data_parallel
from campal_jax.training.objective import Batch, Net, Objective
from campal_jax.types import Images, Key

# After this share of training, the ranker's gradient no longer reaches the backbone.
DETACH_AT = 0.6


@dataclasses.dataclass(frozen=True)
class Ranking(Objective):
    """Classification, plus the ranker's loss on every pair of the batch."""

    def init_helpers(self, key: Key, net: Net, images: Images) -> Any:
        """A new ranker."""
        return fresh_weights(key, Ranker(), net.apply(lambda b: b.maps(images, False))[0])

    def __call__(self, net: Net, helpers: Any, batch: Batch) -> tuple[jax.Array, Any]:
        """The ranker is asked which image of a pair has the larger loss."""

        def loss(backbone: Backbone) -> jax.Array:
            maps, attached = backbone.maps(batch.images, True), batch.progress < DETACH_AT
            losses = self.classification(backbone, backbone.features(maps[-1], True), batch)
            maps = [jnp.where(attached, x, stop_gradient(x)) for x in maps]
            ranks = jnp.reshape(jnp.asarray(Ranker().apply(helpers, maps)), (len(losses), -1)).mean(
                1
            )
            larger = jnp.sign(stop_gradient(losses[:, None] - data_parallel.all_gather(losses)))
            misranking = jax.nn.softplus(
                -larger * (ranks[:, None] - data_parallel.all_gather(ranks))
            )
            return losses.mean() + misranking.mean()

        return net.apply(loss)


class WithRanker(Learner):
    """Trains the ranker with the classifier."""

    objective = Ranking()
    provides = ("ranker",)
