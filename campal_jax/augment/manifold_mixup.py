"""MixUp of feature maps (Verma et al., 2019), as LADA's learner and selector both do it."""

import jax

LAYERS = (0, 1)  # Mixing comes after the stem or after the first stage.


def blend(first: jax.Array, second: jax.Array, weights: jax.Array) -> jax.Array:
    """Each row of `first` at its weight, and that of `second` at the rest."""
    weights = weights.reshape(-1, *[1] * (first.ndim - 1)).astype(first.dtype)
    return second + weights * (first - second)
