"""Our recipe for CIFAR-10: the mirror net, views in training, and Coverage.

python -m campal_jax.main --config=configs/cifar10.py

It is sized for a GPU: its 88,000 steps need hours on a CPU, and --dry_run says how many. At half
the widths, in three cycles, it reaches 80.4% with 2,000 labels (one seed; random labels give
80.3%). With learner.warm_start, all 20 cycles at those widths take 35 minutes on one core.
"""

from ml_collections import ConfigDict

import campal_jax


def get_config() -> ConfigDict:
    """The quick start's values, with these changes."""
    changes = {
        "data.name": "cifar10",
        "budget.initial": 100,
        "budget.query": 100,
        "budget.cycles": 20,
        "budget.candidates": 15_000,
        "strategy.name": "coverage",
        "augment.labeled_strengths": 2,
        "augment.search_samples": 512,
        "model.name": "mirror_net",
        "model.widths": (64, 128, 256),
        "train.epochs": 16,
        "train.least_steps": 2000,
        "train.label_smoothing": 0.4,
        "train.head_rate": 0.3,
        "train.shift": 0.1,
        "train.reflect": True,
        "train.flip": True,
    }
    return campal_jax.get_config("default", changes)
