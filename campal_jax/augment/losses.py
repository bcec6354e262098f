"""Losses over views. Logits are `[..., V, K]`; view 0 is the original."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Float, Int

from campal_jax.acquire.scores import entropy
from campal_jax.augment.views import PoolViews, Requests
from campal_jax.config import schema
from campal_jax.types import Array


class Targets(NamedTuple):
    """Soft labels in compact form: `share` of one class and the rest of another."""

    labels: Int[Array, "..."]
    other_labels: Int[Array, "..."]
    shares: Float[Array, "..."]

    @classmethod
    def of(cls, views: PoolViews, labels: Int[Array, " N"], requests: Requests) -> "Targets":
        """The targets of the requested views, given the label of each row."""
        partners, shares = views.mixing(requests)
        return cls(labels[requests.rows], labels[partners], shares)

    def dense(self, num_classes: int) -> Float[jax.Array, "... K"]:
        """The targets as probabilities."""
        own, other = (jax.nn.one_hot(x, num_classes) for x in (self.labels, self.other_labels))
        return other + self.shares[..., None] * (own - other)


def cross_entropy(
    logits: Float[Array, "... K"], targets: Float[Array, "... K"]
) -> Float[jax.Array, "..."]:
    """Cross-entropy with soft labels, in nats."""
    return optax.losses.safe_softmax_cross_entropy(logits, targets)


def jensen_shannon(logits: Float[Array, "... V K"]) -> Float[jax.Array, "..."]:
    """The entropy of the views' mean prediction minus their mean entropy, in nats."""
    mean_prediction = jax.nn.logsumexp(jax.nn.log_softmax(logits), axis=-2)
    return entropy(mean_prediction) - entropy(logits).mean(-1)


def virtual_loss(
    logits: Float[Array, "... V K"],
    targets: Float[Array, "... V K"],
    *,
    single_views: int,
    js_weight: float = 1.0,
    mix_weight: float = 1.0,
) -> Float[jax.Array, "..."]:
    """Eq. 2: L(x) + js_weight * JS(original and single views) + mix_weight * mean L(mixed views).

    The views are the original, then `single_views` single ones, then the mixed ones.
    """
    losses = cross_entropy(logits, targets)
    mixed = losses[..., 1 + single_views :]
    divergence = jensen_shannon(logits[..., : 1 + single_views, :])
    mixed_loss = jnp.sum(mixed, axis=-1) / max(mixed.shape[-1], 1)
    return losses[..., 0] + js_weight * divergence + mix_weight * mixed_loss


@functools.cache
def virtual_loss_of(augment: schema.Augment) -> Callable[[Array, Array], jax.Array]:
    """Eq. 2 with a config's views and weights. Cached, so that `jit` knows it again."""
    return functools.partial(
        virtual_loss,
        single_views=augment.single_views,
        js_weight=augment.js_weight,
        mix_weight=augment.mix_weight,
    )
