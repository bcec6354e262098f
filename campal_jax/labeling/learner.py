"""A project's model: what it learns from the labels, and what it asks for next."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from campal_jax import keys
from campal_jax.acquire.clusters import unit_norm
from campal_jax.acquire.near_duplicates import without_near_duplicates
from campal_jax.data.folder import Folder
from campal_jax.errors import UserError
from campal_jax.labeling.predictions import likeliest, scanner
from campal_jax.learn.classifier import Classifier
from campal_jax.learn.feature_cache import FeatureCache
from campal_jax.learn.frozen import FrozenTrainer
from campal_jax.loop.cycle import checked_query, shortlisted
from campal_jax.models import natural_size
from campal_jax.pool import Pool
from campal_jax.settings import Settings, Strategy
from campal_jax.strategies import build_strategy
from campal_jax.strategies.base import NO_VIEWS, Fit
from campal_jax.strategies.campal import Campal
from campal_jax.types import Indices, Key

# One question in so many is drawn at random, for the accuracy estimate.
RANDOM_EVERY = 6
FOLDS, FEWEST_FOR_AN_ESTIMATE = 5, 5


class Estimate(NamedTuple):
    """Accuracy on images that were drawn at random, with Wilson's 95% interval."""

    accuracy: float
    low: float
    high: float
    num_images: int


@dataclasses.dataclass(frozen=True)
class Learner:
    """A folder's pictures with their labels, both by id."""

    settings: Settings
    folder: Folder
    labels: Mapping[str, str]
    known_classes: Sequence[str]
    cache: FeatureCache

    @functools.cached_property
    def ids(self) -> np.ndarray:
        """The id of each image of the pool, in sorted order."""
        return np.array(list(self.folder.paths), object)

    @functools.cached_property
    def classes(self) -> tuple[str, ...]:
        """The classes that have an image to learn from."""
        present = {label for id_, label in self.labels.items() if id_ in self.folder.paths}
        return tuple(name for name in self.known_classes if name in present)

    @functools.cached_property
    def pool(self) -> Pool:
        """The pictures, which are decoded only when needed, and the labels."""
        size = self.settings.data.image_size
        shape = (
            (size, size) if size else self.folder.common_shape(natural_size(self.settings.model))
        )
        labeled, numbers = self.rows(self.labels), {name: n for n, name in enumerate(self.classes)}
        labels = np.array([numbers[self.labels[id_]] for id_ in self.ids[labeled]], int)
        return Pool(self.folder.pictures(self.ids.tolist(), shape), labeled, labels)

    def rows(self, ids: Sequence[str] | Mapping[str, object]) -> Indices:
        """Where those of `ids` that are still in the folder lie in the pool."""
        return np.searchsorted(self.ids, sorted(filter(self.folder.paths.__contains__, ids)))

    def model(self) -> Classifier:
        """The model of all labels."""
        if len(self.classes) < 2:
            raise UserError(
                "A model needs labeled images of two classes or more. Run query, and label them."
            )
        model = self._fit(self.pool).model
        return dataclasses.replace(model, class_names=self.classes, scale=self.folder.scale)

    def choose(
        self, key: Key, asked: Sequence[str], k: int, say: Callable[[str], None]
    ) -> tuple[Indices, Indices]:
        """Up to `k` rows that were not `asked`: those that the strategy picks, and random ones."""
        free, strategy = np.setdiff1d(self.pool.unlabeled, self.rows(asked)), self._strategy
        k, name = min(k, len(free)), self.settings.strategy.name
        num_random = (len(asked) + k) // RANDOM_EVERY - len(asked) // RANDOM_EVERY
        trainer, has_model = strategy.trainer, len(self.classes) >= 2
        if name == "random":
            num_random = k
        elif k and not has_model and not isinstance(trainer, FrozenTrainer):
            say(f"{name} needs labels of two classes, so these images are drawn at random.")
            num_random = k
        random = keys.generator(keys.derive(key, "random")).choice(free, num_random, replace=False)
        free, k = np.setdiff1d(free, random), k - num_random
        if not k:
            return free[:0], random
        if has_model:
            fit = self._fit(self.pool)
        else:
            assert isinstance(trainer, FrozenTrainer)
            if strategy.selector.needs_logits:
                say(f"{name} needs labels of two classes, so these images are chosen by coverage.")
                settings = dataclasses.replace(self.settings, strategy=Strategy("coverage"))
                strategy = build_strategy(settings, 1, self.cache)
            model = trainer.untrained(self.pool.images.shape[1:])
            fit = Fit(model, NO_VIEWS, self.settings.augment, {}, {})
        candidates = shortlisted(key, free, k, self.settings.budget.candidates)

        def rank(rows: Indices, count: int) -> Indices:
            query = checked_query(
                keys.derive(key, 0), strategy, self.pool, fit, candidates[rows], count
            )
            if query.state:
                raise UserError(
                    f"{name} keeps a state from query to query, which needs a pool that never "
                    "changes, so it works in run only. Choose another strategy.name."
                )
            return np.searchsorted(candidates, query.indices)

        features = scanner(fit.model, self.pool.images, candidates).originals().features
        return candidates[without_near_duplicates(rank, unit_norm(features), k)], random

    def estimate(self, random: Sequence[str]) -> Estimate | None:
        """The accuracy on the labeled ones of `random`, each judged by a model that never saw it.

        The strategy's own picks are hard by choice, and so would give a figure far too low.
        """
        pool = self.pool
        places = np.flatnonzero(np.isin(pool.labeled, self.rows(random)))
        if len(places) < FEWEST_FOR_AN_ESTIMATE or len(self.classes) < 2:
            return None
        right = 0
        for held in np.array_split(places, FOLDS):
            rest = Pool(pool.images, np.delete(pool.labeled, held), np.delete(pool.labels, held))
            found, _ = scanner(self._fit(rest).model, pool.images, pool.labeled[held]).originals(
                likeliest
            )
            right += int(np.sum(found == pool.labels[held]))
        from scipy import stats  # It takes a second, which the other commands need not wait for.

        low, high = stats.binomtest(right, len(places)).proportion_ci(method="wilson")
        return Estimate(right / len(places), float(low), float(high), len(places))

    @functools.cached_property
    def _strategy(self) -> Campal:
        return build_strategy(self.settings, max(len(self.classes), 1), self.cache)

    def _fit(self, pool: Pool) -> Fit:
        return self._strategy.fit(keys.derive(jax.random.key(self.settings.seed), "fit"), pool, {})
