"""Convolution, BatchNorm and pooling, each in the form that is fastest on the device."""

import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from campal_jax.models.winograd import convolve_3x3
from campal_jax.runtime import device, sharding

# Below these, Winograd's transforms cost more than they save.
_LEAST_PIXELS, _LEAST_CHANNELS = 512, 8


def convolve(
    x: jax.Array,
    width: int,
    size: int,
    stride: int = 1,
    *,
    use_bias: bool = False,
    expand: Callable[[jax.Array], jax.Array] = lambda kernel: kernel,
    **options: Any,
) -> jax.Array:
    """A square convolution. Call it inside a compact method.

    `expand` makes the filters out of the weights.
    """

    def apply(x: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
        return _convolution(x, expand(kernel), stride)

    return nn.Conv(
        width, (size, size), use_bias=use_bias, dtype=x.dtype, conv_general_dilated=apply, **options
    )(x)


def _convolution(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    size = len(kernel)
    # Explicit padding, because at stride 2 "SAME" pads one side only.
    margins = [(size // 2, size // 2)] * 2
    if not device.on_cpu() or size > 3:
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, margins, None, None, layout)
    is_large = math.prod(x.shape[:3]) >= _LEAST_PIXELS and x.shape[-1] >= _LEAST_CHANNELS
    if (size, stride) == (3, 1) and is_large:
        return convolve_3x3(x, kernel)
    # A product of matrices, since XLA's own gradients are slow on CPU, above all in a loop.
    (height, width), padded = x.shape[1:3], jnp.pad(x, [(0, 0), *margins, (0, 0)])
    windows = [
        padded[:, row : row + height : stride, column : column + width : stride]
        for row, column in np.ndindex(size, size)
    ]
    return jnp.concatenate(windows, -1) @ kernel.reshape(-1, kernel.shape[-1])


def batch_norm(x: jax.Array, train: bool, *, use_scale: bool = True, groups: int = 1) -> jax.Array:
    """BatchNorm whose statistics span the devices. Call it inside a compact method.

    The channels fall into `groups` of equal size, which share all statistics and weights.
    """
    # Flax's default momentum of 0.99 lags far behind a training of a few hundred steps.
    layer = nn.BatchNorm(
        not train, momentum=0.9, use_scale=use_scale, dtype=x.dtype, axis_name=sharding.AXIS
    )
    # A CPU sums the rows of a matrix ten times faster than it sums over several axes.
    keep_shape = device.on_cpu() and (train or groups > 1)
    stored = jax.lax.optimization_barrier if keep_shape else lambda rows: rows
    return stored(layer(stored(x.reshape(-1, x.shape[-1] // groups)))).reshape(x.shape)


def max_pool(x: jax.Array) -> jax.Array:
    """2x2 max-pooling, whose gradient is far quicker on CPU than `nn.max_pool`'s."""
    count, height, width, channels = x.shape
    # An odd last row or column is kept: on small images it is a large part of the picture.
    x = jnp.pad(x, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)), constant_values=-jnp.inf)
    return _largest_corner(x.reshape(count, x.shape[1] // 2, 2, x.shape[2] // 2, 2, channels))


def _corners(windows: jax.Array) -> list[jax.Array]:
    return [windows[:, :, row, :, column] for row in (0, 1) for column in (0, 1)]


@jax.custom_jvp
def _largest_corner(windows: jax.Array) -> jax.Array:
    return functools.reduce(jnp.maximum, _corners(windows))


@_largest_corner.defjvp
def _(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """Follows the first largest corner. Transposed, the sum becomes a broadcast."""
    largest = _largest_corner(*primals)
    a, b, c, _ = (corner == largest for corner in _corners(*primals))
    first = jnp.where(a, 0, jnp.where(b, 1, jnp.where(c, 2, 3)))
    chosen = first[:, :, None, :, None] == jnp.arange(4).reshape(2, 1, 2, 1)
    return largest, jnp.where(chosen, tangents[0], 0).sum((2, 4))
