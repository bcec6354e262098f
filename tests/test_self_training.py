"""Self-training on a planted problem, its pseudo-labels, and the count of FLOP."""

import dataclasses

import flax.linen as nn
import jax
import numpy as np
import pytest

import campal_jax
from campal_jax import UserError
from campal_jax.data.pool import Pool
from campal_jax.methods import check_method
from campal_jax.models import layers
from campal_jax.runtime import device, flops
from campal_jax.training.pseudo_labels import class_shares, pseudo_labels, share_to_keep
from tests.support import (
    KEY,
    PLAIN,
    run,
    stripes,
    tiny_config,
    tiny_learner,
    tiny_settings,
    untimed,
)

SELF = PLAIN | {"learner.name": "self_training", "learner.options": {"rounds": 3}}
EVEN = np.ones(2) / 2


def two_cues():
    """Labeled images show their class by stripes, test images by colour, and the pool by both."""
    data, rng = stripes(), np.random.default_rng(1)
    for part, contrast in (("train", np.linspace(2, 0.3, 101)), ("test", np.zeros(30))):
        lines = (data[f"x_{part}"] >= 150) * contrast.clip(0, 1)[:, None, None, None]
        data[f"x_{part}"] = np.uint8(150 * lines + rng.integers(0, 20, lines.shape))
        data[f"x_{part}"][:, :4] = 100 * np.eye(3, dtype=np.uint8)[data[f"y_{part}"], None, None]
    data["x_train"][:12, :4] = 33
    return data


DATA = two_cues()
POOL = Pool(DATA["x_train"]).reveal(np.arange(12), DATA["y_train"][:12])


def accuracy(changes, pool=POOL):
    learner = tiny_learner(changes | {"train.steps": 40})
    models = (learner.fit(key, pool, {}).model for key in jax.random.split(KEY, 4))
    return np.mean([model(DATA["x_test"]).logits.argmax(1) == DATA["y_test"] for model in models])


def test_the_pool_teaches_a_cue_that_no_labeled_image_has():
    withheld = dataclasses.replace(POOL, withheld=POOL.unlabeled)
    longer = SELF | {"learner.options": {"rounds": 5}}
    assert accuracy(longer) > 0.9
    assert max(accuracy(PLAIN), accuracy(longer, withheld)) < 0.7


def test_true_labels_overrule_what_the_last_layer_has_learned():
    learner = tiny_learner(SELF | {"learner.warm_start": True, "learner.options": {"rounds": 1}})
    mistaken = dataclasses.replace(POOL, labels=(POOL.labels + 1) % 3)
    guessed = learner.fit(KEY, POOL, learner.fit(KEY, mistaken, {}).state).pseudo_labeled
    assert np.mean(guessed.labels == DATA["y_train"][guessed.labeled]) > 0.8


def test_a_run_reports_its_pseudo_labels_and_resumes_exactly(tmp_path):
    np.savez(path := tmp_path / "a.npz", **DATA)
    config = tiny_config(path, SELF | {"learner.warm_start": True})
    whole = run(config, tmp_path / "whole")
    assert all(0.5 < m["pseudo_label_share"] <= 1 for m in whole)
    assert whole[-1]["pseudo_label_accuracy"] > 0.8
    # After the first cycle, the last model is the teacher, and no training precedes the rounds.
    assert whole[1]["flops"] == pytest.approx(whole[0]["flops"] * 3 / 4, rel=0.1)
    estimate = campal_jax.estimate_cost(config)
    assert estimate.steps == 10 * 20
    assert estimate.flops == pytest.approx(sum(m["flops"] for m in whole), rel=0.05)
    for config.budget.cycles in (1, 3):
        resumed = run(config, tmp_path / "resumed")
    assert untimed(resumed) == untimed(whole)


def test_hidden_labels_reach_the_metric_alone(tmp_path):
    histories = []
    for name, shift in (("true", 0), ("false", np.arange(101) >= 12)):
        np.savez(tmp_path / f"{name}.npz", **DATA | {"y_train": (DATA["y_train"] + shift) % 3})
        changes = SELF | {"budget.initial_indices": tuple(range(12)), "budget.cycles": 1}
        histories += run(tiny_config(tmp_path / f"{name}.npz", changes), tmp_path / name)
    true, false = untimed(histories)
    assert true.pop("pseudo_label_accuracy") > 0.8 > 0.2 > false.pop("pseudo_label_accuracy")
    assert true == false


