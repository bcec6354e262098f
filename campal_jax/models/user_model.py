"""A user's model, in whatever form it returns its outputs."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from campal_jax.errors import UserError
from campal_jax.types import Images, Outputs


class UserModel:
    """Checks what a function of images returns, and brings it into the form of `Outputs`."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._has_logits = False

    def __call__(self, images: Images) -> Outputs:
        """Without features, the probabilities stand in for them."""
        logits, *features = output_arrays(self._function(images), len(images))
        if logits.shape[1] == 1 and not self._has_logits:
            low, high = logits.min(), logits.max()
            if 0 <= low < high <= 1:
                raise UserError(
                    "The model returns one number for each image, from 0 to 1, which may be a "
                    "logit or a probability. Return two columns: [0, logit], or [1 - p, p]."
                )
            self._has_logits = bool(low < 0 or high > 1)
        logits = _as_logits(logits)
        return Outputs(logits, features[0] if features else jax.nn.softmax(logits))


def output_arrays(result: Any, count: int) -> list[jax.Array]:
    """The logits, and the features if there are any."""
    form = (
        f"For {count} images the model must return logits [{count}, classes], or those and "
        f"features [{count}, size], as a tuple, a list or a dict with these names"
    )
    if {"logits", "features"} <= set(getattr(result, "_fields", ())):
        result = result._asdict()
    if isinstance(result, Mapping):
        # Another name for the features must not leave them out unnoticed.
        if "logits" not in result or (len(result) > 1 and "features" not in result):
            raise UserError(f"{form}, but it returned the keys {list(result)}.")
        result = [result[name] for name in ("logits", "features") if name in result]
    if not isinstance(result, tuple | list) or (isinstance(result, list) and len(result) > 2):
        result = [result]
    try:
        arrays = [jnp.asarray(x, jnp.float32) for x in result]
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{form}, but what it returned is no array of numbers: {error}") from error
    if len(arrays) not in (1, 2) or any(x.ndim != 2 or len(x) != count for x in arrays):
        raise UserError(f"{form}, but it returned {[list(x.shape) for x in arrays]}.")
    return arrays


@jax.jit
def _as_logits(values: jax.Array) -> jax.Array:
    """A binary model's one logit gains the other class's 0, and probabilities become their logs."""
    if values.shape[1] == 1:
        return jnp.hstack([jnp.zeros_like(values), values])
    # The tolerance is bfloat16's.
    are_probabilities = (values >= 0).all() & (jnp.abs(values.sum(1) - 1) < 0.01).all()
    return jnp.where(are_probabilities, jnp.log(values), values)
