"""Whole runs: their files, and what happens when they are interrupted or misused."""

import errno
import json
import os
import signal
import time

import jax
import numpy as np
import pytest

import campal_jax
from campal_jax import UserError
from campal_jax.experiments.store import Store
from campal_jax.methods import SELECTORS
from tests.support import (
    compilations,
    python,
    read_metrics,
    run,
    slow_with_helper_nets,
    stripes,
    tiny_config,
    tiny_flags,
    untimed,
)


def run_on(tmp_path, name, arrays, changes=None):
    np.savez(tmp_path / f"{name}.npz", **arrays)
    return run(tiny_config(tmp_path / f"{name}.npz", changes), tmp_path / name)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_files_of_a_run(config, tmp_path):
    heard, start = [], time.perf_counter()
    history = run(config, tmp_path, on_cycle=heard.append)
    assert sum(sum(m["seconds"].values()) for m in history) < time.perf_counter() - start
    assert history == heard == read_metrics(tmp_path)
    assert [(m["cycle"], m["num_labeled"]) for m in history] == [(0, 12), (1, 17), (2, 22)]
    assert len({index for m in history for index in m["added"]}) == 22
    assert history[1]["added"] == history[0]["queried"]
    for m in history:
        assert str(m["labeled_strength"]) == min("12", key=m["labeled_objective"].get)
        assert str(m["unlabeled_strength"]) == max("12", key=m["unlabeled_objective"].get)

    stored = json.loads((tmp_path / "config.json").read_text())
    assert (stored["format_version"], stored["budget"]["query"]) == (1, 5)
    assert stored["versions"]["numpy"] == np.__version__
    model, data = campal_jax.load_model(tmp_path), stripes()
    accuracy = np.mean(model(data["x_test"]).logits.argmax(-1) == data["y_test"])
    assert accuracy == history[-1]["test_accuracy"]
    assert accuracy == pytest.approx(history[-1]["balanced_accuracy"])
    assert model.class_names == ("0", "1", "2")
    assert model(data["x_test"][:0]).logits.shape == (0, 3)
    with pytest.raises(UserError, match="Resize"):
        model(data["x_test"][:, :4])


def test_nothing_compiles_after_the_first_cycle(config, tmp_path):
    counts = []
    config.train.steps, config.train.epochs = 0, 3
    with compilations() as compiled:
        # Earlier tests may have compiled all that the run needs, so show that we would hear of it.
        jax.jit(lambda: 0)()
        run(config, tmp_path, on_cycle=lambda _: counts.append(len(compiled)))
    assert counts[0] > 0
    assert counts == [counts[0]] * 3


@pytest.mark.parametrize("name", [slow_with_helper_nets(x, x) for x in SELECTORS])
def test_runs_are_paired_blind_to_hidden_labels_and_resume_with_their_state(name, tmp_path):
    data, changes = stripes(), {"strategy.name": name, "train.steps": 6}
    history = run_on(tmp_path, "true", data, changes)
    assert history[0]["added"] == run_on(tmp_path, "pair", data, {"budget.cycles": 1})[0]["added"]
    hidden = np.delete(np.arange(101), [index for m in history for index in m["added"]])
    data["y_train"][hidden] = np.random.default_rng(0).permutation(data["y_train"][hidden])
    for cycles in (1, 2, 3):
        resumed = run_on(tmp_path, "permuted", data, changes | {"budget.cycles": cycles})
    assert untimed(resumed) == untimed(history)
    models = [(tmp_path / folder / "model.msgpack").read_bytes() for folder in ("true", "permuted")]
    assert models[0] == models[1]


def test_only_the_last_state_is_kept_and_its_loss_is_named(tmp_path):
    changes = {"strategy.name": "lada", "train.steps": 6}
    run_on(tmp_path, "run", stripes(), changes)
    (state,) = (tmp_path / "run/state").iterdir()
    state.unlink()
    with pytest.raises(UserError, match=r"lacks state/cycle_002"):
        run_on(tmp_path, "run", stripes(), changes | {"budget.cycles": 4})


def test_balanced_accuracy_weighs_classes_alike(tmp_path):
    data = stripes()
    # Three images of class 0 become a class that the pool lacks.
    data["y_test"][np.flatnonzero(data["y_test"] == 0)[:3]] = 3
    last = run_on(tmp_path, "run", data, {"train.steps": 60})[-1]
    assert (last["test_accuracy"], last["balanced_accuracy"]) == (0.9, 0.75)
    assert last["class_recall"] == [1, 1, 1, 0]


