"""A panel's tables: short ones to read or paste, and complete ones for other programs."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from campal_jax.config.controls import control_of
from campal_jax.config.parsing import changed
from campal_jax.experiments.report import statistics
from campal_jax.experiments.report.published import published
from campal_jax.experiments.report.statistics import Summary, summaries
from campal_jax.experiments.report.study import Arm, Panel, in_effect, in_percent

_MOST_COLUMNS = 5
_BUDGET_COLUMNS = (
    *("method", "labels", "seeds", "accuracy", "deviation", "balanced_accuracy"),
    *("gain", "gain_low", "gain_high", "labeled_strength", "unlabeled_strength"),
    *("paper", "paper_deviation", "finished"),
)
_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"±": r"$\pm$", "†": r"$^\dagger$", "‡": r"$^\ddagger$", "\n": " ", "\r": " "}
)


class Table(NamedTuple):
    """Rows of text under a header. `bold` holds the (row, column) of the cells to stress."""

    name: str
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    bold: frozenset[tuple[int, int]] = frozenset()

    def latex(self) -> str:
        """A `tabular` for the booktabs package."""

        def line(row: int, cells: list[str]) -> str:
            texts = [cell.translate(_LATEX) for cell in cells]
            texts = [
                rf"\textbf{{{x}}}" if (row, i) in self.bold else x for i, x in enumerate(texts)
            ]
            return " & ".join(texts) + r" \\"

        opening = [rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}", r"\toprule"]
        body = [line(-1, self.header), r"\midrule", *(line(*x) for x in enumerate(self.rows))]
        return "\n".join(
            [f"% {self.caption}", *opening, *body, r"\bottomrule", r"\end{tabular}", ""]
        )


def _spread(summary: Summary | None) -> str:
    if summary is None:
        return ""
    return f"{summary.mean:.2f}" + (f" ± {summary.deviation:.2f}" if summary.seeds > 1 else "")


def with_interval(summary: Summary) -> str:
    """A difference and its interval, in words too if it is a loss."""
    low, high = summary.interval
    interval = f" ({low:+.2f}, {high:+.2f})" if summary.seeds > 1 else ""
    return f"{summary.mean:+.2f}{interval}" + ", a loss" * bool(high < 0)


def _few(counts: list[int]) -> list[int]:
    """Evenly spaced counts that end at the last; of the paper's 20, its four."""
    step = math.ceil(len(counts) / 4) if len(counts) > _MOST_COLUMNS else 1
    return counts[::-step][::-1]


def _by_labels(
    name: str,
    title: str,
    caption: str,
    values: Mapping[Arm, dict[int, Summary]],
    show: Callable[[Summary], str] = _spread,
    choose: Callable[[list[int]], list[int]] = _few,
) -> Table:
    """A row for each arm, a column for each count of labels, and each column's best in bold."""
    values = {arm: row for arm, row in values.items() if row}
    counts = choose(sorted({n for row in values.values() for n in row}))

    def cell(arm: Arm, n: int) -> str:
        if (summary := values[arm].get(n)) is None:
            return ""
        return show(summary) + (f" (n={summary.seeds})" if summary.seeds < len(arm.runs) else "")

    rows = [
        [arm.marked_name, str(len(arm.runs)), *(cell(arm, n) for n in counts)] for arm in values
    ]
    bold = set()
    for column, n in enumerate(counts, 2):
        means = np.array([row[n].mean if n in row else -np.inf for row in values.values()])
        best = np.flatnonzero(np.isclose(means, means.max(), rtol=0, atol=5e-3))
        bold |= {(int(row), column) for row in best if 2 * len(best) <= len(means)}
    header = ["Method", "Seeds", *(f"{n:,} labels" for n in counts)]
    return Table(name, title, caption, header, rows, frozenset(bold))


def _gains(panel: Panel) -> Table:
    gains = {arm: found for arm in panel.arms if (found := statistics.gains(arm))}
    caption = (
        "Points over the control, which is random selection with the same training and seed, and "
        "the 95% t interval. Where that excludes 0, a gain is bold, and a loss says so."
    )
    table = _by_labels("gain", "Paired difference from random", caption, gains, with_interval)
    counts = _few(sorted({n for found in gains.values() for n in found}))
    bold = {
        (row, column)
        for row, found in enumerate(gains.values())
        for column, n in enumerate(counts, 2)
        if n in found and found[n].mean > 0 and found[n].is_beyond_noise()
    }
    controls = [arm.control.marked_name for arm in gains if arm.control]
    rows = [[*row, control] for row, control in zip(table.rows, controls, strict=True)]
    return table._replace(header=[*table.header, "Control"], rows=rows, bold=frozenset(bold))


def _beside_the_paper(panel: Panel) -> Table:
    rows = [
        [
            arm.marked_name,
            f"{n:,}",
            _spread(ours[n]),
            f"{f.mean:.2f} ± {f.deviation:.2f}",
            str(f.table),
        ]
        for arm in panel.arms
        for ours in [summaries(arm.accuracy)]
        for n, f in published(arm).items()
        if n in ours
    ]
    caption = (
        "The paper's figure for the same selection, searches and data, under its own training."
    )
    header = ["Method", "Labels", "Here", "Paper", "Its table"]
    return Table("paper", "Beside the paper", caption, header, rows)


