"""Compares a strategy's runs with its controls, seed by seed, and draws both learning curves.

python scripts/compare_runs.py CURVES.svg --runs RUN ... --controls RUN ...
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import stats

from campal_jax.loop.store import Store
from campal_jax.report.charts import line_chart


def accuracies(workdirs: list[Path]) -> tuple[list[int], dict[int, np.ndarray]]:
    """The runs' seeds, and for each labeled count their accuracies in percent, in that order."""
    runs = {Store(path).read_config()["seed"]: Store(path).read_metrics() for path in workdirs}
    cycles = zip(*(runs[seed] for seed in sorted(runs)), strict=True)
    return sorted(runs), {
        cycle[0]["num_labeled"]: np.array([100 * metrics["test_accuracy"] for metrics in cycle])
        for cycle in cycles
    }


def main() -> None:
    """Prints a Markdown table, and writes the figure."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", type=Path)
    for name in ("--runs", "--controls"):
        parser.add_argument(name, type=Path, nargs="+", required=True)
    flags = parser.parse_args()
    (seeds, ours), (control_seeds, control) = accuracies(flags.runs), accuracies(flags.controls)
    if seeds != control_seeds:
        parser.error(f"the runs have seeds {seeds}, but the controls {control_seeds}")

    print(
        "| Labels | Ours | Random control | Paired difference (95% interval) |\n|---|---|---|---|"
    )
    for labels in sorted(ours.keys() & control.keys()):
        gain = ours[labels] - control[labels]
        cells = [
            f"{ours[labels].mean():.2f}",
            f"{control[labels].mean():.2f}",
            f"{gain.mean():+.2f}",
        ]
        if len(seeds) > 1 and gain.any():
            low, high = stats.ttest_1samp(gain, 0).confidence_interval()
            cells[-1] += f" ({low:+.2f} to {high:+.2f})"
        print(f"| {labels:,} | {' | '.join(cells)} |")
    lines = {
        name: {labels: float(values.mean()) for labels, values in curve.items()}
        for name, curve in (("Our recipe", ours), ("Random, same training", control))
    }
    flags.figure.write_text(line_chart("Labels", "Test accuracy (%)", lines), "utf-8")


if __name__ == "__main__":
    main()
