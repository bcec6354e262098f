"""A trained model as one file: MessagePack, with everything needed to rebuild it."""

import dataclasses
import json
import warnings
from typing import Any

import jax
from flax import serialization

from campal_jax import files, parallel, settings, source_code
from campal_jax.errors import UserError
from campal_jax.learn.classifier import Classifier
from campal_jax.learn.frozen import FrozenClassifier
from campal_jax.models import backbone_class
from campal_jax.models.pretrained import Frozen, Trunk
from campal_jax.records import MODEL

FORMAT_VERSION = 1


def model_bytes(model: Classifier, whole: bool) -> bytes:
    """The content of a model file. Unless `whole`, it only names pretrained weights."""
    name = model.backbone.config.name
    stored: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "model": json.dumps(dataclasses.asdict(model.backbone.config)),
        "class_names": list(model.class_names),
        "image_shape": list(model.image_shape),
        "scale": {depth: list(map(float, ends)) for depth, ends in model.scale.items()},
        "code": source_code.fingerprint(name) if ":" in name else "",
        "variables": jax.device_get(model.variables),
    }
    if isinstance(model, FrozenClassifier):
        stored |= {
            "trunk": model.trunk.name,
            "checkpoint": model.trunk.checkpoint if whole else b"",
        }
    return serialization.msgpack_serialize(stored)


def save_model(model: Classifier, path: files.PathLike) -> None:
    """Writes one file, from which `load_model` rebuilds the model without a download."""
    files.write_whole(files.as_path(path), model_bytes(model, whole=True))


def load_model(workdir: files.PathLike) -> Classifier:
    """The last model of a workdir, or the one in a file. Call it for `logits` and `features`."""
    path = files.as_path(workdir)
    path = path if path.is_file() else path / MODEL
    if not path.is_file():
        raise UserError(f"{workdir} has no {MODEL}. Give the workdir of a run, or a model's file.")
    try:
        stored = serialization.msgpack_restore(path.read_bytes())
        version = stored["format_version"]
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"{path} is not a whole model file of campal_jax.") from error
    if version > FORMAT_VERSION:
        raise UserError(f"{path} comes from a newer campal_jax. Upgrade to open it.")
    config = settings.changed(settings.Model(), json.loads(stored["model"]))
    names, shape = tuple(stored["class_names"]), tuple(stored["image_shape"])
    backbone = backbone_class(config.name)(len(names), config)
    variables = parallel.replicate(stored["variables"])
    scale = {depth: (black, white) for depth, (black, white) in stored.get("scale", {}).items()}
    if stored.get("code") and stored["code"] != source_code.fingerprint(config.name):
        warnings.warn(
            f"The source of {config.name} has changed since {path} was saved.", stacklevel=2
        )
    if not isinstance(backbone, Frozen):
        return Classifier(backbone, variables, shape, names, scale)
    if stored["checkpoint"]:
        trunk = Trunk.parse(backbone.net_type, stored["checkpoint"], config.resolution)
    elif (trunk := backbone.load_trunk()).name != stored["trunk"]:
        source = config.weights or backbone.published
        raise UserError(f"The weights at {source} are not those that {path} was trained on.")
    return FrozenClassifier(backbone, variables, shape, names, scale, trunk=trunk)
