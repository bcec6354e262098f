"""The default strategy of the CIFAR recipes, and the greedy cover beneath it."""

import jax
import numpy as np
import pytest
from scipy import special

import campal_jax
from campal_jax.acquire.clusters import unit_norm
from campal_jax.acquire.cover import cover
from campal_jax.selectors import coverage
from tests import brute_force
from tests.support import KEY


@pytest.mark.parametrize(("size", "num_centers"), [(40, 0), (700, 3), (4200, 300)])
def test_cover_is_exactly_greedy_over_several_tiles(size, num_centers):
    rng = np.random.default_rng(size)
    candidates, centers, targets = (
        unit_norm(rng.normal(size=(count, 6)).astype(np.float32))
        for count in (size, num_centers, 600)
    )
    arguments = candidates, centers, targets, rng.random(600), 40
    expected = brute_force.cover(*arguments)
    assert cover(*arguments).tolist() == expected
    assert jax.jit(cover, static_argnums=4)(*arguments).tolist() == expected


def test_the_runner_up_tells_a_contest_from_ignorance():
    logits = np.log([[0.45, 0.45, 0.05, 0.05], [0.25, 0.25, 0.25, 0.25], [0.1, 0.7, 0.15, 0.05]])
    np.testing.assert_allclose(campal_jax.scores.runner_up(logits), [0.45, 0.25, 0.15], 1e-5)


# Each group's size, and its probabilities. The first pixel of an image is its place.
GROUPS = {
    "sure": (60, [0.98, 0.01, 0.01]),
    "contested": (30, [0.5, 0.4, 0.1]),
    "also contested": (20, [0.1, 0.4, 0.5]),
    "contested but labeled": (60, [0.4, 0.1, 0.5]),
    "outlier": (1, [0.5, 0.5, 0.0]),
}
GROUP = np.repeat(np.arange(5), [size for size, _ in GROUPS.values()])
IMAGES = np.arange(len(GROUP), dtype=np.uint8).reshape(-1, 1, 1, 1).repeat(8, 1).repeat(10, 2)
LOGITS = special.xlogy(1, [p for _, p in GROUPS.values()])[GROUP]
FEATURES = np.eye(5)[GROUP] + 0.02 * np.random.default_rng(0).normal(size=(len(GROUP), 5))


def picks(k, features=FEATURES, logits=LOGITS, key=KEY):
    def model(images):
        places = np.asarray(images)[:, 0, 0, 0]
        return logits[places], features[places]

    labeled = IMAGES[GROUP == 3][:1]
    return campal_jax.select(key, model, IMAGES, k, labeled=labeled, strategy="coverage")


def test_takes_one_of_each_large_contested_group_that_has_no_label():
    assert [list(GROUPS)[group] for group in GROUP[picks(2)]] == ["contested", "also contested"]


def test_without_a_second_class_it_takes_the_largest_groups():
    assert GROUP[picks(3, logits=LOGITS[:, :1] > 0)].tolist() == [0, 1, 2]


def test_the_offset_and_scale_of_a_feature_do_not_matter():
    assert picks(3, FEATURES * [1, 3, 0.5, 2, 1] + 7).tolist() == picks(3).tolist()


def test_a_sample_stands_for_a_large_pool_but_any_image_may_be_picked(monkeypatch):
    monkeypatch.setattr(coverage, "MOST_TARGETS", 80)
    assert sorted(GROUP[picks(2, key=jax.random.key(1))]) == [1, 2]
    assert sorted(picks(len(GROUP))) == list(range(len(GROUP)))
