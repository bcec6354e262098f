"""CAMPAL's cycle, Algorithm 1. With both strengths fixed at 0 it is the plain baseline."""

import dataclasses

import numpy as np

from campal_jax import keys, parallel, progress, settings
from campal_jax.augment.views import Augmenter, PoolViews, Requests
from campal_jax.learn.losses import virtual_loss_of
from campal_jax.learn.scan import Scanner
from campal_jax.learn.strength import Search, search_labeled, search_unlabeled, strength_for_repeats
from campal_jax.learn.train import Loss, Trainer
from campal_jax.pool import Pool
from campal_jax.strategies.base import SHOWN_PICKS, Fit, Query
from campal_jax.strategies.selectors import Random, Scene, Selector
from campal_jax.types import Images, Indices, Key, Predict


@dataclasses.dataclass(frozen=True)
class Campal:
    """A trainer and a selector, each given views of a strength that is searched every cycle."""

    augment: settings.Augment
    trainer: Trainer
    selector: Selector

    def fit(self, key: Key, pool: Pool) -> Fit:
        """Chooses the labeled strength, and trains on views of it."""
        augmenter = Augmenter.from_settings(self.augment)
        views = PoolViews(keys.derive(key, "views"), augmenter, pool.images, pool.labeled)
        search = self._labeled_strength(key, views, pool.labels)
        trainer = self.trainer
        if trainer.config.loss == "consistency" and search.strength:
            loss = Loss(virtual_loss_of(self.augment), augmenter.total)
            trainer = dataclasses.replace(trainer, loss=loss)
        with progress.phase("train"):
            model = trainer.fit(keys.derive(key, "train"), views, pool.labels, search.strength)
        return Fit(model, search)

    def select(self, key: Key, pool: Pool, model: Predict, candidates: Indices, k: int) -> Query:
        """Chooses the unlabeled strength by Eq. 1, and the query from views of it."""
        labeled, unlabeled = (pool.images, pool.labeled), (pool.images, candidates)
        return acquire(key, self.augment, self.selector, model, labeled, unlabeled, k)

    def _labeled_strength(self, key: Key, views: PoolViews, labels: Indices) -> Search:
        strengths, trainer = self.augment.labeled_strengths, self.trainer
        if len(set(strengths)) == 1:
            return Search(strengths[0], {})
        if self.augment.search == "repeats":
            steps = trainer.num_steps(len(views) * views.augmenter.total)
            return strength_for_repeats(steps * trainer.batch_size / len(views), strengths)
        with progress.phase("probe"):
            fraction = trainer.config.probe_fraction
            probe = trainer.fit(keys.derive(key, "probe"), views, labels, 0, fraction)
        with progress.phase("labeled_search"):
            scanner = Scanner(probe, views)
            return search_labeled(keys.derive(key, "search"), scanner, labels, self.augment)


def acquire(
    key: Key,
    augment: settings.Augment,
    selector: Selector,
    model: Predict,
    labeled: tuple[Images, Indices],
    unlabeled: tuple[Images, Indices],
    k: int,
) -> Query:
    """The second half of Algorithm 1, for any model. Each pool is images and its members."""
    augmenter = Augmenter.from_settings(augment)
    candidates, known = (
        Scanner(model, PoolViews(keys.derive(key, name), augmenter, *pool))
        for name, pool in (("unlabeled", unlabeled), ("labeled", labeled))
    )
    search = Search(0, {})
    if not isinstance(selector, Random):
        with progress.phase("unlabeled_search"):
            search = search_unlabeled(keys.derive(key, "search"), candidates, augment)
    rows = selector(keys.derive(key, "select"), Scene(candidates, known, search.strength), k)
    views = _all_views(candidates, rows[:SHOWN_PICKS], search.strength)
    return Query(candidates.views.members[rows], search, views)


def _all_views(scanner: Scanner, rows: Indices, strength: int) -> np.ndarray:
    numbers = np.arange(scanner.views.augmenter.count(strength))
    requests = Requests.grid(rows[:, None], numbers, strength)
    images = parallel.map_tiles(
        lambda tile: scanner.views.render(requests.take(tile)),
        np.arange(len(requests.rows)),
        scanner.batch_size,
    )
    return images.reshape(len(rows), len(numbers), *images.shape[1:])
