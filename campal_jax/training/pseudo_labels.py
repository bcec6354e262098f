"""Which images a model labels for itself, and with which classes."""

import numpy as np
import scipy
from jaxtyping import Float

from campal_jax.runtime import tiling
from campal_jax.training.spreading import Ridge
from campal_jax.types import Indices

Shares = Float[np.ndarray, " K"]
# Low enough that aligned probabilities are nearly assignments, and high enough to converge.
_TEMPERATURE, _ITERATIONS = 0.2, 20
_KERNEL_SHARPNESS = 1.5


def class_shares(labels: Indices, num_classes: int) -> Shares:
    """The classes' shares of the pool, from a random sample. They are equal unless it disagrees.

    Chance alone makes a small sample uneven, so it is shrunk as by James and Stein (1961).

    >>> class_shares(np.repeat([0, 1], [9, 11]), 2)
    array([0.5, 0.5])
    >>> class_shares(np.repeat([0, 1], [10, 90]), 2).round(2)
    array([0.11, 0.89])
    """
    counts, even = np.bincount(labels, minlength=num_classes), len(labels) / num_classes
    chi_square = np.sum((counts - even) ** 2) / even
    weight = max(1 - 2 * (num_classes - 1) / max(chi_square, 1e-9), 0)
    return (even + weight * (counts - even)) / len(labels)


def teacher_scores(
    features: Float[np.ndarray, "N D"], known: Float[np.ndarray, "L D"], labels: Indices
) -> Float[np.ndarray, "N K"]:
    """Kernel ridge regression on the true labels alone, with a column for each class among them.

    The net's own last layer has learned its earlier mistakes, and would only repeat them.

    >>> teacher_scores(np.float32([[0], [9]]), np.float32([[8], [1]]), np.array([2, 5])).argmax(1)
    array([1, 0])
    """
    centre = features.mean(0)
    scale = np.float32(np.sqrt(features.var(0).sum()) / _KERNEL_SHARPNESS or 1)
    targets = (labels[:, None] == np.unique(labels)).astype(np.float32)
    with tiling.own_threads_only():
        ridge = Ridge.on((known - centre) / scale, targets.any(1))
        return np.asarray(ridge.fit(targets)((features - centre) / scale))


def aligned(
    logits: Float[np.ndarray, "N K"], shares: Shares, alignment: float
) -> Float[np.ndarray, "N K"]:
    """The logits, offset so that each class wins about its share of the rows (Sinkhorn, 1964).

    An `alignment` below 1 takes only that part of the offsets.
    """
    scores = logits - logits.mean(1, keepdims=True)
    scores /= _TEMPERATURE * (scores.std() or 1)
    offsets = np.zeros(len(shares), scores.dtype)
    for _ in range(_ITERATIONS):
        offsets -= np.log((scipy.special.softmax(scores + offsets, 1).mean(0) + 1e-9) / shares)
    return scores + alignment * offsets


def share_to_keep(
    scores: Float[np.ndarray, "N K"], logits: Float[np.ndarray, "N L"], least_margin: float
) -> float:
    """The share of rows with `least_margin` between the teacher's two likeliest classes.

    Its `scores` are first spread out as much as the net's `logits`. With many classes that makes
    their few peaks far too sure, so at most twice as many are kept as by the logits.
    """
    teachers, nets = (
        np.mean(_margins(scipy.special.softmax(x, 1)) >= least_margin)
        for x in (scores * (logits.std() / (scores.std() or 1)), logits)
    )
    return float(min(teachers, 2 * nets))


def pseudo_labels(
    logits: Float[np.ndarray, "N K"], shares: Shares, kept: float, alignment: float = 1
) -> tuple[Indices, Indices]:
    """The share `kept` of the rows, to learn from, and their classes.

    They are the surest of each class alike, or the easy classes would take over (Zou et al., 2018).
    """
    scores = aligned(logits, shares, alignment)
    order = np.argsort(-_margins(scores), kind="stable")
    classes = scores.argmax(1)
    members = (order[classes[order] == number] for number in range(len(shares)))
    rows = np.sort(np.concatenate([x[: round(kept * len(x))] for x in members]))
    return rows, classes[rows]


def _margins(values: Float[np.ndarray, "N K"]) -> Float[np.ndarray, " N"]:
    return np.ptp(np.sort(values, 1)[:, -2:], axis=1)
