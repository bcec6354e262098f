"""A small net that learns in a few hundred steps.

Its ideas are those of Keller Jordan's cifar10-airbench: a frozen whitening layer, convolutions
that start as the identity, max-pooling and small logits.
"""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from campal_jax.models.backbone import Backbone
from campal_jax.models.layers import batch_norm, convolve, max_pool
from campal_jax.types import Key


def _whitening_filters(x: jax.Array) -> jax.Array:
    """2x2 filters, and their negatives, under which the patches of `x` have unit covariance."""
    count, height, width, channels = x.shape
    blocks = x[:, : height // 2 * 2, : width // 2 * 2].astype(jnp.float32)
    blocks = blocks.reshape(count, height // 2, 2, width // 2, 2, channels)
    patches = blocks.swapaxes(2, 3).reshape(-1, 4 * channels)
    covariance = jnp.matmul(patches.T, patches, precision="highest") / len(patches)
    variances, directions = jnp.linalg.eigh(covariance)
    # An eigenvector's sign is arbitrary; fixing it gives the same net on any hardware.
    directions *= jnp.where(jnp.arange(1, len(directions) + 1) ** 2 @ directions < 0, -1, 1)
    filters = (directions * jax.lax.rsqrt(jnp.abs(variances) + 5e-4)).reshape(2, 2, channels, -1)
    return jnp.concatenate([filters, -filters], axis=-1)


def identity_start(
    key: Key, shape: tuple[int, ...], dtype: jnp.dtype, halves: int = 1
) -> jax.Array:
    """Passes the first of the input's `halves` through; any further outputs start random."""
    _, _, inputs, outputs = shape
    kept = min(inputs // halves, outputs)
    kernel = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")(key, shape, dtype)
    return kernel.at[..., :kept].set(0).at[1, 1, :, :kept].set(jnp.eye(inputs, kept))


class Whiten(nn.Module):
    """A frozen 2x2 convolution that decorrelates the patches of the images that initialised it.

    If `mirrored`, the filters' mirror images follow them, and look left as they look right.
    """

    mirrored: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        """A map of the image's size."""
        left = int(self.mirrored)
        x = jnp.pad(x, ((0, 0), (0, 1), (left, 1), (0, 0)), mode="edge")
        filters = self.variable("constants", "filters", _whitening_filters, x[:, :, left:]).value
        if self.mirrored:
            centred = jnp.pad(filters, ((0, 0), (1, 0), (0, 0), (0, 0)))
            filters = jnp.concatenate([centred, centred[:, ::-1]], axis=-1)
        layout = ("NHWC", "HWIO", "NHWC")
        return nn.gelu(
            jax.lax.conv_general_dilated(
                x, filters.astype(x.dtype), (1, 1), "VALID", dimension_numbers=layout
            )
        )


class Block(nn.Module):
    """A convolution, a max-pool, and one more convolution or, if `deep`, a residual pair."""

    width: int
    deep: bool

    groups = 1  # Of channels, which share their statistics and their bias.

    def conv(self, x: jax.Array) -> jax.Array:
        """A new 3x3 convolution."""
        return convolve(x, self.width, 3, kernel_init=identity_start)

    def activate(self, x: jax.Array, train: bool) -> jax.Array:
        """A new BatchNorm, and GELU."""
        return nn.gelu(batch_norm(x, train, use_scale=False, groups=self.groups))

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        """A map of half the size."""
        x = self.activate(max_pool(self.conv(x)), train)
        y = self.activate(self.conv(x), train)
        return x + self.activate(self.conv(y), train) if self.deep else y


class FastNet(Backbone):
    """A whitening layer, then a block for each of `model.widths`, which halves the image."""

    logit_scale = 0.25

    def make_stages(self) -> Sequence[nn.Module]:
        """The whitening layer and the blocks."""
        # The first block works at the highest resolution, where depth costs the most.
        blocks = (Block(width, deep=i > 0) for i, width in enumerate(self.config.widths))
        return [Whiten(), *blocks]

    def pool(self, x: jax.Array) -> jax.Array:
        """The maximum of each channel."""
        return x.max((1, 2))
