"""Reading what earlier releases stored."""

from collections.abc import Mapping
from typing import Any

from campal_jax.config.parsing import parse
from campal_jax.config.schema import Model, Settings

# Each key that a stored config may lack, with the value that does what was done without it.
_ADDED_KEYS: dict[str, dict[str, Any]] = {
    "strategy": {"cold_start": False, "random_every": 0, "near_duplicate": 1},
    "learner": {"name": "auto"},
    "model": {"weights": "", "resolution": 224, "finetune": 0},
    "train": {"least_steps": 0, "head_rate": 1, "reflect": False},
}


def stored_settings(stored: Mapping[str, Any]) -> Settings:
    """The settings in a `config.json` or a `project.json` of any release."""
    sections = {name: added | stored.get(name, {}) for name, added in _ADDED_KEYS.items()}
    model = vars(stored_model_settings(stored["model"]))
    return parse(Settings, {**stored, **sections, "model": model})


def stored_model_settings(stored: Mapping[str, Any]) -> Model:
    """The `model` section of any release."""
    values = _ADDED_KEYS["model"] | dict(stored)
    if "finetune" not in stored and stored["name"] not in ("dinov2_small", "resnet18_imagenet"):
        values["weights"] = ""  # Other backbones then started from scratch, whatever this said.
    return parse(Model, values)


def stored_variables(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The variables in a model file. Format 1 wrapped the mirror net's first layer in a module."""
    variables = stored["variables"]
    if stored["format_version"] == 1 and '"name": "mirror_net"' in stored["model"]:
        variables["constants"]["stages_0"] = variables["constants"]["stages_0"]["Whiten_0"]
    return variables
