"""The paper's claims on trial, under our training and at a size that suits 2 cores.

python -m campal_jax.main sweep --config=configs/sweeps/claims.py[:DATASET]

The runs that test training have random labels. Those that test selection share their first model,
and differ in one query, which doubles the labels. The report opens with the verdicts.
"""

from campal_jax import Claim, Sweep
from campal_jax import get_config as recipe
from campal_jax.config.sweeps import SEARCHED, method

DATA_SETS = ("fashion_mnist", "cifar10", "svhn")
_SIZE = {
    "budget.initial": 400,
    "budget.query": 400,
    "budget.cycles": 2,
    "augment.search_samples": 96,
    "model.name": "fast_net",
    "model.widths": (16, 32, 64),
    "train.steps": 800,
    "train.batch_size": 48,
}
_FIXED = [f"fixed_{strength}" for strength in SEARCHED]
# The effects are those of Tables 2 and 4, on CIFAR-10 with 2,000 labels.
CLAIMS = [
    Claim("Labeled views beat none", "random", ["fixed_0"], 77.73 - 66.76),
    Claim("Eq. 2's strength beats the best fixed one", "random", _FIXED),
    Claim("The repeats rule's beats the best fixed one", "repeats", _FIXED),
    Claim("With 100 labels, it beats Eq. 2's and a fixed 2", "few_repeats", ["few", "few_at_2"]),
    Claim("Unlabeled views help Margin", "density", ["margin"], 79.16 - 77.73),
    Claim("Unlabeled views help BADGE", "chamfer", ["badge"], 80.37 - 78.89),
    Claim("Eq. 1's strength beats a fixed 2", "density", ["density_at_2"]),
    Claim("MIN beats SUM and MAX", "min", ["sum", "max"], 78.70 - 71.33),
    Claim("DENSITY beats SUM and MAX", "density", ["sum", "max"], 79.16 - 71.33),
    Claim("Chamfer beats the standard distance", "chamfer", ["standard"], 80.37 - 79.71),
    Claim("Hausdorff beats the standard distance", "hausdorff", ["standard"], 79.84 - 79.71),
    Claim("Algorithm 1 beats random labels", "chamfer", ["random"]),
    Claim("Algorithm 1 beats our recipe", "chamfer", ["recipe"]),
    Claim("Our recipe beats random labels", "recipe", ["recipe_control"]),
]


def get_config(data_set: str = "") -> Sweep:
    """The runs on one data set, or on all three. Those that share a training are adjacent."""
    once = {"budget.cycles": 1}
    runs = {f"fixed_{s}": method("random", labeled=s, unlabeled=0) | once for s in (0, *SEARCHED)}
    random = method("random", unlabeled=0)
    repeats = random | {"augment.search": "repeats"}
    few = {"few": random, "few_repeats": repeats, "few_at_2": runs["fixed_2"]}
    runs |= {name: changes | once | {"budget.initial": 100} for name, changes in few.items()}
    runs["recipe_control"] = {"strategy.name": "random", "budget.initial": 800} | once
    runs |= {"recipe": {}, "repeats": repeats, "random": random}
    selectors = {name: method(name, unlabeled=0) for name in ("margin", "badge")}
    selectors |= {name: method("margin", name) for name in ("density", "min", "sum", "max")}
    selectors["density_at_2"] = method("margin", "density", unlabeled=2)
    selectors |= {name: method("badge", name) for name in ("standard", "chamfer", "hausdorff")}
    runs |= {name: changes | {"budget.candidates": 2000} for name, changes in selectors.items()}
    configs = {
        f"{data}/{name}": recipe(data, _SIZE | changes)
        for data in ([data_set] if data_set else DATA_SETS)
        for name, changes in runs.items()
    }
    return Sweep(configs, seeds=range(4), claims=CLAIMS)
