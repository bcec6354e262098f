"""Our recipe for SVHN: the fast net, views on both pools, and Margin with DENSITY.

python -m campal_jax.main --config=configs/svhn.py

It is sized for a GPU. Its accuracy has not been measured.
"""

from ml_collections import ConfigDict

import campal_jax


def get_config() -> ConfigDict:
    """The recipe, whose values are in `campal_jax/config/recipes.py`."""
    return campal_jax.get_config("svhn")
