"""What a study varies around the method: first labels, annotators, long tails and embeddings."""

import json

import numpy as np
import pytest

import campal_jax
from campal_jax import UserError
from campal_jax.config.recipes import recipe, to_settings
from campal_jax.data.dataset import Dataset
from campal_jax.data.folder import Folder
from campal_jax.data.loading import load_dataset
from campal_jax.experiments.annotators import noisy
from campal_jax.experiments.cost import count_work
from campal_jax.main import main
from campal_jax.training.trainer import Trainer
from tests.photos import write_photos
from tests.support import KEY, PLAIN, data_section, run, stripes, tiny_config, tiny_flags, untimed

OWN = f"{__name__}:"
DATA = stripes()


def test_the_first_labels_can_be_given(npz, tmp_path):
    history = run(tiny_config(npz, PLAIN | {"budget.initial_indices": "9,4,100"}), tmp_path / "run")
    assert (history[0]["added"], history[1]["num_labeled"]) == ([9, 4, 100], 8)
    for indices in ((1, 1), (101,)):
        with pytest.raises(UserError, match="must be distinct, below 101"):
            run(tiny_config(npz, {"budget.initial_indices": indices}), tmp_path / "bad")


def test_a_runs_picks_are_replayed_under_another_learner(npz, tmp_path):
    first = run(tiny_config(npz, PLAIN | {"seed": 4}), tmp_path / "seed_5")
    changes = PLAIN | {"strategy.name": "replay", "learner.name": "dropout", "seed": 5}
    changes |= {"strategy.options.workdir": tmp_path / "seed_{seed}", "budget.candidates": 8}
    again = run(tiny_config(npz, changes), tmp_path / "again")
    assert [m["added"] for m in again] == [m["added"] for m in first]
    for more, message in (
        ({"budget.cycles": 4}, "wants more"),
        ({"data.holdout": 1}, "other data"),
        ({"seed": 6}, "holds no run"),
    ):
        with pytest.raises(UserError, match=message):
            run(tiny_config(npz, changes | more), tmp_path / message)


def test_noisy_answers_are_wrong_at_their_rate_and_the_same_each_time():
    dataset, everyone = Dataset.from_arrays(**stripes(6000)), np.arange(6000)
    labels = noisy(KEY, dataset, everyone, 0.3)
    shares = np.bincount((labels - dataset.y_train) % 3) / 6000
    np.testing.assert_allclose(shares, [0.7, 0.15, 0.15], atol=0.02)
    assert noisy(KEY, dataset, everyone[::-7], 0.3).tolist() == labels[::-7].tolist()


def shifted(key, dataset, indices, by=1):
    shifted.asked += indices.tolist()
    return (dataset.y_train[indices] + by) % 3 if by else -indices


def test_a_run_trains_on_its_annotators_answers_and_never_asks_twice(npz, tmp_path):
    shifted.asked, changes = [], PLAIN | {"annotator.name": OWN + "shifted"}
    for cycles in (1, 3):
        history = run(tiny_config(npz, changes | {"budget.cycles": cycles}), tmp_path / "parts")
    assert len(shifted.asked) == len(set(shifted.asked)) == 22
    assert history[-1]["test_accuracy"] < 0.1
    assert untimed(history) == untimed(run(tiny_config(npz, changes), tmp_path / "whole"))
    for more, message in (
        ({"annotator.options.by": 0}, "must return 12 class numbers"),
        ({"annotator.noise": 0.5}, "only with annotator.name=noisy"),
    ):
        with pytest.raises(UserError, match=message):
            run(tiny_config(npz, changes | more), tmp_path / "bad")


def test_one_key_gives_a_long_tail(tmp_path):
    np.savez(tmp_path / "a.npz", **stripes(train=400, classes=4))
    data = load_dataset(data_section(path=tmp_path / "a.npz", imbalance=27))
    assert (np.bincount(data.y_train).tolist(), len(data.y_test)) == ([100, 33, 11, 4], 30)


@pytest.fixture
def embeddings(tmp_path):
    """Three classes on one ray far from the origin, so only the length tells them apart."""
    rng, labels = np.random.default_rng(0), np.arange(150) % 3
    x = 1000 + 30 * (labels[:, None] + rng.normal(size=(150, 6)) / 8)
    np.savez(
        tmp_path / "e.npz",
        x_train=x[:120],
        y_train=labels[:120],
        x_test=x[120:],
        y_test=labels[120:],
    )
    return tmp_path / "e.npz"


