"""The operators of Table 5, as deterministic functions of one uint8 `[H, W, C]` image.

They follow Pillow, whose results the tests compare them with. C is 1 or 3.
"""

from typing import Any

import dm_pix as pix
import jax
import jax.numpy as jnp
from chex import Numeric
from jaxtyping import Float

from campal_jax.types import Image

Unit = Float[jax.Array, "H W C"]
_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def _to_unit(image: Image) -> Unit:
    return image.astype(jnp.float32) * (1 / 255)


def _to_bytes(unit: Unit) -> Image:
    # Pillow truncates. The small offset keeps a whole level from falling to the one below.
    return jnp.clip(unit * 255 + 1e-3, 0, 255).astype(jnp.uint8)


def _grey(unit: Unit) -> Unit:
    if unit.shape[-1] == 1:
        return unit
    with jax.default_matmul_precision("highest"):
        return jnp.round(pix.rgb_to_grayscale(unit) * 255) * (1 / 255)


def _enhance(unit: Unit, dull: Unit, factor: Numeric) -> Image:
    return _to_bytes(dull + factor * (unit - dull))


@jax.jit
def identity(image: Image) -> Image:
    """Returns the image as it is."""
    return image


@jax.jit
def auto_contrast(image: Image) -> Image:
    """Stretches each channel to span 0 to 255."""
    height, width, channels = image.shape
    # Whole rows at a time, because a last axis of three does not vectorise.
    rows = image.reshape(height, -1)
    low, high = (
        jnp.tile(reduce(reduce(rows, 0).reshape(width, channels), 0), width).astype(jnp.float32)
        for reduce in (jnp.min, jnp.max)
    )
    low, span = jnp.where(high > low, low, 0), jnp.where(high > low, high - low, 255)
    return _to_bytes((rows - low) * (1 / span)).reshape(image.shape)


@jax.jit
def brightness(image: Image, factor: Numeric) -> Image:
    """Multiplies every value by `factor`."""
    unit = _to_unit(image)
    return _to_bytes(pix.adjust_brightness(unit, (factor - 1) * unit))


@jax.jit
def color(image: Image, factor: Numeric) -> Image:
    """Scales each pixel's distance from its own grey by `factor`."""
    unit = _to_unit(image)
    return _enhance(unit, _grey(unit), factor)


@jax.jit
def contrast(image: Image, factor: Numeric) -> Image:
    """Scales each pixel's distance from the image's mean grey by `factor`."""
    height, width, channels = image.shape
    sums = image.reshape(height, -1).sum(0, jnp.int32).reshape(1, width, channels)
    means = (sums / (255 * height)).mean(1, keepdims=True)
    return _enhance(_to_unit(image), _grey(means), factor)


@jax.jit
def cutout(image: Image, ratio: Numeric, centre: Float[jax.Array, "2"], fill: int = 0) -> Image:
    """Fills a box with `ratio` of each side, around `centre` (row, column; each 0 to 1)."""

    def covered(axis: int) -> jax.Array:
        size = image.shape[axis]
        length = jnp.maximum(jnp.round(ratio * size), 1)
        start = jnp.floor(centre[axis] * size) - length // 2
        return (jnp.arange(size) >= start) & (jnp.arange(size) < start + length)

    return jnp.where(covered(0)[:, None, None] & covered(1)[:, None], jnp.uint8(fill), image)


@jax.jit
def equalize(image: Image) -> Image:
    """Flattens each channel's histogram."""
    return jnp.stack([_equalize_channel(x) for x in jnp.unstack(image, axis=-1)], -1)


