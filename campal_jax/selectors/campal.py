"""Section 2.3: the acquisitions that CAMPAL induces from plain ones by giving them views."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from campal_jax.acquire import scores
from campal_jax.acquire.aggregations import AGGREGATIONS, log_aggregate
from campal_jax.acquire.badge import badge
from campal_jax.acquire.k_center import k_center
from campal_jax.acquire.ranking import top_k, top_k_of_minimum
from campal_jax.augment.views import Requests
from campal_jax.errors import UserError
from campal_jax.runtime import device, progress
from campal_jax.selectors.base import Scene, Selector
from campal_jax.types import Array, Indices, Key, Outputs


class ByViewScores(Selector):
    """Takes the candidates whose views' scores have the largest aggregate."""

    aggregations = ("density", "min", "sum", "max")

    @property
    def in_logs(self) -> bool:
        """Whether `scorer` gives the scores' logarithms."""
        return False

    def scorer(self, key: Key, scene: Scene) -> Callable[[Outputs], scores.Scores]:
        """The compiled function that scores views."""
        raise NotImplementedError

    def __call__(self, key: Key, scene: Scene, k: int) -> Indices:
        """Ranks the candidates. On a CPU, MIN skips the views that cannot change the result."""
        scanner, score = scene.candidates, self.scorer(key, scene)

        def aggregate(outputs: Outputs) -> jax.Array:
            return _aggregate(self.aggregation, self.in_logs, score(outputs), outputs.features)

        if self.aggregation != "min" or not device.on_cpu():
            return top_k(_defined(scene.collect(scanner, aggregate)), k)

        def score_views(rows: Indices, views: Indices) -> np.ndarray:
            requests = Requests.grid(rows, views, scene.strength)
            return _defined(scanner.each(score, requests, bar.update))

        size, count = len(scanner.views), scanner.views.augmenter.count(scene.strength)
        with progress.phase("inference"), progress.bar(size * count, "view") as bar:
            return top_k_of_minimum(score_views, size, count, k, scanner.least_batch)


@jax.jit(static_argnums=(0, 1))
def _aggregate(name: str, in_logs: bool, values: jax.Array, features: jax.Array) -> jax.Array:
    return (
        log_aggregate(name, values, features) if in_logs else AGGREGATIONS[name](values, features)
    )


class ByScore(ByViewScores):
    """Gives views and aggregations to any score of logits."""

    score: scores.Score

    @property
    def in_logs(self) -> bool:
        """True for the built-in scores, whose values would underflow and tie."""
        return self.score in scores.LOGARITHMS

    def scorer(self, key: Key, scene: Scene) -> Callable[[Outputs], scores.Scores]:
        """The score of the outputs' logits."""
        score = scores.LOGARITHMS.get(self.score, self.score)
        return lambda outputs: _of_logits(score, outputs.logits)


@jax.jit(static_argnums=0)
def _of_logits(score: scores.Score, logits: jax.Array) -> scores.Scores:
    values = jax.numpy.asarray(score(logits))
    if values.shape != logits.shape[:-1]:
        raise UserError(
            "The score that strategy.name names must give one number for each prediction, but for "
            f"logits shaped {list(logits.shape)} it gives {list(values.shape)}. Reduce axis -1."
        )
    return values.astype(float)


def _defined(values: np.ndarray) -> np.ndarray:
    if np.isnan(values).any():
        raise UserError("The score that strategy.name names gives NaN, so nothing was chosen.")
    return values


class CoreSet(Selector):
    """Covers the feature space, starting from the labeled images."""

    aggregations = ("chamfer", "standard", "hausdorff")
    needs_logits = False

    def __call__(self, key: Key, scene: Scene, k: int) -> Indices:
        """Greedy k-centre on the views' features."""
        embed = functools.partial(scene.collect, reduce=lambda x: x.features, on_device=True)
        features, rows = embed(scene.candidates), device.padded_rows(len(scene.labeled.views))
        centers = embed(scene.labeled, rows=rows) if len(rows) else features[:0]
        with progress.phase("selection"):
            return np.asarray(k_center(features, centers, k, kind=self.aggregation))


class Badge(Selector):
    """Seeks large and diverse gradients of the last layer."""

    aggregations = CoreSet.aggregations

    def __call__(self, key: Key, scene: Scene, k: int) -> Indices:
        """k-means++ seeding on the views' gradient embeddings."""
        features, p = scene.collect(scene.candidates, _features_and_probabilities, on_device=True)
        with progress.phase("selection"):
            return np.asarray(badge(key, features, p, k, kind=self.aggregation))


@jax.jit
def _features_and_probabilities(outputs: Outputs) -> tuple[Array, Array]:
    return outputs.features, jax.nn.softmax(outputs.logits)
