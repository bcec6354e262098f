"""A kernel head that learns from the labels and from the pool's neighbour graph.

1. A teacher is fitted to the labels, by kernel ridge regression.
2. Its probabilities are spread over the graph (Zhou et al., 2004), and become pseudo-labels.
3. A student on a few landmarks is fitted to those and to the labels.
4. A second kernel ridge regression corrects the student on the labeled images.

Where the labels show that the features are weak, the student is left out. The constants were
chosen on training images: see docs/results.md.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from chex import Numeric
from jax.scipy import linalg
from jaxtyping import Bool, Float, Int

from campal_jax.models.kernel_head import gaussian_kernel
from campal_jax.runtime import device
from campal_jax.types import Array

Points = Float[Array, "N D"]
Scores = Float[Array, "N K"]

NEIGHBOURS = 10
# These bound the cubic work of a solve. Beyond the second, the other labels reach the student only.
_LANDMARKS, _MOST_LABELED_LANDMARKS = 1024, 4096
_RIDGE, _STUDENT_RIDGE = 0.2, 0.03
_TEACHER_SHARPNESS, _LABEL_SHARPNESS = 20, 4
_NEIGHBOURS_SHARE, _STEPS = 0.6, 6
_BALANCE = 0.75
# The student counts not at all below the first of these skills, and fully above the second.
_SKILL_RANGE = (0.5, 0.65)
_IMPOSSIBLE = -1e4  # The score of a class without labels.


class Graph(NamedTuple):
    """Images of the pool in no particular order, whose mean square length is 1."""

    points: Points
    neighbours: Int[Array, "N k"]
    labels: Int[Array, " N"]  # -1 without one.
    in_use: Bool[Array, " N"]  # False for a withheld image, which teaches nothing.


class Labeled(NamedTuple):
    """The labeled images in no particular order. A row whose `targets` are all 0 is padding."""

    points: Points
    targets: Float[Array, "N K"]


class Head(NamedTuple):
    """Scores are `gaussian_kernel(points, landmarks) @ weights + bias`."""

    landmarks: Points
    weights: Float[Array, "N K"]
    bias: Any

    def __call__(self, points: Points) -> Scores:
        """The scores of each class."""
        return gaussian_kernel(points, self.landmarks) @ self.weights + self.bias


def fit_spreading(graph: Graph, points: np.ndarray, labels: np.ndarray, num_classes: int) -> Head:
    """The head whose scores are logits, scaled so that confidence is near the accuracy."""
    # Few sizes, so that more labels seldom compile anew.
    size = max(1 << (len(labels) - 1).bit_length(), 256)
    padding = -len(labels) % min(size, 1024)
    targets = np.float32(labels[:, None] == np.arange(num_classes))
    labeled = Labeled(*(np.pad(x, ((0, padding), (0, 0))) for x in (points, targets)))
    return jax.device_get(_fit(graph, labeled))


@device.jit
@jax.default_matmul_precision("highest")
def _fit(graph: Graph, labeled: Labeled) -> Head:
    counts = labeled.targets.sum(0)
    absent = _IMPOSSIBLE * (counts == 0)
    points, targets = (x[:_MOST_LABELED_LANDMARKS] for x in labeled)
    is_real = jnp.any(targets, 1)
    teacher, left_out = kernel_ridge(points, targets, is_real)
    beliefs = jax.nn.softmax(_TEACHER_SHARPNESS * teacher(graph.points) + absent)
    guesses = pseudo_labels(graph, beliefs)

    trust = jnp.interp(_skill(left_out, targets), jnp.array(_SKILL_RANGE), jnp.array([0.0, 1.0]))
    if len(points) < len(labeled.points):  # Only the student sees all labels, so it must stay.
        student = _student(graph, guesses, trust, labeled)
        points, targets = _to_correct(student, labeled)
    else:
        landmarks, weights, bias = _student(graph, guesses, 1.0, labeled)
        frequencies = counts / counts.sum()
        student = Head(landmarks, trust * weights, trust * bias + (1 - trust) * frequencies)
    correction, _ = kernel_ridge(points, targets - student(points), is_real)

    landmarks, weights = map(jnp.vstack, zip(student[:2], correction[:2], strict=True))
    sharpness = _calibration(graph, guesses, counts)
    return Head(landmarks, sharpness * weights, sharpness * student.bias + absent)


def kernel_ridge(
    points: Points, targets: Float[Array, "N K"], is_real: Bool[jax.Array, " N"]
) -> tuple[Head, Scores]:
    """The regression on the real rows, and what it would give for each if that were left out."""
    identity = jnp.eye(len(points))
    kernel = gaussian_kernel(points, points) * jnp.outer(is_real, is_real) + _RIDGE * identity
    factor = linalg.cholesky(kernel, lower=True)
    weights = linalg.cho_solve((factor, True), targets * is_real[:, None])
    precisions = (linalg.solve_triangular(factor, identity, lower=True) ** 2).sum(0)
    return Head(points, weights, 0.0), targets - weights / precisions[:, None]


def _chance(counts: jax.Array) -> jax.Array:
    """The accuracy of guessing by the classes' frequencies. It stays below 1."""
    return jnp.sum((counts / (counts.sum() + 1)) ** 2)


