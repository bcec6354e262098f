"""Section 2.3: the acquisitions that CAMPAL induces from plain ones by giving them views."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from campal_jax import keys, progress
from campal_jax.acquire import scores
from campal_jax.acquire.aggregations import AGGREGATIONS
from campal_jax.acquire.badge import badge
from campal_jax.acquire.distances import KINDS
from campal_jax.acquire.k_center import k_center
from campal_jax.acquire.ranking import top_k, top_k_of_minimum
from campal_jax.augment.views import Requests
from campal_jax.errors import UserError, unknown
from campal_jax.learn.scan import Scanner
from campal_jax.names import resolve
from campal_jax.types import Array, Indices, Key, Outputs


class Scene(NamedTuple):
    """What a selector may look at: the model on the views of both pools, at one strength."""

    candidates: Scanner
    labeled: Scanner
    strength: int

    def collect(self, scanner: Scanner, reduce: Callable[[Outputs], Any]) -> Any:
        """`reduce` of the outputs `[N, V, ...]` of all views of all of a scanner's images."""
        rows = np.arange(len(scanner.views))
        with progress.phase("inference"):
            return scanner.across_views(
                lambda outputs, _: reduce(_only_strength(outputs)), rows, (self.strength,)
            )


@jax.jit
def _only_strength(outputs: Outputs) -> Outputs:
    return Outputs(outputs.logits[:, 0], outputs.features[:, 0])


@dataclasses.dataclass(frozen=True)
class Selector:
    """Chooses among candidates. `aggregations` lists those that it takes, the default first."""

    aggregation: str
    aggregations: ClassVar[tuple[str, ...]] = ()

    def __call__(self, key: Key, scene: Scene, k: int) -> Indices:
        """The rows of the `k` chosen candidates, best first."""
        raise NotImplementedError


class Random(Selector):
    """The control. It looks at no image, so it takes any aggregation and ignores it."""

    def __call__(self, key: Key, scene: Scene, k: int) -> Indices:
        """Draws without replacement."""
        return keys.generator(key).choice(len(scene.candidates.views), k, replace=False)


@dataclasses.dataclass(frozen=True)
class ByScore(Selector):
    """Takes the candidates whose views' scores have the largest aggregate."""

    score: scores.Score
    aggregations = ("density", "min", "sum", "max")

    def __call__(self, key: Key, scene: Scene, k: int) -> Indices:
        """Ranks the candidates. MIN skips the views that cannot change the result."""
        scanner = scene.candidates
        if self.aggregation != "min":
            return top_k(_defined(scene.collect(scanner, self._aggregate)), k)

        def score_views(rows: Indices, views: Indices) -> np.ndarray:
            bar.update(len(rows))
            requests = Requests.grid(rows, views, scene.strength)
            return _defined(scanner.each(self._score, requests))

        size, count = len(scanner.views), scanner.views.augmenter.count(scene.strength)
        with progress.phase("inference"), progress.bar(size * count, "view") as bar:
            return top_k_of_minimum(score_views, size, count, k, scanner.batch_size)

    @jax.jit(static_argnums=0)
    def _score(self, outputs: Outputs) -> jax.Array:
        return self.score(outputs.logits)

    @jax.jit(static_argnums=0)
    def _aggregate(self, outputs: Outputs) -> jax.Array:
        return AGGREGATIONS[self.aggregation](self.score(outputs.logits), outputs.features)


def _defined(values: np.ndarray) -> np.ndarray:
    if np.isnan(values).any():
        raise UserError("The score that strategy.name names gives NaN, so nothing was chosen.")
    return values


class CoreSet(Selector):
    """Covers the feature space, starting from the labeled images."""

    aggregations = ("chamfer", "standard", "hausdorff")

    def __call__(self, key: Key, scene: Scene, k: int) -> Indices:
        """Greedy k-centre on the views' features."""
        features = centers = scene.collect(scene.candidates, lambda outputs: outputs.features)
        if len(scene.labeled.views):
            centers = scene.collect(scene.labeled, lambda outputs: outputs.features)
        with progress.phase("selection"):
            centers = centers[: len(scene.labeled.views)]
            return k_center(features, centers, k, kind=self.aggregation)


class Badge(Selector):
    """Seeks large and diverse gradients of the last layer."""

    aggregations = CoreSet.aggregations

    def __call__(self, key: Key, scene: Scene, k: int) -> Indices:
        """k-means++ seeding on the views' gradient embeddings."""
        features, probabilities = scene.collect(scene.candidates, _features_and_probabilities)
        with progress.phase("selection"):
            return badge(key, features, probabilities, k, kind=self.aggregation)


@jax.jit
def _features_and_probabilities(outputs: Outputs) -> tuple[Array, Array]:
    return outputs.features, jax.nn.softmax(outputs.logits)


SELECTORS: dict[str, type[Selector] | scores.Score] = {
    "random": Random,
    "entropy": scores.entropy,
    "least_confidence": scores.least_confidence,
    "margin": scores.margin,
    "coreset": CoreSet,
    "badge": Badge,
}


def build_selector(name: str, aggregation: str) -> Selector:
    """The selector for a name that leads to a `Selector` class or to a score of logits."""
    found: Any = resolve("strategy.name", name, SELECTORS)
    build: Callable[[str], Selector]
    if hasattr(found, "aggregations"):
        build, valid = found, found.aggregations or (*AGGREGATIONS, *KINDS)
    else:
        build, valid = functools.partial(ByScore, score=found), ByScore.aggregations
    if aggregation not in ("auto", *valid):
        raise unknown(f"strategy.aggregation for {name}:", aggregation, ("auto", *valid))
    return build(valid[0] if aggregation == "auto" else aggregation)
