"""What a researcher brings: options, objectives, optimisers, modules and weights."""

import dataclasses
import json

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
import safetensors.numpy
from flax import serialization
from flax.traverse_util import flatten_dict

import campal_jax
from campal_jax import UserError
from campal_jax.config.controls import control_of
from campal_jax.config.recipes import to_config, to_settings
from campal_jax.data.pool import Pool
from campal_jax.main import main
from campal_jax.methods import build_learner
from tests.support import (
    KEY,
    PLAIN,
    read_metrics,
    run,
    stripes,
    tiny_config,
    tiny_flags,
    tiny_learner,
)
from tests.test_report import table

OWN = f"{__name__}:"
DATA = stripes()
IMAGES = DATA["x_train"]
POOL = Pool(IMAGES).reveal(np.arange(30), DATA["y_train"][:30])
SHORT = PLAIN | {"budget.cycles": 2}


class Harmful(campal_jax.Objective):
    """Learns each image as the next class."""

    def classification(self, backbone, features, batch):
        wrong = batch._replace(targets=jax.numpy.roll(batch.targets, 1, -1))
        return super().classification(backbone, features, wrong)


class Misled(campal_jax.Learner):
    objective = Harmful()


@pytest.mark.parametrize(
    "changes", [{"train.objective": OWN + "Harmful"}, {"learner.name": OWN + "Misled"}]
)
def test_a_control_has_the_same_learner(changes, npz, tmp_path, no_figures):
    good, harmed = (to_settings(tiny_config(npz, SHORT | x)) for x in ({}, changes))
    configs = {"harmed": harmed, "its control": control_of(harmed), "usual": control_of(good)}
    plan = campal_jax.Sweep({name: to_config(x) for name, x in configs.items()}, (0,))
    ours, control, usual = (
        read_metrics(x.workdir)[-1]["test_accuracy"]
        for x in campal_jax.sweep(plan, tmp_path, verbose=False)
    )
    assert max(ours, control) < 1 / 3 < 0.8 < usual
    row = next(row for row in table(tmp_path, "gain") if row["Method"].startswith("harmed: Margin"))
    assert float(row["17 labels"]) == pytest.approx(100 * (ours - control), abs=0.01)


@pytest.mark.parametrize("name", ["bald", "lada", "bgadl", "ta_vaal"])
def test_the_control_of_a_papers_method_trains_as_that_does(name, npz):
    settings = to_settings(tiny_config(npz, {"strategy.name": name}))
    ours, control = (build_learner(x, 3) for x in (settings, control_of(settings)))
    assert type(control) is type(ours) is not campal_jax.Learner


class Scaled(campal_jax.Objective):
    factor = 1.0

    def classification(self, backbone, features, batch):
        return self.factor * super().classification(backbone, features, batch)


def test_objectives_that_differ_in_an_option_share_no_compiled_code():
    def bias(factor):
        changes = {"train.objective": OWN + "Scaled", "train.objective_options.factor": factor}
        model = tiny_learner(PLAIN | changes | {"model.name": OWN + "Net"}).fit(KEY, POOL, {}).model
        return model.variables["params"]["module"]["Dense_1"]["bias"]

    assert (bias(1).any(), bias(0).any()) == (True, False)


def signed(logits, sign=1, column=0):
    return sign * logits[..., column]


class Lowest(campal_jax.Selector):
    takes_views = False
    step = 1

    def __call__(self, key, scene, k):
        assert not np.isin(scene.indices, scene.labeled_indices).any()
        return np.flatnonzero(scene.indices % self.step == 0)[:k]


@dataclasses.dataclass(frozen=True)
class AsDataclass(Lowest):
    step: int = 1


class WithConstructor(Lowest):
    def __init__(self, step):
        self.step = step


