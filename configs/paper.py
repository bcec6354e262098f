"""The paper's protocol: ResNet-18, 300 epochs over 16 views, 20 cycles, BADGE with Chamfer.

python -m campal_jax.main --config=configs/paper.py:cifar10

Also `:fashion_mnist`, `:svhn` and `:cifar100`. It needs an accelerator: add --dry_run for its time.
It has not been run at full length.
"""

from ml_collections import ConfigDict

import campal_jax
from campal_jax.errors import unknown

DATA_SETS = ("fashion_mnist", "svhn", "cifar10", "cifar100")


def get_config(data_set: str = "cifar10") -> ConfigDict:
    """The quick start's values, with these changes."""
    if data_set not in DATA_SETS:
        raise unknown("config", f"paper:{data_set}", (f"paper:{name}" for name in DATA_SETS))
    changes = {
        "data.name": data_set,
        "budget.initial": 1000 if data_set == "cifar100" else 100,
        "budget.query": 500 if data_set == "cifar100" else 100,
        "budget.cycles": 20,
        "budget.candidates": 10_000,
        "strategy.name": "badge",
        "augment.operators": sorted(
            [*campal_jax.get_config().augment.operators, "invert", "solarize_add"]
        ),
        "augment.ranges": "paper",
        "augment.search_samples": 0,
        "model.name": "resnet18",
        "train.epochs": 300,
        "train.probe_fraction": 1.0,
        "train.batch_size": 50,
        "train.label_smoothing": 0.0,
        "train.optimizer": "sgd",
        "train.learning_rate": 0.01,
        "train.schedule": "step",
        "train.nesterov": False,
        "train.weight_decay": 5e-4,
        "train.fresh_views": False,
        "train.shift": 0.125 if data_set.startswith("cifar") else 0.0,
        "train.flip": data_set.startswith("cifar"),
    }
    return campal_jax.get_config("default", changes)
