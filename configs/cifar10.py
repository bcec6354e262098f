"""Our recipe for CIFAR-10: the mirror net, views in training, and Coverage.

python -m campal_jax.main --config=configs/cifar10.py

It is sized for a GPU. docs/results.md has a shortened run on CPU.
"""

from ml_collections import ConfigDict

import campal_jax


def get_config() -> ConfigDict:
    """The recipe, whose values are in `campal_jax/config/recipes.py`."""
    return campal_jax.get_config("cifar10")
