"""VAAL's adversarial autoencoder (Sinha et al., 2019), on which TA-VAAL and SRAAL build.

A VAE tries to make both pools look labeled to a discriminator. The least convincing are queried.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.lax import stop_gradient
from jaxtyping import Float

from campal_jax.acquire.ranking import top_k
from campal_jax.augment.views import PoolViews
from campal_jax.models.generative import Encoder, Expansion, squared_error
from campal_jax.models.weights import fresh_weights
from campal_jax.runtime import device, keys, progress, sharding, tiling
from campal_jax.selectors.base import Scene, WithoutViews, check_positive
from campal_jax.training.helpers import row_batches, train_helper
from campal_jax.types import Array, Images, Indices, Key

BATCH_SIZE, RATE, EPOCHS = 128, 5e-4, 100


class Annotations(NamedTuple):
    """What is known of each image besides its pixels."""

    state: Float[Array, " N"]  # The discriminator's target: 0 if labeled, and up to 1 if not.
    condition: Float[Array, "N C"]  # Given to the decoder and the discriminator; C may be 0.
    classes: Float[Array, "N K"]  # One-hot for the class head, and 0 where unknown; K may be 0.


class AnnotatedPool(NamedTuple):
    """The labeled images or the candidates."""

    views: PoolViews
    annotations: Annotations

    def take(self, rows: Indices) -> tuple[Images, Annotations]:
        """The images and annotations at `rows`."""
        return self.views.originals(rows), Annotations(
            *(x[rows].astype(np.float32) for x in self.annotations)
        )


_DISCRIMINATOR = nn.Sequential([nn.Dense(512), nn.relu, nn.Dense(512), nn.relu, nn.Dense(1)])


@dataclasses.dataclass(frozen=True)
class Vaal:
    """The decoder reads `image_latent` numbers of a code, and a class head `class_latent`."""

    image_latent: int
    class_latent: int = 0
    error_weight: float = 1.0
    class_weight: float = 0.0
    adversary_weight: float = 1.0
    width: int = 32  # Of the encoder's first layer.

    @property
    def _encoder(self) -> Encoder:
        return Encoder(self.image_latent + self.class_latent, self.width)

    @jax.jit(static_argnums=0)
    def init(self, key: Key, images: Images, annotations: Annotations) -> Any:
        """New weights for images and annotations of these shapes."""
        first, second, third, fourth = jax.random.split(key, 4)
        seen, named = (jnp.zeros((len(images), n)) for n in (self.image_latent, self.class_latent))
        decoded, judged = (
            jnp.hstack([seen, annotations.condition]),
            jnp.hstack([seen, named, annotations.condition]),
        )
        return {
            "encoder": fresh_weights(first, self._encoder, images / 255),
            "decoder": fresh_weights(second, Expansion(images.shape[1:]), decoded),
            "discriminator": fresh_weights(third, _DISCRIMINATOR, judged),
            "classes": jax.random.normal(fourth, (self.class_latent, annotations.classes.shape[1]))
            / 10,
        }

    def __call__(self, weights: Any, _: None, row_keys: Key, pools: Any) -> jax.Array:
        """The VAE's and the discriminator's losses on both pools, each for its own weights."""
        images, annotations = jax.tree.map(lambda *parts: jnp.concatenate(parts), *pools)
        posterior: Any = self._encoder.apply(weights["encoder"], images / 255)
        shape = (len(pools), posterior.mean.shape[1])
        noise = jax.vmap(lambda key: jax.random.normal(key, shape), out_axes=1)(row_keys)
        seen, named = jnp.split(posterior.sample(jnp.concatenate(noise)), [self.image_latent], 1)
        made: Any = Expansion(images.shape[1:]).apply(
            weights["decoder"], jnp.hstack([seen, annotations.condition])
        )
        loss = self.error_weight * squared_error(made, images / 255) + posterior.divergence()
        judged = _discriminate(stop_gradient(weights), posterior.mean, annotations)
        loss += self.adversary_weight * jax.nn.softplus(judged)
        if self.class_latent:
            logits = named @ weights["classes"]
            loss += self.class_weight * optax.softmax_cross_entropy(logits, annotations.classes)
        logits = _discriminate(weights, stop_gradient(posterior.mean), annotations)
        return (loss + optax.sigmoid_binary_cross_entropy(logits, annotations.state)).mean()

    def train(self, key: Key, labeled: AnnotatedPool, unlabeled: AnnotatedPool, steps: int) -> Any:
        """The weights after adversarial training, which does without labeled images if it must."""
        pools = [pool for pool in (labeled, unlabeled) if len(pool.views)]
        batches = (
            map(pool.take, row_batches(keys.derive(key, number), len(pool.views), BATCH_SIZE))
            for number, pool in enumerate(pools)
        )
        weights = self.init(key, *unlabeled.take(np.zeros(1, int)))
        return train_helper(key, self, weights, zip(*batches, strict=True), steps=steps, rate=RATE)

    def unlabeled_logits(self, weights: Any, pool: AnnotatedPool) -> Float[np.ndarray, " N"]:
        """The discriminator's logit that each image is unlabeled."""
        with progress.phase("inference"):
            return tiling.map_tiles(
                lambda rows: _compiled_scores(self._encoder)(weights, pool.take(rows)),
                np.arange(len(pool.views)),
                device.round_up(BATCH_SIZE),
            )


@dataclasses.dataclass(eq=False)
class ByDiscriminator(WithoutViews):
    """Trains a `Vaal` of `width` on `effort` times as many images of each pool as the classifier.

    It stops at the published 100 epochs over the candidates. The published width is 128.
    """

    effort: float = 4.0
    width: int = 32

    def __post_init__(self) -> None:
        check_positive(effort=self.effort, width=self.width)

    def least_labeled(
        self, key: Key, vaal: Vaal, scene: Scene, pools: tuple[AnnotatedPool, AnnotatedPool], k: int
    ) -> Indices:
        """The `k` candidates that look least labeled. `pools` has the labeled images first."""
        vaal = dataclasses.replace(vaal, width=math.ceil(self.width))
        published = EPOCHS * max(len(scene.candidates.views), BATCH_SIZE) / BATCH_SIZE
        steps = math.ceil(min(self.effort * scene.helper_steps(BATCH_SIZE), published))
        return top_k(vaal.unlabeled_logits(vaal.train(key, *pools, steps), pools[1]), k)


def _discriminate(weights: Any, mean: jax.Array, annotations: Annotations) -> jax.Array:
    logits: Any = _DISCRIMINATOR.apply(
        weights["discriminator"], jnp.hstack([mean, annotations.condition])
    )
    return logits[:, 0]


@functools.cache
def _compiled_scores(encoder: Encoder) -> Callable[[Any, tuple[Images, Annotations]], jax.Array]:
    def score(weights: Any, rows: tuple[Images, Annotations]) -> jax.Array:
        posterior: Any = encoder.apply(weights["encoder"], rows[0] / 255)
        return _discriminate(weights, posterior.mean, rows[1])

    return sharding.pmap_rows(score)
