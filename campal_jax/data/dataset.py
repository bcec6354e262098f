"""A checked data set in memory."""

import dataclasses
import functools
import hashlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from campal_jax.data.labels import as_labels, encode
from campal_jax.data.pictures import Scale, resize
from campal_jax.errors import UserError
from campal_jax.runtime.arrays import are_embeddings, as_embeddings, as_images
from campal_jax.types import Indices

ARRAYS = ("x_train", "y_train", "x_test", "y_test")


@dataclasses.dataclass(frozen=True)
class Dataset:
    """uint8 `[N, H, W, C]` images or float32 `[N, D]` embeddings, and labels into `class_names`."""

    x_train: np.ndarray
    y_train: Indices
    x_test: np.ndarray
    y_test: Indices
    class_names: tuple[str, ...]
    notes: tuple[str, ...] = ()  # What the user should hear about how it was read.
    scale: Scale = dataclasses.field(default_factory=dict)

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
        checked: Any = as_embeddings if are_embeddings(x_train) else as_images
        x_train = np.ascontiguousarray(checked(x_train, "x_train"))
        x_test = np.ascontiguousarray(checked(x_test, "x_test"))
        if x_train.shape[1:] != x_test.shape[1:]:
            raise UserError(
                f"x_train has images of {list(x_train.shape[1:])} but x_test of "
                f"{list(x_test.shape[1:])}. Give both one size."
            )
        splits = as_labels(y_train, len(x_train), "train"), as_labels(y_test, len(x_test), "test")
        labels, names = encode(np.concatenate(splits), class_names)
        train, test = np.split(labels, [len(x_train)])
        if len(names) < 2:
            raise UserError("y_train and y_test hold one class only; a classifier needs two.")
        if not np.isin(test, train).any():
            raise UserError("y_train and y_test share no class. Label both in the same way.")
        return cls(x_train, train, x_test, test, names)

    def noting(self, *notes: str) -> "Dataset":
        """The data set with more notes."""
        return dataclasses.replace(self, notes=(*self.notes, *notes))

    def resized(self, size: int) -> "Dataset":
        """The data set with each image scaled and centre-cropped to a square of this side."""
        if self.x_train.ndim == 2:
            raise UserError("data.image_size cannot scale embeddings. Set it to 0.")
        if self.x_train.shape[1:3] == (size, size):
            return self
        x_train, x_test = (
            np.stack([resize(image, size) for image in split])
            for split in (self.x_train, self.x_test)
        )
        return dataclasses.replace(self, x_train=x_train, x_test=x_test)

    def holding_out(self, count: int) -> "Dataset":
        """Scores on the last `count` training images, so that tuning never sees the test set."""
        if count >= len(self.x_train):
            raise UserError(f"data.holdout must be below the {len(self.x_train)} training images.")
        (x_train, x_test), (y_train, y_test) = (
            np.split(array, [-count]) for array in (self.x_train, self.y_train)
        )
        return dataclasses.replace(
            self, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test
        )

    def long_tailed(self, ratio: float) -> "Dataset":
        """Drops training images until the classes shrink exponentially, by `ratio` in all.

        It is the long tail of Cui et al. (2019). The largest class stays whole, each keeps its
        first images and at least one, and the test set is unchanged.
        """
        counts = np.bincount(self.y_train)
        classes = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        sizes = np.maximum(np.round(counts.max() / np.geomspace(1, ratio, len(classes))), 1)
        parts = (
            np.flatnonzero(self.y_train == c)[: int(n)] for c, n in zip(classes, sizes, strict=True)
        )
        kept = np.sort(np.concatenate(list(parts)))
        return dataclasses.replace(self, x_train=self.x_train[kept], y_train=self.y_train[kept])

    @functools.cached_property
    def _copies_of_test(self) -> Indices:
        test = {hash(image.tobytes()) for image in self.x_test}
        return np.flatnonzero([hash(image.tobytes()) in test for image in self.x_train])

    @property
    def withheld(self) -> Indices:
        """The training images that are test images too. They keep their indices, outside the pool.

        Where that is most of them, the user evidently means to score on the training set.
        """
        copies = self._copies_of_test
        return copies if len(copies) <= len(self.x_train) / 2 else copies[:0]

    def all_notes(self) -> list[str]:
        """How it was read, and whatever limits the meaning of an accuracy on it."""
        found = []
        if len(copies := self._copies_of_test):
            listed = ", ".join(map(str, copies[:20])) + (", ..." if len(copies) > 20 else "")
            found.append(
                f"{len(copies):,} training images are identical to test images: {listed}. "
                + ("They are left out." if len(self.withheld) else "That inflates the accuracy.")
            )
        present = np.union1d(self.y_train, self.y_test)
        for lacking, kind in ((self.y_train, "training"), (self.y_test, "test")):
            if names := [self.class_names[number] for number in np.setdiff1d(present, lacking)]:
                found.append(
                    f"{len(names):,} classes have no {kind} image: {', '.join(names[:20])}."
                )
        return [*found, *self.notes]

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the content, which is the same whatever source or form it came from."""
        digest = hashlib.sha256()
        for name in ARRAYS:
            array = getattr(self, name)
            digest.update(repr(array.shape).encode())
            digest.update(array.data)
        return digest.hexdigest()
