"""Embeddings as data: there is no net to train, and no image to make views of."""

from collections.abc import Callable, Sequence
from typing import Any

from campal_jax.config.parsing import changed
from campal_jax.config.recipes import recipe
from campal_jax.config.schema import Settings
from campal_jax.errors import UserError
from campal_jax.models.backbone import Backbone


class Linear(Backbone):
    """A last layer on the embeddings themselves, as on the features of a frozen backbone."""

    def make_stages(self) -> Sequence[Callable[..., Any]]:  # type: ignore[override]
        """The identity."""
        return [lambda x, train: x]

    @property
    def is_frozen(self) -> bool:
        """It has only a last layer."""
        return True


def for_embeddings(settings: Settings) -> Settings:
    """`settings` without a recipe's views and its net for images. A user's own are refused."""
    augment, model, default = settings.augment, settings.model, recipe()
    given = {augment.labeled_strengths, augment.unlabeled_strengths}
    if not given <= {(0,), default.augment.labeled_strengths}:
        raise UserError("Embeddings have no views. Set both of augment's strengths to 0.")
    changes: dict[str, Any] = {"augment.labeled_strengths": 0, "augment.unlabeled_strengths": 0}
    if model in (default.model, recipe("photos").model):
        changes["model.name"] = "linear"
    elif model.name != "linear" and ":" not in model.name:
        raise UserError(
            f"{model.name} takes images, but the data holds embeddings. Set model.name to linear, "
            "or to a module of your own."
        )
    return changed(settings, changes)
