"""The two strength searches. Each judges all strengths in one batch, on the same samples."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from campal_jax.acquire.scores import entropy
from campal_jax.augment.losses import Targets, virtual_loss_of
from campal_jax.augment.views import Requests
from campal_jax.config import schema
from campal_jax.errors import UserError
from campal_jax.runtime import keys
from campal_jax.types import Array, Indices, Key, Outputs

if TYPE_CHECKING:
    from campal_jax.models.scan import Scanner


class Search(NamedTuple):
    """The chosen strength, and each candidate's objective. A fixed strength has no objectives."""

    strength: int
    objectives: dict[int, float]


NO_VIEWS = Search(0, {})


def least_entropy(logits: Float[Array, "... V K"]) -> Float[jax.Array, "..."]:
    """A sample's term of Eq. 1: the least entropy of the views that keep the original's class.

    View 0, the original, takes no part in the minimum. With no such view the term is 0.
    """
    chex.assert_axis_dimension_gt(logits, -2, 1)
    classes, entropies = jnp.argmax(logits, axis=-1), entropy(logits)
    agrees = classes[..., 1:] == classes[..., :1]
    least = jnp.min(entropies[..., 1:], axis=-1, where=agrees, initial=jnp.inf)
    return jnp.where(agrees.any(-1), least, 0)


_unlabeled_terms = jax.jit(jax.vmap(least_entropy, in_axes=1, out_axes=1))


@functools.partial(jax.jit, static_argnums=2)
def _labeled_terms(
    logits: Float[Array, "N S V K"], targets: Targets, augment: schema.Augment
) -> Float[jax.Array, "N S"]:
    dense = targets.dense(logits.shape[-1]).reshape(logits.shape)
    return jax.vmap(virtual_loss_of(augment), in_axes=1, out_axes=1)(logits, dense)


def search_unlabeled(key: Key, scanner: "Scanner", augment: schema.Augment) -> Search:
    """Eq. 1: the strength whose least informative, class-preserving views have the most entropy."""

    def terms(outputs: Outputs, _: Requests) -> jax.Array:
        return _unlabeled_terms(outputs.logits)

    return _search(key, scanner, augment.unlabeled_strengths, augment, terms, np.argmax)


def search_labeled(
    key: Key, scanner: "Scanner", labels: Indices, augment: schema.Augment
) -> Search:
    """Eq. 2: the strength with the lowest virtual loss."""

    def terms(outputs: Outputs, requests: Requests) -> jax.Array:
        if labels.max() >= outputs.logits.shape[-1]:
            raise UserError(f"labels reach {labels.max()}, past the model's last class.")
        targets = Targets.of(scanner.views, labels, requests)
        return _labeled_terms(outputs.logits, targets, augment)

    return _search(key, scanner, augment.labeled_strengths, augment, terms, np.argmin)


def strength_for_repeats(repeats: float, strengths: tuple[int, ...]) -> Search:
    """Ours, in place of Eq. 2: the more often training sees each image, the more its views differ.

    32 repeats call for one operator, and each fourfold for one more. It needs no probe.

    >>> strength_for_repeats(512, (1, 2, 3, 4)).strength
    3
    """
    misfit = {s: abs(s - 1 - math.log2(repeats / 32) / 2) for s in sorted(strengths)}
    return Search(min(misfit, key=misfit.__getitem__), misfit)


def _search(
    key: Key,
    scanner: "Scanner",
    strengths: tuple[int, ...],
    augment: schema.Augment,
    terms: Callable[[Outputs, Requests], jax.Array],
    choose: Callable[[np.ndarray], np.intp],
) -> Search:
    """Averages `terms` over a sample of the pool. Ties go to the smaller strength."""
    strengths = tuple(sorted(set(strengths)))
    if len(strengths) == 1:
        return Search(strengths[0], {})
    rows = keys.subset(key, np.arange(len(scanner.views)), augment.search_samples)
    means = scanner.across_views(terms, rows, strengths).mean(0, dtype=np.float64)
    return Search(strengths[choose(means)], dict(zip(strengths, means.tolist(), strict=True)))
