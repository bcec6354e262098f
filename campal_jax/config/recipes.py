"""The named configs. Each is the quick start's settings with some changes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from campal_jax.errors import unknown
from campal_jax.settings import Augment, Settings, changed, flatten

# What the paper's protocol and our recipes share.
_BUDGET = {"budget.initial": 100, "budget.query": 100, "budget.cycles": 20}
_PHOTOS = {"train.flip": True, "train.shift": 0.125}
_DATA_SETS: dict[str, dict[str, Any]] = {
    "fashion_mnist": _BUDGET,
    "svhn": _BUDGET,
    "cifar10": _BUDGET | _PHOTOS,
    "cifar100": _BUDGET | _PHOTOS | {"budget.initial": 1000, "budget.query": 500},
}

_OURS = {
    "augment.search": "repeats",
    "augment.search_samples": 512,
    "budget.candidates": 5000,
}
# Not for digits and letters, whose mirror image is another sign or none.
_MIRRORED = {"model.name": "mirror_net", "train.head_rate": 0.3}
_OUR_PHOTOS = _MIRRORED | {
    "budget.candidates": 15_000,
    "strategy.name": "coverage",
    "model.widths": (64, 128, 256),
    "train.label_smoothing": 0.4,
    "train.reflect": True,
    "train.shift": 0.1,
}


def _length(epochs: int, least_steps: int) -> dict[str, int]:
    """More labels repay a longer training."""
    return {"train.steps": 0, "train.epochs": epochs, "train.least_steps": least_steps}


_OUR_EXCEPTIONS: dict[str, dict[str, Any]] = {
    # On held-out images, no aggregation of views chose better than the originals' margin.
    "fashion_mnist": _MIRRORED | _length(3, 400) | {"augment.unlabeled_strengths": 0},
    "svhn": _length(16, 2000),
    "cifar10": _OUR_PHOTOS | _length(16, 2000),
    "cifar100": _OUR_PHOTOS | _length(8, 4000),
}

_PAPER = {
    "budget.candidates": 10_000,
    "strategy.name": "badge",
    "augment.operators": sorted([*Augment.operators, "invert", "solarize_add"]),
    "augment.ranges": "paper",
    "augment.search_samples": 0,
    "model.name": "resnet18",
    "train.steps": 0,
    "train.epochs": 300,
    "train.probe_fraction": 1.0,
    "train.batch_size": 50,
    "train.label_smoothing": 0.0,
    "train.optimizer": "sgd",
    "train.learning_rate": 0.01,
    "train.schedule": "step",
    "train.momentum": 0.9,
    "train.nesterov": False,
    "train.weight_decay": 5e-4,
    "train.fresh_views": False,
    "train.shift": 0.0,
}

# For the labelling commands, and for runs on a folder of photos.
_PRETRAINED = {
    "budget.initial": 20,
    "budget.query": 20,
    "budget.cycles": 10,
    "budget.candidates": 0,
    "augment.labeled_strengths": 0,
    "augment.unlabeled_strengths": 0,
    "model.name": "dinov2_small",
}

RECIPES: dict[str, dict[str, Any]] = {"default": {}, "photos": _PRETRAINED | _PHOTOS}
for _name, _shared in _DATA_SETS.items():
    RECIPES[_name] = {"data.name": _name} | _OURS | _shared | _OUR_EXCEPTIONS.get(_name, {})
    RECIPES[f"paper:{_name}"] = {"data.name": _name} | _PAPER | _shared


def get_config(name: str = "default") -> ConfigDict:
    """A fresh config: "default", a data set's name for our recipe, or "paper:" and that name.

    >>> get_config("paper:cifar10").model.name
    'resnet18'
    """
    if name not in RECIPES:
        raise unknown("config", name, RECIPES)
    return to_config(changed(Settings(), RECIPES[name]))


class _TrainConfig(ConfigDict):
    """The `train` section, where assigning `epochs` clears the recipe's `steps` and floor."""

    def __setitem__(self, key: str, value: Any) -> None:
        assigned = self.__dict__.setdefault("_assigned", {})
        if key in self:  # Otherwise the section is being built.
            assigned[f"train.{key}"] = value
        super().__setitem__(key, value)
        for name, length in _with_length(assigned).items() if key == "epochs" else ():
            super().__setitem__(name.removeprefix("train."), length)


def _with_length(changes: Mapping[str, Any]) -> dict[str, Any]:
    """A user's `train.epochs` must not lose to a length that only the recipe has set."""
    has_epochs = str(changes.get("train.epochs", 0)).strip() not in ("0", "0.0")
    return ({"train.steps": 0, "train.least_steps": 0} if has_epochs else {}) | dict(changes)


def to_config(settings: Settings) -> ConfigDict:
    """`settings` as a ConfigDict that takes no new keys."""
    values = dataclasses.asdict(settings)
    # Types are checked by `to_settings`, which also takes 2 for (2,) and a Path for a str.
    values["train"] = _TrainConfig(values["train"], type_safe=False)
    return ConfigDict(values, type_safe=False).lock()


def to_settings(config: ConfigDict, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Checks every value of `config`. Keys that it leaves out take the quick start's values."""
    values = _with_length(flatten(ConfigDict(config).to_dict()))
    return changed(Settings(), values | _with_length(overrides or {}))
