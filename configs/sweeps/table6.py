"""Table 6: CAMPAL's two searches against RandAugment tuned each cycle, on all four data sets.

python -m campal_jax.main sweep --config=configs/sweeps/table6.py[:paper]
"""

from campal_jax.config.sweeps import Sweep, method, with_controls


def get_config(protocol: str = "ours") -> Sweep:
    """The runs under our recipe, or with "paper" under the paper's protocol."""
    campal = method("entropy", "density")
    variants = {"randaugment": campal | {"augment.search": "randaugment"}, "campal": campal}
    return with_controls(protocol, variants, ("fashion_mnist", "svhn", "cifar10", "cifar100"))
