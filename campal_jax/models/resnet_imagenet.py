"""The ImageNet form of ResNet-18, with a 7x7 stem and a max-pool, as timm publishes it."""

import flax.linen as nn
import jax

from campal_jax.models.backbone import convolve
from campal_jax.models.pretrained import Frozen, PretrainedNet


class TimmResNet18(PretrainedNet):
    """Four stages of two residual blocks."""

    def features(self, x: jax.Array) -> jax.Array:
        """The mean of the last map."""

        def layer(x: jax.Array, conv: str, norm: str, *shape: int) -> jax.Array:
            return nn.BatchNorm(True, dtype=x.dtype, name=norm)(convolve(x, *shape, name=conv))

        x = nn.relu(layer(x, "conv1", "bn1", 64, 7, 2))
        x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage, width in enumerate((64, 128, 256, 512), 1):
            for block, stride in enumerate((min(stage, 2), 1)):
                at = f"layer{stage}.{block}"
                y = nn.relu(layer(x, f"{at}.conv1", f"{at}.bn1", width, 3, stride))
                y = layer(y, f"{at}.conv2", f"{at}.bn2", width, 3)
                if stride > 1:
                    x = layer(x, f"{at}.downsample.0", f"{at}.downsample.1", width, 1, stride)
                x = nn.relu(x + y)
        return x.mean((1, 2))


class ResNet18ImageNet(Frozen):
    """512 features, for a third of DINOv2's arithmetic."""

    net_type = TimmResNet18
    published = "timm/resnet18.a1_in1k"