def _equalize_channel(levels: jax.Array) -> jax.Array:
    counts = jnp.zeros(256, jnp.int32).at[levels.ravel()].add(1, **_IN_BOUNDS)
    darker = jnp.cumsum(counts) - counts
    # The brightest level present is left out of the step, so that it lands on 255.
    step = jnp.max(jnp.where(counts > 0, darker, 0)) // 255
    table = jnp.where(step > 0, (darker + step // 2) // jnp.maximum(step, 1), jnp.arange(256))
    # XLA would redo the division for every pixel. It does not fuse through a running sum.
    table = jnp.cumsum(jnp.diff(jnp.minimum(table, 255), prepend=0)).astype(jnp.uint8)
    return table.at[levels].get(**_IN_BOUNDS)


@jax.jit
def invert(image: Image) -> Image:
    """Turns every value x into 255 - x."""
    return solarize(image, 0)


@jax.jit
def posterize(image: Image, bits: Numeric) -> Image:
    """Keeps the highest `int(bits)` bits of every value."""
    dropped = 8 - jnp.asarray(bits).astype(jnp.uint8)
    return image >> dropped << dropped


@jax.jit
def sharpness(image: Image, factor: Numeric) -> Image:
    """Scales each pixel's distance from its smoothed value by `factor`. The border stays."""
    height, width, _ = image.shape
    if min(height, width) < 3:
        return image
    levels = jnp.pad(image, ((1, 1), (1, 1), (0, 0))).astype(jnp.float32)
    box = sum(levels[y : y + height, x : x + width] for y in range(3) for x in range(3))
    smooth = jnp.round((box + 4 * image.astype(jnp.float32)) * (1 / 13)) * (1 / 255)
    inner = jnp.pad(jnp.ones((height - 2, width - 2, 1), bool), ((1, 1), (1, 1), (0, 0)))
    return jnp.where(inner, _enhance(_to_unit(image), smooth, factor), image)


@jax.jit
def solarize(image: Image, threshold: Numeric) -> Image:
    """Inverts the values at or above `threshold` (0 to 256)."""
    # Half a level lower, so that rounding cannot move a value across the threshold.
    return _to_bytes(pix.solarize(_to_unit(image), (jnp.ceil(threshold) - 0.5) / 255))


@jax.jit
def solarize_add(image: Image, addition: Numeric) -> Image:
    """Adds `addition` levels, clips, and inverts the values at or above 128."""
    return solarize(_to_bytes(pix.adjust_brightness(_to_unit(image), addition / 255)), 128)


def _packed(image: Image) -> jax.Array:
    """One number for each pixel, so that moving it costs one channel's time."""
    first, *rest = (
        image[..., c : c + 1].astype(jnp.int32) << 8 * c for c in range(image.shape[-1])
    )
    return sum(rest, first)


def _unpacked(pixels: jax.Array, channels: int) -> Image:
    return jnp.concatenate([(pixels >> 8 * c).astype(jnp.uint8) for c in range(channels)], -1)


def _shift(image: jax.Array, axis: int, pixels: Numeric) -> jax.Array:
    # With nearest sampling a shift is a crop, which is ten times cheaper than a warp.
    size = image.shape[axis]
    padded = pix.pad_to_size(image, *(3 * size if a == axis else image.shape[a] for a in (0, 1)))
    start = jnp.floor(size + pixels + 0.5).astype(jnp.int32)
    return jax.lax.dynamic_slice_in_dim(padded, start, size, axis, allow_negative_indices=False)


def _shear_rows(image: jax.Array, slope: Numeric) -> jax.Array:
    shifts = slope * (jnp.arange(len(image)) + 0.5)
    return jax.vmap(lambda row, pixels: _shift(row[None], 1, pixels)[0])(image, shifts)


@jax.jit
def rotate(image: Image, degrees: Numeric) -> Image:
    """Rotates anticlockwise about the centre."""
    # Fused with the gather, packing and unpacking would not be vectorised.
    pixels, angle = jax.lax.optimization_barrier(_packed(image)), jnp.deg2rad(degrees)
    with jax.default_matmul_precision("highest"):
        pixels = pix.rotate(pixels, angle, order=0, mode="constant")  # type: ignore[arg-type]
    return _unpacked(jax.lax.optimization_barrier(pixels), image.shape[-1])


@jax.jit
def shear_x(image: Image, slope: Numeric) -> Image:
    """Moves each row left by `slope` pixels for each pixel that it lies below the top."""
    return _shear_rows(image, slope)


@jax.jit
def shear_y(image: Image, slope: Numeric) -> Image:
    """Moves each column up by `slope` pixels for each pixel that it lies from the left."""
    columns = _shear_rows(_packed(image).swapaxes(0, 1), slope)
    return _unpacked(columns.swapaxes(0, 1), image.shape[-1])


@jax.jit
def translate_x(image: Image, ratio: Numeric) -> Image:
    """Moves the picture left by `ratio` of its width."""
    return _shift(image, 1, ratio * image.shape[1])


@jax.jit
def translate_y(image: Image, ratio: Numeric) -> Image:
    """Moves the picture up by `ratio` of its height."""
    return _shift(image, 0, ratio * image.shape[0])


@jax.jit
def mixup(image: Image, other: Image, weight: Numeric) -> Image:
    """Blends two images; `image` has the share `weight`."""
    return jnp.round(weight * image + (1.0 - weight) * other).astype(jnp.uint8)
