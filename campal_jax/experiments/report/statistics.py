"""What a report says about the seeds of one arm."""

import collections
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import special

from campal_jax.experiments.report.study import Arm, Curves

# These phases measure a run; they are no part of a method.
NOT_THE_METHOD = ("test", "save")


class Summary(NamedTuple):
    """A mean over seeds. With one seed, the sample deviation and the interval are NaN."""

    mean: float
    deviation: float
    seeds: int

    @classmethod
    def of(cls, values: Iterable[float]) -> "Summary":
        """The summary of at least one value."""
        x = np.fromiter(values, float)
        return cls(float(x.mean()), float(x.std(ddof=1)) if len(x) > 1 else math.nan, len(x))

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the mean, by Student's t."""
        half = special.stdtrit(self.seeds - 1, 0.975) * self.deviation / math.sqrt(self.seeds)
        return self.mean - half, self.mean + half


def summaries(curves: Curves) -> dict[int, Summary]:
    """A summary at each count of labels."""
    return {labels: Summary.of(seeds.values()) for labels, seeds in curves.items()}


def _paired(arm: Arm) -> dict[int, np.ndarray]:
    """At each count of labels, `[seeds, 2]` accuracies: the arm's, and its control's."""
    theirs = arm.control.accuracy if arm.control else {}
    pairs = {
        n: [(ours[seed], theirs[n][seed]) for seed in ours if seed in theirs.get(n, ())]
        for n, ours in arm.accuracy.items()
    }
    return {n: np.array(both) for n, both in pairs.items() if both}


def gains(arm: Arm) -> dict[int, Summary]:
    """The arm's accuracy minus its control's, seed by seed."""
    return {n: Summary.of(both[:, 0] - both[:, 1]) for n, both in _paired(arm).items()}


def area(arm: Arm) -> Summary | None:
    """The area under each finished run's curve, as a mean accuracy over its range of labels."""
    areas = []
    for run in filter(lambda run: run.finished, arm.runs.values()):
        x, y = np.array([(m["num_labeled"], 100 * m["test_accuracy"]) for m in run.history]).T
        areas.append(np.trapezoid(y, x) / (x[-1] - x[0]) if len(x) > 1 else y[0])
    return Summary.of(areas) if areas else None


def labels_saved(arm: Arm) -> int | None:
    """How many labels sooner the arm's mean curve reaches, for good, its control's last accuracy.

    It is negative where the control is the one ahead.
    """
    paired = _paired(arm)
    if len(paired) < 2:
        return None
    x, (ours, theirs) = list(paired), np.array([both.mean(0) for both in paired.values()]).T
    sign, ahead, goal = (1, ours, theirs[-1]) if ours[-1] >= theirs[-1] else (-1, theirs, ours[-1])
    below = np.flatnonzero(ahead < goal)
    crossing = slice(below[-1], below[-1] + 2) if len(below) else slice(1)
    return sign * round(x[-1] - np.interp(goal, ahead[crossing], x[crossing]))


def seconds(arm: Arm) -> dict[str, float]:
    """Each phase's mean time in a cycle. A run's first cycle compiles, so counts only if alone."""
    cycles = [m["seconds"] for run in arm.runs.values() for m in run.history[1:] or run.history]
    total: collections.Counter[str] = collections.Counter()
    for phases in cycles:
        total.update(phases)
    return {phase: value / len(cycles) for phase, value in total.items()}


def cycle_seconds(arm: Arm) -> float:
    """The mean time of training and choosing."""
    return sum(value for phase, value in seconds(arm).items() if phase not in NOT_THE_METHOD)


def class_shares(arm: Arm, num_classes: int) -> np.ndarray:
    """Each class's percentage of the labels that the strategy chose; NaN if it chose none."""
    labels = [x for run in arm.runs.values() for m in run.history[1:] for x in m["added_labels"]]
    return 100 * np.bincount(np.array(labels, int), minlength=num_classes) / (len(labels) or np.nan)
