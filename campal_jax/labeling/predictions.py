"""A model's labels for image files."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from campal_jax.augment.views import Augmenter, PoolViews
from campal_jax.data.folder import in_threads
from campal_jax.data.pictures import open_picture, square
from campal_jax.errors import UserError
from campal_jax.files import PathLike, as_path
from campal_jax.learn.classifier import Classifier
from campal_jax.learn.scan import Scanner
from campal_jax.types import Images, Indices, Outputs


class Prediction(NamedTuple):
    """An image's label, and the probability that the model gives it."""

    path: str
    label: str
    confidence: float


def scanner(model: Classifier, images: Images, rows: Indices) -> Scanner:
    """`model` on `images[rows]`."""
    return Scanner(model, PoolViews(jax.random.key(0), Augmenter(), images, rows))


@jax.jit
def likeliest(outputs: Outputs) -> tuple[jax.Array, jax.Array]:
    """Each image's likeliest class, and its probability."""
    p = jax.nn.softmax(outputs.logits)
    return p.argmax(-1), p.max(-1)


def predict_images(model: Classifier, images: Images, paths: Sequence[str]) -> list[Prediction]:
    """A prediction for each of `images`, under its path."""
    if not paths:
        return []
    classes, confidences = scanner(model, images, np.arange(len(paths))).originals(likeliest)
    return [
        Prediction(path, model.class_names[number], round(float(confidence), 4))
        for path, number, confidence in zip(paths, classes, confidences, strict=True)
    ]


def predict_files(model: Classifier, paths: Sequence[PathLike]) -> list[Prediction]:
    """Decodes, crops and scales each file as the model's training did, and classifies it."""
    height, width, channels = model.image_shape

    def load(path: PathLike) -> np.ndarray:
        try:
            picture = open_picture(as_path(path), max(height, width))
        except OSError as error:
            raise UserError(f"Cannot read the image {path}: {error}") from error
        return np.atleast_3d(
            square(picture.convert("L") if channels == 1 else picture, height, width)
        )

    parts = (paths[start : start + 512] for start in range(0, len(paths), 512))
    return [
        prediction
        for part in parts
        for prediction in predict_images(
            model, np.stack([*in_threads(load, part)]), [*map(str, part)]
        )
    ]
