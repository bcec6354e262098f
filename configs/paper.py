"""The paper's protocol: ResNet-18, 300 epochs over 16 views, 20 cycles, BADGE with Chamfer.

python -m campal_jax.main --config=configs/paper.py:cifar10

It needs an accelerator. Also `:fashion_mnist`, `:svhn` and `:cifar100`.
"""

from ml_collections import ConfigDict

import campal_jax


def get_config(data_set: str = "cifar10") -> ConfigDict:
    """The protocol, whose values are in `campal_jax/config/recipes.py`."""
    return campal_jax.get_config(f"paper:{data_set}")
