"""BGADL (Tran et al., 2019): a VAE-ACGAN adds generated examples. Its paper queries by BALD."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from campal_jax.augment.views import Augmenter, PoolViews, tile_size
from campal_jax.data.pool import Pool
from campal_jax.learners.base import Learner, WithDropout
from campal_jax.models.generative import Contraction, Encoder, Expansion, Pixels, squared_error
from campal_jax.models.weights import fresh_weights
from campal_jax.runtime import sharding, tiling
from campal_jax.training.batches import Examples
from campal_jax.training.fit import Fit, State
from campal_jax.training.objective import Batch, Loss, Net, Objective
from campal_jax.types import Images, Indices, Key

LATENT = 100


class VaeGan(NamedTuple):
    """The weights of the encoder, the class-conditional generator and the discriminator."""

    encoder: Any
    generator: Any
    discriminator: Any

    def encode(self, x: Pixels) -> Any:
        """Each image's `Posterior`."""
        return Encoder(LATENT).apply(self.encoder, x)

    def generate(self, codes: jax.Array, classes: jax.Array, shape: tuple[int, ...]) -> Any:
        """An image for each code and its class probabilities."""
        # As long as a code, or the generator would take many steps to notice the class.
        return Expansion(shape).apply(self.generator, jnp.hstack([codes, LATENT**0.5 * classes]))

    def realness(self, x: Pixels) -> Any:
        """The logit that each image is real."""
        return jnp.ravel(jnp.asarray(Contraction(1).apply(self.discriminator, x)))


@dataclasses.dataclass(frozen=True)
class JointTraining(Objective):
    """The losses of the four nets as one sum, with stopped gradients between them."""

    def init_helpers(self, key: Key, net: Net, images: Images) -> Any:
        """A new `VaeGan`."""
        x, (first, second, third) = images[:1] / 255, jax.random.split(key, 3)
        codes = jnp.zeros((1, LATENT + net.backbone.num_classes))
        return {
            "encoder": fresh_weights(first, Encoder(LATENT), x),
            "generator": fresh_weights(second, Expansion(x.shape[1:]), codes),
            "discriminator": fresh_weights(third, Contraction(1), x),
        }

    def __call__(self, net: Net, helpers: Any, batch: Batch) -> tuple[jax.Array, Any]:
        """Each image brings one generated one: its reconstruction, or a sample of its class."""
        gan, real = VaeGan(**helpers), batch.images / 255
        noise = batch.draw("noise", lambda key: jax.random.normal(key, (LATENT,)))
        rebuilds = batch.draw("kind", jax.random.bernoulli)
        posterior = gan.encode(real)
        codes = jnp.where(rebuilds[:, None], posterior.sample(noise), noise)
        error = squared_error(gan.generate(codes, batch.targets, real.shape[1:]), real)
        # Doubled, because half of the images are reconstructed.
        autoencoding = 0.75 * (2 * rebuilds * error + posterior.divergence())

        made = gan.generate(stop_gradient(codes), batch.targets, real.shape[1:])
        fooling = jax.nn.softplus(-stop_gradient(gan).realness(made))
        telling = jax.nn.softplus(-gan.realness(real)) + jax.nn.softplus(
            gan.realness(stop_gradient(made))
        )

        # The generator learns from the classifier's loss on its samples alone.
        shown = 255 * jnp.where(rebuilds[:, None, None, None], stop_gradient(made), made)
        on_made, _ = Objective(Loss(), self.dropout)(net, None, batch._replace(images=shown))
        on_real, statistics = super().__call__(net, None, batch)
        return on_real + on_made + (autoencoding + fooling + telling).mean(), statistics


@sharding.pmap_rows
def _reconstruct(gan: VaeGan, rows: tuple[Images, jax.Array]) -> Images:
    images, classes = rows
    made = gan.generate(gan.encode(images / 255).mean, classes, images.shape[1:])
    return jnp.round(255 * made).astype(jnp.uint8)


def reconstruct(helpers: Any, views: PoolViews, labels: Indices, num_classes: int) -> np.ndarray:
    """Each original of `views`, as the generator draws it from its mean code and its label."""
    gan = sharding.replicate(VaeGan(**helpers))

    def draw(tile: Indices) -> Images:
        classes = (labels[tile, None] == np.arange(num_classes)).astype(np.float32)
        return _reconstruct(gan, (views.originals(tile), classes))

    return tiling.map_tiles(draw, np.arange(len(labels)), tile_size(views.images.shape[1:]))


class Bgadl(Learner):
    """Trains with a VAE-ACGAN. Its state holds a reconstruction of each queried image."""

    objective = JointTraining(dropout=WithDropout.objective.dropout)
    requires = ("stages", "fixed pool", "images")

    def fit(self, key: Key, pool: Pool, state: State) -> Fit:
        """Also keeps the nets, which will reconstruct the next picks once those have labels."""
        fit = super().fit(key, pool, state)
        # One reconstruction now, so that the next cycle has nothing to compile.
        views = PoolViews(key, Augmenter(), pool.images, pool.labeled)
        reconstruct(fit.helpers, views, np.zeros(1, int), self.trainer.backbone.num_classes)
        return fit._replace(state={**fit.state, "helpers": fit.helpers})

    def first_helpers(self, state: State) -> Any:
        """As in the paper, the VAE-ACGAN goes on learning from cycle to cycle."""
        return state.get("helpers")

    def examples(self, key: Key, plain: Examples, state: State) -> tuple[Examples, State]:
        """Adds the reconstructions. The last query's had to wait for their labels."""
        views, labels = plain.views, plain.labels
        real = tiling.map_tiles(
            views.originals, np.arange(len(views)), tile_size(views.images.shape[1:])
        )
        made = state.get("made", real[:0])
        if "helpers" in state:
            rebuilt = reconstruct(
                state["helpers"], views, labels, self.trainer.backbone.num_classes
            )
            made = np.concatenate([made, rebuilt[int(state["num_labeled"]) :]])
        images = np.concatenate([real, made])
        views = PoolViews(key, views.augmenter, images, np.arange(len(images)))
        labels = np.append(labels, labels[len(real) - len(made) :])
        examples = dataclasses.replace(plain, views=views, labels=labels)
        # Under a fixed count of steps, the reconstructions must not take the real images' turns.
        steps, own = self.trainer.num_steps(len(plain)), self.trainer.num_steps(len(examples))
        examples = dataclasses.replace(examples, stretch=steps / own * len(images) / len(real))
        return examples, {**state, "made": made, "num_labeled": len(real)}
