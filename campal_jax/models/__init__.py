"""Backbones, which are Flax modules from images to logits and features, and trained models."""

import flax.linen as nn

from campal_jax.config import schema
from campal_jax.config.plugins import resolve, with_options
from campal_jax.errors import UserError
from campal_jax.models.backbone import Backbone
from campal_jax.models.checkpoint import Checkpoint, File
from campal_jax.models.dinov2 import Dinov2Base, Dinov2Small
from campal_jax.models.fast_net import FastNet
from campal_jax.models.linear import Linear
from campal_jax.models.mirror_net import MirrorNet
from campal_jax.models.plain import Plain
from campal_jax.models.pretrained import Published
from campal_jax.models.resnet import ResNet18
from campal_jax.models.resnet_imagenet import ResNet18ImageNet

BACKBONES: dict[str, type[nn.Module]] = {
    "fast_net": FastNet,
    "mirror_net": MirrorNet,
    "resnet18": ResNet18,
    "dinov2_small": Dinov2Small,
    "dinov2_base": Dinov2Base,
    "resnet18_imagenet": ResNet18ImageNet,
    "linear": Linear,
}
_SIZE_FROM_SCRATCH = 64


def build_backbone(model: schema.Model, num_classes: int, file: File | None = None) -> Backbone:
    """The backbone that a config's `model` section names. `file` stands in for its weights."""
    kind = resolve("model.name", model.name, BACKBONES)
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise UserError(f"model.name {model.name!r} must be a subclass of flax.linen.Module.")
    source = model.weights or (kind.repository if issubclass(kind, Published) else "")
    if model.finetune and not source:
        raise UserError(f"model.finetune needs pretrained weights, and {model.name} has none.")
    checkpoint = Checkpoint(source, file) if source else None
    if issubclass(kind, Backbone):
        return with_options("model.options", kind, model.options, 3)(num_classes, model, checkpoint)
    sizes = {"num_classes": num_classes} if "num_classes" in kind.__dataclass_fields__ else {}
    module = with_options("model.options", kind, schema.Options(sizes | model.options))()
    return Plain(num_classes, model, checkpoint, module)


def natural_size(model: schema.Model) -> int:
    """The side to scale images to when they have none in common."""
    is_published = isinstance(build_backbone(model, 2), Published)
    return model.resolution if is_published else _SIZE_FROM_SCRATCH
