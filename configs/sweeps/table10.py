"""Table 10: plain acquisitions, those with nets of their own, and CAMPAL, with their times.

python -m campal_jax.main sweep --config=configs/sweeps/table10.py[:paper]
"""

from campal_jax.config.sweeps import ABLATED, Sweep, method, plain, with_controls


def get_config(protocol: str = "ours") -> Sweep:
    """The runs under our recipe, or with "paper" under the paper's protocol."""
    variants = {name: plain(name) for name in ABLATED}
    variants |= {name: method(name, unlabeled=0) for name in ("ta_vaal", "sraal", "core_gcn")}
    variants |= {f"campal_{name}": method(name, ABLATED[name]) for name in ABLATED}
    return with_controls(protocol, variants)