@pytest.mark.parametrize("name", ["Lowest", "AsDataclass", "WithConstructor"])
def test_a_selector_gets_its_options_and_sees_pool_indices(name, npz, tmp_path, capsys):
    changes = SHORT | {"strategy.name": OWN + name, "budget.candidates": 60}
    flags = tiny_flags(npz, tmp_path, changes)
    assert main([*flags, "--config.strategy.options.step=3"]) == 0
    assert {index % 3 for m in read_metrics(tmp_path) for index in m["queried"]} == {0}
    assert json.loads((tmp_path / "config.json").read_text())["strategy"]["options"] == {"step": 3}
    assert main([f"--config={tmp_path}/config.json", f"--workdir={tmp_path}"]) == 0
    for flag, message in (("={'step': 4}", "was {'step': 3}"), (".stpe=3", "do not fit")):
        assert main([*flags, f"--config.strategy.options{flag}"]) == 1
        assert message in capsys.readouterr().err


def test_options_reach_a_score_and_tell_runs_apart(npz, tmp_path, no_figures):
    configs = {name: tiny_config(npz, SHORT | {"strategy.name": OWN + "signed"}) for name in "ab"}
    configs["a"].strategy.options.sign = -1
    configs["b"].strategy.options = {"column": np.int64(0)}
    a, b = campal_jax.sweep(campal_jax.Sweep(configs, (0,)), tmp_path, verbose=False)
    assert not {*read_metrics(a.workdir)[0]["queried"]} & {*read_metrics(b.workdir)[0]["queried"]}
    assert {row["method"] for row in table(tmp_path, "budgets")} == {
        f"a: {OWN}signed(sign=-1)",
        f"b: {OWN}signed(column=0)",
    }


class Net(nn.Module):
    num_classes: int
    width: int = 16

    @nn.compact
    def __call__(self, images, train=False):
        x = nn.Dense(self.width)(images.reshape(len(images), -1) / 255)
        features = nn.relu(nn.BatchNorm(not train, momentum=0.8)(x))
        return 3 * nn.Dense(self.num_classes)(features), features


class Keeping(campal_jax.Learner):
    count = 0

    def examples(self, key, plain, state):
        return plain, {"count": self.count}


class OnlyFirstClass(campal_jax.Learner):
    def examples(self, key, plain, state):
        return plain.take(np.flatnonzero(plain.labels == 0)), state


def test_a_learner_chooses_its_examples():
    model = tiny_learner(PLAIN | {"learner.name": OWN + "OnlyFirstClass"}).fit(KEY, POOL, {}).model
    assert not model(IMAGES[::3]).logits.argmax(-1).any()
    assert np.mean(model(IMAGES).logits.argmax(-1) == DATA["y_train"]) < 0.5


def some_stripes(data, train):
    return stripes(train)


def test_a_learner_a_module_and_a_data_set_get_their_options(npz, tmp_path):
    changes = {"learner.name": OWN + "Keeping", "learner.options.count": 7}
    changes |= {"model.name": OWN + "Net", "model.options.width": 9, "train.steps": 40}
    changes |= {"data.name": OWN + "some_stripes", "data.options.train": 15}
    last = run(tiny_config("", SHORT | changes), tmp_path)[-1]
    assert serialization.msgpack_restore((tmp_path / last["state"]).read_bytes()) == {"count": 7}
    assert (last["num_labeled"], last["test_accuracy"]) == (15, 1)
    model = campal_jax.load_model(tmp_path)
    inner = {name: tree["module"] for name, tree in model.variables.items()}
    assert np.any(inner["batch_stats"]["BatchNorm_0"]["mean"])
    for ours, theirs in zip(model(IMAGES), Net(3, 9).apply(inner, IMAGES), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"strategy.options.x": 1}, "strategy.options do not fit margin"),
        ({"learner.options.objective": 1}, "no attribute 'objective'"),
        ({"model.options.depth": 1}, "model.options do not fit FastNet"),
        ({"data.options.x": 1}, "data.options"),
        ({"train.optimizer_options.x": 1}, "muon takes no"),
        ({"strategy.options.x": object()}, "is recorded"),
        ({"train.objective": OWN + "Harmful", "strategy.name": "ta_vaal"}, "would replace Ranking"),
        ({"train.objective": OWN + "signed"}, "must be a campal_jax.Objective"),
        ({"learner.name": OWN + "Lowest"}, "subclass of campal_jax.Learner"),
        ({"model.name": OWN + "Net", "strategy.name": "bald"}, "looks inside the net"),
        ({"model.finetune": 1}, "needs pretrained weights"),
    ],
)
def test_what_cannot_take_effect_is_refused(changes, message, npz, tmp_path):
    with pytest.raises(UserError, match=message):
        run(tiny_config(npz, changes), tmp_path)


