"""DINOv2 (Oquab et al., 2023): a vision transformer, whose class token is the feature."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from campal_jax.errors import UserError
from campal_jax.models.pretrained import Frozen, PretrainedNet, Tensors

_HEAD_WIDTH, _PATCH = 64, 14
_POSITIONS, _PROJECTION = "embeddings.position_embeddings", "embeddings.patch_embeddings.projection"


def _bicubic(old: int, new: int) -> np.ndarray:
    """The `[new, old]` matrix of PyTorch's bicubic resize, whose kernel is not JAX's."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres) + np.arange(-1, 3)
    d, a = np.abs(centres - taps), -0.75
    weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1).astype(int)])


class Dinov2(PretrainedNet):
    """Its width and depth come from the checkpoint."""

    width: int
    depth: int

    @classmethod
    def fitting(cls, tensors: Tensors, resolution: int) -> tuple[PretrainedNet, Tensors]:
        """Resizes the position embeddings, which are published for 518 pixels."""
        if resolution % _PATCH:
            raise UserError(f"model.resolution must be a multiple of {_PATCH} for DINOv2.")
        token, grid = np.split(tensors[_POSITIONS][0], [1])
        side, width = math.isqrt(len(grid)), grid.shape[1]
        resize = _bicubic(side, resolution // _PATCH)
        grid = np.einsum(
            "ay,bx,yxd->abd", resize, resize, grid.reshape(side, side, -1), optimize=True
        )
        adapted = {
            _POSITIONS: np.vstack([token, grid.reshape(-1, width)]),
            f"{_PROJECTION}.weight": tensors[f"{_PROJECTION}.weight"].reshape(width, -1),
        }
        depth = sum(name.endswith("norm1.weight") for name in tensors)
        return cls(resolution, width, depth), {**tensors, **adapted}

    def features(self, x: jax.Array) -> jax.Array:
        """The class token after the last norm."""
        count, side, dtype = len(x), self.resolution // _PATCH, x.dtype
        patches = x.reshape(count, side, _PATCH, side, _PATCH, 3).transpose(0, 1, 3, 5, 2, 4)
        x = nn.Dense(self.width, dtype=dtype, name=_PROJECTION)(patches.reshape(count, side**2, -1))
        token = self.param("embeddings.cls_token", nn.initializers.zeros, (1, 1, self.width))
        # The sum of all blocks stays in float32, whatever the products are computed in.
        x = jnp.concatenate([token.repeat(count, 0), x], axis=1)
        x += self.param(_POSITIONS, nn.initializers.zeros, x.shape[1:])
        for number in range(self.depth):
            # Nothing reads the last block's other tokens.
            wanted = 1 if number == self.depth - 1 else None
            x = self._block(f"encoder.layer.{number}", x, wanted, dtype)
        return nn.LayerNorm(name="layernorm")(x[:, 0])

    @nn.nowrap
    def _block(self, name: str, x: jax.Array, wanted: int | None, dtype: jnp.dtype) -> jax.Array:
        def dense(layer: str, x: jax.Array, width: int = self.width) -> jax.Array:
            return nn.Dense(width, dtype=dtype, name=f"{name}.{layer}")(x)

        def heads(layer: str, x: jax.Array) -> jax.Array:
            x = dense(f"attention.attention.{layer}", x)
            return x.reshape(*x.shape[:2], -1, _HEAD_WIDTH)

        def scale(number: int) -> jax.Array:
            leaf = f"{name}.layer_scale{number}.lambda1"
            return self.param(leaf, nn.initializers.ones, (self.width,))

        y = nn.LayerNorm(name=f"{name}.norm1")(x)
        y = jax.nn.dot_product_attention(
            heads("query", y[:, :wanted]), heads("key", y), heads("value", y)
        )
        x = x[:, :wanted] + scale(1) * dense("attention.output.dense", y.reshape(*y.shape[:2], -1))
        y = dense("mlp.fc1", nn.LayerNorm(name=f"{name}.norm2")(x), 4 * self.width)
        return x + scale(2) * dense("mlp.fc2", nn.gelu(y, approximate=False))


class Dinov2Small(Frozen):
    """384 features."""

    net_type = Dinov2
    published = "facebook/dinov2-small"
