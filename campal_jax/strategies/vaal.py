"""VAAL's game (Sinha et al., 2019), on which TA-VAAL and SRAAL build.

A VAE tries to make both pools look labeled to a discriminator, whose doubts then choose the query.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.lax import stop_gradient
from jaxtyping import Float

from campal_jax import keys, parallel, progress
from campal_jax.augment.views import PoolViews
from campal_jax.learn.helpers import row_batches, train_helper
from campal_jax.models.generative import Encoder, Expansion, squared_error
from campal_jax.models.weights import fresh_weights
from campal_jax.types import Array, Images, Indices, Key

BATCH_SIZE, RATE = 128, 5e-4


class Facts(NamedTuple):
    """What the game knows of each image besides its pixels."""

    state: Float[Array, " N"]  # The discriminator's target: 0 if labeled, and up to 1 if not.
    condition: Float[Array, "N C"]  # Given to the decoder and the discriminator; C may be 0.
    classes: Float[Array, "N K"]  # One-hot for the class head, and 0 where unknown; K may be 0.


class Side(NamedTuple):
    """One pool."""

    views: PoolViews
    facts: Facts

    def take(self, rows: Indices) -> tuple[Images, Facts]:
        """The images and facts at `rows`."""
        return self.views.originals(rows), Facts(*(x[rows].astype(np.float32) for x in self.facts))


_DISCRIMINATOR = nn.Sequential([nn.Dense(512), nn.relu, nn.Dense(512), nn.relu, nn.Dense(1)])


@dataclasses.dataclass(frozen=True)
class Vaal:
    """The decoder reads `image_latent` numbers of a code, and a class head `class_latent`."""

    image_latent: int
    class_latent: int = 0
    error_weight: float = 1.0
    class_weight: float = 0.0

    @property
    def _encoder(self) -> Encoder:
        return Encoder(self.image_latent + self.class_latent)

    @jax.jit(static_argnums=0)
    def init(self, key: Key, images: Images, facts: Facts) -> Any:
        """New weights for images and facts of these shapes."""
        first, second, third, fourth = jax.random.split(key, 4)
        seen, named = (jnp.zeros((len(images), n)) for n in (self.image_latent, self.class_latent))
        decoded, judged = (
            jnp.hstack([seen, facts.condition]),
            jnp.hstack([seen, named, facts.condition]),
        )
        return {
            "encoder": fresh_weights(first, self._encoder, images / 255),
            "decoder": fresh_weights(second, Expansion(images.shape[1:]), decoded),
            "discriminator": fresh_weights(third, _DISCRIMINATOR, judged),
            "classes": jax.random.normal(fourth, (self.class_latent, facts.classes.shape[1])) / 10,
        }

    def __call__(self, weights: Any, _: None, row_keys: Key, pools: Any) -> jax.Array:
        """Both players' losses on a batch of each pool. Each reaches its own weights only."""
        images, facts = jax.tree.map(lambda *parts: jnp.concatenate(parts), *pools)
        posterior: Any = self._encoder.apply(weights["encoder"], images / 255)
        shape = (len(pools), posterior.mean.shape[1])
        noise = jax.vmap(lambda key: jax.random.normal(key, shape), out_axes=1)(row_keys)
        seen, named = jnp.split(posterior.sample(jnp.concatenate(noise)), [self.image_latent], 1)
        made: Any = Expansion(images.shape[1:]).apply(
            weights["decoder"], jnp.hstack([seen, facts.condition])
        )
        loss = self.error_weight * squared_error(made, images / 255) + posterior.divergence()
        if self.class_latent:
            logits = named @ weights["classes"]
            loss += self.class_weight * optax.softmax_cross_entropy(logits, facts.classes)
        fooling = jax.nn.softplus(_doubt(stop_gradient(weights), posterior.mean, facts))
        doubt = _doubt(weights, stop_gradient(posterior.mean), facts)
        return (loss + fooling + optax.sigmoid_binary_cross_entropy(doubt, facts.state)).mean()

    def train(self, key: Key, labeled: Side, unlabeled: Side, steps: int) -> Any:
        """The weights after the game. Without labeled images it is played on the others alone."""
        sides = [side for side in (labeled, unlabeled) if len(side.views)]
        batches = (
            map(side.take, row_batches(keys.derive(key, number), len(side.views), BATCH_SIZE))
            for number, side in enumerate(sides)
        )
        weights = self.init(key, *unlabeled.take(np.zeros(1, int)))
        return train_helper(key, self, weights, zip(*batches, strict=True), steps=steps, rate=RATE)

    def doubts(self, weights: Any, side: Side) -> Float[np.ndarray, " N"]:
        """The discriminator's logit that each image is unlabeled."""
        with progress.phase("inference"):
            return parallel.map_tiles(
                lambda rows: _judge(self._encoder)(weights, side.take(rows)),
                np.arange(len(side.views)),
                parallel.round_up(BATCH_SIZE),
            )


def _doubt(weights: Any, mean: jax.Array, facts: Facts) -> jax.Array:
    logits: Any = _DISCRIMINATOR.apply(
        weights["discriminator"], jnp.hstack([mean, facts.condition])
    )
    return logits[:, 0]


@functools.cache
def _judge(encoder: Encoder) -> Callable[[Any, tuple[Images, Facts]], jax.Array]:
    def judge(weights: Any, rows: tuple[Images, Facts]) -> jax.Array:
        posterior: Any = encoder.apply(weights["encoder"], rows[0] / 255)
        return _doubt(weights, posterior.mean, rows[1])

    return parallel.spread(judge)
