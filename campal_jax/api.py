"""CAMPAL for a model that you trained yourself, given as a function of uint8 images."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from campal_jax.augment.search import Search, search_labeled, search_unlabeled
from campal_jax.augment.views import Augmenter, PoolViews
from campal_jax.config import parsing, schema
from campal_jax.config.controls import PAPER_LEARNERS
from campal_jax.config.recipes import recipe
from campal_jax.errors import UserError
from campal_jax.methods import check_requirements, named_selector
from campal_jax.models.classifier import Classifier
from campal_jax.models.linear import for_embeddings
from campal_jax.models.scan import Scanner
from campal_jax.models.user_model import UserModel
from campal_jax.runtime import keys
from campal_jax.runtime.arrays import are_embeddings, as_array, as_count, as_embeddings, as_images
from campal_jax.selectors.base import Scene, checked_picks
from campal_jax.types import Images, Indices, Key, Predict


def select(
    key: Key,
    model: Predict,
    unlabeled: Images,
    k: int,
    *,
    labeled: Images | None = None,
    labels: ArrayLike | None = None,
    strategy: str = "margin",
    aggregation: str = "auto",
    options: Mapping[str, Any] | None = None,
    steps: int = 400,
    **augment: Any,
) -> Indices:
    """The indices of the `k` images of `unlabeled` to label next, best first.

    `model` maps a batch of uint8 `[B, H, W, C]` images to `(logits, features)`, or to logits
    alone. Coverage, Core-set, CoreGCN, TypiClust and SRAAL look at the images in `labeled`, and
    SRAAL at their `labels`. The nets of CoreGCN and SRAAL train as they would beside a classifier
    of `steps` steps. `augment` takes the keys of a config's `augment` section, such as
    `unlabeled_strengths=2`. `options` are those of the strategy. Float `[N, D]` embeddings may
    stand in for the images; they have no views.
    """
    if strategy in PAPER_LEARNERS:
        raise UserError(
            f"{strategy} changes how the model is trained, so it cannot choose for a finished "
            "one. Use campal_jax.run, with your net as model.name."
        )
    changes = {"strategy.name": strategy, "strategy.aggregation": aggregation, "train.steps": steps}
    settings = recipe(changes=changes | {"strategy.options": options or {}})
    selector, views, lacking = named_selector(settings.strategy), _augment(augment), ["fixed pool"]
    checked: Any = functools.partial(_images_for, model)
    if are_embeddings(unlabeled):
        views = for_embeddings(dataclasses.replace(settings, augment=views)).augment
        checked, lacking = as_embeddings, [*lacking, "images"]
    check_requirements(strategy, selector, lacking)
    unlabeled = checked(unlabeled, "unlabeled")
    labeled = unlabeled[:0] if labeled is None else checked(labeled, "labeled")
    classes = None if labels is None else _classes(labels, len(labeled))
    k = min(as_count(k, "k"), len(unlabeled))
    if not k:
        return np.empty(0, int)
    known, candidates = ((images, np.arange(len(images))) for images in (labeled, unlabeled))
    scanners, search = selector.search_strength(key, views, _checked(model), known, candidates)
    scene = Scene(*scanners, search.strength, classes, settings.train, helpers={})
    picks, _ = selector.choose(keys.derive(key, "select"), scene, k, {})
    return checked_picks(picks, np.arange(len(unlabeled)), k, selector)


def unlabeled_strength(key: Key, model: Predict, images: Images, **augment: Any) -> Search:
    """Eq. 1 on `images`: the chosen strength, and each strength's mean objective."""
    views = _augment(augment)
    return search_unlabeled(key, _scanner(key, model, images, views), views)


def labeled_strength(
    key: Key, model: Predict, images: Images, labels: ArrayLike, **augment: Any
) -> Search:
    """Eq. 2 on `images`, whose `labels` index the logits: the strength and the objectives."""
    if (views := _augment(augment)).search == "repeats":
        raise UserError('labeled_strength is Eq. 2. search="repeats" works in run only.')
    scanner = _scanner(key, model, images, views)
    return search_labeled(key, scanner, _classes(labels, len(images)), views)


def _classes(labels: ArrayLike, count: int) -> Indices:
    classes = np.asarray(labels).ravel()
    if len(classes) != count or (count and (classes.dtype.kind not in "iu" or classes.min() < 0)):
        raise UserError(f"labels must be {count} class numbers from 0, one for each image.")
    return classes


def _augment(values: dict[str, Any]) -> schema.Augment:
    augment = parsing.changed(recipe().augment, values)
    if augment.search == "randaugment":
        raise UserError('search="randaugment" trains probes of the model, so it works in run only.')
    return augment


def _checked(model: Predict) -> Predict:
    return model if isinstance(model, Classifier) else UserModel(model)


def _images_for(model: Predict, images: Images, name: str) -> Images:
    """Views are made of bytes. A model whose user passes floats may well expect those instead."""
    images = as_array(images)
    if not isinstance(model, Classifier) and not np.issubdtype(images.dtype, np.integer):
        raise UserError(
            f"{name} holds {images.dtype}, but the model will be called on uint8 images from 0 to "
            "255, not on floats. Pass uint8 images, such as (255 * x).round().astype('uint8'), and "
            "let the model convert them: lambda x: model(x / 255)."
        )
    return as_images(images, name)


def _scanner(key: Key, model: Predict, images: Images, augment: schema.Augment) -> Scanner:
    images, augmenter = _images_for(model, images, "images"), Augmenter.from_settings(augment)
    if not len(images):
        raise UserError("images is empty, so there is nothing to judge a strength on.")
    views = PoolViews(keys.derive(key, "views"), augmenter, images, np.arange(len(images)))
    return Scanner(_checked(model), views)
