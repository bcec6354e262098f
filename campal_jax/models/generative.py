"""The parts of the autoencoders and discriminators in BGADL, TA-VAAL and SRAAL.

They work at 32 x 32 pixels inside, so they take images of any size. Pixels lie in [0, 1].
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Float

from campal_jax.models.layers import convolve
from campal_jax.types import Array

Pixels = Float[Array, "N H W C"]
Rows = Float[jax.Array, "N D"]

_SIDE = 32


class Contraction(nn.Module):
    """Four convolutions of stride 2 that double `width`, then a dense layer of `size` outputs."""

    size: int
    width: int = 16

    @nn.compact
    def __call__(self, images: Pixels) -> Rows:
        """A vector for each image."""
        x = jax.image.resize(images, (len(images), _SIDE, _SIDE, images.shape[-1]), "linear") - 0.5
        for width in (self.width << layer for layer in range(4)):
            x = convolve(x, width, 3, 2)
            x = nn.leaky_relu(x + self.param(f"bias_{width}", nn.initializers.zeros, width), 0.2)
        return nn.Dense(self.size)(x.reshape(len(x), -1))


class Expansion(nn.Module):
    """The way back, to images of `shape`. Each convolution fills 2 x 2 pixels."""

    shape: tuple[int, ...]

    @nn.compact
    def __call__(self, codes: Rows) -> Pixels:
        """An image for each vector."""
        count, side = len(codes), _SIDE // 8
        x = nn.Dense(side * side * 64)(codes).reshape(count, side, side, -1)
        for width in (32, 16, self.shape[-1]):
            x = convolve(nn.leaky_relu(x, 0.2), 4 * width, 3, use_bias=True)
            x = x.reshape(count, side, side, 2, 2, width).swapaxes(2, 3)
            side *= 2
            x = x.reshape(count, side, side, width)
        return jax.image.resize(nn.sigmoid(x), (count, *self.shape), "linear")


class Posterior(NamedTuple):
    """A Gaussian over each image's code."""

    mean: Rows
    log_variance: Rows

    def sample(self, noise: Rows) -> Rows:
        """The codes for standard normal `noise`."""
        return self.mean + jnp.exp(self.log_variance / 2) * noise

    def divergence(self) -> Float[jax.Array, " N"]:
        """KL from the standard normal."""
        return (self.mean**2 + jnp.exp(self.log_variance) - 1 - self.log_variance).sum(-1) / 2


class Encoder(nn.Module):
    """From images to Gaussians over codes of `size` numbers."""

    size: int
    width: int = 16

    @nn.compact
    def __call__(self, x: Pixels) -> Posterior:
        """Each image's posterior."""
        mean, log_variance = jnp.split(Contraction(2 * self.size, self.width)(x), 2, axis=-1)
        # Bounded, so that one bad step cannot overflow the exponential.
        return Posterior(mean, 8 * jnp.tanh(log_variance / 8))


def squared_error(made: Pixels, real: Pixels) -> Float[jax.Array, " N"]:
    """The MSE, counted for 32 x 32 values: on a plain mean, KL would silence every code."""
    return _SIDE**2 * jnp.square(made - real).mean((1, 2, 3))
