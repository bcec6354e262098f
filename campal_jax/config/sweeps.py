"""Sweeps: named configs, each to be run with several seeds."""

import dataclasses
import fnmatch
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from campal_jax.config.controls import control_of
from campal_jax.config.recipes import get_config, to_config, to_settings
from campal_jax.config.schema import Settings
from campal_jax.errors import UserError, unknown

Changes = Mapping[str, Any]
SEARCHED, ODD = (1, 2, 3, 4), (1, 3)
# The paper's five acquisitions, each with the aggregation of its ablations, and with its best one.
ABLATED = {"entropy": "min", "least_confidence": "min", "margin": "min"} | dict.fromkeys(
    ("coreset", "badge"), "standard"
)
BEST = ABLATED | {
    "entropy": "density",
    "margin": "density",
    "coreset": "chamfer",
    "badge": "chamfer",
}


class PlannedRun(NamedTuple):
    """One run of a sweep."""

    name: str
    settings: Settings


class Claim(NamedTuple):
    """That the run named `method` beats the best of `rivals`, by `effect` points if that is said.

    A name stands for the runs of that name on each data set: "margin" also for "svhn/margin".
    """

    text: str
    method: str
    rivals: Sequence[str]
    effect: float | None = None


@dataclasses.dataclass(frozen=True)
class Sweep:
    """What a sweep's file returns from `get_config`."""

    configs: Mapping[str, ConfigDict]
    seeds: Sequence[int] = (0, 1, 2, 3, 4)
    claims: Sequence[Claim] = ()  # The report opens with a verdict on each.

    def __post_init__(self) -> None:
        names = {name.rpartition("/")[2] for name in self.configs}
        for claim in self.claims:
            if isinstance(claim.rivals, str) or not claim.rivals:
                raise UserError(f"The claim {claim.text!r} needs a list of rivals.")
            if strays := {claim.method, *claim.rivals} - names:
                raise unknown("run in a claim", min(strays), names)

    def plan(self, overrides: Changes | None = None, only: Sequence[str] = ()) -> list[PlannedRun]:
        """The distinct runs, seed by seed, so that a partial sweep already compares everything.

        `only` keeps the names that match one of its patterns.
        """
        for pattern in only:
            if not fnmatch.filter(self.configs, pattern):
                raise unknown("run of this sweep", pattern, self.configs)
        names = [n for n in self.configs if not only or any(fnmatch.fnmatch(n, p) for p in only)]
        runs: dict[Settings, str] = {}
        for seed in self.seeds:
            for name in names:
                runs.setdefault(
                    to_settings(self.configs[name], {"seed": seed, **(overrides or {})}), name
                )
        return [PlannedRun(name, settings) for settings, name in runs.items()]


def method(
    strategy: str,
    aggregation: str = "auto",
    labeled: int | Sequence[int] = SEARCHED,
    unlabeled: int | Sequence[int] = SEARCHED,
) -> dict[str, Any]:
    """The changes that make a recipe run one method. By default Eq. 1 and 2 set strengths."""
    return {
        "strategy.name": strategy,
        "strategy.aggregation": aggregation if unlabeled else "auto",
        "augment.search": "campal",
        "augment.labeled_strengths": labeled,
        "augment.unlabeled_strengths": unlabeled,
    }


def plain(strategy: str) -> dict[str, Any]:
    """The changes for a method without views."""
    return method(strategy, labeled=0, unlabeled=0)


def with_controls(
    protocol: str, variants: Mapping[str, Changes], data_sets: Sequence[str] = ("cifar10",)
) -> Sweep:
    """Each variant on each data set, and for each way of training a random control.

    `protocol` is "ours" or "paper". With a data set, as in "ours:svhn", it replaces `data_sets`.
    """
    protocol, _, instead = protocol.partition(":")
    data_sets = (instead,) if instead else data_sets
    if protocol not in ("ours", "paper"):
        raise unknown("protocol", protocol, ("ours", "paper"))
    configs = {}
    for data_set in data_sets:
        recipe = get_config(f"paper:{data_set}" if protocol == "paper" else data_set)
        prefix = f"{data_set}/" if len(data_sets) > 1 else ""
        chosen = {name: to_settings(recipe, changes) for name, changes in variants.items()}
        controls: dict[Settings, str] = {}
        for name, settings in chosen.items():
            configs[prefix + name] = to_config(settings)
            controls.setdefault(control_of(settings), name)
        for settings, name in controls.items():
            if settings not in chosen.values():
                configs[f"{prefix}random_for_{name}"] = to_config(settings)
    return Sweep(configs)


def as_sweep(found: object) -> Sweep:
    """Checks what a sweep's file returned."""
    if not isinstance(found, Sweep):
        raise UserError(
            "sweep needs --config=FILE.py whose get_config returns a campal_jax.Sweep, "
            "such as configs/sweeps/table4.py."
        )
    return found
