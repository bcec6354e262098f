"""Table 1 and Figure 3: CAMPAL beside plain and augmentation-based rivals, on SVHN and CIFAR-10.

python -m campal_jax.main sweep --config=configs/sweeps/table1.py[:paper]
"""

from campal_jax.config.sweeps import Sweep, method, plain, with_controls


def get_config(protocol: str = "ours") -> Sweep:
    """The runs under our recipe, or with "paper" under the paper's protocol."""
    variants = {name: plain(name) for name in ("entropy", "badge", "bgadl", "cal", "lada")}
    variants["campal_badge"] = method("badge", "chamfer")
    return with_controls(protocol, variants, ("svhn", "cifar10"))
