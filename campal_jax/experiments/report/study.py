"""The runs under a folder, grouped so that only seeds of one setting are ever averaged."""

import collections
import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from campal_jax.config.controls import control_of, learner_name, training_of
from campal_jax.config.schema import Settings
from campal_jax.errors import UserError
from campal_jax.methods import SELECTORS, named_selector
from campal_jax.storage import records
from campal_jax.storage.migrations import predates_learners, stored_settings
from campal_jax.storage.records import Metrics, Record

ENOUGH_SEEDS = 3
Curves = dict[int, dict[int, float]]
"""For each count of labels, each seed's value."""


class Run(NamedTuple):
    """One workdir, named by its path in the study."""

    name: str
    config: Mapping[str, Any]
    settings: Settings
    history: list[Metrics]

    @property
    def finished(self) -> bool:
        """Whether it has done all its cycles."""
        return records.is_finished(self.settings, self.history)


@dataclasses.dataclass(eq=False)
class Arm:
    """The runs of one setting on one data set, by seed."""

    settings: Settings
    runs: dict[int, Run]
    name: str = ""
    control: "Arm | None" = None

    def curves(self, metric: str) -> Curves:
        """A metric of every cycle that has it."""
        curves: Curves = collections.defaultdict(dict)
        for seed, run in sorted(self.runs.items()):
            for metrics in filter(lambda metrics: metric in metrics, run.history):
                curves[metrics["num_labeled"]][seed] = metrics[metric]
        return dict(sorted(curves.items()))

    @functools.cached_property
    def accuracy(self) -> Curves:
        """The test accuracy, in percent."""
        return in_percent(self.curves("test_accuracy"))

    @property
    def given_name(self) -> str:
        """Its name in a sweep, if it has one."""
        return next(filter(None, (run.config.get("name") for run in self.runs.values())), "")

    @property
    def marked_name(self) -> str:
        """The name, with † for an unfinished run and ‡ for too few seeds."""
        unfinished = not all(run.finished for run in self.runs.values())
        return f"{self.name} {'†' * unfinished}{'‡' * (len(self.runs) < ENOUGH_SEEDS)}".rstrip()

    @property
    def rank(self) -> tuple[Any, ...]:
        """Orders named arms by strategy, then by strengths, the usual setting first."""
        name, augment = self.settings.strategy.name, self.settings.augment
        place = [*SELECTORS, name].index(name)
        return place, name, augment.labeled_strengths, augment.unlabeled_strengths, len(self.name)

    @property
    def is_random(self) -> bool:
        """Whether it is a control itself."""
        return self.settings.strategy.name == "random"


class Panel(NamedTuple):
    """All arms on the same images and labels."""

    title: str
    config: Mapping[str, Any]  # That of one of its runs.
    arms: list[Arm]


def in_percent(curves: Curves) -> Curves:
    """Shares as percentages."""
    return {n: {seed: 100 * value for seed, value in at.items()} for n, at in curves.items()}


def read_study(root: Path) -> tuple[list[Panel], list[str]]:
    """The panels of all runs under `root`, and a note on each run that is missing or incomplete."""
    notes: list[str] = []
    grouped: dict[str, dict[Settings, dict[int, Run]]] = {}
    for run in sorted(_read_runs(root, notes), key=lambda run: -len(run.history)):
        if not run.finished:
            done, cycles = len(run.history), run.settings.budget.cycles
            notes.append(f"{run.name} is unfinished: {done} of {cycles} cycles.")
        if ":" in run.settings.strategy.name and predates_learners(run.config):
            notes.append(
                f"{run.name} predates learner.name. If its strategy changed the training, the "
                "control here does not share that, and their difference is not that of selection."
            )
        if run.history:
            arms = grouped.setdefault(run.config["data_fingerprint"], {})
            seeds = arms.setdefault(in_effect(run.settings), {})
            if other := next((x for x in seeds.values() if _other_sources(x, run)), None):
                notes.append(
                    f"{run.name} is left out: its code or weights differ from {other.name}'s."
                )
            elif (first := seeds.setdefault(run.settings.seed, run)) is not run:
                notes.append(f"{run.name} is left out: it repeats the seed of {first.name}.")
    if not grouped:
        raise UserError(
            " ".join([f"There is no run with a finished cycle under {root}.", *notes[:3]])
        )
    panels = [_panel([Arm(*item) for item in arms.items()]) for arms in grouped.values()]
    return sorted(panels, key=lambda p: (p.title, p.config["data_fingerprint"])), sorted(notes)


def _other_sources(first: Run, second: Run) -> bool:
    ours, theirs = (run.config.get("sources", {}) for run in (first, second))
    return any(ours[name] != theirs[name] for name in ours.keys() & theirs.keys())


def _read_runs(root: Path, notes: list[str]) -> list[Run]:
    runs = []
    for folder, folders, names in os.walk(root):
        folders.sort()
        if records.CONFIG in names:
            record, name = Record(Path(folder)), Path(folder).relative_to(root).as_posix()
            try:
                config = record.read_config() or {}
                runs.append(Run(name, config, stored_settings(config), record.read_metrics()))
            except (UserError, OSError, KeyError) as error:
                notes.append(f"{name} is left out: {str(error).replace(str(root), '.')}")
    return runs


def in_effect(settings: Settings) -> Settings:
    """`settings` without the seed, and with one value for whatever cannot change the run."""
    strategy, control = settings.strategy, control_of(settings)
    has_views = any(settings.augment.unlabeled_strengths)
    # A user's own strategy stays as it is named: reading a folder must not import code.
    if strategy.name in (*SELECTORS, "replay"):
        selector = named_selector(strategy)
        strategy = dataclasses.replace(strategy, aggregation=selector.aggregation)
        has_views &= selector.takes_views
    if not has_views:
        settings, strategy = control, dataclasses.replace(strategy, aggregation="auto")
    learner = dataclasses.replace(control.learner, name=learner_name(control))
    # The fingerprint stands for the source.
    data = dataclasses.replace(settings.data, name="", path="", image_size=0)
    return dataclasses.replace(settings, seed=0, data=data, strategy=strategy, learner=learner)


def _panel(arms: list[Arm]) -> Panel:
    arms.sort(key=lambda arm: repr(arm.settings))
    controls = collections.defaultdict(list)
    for arm in filter(lambda arm: arm.is_random, arms):
        controls[training_of(arm.settings)].append(arm)
    for arm in filter(lambda arm: not arm.is_random, arms):
        arm.control = max(
            controls[training_of(arm.settings)],
            key=lambda other: (other.settings.budget == arm.settings.budget, len(other.runs)),
            default=None,
        )
    run = next(iter(arms[0].runs.values()))
    data = run.settings.data
    details = [f"{name}={value}" for name, value in sorted(data.options.items())]
    details += [f"imbalance {data.imbalance:g}"] if data.imbalance > 1 else []
    return Panel(", ".join([Path(data.path).name or data.name, *details]), run.config, arms)
