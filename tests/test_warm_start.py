import chex
import jax
import numpy as np
import pytest

import campal_jax
from campal_jax.data.loading import load_dataset
from campal_jax.data.pool import Pool
from campal_jax.experiments.cost import count_work
from campal_jax.training.trainer import Trainer
from tests.support import KEY, PLAIN, Method, run, stripes, tiny_config, tiny_settings, untimed

DATA = stripes()
POOL = Pool(DATA["x_train"]).reveal(np.arange(12), DATA["y_train"][:12])
WARM = PLAIN | {"learner.warm_start": True}


@pytest.mark.parametrize("name", ["supervised", pytest.param("ta_vaal", marks=pytest.mark.slow)])
def test_a_cycle_continues_from_the_last_weights(name):
    changes = WARM | {"learner.name": name, "train.optimizer": "sgd", "train.steps": 1}
    method = Method.tiny(changes | {"train.learning_rate": 1e-6})
    first, query = method.cycle(POOL, 2)
    second, _ = method.cycle(POOL, 2, query.state, jax.random.key(1))
    fresh, _ = method.cycle(POOL, 2, {}, jax.random.key(1))
    weights = [(fit.model.variables["params"], fit.helpers) for fit in (first, second, fresh)]
    chex.assert_trees_all_close(weights[0], weights[1], atol=1e-3)
    with pytest.raises(AssertionError):
        chex.assert_trees_all_close(weights[0], weights[2], atol=1e-3)


def test_a_selector_that_drops_the_state_does_not_end_it():
    class Forgetful(campal_jax.Selector):
        takes_views = False

        def choose(self, key, scene, k, state):
            return np.arange(k), {}

    _, query = Method.tiny(WARM)._replace(selector=Forgetful()).cycle(POOL, 2, key=KEY)
    assert "warm_start" in query.state


def test_later_cycles_are_shorter_as_the_dry_run_says(npz, tmp_path, monkeypatch):
    fractions, fit = [], Trainer.fit

    def spy(self, key, examples, fraction, *rest):
        fractions.append(fraction)
        return fit(self, key, examples, 0, *rest)

    monkeypatch.setattr(Trainer, "fit", spy)
    changes = WARM | {"train.steps": 2000, "learner.warm_fraction": 0.25}
    run(tiny_config(npz, changes), tmp_path / "run")
    assert fractions == [1, 0.25, 0.25]
    settings = tiny_settings(changes | {"data.path": npz})
    assert count_work(settings, load_dataset(settings.data)).steps == 3000


def test_a_resumed_run_equals_a_whole_one(npz, tmp_path):
    whole = run(tiny_config(npz, WARM), tmp_path / "whole")
    run(tiny_config(npz, WARM | {"budget.cycles": 1}), tmp_path / "cut")
    assert untimed(run(tiny_config(npz, WARM), tmp_path / "cut")) == untimed(whole)
    chex.assert_trees_all_equal(
        *(campal_jax.load_model(tmp_path / name).variables for name in ("whole", "cut"))
    )


def test_a_project_refuses_it_before_any_training(project):
    with pytest.raises(campal_jax.UserError, match=r"learner\.warm_start .* run only"):
        project.query(2, overrides={"learner.warm_start": True, "model.finetune": 1})
