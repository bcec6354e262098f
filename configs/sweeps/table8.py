"""Table 8: fifteen single-image views, fifteen MixUp views, or ten and five, on CIFAR-10.

python -m campal_jax.main sweep --config=configs/sweeps/table8.py[:paper]
"""

from campal_jax.config.sweeps import ABLATED, Sweep, method, with_controls


def get_config(protocol: str = "ours") -> Sweep:
    """The runs under our recipe, or with "paper" under the paper's protocol."""
    variants = {
        f"{name}_{kind}": method(name, aggregation)
        | {"augment.single_views": single, "augment.mixed_views": 15 - single}
        for name, aggregation in ABLATED.items()
        for kind, single in {"single": 15, "mixed": 0, "both": 10}.items()
    }
    return with_controls(protocol, variants)
