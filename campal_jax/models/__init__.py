"""Backbones: Flax modules from images to logits and features."""

from campal_jax import settings
from campal_jax.errors import UserError
from campal_jax.models.backbone import Backbone
from campal_jax.models.dinov2 import Dinov2Small
from campal_jax.models.fast_net import FastNet
from campal_jax.models.mirror_net import MirrorNet
from campal_jax.models.pretrained import Frozen
from campal_jax.models.resnet import ResNet18
from campal_jax.models.resnet_imagenet import ResNet18ImageNet
from campal_jax.names import resolve

BACKBONES: dict[str, type[Backbone]] = {
    "fast_net": FastNet,
    "mirror_net": MirrorNet,
    "resnet18": ResNet18,
    "dinov2_small": Dinov2Small,
    "resnet18_imagenet": ResNet18ImageNet,
}
_SIZE_FROM_SCRATCH = 64


def backbone_class(name: str) -> type[Backbone]:
    """The backbone that `model.name` names."""
    found = resolve("model.name", name, BACKBONES)
    if not (isinstance(found, type) and issubclass(found, Backbone)):
        raise UserError(f"model.name {name!r} must be a subclass of campal_jax.Backbone.")
    return found


def is_frozen(model: settings.Model) -> bool:
    """Whether the model is pretrained, and learns its last layer only."""
    return issubclass(backbone_class(model.name), Frozen)


def natural_size(model: settings.Model) -> int:
    """The side to scale images to when they have none in common."""
    return model.resolution if is_frozen(model) else _SIZE_FROM_SCRATCH
