"""Backbones: Flax modules from standardised images to logits and features."""

from campal_jax.models.backbone import Backbone
from campal_jax.models.fast_net import FastNet
from campal_jax.models.resnet import ResNet18
from campal_jax.names import resolve

BACKBONES: dict[str, type[Backbone]] = {"fast_net": FastNet, "resnet18": ResNet18}


def backbone_class(name: str) -> type[Backbone]:
    """The backbone that `model.name` names."""
    return resolve("model.name", name, BACKBONES)
