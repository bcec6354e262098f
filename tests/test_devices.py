"""One device against four. Run as a script, this file prints what it computes."""

import json
import sys

import jax
import numpy as np
import pytest

import campal_jax
from campal_jax import keys
from campal_jax.pool import Pool
from campal_jax.strategies import build_strategy
from campal_jax.strategies.selectors import SELECTORS
from tests.support import KEY, finish, python, stripes, tiny_settings


def compute():
    data = stripes()
    # Committed to one device, as a user's arrays may be, which pmap alone would refuse.
    images = jax.device_put(data["x_train"], jax.devices()[-1])
    sets = jax.device_put(np.float32(data["x_train"][..., 0]) / 255, jax.devices()[-1])
    pool = Pool(images).reveal(np.arange(13), data["y_train"][:13])
    fit = build_strategy(tiny_settings({"train.steps": 5}), 3).fit(KEY, pool)
    exact = {"views": campal_jax.make_views(KEY, images[:3], strength=3, num_views=3).tolist()}
    for name in SELECTORS:
        strategy = build_strategy(tiny_settings({"strategy.name": name}), 3)
        query = strategy.select(keys.derive(KEY, 1), pool, fit.model, pool.unlabeled, 6)
        exact[name] = query.indices.tolist()
    close = {
        "logits": fit.model(images).logits.tolist(),
        "labeled_objective": list(fit.search.objectives.values()),
        "unlabeled_objective": list(query.search.objectives.values()),
        "distances": campal_jax.set_distances(sets, sets[:7], kind="chamfer").tolist(),
    }
    batch = build_strategy(tiny_settings({"train.batch_size": 50}), 3).trainer.batch_size
    return {"exact": exact, "close": close, "batch": batch}


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="compares CPU devices")
def test_one_and_four_devices_agree(tmp_path):
    job = python("-m", "tests.test_devices", str(tmp_path / "four.json"), devices=4)
    one = compute()
    finish(job)
    four = json.loads((tmp_path / "four.json").read_text())
    assert (one["batch"], four["batch"]) == (50, 52)
    assert one["exact"] == four["exact"]
    for name, values in one["close"].items():
        np.testing.assert_allclose(four["close"][name], values, atol=2e-4, err_msg=name)


if __name__ == "__main__":
    with open(sys.argv[1], "w") as file:  # noqa: PTH123
        json.dump(compute(), file)
