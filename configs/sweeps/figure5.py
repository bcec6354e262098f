"""Figures 5 and 7: every pair of fixed strengths from 0 to 4, on CIFAR-10.

python -m campal_jax.main sweep --config=configs/sweeps/figure5.py[:paper]
"""

from campal_jax.config.sweeps import ABLATED, Sweep, method, with_controls


def get_config(protocol: str = "ours") -> Sweep:
    """The runs under our recipe, or with "paper" under the paper's protocol."""
    variants = {
        f"{name}_{labeled}_{unlabeled}": method(name, aggregation, labeled, unlabeled)
        for name, aggregation in ABLATED.items()
        for labeled in range(5)
        for unlabeled in range(5)
    }
    return with_controls(protocol, variants)
