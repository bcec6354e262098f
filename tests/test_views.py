import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from campal_jax import UserError, make_views
from campal_jax.augment.jitter import jitter
from campal_jax.augment.policy import TABLE_5
from campal_jax.augment.stack import draw
from campal_jax.augment.views import Augmenter, PoolViews, Requests
from tests.support import KEY, compilations, stripes

IMAGES = stripes()["x_train"]
# Operator i adds 1 to pixel i, so a view of a black image counts what was applied to it.
COUNTERS = tuple(lambda image, draws, i=i: image.at[0, i].add(1) for i in range(6))
BLACK = np.zeros((300, 1, 6, 1), np.uint8)


def counts(strength):
    views = make_views(KEY, BLACK, strength=strength, num_views=7, operators=COUNTERS)
    return np.int32(views).reshape(-1, 6)


def test_each_view_is_its_drawn_operators_in_order():
    views = make_views(KEY, IMAGES[:5], strength=3, num_views=4)
    chex.assert_shape(views, (5, 4, 8, 10, 3))
    chex.assert_type(views, np.uint8)
    ids, numbers, _ = Requests.grid(np.arange(5)[:, None], 1 + np.arange(4), 0)
    expected = list(IMAGES[ids])
    table = list(TABLE_5.values())
    for depth in range(3):
        steps = zip(expected, *map(np.asarray, draw(KEY, ids, numbers, depth, 18)), strict=True)
        expected = [table[choice](image, draws) for image, choice, draws in steps]
    np.testing.assert_array_equal(views.reshape(20, 8, 10, 3), expected)


def test_strength_is_the_number_of_operators_and_each_adds_one():
    for strength in range(4):
        added = counts(strength + 1) - counts(strength)
        assert (counts(strength).sum(1) == strength).all()
        assert (added >= 0).all()


def test_operators_are_drawn_uniformly_with_replacement():
    assert stats.chisquare(counts(4).sum(0)).pvalue > 0.01
    assert (counts(2).max(1) == 2).mean() == pytest.approx(1 / 6, abs=0.03)


def test_an_operator_runs_only_on_the_images_that_drew_it():
    calls = []

    def spy(image, draws):
        jax.debug.callback(lambda _: calls.append(1), image)
        return image

    make_views(KEY, BLACK[:256], strength=1, num_views=8, operators=(spy, *COUNTERS))
    jax.effects_barrier()
    assert len(calls) == pytest.approx(2048 / 7, rel=0.2)


def test_a_view_does_not_depend_on_its_batch():
    few = make_views(KEY, IMAGES[:3], strength=2, num_views=2)
    many = make_views(KEY, IMAGES, strength=2, num_views=9)
    np.testing.assert_array_equal(few, many[:3, :2])
    assert (few != make_views(jax.random.key(1), IMAGES[:3], strength=2, num_views=2)).any()


def test_other_counts_and_strengths_compile_nothing():
    make_views(KEY, IMAGES, strength=1, num_views=2)
    with compilations() as compiled:
        make_views(KEY, IMAGES[:17], strength=4, num_views=11)
    assert not compiled


def test_works_under_jit_with_one_trace_for_all_strengths():
    @jax.jit
    @chex.assert_max_traces(n=1)
    def views(key, images, strength):
        return make_views(key, images, strength=strength, num_views=7, operators=COUNTERS)

    for strength in (1, 3):
        np.testing.assert_array_equal(views(KEY, BLACK, strength).reshape(-1, 6), counts(strength))


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 5, 3)])
def test_images_smaller_than_any_filter(shape):
    images = np.full((2, *shape), 200, np.uint8)
    chex.assert_shape(make_views(KEY, images, strength=4, num_views=3), (2, 3, *shape))


@pytest.mark.parametrize("form", [jnp.asarray, np.int64, np.float32, lambda x: x / 255])
def test_other_forms_give_the_same_views(form):
    clean = make_views(KEY, IMAGES, strength=2, num_views=2)
    np.testing.assert_array_equal(
        make_views(jax.random.PRNGKey(0), form(IMAGES), strength=2, num_views=2), clean
    )


def test_no_images_give_no_views():
    chex.assert_shape(make_views(KEY, IMAGES[:0], strength=2, num_views=3), (0, 3, 8, 10, 3))


@pytest.mark.parametrize(
    ("images", "strength", "message"),
    [
        (IMAGES.transpose(0, 3, 1, 2), 1, "channels last"),
        (IMAGES / 128 - 1, 1, "without normalising"),
        (IMAGES * 1.5, 1, "without normalising"),
        (IMAGES * np.nan, 1, "images has NaN"),
        (IMAGES, -1, "strength"),
        (IMAGES, 1.5, "strength"),
    ],
)
def test_bad_input_is_named(images, strength, message):
    with pytest.raises(UserError, match=message):
        make_views(KEY, images, strength=strength, num_views=2)


class TestPoolViews:
    levels = np.broadcast_to(np.arange(0, 240, 8, np.uint8)[:, None, None, None], (30, 1, 6, 1))
    members = np.array([20, 3, 7, 11, 29])
    pool = PoolViews(KEY, Augmenter(2, 3, COUNTERS), levels, members)

    def test_the_original_then_single_then_mixed_views(self):
        requests = Requests.grid(np.arange(5)[:, None], np.arange(6), 2)
        views = np.int32(self.pool.render(requests)).reshape(5, 6, 6)
        partners, shares = (x.reshape(5, 6) for x in self.pool.mixing(requests))
        own, other = 8 * self.members[:, None], 8 * self.members[partners]
        assert (views[:, 0] == own).all()
        assert ((views[:, 1:3] - own[..., None]).sum(-1) == 2).all()
        assert (shares == [1, 1, 1, 0.75, 0.75, 0.75]).all()
        assert (views[:, 3:, 0] == 0.75 * own + 0.25 * other[:, 3:]).all()

    def test_partners_are_any_other_member_whatever_the_batch(self):
        requests = Requests.grid(np.array(2), 3 + 6 * np.arange(4000), 1)
        partners, _ = self.pool.mixing(requests)
        times = np.bincount(partners)
        assert times[2] == 0
        assert stats.chisquare(np.delete(times, 2)).pvalue > 0.01
        assert self.pool.mixing(requests.take(np.array([9])))[0] == partners[9]


def test_jitter_shifts_and_flips_each_image_on_its_own():
    image = np.zeros((9, 9, 1), np.uint8)
    image[4, 2] = 255
    moved = jax.vmap(lambda key: jitter(key, image, shift=1, flip=True))(jax.random.split(KEY, 400))
    places = {(y, x) for _, y, x, _ in np.argwhere(moved).tolist()}
    assert places == {(y, x) for y in (3, 4, 5) for x in (1, 2, 3, 5, 6, 7)}