def test_the_training_accuracy_is_that_of_the_given_labels(tmp_path):
    # All images are alike, so a model can only name the commonest label.
    data = stripes() | {"x_train": np.zeros((101, 8, 10, 3), np.uint8)}
    first = run_on(tmp_path, "run", data, {"train.steps": 60, "budget.cycles": 1})[0]
    assert first["train_accuracy"] == np.bincount(first["added_labels"]).max() / 12


def test_tensorboard_gets_each_cycle(config, tmp_path):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    history = run(config, tmp_path, tensorboard=True)
    events = EventAccumulator(str(tmp_path / "tensorboard"), tensor_size_guidance={"scalars": 0})
    logged = events.Reload().Tensors("test_accuracy")
    assert [event.step for event in logged] == [12, 17, 22]
    assert logged[-1].tensor_proto.float_val == pytest.approx([history[-1]["test_accuracy"]])
    assert events.Tensors("seconds/train")


def test_another_seed_gives_other_labels(tmp_path):
    a, b = (run_on(tmp_path, str(s), stripes(), {"seed": s, "budget.cycles": 1}) for s in (0, 1))
    assert a[0]["added"] != b[0]["added"]


def test_queries_can_grow(config, tmp_path):
    config.budget.growth = 2
    assert [m["num_labeled"] for m in run(config, tmp_path)] == [12, 17, 27]


def test_a_shortlist_limits_the_choice(tmp_path):
    whole, short = (
        run_on(tmp_path, str(size), stripes(), {"budget.candidates": size, "budget.cycles": 1})[0]
        for size in (0, 8)
    )
    assert len(set(short["queried"])) == 5
    assert set(short["queried"]) != set(whole["queried"])


@pytest.mark.parametrize(("initial", "labels"), [(12, [12, 92, 101]), (500, [101])])
def test_takes_the_rest_then_stops_and_says_so(config, tmp_path, capsys, initial, labels):
    config.budget.update(initial=initial, query=80, cycles=9)
    for _ in range(2):
        assert [m["num_labeled"] for m in campal_jax.run(config, tmp_path)] == labels
        assert "pool is exhausted" in capsys.readouterr().out


@pytest.mark.parametrize("name", SELECTORS)
@pytest.mark.slow
def test_one_first_label_of_a_thousand_classes_in_tiny_grey_images(tmp_path, name):
    data = stripes(train=1000, classes=1000, shape=(5, 7, 1))
    changes = {"budget.initial": 1, "budget.candidates": 20, "train.steps": 2}
    changes |= {"strategy.name": name, "augment.labeled_strengths": 1}
    assert run_on(tmp_path, "run", data, changes)[-1]["num_labeled"] == 11


def test_one_first_label_of_two_classes(tmp_path):
    assert (
        run_on(tmp_path, "run", stripes(classes=2), {"budget.initial": 1})[-1]["num_labeled"] == 11
    )


def test_more_cycles_extend_a_run(config, tmp_path):
    whole = run(config, tmp_path / "whole")
    config.budget.cycles = 1
    first = run(config, tmp_path / "parts")
    config.budget.cycles = 3
    extended = run(config, tmp_path / "parts")
    assert extended[:1] == first
    assert untimed(extended) == untimed(whole)
    assert run(config, tmp_path / "parts") == extended


@pytest.mark.slow
def test_killed_jobs_resume_to_the_same_run_and_lock_others_out(npz, tmp_path):
    changes, workdir = {"budget.cycles": 12, "strategy.name": "badge"}, tmp_path / "killed"
    config = tiny_config(npz, changes)
    for cycles, stop in ((1, signal.SIGKILL), (4, signal.SIGTERM)):
        job = python("-m", "campal_jax.main", *tiny_flags(npz, workdir, changes))
        while not (workdir / "metrics.jsonl").exists() or len(read_metrics(workdir)) < cycles:
            assert job.poll() is None, job.stdout.read()
            time.sleep(0.005)
        job.send_signal(signal.SIGSTOP)
        with pytest.raises(UserError, match="Another job"):
            run(config, workdir)
        job.send_signal(stop)
        job.send_signal(signal.SIGCONT)
        job.communicate()
        assert job.returncode == (-stop if stop == signal.SIGKILL else 128 + stop)
    kept = read_metrics(workdir)
    resumed = run(config, workdir)
    assert resumed[: len(kept)] == kept
    assert untimed(resumed) == untimed(run(config, tmp_path / "whole"))
    models = [(tmp_path / name / "model.msgpack").read_bytes() for name in ("killed", "whole")]
    assert models[0] == models[1]


