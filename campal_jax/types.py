"""The vocabulary that every layer shares.

Axes: N samples, V views, S strengths, H x W x C pixels, D features, K classes.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import Float, Int, UInt8

Array: TypeAlias = jax.Array | np.ndarray
Key: TypeAlias = jax.Array
Image: TypeAlias = UInt8[jax.Array, "H W C"]
Images: TypeAlias = UInt8[Array, "N H W C"]
Indices: TypeAlias = Int[np.ndarray, " N"]


class Outputs(NamedTuple):
    """What a classifier says about a batch: its logits and its penultimate features."""

    logits: Float[Array, "... K"]
    features: Float[Array, "... D"]


Predict: TypeAlias = Callable[[Images], tuple[Array, Array] | Array]
"""A trained classifier: uint8 images to logits, or to `(logits, features)`."""
