"""Picks mean something, whatever form a user's model or selector has."""

import collections

import numpy as np
import pytest
from scipy import special

import campal_jax
from campal_jax import UserError
from campal_jax.acquire import scores
from campal_jax.acquire.k_center import k_center
from campal_jax.acquire.near_duplicates import without_near_duplicates
from tests.support import KEY, run, tiny_config

# Each image is filled with its row number, which the identity's views keep.
IMAGES = np.arange(12, dtype=np.uint8).repeat(64).reshape(12, 8, 8, 1)
VIEWS = {"operators": "identity", "unlabeled_strengths": 1, "single_views": 1, "mixed_views": 0}
Swapped = collections.namedtuple("Swapped", "features logits")


def select(outputs, images=IMAGES, **options):
    def model(batch):
        return outputs(np.float32(batch)[:, 0, 0, :])

    return campal_jax.select(KEY, model, images, 3, **VIEWS | options).tolist()


def pair(gaps):
    return np.hstack([gaps, 0 * gaps])


@pytest.mark.parametrize(
    "outputs",
    [
        lambda rows: rows - 7.2,
        lambda rows: [pair(rows - 7.2), rows],
        lambda rows: {"features": rows, "logits": pair(rows - 7.2)},
        lambda rows: {"logits": pair(rows - 7.2)},
        lambda rows: Swapped(rows, pair(rows - 7.2)),
        lambda rows: pair(rows - 7.2).tolist(),
    ],
)
def test_each_form_of_outputs_gives_the_least_sure_rows(outputs):
    assert select(outputs) == [7, 8, 6]


def test_probabilities_are_not_taken_for_logits():
    # Entropy puts the second first, and that of their softmax the third.
    p = np.array([[0.34, 0.33, 0.33], [0.64, 0.18, 0.18], [0.5, 0.5, 0], *[[1, 0, 0]] * 9])
    assert select(lambda rows: p[np.int32(rows[:, 0])], strategy="entropy") == [0, 1, 2]


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (lambda rows: special.expit(rows - 7.2), "logit or a probability"),
        (lambda rows: {"logits": pair(rows), "embedding": rows}, "the keys"),
        (lambda rows: "cat", "no array of numbers"),
        (lambda rows: (pair(rows),) * 3, "must return logits"),
    ],
)
def test_ambiguous_outputs_are_refused(outputs, message):
    with pytest.raises(UserError, match=message):
        select(outputs)


def test_floats_are_refused_where_a_users_model_would_get_bytes():
    for call in (
        lambda x: select(pair, x),
        lambda x: select(pair, labeled=x),
        lambda x: campal_jax.unlabeled_strength(KEY, pair, x),
        lambda x: campal_jax.labeled_strength(KEY, pair, x, [0] * 12),
    ):
        with pytest.raises(UserError, match=r"float64.*model\(x / 255\)"):
            call(IMAGES / 255)


@pytest.mark.parametrize("name", ["margin", "entropy", "least_confidence"])
@pytest.mark.parametrize("aggregation", ["min", "density", "sum"])
def test_a_saturated_softmax_keeps_its_order(name, aggregation):
    for top in (42, 900):
        picks = select(
            lambda rows, x=top: pair(x - 2 * rows), strategy=name, aggregation=aggregation
        )
        assert picks == [11, 10, 9]


def test_the_logarithms_are_those_of_the_scores():
    logits = np.random.default_rng(0).normal(size=(50, 4)) * np.geomspace(0.1, 12, 50)[:, None]
    p = np.sort(special.softmax(logits, -1))
    rest = p[:, :-1].sum(1)
    exact = {
        scores.entropy: special.entr(p[:, :-1]).sum(1) - p[:, -1] * np.log1p(-rest),
        scores.least_confidence: rest,
        scores.margin: rest + p[:, -2],
    }
    for score, values in exact.items():
        np.testing.assert_allclose(scores.LOGARITHMS[score](logits), np.log(values), atol=1e-4)


class Fixed(campal_jax.Selector):
    rows = ()

    def __call__(self, key, scene, k):
        return self.rows


@pytest.mark.parametrize(
    "rows", [[1, 1, 2], [1, 2], [1, 2, 3, 4], [1, 2, 999], [1, 2, -1], [1.0, 2, 3], None]
)
def test_a_selectors_bad_rows_are_refused_by_its_name(rows, monkeypatch, npz, tmp_path):
    monkeypatch.setattr(Fixed, "rows", rows)
    name = f"{__name__}:Fixed"
    for call in (
        lambda: select(pair, strategy=name),
        lambda: run(tiny_config(npz, {"strategy.name": name, "budget.query": 3}), tmp_path),
    ):
        with pytest.raises(UserError, match="Fixed must return 3 distinct rows"):
            call()


def overall(logits):
    return logits.max(0)


def test_a_score_over_the_wrong_axis_is_refused():
    with pytest.raises(UserError, match="one number for each prediction"):
        select(pair, strategy=f"{__name__}:overall")


def on_circle(*degrees):
    return np.float32([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]).T


def test_a_replacement_is_spread_from_the_rest_of_the_batch():
    # Farthest-first on a line. The second pick is a near-duplicate of the first, by its features.
    places = np.float32([100, 50, 99, 25])[:, None, None]

    def rank(rows, count):
        return rows[k_center(places[rows], np.zeros((1, 1, 1)), count, kind="standard")]

    assert without_near_duplicates(rank, on_circle(0, 1, 90, 180), 2, 0.97).tolist() == [0, 3]


def test_long_bursts_are_passed_over_and_fill_a_batch_only_as_a_last_resort():
    features = on_circle(*np.repeat([0, 90, 180], 100))
    picks = without_near_duplicates(lambda rows, count: rows[:count], features, 5, 0.97)
    assert picks.tolist() == [0, 100, 200, 1, 2]