@pytest.mark.parametrize("writes", range(8))
def test_a_full_disk_at_any_write_loses_one_cycle_at_most(config, tmp_path, monkeypatch, writes):
    config.budget.cycles = 2
    allowed, finished = iter(range(writes)), []

    def fsync(descriptor):
        if next(allowed, None) is None:
            os.ftruncate(descriptor, 3)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(UserError, match="No space left"):
            run(config, tmp_path / "full", on_cycle=finished.append)
    resumed = run(config, tmp_path / "full")
    assert resumed[: len(finished)] == finished
    assert untimed(resumed) == untimed(run(config, tmp_path / "whole"))


def test_runs_on_a_bucket_without_locks_or_renaming(config, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr("fcntl.flock", refuse)
    monkeypatch.setattr("pathlib.Path.replace", refuse)
    assert run(config, tmp_path) == read_metrics(tmp_path)
    assert not list(tmp_path.rglob("*.partial"))
    with pytest.raises(UserError, match="Mount the bucket"):
        run(config, "gs://bucket/run")


def test_changes_are_refused_by_name_and_nothing_is_touched(config, npz, tmp_path):
    workdir = tmp_path / "run"
    history = run(config, workdir)
    before = contents(workdir)
    with pytest.raises(UserError, match=r"budget\.query was 5, is 6"):
        run(tiny_config(npz, {"budget.query": 6}), workdir)
    with pytest.raises(UserError, match=r"budget\.cycles was 3, is 2"):
        run(tiny_config(npz, {"budget.cycles": 2}), workdir)
    moved = npz.rename(tmp_path / "moved.npz")
    data = stripes()
    data["x_train"][50, 0, 0, 0] += 1
    np.savez(npz, **data)
    with pytest.raises(UserError, match="other data"):
        run(config, workdir)
    assert contents(workdir) == before
    assert run(tiny_config(moved), workdir) == history


@pytest.mark.parametrize("name", ["config.json", "metrics.jsonl", "report.html"])
def test_someone_elses_files_are_not_overwritten(config, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(UserError, match="would overwrite"):
        run(config, tmp_path)
    assert (tmp_path / name).read_text() == "{}"


def test_damaged_or_newer_files_are_named(config, tmp_path):
    history = run(config, tmp_path)
    Store(tmp_path).commit(history[1:], {})
    with pytest.raises(UserError, match=r"metrics\.jsonl is damaged"):
        run(config, tmp_path)
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 2}))
    with pytest.raises(UserError, match="newer campal_jax"):
        run(config, tmp_path)


def test_the_report_is_whole_and_keeps_text_as_text(tmp_path):
    names = ["<script>a", "<script>b", "<script>c"]
    history = run_on(tmp_path, "<i>", stripes() | {"class_names": names})
    page = (tmp_path / "<i>" / "report.html").read_text()
    assert f"{history[-1]['test_accuracy']:.2%}" in page
    assert (page.count("<polyline"), page.count('src="data:image/png')) == (3, 3)
    assert "&lt;script&gt;" in page
    assert not any(text in page for text in ("<script", "<i>", 'src="http', "href="))


def test_a_test_image_is_never_labeled_and_the_others_keep_their_indices(tmp_path):
    data = stripes()
    data["x_test"][:2] = data["x_train"][[7, 40]]
    (last,) = run_on(tmp_path, "run", data, {"budget.initial": 500})
    assert sorted(last["added"]) == sorted(set(range(101)) - {7, 40})
    stored = json.loads((tmp_path / "run/config.json").read_text())
    assert "identical to test images: 7, 40" in stored["notes"][0]


def test_renamed_classes_are_other_data(tmp_path):
    run_on(tmp_path, "run", stripes() | {"class_names": list("abc")})
    with pytest.raises(UserError, match="class names have changed"):
        run_on(tmp_path, "run", stripes() | {"class_names": list("bac")})


def test_a_failed_first_attempt_can_be_mended_in_the_same_workdir(npz, tmp_path):
    with pytest.raises(UserError, match="NaN"):
        run(tiny_config(npz, {"train.learning_rate": 1e30}), tmp_path)
    assert len(run(tiny_config(npz), tmp_path)) == 3
