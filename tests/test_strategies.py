"""One contract, which every strategy passes with every aggregation, with and without views."""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import campal_jax
from campal_jax import UserError, keys
from campal_jax.augment.views import Augmenter, PoolViews, Requests
from campal_jax.loop.cycle import run_cycle
from campal_jax.models import Backbone
from campal_jax.pool import Pool
from campal_jax.strategies import build_strategy
from campal_jax.strategies.selectors import SELECTORS, build_selector
from tests import brute_force
from tests.support import KEY, compilations, stripes, tiny_settings

DATA = stripes()
IMAGES, LABELS = DATA["x_train"], DATA["y_train"]
POOL = Pool(IMAGES).reveal(np.arange(10), LABELS[:10])
VARIANTS = [
    {"strategy.name": name, "strategy.aggregation": aggregation}
    for name in SELECTORS
    for aggregation in build_selector(name, "auto").aggregations or ["auto"]
] + [
    {"strategy.name": name, "augment.labeled_strengths": 0, "augment.unlabeled_strengths": 0}
    for name in SELECTORS
]


@pytest.fixture(params=VARIANTS, ids=lambda v: "-".join(map(str, v.values())))
def settings(request):
    return tiny_settings(request.param)


@pytest.fixture
def strategy(settings):
    return build_strategy(settings, 3)


@functools.cache
def trained():
    return build_strategy(tiny_settings(), 3).fit(KEY, POOL).model


def pick(strategy, model, pool=POOL, k=7):
    indices = strategy.select(KEY, pool, model, pool.unlabeled, k).indices.tolist()
    assert len(set(indices)) == k
    assert set(indices) <= set(pool.unlabeled)
    return indices


def test_picks_repeat_and_do_not_depend_on_the_inference_batch(strategy):
    model = trained()
    config = dataclasses.replace(model.backbone.config, inference_batch_size=7)
    other = dataclasses.replace(model, backbone=model.backbone.clone(config=config))
    assert pick(strategy, model) == pick(strategy, other)


def test_identical_images(strategy):
    pick(strategy, trained(), dataclasses.replace(POOL, images=IMAGES * 0 + IMAGES[0]))


@pytest.mark.parametrize("classes", [2, 1000])
def test_zero_features_and_one_hot_predictions(strategy, classes):
    def certain(images):
        hot = np.asarray(images)[:, 0, 0, :1] % 2 == np.arange(classes)
        return np.where(hot, 0, -np.inf), np.zeros((len(images), 8))

    pick(strategy, certain)


def test_no_labeled_images(strategy):
    pick(strategy, trained(), Pool(IMAGES))


def test_takes_all_that_is_left_and_never_padding(strategy):
    _, query = run_cycle(KEY, strategy, POOL, 500, 20)
    assert sorted(query.indices) == list(range(10, 101))


def test_nothing_compiles_after_the_first_cycle(strategy):
    run_cycle(KEY, strategy, POOL, 5, 0)
    grown = POOL.reveal(np.arange(10, 98), LABELS[10:98])
    with compilations() as compiled:
        run_cycle(keys.derive(KEY, 1), strategy, grown, 5, 0)
    assert not compiled


def test_never_queries_from_a_broken_model(strategy, settings):
    broken = dataclasses.replace(
        trained(), variables=jax.tree.map(lambda x: x * np.nan, trained().variables)
    )
    if settings.strategy.name == "random":
        assert pick(strategy, broken) == pick(strategy, trained())
    else:
        with pytest.raises(UserError, match="NaN"):
            pick(strategy, broken)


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
    fit, query = run_cycle(KEY, build_strategy(tiny_settings(names | fixed), 3), POOL, 4, 0)
    assert fit.model(IMAGES).features.shape == (101, 6)
    np.testing.assert_array_equal(query.views[:, 1], IMAGES[query.indices] // 4)
