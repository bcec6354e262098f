"""Each equation against an example worked by hand, and the searches against their definitions."""

import math

import chex
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import campal_jax
from campal_jax import aggregations, scores
from campal_jax.augment.losses import Targets, jensen_shannon, virtual_loss
from campal_jax.augment.policy import TABLE_5
from campal_jax.augment.search import least_entropy
from campal_jax.augment.views import Augmenter, PoolViews, Requests
from campal_jax.runtime import keys
from tests.support import KEY, stripes

LN2 = math.log(2)
variants = chex.variants(with_jit=True, without_jit=True, with_pmap=True)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def logits(*probabilities):
    return jnp.log(jnp.array(probabilities))


class TestWorkedExamples(chex.TestCase):
    @variants
    def test_scores(self):
        rows = logits([0.5, 0.25, 0.25], [0.0, 1.0, 0.0], [0.5, 0.0, 0.5]) + 3
        close(self.variant(scores.entropy)(rows), [1.5 * LN2, 0, LN2])
        close(self.variant(scores.least_confidence)(rows), [0.5, 0, 0.5])
        close(self.variant(scores.margin)(rows), [0.75, 0, 1])

    @variants
    def test_aggregations(self):
        values = jnp.array([0.6, 0.2, 0.9])
        # On the unit circle these lie 0, sqrt(2) and 2 from the first.
        features = jnp.array([[5.0, 0.0], [0.0, 0.1], [-70.0, 0.0]])
        close(self.variant(aggregations.minimum)(values, features), 0.2)
        close(self.variant(aggregations.maximum)(values, features), 0.9)
        close(self.variant(aggregations.total)(values, features), 1.7)
        expected = (0.6 + 0.2 * math.exp(-math.sqrt(2) / 2) + 0.9 / math.e) / 3
        close(self.variant(aggregations.density)(values, features), expected)

    @variants
    def test_equation_1_skips_the_original_and_views_of_another_class(self):
        term = self.variant(least_entropy)
        views = logits([0.99, 0.01], [0.6, 0.4], [0.75, 0.25], [0.001, 0.999])
        close(term(views), 2 * LN2 - 0.75 * math.log(3))
        close(term(logits([0.9, 0.1], [0.4, 0.6], [0.2, 0.8], [0.3, 0.7])), 0)

    @variants
    def test_jensen_shannon(self):
        close(self.variant(jensen_shannon)(logits([1.0, 0.0], [0.0, 1.0])), LN2)
        close(self.variant(jensen_shannon)(logits([0.3, 0.7], [0.3, 0.7])), 0)

    @variants
    def test_equation_2(self):
        views = logits([0.5, 0.5], [1.0, 0.0], [0.5, 0.5], [0.25, 0.75])
        targets = Targets(jnp.zeros(4, int), jnp.array([0, 0, 1, 1]), jnp.array([1, 1, 0.75, 0.75]))
        divergence = (2 * LN2 - 0.75 * math.log(3)) - LN2 / 2
        mixed = (LN2 + (2 * LN2 - 0.25 * math.log(3))) / 2
        loss = self.variant(
            lambda x, y: virtual_loss(x, y, single_views=1, js_weight=2, mix_weight=0.5)
        )
        close(loss(views, targets.dense(2)), LN2 + 2 * divergence + 0.5 * mixed)


DATA = stripes(train=40)
WEIGHTS = np.random.default_rng(0).normal(size=(240, 3)).astype(np.float32) / 500
OPTIONS = {"operators": ("brightness", "cutout"), "single_views": 2, "mixed_views": 1}
OPTIONS["ranges"] = "paper"


def linear(images):
    return np.asarray(images).reshape(len(images), -1) @ WEIGHTS


def predictions(strength):
    """The probabilities of the views that the public searches make, with partners and shares."""
    augmenter = Augmenter(2, 1, (TABLE_5["brightness"], TABLE_5["cutout"]))
    pool = PoolViews(keys.derive(KEY, "views"), augmenter, DATA["x_train"], np.arange(40))
    requests = Requests.grid(np.arange(40)[:, None], np.arange(4), strength)
    p = special.softmax(np.float64(linear(pool.render(requests))), axis=-1)
    return p.reshape(40, 4, 3), pool.mixing(requests)[0].reshape(40, 4)


def test_the_unlabeled_search_maximises_equation_1():
    expected = {}
    for strength in (1, 2, 3, 4):
        expected[strength] = np.mean(
            [
                min((stats.entropy(v) for v in p[1:] if v.argmax() == p[0].argmax()), default=0)
                for p in predictions(strength)[0]
            ]
        )
    search = campal_jax.unlabeled_strength(KEY, linear, DATA["x_train"], **OPTIONS)
    assert search.objectives == pytest.approx(expected, abs=1e-5)
    assert search.strength == max(expected, key=expected.get)


def test_the_labeled_search_minimises_equation_2():
    expected, labels, rows = {}, DATA["y_train"], np.arange(40)
    for strength in (1, 2, 3, 4):
        p, partners = predictions(strength)
        divergence = stats.entropy(p[:, :3].mean(1), axis=-1) - stats.entropy(
            p[:, :3], axis=-1
        ).mean(1)
        own, other = (-np.log(p[rows, 3, y]) for y in (labels, labels[partners[:, 3]]))
        mixed = (1 - strength / 8) * own + strength / 8 * other
        expected[strength] = np.mean(-np.log(p[rows, 0, labels]) + 3 * divergence + 0.5 * mixed)
    search = campal_jax.labeled_strength(
        KEY, linear, DATA["x_train"], labels[:, None], js_weight=3, mix_weight=0.5, **OPTIONS
    )
    assert search.objectives == pytest.approx(expected, abs=1e-5)
    assert search.strength == min(expected, key=expected.get)


def test_ties_go_to_the_smaller_strength():
    def undecided(images):
        return np.zeros((len(images), 2))

    search = campal_jax.unlabeled_strength(
        KEY, undecided, DATA["x_train"], unlabeled_strengths=(4, 2, 3), **OPTIONS
    )
    assert search.strength == 2


@pytest.mark.parametrize("labels", [[0, 1], -DATA["y_train"], DATA["y_train"] + 1])
def test_labels_that_do_not_fit_are_refused(labels):
    with pytest.raises(campal_jax.UserError, match="labels"):
        campal_jax.labeled_strength(KEY, linear, DATA["x_train"], labels, **OPTIONS)
