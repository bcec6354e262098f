"""Reports on written-out runs whose statistics are known."""

import csv
import dataclasses
import json
import re
import shutil

import numpy as np
import pytest
from scipy import stats

import campal_jax
from campal_jax.config import parsing
from campal_jax.config.recipes import recipe
from campal_jax.experiments.report import figures
from campal_jax.experiments.report.naming import name_arms
from campal_jax.experiments.report.study import read_study
from campal_jax.main import main
from tests.support import ROOT


def write_run(root, name, changes, accuracies, /, cycles=None, **facts):
    budget = {
        "budget.initial": 500,
        "budget.query": 500,
        "budget.cycles": cycles or len(accuracies),
    }
    values = dataclasses.asdict(parsing.changed(recipe(), budget | changes))
    config = {
        "format_version": 1,
        "data_fingerprint": "a",
        "pool_size": 50_000,
        "test_size": 10_000,
    }
    config |= {"class_names": ["cat", "dog"], "device": {"kind": "cpu", "count": 1}} | facts
    random = values["strategy"]["name"] == "random"
    history = [
        {
            **{"cycle": cycle, "num_labeled": 500 * (cycle + 1), "queried": [0]},
            **{"test_accuracy": accuracy / 100, "balanced_accuracy": accuracy / 200},
            **{"labeled_strength": 1, "unlabeled_strength": 2, "added_labels": [0, 1, 1, 1]},
            "seconds": {
                "train": 9 if cycle == 0 else 2,
                "inference": 0 if random else 1,
                "test": 5,
            },
        }
        for cycle, accuracy in enumerate(accuracies)
    ]
    (root / name).mkdir(parents=True)
    (root / name / "config.json").write_text(json.dumps(config | values))
    (root / name / "metrics.jsonl").write_text("".join(f"{json.dumps(m)}\n" for m in history))


def table(root, name):
    (path,) = root.glob(f"tables/*_{name}.csv")
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def test_the_statistics(tmp_path):
    ours, control = np.array([[50, 71, 80], [52, 75, 83], [54, 76, 83]]), np.array([50, 60, 70])
    for seed in range(3):
        common = {"seed": seed, "data.name": "cifar10"}
        write_run(tmp_path, f"a/{seed}", common | {"strategy.aggregation": "min"}, ours[seed])
        write_run(tmp_path, f"b/{seed}", common | {"strategy.name": "random"}, control + 2 * seed)
    assert main(["report", f"--workdir={tmp_path}"]) == 0

    last = table(tmp_path, "budgets")[-1]
    gain = stats.ttest_rel(ours[:, 2], [70, 72, 74]).confidence_interval()
    expected = {"accuracy": 82, "deviation": 3**0.5, "gain": 10, "balanced_accuracy": 41}
    expected |= {"gain_low": gain.low, "gain_high": gain.high, "paper": 75.96, "seeds": 3}
    assert last["method"] == "Margin + LA + UA (MIN)"
    assert {key: float(last[key]) for key in expected} == pytest.approx(expected, abs=1e-4)
    overall = table(tmp_path, "overall")[1]
    # The controls end at 70, 72 and 74, which each seed passes on its way from 500 to 1,000 labels.
    saved = 1000 - 500 * np.array([20 / 21, 20 / 23, 20 / 22])
    low, high = stats.ttest_1samp(saved, 0).confidence_interval()
    assert overall["Labels saved"] == f"{saved.mean():.0f}"
    assert overall["Its 95% interval"] == f"{low:.0f} to {high:.0f}"
    assert overall["Area under the curve"][:5] == "70.50"
    assert table(tmp_path, "time")[1]["To its control"] == "1.50"
    assert table(tmp_path, "classes")[1]["dog"] == "75.0"
    assert r"\textbf{82.00 $\pm$ 1.73}" in (tmp_path / "tables/cifar10_accuracy.tex").read_text()
    pdfs = {
        path.stem for path in tmp_path.glob("figures/*.pdf") if path.read_bytes()[:4] == b"%PDF"
    }
    assert pdfs == {"cifar10_curves", "cifar10_strengths", "cifar10_classes"}
    page = (tmp_path / "report.html").read_text("utf-8")
    assert (page.count('src="data:'), page.count("src="), "<script" in page) == (3, 3, False)


