"""What all backbones share."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from campal_jax import parallel, settings
from campal_jax.types import Images, Outputs


def compute_dtype() -> DTypeLike:
    """bfloat16 on accelerators. Weights, statistics and outputs stay float32 everywhere."""
    return jnp.float32 if parallel.on_cpu() else jnp.bfloat16


def convolve(x: jax.Array, width: int, size: int, stride: int = 1, **options: Any) -> jax.Array:
    """A square convolution without bias. Call it inside a compact method."""
    # Explicit padding, because at stride 2 "SAME" pads one side only.
    layer = nn.Conv(
        width, (size, size), stride, size // 2, use_bias=False, dtype=x.dtype, **options
    )
    height, breadth = (-(-side // stride) for side in x.shape[1:3])
    if height * breadth >= size * size:
        return layer(x)
    # XLA swaps a kernel with a smaller map, which on CPU is 100 times slower, so enlarge the map.
    extra = [(0, max(size * stride - side, 0)) for side in x.shape[1:3]]
    # The barriers keep XLA from folding the margin away again, going forward and back.
    enlarged = jax.lax.optimization_barrier(jnp.pad(x, [(0, 0), *extra, (0, 0)]))
    return jax.lax.optimization_barrier(layer(enlarged))[:, :height, :breadth]


def batch_norm(x: jax.Array, train: bool, *, use_scale: bool = True) -> jax.Array:
    """BatchNorm whose statistics span the devices. Call it inside a compact method."""
    # Flax's default momentum of 0.99 lags far behind a training of a few hundred steps.
    return nn.BatchNorm(
        not train, momentum=0.9, use_scale=use_scale, dtype=x.dtype, axis_name=parallel.AXIS
    )(x)


class Standardize(nn.Module):
    """Scales each channel by the mean and deviation of the images that initialised it."""

    @nn.compact
    def __call__(self, images: Images) -> jax.Array:
        """Returns the images in the type that the network computes in."""
        x = images.astype(jnp.float32)
        mean = self.variable("constants", "mean", lambda: x.mean((1, 2)).mean(0)).value
        variance = self.variable(
            "constants", "variance", lambda: jnp.square(x - mean).mean((1, 2)).mean(0)
        ).value
        # At least one grey level, so that a constant channel does not divide by zero.
        return ((x - mean) * jax.lax.rsqrt(jnp.maximum(variance, 1))).astype(compute_dtype())


class Backbone(nn.Module):
    """A classifier in stages. Subclasses give `make_stages`, and may change `pool`."""

    num_classes: int
    config: settings.Model = settings.Model()

    logit_scale = 1.0

    def make_stages(self) -> Sequence[nn.Module]:
        """Modules that are each called as `stage(x, train)` on `[N, H, W, C]` maps."""
        raise NotImplementedError

    def pool(self, x: jax.Array) -> jax.Array:
        """Turns the last stage's map into the features."""
        return x.mean((1, 2))

    def setup(self) -> None:
        """Builds the layers."""
        self.standardize = Standardize()
        self.stages = self.make_stages()
        self.head = nn.Dense(self.num_classes)

    def maps(self, images: Images, train: bool, stop: int | None = None) -> list[jax.Array]:
        """The output of each stage, or of the first `stop`."""
        maps = [self.standardize(images)]
        for stage in self.stages[:stop]:
            maps.append(stage(maps[-1], train))
        return maps[1:]

    def features(self, x: jax.Array, train: bool, start: int | None = None) -> jax.Array:
        """The features of the last stage's map, or of the map that stage `start` takes."""
        for stage in () if start is None else self.stages[start:]:
            x = stage(x, train)
        return self.pool(x).astype(jnp.float32)

    def logits(self, features: jax.Array) -> jax.Array:
        """The last layer."""
        return self.head(features) * self.logit_scale

    def __call__(self, images: Images, train: bool = False) -> Outputs:
        """Classifies uint8 images."""
        features = self.features(self.maps(images, train)[-1], train)
        return Outputs(self.logits(features), features)
