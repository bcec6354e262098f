"""A checked data set in memory."""

import dataclasses
import functools
import hashlib
import zipfile
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from campal_jax.arrays import as_images
from campal_jax.errors import UserError
from campal_jax.types import Indices

ARRAYS = ("x_train", "y_train", "x_test", "y_test")


@dataclasses.dataclass(frozen=True)
class Dataset:
    """uint8 `[N, H, W, C]` images, and labels that index `class_names`."""

    x_train: np.ndarray
    y_train: Indices
    x_test: np.ndarray
    y_test: Indices
    class_names: tuple[str, ...]
    notes: tuple[str, ...] = ()  # What the user should hear about how it was read.

    @classmethod
    def from_arrays(
        cls,
        x_train: np.ndarray,
        y_train: ArrayLike,
        x_test: np.ndarray,
        y_test: ArrayLike,
        class_names: ArrayLike | None = None,
    ) -> "Dataset":
        """Checks arrays as users have them. Labels may be any whole numbers, or strings."""
        x_train = np.ascontiguousarray(as_images(x_train, "x_train"))
        x_test = np.ascontiguousarray(as_images(x_test, "x_test"))
        if x_train.shape[1:] != x_test.shape[1:]:
            raise UserError(
                f"x_train has images of {list(x_train.shape[1:])} but x_test of "
                f"{list(x_test.shape[1:])}. Give both one size."
            )
        splits = _labels(y_train, len(x_train), "train"), _labels(y_test, len(x_test), "test")
        labels, names = _encode(np.concatenate(splits), class_names)
        train, test = np.split(labels, [len(x_train)])
        if len(names) < 2:
            raise UserError("y_train and y_test hold one class only; a classifier needs two.")
        if not np.isin(test, train).any():
            raise UserError("y_train and y_test share no class. Label both in the same way.")
        return cls(x_train, train, x_test, test, names)

    def holding_out(self, count: int) -> "Dataset":
        """Scores on the last `count` training images, so that tuning never sees the test set."""
        if count >= len(self.x_train):
            raise UserError(f"data.holdout must be below the {len(self.x_train)} training images.")
        images, labels = np.split(self.x_train, [-count]), np.split(self.y_train, [-count])
        return Dataset(images[0], labels[0], images[1], labels[1], self.class_names, self.notes)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the content, which is the same whatever source or form it came from."""
        digest = hashlib.sha256()
        for name in ARRAYS:
            array = getattr(self, name)
            digest.update(repr(array.shape).encode())
            digest.update(array.data)
        return digest.hexdigest()


def _labels(values: ArrayLike, count: int, split: str) -> np.ndarray:
    labels = np.asarray(values)
    if not count:
        raise UserError(f"x_{split} holds no images.")
    if labels.shape not in ((count,), (count, 1)):
        raise UserError(
            f"y_{split} must hold one label for each of the {count} images of x_{split}, "
            f"but is shaped {list(labels.shape)}."
        )
    if labels.dtype.kind in "SU":
        return _text(labels)
    if not np.isfinite(labels).all() or (labels != np.floor(labels)).any():
        raise UserError(f"y_{split} has NaN or fractions. Labels are whole numbers or strings.")
    return labels.ravel().astype(np.int64)


def _text(values: np.ndarray) -> np.ndarray:
    text = np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values.astype(str)
    return np.char.strip(text).ravel()


def _encode(labels: np.ndarray, class_names: ArrayLike | None) -> tuple[Indices, tuple[str, ...]]:
    """Numbers the classes from 0, and finds each one's name."""
    values, codes = np.unique(labels, return_inverse=True)
    if class_names is None or labels.dtype.kind == "U":
        return codes.astype(np.int32), tuple(map(str, values))
    names = tuple(map(str, _text(np.asarray(class_names))))
    if values[0] >= 0 and values[-1] < len(names):
        return labels.astype(np.int32), names
    if len(values) == len(names):
        return codes.astype(np.int32), names
    raise UserError(
        f"class_names has {len(names)} names, but the labels take {len(values)} values from "
        f"{values[0]} to {values[-1]}. Give one name for each."
    )


def read_npz(path: Path) -> Dataset:
    """Reads `x_train`, `y_train`, `x_test`, `y_test` and, if it is there, `class_names`."""
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path} is not a whole .npz file. Save it again with numpy.savez.")
    arrays = {}
    with np.load(path) as file:
        if missing := [name for name in ARRAYS if name not in file]:
            raise UserError(
                f"{path} lacks {', '.join(missing)}. It holds: {', '.join(file) or 'nothing'}."
            )
        for name in filter(file.__contains__, (*ARRAYS, "class_names")):
            try:
                arrays[name] = file[name]
            except (ValueError, zipfile.BadZipFile, zlib.error) as error:
                raise UserError(
                    f"Cannot read {name} in {path}: {error}. Save it again as an array of "
                    "numbers, or of strings with .astype(str)."
                ) from error
    return Dataset.from_arrays(**arrays)
