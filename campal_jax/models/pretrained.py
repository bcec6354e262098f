"""Pretrained weights as a backbone's initialiser, and the base of the published nets."""

import functools
import re
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import safetensors
from flax.traverse_util import flatten_dict, unflatten_dict

from campal_jax.errors import UserError
from campal_jax.models.backbone import Backbone, Path, compute_dtype
from campal_jax.runtime import sharding
from campal_jax.types import Images

_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# A checkpoint's own classifier, and what only the pretraining used.
_SPARE = re.compile(r"(fc|head|kernel_head|classifier)\.|.*(num_batches_tracked|mask_token)$")


class Loaded(NamedTuple):
    """A backbone's variables by path: the checkpoint's values, and the shapes of the others."""

    values: dict[Path, jax.Array]
    others: dict[Path, jax.ShapeDtypeStruct]
    unused: list[str]  # The checkpoint's tensors that the backbone has no layer for.


@functools.lru_cache(2)
def load_weights(backbone: Backbone, image_shape: tuple[int, ...]) -> Loaded:
    """Matches the checkpoint to the layers. Only the last one and constants may stay unmatched."""
    values: dict[Path, Any] = {}
    others = {}
    try:
        tensors = backbone.tensors()
        shapes = jax.eval_shape(backbone.init, jax.random.key(0), np.zeros((1, *image_shape), "u1"))
        for path, wanted in flatten_dict(shapes).items():
            name = backbone.tensor_name(path)
            tensor = tensors.pop(name, None)
            if path[1] != "head" and tensor is not None and tensor.shape == wanted.shape:
                values[path] = np.asarray(tensor, np.float32)
            elif backbone.may_start_fresh(path, wanted.shape):
                others[path] = wanted
            else:
                raise KeyError(f"{name} shaped {list(wanted.shape)}")
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, AssertionError, safetensors.SafetensorError) as error:
        raise UserError(
            f"{backbone.config.weights} does not hold the weights of {backbone.config.name} "
            f"({error}). Check model.name and model.weights."
        ) from error
    return Loaded(sharding.replicate(values), others, [x for x in tensors if not _SPARE.match(x)])


def initial_variables(
    backbone: Backbone, image_shape: tuple[int, ...], sample: Callable[[], Images]
) -> Any:
    """The pretrained weights, and a last layer of zeros. `sample` may set a normalisation."""
    values, others, unused = load_weights(backbone, image_shape)
    if unused:
        raise UserError(
            f"model.weights holds a larger net than {backbone.config.name}, which has no place "
            f"for {min(unused)} and {len(unused) - 1} more. Give the weights of that net."
        )
    fresh = {path: np.zeros(x.shape, x.dtype) for path, x in others.items() if path[1] == "head"}
    if rest := others.keys() - fresh.keys():
        drawn = flatten_dict(_initialise(backbone, jax.random.key(0), sample()))
        fresh |= {path: drawn[path] for path in rest}
    return unflatten_dict(values | sharding.replicate(fresh))


_initialise = jax.jit(lambda backbone, *inputs: backbone.init(*inputs), static_argnums=0)


class _ImageNetInput(nn.Module):
    resolution: int

    def __call__(self, images: Images) -> jax.Array:
        shape = (len(images), self.resolution, self.resolution, images.shape[-1])
        x = jnp.clip(jax.image.resize(images.astype(jnp.float32) / 255, shape, "cubic"), 0, 1)
        x = (x - jnp.array(_IMAGENET_MEAN)) / jnp.array(_IMAGENET_DEVIATION)
        return x.astype(compute_dtype())


class Published(Backbone):
    """A net with PyTorch weights on Hugging Face. Inside a stage, layers bear their names there."""

    repository: ClassVar[str]

    def make_input(self) -> nn.Module:
        """Resizes to `model.resolution`, and normalises as for ImageNet. Grey becomes RGB."""
        return _ImageNetInput(self.config.resolution)

    def features(self, x: jax.Array, train: bool, start: int | None = None) -> jax.Array:
        """The features, scaled to length 1."""
        features = super().features(x, train, start)
        return features / jnp.maximum(jnp.linalg.norm(features, axis=-1, keepdims=True), 1e-12)

    @nn.nowrap
    def tensors(self) -> dict[str, np.ndarray]:
        """The checkpoint in Flax's names and layouts."""
        converted = {}
        for name, x in super().tensors().items():
            if name.endswith(".weight"):
                name = name.removesuffix("weight") + ("scale" if x.ndim == 1 else "kernel")
                x = x if x.ndim == 1 else x.transpose(*range(2, x.ndim), 1, 0)
            converted[name.replace(".running_", ".")] = x
        return converted

    @nn.nowrap
    def tensor_name(self, path: Path) -> str:
        """The name without the collection and the stage."""
        return ".".join(path[2:])