@pytest.mark.parametrize("name", ["margin", "badge", "coverage", "bald"])
def test_embeddings_run_under_the_quick_start_without_views(name, embeddings, tmp_path):
    changes = {
        "data.path": embeddings,
        "strategy.name": name,
        "budget.initial": 20,
        "budget.query": 9,
    }
    for cycles in (1, 2):
        config = campal_jax.get_config("default", changes | {"budget.cycles": cycles})
        last = run(config, tmp_path / "run")[-1]
    assert last["test_accuracy"] > 0.9
    assert (last["labeled_strength"], last["unlabeled_strength"]) == (0, 0)
    assert json.loads((tmp_path / "run/config.json").read_text())["model"]["name"] == "linear"
    model, x = campal_jax.load_model(tmp_path / "run"), np.load(embeddings)["x_test"]
    assert np.mean(model(x).logits.argmax(-1) == np.arange(120, 150) % 3) == last["test_accuracy"]


def test_embeddings_for_a_module_or_a_function_of_ones_own(embeddings, tmp_path):
    changes = {"data.path": embeddings, "model.name": "tests.test_own_pieces:Net"}
    changes |= {"budget.initial": 60, "budget.cycles": 1, "train.steps": 60}
    assert (
        run(campal_jax.get_config("default", changes), tmp_path / "run")[-1]["test_accuracy"] > 0.9
    )
    rows = np.c_[np.arange(12) - 7.2, np.zeros(12)]
    assert campal_jax.select(KEY, lambda x: x, rows, 3).tolist() == [7, 8, 6]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"augment.labeled_strengths": 2}, "have no views"),
        ({"model.name": "resnet18"}, "takes images"),
        ({"strategy.name": "cal"}, "looks at pixels"),
    ],
)
def test_what_needs_images_is_refused_on_embeddings(changes, message, embeddings, tmp_path):
    with pytest.raises(UserError, match=message):
        run(campal_jax.get_config("default", changes | {"data.path": embeddings}), tmp_path / "run")


def test_a_run_of_photos_asks_what_a_project_asks(small_backbone, tmp_path):
    truth = write_photos(tmp_path / "data/train", by_class=True)
    write_photos(tmp_path / "data/test", 2, by_class=True, seed=1)
    changes = {
        "data.path": tmp_path / "data",
        "budget.initial": 8,
        "budget.query": 8,
        "budget.cycles": 3,
    }
    history = run(campal_jax.get_config("photos", small_backbone | changes), tmp_path / "run")
    project = campal_jax.Project(tmp_path / "project", verbose=False)
    pool = list(Folder.scan(tmp_path / "data/train").paths.values())
    for metrics in history:
        paths = project.query(8, images=tmp_path / "data/train", overrides=small_backbone)
        assert sorted(paths) == sorted(pool[index] for index in metrics["added"])
        project.label({path: truth[path] for path in paths})


def test_the_counted_steps_are_those_that_a_run_takes(npz, tmp_path, monkeypatch):
    config = tiny_config(npz, {"train.epochs": 3, "train.steps": 0, "train.probe_fraction": 0.5})
    taken, descend = [], Trainer._descend

    def counting(self, key, variables, helpers, examples, fraction):
        taken.append(round(self.num_steps(len(examples)) * fraction))
        return descend(self, key, variables, helpers, examples, fraction)

    monkeypatch.setattr(Trainer, "_descend", counting)
    run(config, tmp_path)
    dataset = Dataset.from_arrays(**DATA)
    assert count_work(to_settings(config), dataset).steps == sum(taken)
    large = Dataset.from_arrays(**stripes(3000))
    assert count_work(recipe("cifar10"), large).steps == 88_000


def test_a_dry_run_prints_the_config_and_the_cost_and_writes_nothing(npz, tmp_path, capsys):
    flags = tiny_flags(npz, tmp_path / "run", PLAIN)
    assert main([*flags, "--dry_run"]) == 0
    output = capsys.readouterr().out
    assert "batch_size: 16" in output
    assert "60 training steps" in output
    assert not (tmp_path / "run").exists()
    short, long = (
        campal_jax.estimate_cost(tiny_config(npz, PLAIN | {"train.steps": n})) for n in (20, 40)
    )
    assert 1.5 < long.flops / short.flops < 2
    assert short.seconds > 0