def adding_the_rate(schedule, sign=1):
    ones = optax.stateless_with_tree_map(lambda update, _: sign + 0 * update)
    return optax.chain(ones, optax.scale_by_schedule(schedule))


def test_an_optimiser_gets_the_schedule_by_step():
    changes = {"train.optimizer": OWN + "adding_the_rate", "train.optimizer_options.sign": -1}
    changes |= {"train.steps": 10, "train.learning_rate": 1e-3, "model.name": OWN + "Net"}
    variables = tiny_learner(PLAIN | changes).fit(KEY, POOL, {}).model.variables
    # The schedule is a triangle, whose mean is half its peak.
    bias = variables["params"]["module"]["Dense_1"]["bias"]
    np.testing.assert_allclose(bias, -10 * 1e-3 / 2, rtol=1e-4)


def save_msgpack(variables, path):
    path.write_bytes(serialization.to_bytes(variables))


def save_safetensors(variables, path):
    safetensors.numpy.save_file(jax.device_get(flatten_dict(variables, sep="/")), path)


@pytest.mark.parametrize("save", [save_msgpack, save_safetensors])
def test_a_plain_module_starts_from_given_weights(save, npz, tmp_path):
    # Pretrained on five classes, so its last layer does not fit.
    given = Net(5).init(jax.random.key(7), IMAGES)
    save(given, tmp_path / "weights")
    changes = SHORT | {"model.name": OWN + "Net", "model.weights": tmp_path / "weights"}
    assert run(tiny_config(npz, changes), tmp_path / "frozen")[-1]["test_accuracy"] > 0.9
    features = campal_jax.load_model(tmp_path / "frozen")(IMAGES).features
    np.testing.assert_allclose(features, Net(5).apply(given, IMAGES)[1], atol=1e-5)

    run(tiny_config(npz, changes | {"model.finetune": 1}), tmp_path / "tuned")
    tuned = campal_jax.load_model(tmp_path / "tuned").variables["params"]["module"]
    assert (
        0 < np.abs(tuned["Dense_0"]["kernel"] - given["params"]["Dense_0"]["kernel"]).max() < 0.01
    )
    with pytest.raises(UserError, match=r"does not hold.*shaped"):
        run(tiny_config(npz, changes | {"model.options.width": 8}), tmp_path / "other")


def changed_stages(before, after):
    old, new = flatten_dict(before.variables), flatten_dict(after.variables)
    return {path[1] for path in old if not np.array_equal(old[path], new[path])}


def test_finetuning_a_runs_own_model_changes_only_the_last_stages(npz, tmp_path):
    changes = SHORT | {"model.widths": (8, 8), "budget.cycles": 1}
    run(tiny_config(npz, changes), tmp_path / "first")
    changes |= {"model.weights": tmp_path / "first", "model.finetune": 1, "seed": 1}
    run(tiny_config(npz, changes), tmp_path / "second")
    first, second = (campal_jax.load_model(tmp_path / name) for name in ("first", "second"))
    assert changed_stages(first, second) == {"stages_2", "head"}


def test_a_finetuned_published_net_is_saved_whole(small_backbone, tmp_path):
    learner = tiny_learner(PLAIN | small_backbone | {"model.finetune": 1, "train.steps": 5})
    before, tuned = learner.trainer.untrained(IMAGES), learner.fit(KEY, POOL, {}).model
    assert changed_stages(before, tuned) == {"stages_1", "head"}
    campal_jax.save_model(dataclasses.replace(tuned, class_names=("a", "b", "c")), tmp_path / "m")
    logits = campal_jax.load_model(tmp_path / "m")(IMAGES).logits
    np.testing.assert_array_equal(logits, tuned(IMAGES).logits)
