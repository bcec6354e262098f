"""DINOv2 (Oquab et al., 2023): a vision transformer, whose class token is the feature."""

import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from campal_jax.errors import UserError
from campal_jax.models.backbone import Backbone, compute_dtype
from campal_jax.models.pretrained import Published

_HEAD_WIDTH, _PATCH = 64, 14
_POSITIONS, _PROJECTION = "embeddings.position_embeddings", "embeddings.patch_embeddings.projection"


def _bicubic(old: int, new: int) -> np.ndarray:
    """The `[new, old]` matrix of PyTorch's bicubic resize, whose kernel is not JAX's."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres) + np.arange(-1, 3)
    d, a = np.abs(centres - taps), -0.75
    weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1).astype(int)])


class _Embedding(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        count, side = len(x), x.shape[1] // _PATCH
        patches = x.reshape(count, side, _PATCH, side, _PATCH, 3).transpose(0, 1, 3, 5, 2, 4)
        patches = patches.reshape(count, side**2, -1)
        x = nn.Dense(self.width, dtype=x.dtype, name=_PROJECTION)(patches)
        token = self.param("embeddings.cls_token", nn.initializers.zeros, (1, 1, self.width))
        # The sum of all blocks stays in float32, whatever the products are computed in.
        x = jnp.concatenate([token.repeat(count, 0), x], axis=1)
        return x + self.param(_POSITIONS, nn.initializers.zeros, x.shape[1:])


class _Block(nn.Module):
    number: int
    is_last: bool

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        name, width = f"encoder.layer.{self.number}", x.shape[-1]
        wanted = 1 if self.is_last else None  # Nothing reads the last block's other tokens.

        def dense(layer: str, x: jax.Array, width: int = width) -> jax.Array:
            return nn.Dense(width, dtype=compute_dtype(), name=f"{name}.{layer}")(x)

        def heads(layer: str, x: jax.Array) -> jax.Array:
            x = dense(f"attention.attention.{layer}", x)
            return x.reshape(*x.shape[:2], -1, _HEAD_WIDTH)

        def scale(number: int) -> jax.Array:
            return self.param(f"{name}.layer_scale{number}.lambda1", nn.initializers.ones, (width,))

        y = nn.LayerNorm(name=f"{name}.norm1")(x)
        y = jax.nn.dot_product_attention(
            heads("query", y[:, :wanted]), heads("key", y), heads("value", y)
        )
        x = x[:, :wanted] + scale(1) * dense("attention.output.dense", y.reshape(*y.shape[:2], -1))
        y = dense("mlp.fc1", nn.LayerNorm(name=f"{name}.norm2")(x), 4 * width)
        x += scale(2) * dense("mlp.fc2", nn.gelu(y, approximate=False))
        return nn.LayerNorm(name="layernorm")(x) if self.is_last else x


class Dinov2Small(Published):
    """384 features. Its width and depth come from the checkpoint."""

    repository = "facebook/dinov2-small"

    def make_stages(self) -> Sequence[nn.Module]:
        """The patch embedding, and each transformer block."""
        tensors = Backbone.tensors(self)
        depth = sum(name.endswith("norm1.weight") for name in tensors)
        blocks = (_Block(number, number == depth - 1) for number in range(depth))
        return [_Embedding(tensors[_POSITIONS].shape[-1]), *blocks]

    def pool(self, x: jax.Array) -> jax.Array:
        """The class token."""
        return x[:, 0]

    @nn.nowrap
    def tensors(self) -> dict[str, np.ndarray]:
        """Resizes the position embeddings, which are published for 518 pixels."""
        if self.config.resolution % _PATCH:
            raise UserError(f"model.resolution must be a multiple of {_PATCH} for DINOv2.")
        tensors, kernel = super().tensors(), f"{_PROJECTION}.kernel"
        token, grid = np.split(tensors[_POSITIONS][0], [1])
        side, width = math.isqrt(len(grid)), grid.shape[1]
        resize = _bicubic(side, self.config.resolution // _PATCH)
        grid = np.einsum(
            "ay,bx,yxd->abd", resize, resize, grid.reshape(side, side, -1), optimize=True
        )
        return tensors | {
            _POSITIONS: np.vstack([token, grid.reshape(-1, width)]),
            kernel: tensors[kernel].transpose(2, 0, 1, 3).reshape(-1, width),
        }


class Dinov2Base(Dinov2Small):
    """768 features, for four times the arithmetic."""

    repository = "facebook/dinov2-base"
