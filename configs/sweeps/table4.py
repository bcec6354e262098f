"""Table 4: views on neither pool, on the unlabeled (UA), on the labeled (LA), and on both.

python -m campal_jax.main sweep --config=configs/sweeps/table4.py[:paper]
"""

from campal_jax.config.sweeps import ABLATED, Sweep, method, plain, with_controls


def get_config(protocol: str = "ours") -> Sweep:
    """The runs under our recipe, or with "paper" under the paper's protocol."""
    variants = {}
    for name, aggregation in ABLATED.items():
        variants |= {
            f"{name}_plain": plain(name),
            f"{name}_ua": method(name, aggregation, labeled=0),
            f"{name}_la": method(name, unlabeled=0),
            f"{name}_both": method(name, aggregation),
        }
    return with_controls(protocol, variants)
