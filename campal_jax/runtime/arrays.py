"""Brings the arrays that users pass into the one form that the package works on."""

import numbers

import jax
import numpy as np

from campal_jax.errors import UserError
from campal_jax.types import Array, Images


def as_array(values: Array) -> Array:
    """Leaves JAX arrays on their device, and makes a NumPy array of anything else."""
    return values if isinstance(values, jax.Array) else np.asarray(values)


def as_images(images: Array, name: str = "images") -> Images:
    """Returns `images` as uint8 `[N, H, W, C]` with 1 or 3 channels.

    The channel axis may be missing. Floats lie in [0, 1], or are whole numbers up to 255.
    """
    images = as_array(images)
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim != 4 or images.shape[-1] not in (1, 3) or 0 in images.shape[1:]:
        raise UserError(
            f"{name} must be shaped [N, H, W] or [N, H, W, C] with 1 or 3 channels, "
            f"but is {list(images.shape)}. Move the channels last, and drop any alpha channel. "
            "Embeddings [N, D] must be floats."
        )
    return images if images.dtype == np.uint8 else _to_bytes(np.asarray(images), name)


def _to_bytes(images: np.ndarray, name: str) -> np.ndarray:
    if not jax.numpy.isdtype(images.dtype, ("bool", "integral", "real floating")):
        raise UserError(f"{name} must hold numbers, but holds {images.dtype}.")
    low, high = (float(images.min()), float(images.max())) if len(images) else (0, 0)
    if not np.isfinite([low, high]).all():
        raise UserError(f"{name} has NaN or infinite pixels. Repair or remove those images.")
    scale = 255 if high <= 1 + 1e-3 and not np.issubdtype(images.dtype, np.integer) else 1
    result = np.empty(images.shape, np.uint8)
    # In slices, because a second float copy of a large pool may not fit in memory.
    for start in range(0, len(images), 256):
        part = images[start : start + 256].astype(np.float32) * scale
        levels = np.rint(part)
        if low * scale < -0.5 or high > 255 or (scale == 1 and (levels != part).any()):
            raise UserError(
                f"{name} has pixels from {low:g} to {high:g}. Give whole numbers from 0 to 255 "
                "or floats from 0 to 1, without normalising them."
            )
        result[start : start + 256] = levels
    return result


def are_embeddings(values: Array) -> bool:
    """Whether `values` are floats `[N, D]`. Whole numbers are more likely flattened images."""
    values = as_array(values)
    return values.ndim == 2 and jax.numpy.isdtype(values.dtype, "real floating")


def as_embeddings(values: Array, name: str = "embeddings") -> np.ndarray:
    """Returns `values` as finite float32 `[N, D]`."""
    rows = np.asarray(values, np.float32)
    if rows.ndim != 2 or not rows.shape[1]:
        raise UserError(f"{name} must be shaped [N, D], but is {list(rows.shape)}.")
    if not np.isfinite(rows).all():
        raise UserError(f"{name} has NaN or infinite values. Repair or remove those rows.")
    return rows


def as_sets(sets: Array, name: str) -> Array:
    """Checks that `sets` is `[N, V, D]`: N samples, each with V views of D numbers."""
    sets = as_array(sets)
    if sets.ndim != 3 or 0 in sets.shape[1:]:
        raise UserError(
            f"{name} must be shaped [samples, views, size], but is {list(sets.shape)}. "
            "Without views, add the axis: x[:, None]."
        )
    return sets


def as_count(value: object, name: str) -> int:
    """Checks that `value` is a whole number, 0 or more."""
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, numbers.Integral) or value < 0:
        raise UserError(f"{name} must be a whole number, 0 or more, but is {value!r}.")
    return int(value)
