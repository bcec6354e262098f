"""CAMPAL for a model that you trained yourself, given as a function of uint8 images."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from campal_jax import keys, settings
from campal_jax.arrays import as_count, as_images
from campal_jax.augment.views import Augmenter, PoolViews
from campal_jax.errors import UserError
from campal_jax.learn.scan import Scanner
from campal_jax.learn.strength import Search, search_labeled, search_unlabeled
from campal_jax.strategies.campal import acquire
from campal_jax.strategies.selectors import build_selector
from campal_jax.types import Images, Indices, Key, Predict


def select(
    key: Key,
    model: Predict,
    unlabeled: Images,
    k: int,
    *,
    labeled: Images | None = None,
    strategy: str = settings.Strategy.name,
    aggregation: str = "auto",
    **augment: Any,
) -> Indices:
    """The indices of the `k` images of `unlabeled` to label next, best first.

    `model` maps a batch of uint8 `[B, H, W, C]` images to `(logits, features)`, or to logits
    alone. Core-set starts from the images in `labeled`. `augment` takes the keys of a config's
    `augment` section, such as `unlabeled_strengths=2`.
    """
    selector, views = build_selector(strategy, aggregation), _augment(augment)
    unlabeled = as_images(unlabeled, "unlabeled")
    labeled = unlabeled[:0] if labeled is None else as_images(labeled, "labeled")
    k = min(as_count(k, "k"), len(unlabeled))
    if not k:
        return np.empty(0, int)
    known, candidates = ((images, np.arange(len(images))) for images in (labeled, unlabeled))
    return acquire(key, views, selector, model, known, candidates, k).indices


def unlabeled_strength(key: Key, model: Predict, images: Images, **augment: Any) -> Search:
    """Eq. 1 on `images`: the chosen strength, and each strength's mean objective."""
    views = _augment(augment)
    return search_unlabeled(key, _scanner(key, model, images, views), views)


def labeled_strength(
    key: Key, model: Predict, images: Images, labels: ArrayLike, **augment: Any
) -> Search:
    """Eq. 2 on `images`, whose `labels` index the logits: the strength and the objectives."""
    views = _augment(augment)
    scanner, classes = _scanner(key, model, images, views), np.asarray(labels).ravel()
    if len(classes) != len(images) or classes.dtype.kind not in "iu" or classes.min() < 0:
        raise UserError(f"labels must be {len(images)} class numbers from 0, one for each image.")
    return search_labeled(key, scanner, classes, views)


def _augment(values: dict[str, Any]) -> settings.Augment:
    return settings.changed(settings.Augment(), values)


def _scanner(key: Key, model: Predict, images: Images, augment: settings.Augment) -> Scanner:
    images, augmenter = as_images(images), Augmenter.from_settings(augment)
    if not len(images):
        raise UserError("images is empty, so there is nothing to judge a strength on.")
    return Scanner(
        model, PoolViews(keys.derive(key, "views"), augmenter, images, np.arange(len(images)))
    )
