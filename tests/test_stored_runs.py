"""A workdir of every released format must open in every later release. Never regenerate one."""

import json
import shutil

import numpy as np
import pytest

import campal_jax
from campal_jax.config.recipes import recipe
from campal_jax.experiments.store import folder_name
from campal_jax.labeling.audit import Standing
from campal_jax.labeling.log import Log
from campal_jax.main import main
from tests.simulated_jobs import folder_of
from tests.support import ROOT, read_metrics, run, stripes, tiny_config


@pytest.mark.parametrize("stored", sorted(ROOT.glob("tests/stored/format_*")), ids=lambda p: p.name)
def test_its_model_loads_and_its_run_continues(stored, npz, tmp_path):
    workdir, data = shutil.copytree(stored, tmp_path / "run"), stripes()
    before = read_metrics(workdir)
    logits = campal_jax.load_model(workdir)(data["x_test"]).logits
    np.testing.assert_allclose(logits, np.load(workdir / "test_logits.npy"), atol=1e-3)
    history = run(tiny_config(npz), workdir)
    assert history[:2] == before
    assert history[2]["added"] == before[1]["queried"]


def test_a_stored_mirror_net_gives_its_logits():
    stored = ROOT / "tests/stored/mirror_net_1"
    logits = campal_jax.load_model(stored)(stripes()["x_test"]).logits
    np.testing.assert_allclose(logits, np.load(stored / "test_logits.npy"), atol=1e-4)


def test_a_run_is_found_under_its_old_name_and_continues_from_its_own_config(npz, monkeypatch):
    monkeypatch.chdir(npz.parent)
    workdir = shutil.copytree(
        ROOT / "tests/stored/format_1", npz.parent / "runs/margin_on_stripes_npz_0ld"
    )
    assert main([f"--config={workdir}/config.json", "--config.budget.cycles=3"]) == 0
    assert len(read_metrics(workdir)) == 3


@pytest.mark.parametrize(
    "stored", sorted(ROOT.glob("tests/stored/project_*")), ids=lambda p: p.name
)
def test_its_labels_open_and_its_project_continues(stored, small_backbone, tmp_path):
    project = campal_jax.Project(shutil.copytree(stored, tmp_path / "project"), verbose=False)
    asked = project.query(3, overrides=small_backbone)
    status = project.status()
    assert (status.counts, status.skipped) == ({"daisy": 1, "rose": 2}, 1)
    assert asked[0] == "pending.png"


def test_a_sweep_finds_its_released_runs_under_their_names():
    released = {"augment.search": "repeats", "augment.labeled_strengths": (1, 2, 3, 4)}
    assert folder_name(recipe("cifar10", released | {"seed": 1})) == "coverage_on_cifar10_04da67fe"


def test_a_released_run_of_photos_goes_on_as_it_began(npz, small_backbone, tmp_path):
    changes = small_backbone | {"data.path": npz, "budget.cycles": 1}
    plain = {"strategy.cold_start": False, "strategy.random_every": 0, "strategy.near_duplicate": 1}
    plain |= {"strategy.name": "margin", "learner.name": "auto"}
    whole = run(
        campal_jax.get_config("photos", changes | plain | {"budget.cycles": 3}), tmp_path / "a"
    )
    run(campal_jax.get_config("photos", changes | plain), tmp_path / "b")
    stored = json.loads((path := tmp_path / "b/config.json").read_text())
    stored["versions"]["campal_jax"], stored["strategy"] = (
        "0.3.0",
        {"name": "margin", "aggregation": "auto"},
    )
    path.write_text(json.dumps(stored))
    for cycles in (2, 3):
        config = campal_jax.get_config("photos", changes | {"budget.cycles": cycles})
        extended = run(config, tmp_path / "b")
    assert [m["queried"] for m in extended] == [m["queried"] for m in whole]


def test_a_stored_audit_gives_its_bound():
    log = Log.read(ROOT / "tests/stored/log_2")
    assert (len(log.labels), log.classes) == (87, ["z", "b", "c"])
    folder = folder_of(f"{number:05d}" for number in range(240))
    assert Standing.of(log, folder).error_bound == 14 / 240
