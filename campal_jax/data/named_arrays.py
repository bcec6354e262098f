"""A data set from arrays by name: an `.npz` file, or what a user's function returns."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from campal_jax.data.dataset import ARRAYS, Dataset
from campal_jax.data.layout import TEST_WORDS, TRAIN_WORDS, ranked, words
from campal_jax.errors import UserError

_KINDS = {"x": {"x", "images", "image", "imgs", "data"}, "y": {"y", "labels", "label", "targets"}}


def read_npz(path: Path) -> Dataset:
    """Reads the arrays of an `.npz` file."""
    if not zipfile.is_zipfile(path):
        raise UserError(f"{path} is not a whole .npz file. Save it again with numpy.savez.")
    with np.load(path) as file:
        return read_arrays(file, str(path))


def read_arrays(arrays: Mapping[str, Any], source: str) -> Dataset:
    """Reads `x_train`, `y_train`, `x_test`, `y_test` and, if it is there, `class_names`.

    Other names with the same meaning serve too, such as MedMNIST's `train_images`.
    """
    names = _names(list(arrays), "train", TRAIN_WORDS) | _names(list(arrays), "test", TEST_WORDS)
    if missing := [name for name in ARRAYS if name not in names]:
        raise UserError(
            f"{source} lacks {', '.join(missing)}. It holds: {', '.join(arrays) or 'nothing'}."
        )
    names |= {"class_names": "class_names"} if "class_names" in arrays else {}
    found = {}
    for role, name in names.items():
        try:
            found[role] = arrays[name]
        except (ValueError, zipfile.BadZipFile, zlib.error) as error:
            raise UserError(
                f"Cannot read {name} in {source}: {error}. Save it again as an array of "
                "numbers, or of strings with .astype(str)."
            ) from error
    notes = [f"Read {name} as {role}." for role, name in names.items() if name != role]
    if unused := [name for name in arrays if name not in names.values()]:
        notes.append(f"Left out of {source}: {', '.join(unused)}.")
    return Dataset.from_arrays(**found).noting(*notes)


def _names(present: list[str], split: str, split_words: tuple[str, ...]) -> dict[str, str]:
    """The names of the images and the labels, from the first split word that has both."""
    best = {role: role for role in (f"x_{split}", f"y_{split}") if role in present}
    for word in split_words:
        found = {
            f"{kind}_{split}": name
            for name in reversed(ranked(present, (word,)))
            for kind, synonyms in _KINDS.items()
            if len(words(name)) == 2 and synonyms.intersection(words(name))
        }
        best = max(best, found, key=len)
    return best
