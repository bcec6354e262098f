"""Table 9: the two weights of Eq. 2, on CIFAR-10.

python -m campal_jax.main sweep --config=configs/sweeps/table9.py[:paper]

The runs train on Eq. 2. If it only chose the strength, nearly always 1, all would be alike.
"""

from campal_jax.config.sweeps import ABLATED, Sweep, method, with_controls


def get_config(protocol: str = "ours") -> Sweep:
    """The runs under our recipe, or with "paper" under the paper's protocol."""
    variants = {
        f"{name}_{js}_{mix}": method(name, aggregation)
        | {"train.loss": "consistency", "augment.js_weight": js, "augment.mix_weight": mix}
        for name, aggregation in ABLATED.items()
        for js, mix in ((1, 0), (1, 0.5), (0, 1), (0.5, 1), (1, 1))
    }
    return with_controls(protocol, variants)
