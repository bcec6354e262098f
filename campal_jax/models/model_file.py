"""A trained model as one file: MessagePack, with everything needed to rebuild it."""

import dataclasses
import json
import warnings

import jax
from flax import serialization
from flax.traverse_util import flatten_dict, unflatten_dict

from campal_jax.config import source_code
from campal_jax.errors import UserError
from campal_jax.models import build_backbone
from campal_jax.models.backbone import merged
from campal_jax.models.checkpoint import File
from campal_jax.models.classifier import Classifier
from campal_jax.models.pretrained import load_weights
from campal_jax.runtime import sharding
from campal_jax.storage import files
from campal_jax.storage.migrations import stored_model_settings, stored_variables
from campal_jax.storage.records import MODEL

FORMAT_VERSION = 3


def model_bytes(model: Classifier, whole: bool) -> bytes:
    """The content of a model file. Unless `whole`, it only names the weights of frozen stages."""
    backbone, (variables, frozen) = model.backbone, model.backbone.split(model.variables)
    if backbone.checkpoint:
        loaded = load_weights(backbone, model.image_shape).values
        own = {path: x for path, x in flatten_dict(frozen).items() if path not in loaded}
        variables = merged(variables, unflatten_dict(own))
    name = backbone.config.name
    stored = {
        "format_version": FORMAT_VERSION,
        "model": json.dumps(dataclasses.asdict(backbone.config)),
        "class_names": list(model.class_names),
        "image_shape": list(model.image_shape),
        "scale": {depth: list(map(float, ends)) for depth, ends in model.scale.items()},
        "code": source_code.fingerprint(name) if ":" in name else "",
        "variables": jax.device_get(variables),
        "trunk": backbone.weights_name,
        "checkpoint": backbone.checkpoint.file.content if whole and backbone.checkpoint else b"",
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
    config = stored_model_settings(json.loads(stored["model"]))
    if stored.get("code") and stored["code"] != source_code.fingerprint(config.name):
        warnings.warn(f"The source of {config.name} has changed since it was saved.", stacklevel=2)
    names, shape = tuple(stored["class_names"]), tuple(stored["image_shape"])
    file = File.of(stored["checkpoint"]) if stored.get("checkpoint") else None
    backbone = build_backbone(config, len(names), file)
    variables = sharding.replicate(stored_variables(stored))
    if checkpoint := backbone.checkpoint:
        if backbone.weights_name != stored["trunk"]:
            raise UserError(
                f"The weights at {checkpoint.source} are not those that {path} was trained on."
            )
        variables = merged(unflatten_dict(load_weights(backbone, shape).values), variables)
    scale = {depth: (black, white) for depth, (black, white) in stored.get("scale", {}).items()}
    return Classifier(backbone, variables, shape, names, scale)
