"""Verdicts on claims, and the trainings that a trial's runs share."""

import csv
import dataclasses
import re

import numpy as np
import pytest
from scipy import stats

import campal_jax
from campal_jax import Claim, Sweep, UserError
from campal_jax.config.loading import call_file
from campal_jax.config.sweeps import as_sweep
from campal_jax.experiments.report.claims import write_claims
from campal_jax.experiments.report.study import in_effect
from campal_jax.experiments.store import folder_name
from campal_jax.learners.base import Learner
from tests.support import ROOT, TINY, read_metrics, run, tiny_config, untimed
from tests.test_report import write_run

pytestmark = pytest.mark.usefixtures("no_figures")


def write_runs(root, accuracies, data="a"):
    """Each name's list has a curve, or one accuracy, for each seed."""
    for steps, (name, seeds) in enumerate(accuracies.items(), 1):
        for seed, curve in enumerate(seeds):
            changes, folder = {"seed": seed, "train.steps": steps}, root / data / name
            facts = {"data_fingerprint": data, "name": f"{data}/{name}"}
            write_run(folder, str(seed), changes | {"data.name": data}, np.ravel(curve), **facts)


def verdicts(root, *claims):
    write_claims(root, claims)
    campal_jax.write_report(root)
    return list(csv.DictReader((root / "tables/claims.csv").read_text("utf-8").splitlines()))


def test_a_verdict_weighs_the_interval_against_zero_and_the_claimed_effect(tmp_path):
    write_runs(tmp_path, {"base": [50, 60, 70], "up": [52, 62.2, 71.8], "level": [50.2, 59.8, 70]})
    rows = verdicts(
        tmp_path,
        Claim("<b>Smaller than claimed", "up", ["base"], 9),
        Claim("A loss", "base", ["up"]),
        Claim("Far below the claim", "level", ["base"], 3),
        Claim("Too small to see", "level", ["base"], 0.1),
        Claim("No size is claimed", "level", ["base"]),
        Claim("The same run", "base", ["base"]),
        Claim("Missing", "up", ["gone"]),
    )
    expected = "holds", "does not", "does not", "undecided", "undecided", "does not", "not run"
    assert tuple(row["Verdict"] for row in rows) == expected
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.index("&lt;b&gt;Smaller than claimed") < page.index("<h2>")


def test_pairs_are_pooled_over_data_sets_at_the_last_budget_that_they_share(tmp_path):
    write_runs(tmp_path, {"long": [[9, 51, 90], [9, 53, 90]], "short": [[9, 50], [9, 50]]})
    write_runs(tmp_path, {"long": [[74, 90], [76, 90], [0, 0]], "short": [70, 70]}, "b")
    (row,) = verdicts(tmp_path, Claim("", "long", ["short"]))
    low, high = stats.ttest_1samp([1, 3, 4, 6], 0).confidence_interval()
    assert row["Measured"].lstrip("'") == f"+3.50 ({low:+.2f}, {high:+.2f})"
    assert [row[key].lstrip("'") for key in ("Pairs", "a", "b")] == ["4", "+2.00", "+5.00"]


def test_the_best_rival_is_chosen_on_the_other_seeds(tmp_path):
    write_runs(tmp_path, {"ours": [50] * 3, "steady": [49] * 3, "lucky": [57, 46, 46]})
    (row,) = verdicts(tmp_path, Claim("", "ours", ["steady", "lucky"]))
    assert row["Measured"].lstrip("'").startswith("+3.00")  # The mean of 1, 4 and 4.


def test_an_unfinished_run_is_not_judged_by_the_labels_that_it_shares(tmp_path):
    write_runs(tmp_path, {"ours": [[50, 62], [50, 64]], "rival": [[50, 60], [50, 60]]})
    metrics = tmp_path / "a/rival/1/metrics.jsonl"
    metrics.write_text(metrics.read_text().splitlines()[0])
    (row,) = verdicts(tmp_path, Claim("", "ours", ["rival"]))
    assert (row["Pairs"], row["Verdict"]) == ("1", "undecided")


@pytest.mark.parametrize(("rivals", "message"), [(["randon"], "'random'"), ("random", "a list")])
def test_a_claim_must_name_runs_of_its_sweep(rivals, message):
    configs = dict.fromkeys(("a/margin", "a/random"), campal_jax.get_config())
    with pytest.raises(UserError, match=message):
        Sweep(configs, claims=[Claim("", "margin", rivals)])


@pytest.mark.slow
def test_runs_that_share_a_training_end_as_they_would_alone(npz, tmp_path, monkeypatch):
    changes = {
        "views": {},
        "originals": {"augment.unlabeled_strengths": 0},
        "more_labels": {"budget.initial": 13},
        "stronger": {"budget.initial": 13, "augment.labeled_strengths": 2},
    }
    configs = {name: tiny_config(npz, x | {"budget.cycles": 2}) for name, x in changes.items()}
    alone = [untimed(run(config, tmp_path / name)) for name, config in configs.items()]
    sizes, fit = [], Learner.fit
    monkeypatch.setattr(Learner, "fit", lambda *a: sizes.append(len(a[2].labeled)) or fit(*a))
    plan = Sweep(configs, [0], [Claim("Views help", "views", ["originals"])])
    outcomes = campal_jax.sweep(plan, tmp_path / "sweep", verbose=False)
    assert [untimed(read_metrics(x.workdir)) for x in outcomes] == alone
    first, second = (read_metrics(x.workdir)[0]["seconds"] for x in outcomes[:2])
    assert first["train"] == second["train"] > 0
    assert sizes == [12, 17, 17, 13, 18, 13, 18]
    assert "Views help" in (tmp_path / "sweep/report.html").read_text("utf-8")


def test_no_run_of_the_trial_is_mistaken_for_another():
    trial = call_file(f"{ROOT}/configs/sweeps/claims.py", as_sweep)
    runs = [x.settings for x in trial.plan() if x.settings.seed == 0]
    assert len({folder_name(x) for x in runs}) == len(trial.configs)
    assert len({(x.data.name, in_effect(x)) for x in runs}) == len(trial.configs)


@pytest.mark.slow
def test_the_trial_shrunk_judges_every_claim(npz, tmp_path):
    trial = call_file(f"{ROOT}/configs/sweeps/claims.py:cifar10", as_sweep)
    for config in trial.configs.values():  # Some runs differ in nothing but their budgets.
        config.budget.initial //= 25
        config.budget.query //= 25
    shrunk = {k: x for k, x in TINY.items() if not re.match(r"budget|.*strengths", k)}
    shrunk |= {"data.path": npz, "model.name": "fast_net", "train.steps": 2}
    plan = dataclasses.replace(trial, seeds=(0, 1))
    campal_jax.sweep(plan, tmp_path / "trial", overrides=shrunk, verbose=False)
    rows = verdicts(tmp_path / "trial", *trial.claims)
    assert [row["Pairs"] for row in rows] == ["2"] * len(trial.claims)
