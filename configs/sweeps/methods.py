"""Every method of this library under one training, on Fashion-MNIST.

python -m campal_jax.main sweep --config=configs/sweeps/methods.py[:paper]

docs/results.md has a shortened run on CPU.
"""

from campal_jax.config.sweeps import Sweep, method, with_controls
from campal_jax.methods import SELECTORS


def get_config(protocol: str = "ours") -> Sweep:
    """The runs under our recipe, or with "paper" under the paper's protocol."""
    variants = {name: method(name, unlabeled=0) for name in SELECTORS}
    variants |= {
        "campal_margin": method("margin", "density"),
        "campal_badge": method("badge", "chamfer"),
        "plain_augmentation": method("entropy", "max", unlabeled=2),
        "randaugment": method("entropy", "density") | {"augment.search": "randaugment"},
    }
    return with_controls(protocol, variants, ("fashion_mnist",))
