import dataclasses
import itertools
import types

import chex
import jax
import numpy as np
import pytest
from scipy import stats

from campal_jax import UserError, get_config
from campal_jax.augment.views import Augmenter, PoolViews
from campal_jax.config.recipes import to_settings
from campal_jax.data.pool import Pool
from campal_jax.methods import build_learner
from campal_jax.models import FastNet, MirrorNet, ResNet18, backbone
from campal_jax.runtime import device, keys, progress
from campal_jax.training.batches import Examples, shuffled_epochs
from campal_jax.training.optimizers import learning_rate, optimizer
from tests.support import KEY, stripes, tiny_learner, tiny_settings

DATA = stripes()
IMAGES, LABELS = DATA["x_train"], DATA["y_train"]
POOL = Pool(IMAGES).reveal(np.arange(12), LABELS[:12])
VIEWS = PoolViews(KEY, Augmenter.from_settings(tiny_settings().augment), IMAGES, POOL.labeled)
PAPER = to_settings(get_config("paper:cifar10"))


def examples(strength, views=VIEWS):
    return Examples(views, POOL.labels, strength, views.images)


def accuracy(model):
    return np.mean(model(DATA["x_test"]).logits.argmax(-1) == DATA["y_test"])


@pytest.mark.parametrize("loss", ["cross_entropy", "consistency"])
def test_learns_from_fewer_labels_than_a_batch(loss):
    learner = tiny_learner({"train.loss": loss, "train.steps": 60})
    assert accuracy(learner.fit(KEY, POOL, {}).model) > 0.9


def test_learns_in_bfloat16_as_on_accelerators(monkeypatch):
    class Uncached(FastNet):
        pass

    monkeypatch.setattr(backbone, "compute_dtype", lambda: jax.numpy.bfloat16)
    settings = tiny_settings({"train.steps": 60})
    trainer = build_learner(settings, 3).trainer
    trainer = dataclasses.replace(trainer, backbone=Uncached(3, settings.model))
    model = trainer.fit(KEY, examples(1)).model
    assert "bf16" in str(jax.make_jaxpr(model.backbone.apply)(model.variables, IMAGES))
    chex.assert_type([*jax.tree.leaves(model.variables), *model(IMAGES)], np.float32)
    assert accuracy(model) > 0.9


def test_fused_steps_equal_single_ones():
    # A block holds 32 steps, so this ends part of the way through the second.
    # Gentle SGD, because Muon at full rate magnifies a difference in rounding.
    gentle = {"train.steps": 37, "train.optimizer": "sgd", "train.learning_rate": 0.01}
    trainer = tiny_learner(gentle).trainer

    def trained(fuse, fraction=1):
        changed = dataclasses.replace(trainer, fuse_steps=fuse)
        return changed.fit(KEY, examples(2), fraction).model.variables

    fused = trained(True)
    chex.assert_trees_all_close(trained(False), fused, atol=1e-4)
    with pytest.raises(AssertionError):
        chex.assert_trees_all_close(trained(False, 36 / 37), fused, atol=1e-3)


def test_a_nan_loss_stops_the_training():
    learner = tiny_learner({"train.learning_rate": 1e30})
    with pytest.raises(UserError, match=r"NaN.*train\.learning_rate"):
        learner.fit(KEY, POOL, {})


@pytest.mark.parametrize(("size", "block"), [(7, 20), (50, 20)])
@pytest.mark.parametrize("place", [np.asarray, jax.numpy.asarray])
def test_each_epoch_covers_everything_once(size, block, place):
    salt = place(keys.salt(KEY))
    items, epochs = np.hstack(list(itertools.islice(shuffled_epochs(salt, size, block), 10)))
    for epoch in range(4):
        assert sorted(items[epochs == epoch]) == list(range(size))
    assert (items[:size] != items[size : 2 * size]).any()


