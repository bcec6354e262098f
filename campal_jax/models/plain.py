"""A plain Linen module as a backbone."""

import inspect
import types
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax

from campal_jax.errors import UserError
from campal_jax.models import kernel_head
from campal_jax.models.backbone import Backbone, Path
from campal_jax.models.user_model import output_arrays
from campal_jax.types import Images


class Plain(Backbone):
    """Holds a `module` that maps uint8 images to `(logits, features)`. That is its one stage."""

    module: Any = None

    def make_stages(self) -> Sequence[nn.Module]:
        """The module."""
        # One pass gives both outputs, and objectives ask for them in two calls.
        self.last = types.SimpleNamespace(features=None, logits=None)
        return [self.module]

    def maps(self, images: Images, train: bool, stop: int | None = None) -> list[jax.Array]:
        """The module's features. It is told whether it trains, if it has an argument for that."""
        modes = {"train": train, "training": train, "deterministic": not train}
        taken = modes.keys() & inspect.signature(type(self.module).__call__).parameters
        outputs = output_arrays(self.module(images, **{x: modes[x] for x in taken}), len(images))
        if len(outputs) < 2:
            raise UserError(f"{self.config.name} must return features too: (logits, features).")
        if not self.is_frozen and (count := outputs[0].shape[1]) != self.num_classes:
            raise UserError(
                f"{self.config.name} returns {count} logits for {self.num_classes} classes. Give "
                "it a field num_classes, which is then filled in."
            )
        self.last.logits, self.last.features = outputs
        return [self.last.features]

    def features(self, x: jax.Array, train: bool, start: int | None = None) -> jax.Array:
        """`maps` has given them already."""
        return x

    def logits(self, features: jax.Array) -> jax.Array:
        """The module's own logits. Frozen, it gets a new last layer as any backbone does."""
        if self.is_frozen or kernel_head.COLLECTION in self.variables:
            return super().logits(features)
        if features is not self.last.features:
            raise UserError(
                f"This method runs the last layer on changed features, but {self.config.name} "
                "does not expose that layer. Subclass campal_jax.Backbone."
            )
        return self.last.logits

    @nn.nowrap
    def tensor_name(self, path: Path) -> str:
        """The name within the module."""
        return ".".join(path[2:])

    @nn.nowrap
    def may_start_fresh(self, path: Path, shape: tuple[int, ...]) -> bool:
        """Its last layer, which is known by its width."""
        return shape[-1:] == (self.num_classes,)
