"""SRAAL (Zhang et al., 2020): VAAL with a class head, and a soft state for unlabeled images."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from campal_jax.errors import UserError
from campal_jax.selectors.base import Scene
from campal_jax.selectors.vaal import AnnotatedPool, Annotations, ByDiscriminator, Vaal
from campal_jax.types import Array, Indices, Key

VAAL = Vaal(image_latent=100, class_latent=100, error_weight=5, class_weight=5)


@jax.jit
def soft_state(logits: Float[Array, "N K"]) -> Float[jax.Array, " N"]:
    """1 - p1 * MinVar / Var: 0 for a sure prediction, and 1 for a uniform one.

    Var is the probabilities' variance, and MinVar what it would be if the other classes shared
    1 - p1 equally.
    """
    p = jax.nn.softmax(logits)
    top, variance, classes = p.max(-1), p.var(-1), p.shape[-1]
    least = jnp.square(top - 1 / classes) / (classes - 1)
    return jnp.where(variance > 1e-12 / classes, 1 - top * jnp.minimum(least / variance, 1), 1)


class Sraal(ByDiscriminator):
    """The discriminator learns 0 for labeled images, and `soft_state` for the others."""

    requires = ("images",)

    def __call__(self, key: Key, scene: Scene, k: int) -> Indices:
        """The candidates with the discriminator's highest outputs."""
        labels = np.empty(0, int) if scene.labels is None else scene.labels
        if len(labels) != len(scene.labeled.views):
            raise UserError("sraal trains a class head, so give the labeled images' labels too.")
        state, logits = scene.candidates.originals(lambda x: (soft_state(x.logits), x.logits))
        known = labels[:, None] == np.arange(logits.shape[1])
        labeled = AnnotatedPool(
            scene.labeled.views, Annotations(np.zeros(len(known)), known[:, :0], known)
        )
        unknown = np.zeros(logits.shape, bool)
        candidates = AnnotatedPool(
            scene.candidates.views, Annotations(state, unknown[:, :0], unknown)
        )
        return self.least_labeled(key, VAAL, scene, (labeled, candidates), k)