def _skill(scores: Scores, targets: Scores) -> jax.Array:
    """0 at chance and 1 without a mistake, on a log scale that suits any number of classes."""
    counts = jnp.sum(targets, 0)
    # Nothing could predict a label that is alone in its class.
    judged = targets * (counts > 1)
    right = jnp.sum(jax.nn.one_hot(scores.argmax(1), len(counts)) * judged)
    return 1 - jnp.log((right + 1) / (judged.sum() + 1)) / jnp.log(_chance(counts))


def pseudo_labels(graph: Graph, beliefs: Scores) -> Scores:
    """Spreads the beliefs, partly evens out the classes' sizes, and sharpens the result."""
    given = jax.nn.one_hot(graph.labels, beliefs.shape[1])
    is_given, share = graph.labels[:, None] >= 0, _NEIGHBOURS_SHARE
    seeds = jnp.where(is_given, given, beliefs) * graph.in_use[:, None]

    def step(_: int, current: Scores) -> Scores:
        around = sum(current[column] for column in graph.neighbours.T) / graph.neighbours.shape[1]
        return (share * around + (1 - share) * seeds) * graph.in_use[:, None]

    spread = jax.lax.fori_loop(0, _STEPS, step, seeds)
    # A class with many labels claims too much of the pool, and active labels are no fair sample.
    logs = jnp.log(spread + 1e-30) - _BALANCE * jnp.log(spread.mean(0) + 1e-9)
    return jnp.where(is_given, given, jax.nn.softmax(_LABEL_SHARPNESS * logs))


def _student(graph: Graph, guesses: Scores, weight: Numeric, labeled: Labeled) -> Head:
    """Ridge regression on the kernel with the landmarks. A guess has `weight`, and a label 1."""
    landmarks = graph.points[: min(len(guesses) // 4 + 1, _LANDMARKS)]
    inputs = gaussian_kernel(jnp.vstack([graph.points, labeled.points]), landmarks)
    targets = jnp.vstack([guesses, labeled.targets])
    counts = jnp.append(weight * graph.in_use, labeled.targets.any(1))
    mean, target_mean = (counts @ x / counts.sum() for x in (inputs, targets))
    roots = jnp.sqrt(counts)[:, None]
    inputs, targets = roots * (inputs - mean), roots * targets
    gram = inputs.T @ inputs
    # The second term outweighs the rounding of float32.
    gram += (_STUDENT_RIDGE + 1e-6 * jnp.trace(gram)) * jnp.eye(len(gram))
    weights = linalg.solve(gram, inputs.T @ targets, assume_a="pos")
    return Head(landmarks, weights, target_mean - mean @ weights)


def _to_correct(student: Head, labeled: Labeled) -> Labeled:
    """The labels that the student fits worst or, if those are mostly errors, a fair sample.

    Fitted to errors alone, the correction would undo what the student gets right.
    """
    scores, is_real = student(labeled.points), labeled.targets.any(1)
    fits = jnp.where(is_real, jnp.sum(scores * labeled.targets, 1), jnp.inf)
    errors = jnp.sum(scores.argmax(1) != labeled.targets.argmax(1), where=is_real)
    order = jnp.where(errors < _MOST_LABELED_LANDMARKS / 2, fits.argsort(), jnp.arange(len(fits)))
    return Labeled(*(x[order[:_MOST_LABELED_LANDMARKS]] for x in labeled))


def _calibration(graph: Graph, guesses: Scores, counts: jax.Array) -> jax.Array:
    """The factor that turns scores into logits, by a rule fitted to simulated projects.

    Cross-validation would make it far too small, since a selector asks for the hardest images.
    """
    classes = guesses.argmax(1)
    agreement = jnp.mean(classes[graph.neighbours] == classes[:, None])
    sizes = counts.sum() ** 0.18 * len(classes) ** -0.27 * _chance(counts) ** -0.4
    return sizes * jnp.exp(0.77 + 1.72 * agreement)
