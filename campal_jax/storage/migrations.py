"""Reading what earlier releases stored."""

from collections.abc import Mapping
from typing import Any

from campal_jax.config.parsing import changed, parse, values_of
from campal_jax.config.recipes import recipe
from campal_jax.config.schema import Model, Settings

# Each key that a stored config may lack, with the value that does what was done without it.
_ADDED_KEYS: dict[str, dict[str, Any]] = {
    "data": {"imbalance": 1, "options": {}},
    "budget": {"initial_indices": ()},
    "strategy": {"options": {}, "cold_start": False, "random_every": 0, "near_duplicate": 1},
    "learner": {"name": "auto", "options": {}, "warm_start": False, "warm_fraction": 0.16},
    "annotator": {"name": "oracle", "noise": 0.1, "options": {}},
    "model": {"options": {}, "weights": "", "resolution": 224, "finetune": 0},
    "train": {"least_steps": 0, "head_rate": 1, "reflect": False}
    | {"objective": "", "objective_options": {}, "optimizer_options": {}},
}
_FIRST_PHOTOS = {"learner.name": "auto", "strategy.name": "margin", "strategy.cold_start": False}
_FIRST_PHOTOS |= {"strategy.random_every": 0, "strategy.near_duplicate": 1}


def stored_settings(stored: Mapping[str, Any]) -> Settings:
    """The settings in a `config.json` or a `project.json` of any release."""
    sections = {name: added | stored.get(name, {}) for name, added in _ADDED_KEYS.items()}
    model = vars(stored_model_settings(stored["model"]))
    return parse(Settings, {**stored, **sections, "model": model})


def predates_learners(stored: Mapping[str, Any]) -> bool:
    """Whether a run began before 0.4, when a strategy was both a learner and a selector."""
    return stored.get("versions", {}).get("campal_jax", "").startswith(("0.1.", "0.2.", "0.3."))


def as_begun(stored: Mapping[str, Any], settings: Settings) -> Settings:
    """`settings` for going on with a run that began when `photos` was plain supervised Margin."""
    own, photos = values_of(settings), values_of(recipe("photos"))
    same = {key: value for key, value in _FIRST_PHOTOS.items() if own[key] == photos[key]}
    is_photos = "strategy.cold_start" in same
    return changed(settings, same) if is_photos and predates_learners(stored) else settings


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
