"""SimCLR (Chen et al., 2020): features that are learned from views alone, without labels."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from campal_jax.augment.views import Augmenter, PoolViews
from campal_jax.config import schema
from campal_jax.config.recipes import recipe
from campal_jax.data.pool import Pool
from campal_jax.models import Backbone
from campal_jax.models.classifier import Classifier
from campal_jax.models.weights import fresh_weights
from campal_jax.runtime import data_parallel, keys
from campal_jax.training.batches import Examples
from campal_jax.training.objective import Batch, Loss, Net, Objective
from campal_jax.training.trainer import Trainer
from campal_jax.types import Images, Key

BATCH_SIZE = 64  # Images, each of which brings two views.
_TEMPERATURE, _STRENGTH, _SHIFT = 0.2, 3, 0.125
_PROJECTION = nn.Sequential([nn.Dense(256), nn.relu, nn.Dense(128)])


@dataclasses.dataclass(frozen=True)
class Contrast(Objective):
    """Each view must find the other view of its image, among all those of the batch."""

    loss: Loss = Loss(views=2)  # noqa: RUF009 (a tuple)

    def init_helpers(self, key: Key, net: Net, images: Images) -> Any:
        """A new projection head."""
        return fresh_weights(key, _PROJECTION, net.apply(lambda b: b.embed(images[:1]))[0])

    def __call__(self, net: Net, helpers: Any, batch: Batch) -> tuple[jax.Array, Any]:
        """The cross-entropy over cosines. An image's two views are adjacent."""
        features, statistics = net.apply(lambda backbone: backbone.embed(batch.images, True))
        points = jnp.asarray(_PROJECTION.apply(helpers, features))
        points *= jax.lax.rsqrt(jnp.square(points).sum(-1, keepdims=True) + 1e-12)
        logits = points @ data_parallel.all_gather(points).T / _TEMPERATURE
        own = data_parallel.batch_indices(points)
        logits = jnp.where(own[:, None] == jnp.arange(logits.shape[1]), -1e9, logits)
        return optax.softmax_cross_entropy_with_integer_labels(logits, own ^ 1).mean(), statistics


def self_supervised(
    key: Key, backbone: Backbone, pool: Pool, augment: schema.Augment, train: schema.Train
) -> Classifier:
    """A new net, trained on the pool's labeled and offered images. Its logits mean nothing.

    `train` gives the steps and the flips, and the optimiser unless that is a user's own.
    """
    base = recipe().train if ":" in train.optimizer else train
    own: dict[str, Any] = {"batch_size": BATCH_SIZE, "shift": _SHIFT, "fresh_views": True}
    config = dataclasses.replace(base, steps=train.steps, flip=train.flip, **own)
    unmixed = Augmenter(single=15, mixed=0, operators=Augmenter.from_settings(augment).operators)
    members = np.append(pool.labeled, pool.unlabeled)
    views = PoolViews(keys.derive(key, "views"), unmixed, pool.images, members)
    examples = Examples(views, np.zeros(len(members), int), _STRENGTH, pool.images)
    return Trainer(backbone, config, Contrast()).fit(key, examples).model
