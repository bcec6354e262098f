"""A trained network, callable on images."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from campal_jax import parallel
from campal_jax.arrays import as_images
from campal_jax.augment.views import PoolViews, Requests, tile_size
from campal_jax.data.pictures import Scale
from campal_jax.errors import UserError
from campal_jax.models import Backbone
from campal_jax.types import Images, Outputs


@functools.cache
def _forward(backbone: Backbone) -> Callable[[Any, Images], Any]:
    def forward(variables: Any, images: Images) -> Any:
        # A CPU is faster on pieces whose activations stay in its cache.
        size = math.gcd(len(images), 32) if parallel.on_cpu() else len(images)
        pieces = images.reshape(-1, size, *images.shape[1:])
        outputs = jax.lax.map(functools.partial(backbone.apply, variables), pieces)
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), outputs)

    return parallel.spread(forward)


@dataclasses.dataclass(frozen=True)
class Classifier:
    """A backbone with its weights and its normalisation."""

    backbone: Backbone
    variables: Any = dataclasses.field(repr=False)
    image_shape: tuple[int, ...]
    class_names: tuple[str, ...] = ()
    scale: Scale = dataclasses.field(default_factory=dict)  # That of its 16-bit and float files.

    @property
    def batch_size(self) -> int:
        """How many images go through the network at once."""
        chosen = self.backbone.config.inference_batch_size
        return parallel.round_up(chosen) if chosen else tile_size(self.image_shape)

    @property
    def least_batch(self) -> int:
        """Fewer new views than this cost as much as this many."""
        return self.batch_size

    def on_tile(self, images: Images) -> Outputs:
        """Classifies one batch, which the device count divides, and leaves the result there."""
        self._check_shape(images)
        return _forward(self.backbone)(self.variables, images)

    def on_views(self, views: PoolViews, requests: Requests) -> Outputs:
        """`on_tile` of the requested views."""
        return self.on_tile(views.render(requests))

    def _check_shape(self, images: Images) -> None:
        if images.shape[1:] != self.image_shape:
            raise UserError(
                f"The model takes images shaped {list(self.image_shape)}, but these are "
                f"{list(images.shape[1:])}. Resize or convert them."
            )

    def __call__(self, images: Images) -> Outputs:
        """The logits and features of any number of images."""
        images = as_images(images)
        if not len(images):
            return Outputs(*(x[:0] for x in self(np.zeros((1, *images.shape[1:]), np.uint8))))
        return parallel.map_tiles(
            lambda rows: self.on_tile(parallel.take(images, rows)),
            np.arange(len(images)),
            self.batch_size,
        )
