"""Labels as users store them, checked and numbered from 0."""

import numpy as np
from numpy.typing import ArrayLike

from campal_jax.data.class_names import is_missing, require_distinct
from campal_jax.errors import UserError
from campal_jax.types import Indices


def as_labels(values: ArrayLike, count: int, split: str) -> np.ndarray:
    """Checks that `values` has a whole number or a string for each of `count` images."""
    labels = np.asarray(values)
    if not count:
        raise UserError(f"x_{split} holds no images.")
    if labels.shape not in ((count,), (count, 1)):
        raise UserError(
            f"y_{split} must hold one label for each of the {count} images of x_{split}, "
            f"but is shaped {list(labels.shape)}."
        )
    if labels.dtype.kind == "O":  # As a pandas column gives them.
        labels = np.array([x if np.isscalar(x) else str(x) for x in labels.ravel()])
    if labels.dtype.kind in "SU":
        return _text(labels)
    if not np.isfinite(labels).all() or (labels != np.floor(labels)).any():
        raise UserError(f"y_{split} has NaN or fractions. Labels are whole numbers or strings.")
    return labels.ravel().astype(np.int64)


def _text(values: np.ndarray) -> np.ndarray:
    text = np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values.astype(str)
    return np.char.strip(text).ravel()


def encode(labels: np.ndarray, class_names: ArrayLike | None) -> tuple[Indices, tuple[str, ...]]:
    """Numbers the classes from 0, and finds each one's name."""
    values, codes = np.unique(labels, return_inverse=True)
    found, codes = tuple(map(str, values)), codes.astype(np.int32)
    if class_names is None:
        require_distinct(found, "y_train or y_test")
        _refuse_placeholders(found)
        return codes, found
    names = tuple(map(str, _text(np.asarray(class_names))))
    if labels.dtype.kind == "U":
        if strays := sorted(set(found) - set(names)):
            raise UserError(f"The label {strays[0]!r} is not among class_names. Correct either.")
        return codes, found
    if values[0] >= 0 and values[-1] < len(names):
        return labels.astype(np.int32), names
    if len(values) == len(names):
        return codes, names
    raise UserError(
        f"class_names has {len(names)} names, but the labels take {len(values)} values from "
        f"{values[0]} to {values[-1]}. Give one name for each."
    )


def _refuse_placeholders(labels: tuple[str, ...]) -> None:
    """Refuses a label that marks an image as unlabeled, such as nan, or -1 beside 0, 1 and 2."""
    suspects = list(filter(is_missing, labels))
    numbers = sorted(int(x) for x in labels if x.removeprefix("-").isdecimal())
    gaps = set(np.diff(numbers))
    # Values at even steps, as -1 and 1, are a scale. So are several negative ones.
    if len(numbers) > 1 and numbers[0] < 0 <= numbers[1] and (len(gaps) > 1 or gaps == {1}):
        suspects.append(str(numbers[0]))
    # -1 in an unsigned array, or the usual code for "no answer", far from all other labels.
    if len(numbers) > 2 and numbers[-1] in (99, 255, 999, 9999, 65535):
        suspects += [str(numbers[-1])] if numbers[-1] > 4 * numbers[-2] else []
    if suspects:
        raise UserError(
            f"y_train or y_test has the label {suspects[0]!r}, which looks like a missing one. An "
            "experiment needs every image's class, so remove those images. If it is a class, add "
            "class_names with a name for each label."
        )
