"""Our recipe for SVHN: the fast net, views on both pools, and Margin with DENSITY.

python -m campal_jax.main --config=configs/svhn.py

It is sized for a GPU: add --dry_run for its time. Its accuracy on SVHN has not been measured.
"""

from ml_collections import ConfigDict

import campal_jax


def get_config() -> ConfigDict:
    """The quick start's values, with these changes."""
    changes = {
        "data.name": "svhn",
        "budget.initial": 100,
        "budget.query": 100,
        "budget.cycles": 20,
        "budget.candidates": 5000,
        "augment.search": "repeats",
        "augment.search_samples": 512,
        # Digits come dark on light and light on dark, so every fifth operator is an inversion.
        "augment.operators": (*campal_jax.get_config().augment.operators, *["invert"] * 4),
        "train.shift": 0.1,
        "train.reflect": True,
        # No flips and no mirror net: a digit's mirror image is another sign, or none.
        "train.epochs": 16,
        "train.least_steps": 2000,
    }
    return campal_jax.get_config("default", changes)
