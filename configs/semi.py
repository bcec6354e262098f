"""Our recipes that also learn from the unlabeled pool: self-training, as one warm-started training.

python -m campal_jax.main --config=configs/semi.py:cifar10

Also `:fashion_mnist`, `:svhn` and `:cifar100`. With one seed, 1,000 labels give 82.0% on
CIFAR-10 (random labels 80.1%) in an hour on one core, and 90.9% on Fashion-MNIST (89.7%) in 14
minutes. docs/results.md has the rest.
"""

from typing import Any

from ml_collections import ConfigDict

import campal_jax
from campal_jax.errors import unknown

_SHARED = {
    "budget.initial": 200,
    "budget.query": 200,
    "budget.cycles": 5,
    "learner.name": "self_training",
    "learner.warm_start": True,
    "augment.labeled_strengths": 3,
    "augment.unlabeled_strengths": 0,
    "model.widths": (32, 64, 128),
    "train.epochs": 0,
    "train.least_steps": 0,
    "train.batch_size": 128,
    "train.label_smoothing": 0.2,
    "train.learning_rate": 0.1,  # Each round starts anew, and a high peak undoes the last.
}
_OWN: dict[str, dict[str, Any]] = {
    "cifar10": {"train.steps": 412},
    "cifar100": {"train.steps": 416, "budget.initial": 1000, "budget.query": 500},
    "fashion_mnist": {
        "train.steps": 224,
        "train.batch_size": 64,
        "train.learning_rate": 0.06,
        "augment.labeled_strengths": 2,
        "learner.options": {"sample": 12_000},
    },
    "svhn": {
        "budget.initial": 150,
        "budget.query": 100,
        "budget.cycles": 2,
        # Digits are unevenly frequent, which so few labels cannot tell.
        "learner.options": {"alignment": 0.5},
        "train.steps": 560,
        "train.batch_size": 64,
        "train.learning_rate": 0.16,
    },
}


def get_config(data_set: str = "cifar10") -> ConfigDict:
    """The data set's supervised recipe, with these changes."""
    if data_set not in _OWN:
        raise unknown("config", f"semi:{data_set}", (f"semi:{name}" for name in _OWN))
    return campal_jax.get_config(data_set, _SHARED | _OWN[data_set])
