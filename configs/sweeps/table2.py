"""Table 2: every acquisition with every aggregation, on CIFAR-10.

python -m campal_jax.main sweep --config=configs/sweeps/table2.py[:paper]

These runs also give Figure 4, and with --config.budget.cycles=100 Figure 8.
"""

from campal_jax.config.sweeps import Sweep, method, with_controls


def get_config(protocol: str = "ours") -> Sweep:
    """The runs under our recipe, or with "paper" under the paper's protocol."""
    families = {
        ("entropy", "least_confidence", "margin"): ("min", "sum", "density"),
        ("coreset", "badge"): ("standard", "chamfer", "hausdorff"),
    }
    variants = {
        f"{name}_{aggregation}": method(name, aggregation)
        for names, aggregations in families.items()
        for name in names
        for aggregation in aggregations
    }
    return with_controls(protocol, variants)
