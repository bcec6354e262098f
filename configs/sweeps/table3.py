"""Table 3: each acquisition with and without CAMPAL, on all four data sets.

python -m campal_jax.main sweep --config=configs/sweeps/table3.py[:paper]
"""

from campal_jax.config.sweeps import BEST, Sweep, method, plain, with_controls


def get_config(protocol: str = "ours") -> Sweep:
    """The runs under our recipe, or with "paper" under the paper's protocol."""
    variants = {name: plain(name) for name in BEST}
    variants |= {f"campal_{name}": method(name, BEST[name]) for name in BEST}
    return with_controls(protocol, variants, ("fashion_mnist", "svhn", "cifar10", "cifar100"))
