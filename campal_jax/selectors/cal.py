"""CAL (Gao et al., 2020): query the images whose prediction a crop or a flip changes most."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Float

from campal_jax.acquire.ranking import top_k
from campal_jax.augment.jitter import jitter
from campal_jax.augment.policy import Draws, Operator
from campal_jax.augment.views import Augmenter, PoolViews
from campal_jax.models.scan import Scanner
from campal_jax.runtime import keys
from campal_jax.selectors.base import Scene, WithoutViews
from campal_jax.types import Image, Indices, Key

COPIES, SHIFT = 10, 1 / 8


@jax.jit
def inconsistency(logits: Float[jax.Array, "N V K"]) -> Float[jax.Array, " N"]:
    """The variance of each class's probability over the views, summed over the classes."""
    return jax.nn.softmax(logits).var(1).sum(-1)


@functools.cache
def _crop_and_flip(flip: bool) -> Operator:
    def operator(image: Image, draws: Draws) -> Image:
        key = jax.random.key((draws[0] * 2**24).astype(jnp.uint32))
        return jitter(key, image, shift=max(round(SHIFT * min(image.shape[:2])), 1), flip=flip)

    return operator


class Cal(WithoutViews):
    """Judges the original with ten copies, which are mirrored only where training mirrors."""

    requires = ("images",)

    def __call__(self, key: Key, scene: Scene, k: int) -> Indices:
        """Ranks by `inconsistency`."""
        pool, copies = (
            scene.candidates.views,
            Augmenter(COPIES, 0, (_crop_and_flip(scene.train.flip),)),
        )
        views = PoolViews(keys.derive(key, "copies"), copies, pool.images, pool.members)
        scanner = Scanner(scene.candidates.predict, views)
        values = scene._replace(strength=1).collect(scanner, lambda x: inconsistency(x.logits))
        return top_k(values, k)
