"""Set distances and picks against a float64 brute force."""

import collections
import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from campal_jax import UserError, badge, k_center, set_distances
from campal_jax.acquire import dense
from campal_jax.acquire.distances import Embeddings, pairwise
from campal_jax.acquire.ranking import top_k, top_k_of_minimum
from tests import brute_force
from tests.support import KEY

every_kind = pytest.mark.parametrize("kind", brute_force.KINDS)
kinds, seeds = st.sampled_from(brute_force.KINDS), st.integers(0, 2**31)


def clustered(seed, count, views=16, size=6):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(count, 1, size)) * rng.uniform(0.5, 3, (count, 1, 1))
    return np.float32(centres + 0.5 * rng.normal(size=(count, views, size)))


def probabilities(seed, count, views=16):
    return np.float32(np.random.default_rng(seed).dirichlet(np.ones(4), (count, views)))


class TestWorkedExample(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_pmap=True)
    def test_the_three_distances(self):
        # From {0, 4} the nearest of {1, 2, 9} lie 1 and 2 away; the other way, 1, 2 and 5.
        a, b = jnp.array([[[0.0], [4.0]]]), jnp.array([[[1.0], [2.0], [9.0]]])
        for kind, expected in {"standard": 1, "chamfer": 35, "hausdorff": 25}.items():
            function = self.variant(lambda x, y, k=kind: pairwise(Embeddings(x), Embeddings(y), k))
            assert function(a, b)[0, 0] == expected


@every_kind
@pytest.mark.parametrize("offset", [0, 1000])
def test_distances_over_several_tiles_and_far_from_the_origin(kind, offset):
    a, b = clustered(0, 150) + offset, clustered(1, 230, views=5) + offset
    expected = brute_force.set_distances(a, b, kind)
    np.testing.assert_allclose(set_distances(a, jnp.asarray(b), kind=kind), expected, 1e-4, 1e-3)


@every_kind
def test_distances_under_jit(kind):
    a, b = clustered(0, 7), clustered(1, 3, views=5)
    ours = jax.jit(set_distances, static_argnames="kind")(a, b, kind=kind)
    np.testing.assert_allclose(ours, brute_force.set_distances(a, b, kind), 1e-4, 1e-3)


@given(kinds, seeds)
def test_distances_are_symmetric_and_ignore_the_order_of_views(kind, seed):
    a, b = clustered(seed, 8), clustered(seed + 1, 8)
    distances = set_distances(a, b, kind=kind)
    assert (distances >= 0).all()
    np.testing.assert_allclose(set_distances(b, a[:, ::-1], kind=kind).T, distances, 1e-4, 1e-3)


@every_kind
def test_factored_gradients_equal_full_ones(kind):
    features, p = clustered(0, 9), probabilities(1, 9)
    full = brute_force.gradients(features, p)
    ours = pairwise(Embeddings(features, p), Embeddings(features, p), kind)
    np.testing.assert_allclose(ours, brute_force.set_distances(full, full, kind), 1e-4, 1e-3)


@every_kind
@pytest.mark.parametrize(("views", "centers"), [(16, 150), (16, 0), (1, 1100)])
def test_k_center_is_exactly_greedy_over_several_blocks(kind, views, centers):
    candidates, known = clustered(2, 301, views), clustered(3, centers, views)
    expected = brute_force.k_center(candidates, known, 70, kind)
    assert k_center(candidates, known, 70, kind=kind).tolist() == expected


@given(kinds, seeds, st.integers(1, 60), st.integers(1, 80), st.integers(0, 70))
def test_k_center_gives_ties_to_the_lower_index(kind, seed, count, centers, k):
    # Few and whole values: many exact ties and duplicates, and no rounding.
    points = np.random.default_rng(seed).integers(0, 2, (count + centers, 16, 6))
    points = np.float32(points * np.random.default_rng(seed).integers(0, 3, (len(points), 1, 6)))
    expected = brute_force.k_center(points[:count], points[count:], k, kind)
    assert k_center(points[:count], points[count:], k, kind=kind).tolist() == expected


@pytest.mark.parametrize(("kind", "centers"), [*zip(brute_force.KINDS, (9, 0, 150), strict=True)])
def test_k_center_is_exactly_greedy_under_jit(kind, centers, monkeypatch):
    monkeypatch.setattr(dense, "_PAIRS_AT_ONCE", 2**18)  # Several blocks, the last not full.
    candidates, known = clustered(2, 101), clustered(3, centers, 5)
    picks = jax.jit(lambda a, b: k_center(a, b, 40, kind=kind))(candidates, known)
    assert picks.tolist() == brute_force.k_center(candidates, known, 40, kind)