def write_seeds(root, strategy, last, changes=None):
    for seed, accuracy in enumerate(last):
        own = {"seed": seed, "strategy.name": strategy} | (changes or {})
        write_run(root, f"{strategy}{seed}", own, [50, accuracy])


@pytest.mark.parametrize(
    ("margin", "ending"),
    [
        (
            [65, 66.1, 67],
            "LA, it gains +5.03 points (95% interval +4.89 to +5.18), which is beyond noise.",
        ),
        ([59, 65, 62], "which is within the noise."),
        ([62, 64, 65.6], "which is within the noise for the best of 4."),
        ([70], "One seed cannot tell that from noise."),
    ],
)
def test_the_page_leads_with_the_verdict(margin, ending, tmp_path, no_figures):
    others = {"random": [60, 61, 62], "entropy": [55, 56.1, 57], "badge": [50, 60, 70]}
    for strategy, last in (others | {"margin": margin}).items():
        write_seeds(tmp_path, strategy, last)
    page = campal_jax.write_report(tmp_path).read_text("utf-8")
    (verdict,) = re.findall(r'<p class="verdict">(.*)</p>', page)
    assert verdict.startswith("<b>With 1,000 labels, Margin + LA + UA (DENSITY) is ahead")
    assert verdict.endswith(ending)
    rows = {row["Method"].split()[0]: row for row in table(tmp_path, "gain")}
    assert {row["Control"] for row in rows.values()} == {"Random + LA"}
    assert [name for name, row in rows.items() if "loss" in row["1,000 labels"]] == ["Entropy"]
    bold = re.findall(r"textbf\{(.)", next(tmp_path.glob("tables/*_gain.tex")).read_text())
    assert bold == ["+"] * ("beyond" in ending or "best of" in ending)


def test_labels_saved_reads_each_curve_at_its_own_budgets(tmp_path, no_figures):
    write_run(tmp_path, "ours", {}, [50, 70, 71, 72])
    write_run(tmp_path, "control", {"strategy.name": "random"}, [1, 1, 1, 70], cycles=1)
    path = tmp_path / "control/metrics.jsonl"
    path.write_text(json.dumps(json.loads(path.read_text().splitlines()[-1]) | {"cycle": 0}) + "\n")
    campal_jax.write_report(tmp_path)
    assert table(tmp_path, "overall")[1]["Labels saved"] == "1,000"


def test_a_method_keeps_its_colour_in_every_figure(tmp_path):
    write_seeds(tmp_path, "entropy", [60], {"augment.unlabeled_strengths": 0})
    for strategy in ("random", "margin"):
        write_seeds(tmp_path, strategy, [60])
    (panel,), _ = read_study(tmp_path)
    name_arms(panel.arms)
    plots = (*figures._curves(panel).axes, *figures._strengths(panel).axes)
    looks = {(x.get_label(), x.get_color(), x.get_marker()) for axes in plots for x in axes.lines}
    assert (len(plots), len(looks)) == (3, 3)


@pytest.mark.parametrize("change", [{"augment.search": "repeats"}, {"strategy.random_every": 6}])
def test_only_the_papers_method_stands_beside_its_figure(change, tmp_path, no_figures):
    write_seeds(tmp_path, "margin", [60], change | {"data.name": "cifar10"})
    assert "Beside the paper" not in campal_jax.write_report(tmp_path).read_text("utf-8")
    assert ("by repeats" in table(tmp_path, "budgets")[0]["method"]) == ("augment.search" in change)


