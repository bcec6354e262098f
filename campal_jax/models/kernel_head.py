"""A last layer that compares an image's features with those of landmark images."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Float

from campal_jax.types import Array

COLLECTION = "kernel_head"
"""Where a model's variables hold its `landmarks`, `weights`, `bias`, `centre` and `scale`."""


def squared_distances(
    points: Float[Array, "*N D"], others: Float[Array, "M D"]
) -> Float[jax.Array, "*N M"]:
    """Between all pairs."""
    products = jnp.matmul(points, others.T, precision="highest")
    return -2 * products + (points**2).sum(-1, keepdims=True) + (others**2).sum(-1)


def gaussian_kernel(
    points: Float[Array, "*N D"], others: Float[Array, "M D"]
) -> Float[jax.Array, "*N M"]:
    """exp(-|a - b|^2 / 2), for points whose mean square length is 1."""
    return jnp.exp(-squared_distances(points, others) / 2)


def kernel_logits(
    head: Mapping[str, jax.Array], features: Float[jax.Array, "*N D"]
) -> Float[jax.Array, "*N K"]:
    """The sum of the landmarks' weights, each times the kernel between it and the features."""
    kernel = gaussian_kernel((features - head["centre"]) / head["scale"], head["landmarks"])
    return jnp.matmul(kernel, head["weights"], precision="highest") + head["bias"]
