"""One contract, which every pair of a learner and a selector passes, and every aggregation."""

import dataclasses
import functools
import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import campal_jax
from campal_jax import UserError
from campal_jax.augment.views import Augmenter, PoolViews, Requests
from campal_jax.config.controls import PAPER_LEARNERS
from campal_jax.data.pool import Pool
from campal_jax.methods import LEARNERS, SELECTORS, check_method
from campal_jax.models import Backbone
from campal_jax.runtime import keys, sharding
from campal_jax.selectors.base import Random
from campal_jax.selectors.typiclust import TypiClust
from campal_jax.selectors.wrappers import Shortlist
from tests import brute_force
from tests.support import (
    KEY,
    PLAIN,
    Method,
    compilations,
    slow_with_helper_nets,
    stripes,
    tiny_settings,
)

DATA = stripes()
IMAGES, LABELS = DATA["x_train"], DATA["y_train"]
POOL = Pool(IMAGES).reveal(np.arange(10), LABELS[:10])
VARIANTS = [
    *(
        {"strategy.name": name, "strategy.aggregation": aggregation}
        for name in SELECTORS
        for aggregation in Method.tiny({"strategy.name": name}).selector.aggregations or ["auto"]
    ),
    *({"strategy.name": name} | PLAIN for name in SELECTORS),
    {"strategy.name": "entropy", "augment.search": "randaugment"},
]
# Every other pair of a learner and a selector.
PAIRS = [
    {"strategy.name": name, "learner.name": learner} | PLAIN
    for name, learner in itertools.product(SELECTORS, LEARNERS)
    if learner != PAPER_LEARNERS.get(name, "supervised")
]
REFUSED = [pair for pair in PAIRS if pair["strategy.name"] == "ta_vaal"]
# These need no more of a model than its outputs.
FOR_ANY_MODEL = [name for name in SELECTORS if name not in PAPER_LEARNERS]


@pytest.fixture(
    params=[
        *(slow_with_helper_nets(x, x["strategy.name"]) for x in VARIANTS),
        *(pytest.param(pair, marks=pytest.mark.slow) for pair in PAIRS if pair not in REFUSED),
    ],
    ids=lambda v: "-".join(map(str, v.values())),
)
def method(request):
    check_method(tiny_settings(request.param))
    return tiny_method(*request.param.items(), ("train.steps", 6))


@pytest.mark.parametrize("pair", REFUSED, ids=lambda pair: pair["learner.name"])
def test_a_pair_that_cannot_work_is_refused_with_the_reason(pair):
    with pytest.raises(UserError, match=r"reads a ranker.*learner\.name=ta_vaal"):
        check_method(tiny_settings(pair))


@functools.cache
def tiny_method(*changes):
    return Method.tiny(dict(changes))


@functools.cache
def fitted(method):
    return method.learner.fit(KEY, POOL, {})


def trained():
    return fitted(tiny_method()).model


def pick(method, pool=POOL, k=7, **changes_to_model):
    fit = fitted(method)
    fit = fit._replace(model=dataclasses.replace(fit.model, **changes_to_model))
    indices = method.selector.select(KEY, pool, fit, k).indices.tolist()
    assert len(set(indices)) == k
    assert set(indices) <= set(pool.unlabeled)
    return indices


def test_picks_repeat_and_do_not_depend_on_the_inference_batch(method):
    backbone = method.learner.trainer.backbone
    config = dataclasses.replace(backbone.config, inference_batch_size=7)
    assert pick(method) == pick(method, backbone=backbone.clone(config=config))


def test_identical_images(method):
    pool = dataclasses.replace(POOL, images=IMAGES * 0 + IMAGES[0])
    assert len(set(method.cycle(pool, 7)[1].indices)) == 7


def test_zero_features_and_one_hot_predictions(method):
    model = fitted(method).model
    variables = jax.tree.map(np.zeros_like, model.variables)
    variables.get("kernel_head", variables["params"]["head"])["bias"][0] = 1e4
    variables.get("kernel_head", {})["scale"] = np.float32(1)
    variables = sharding.replicate(variables)
    logits, features = dataclasses.replace(model, variables=variables)(IMAGES)
    assert not features.any()
    assert (special.softmax(logits, -1)[:, 0] == 1).all()
    pick(method, variables=variables)


@pytest.mark.parametrize("name", [slow_with_helper_nets(x, x) for x in FOR_ANY_MODEL])
@pytest.mark.parametrize("classes", [2, 1000])
def test_a_users_model_with_impossible_classes(name, classes):
    def certain(images):
        hot = np.asarray(images)[:, 0, 0, :1] % 2 == np.arange(classes)
        return np.where(hot, 0, -np.inf), np.zeros((len(images), 8))

    known = {"labeled": IMAGES[:4], "labels": [0, 1, 1, 0], "steps": 2}
    assert (
        len(set(campal_jax.select(KEY, certain, IMAGES, 7, strategy=name, **known, **AUGMENT))) == 7
    )


@pytest.mark.parametrize("name", sorted(set(SELECTORS) - set(FOR_ANY_MODEL)))
def test_a_finished_model_cannot_serve_a_method_that_changes_training(name):
    with pytest.raises(UserError, match="changes how the model is trained"):
        campal_jax.select(KEY, trained(), IMAGES, 3, strategy=name)


def test_no_labeled_images(method):
    pick(method, Pool(IMAGES))