def test_every_order_is_as_likely():
    orders, _ = next(shuffled_epochs(keys.salt(KEY), 4, 4 * 4800))
    _, counts = np.unique(orders.reshape(-1, 4), axis=0, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.01


@pytest.mark.parametrize("fresh", [False, True])
def test_views_are_fixed_within_a_cycle_unless_fresh(fresh):
    trainer = tiny_learner({"train.fresh_views": fresh}).trainer
    (images, *_), _ = next(trainer.blocks(KEY, examples(2)))
    assert (len(np.unique(np.asarray(images), axis=0)) > 12 * 4) == fresh


def test_the_papers_length_and_schedule():
    trainer = build_learner(PAPER, 10).trainer
    assert trainer.num_steps(2000 * 16) == 300 * 2000 * 16 / 50
    rates = [learning_rate(PAPER.train, epoch / 300) for epoch in (0, 99, 101, 181, 241)]
    np.testing.assert_allclose(rates, [1e-2, 1e-2, 1e-3, 1e-4, 1e-5], rtol=1e-5)


def test_resnet18_has_the_usual_size():
    outputs, variables = jax.eval_shape(
        ResNet18(10).init_with_output, KEY, np.zeros((2, 32, 32, 3), np.uint8)
    )
    assert sum(x.size for x in jax.tree.leaves(variables["params"])) == 11_173_962
    chex.assert_shape(outputs.features, (2, 512))


def test_the_mirror_net_learns_and_is_blind_to_a_mirror():
    recipe = {"model.name": "mirror_net", "train.reflect": True, "train.shift": 0.1}
    recipe |= {"train.head_rate": 0.3, "train.steps": 0, "train.epochs": 1, "train.least_steps": 60}
    trainer = tiny_learner(recipe).trainer
    assert (trainer.num_steps(16), trainer.num_steps(1600)) == (60, 100)
    model = trainer.fit(KEY, examples(0)).model
    assert accuracy(model) > 0.9
    np.testing.assert_allclose(model(IMAGES).logits, model(IMAGES[:, :, ::-1]).logits, atol=1e-4)
    assert not np.allclose(model(IMAGES).logits, model(IMAGES[:, ::-1]).logits, atol=1e-2)


@pytest.mark.slow
def test_resnet18_learns():
    changes = {
        "model.name": "resnet18",
        "model.inference_batch_size": 30,
        "train.steps": 25,
        "train.batch_size": 8,
    }
    trainer = tiny_learner(changes | {"train.learning_rate": 0.02}).trainer
    assert accuracy(trainer.fit(KEY, examples(0)).model) > 0.8


@pytest.mark.parametrize("net", [FastNet, MirrorNet, ResNet18])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 17, 3), (224, 160, 3)])
def test_backbones_take_any_size(net, shape):
    outputs, _ = jax.eval_shape(net(7).init_with_output, KEY, np.zeros((2, *shape), np.uint8))
    chex.assert_shape(outputs.logits, (2, 7))


def test_repeats_choose_a_strength_without_a_probe():
    learner = tiny_learner({"augment.search": "repeats"})
    with progress.recording(show_bars=False) as seconds:
        few = learner.fit(KEY, Pool(IMAGES).reveal(np.arange(2), LABELS[:2]), {})
    assert (few.search.strength, learner.fit(KEY, POOL, {}).search.strength) == (2, 1)
    assert list(seconds) == ["train"]


def test_images_that_stay_on_the_device_give_the_same_model(monkeypatch):
    trainer = tiny_learner().trainer
    on_host = trainer.fit(KEY, examples(1)).model
    monkeypatch.setattr(device, "host_view", lambda rows: rows)
    monkeypatch.setattr(device, "is_resident", lambda rows: isinstance(rows, jax.Array))
    views = PoolViews(KEY, VIEWS.augmenter, jax.numpy.asarray(IMAGES), POOL.labeled)
    assert isinstance(device.take(views.images, POOL.labeled), jax.Array)
    chex.assert_trees_all_equal(
        trainer.fit(KEY, examples(1, views)).model.variables, on_host.variables
    )


def test_a_pool_too_large_for_the_device_stays_on_the_host(monkeypatch):
    small = types.SimpleNamespace(memory_stats=lambda: {"bytes_limit": IMAGES.nbytes})
    monkeypatch.setattr(jax, "local_devices", lambda: [small])
    monkeypatch.setattr(device, "on_cpu", lambda: False)
    assert isinstance(device.put_if_fits(IMAGES), np.ndarray)
    assert isinstance(device.put_if_fits(IMAGES[:10]), jax.Array)


def test_muon_moves_a_kernel_that_starts_at_zero():
    rule = optimizer(tiny_settings().train, 0.5)
    zero, gradient = np.zeros((3, 3, 2, 4), np.float32), np.ones((3, 3, 2, 4), np.float32)
    update, _ = rule.update({"kernel": gradient}, rule.init({"kernel": zero}), {"kernel": zero})
    assert (update["kernel"] < 0).all()