def _plain_random(panel: Panel, arm: Arm) -> Arm | None:
    plain = changed(arm.settings, {"augment.labeled_strengths": 0, "learner.name": "supervised"})
    wanted = in_effect(control_of(plain))
    return next((other for other in panel.arms if other.settings == wanted), None)


def _overall(panel: Panel) -> Table:
    def row(arm: Arm) -> list[str]:
        saved, counts = statistics.labels_saved(arm), list(arm.accuracy)
        cells = f"{counts[0]:,} to {counts[-1]:,}", _spread(statistics.area(arm))
        mean = f"{saved.mean:z,.0f}" if saved else ""
        ends = "{:z,.0f} to {:z,.0f}".format(*saved.interval) if saved and saved.seeds > 1 else ""
        return [arm.marked_name, *cells, mean, ends]

    caption = (
        "The area is the mean accuracy over the range of labels, for finished runs. Labels saved "
        "is how much sooner a seed reaches its control's last accuracy."
    )
    header = ["Method", "Labels", "Area under the curve", "Labels saved", "Its 95% interval"]
    return Table("overall", "Over the whole curve", caption, header, list(map(row, panel.arms)))


def _times(panel: Panel) -> Table:
    times = {arm: statistics.seconds(arm) for arm in panel.arms}
    phases = list(dict.fromkeys(phase for row in times.values() for phase in row))
    phases = [phase for phase in phases if phase not in statistics.NOT_THE_METHOD]

    def row(arm: Arm) -> list[str]:
        total = statistics.cycle_seconds(arm)
        others = arm if arm.is_random else arm.control, _plain_random(panel, arm)
        ratios = [f"{total / statistics.cycle_seconds(x):.2f}" if x else "" for x in others]
        own = [f"{times[arm][phase]:.1f}" if phase in times[arm] else "" for phase in phases]
        return [arm.marked_name, f"{total:.1f}", *ratios, *own]

    caption = (
        "Mean seconds in a cycle, without the test and without a run's first, compiling cycle."
    )
    header = ["Method", "Cycle", "To its control", "To plain random"]
    header += [phase.replace("_", " ").capitalize() for phase in phases]
    return Table("time", "Time by phase", caption, header, list(map(row, panel.arms)))


def _without_empty_columns(table: Table) -> Table:
    kept = [i for i in range(len(table.header)) if any(row[i] for row in table.rows)]
    header, *rows = ([row[i] for i in kept] for row in (table.header, *table.rows))
    return table._replace(header=header, rows=rows)


def short_tables(panel: Panel) -> dict[str, Table]:
    """The tables for the page and for LaTeX, by name."""
    accuracy = {arm: summaries(arm.accuracy) for arm in panel.arms}
    balanced = {arm: summaries(in_percent(arm.curves("balanced_accuracy"))) for arm in panel.arms}
    spread = "In percent: the mean and sample deviation over the seeds."
    tables = [
        _by_labels("accuracy", "Test accuracy", spread, accuracy),
        _gains(panel),
        _beside_the_paper(panel),
        _overall(panel),
        _by_labels(
            "balanced", "Balanced accuracy", f"The classes' mean recall. {spread}", balanced
        ),
        _times(panel),
        _by_labels("every_budget", "Test accuracy at every budget", spread, accuracy, choose=list),
    ]
    return {table.name: _without_empty_columns(table) for table in tables if table.rows}


def complete_tables(panel: Panel) -> dict[str, list[list[object]]]:
    """Numbers for other programs: each method at each budget, and each of its runs."""
    budgets: list[list[object]] = [list(_BUDGET_COLUMNS)]
    runs: list[list[object]] = [["method", "seed", "workdir", "labels", "accuracy"]]
    classes: list[list[object]] = [["method", *panel.config["class_names"]]]
    nothing = Summary(math.nan, math.nan, 0)
    for arm in panel.arms:
        gains, paper = statistics.gains(arm), published(arm)
        balanced = summaries(in_percent(arm.curves("balanced_accuracy")))
        strengths = [summaries(arm.curves(f"{pool}_strength")) for pool in ("labeled", "unlabeled")]
        finished = all(run.finished for run in arm.runs.values())
        for n, ours in summaries(arm.accuracy).items():
            gain = gains.get(n, nothing)
            numbers = [*ours[:2], balanced.get(n, nothing).mean, gain.mean]
            numbers += [*(gain.interval if gain.seeds > 1 else nothing[:2])]
            numbers += [*(each[n].mean for each in strengths), *paper.get(n, nothing)[:2]]
            budgets.append([arm.name, n, ours.seeds, *map(_rounded, numbers), finished])
            runs += [
                [arm.name, s, arm.runs[s].name, n, _rounded(x)] for s, x in arm.accuracy[n].items()
            ]
        classes.append(
            [arm.name, *map(_rounded, statistics.class_shares(arm, len(classes[0]) - 1))]
        )
    return {"budgets": budgets, "runs": runs, "classes": classes}


def _rounded(value: float) -> float | None:
    return None if math.isnan(value) else round(float(value), 4)
