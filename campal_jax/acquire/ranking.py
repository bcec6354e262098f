"""Finding the largest scores, with ties going to the lower index."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from campal_jax.types import Indices

Values = Float[np.ndarray, " N"]


def top_k(values: Values, k: int) -> Indices:
    """The indices of the `k` largest values, largest first, in linear time."""
    contenders = np.arange(len(values))
    if 0 < k < len(values):
        threshold = np.partition(values, -k)[-k]
        above = np.flatnonzero(values > threshold)
        contenders = np.concatenate([above, np.flatnonzero(values == threshold)[: k - len(above)]])
    return contenders[np.argsort(-values[contenders], kind="stable")[:k]]


def top_k_of_minimum(
    score: Callable[[Indices, Indices], Values], size: int, num_views: int, k: int, batch: int
) -> Indices:
    """`top_k` of each row's minimum over its views, scoring as few views as it can.

    The minimum so far bounds the true one from above, so only the leading rows need their next
    view. `score(rows, views)` scores one view of each row, and is asked for `batch` at a time.
    """
    bounds = score(np.arange(size), np.zeros(size, int))
    scored = np.ones(size, int)
    # Whole batches, and enough that the passes over `bounds` stay linear in its size.
    batch *= -(-max(k, size // 256) // batch)
    while (scored[best := top_k(bounds, k)] < num_views).any():
        unfinished = np.flatnonzero(scored < num_views)
        rows = unfinished[top_k(bounds[unfinished], batch)]
        bounds[rows] = np.minimum(bounds[rows], score(rows, scored[rows]))
        scored[rows] += 1
    return best
