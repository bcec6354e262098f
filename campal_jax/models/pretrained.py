"""Frozen backbones, with weights from Hugging Face or from a folder."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax import traverse_util

from campal_jax import parallel, source_code
from campal_jax.errors import UserError
from campal_jax.models.backbone import Backbone, compute_dtype
from campal_jax.types import Images

Tensors = Mapping[str, np.ndarray]
WEIGHTS_FILE = "model.safetensors"
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class PretrainedNet(nn.Module):
    """A published net. Each layer bears its name in the PyTorch checkpoint."""

    resolution: int

    @classmethod
    def fitting(cls, tensors: Tensors, resolution: int) -> tuple["PretrainedNet", Tensors]:
        """The net for a checkpoint, and that checkpoint as the net needs it."""
        return cls(resolution), tensors

    def features(self, x: jax.Array) -> jax.Array:
        """The features of normalised RGB images."""
        raise NotImplementedError

    @nn.compact
    def __call__(self, images: Images) -> jax.Array:
        """The unit-norm features of uint8 images of any size, grey or RGB."""
        shape = (len(images), self.resolution, self.resolution, images.shape[-1])
        x = jnp.clip(jax.image.resize(images.astype(jnp.float32) / 255, shape, "cubic"), 0, 1)
        x = (x - jnp.array(_IMAGENET_MEAN)) / jnp.array(_IMAGENET_DEVIATION)
        features = self.features(x.astype(compute_dtype())).astype(jnp.float32)
        return features / jnp.maximum(jnp.linalg.norm(features, axis=-1, keepdims=True), 1e-12)


@dataclasses.dataclass(frozen=True)
class Trunk:
    """A pretrained net with its weights. `checkpoint` is the content of their file."""

    net: PretrainedNet
    variables: Any = dataclasses.field(repr=False)
    checkpoint: bytes = dataclasses.field(repr=False)
    unused: tuple[str, ...]  # The checkpoint's tensors that the net has no layer for.

    @functools.cached_property
    def name(self) -> str:
        """Names the weights and the resolution."""
        return f"{hashlib.sha256(self.checkpoint).hexdigest()[:16]}_{self.net.resolution}"

    @functools.cached_property
    def features_name(self) -> str:
        """Changes with anything that would change a feature: the weights, or the net's code."""
        kind = type(self.net)
        code = source_code.fingerprint(f"{kind.__module__}:{kind.__qualname__}")
        return hashlib.sha256(f"{self.name} {kind.__qualname__} {code}".encode()).hexdigest()[:24]

    @classmethod
    def parse(cls, kind: type[PretrainedNet], checkpoint: bytes, resolution: int) -> "Trunk":
        """Reads a safetensors file in PyTorch's names and layouts."""
        net, tensors = kind.fitting(safetensors.numpy.load(checkpoint), resolution)
        shapes = jax.eval_shape(net.init, jax.random.key(0), np.zeros((1, 1, 1, 3), np.uint8))
        left = dict(tensors)
        flat = {
            path: _take_from_torch(left, ".".join(path[1:]), wanted.shape)
            for path, wanted in traverse_util.flatten_dict(shapes).items()
        }
        variables = parallel.replicate(traverse_util.unflatten_dict(flat))
        return cls(net, variables, checkpoint, tuple(sorted(filter(_AFFECTS_FEATURES.match, left))))


_TORCH_NAMES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}

# All but a published classifier, and what only the pretraining used.
_AFFECTS_FEATURES = re.compile(r"(?!(fc|head|classifier)\.|.*(num_batches_tracked|mask_token)$)")


def _take_from_torch(
    tensors: dict[str, np.ndarray], name: str, shape: tuple[int, ...]
) -> np.ndarray:
    layer, dot, leaf = name.rpartition(".")
    tensor = tensors.pop(layer + dot + _TORCH_NAMES.get(leaf, leaf)).astype(np.float32)
    if leaf == "kernel":
        tensor = tensor.transpose(*range(2, tensor.ndim), 1, 0)
    if tensor.shape != shape:
        raise KeyError(f"{name} shaped {list(shape)}")
    return tensor


class Frozen(Backbone):
    """The last layer of a backbone whose trunk stays as published, or as in `model.weights`."""

    net_type: ClassVar[type[PretrainedNet]]
    published: ClassVar[str]

    def make_stages(self) -> list[nn.Module]:
        """None is trained."""
        return []

    @nn.nowrap
    def load_trunk(self) -> Trunk:
        """The trunk, downloaded if need be."""
        path = _locate(self.config.weights or self.published)
        stamp = path.stat().st_ino, path.stat().st_ctime_ns
        return _load(self.net_type, path, stamp, self.config.resolution)  # type: ignore[arg-type]


@functools.lru_cache(2)
def _load(kind: type[PretrainedNet], path: Path, stamp: object, resolution: int) -> Trunk:
    """`stamp` changes with the file, so that the cache never outlives it."""
    try:
        return Trunk.parse(kind, path.read_bytes(), resolution)
    except (KeyError, safetensors.SafetensorError) as error:
        raise UserError(
            f"{path} does not hold the weights of a {kind.__name__} ({error}). "
            "Check model.name and model.weights."
        ) from error


def _locate(source: str) -> Path:
    local = Path(source).expanduser()
    if local.is_dir() and not (local / WEIGHTS_FILE).is_file():
        raise UserError(f"model.weights: the folder {source} has no {WEIGHTS_FILE}.")
    if local.exists():
        return local / WEIGHTS_FILE if local.is_dir() else local
    import huggingface_hub as hub  # Slow to import, and most runs need no download.

    try:
        # A copy on disk wins without asking the hub, so that a model never changes under a project.
        if isinstance(cached := hub.try_to_load_from_cache(source, WEIGHTS_FILE), str):
            return Path(cached)
        # Without a network a download retries for half a minute, so ask once first.
        hub.get_hf_file_metadata(hub.hf_hub_url(source, WEIGHTS_FILE), timeout=10)
        return Path(hub.hf_hub_download(source, WEIGHTS_FILE))
    except Exception as error:  # Its errors and its HTTP client's share no base class.
        raise UserError(
            f"{source} is no local folder, and cannot be downloaded from Hugging Face "
            f"({type(error).__name__}). Fetch its {WEIGHTS_FILE} elsewhere and pass "
            "--config.model.weights=FOLDER, or train from scratch with "
            "--config.model.name=fast_net, which needs no download but many more labels."
        ) from error
