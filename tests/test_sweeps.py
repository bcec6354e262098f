import numpy as np
import pytest

import campal_jax
from campal_jax import Sweep
from campal_jax.config.controls import control_of
from campal_jax.config.loading import call_file
from campal_jax.config.sweeps import as_sweep
from campal_jax.experiments import sweep as sweep_module
from campal_jax.experiments.report.published import published
from campal_jax.experiments.report.study import Arm, Run, in_effect
from campal_jax.main import main
from campal_jax.methods import check_method
from tests.support import ROOT, TINY, compilations, read_metrics, stripes, tiny_config

pytestmark = pytest.mark.usefixtures("no_figures")
METHODS = {
    **{"table1": 20, "table2": 16, "table3": 48, "table4": 22, "table6": 16, "table7": 36},
    **{"table8": 18, "table9": 30, "table10": 16, "figure1": 18, "figure5": 130, "methods": 25},
}
SIZES = {"svhn": (73_257, 26_032), "fashion_mnist": (60_000, 10_000)}


def path_of(name):
    return f"{ROOT}/configs/sweeps/{name}.py"


@pytest.mark.parametrize("protocol", ["ours", "paper"])
@pytest.mark.parametrize(
    "file",
    [x for x in sorted((ROOT / "configs/sweeps").glob("*.py")) if x.stem != "claims"],
    ids=lambda p: p.stem,
)
def test_every_run_has_five_seeds_and_a_control(file, protocol):
    runs = call_file(f"{file}:{protocol}", as_sweep).plan()
    assert len(runs) == 5 * METHODS[file.stem]
    planned = {run.settings for run in runs}
    assert {control_of(settings) for settings in planned} <= planned
    assert {s.model.name == "resnet18" for s in planned} == {protocol == "paper"}
    for run in runs[: len(runs) // 5]:
        check_method(run.settings)
        if file.stem.startswith("table") and run.settings.strategy.name != "random":
            pool, test = SIZES.get(run.settings.data.name, (50_000, 10_000))
            stored = Run("", {"pool_size": pool, "test_size": test}, run.settings, [])
            assert published(Arm(in_effect(run.settings), {0: stored})), run.name


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.slow
def test_each_sweep_shrunk_runs_to_a_report(name, npz, tmp_path, capsys):
    # What stays of each sweep are its strategies, aggregations and strengths.
    shrunk = {key: value for key, value in TINY.items() if "strengths" not in key}
    shrunk |= {"data.path": npz, "data.name": "any", "budget.cycles": 1, "train.steps": 2}
    shrunk |= {"model.name": "fast_net", "train.head_rate": 1, "train.label_smoothing": 0.2}
    shrunk |= {"train.reflect": False, "train.flip": False, "train.shift": 0.04}
    shrunk |= {"augment.js_weight": 1, "augment.mix_weight": 1}
    flags = [f"--config.{key}={value}" for key, value in shrunk.items()]
    only = ["--only=margin*,random*"] if name == "figure5" else []
    workdir = f"--workdir={tmp_path}/sweep"
    assert main(["sweep", f"--config={path_of(name)}", "--seeds=0", workdir, *only, *flags]) == 0
    done = capsys.readouterr().out.count("\ndone ")
    assert f"{done} runs on" in (tmp_path / "sweep/report.html").read_text()
    assert (tmp_path / "sweep/tables/stripes_npz_gain.tex").exists()


@pytest.fixture
def plan(npz):
    names = {name: {"strategy.name": name} for name in ("margin", "random")}
    return Sweep({name: tiny_config(npz, changes) for name, changes in names.items()}, (0, 1))


def statuses(plan, workdir, **options):
    return [x.status for x in campal_jax.sweep(plan, workdir, verbose=False, **options)]


def test_shards_cover_the_runs_once_and_finished_ones_are_skipped(plan, tmp_path):
    assert statuses(plan, tmp_path / "sweep", dry_run=True) == ["planned"] * 4
    assert not (tmp_path / "sweep").exists()
    assert statuses(plan, tmp_path, shard="1/3") == ["done"]
    assert statuses(plan, tmp_path, shard="0/3") == ["done"] * 2
    assert not (tmp_path / "report.html").exists()
    assert statuses(plan, tmp_path) == ["skipped", "skipped", "done", "skipped"]
    assert "4 runs on" in (tmp_path / "report.html").read_text()


def test_finished_runs_on_data_that_has_changed_are_not_passed_off(plan, npz, tmp_path):
    statuses(plan, tmp_path)
    np.savez(npz, **stripes(test=31))
    outcomes = campal_jax.sweep(plan, tmp_path, verbose=False)
    assert {(x.status, "other data" in x.error) for x in outcomes} == {("failed", True)}


def test_partial_runs_resume_and_share_their_data_and_code(plan, tmp_path, monkeypatch):
    short = campal_jax.sweep(plan, tmp_path, overrides={"budget.cycles": 1}, verbose=False)
    before, loads, load = read_metrics(short[0].workdir), [], sweep_module.load_dataset
    monkeypatch.setattr(sweep_module, "load_dataset", lambda *a: loads.append(a) or load(*a))
    with compilations() as compiled:
        assert statuses(plan, tmp_path) == ["done"] * 4
    assert (len(loads), compiled) == (1, [])
    assert read_metrics(short[0].workdir)[:1] == before


def test_a_failed_run_is_listed_and_the_rest_go_on(npz, tmp_path, capsys):
    path = tmp_path / "mine.py"
    path.write_text(
        "import campal_jax\nfrom tests.support import tiny_config\n"
        f"def get_config():\n  good = tiny_config({str(npz)!r})\n"
        "  return campal_jax.Sweep({'bad': tiny_config('gone.npz'), 'good': good}, [3])\n"
    )
    assert main(["sweep", f"--config={path}", f"--workdir={tmp_path}"]) == 1
    output = capsys.readouterr()
    assert "done    good, seed 3" in output.out
    assert "1 of 2 runs failed.\nfailed  bad, seed 3: data.path 'gone.npz'" in output.err
    assert (tmp_path / "report.html").exists()


def test_a_dry_run_prints_a_line_for_each_distinct_run(tmp_path, capsys):
    flags = ["sweep", f"--config={path_of('table4')}:paper", f"--workdir={tmp_path}", "--dry_run"]
    for more, lines in (
        ([], 110),
        (["--config.seed=3"], 22),
        (["--only=badge*", "--shard=1/2"], 10),
    ):
        assert main(flags + more) == 0
        assert len(capsys.readouterr().out.splitlines()) == lines


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--shard=2/2", "from 0 to N - 1"),
        ("--shard=half", "I/N"),
        ("--seeds=a", "whole numbers"),
        ("--only=bagde_la", "Did you mean 'badge_la'"),
        ("--config.train.stepz=1", "train.steps"),
        ("--config.model.name=big", "resnet18"),
        (f"--config={path_of('table4')}:papers", "ours, paper"),
        (f"--config={ROOT}/configs/default.py", "configs/sweeps"),
    ],
)
def test_mistakes_are_refused_before_any_run(flag, message, tmp_path, capsys):
    assert main(["sweep", f"--config={path_of('table4')}", f"--workdir={tmp_path}", flag]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
