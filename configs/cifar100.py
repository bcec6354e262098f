"""Our recipe for CIFAR-100: that for CIFAR-10, with fewer epochs, on the paper's larger budget.

python -m campal_jax.main --config=configs/cifar100.py

It is sized for a GPU. Its accuracy has not been measured.
"""

from ml_collections import ConfigDict

import campal_jax


def get_config() -> ConfigDict:
    """The recipe, whose values are in `campal_jax/config/recipes.py`."""
    return campal_jax.get_config("cifar100")
