"""The quick start: CAMPAL with both searches, on the shipped Fashion-MNIST sample.

python -m campal_jax.main

It is sized for a laptop's CPU. docs/results.md has its time and accuracy.
"""

from ml_collections import ConfigDict

import campal_jax


def get_config() -> ConfigDict:
    """The recipe, whose values are in `campal_jax/config/recipes.py`."""
    return campal_jax.get_config("default")
