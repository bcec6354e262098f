"""Each operator against Pillow."""

import chex
import jax
import numpy as np
import pytest
from PIL import Image

from benchmarks.peers import pillow_views
from campal_jax import get_config, operators
from campal_jax.augment.policy import TABLE_5, WIDE

EXACT = {"cutout", "cutout_abs", "equalize", "identity", "invert", "posterize", "solarize"}


def pictures(shape):
    """Noise, a narrow range, a ramp, and one flat image."""
    rng = np.random.default_rng(1)
    ramp = np.linspace(0, 255, np.prod(shape)).reshape(shape)
    kinds = [rng.integers(0, 256, shape), rng.integers(60, 140, shape), ramp, np.full(shape, 77)]
    return np.uint8(kinds * 2)


def to_pillow(pixels):
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def expected(name, pixels, draws):
    function, low, high = pillow_views.OPERATORS[name]
    magnitude = low + (high - low) * float(draws[0])
    if name.startswith("cutout"):
        fill = 128 if name == "cutout_abs" else 0
        result = pillow_views.cutout(to_pillow(pixels), magnitude, draws[1:], fill)
    else:
        sign = -1 if name in pillow_views.SIGNED and draws[1] < 0.5 else 1
        result = function(to_pillow(pixels), sign * magnitude)
    return np.asarray(result).reshape(pixels.shape)


@pytest.mark.parametrize("shape", [(32, 32, 3), (27, 45, 1)])
@pytest.mark.parametrize("name", TABLE_5)
def test_matches_pillow(name, shape):
    images = pictures(shape)
    draws = np.random.default_rng(2).random((len(images), 3), np.float32)
    ours = np.asarray(jax.jit(jax.vmap(TABLE_5[name]))(images, draws))
    theirs = np.stack([expected(name, *pair) for pair in zip(images, draws, strict=True)])
    chex.assert_trees_all_equal_shapes_and_dtypes(ours, theirs)
    error = np.abs(ours.astype(int) - theirs)
    if name in pillow_views.SIGNED:
        # Pillow's fixed-point coordinates may round a point on a pixel's edge the other way.
        assert (error > 0).mean() < 0.002
    else:
        assert error.max() <= (0 if name in EXACT else 1)


def test_the_table_is_whole():
    assert list(TABLE_5) == list(pillow_views.OPERATORS) == list(WIDE)
    assert tuple(TABLE_5) == get_config("paper:svhn").augment.operators
    assert len(TABLE_5) == 18  # MixUp is the nineteenth.


def test_cutout_covers_its_share_of_each_side():
    image = np.full((40, 20, 1), 9, np.uint8)
    result = np.asarray(operators.cutout(image, 0.1, np.array([0.5, 0.5])))
    assert np.argwhere(result[..., 0] == 0).tolist() == [
        [y, x] for y in range(18, 22) for x in (9, 10)
    ]


class TestVariants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_pmap=True, with_device=True)
    def test_mixup_matches_pillow(self):
        image, other = pictures((9, 7, 3))[:2]
        ours = self.variant(operators.mixup)(image, other, 0.75)
        theirs = Image.blend(to_pillow(other), to_pillow(image), 0.75)
        assert np.abs(np.int32(ours) - np.asarray(theirs)).max() <= 1

    @chex.variants(with_jit=True, without_jit=True, with_pmap=True)
    def test_a_quarter_turn_is_exact(self):
        image = pictures((6, 6, 3))[0]
        np.testing.assert_array_equal(self.variant(operators.rotate)(image, 90.0), np.rot90(image))
