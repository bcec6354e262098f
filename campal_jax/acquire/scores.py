"""Uncertainty scores of logits. Larger is more informative."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Float

from campal_jax.types import Array

Logits: TypeAlias = Float[Array, "... K"]
Scores: TypeAlias = Float[jax.Array, "..."]
Score: TypeAlias = Callable[[Logits], Scores]


def entropy(logits: Logits) -> Scores:
    """-sum p log p, in nats.

    >>> print(f"{entropy(jnp.zeros(2)):.4f}")
    0.6931
    """
    # The floor turns an impossible class's 0 * -inf into 0.
    log_p = jnp.maximum(jax.nn.log_softmax(logits), -1e4)
    return -jnp.sum(jnp.exp(log_p) * log_p, axis=-1)


def least_confidence(logits: Logits) -> Scores:
    """1 - p1, where p1 is the largest probability."""
    return 1 - jax.nn.softmax(logits).max(-1)


def runner_up(logits: Logits) -> Scores:
    """p2, the second largest probability. Unlike the others, it is low where no class fits."""
    p = jax.nn.softmax(logits)
    is_first = jnp.arange(p.shape[-1]) == p.argmax(-1, keepdims=True)
    return jnp.where(is_first, 0, p).max(-1)


def margin(logits: Logits) -> Scores:
    """1 - (p1 - p2), where p1 and p2 are the two largest probabilities."""
    return 1 - (jax.nn.softmax(logits).max(-1) - runner_up(logits))
