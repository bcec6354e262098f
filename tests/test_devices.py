"""One device against four, and the accelerators' code paths. Each needs a process of its own."""

import jax
import numpy as np
import pytest

import campal_jax
from campal_jax.acquire.clusters import unit_norm
from campal_jax.acquire.cover import cover
from campal_jax.augment.views import Augmenter
from campal_jax.data.pool import Pool
from campal_jax.methods import SELECTORS
from campal_jax.models import backbone
from campal_jax.runtime import device
from tests.support import KEY, Method, result, start, stripes, tiny_learner, tiny_settings

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="compares CPU devices")
FEW = Augmenter.from_settings(tiny_settings().augment).operators
# 19 steps end inside a call. SGD, because Muon magnifies a difference in rounding.
GENTLE = {"train.steps": 19, "train.optimizer": "sgd", "train.learning_rate": 0.02}
GENTLE |= {"augment.labeled_strengths": 2}


def compute():
    data = stripes()
    # Committed to one device, as a user's arrays may be, which pmap alone would refuse.
    images = jax.device_put(data["x_train"], jax.devices()[-1])
    sets = jax.device_put(np.float32(data["x_train"][..., 0]) / 255, jax.devices()[-1])
    pool = Pool(images).reveal(np.arange(13), data["y_train"][:13])
    exact = {"views": campal_jax.make_views(KEY, images[:3], strength=3, num_views=3).tolist()}
    later = {}
    for name in reversed(SELECTORS):
        # Gentle SGD, because Muon at full rate magnifies a difference in rounding.
        # So do SimCLR and a generator that goes on between cycles, which get fewer steps.
        steps = {"typiclust": 1, "bgadl": 2}.get(name, 5)
        gentle = {"train.steps": steps, "train.optimizer": "sgd", "train.learning_rate": 0.02}
        method = Method.tiny({"strategy.name": name} | gentle)
        _, query = method.cycle(pool, 6)
        exact[name] = query.indices.tolist()
        grown = pool.reveal(query.indices, data["y_train"][query.indices])
        later[name] = method.learner.fit(KEY, grown, query.state).model(images).logits.tolist()
    fit, query = Method.tiny({"train.steps": 5}).cycle(pool, 6)
    close = later | {
        "logits": fit.model(images).logits.tolist(),
        "labeled_objective": list(fit.search.objectives.values()),
        "unlabeled_objective": list(query.search.objectives.values()),
        "distances": campal_jax.set_distances(sets, sets[:7], kind="chamfer").tolist(),
    }
    batch = tiny_learner({"train.batch_size": 50}).trainer.batch_size
    return {"exact": exact, "close": close, "batch": batch}


def cover_inputs(sets):
    points = unit_norm(sets[:, 0])
    return points[5:], points[:5], points[:60], sets[:60, 1, 0]


def run_as_on_an_accelerator():
    """Static loops, large tiles and device-resident arrays, though on the CPU."""
    device.on_cpu, backbone.compute_dtype = lambda: False, lambda: np.float32
    data = stripes()
    images = jax.numpy.asarray(data["x_train"])
    pool = Pool(images).reveal(np.arange(13), data["y_train"][:13])
    method = Method.tiny(GENTLE)
    fit, query = method.cycle(pool, 5)
    sets = images[..., 0] / 255
    return {
        "logits": fit.model(images).logits.tolist(),
        "query": query.indices.tolist(),
        "views": campal_jax.make_views(
            KEY, images[:3], strength=2, num_views=3, operators=FEW
        ).tolist(),
        "centers": campal_jax.k_center(sets, sets[:4], 30, kind="chamfer").tolist(),
        "badge": campal_jax.badge(KEY, sets, jax.nn.softmax(sets), 30, kind="chamfer").tolist(),
        "cover": cover(*cover_inputs(sets), 30).tolist(),
    }


@pytest.mark.slow
def test_one_and_four_devices_agree():
    job = start(compute, devices=4)
    one, four = compute(), result(job)
    assert (one["batch"], four["batch"]) == (50, 52)
    assert one["exact"] == four["exact"]
    for name, values in one["close"].items():
        np.testing.assert_allclose(four["close"][name], values, atol=2e-4, err_msg=name)


@pytest.mark.slow
def test_the_accelerator_paths_agree_with_the_cpu_ones():
    theirs, images = result(start(run_as_on_an_accelerator, devices=2)), stripes()["x_train"]
    sets = np.float32(images[..., 0] / 255)
    pool = Pool(images).reveal(np.arange(13), stripes()["y_train"][:13])
    ours = Method.tiny(GENTLE).cycle(pool, 5)[0].model(images).logits
    np.testing.assert_allclose(theirs["logits"], ours, atol=1e-3)
    assert len(set(theirs["query"]) - set(range(13))) == 5
    views = campal_jax.make_views(KEY, images[:3], strength=2, num_views=3, operators=FEW)
    assert theirs["views"] == views.tolist()
    assert theirs["centers"] == campal_jax.k_center(sets, sets[:4], 30, kind="chamfer").tolist()
    assert theirs["cover"] == cover(*cover_inputs(sets), 30).tolist()
    picks = campal_jax.badge(KEY, sets, jax.nn.softmax(sets), 30, kind="chamfer")
    assert theirs["badge"] == picks.tolist()
