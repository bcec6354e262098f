"""The ImageNet form of ResNet-18, with a 7x7 stem and a max-pool, as timm publishes it."""

from collections.abc import Sequence

import flax.linen as nn
import jax

from campal_jax.models.layers import convolve
from campal_jax.models.pretrained import Published


def _layer(x: jax.Array, conv: str, norm: str, *shape: int) -> jax.Array:
    # Also in fine-tuning: a few labels give worse statistics than ImageNet did.
    return nn.BatchNorm(True, dtype=x.dtype, name=norm)(convolve(x, *shape, name=conv))


class _Stem(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = nn.relu(_layer(x, "conv1", "bn1", 64, 7, 2))
        return nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))


class _Stage(nn.Module):
    number: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        width = 32 << self.number
        for block, stride in enumerate((min(self.number, 2), 1)):
            at = f"layer{self.number}.{block}"
            y = nn.relu(_layer(x, f"{at}.conv1", f"{at}.bn1", width, 3, stride))
            y = _layer(y, f"{at}.conv2", f"{at}.bn2", width, 3)
            if stride > 1:
                x = _layer(x, f"{at}.downsample.0", f"{at}.downsample.1", width, 1, stride)
            x = nn.relu(x + y)
        return x


class ResNet18ImageNet(Published):
    """512 features, for a third of DINOv2's arithmetic."""

    repository = "timm/resnet18.a1_in1k"

    def make_stages(self) -> Sequence[nn.Module]:
        """The stem, and four stages of two residual blocks."""
        return [_Stem(), *(_Stage(number) for number in (1, 2, 3, 4))]