def test_only_seeds_of_one_setting_are_averaged(tmp_path, no_figures):
    write_run(tmp_path, "usual", {}, [50, 60])
    write_run(tmp_path, "moved data", {"seed": 1, "data.path": "elsewhere.npz"}, [52, 62])
    write_run(tmp_path, "spelt out", {"seed": 2, "strategy.aggregation": "density"}, [54, 64])
    write_run(tmp_path, "zz copy", {}, [50, 60])
    write_run(tmp_path, "longer", {"seed": 3, "train.steps": 9}, [10, 10])
    write_run(tmp_path, "other control", {"strategy.name": "random", "train.flip": True}, [1, 1])
    write_run(tmp_path, "other data", {"seed": 4, "data.name": "z"}, [0, 0], data_fingerprint="b")
    page = campal_jax.write_report(tmp_path).read_text("utf-8")
    (tmp_path / "tables/z_budgets.csv").unlink()
    found = {
        (row["method"], row["seeds"], row["accuracy"], row["gain"])
        for row in table(tmp_path, "budgets")
    }
    assert ("Margin + LA + UA (DENSITY)", "3", "62.0", "") in found
    assert ("Margin + LA + UA (DENSITY), steps=9", "1", "10.0", "") in found
    assert "zz copy is left out: it repeats the seed of usual" in page
    assert "no method here has a run of" in page


def test_unfinished_damaged_and_too_few_runs_are_marked(tmp_path, no_figures):
    write_run(tmp_path, "whole", {}, [50, 60, 70])
    write_run(tmp_path, "half", {"seed": 1}, [54], cycles=3)
    write_run(tmp_path, "unstarted", {"seed": 2}, [], cycles=3)
    write_run(tmp_path, "damaged", {"seed": 3}, [1, 2, 3])
    (tmp_path / "damaged/metrics.jsonl").write_text("{")
    page = campal_jax.write_report(tmp_path).read_text("utf-8")
    (row,) = table(tmp_path, "accuracy")
    assert list(row.values())[1:] == ["2", "52.00 ± 2.83", "60.00 (n=1)", "70.00 (n=1)"]
    assert row["Method"].endswith("†‡")
    assert table(tmp_path, "overall")[0]["Area under the curve"] == "60.00"
    for note in ("half is unfinished: 1 of 3", "unstarted is unfinished", "damaged is left out"):
        assert note in page


def test_fixed_strengths_make_a_heat_map(tmp_path):
    for labeled, unlabeled in np.ndindex(2, 3):
        changes = {"augment.labeled_strengths": labeled, "augment.unlabeled_strengths": unlabeled}
        write_run(
            tmp_path, f"{labeled}{unlabeled}", changes, [50 + 7.1 * labeled + 1.1 * unlabeled]
        )
    campal_jax.write_report(tmp_path)
    svg = (tmp_path / "figures/fashion_sample_heat_map.svg").read_text("utf-8")
    assert all(f">{gain}<" in svg for gain in ("0.0", "1.1", "2.2", "7.1", "8.2", "9.3"))


def test_users_text_stays_text(tmp_path):
    odd = {"strategy.name": r"=m:<script>$\x_{&%", "data.path": "../<b>$a^$.npz"}
    write_run(tmp_path, "<i>", odd, [50, 60], cycles=3, class_names=["@SUM(1)", r"$\frac$"])
    page = campal_jax.write_report(tmp_path).read_text("utf-8")
    assert not any(tag in page for tag in ("<script", "<b>$", "<i>"))
    assert table(tmp_path, "budgets")[0]["method"].startswith("'=m:")
    assert "'@SUM(1)" in table(tmp_path, "classes")[0]
    latex = next(tmp_path.glob("tables/*_accuracy.tex")).read_text("utf-8")
    assert r"\textless{}script\textgreater{}\$\textbackslash{}x\_\{\&\%" in latex


def test_a_released_workdir_is_reported_and_an_empty_folder_refused(tmp_path, capsys, no_figures):
    assert main(["report", f"--workdir={tmp_path}"]) == 1
    assert "no run with a finished cycle" in capsys.readouterr().err
    shutil.copytree(ROOT / "tests/stored/format_1", tmp_path / "old")
    campal_jax.write_report(tmp_path)
    assert [row["labels"] for row in table(tmp_path, "budgets")] == ["12", "17"]
