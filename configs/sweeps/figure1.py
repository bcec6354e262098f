"""Figure 1: plain augmentation of a fixed strength on one pool or both, with Entropy, on CIFAR-10.

python -m campal_jax.main sweep --config=configs/sweeps/figure1.py[:paper]

Each view competes as a candidate of its own, so an image scores the maximum over its views.
"""

from campal_jax.config.sweeps import Sweep, method, plain, with_controls


def get_config(protocol: str = "ours") -> Sweep:
    """The runs under our recipe, or with "paper" under the paper's protocol."""
    variants = {"none": plain("entropy")}
    for s in (1, 2, 3, 4):
        for pools, strengths in {"labeled": (s, 0), "unlabeled": (0, s), "both": (s, s)}.items():
            variants[f"{pools}_{s}"] = method("entropy", "max", *strengths)
    no_mixup = {"augment.single_views": 15, "augment.mixed_views": 0}
    return with_controls(protocol, {name: each | no_mixup for name, each in variants.items()})
