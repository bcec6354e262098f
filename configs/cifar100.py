"""Our recipe for CIFAR-100: that for CIFAR-10, with fewer epochs, on the paper's larger budget.

python -m campal_jax.main --config=configs/cifar100.py

It is sized for a GPU: add --dry_run for its time. A narrower net, on a pool of 20,000, reaches
41.3% with 2,000 labels (one seed; random labels give 41.0%).
"""

from ml_collections import ConfigDict

import campal_jax


def get_config() -> ConfigDict:
    """The values of cifar10.py, with these changes."""
    changes = {
        "data.name": "cifar100",
        "budget.initial": 1000,
        "budget.query": 500,
        "train.epochs": 8,
        "train.least_steps": 4000,
        "train.head_rate": 1.0,  # With 100 classes, each row of the head gets less gradient.
    }
    return campal_jax.get_config("cifar10", changes)
