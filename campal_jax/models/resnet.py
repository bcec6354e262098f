"""The paper's ResNet-18: a 3x3 stem and no max-pool, as is usual for small images."""

from collections.abc import Sequence

import flax.linen as nn
import jax

from campal_jax.models.backbone import Backbone
from campal_jax.models.layers import batch_norm, convolve


def _conv_norm(x: jax.Array, train: bool, width: int, size: int, stride: int = 1) -> jax.Array:
    return batch_norm(convolve(x, width, size, stride), train)


class _Stem(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        return nn.relu(_conv_norm(x, train, 64, 3))


class _Stage(nn.Module):
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        for stride in (self.stride, 1):
            y = nn.relu(_conv_norm(x, train, self.width, 3, stride))
            y = _conv_norm(y, train, self.width, 3)
            shortcut = x if stride == 1 else _conv_norm(x, train, self.width, 1, stride)
            x = nn.relu(y + shortcut)
        return x


class ResNet18(Backbone):
    """Four stages of two residual blocks, with 512 features."""

    def make_stages(self) -> Sequence[nn.Module]:
        """The stem and the four stages."""
        return [_Stem(), _Stage(64, 1), _Stage(128, 2), _Stage(256, 2), _Stage(512, 2)]
