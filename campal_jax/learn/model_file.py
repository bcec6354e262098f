"""A trained model as one file: MessagePack, with everything needed to rebuild it."""

import dataclasses
import json
import os
from pathlib import Path

import jax
from flax import serialization

from campal_jax import parallel, settings
from campal_jax.errors import UserError
from campal_jax.learn.classifier import Classifier
from campal_jax.models import backbone_class

FILE_NAME = "model.msgpack"
FORMAT_VERSION = 1


def model_bytes(model: Classifier) -> bytes:
    """The content of a model file."""
    return serialization.msgpack_serialize(
        {
            "format_version": FORMAT_VERSION,
            "model": json.dumps(dataclasses.asdict(model.backbone.config)),
            "class_names": list(model.class_names),
            "image_shape": list(model.image_shape),
            "variables": jax.device_get(model.variables),
        }
    )


def load_model(workdir: str | os.PathLike[str]) -> Classifier:
    """The last model of a run. Call it on images for their `logits` and `features`."""
    path = Path(workdir).expanduser() / FILE_NAME
    if not path.is_file():
        raise UserError(f"{workdir} has no {FILE_NAME}. Give the workdir of a run.")
    stored = serialization.msgpack_restore(path.read_bytes())
    if stored["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} comes from a newer campal_jax. Upgrade to open it.")
    config, names = (
        settings.changed(settings.Model(), json.loads(stored["model"])),
        stored["class_names"],
    )
    backbone = backbone_class(config.name)(len(names), config)
    variables = parallel.replicate(stored["variables"])
    return Classifier(backbone, variables, tuple(stored["image_shape"]), tuple(names))