@every_kind
def test_badge_makes_the_same_picks_under_jit(kind):
    arguments = KEY, clustered(0, 120), probabilities(0, 120)
    picks = jax.jit(lambda *x: badge(*x, 80, kind=kind))(*arguments)
    assert picks.tolist() == badge(*arguments, 80, kind=kind).tolist()


@every_kind
def test_k_center_covers_a_cluster_at_the_origin(kind):
    candidates = np.concatenate([clustered(0, 40) / 100 + 10, np.zeros((3, 16, 6), np.float32)])
    assert k_center(candidates, candidates[:5], 1, kind=kind).tolist() == [40]
    assert k_center(candidates, candidates[:0], 2, kind=kind)[1] == 40


@every_kind
def test_badge_draws_as_k_means_plus_plus_does(kind):
    features, p = clustered(5, 5) + 2, probabilities(5, 5)
    full = brute_force.gradients(features, p)
    distances = brute_force.set_distances(full, full, kind)
    first = (full[:, 0] ** 2).sum(1).argmax()
    chance = {}
    for second, third in itertools.permutations(set(range(5)) - {first}, 2):
        then = np.minimum(distances[first], distances[second])
        chance[first, second, third] = (
            distances[first, second] / distances[first].sum() * then[third] / then.sum()
        )
    seen = collections.Counter(
        tuple(badge(key, features, p, 3, kind=kind)) for key in jax.random.split(KEY, 600)
    )
    assert set(seen) <= set(chance)
    assert stats.chisquare([seen[c] for c in chance], 600 * np.r_[*chance.values()]).pvalue > 0.01


def test_badge_refreshes_stale_weights_over_several_blocks():
    # Each sample has a twin at distance 0, which only a stale weight could pick.
    features, p = (np.repeat(x, 2, axis=0) for x in (clustered(0, 90), probabilities(0, 90)))
    assert len(set(badge(KEY, features, p, 90, kind="chamfer") // 2)) == 90


def test_badge_draws_uniformly_when_all_weights_are_zero():
    features, p = np.zeros((5, 16, 6), np.float32), probabilities(0, 5)
    seconds = [badge(key, features, p, 2, kind="chamfer")[1] for key in jax.random.split(KEY, 200)]
    assert 0 not in seconds
    assert stats.chisquare(np.bincount(seconds)[1:]).pvalue > 0.01


@given(seeds, st.integers(1, 300), st.integers(1, 6), st.integers(1, 40))
def test_pruned_minimum_equals_the_full_one(seed, size, views, k):
    table = np.random.default_rng(seed).integers(0, 12, (size, views)).astype(float)
    expected = np.argsort(-table.min(1), kind="stable")[:k].tolist()
    assert top_k(table.min(1), k).tolist() == expected
    assert top_k_of_minimum(lambda r, v: table[r, v], size, views, k, 8).tolist() == expected


def test_pruned_minimum_skips_most_views():
    rng = np.random.default_rng(0)
    table, asked = rng.random((5000, 1)) + 0.1 * rng.random((5000, 16)), []

    def score(rows, views):
        asked.extend(rows)
        return table[rows, views]

    top_k_of_minimum(score, 5000, 16, 50, 64)
    assert len(asked) < table.size / 8


SETS, P = clustered(0, 5), probabilities(0, 5)
BROKEN = np.concatenate([SETS[:4], SETS[:1] * np.nan])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: set_distances(SETS, SETS, kind="chamfre"), "Did you mean 'chamfer'"),
        (lambda: set_distances(SETS[:, 0], SETS, kind="chamfer"), "a must be shaped"),
        (lambda: set_distances(SETS, BROKEN, kind="chamfer"), "NaN"),
        (lambda: k_center(SETS, SETS[..., :2], 1, kind="chamfer"), "centers has 2"),
        (lambda: k_center(BROKEN, SETS, 1, kind="standard"), "NaN.* candidates"),
        (lambda: k_center(SETS, BROKEN, 1, kind="standard"), "NaN.* centers"),
        (lambda: k_center(SETS, SETS, -1, kind="chamfer"), "k must be"),
        (lambda: badge(KEY, SETS, P[:4], 1, kind="chamfer"), "same samples"),
        (lambda: badge(KEY, BROKEN, P, 2, kind="chamfer"), "NaN"),
        (lambda: badge(KEY, SETS, np.log(P), 2, kind="chamfer"), "softmax"),
    ],
)
@pytest.mark.parametrize("densely", [False, True])
def test_bad_input_is_named(call, message, densely, monkeypatch):
    monkeypatch.setattr(dense, "suits", lambda *_: densely)
    with pytest.raises(UserError, match=message):
        call()