def test_a_class_without_labels_gets_no_pseudo_labels():
    pool = Pool(DATA["x_train"]).reveal([0, 2, 3, 5], [0, 2, 0, 2])
    assert set(tiny_learner(SELF).fit(KEY, pool, {}).pseudo_labeled.labels) == {0, 2}


def test_a_class_that_claims_too_much_gives_up_its_doubtful_part():
    logits = np.c_[np.linspace(5, 0.1, 100), np.zeros(100)]
    assert np.bincount(pseudo_labels(logits, EVEN, 1)[1]) == pytest.approx([50, 50], abs=2)
    _, classes = pseudo_labels(logits, np.array([0.8, 0.2]), 1)
    assert np.bincount(classes) == pytest.approx([80, 20], abs=2)
    assert (np.diff(classes) >= 0).all()
    seconds = [np.sum(pseudo_labels(logits, EVEN, 1, alignment)[1]) for alignment in (0, 0.5)]
    assert seconds == pytest.approx([0, 25], abs=2)


def test_a_surer_model_keeps_more_and_each_class_its_surest():
    # The second class is far less sure of itself, and must not be left behind.
    logits = np.c_[np.r_[np.linspace(9, 3, 50), np.linspace(-0.5, -1, 50)], np.zeros(100)]
    rows, classes = pseudo_labels(logits, EVEN, share_to_keep(logits, logits, 0.6))
    assert rows.tolist() == [*range(25), *range(75, 100)]
    assert classes.tolist() == [0] * 25 + [1] * 25
    assert [share_to_keep(logits, x, 0.6) for x in (10 * logits, logits / 100)] == [1, 0]


def test_a_teacher_of_many_classes_is_not_far_surer_than_the_net():
    scores, logits = np.eye(100), np.random.default_rng(0).normal(size=(100, 100))
    logits[:10, 0] = 9
    assert share_to_keep(scores, logits, 0.6) == pytest.approx(0.2)


def test_class_shares_are_even_unless_the_sample_says_otherwise():
    rng, uneven = np.random.default_rng(0), 0.6 ** np.arange(10) / np.sum(0.6 ** np.arange(10))
    assert class_shares(rng.integers(0, 10, 200), 10) == pytest.approx(np.full(10, 0.1))
    assert class_shares(rng.choice(10, 1000, p=uneven), 10) == pytest.approx(uneven, abs=0.04)


@pytest.mark.parametrize(
    "options", [{"rounds": 0}, {"sample": 0.5}, {"labeled_share": 1}, {"alignment": 2}]
)
def test_options_out_of_range_are_refused(options):
    with pytest.raises(UserError, match=next(iter(options))):
        check_method(tiny_settings(SELF | {"learner.options": options}))


def test_a_frozen_backbone_is_sent_to_spreading(small_backbone):
    with pytest.raises(UserError, match=r"frozen.*learner\.name=spreading"):
        check_method(tiny_settings(SELF | small_backbone))


@pytest.mark.parametrize("on_cpu", [True, False])
@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (5, 1)])
def test_a_convolution_counts_the_same_however_it_is_computed(on_cpu, size, stride, monkeypatch):
    class Convolution(nn.Module):
        @nn.compact
        def __call__(self, x):
            return layers.convolve(x, 6, size, stride)

    monkeypatch.setattr(device, "on_cpu", lambda: on_cpu)
    x, net = np.zeros((2, 16, 20, 8), np.float32), Convolution()
    counted = flops.of_call(Convolution.apply, net, jax.eval_shape(net.init, KEY, x), x)
    assert counted == 2 * x.size * 6 * size**2 // stride**2


def test_a_cycle_counts_training_and_views_but_not_the_test(npz, tmp_path):
    changes = {"augment.labeled_strengths": 1, "augment.unlabeled_strengths": 2, "budget.cycles": 1}
    (metrics,) = run(tiny_config(npz, changes), tmp_path / "run")
    # The whitening layer, two convolutions with a pooling between them, and the last layer.
    image = 2 * (80 * 12 * 24 + (80 + 20) * 9 * 24 * 24 + 24 * 3)
    assert metrics["flops"] == image * (3 * 20 * 16 + (101 - 12) * 4)
    assert "pseudo_label_share" not in metrics
