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
from campal_jax import UserError, keys, parallel
from campal_jax.augment.views import Augmenter, PoolViews, Requests
from campal_jax.loop.cycle import run_cycle
from campal_jax.models import Backbone
from campal_jax.pool import Pool
from campal_jax.strategies import STRATEGIES, build_selector, build_strategy, strategy_type
from campal_jax.strategies.campal import Campal
from campal_jax.strategies.selectors import Random
from tests import brute_force
from tests.support import KEY, compilations, stripes, tiny_settings

DATA = stripes()
IMAGES, LABELS = DATA["x_train"], DATA["y_train"]
POOL = Pool(IMAGES).reveal(np.arange(10), LABELS[:10])
VARIANTS = [
    *(
        {"strategy.name": name, "strategy.aggregation": aggregation}
        for name in STRATEGIES
        for aggregation in build_selector(name, "auto").aggregations or ["auto"]
    ),
    *(
        {"strategy.name": name, "augment.labeled_strengths": 0, "augment.unlabeled_strengths": 0}
        for name in STRATEGIES
    ),
    {"strategy.name": "entropy", "augment.search": "randaugment"},
]
# These need no more of a model than its outputs.
FOR_ANY_MODEL = [name for name in STRATEGIES if strategy_type(name) is Campal]


@pytest.fixture(params=VARIANTS, ids=lambda v: "-".join(map(str, v.values())))
def strategy(request):
    return build_strategy(tiny_settings({"train.steps": 6} | request.param), 3)


@functools.cache
def fitted(strategy):
    return strategy.fit(KEY, POOL, {})


def trained():
    return fitted(build_strategy(tiny_settings(), 3)).model


def pick(strategy, pool=POOL, k=7, **changes_to_model):
    fit = fitted(strategy)
    fit = fit._replace(model=dataclasses.replace(fit.model, **changes_to_model))
    indices = strategy.select(KEY, pool, fit, pool.unlabeled, k).indices.tolist()
    assert len(set(indices)) == k
    assert set(indices) <= set(pool.unlabeled)
    return indices


def test_picks_repeat_and_do_not_depend_on_the_inference_batch(strategy):
    backbone = strategy.trainer.backbone
    config = dataclasses.replace(backbone.config, inference_batch_size=7)
    assert pick(strategy) == pick(strategy, backbone=backbone.clone(config=config))


def test_identical_images(strategy):
    pool = dataclasses.replace(POOL, images=IMAGES * 0 + IMAGES[0])
    assert len(set(run_cycle(KEY, strategy, pool, {}, 7, 0)[1].indices)) == 7


def test_zero_features_and_one_hot_predictions(strategy):
    model = fitted(strategy).model
    variables = jax.tree.map(np.zeros_like, model.variables)
    variables["params"]["head"]["bias"][0] = 1e4
    variables = parallel.replicate(variables)
    logits, features = dataclasses.replace(model, variables=variables)(IMAGES)
    assert not features.any()
    assert (special.softmax(logits, -1)[:, 0] == 1).all()
    pick(strategy, variables=variables)


@pytest.mark.parametrize("name", FOR_ANY_MODEL)
@pytest.mark.parametrize("classes", [2, 1000])
def test_a_users_model_with_impossible_classes(name, classes):
    def certain(images):
        hot = np.asarray(images)[:, 0, 0, :1] % 2 == np.arange(classes)
        return np.where(hot, 0, -np.inf), np.zeros((len(images), 8))

    known = {"labeled": IMAGES[:4], "labels": [0, 1, 1, 0], "steps": 2}
    assert (
        len(set(campal_jax.select(KEY, certain, IMAGES, 7, strategy=name, **known, **AUGMENT))) == 7
    )


@pytest.mark.parametrize("name", sorted(set(STRATEGIES) - set(FOR_ANY_MODEL)))
def test_a_finished_model_cannot_serve_a_method_that_changes_training(name):
    with pytest.raises(UserError, match="changes how the model is trained"):
        campal_jax.select(KEY, trained(), IMAGES, 3, strategy=name)


def test_no_labeled_images(strategy):
    pick(strategy, Pool(IMAGES))


def test_takes_all_that_is_left_and_never_padding(strategy):
    _, query = run_cycle(KEY, strategy, POOL, {}, 500, 20)
    assert sorted(query.indices) == list(range(10, 101))
    assert pick(strategy, Pool(IMAGES).reveal(np.arange(100), LABELS[:100]), k=1) == [100]


def test_nothing_compiles_after_the_first_cycle(strategy):
    _, query = run_cycle(KEY, strategy, POOL, {}, 5, 0)
    added = np.union1d(np.arange(10, 94), query.indices)
    with compilations() as compiled:
        run_cycle(
            keys.derive(KEY, 1), strategy, POOL.reveal(added, LABELS[added]), query.state, 5, 0
        )
    assert not compiled


def test_never_queries_from_a_broken_model(strategy):
    broken = jax.tree.map(lambda x: x * np.nan, fitted(strategy).model.variables)
    try:
        picks = pick(strategy, variables=broken)
    except UserError as error:
        assert "NaN" in str(error)  # noqa: PT017
    else:
        assert isinstance(strategy.selector, Random)
        assert picks == pick(strategy)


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
    fit, query = run_cycle(KEY, build_strategy(tiny_settings(names | fixed), 3), POOL, {}, 4, 0)
    assert fit.model(IMAGES).features.shape == (101, 6)
    np.testing.assert_array_equal(query.views[:, 1], IMAGES[query.indices] // 4)


@pytest.mark.parametrize("name", sorted(set(STRATEGIES) - set(FOR_ANY_MODEL)))
def test_methods_that_change_training_take_another_backbone_loss_and_two_classes(name):
    changes = {"model.name": f"{__name__}:TwoLayers", "train.loss": "consistency"}
    changes |= {"strategy.name": name, "train.batch_size": 3, "augment.labeled_strengths": 1}
    strategy = build_strategy(tiny_settings(changes | {"train.steps": 4}), 2)
    pool = dataclasses.replace(POOL, labels=POOL.labels % 2)
    _, query = run_cycle(KEY, strategy, pool, {}, 4, 0)
    fit = strategy.fit(KEY, pool.reveal(query.indices, LABELS[query.indices] % 2), query.state)
    assert np.isfinite(fit.model(IMAGES).logits).all()