def test_takes_all_that_is_left_and_never_padding(method):
    _, query = method._replace(selector=Shortlist(method.selector, 20)).cycle(POOL, 500)
    assert sorted(query.indices) == list(range(10, 101))
    assert pick(method, Pool(IMAGES).reveal(np.arange(100), LABELS[:100]), k=1) == [100]


def test_nothing_compiles_after_the_first_cycle(method):
    _, query = method.cycle(POOL, 5)
    added = np.union1d(np.arange(10, 94), query.indices)
    with compilations() as compiled:
        method.cycle(POOL.reveal(added, LABELS[added]), 5, query.state, keys.derive(KEY, 1))
    assert not compiled


def test_never_queries_from_a_broken_model(method):
    broken = jax.tree.map(lambda x: x * np.nan, fitted(method).model.variables)
    try:
        picks = pick(method, variables=broken)
    except UserError as error:
        assert "NaN" in str(error)  # noqa: PT017
    else:
        assert isinstance(method.selector, Random | TypiClust)  # They never ask the model.
        assert picks == pick(method)


AUGMENT = dataclasses.asdict(tiny_settings({"augment.unlabeled_strengths": 2}).augment)


def outputs_of_views(images, pool_name):
    augmenter = Augmenter.from_settings(tiny_settings().augment)
    views = PoolViews(keys.derive(KEY, pool_name), augmenter, images, np.arange(len(images)))
    rendered = views.render(Requests.grid(np.arange(len(images))[:, None], np.arange(4), 2))
    return (x.reshape(len(images), 4, -1) for x in trained()(rendered))


@pytest.mark.parametrize("aggregation", ["min", "max", "sum", "density"])
def test_a_score_ranks_by_the_aggregate_of_all_views(aggregation):
    logits, features = outputs_of_views(IMAGES, "unlabeled")
    entropies = special.entr(special.softmax(np.float64(logits), axis=-1)).sum(-1)
    unit = features / np.linalg.norm(features, axis=-1, keepdims=True)
    weights = np.exp(-np.linalg.norm(unit - unit[:, :1], axis=-1) / 2)
    values = (weights * entropies).mean(1) if aggregation == "density" else None
    values = getattr(entropies, aggregation)(1) if values is None else values
    picks = campal_jax.select(
        KEY, trained(), IMAGES, 9, strategy="entropy", aggregation=aggregation, **AUGMENT
    )
    assert picks.tolist() == np.argsort(-values)[:9].tolist()


def test_core_set_starts_from_the_views_of_the_labeled_images():
    _, features = outputs_of_views(IMAGES, "unlabeled")
    _, centers = outputs_of_views(DATA["x_test"], "labeled")
    picks = campal_jax.select(
        KEY, trained(), IMAGES, 9, labeled=DATA["x_test"], strategy="coreset", **AUGMENT
    )
    assert picks.tolist() == brute_force.k_center(features, centers, 9, "chamfer")


def first_class(logits):
    return logits[..., 0]


def test_a_users_score_is_named_by_its_module():
    name = f"{__name__}:first_class"
    picks = campal_jax.select(
        KEY, trained(), jnp.asarray(IMAGES), 4, strategy=name, aggregation="min", **AUGMENT
    )
    logits, _ = outputs_of_views(IMAGES, "unlabeled")
    assert picks.tolist() == np.argsort(-logits[..., 0].min(1))[:4].tolist()


def test_select_takes_what_there_is():
    assert len(campal_jax.select(KEY, trained(), IMAGES[:0], 5, **AUGMENT)) == 0
    assert sorted(campal_jax.select(KEY, trained(), IMAGES[:3], 5, **AUGMENT)) == [0, 1, 2]


def test_a_model_of_the_wrong_form_is_named():
    with pytest.raises(UserError, match="must return logits"):
        campal_jax.select(KEY, lambda images: np.zeros(len(images)), IMAGES, 3, **AUGMENT)


class TwoLayers(Backbone):
    def make_stages(self):
        return [Perceptron(), Perceptron()]


class Perceptron(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        return nn.relu(nn.Dense(6)(x))


def darken(image, draws):
    return image // 2


def test_a_users_backbone_and_operator_are_named_by_their_module():
    names = {"model.name": f"{__name__}:TwoLayers", "augment.operators": f"{__name__}:darken"}
    fixed = {"augment.labeled_strengths": 1, "augment.unlabeled_strengths": 2}
    fit, query = Method.tiny(names | fixed).cycle(POOL, 4)
    assert fit.model(IMAGES).features.shape == (101, 6)
    views = query.views.render(Requests.grid(np.arange(4), 1, query.search.strength))
    np.testing.assert_array_equal(views, IMAGES[POOL.unlabeled[:4]] // 4)


@pytest.mark.parametrize("name", sorted(set(SELECTORS) - set(FOR_ANY_MODEL)))
@pytest.mark.slow
def test_methods_that_change_training_take_another_backbone_loss_and_two_classes(name):
    changes = {"model.name": f"{__name__}:TwoLayers", "train.loss": "consistency"}
    changes |= {"strategy.name": name, "train.batch_size": 3, "augment.labeled_strengths": 1}
    method = Method.tiny(changes | {"train.steps": 4}, 2)
    pool = dataclasses.replace(POOL, labels=POOL.labels % 2)
    _, query = method.cycle(pool, 4)
    fit = method.learner.fit(
        KEY, pool.reveal(query.indices, LABELS[query.indices] % 2), query.state
    )
    assert np.isfinite(fit.model(IMAGES).logits).all()
