"""Strategies: how a model is trained, and how the next images are chosen."""

from campal_jax.augment.views import Augmenter
from campal_jax.learn.train import Trainer
from campal_jax.models import backbone_class
from campal_jax.settings import Settings
from campal_jax.strategies.base import Strategy
from campal_jax.strategies.campal import Campal
from campal_jax.strategies.selectors import build_selector


def build_strategy(settings: Settings, num_classes: int) -> Strategy:
    """The strategy that a config names."""
    selector = build_selector(settings.strategy.name, settings.strategy.aggregation)
    backbone = backbone_class(settings.model.name)(num_classes, settings.model)
    return Campal(settings.augment, Trainer(backbone, settings.train), selector)


def check_names(settings: Settings) -> None:
    """Refuses an unknown strategy, aggregation, model or operator. Needs no data."""
    build_strategy(settings, num_classes=2)
    Augmenter.from_settings(settings.augment)
