"""L-BFGS (Nocedal, 1980) with a preconditioner, in float32.

SciPy's takes none, and for a large last layer spends longer on each step than the gradient does.
"""

import collections
from collections.abc import Callable

import numpy as np

_MEMORY, _MOST_STEPS = 10, 2000
# It stops when a step promises less than this share of the loss.
_TOLERANCE = 3e-6


def minimize(
    loss_and_gradient: Callable[[np.ndarray], tuple[float, np.ndarray]],
    x: np.ndarray,
    preconditioner: np.ndarray,
) -> np.ndarray:
    """The minimum of a convex, positive loss, from `x`.

    `preconditioner @ gradient` approximates a Newton step.
    """
    pairs: collections.deque[tuple[np.ndarray, np.ndarray, float]] = collections.deque(
        maxlen=_MEMORY
    )
    (loss, gradient), scale = loss_and_gradient(x), 1.0
    for _ in range(_MOST_STEPS):
        direction, shares = -gradient, []
        for step, change, curvature in reversed(pairs):
            shares.append(np.vdot(step, direction) / curvature)
            direction -= shares[-1] * change
        direction = scale * preconditioner @ direction
        for step, change, curvature in pairs:
            direction += (shares.pop() - np.vdot(change, direction) / curvature) * step

        promise = -np.vdot(gradient, direction)
        while promise > _TOLERANCE * loss:
            new_loss, new_gradient = loss_and_gradient(x + direction)
            if new_loss <= loss - 1e-4 * promise:
                break
            direction, promise = direction / 4, promise / 4
        else:
            break
        change = new_gradient - gradient
        if (curvature := float(np.vdot(direction, change))) > 0:
            pairs.append((direction, change, curvature))
            scale = curvature / float(np.vdot(change, preconditioner @ change))
        x, loss, gradient = x + direction, new_loss, new_gradient
    return x
