"""The fast net for photos, whose class a mirror does not change.

Half of every layer's filters are the mirror images of the others, so mirroring an image only
swaps the two halves of the channels. Each label then teaches both orientations at once.
"""

import functools
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from campal_jax.models.fast_net import Block, FastNet, Whiten, identity_start
from campal_jax.models.layers import convolve


def _with_mirrored_filters(kernel: jax.Array) -> jax.Array:
    mirrored = jnp.roll(kernel[:, ::-1], kernel.shape[2] // 2, axis=2)
    return jnp.concatenate([kernel, mirrored], axis=-1)


class _MirrorBlock(Block):
    groups = 2

    def conv(self, x: jax.Array) -> jax.Array:
        start = functools.partial(identity_start, halves=2)
        half = -(-self.width // 2)
        return convolve(x, half, 3, kernel_init=start, expand=_with_mirrored_filters)


class MirrorNet(FastNet):
    """Exactly blind to a mirror where each block halves an even width, and else nearly so."""

    def make_stages(self) -> Sequence[nn.Module]:
        """The whitening layer and the blocks."""
        blocks = (_MirrorBlock(width, deep=True) for width in self.config.widths)
        return [Whiten(mirrored=True), *blocks]

    def pool(self, x: jax.Array) -> jax.Array:
        """The larger and the smaller of each pair of channels' maxima."""
        first, second = jnp.split(super().pool(x), 2, axis=-1)
        return jnp.hstack([jnp.maximum(first, second), jnp.minimum(first, second)])
