"""Our recipe for Fashion-MNIST: the mirror net, views in training, and Margin on the originals.

python -m campal_jax.main --config=configs/fashion_mnist.py

A CPU will do. docs/results.md has its time and accuracy.
"""

from ml_collections import ConfigDict

import campal_jax


def get_config() -> ConfigDict:
    """The recipe, whose values are in `campal_jax/config/recipes.py`."""
    return campal_jax.get_config("fashion_mnist")
