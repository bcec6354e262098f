"""Strategies: how a model is trained, and how the next images are chosen."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from campal_jax.acquire import scores
from campal_jax.acquire.aggregations import AGGREGATIONS
from campal_jax.acquire.distances import KINDS
from campal_jax.augment.views import Augmenter
from campal_jax.errors import UserError, unknown
from campal_jax.learn.feature_cache import FeatureCache
from campal_jax.learn.frozen import FrozenTrainer
from campal_jax.learn.train import Trainer
from campal_jax.models import backbone_class, is_frozen
from campal_jax.names import resolve
from campal_jax.settings import Settings
from campal_jax.strategies.bald import Bald
from campal_jax.strategies.bgadl import Bgadl
from campal_jax.strategies.cal import Cal
from campal_jax.strategies.campal import Campal
from campal_jax.strategies.core_gcn import CoreGcn
from campal_jax.strategies.coverage import Coverage
from campal_jax.strategies.lada import Lada
from campal_jax.strategies.selectors import Badge, ByScore, CoreSet, Random, Selector
from campal_jax.strategies.sraal import Sraal
from campal_jax.strategies.ta_vaal import TaVaal
from campal_jax.strategies.typiclust import TypiClust

STRATEGIES: dict[str, scores.Score | type[Selector] | type[Campal]] = {
    "random": Random,
    "entropy": scores.entropy,
    "least_confidence": scores.least_confidence,
    "margin": scores.margin,
    "coreset": CoreSet,
    "badge": Badge,
    "bald": Bald,
    "cal": Cal,
    "lada": Lada,
    "bgadl": Bgadl,
    "ta_vaal": TaVaal,
    "sraal": Sraal,
    "core_gcn": CoreGcn,
    "typiclust": TypiClust,
    "coverage": Coverage,
}


def strategy_type(name: str) -> type[Campal]:
    """The class that trains for `name`. Scores and selectors train as CAMPAL does."""
    found = resolve("strategy.name", name, STRATEGIES)
    if not callable(found):
        raise UserError(f"strategy.name {name!r} must be a function or a class, not {found!r}.")
    return found if isinstance(found, type) and issubclass(found, Campal) else Campal


def build_selector(name: str, aggregation: str) -> Selector:
    """The selector for a name that leads to a strategy, a `Selector` class or a score of logits."""
    found: Any = resolve("strategy.name", name, STRATEGIES)
    found = getattr(found, "selector_type", found)
    build: Callable[[str], Selector]
    if hasattr(found, "aggregations"):
        build, valid = found, found.aggregations or (*AGGREGATIONS, *KINDS)
    else:
        build, valid = functools.partial(ByScore, score=found), ByScore.aggregations
    if aggregation not in ("auto", *valid):
        raise unknown(f"strategy.aggregation for {name}:", aggregation, {"auto", *valid})
    return build(valid[0] if aggregation == "auto" else aggregation)


def build_strategy(
    settings: Settings, num_classes: int, cache: FeatureCache | None = None
) -> Campal:
    """The strategy that a config names. `cache` keeps a frozen backbone's features."""
    name, model = settings.strategy.name, settings.model
    kind, selector = strategy_type(name), build_selector(name, settings.strategy.aggregation)
    backbone = backbone_class(model.name)(num_classes, model)
    if is_frozen(model):
        unsmoothed = dataclasses.replace(settings.train, label_smoothing=0)
        trainer = FrozenTrainer(backbone, unsmoothed, kind.objective, cache=cache or FeatureCache())
        return kind(settings.augment, trainer, selector)
    if model.weights:
        raise UserError(
            f"model.weights cannot take effect: {model.name} is trained from scratch. Leave it "
            "empty, or set model.name to dinov2_small or resnet18_imagenet."
        )
    return kind(settings.augment, Trainer(backbone, settings.train), selector)


def check_names(settings: Settings) -> None:
    """Refuses an unknown strategy, aggregation, model or operator. Needs no data."""
    build_strategy(settings, num_classes=2)
    Augmenter.from_settings(settings.augment)
