"""CAMPAL's cycle, Algorithm 1. With both strengths fixed at 0 it is the plain baseline."""

import dataclasses
from typing import ClassVar

import numpy as np

from campal_jax import keys, parallel, progress, settings
from campal_jax.augment.views import Augmenter, PoolViews, Requests
from campal_jax.errors import UserError
from campal_jax.learn.batches import Examples
from campal_jax.learn.losses import virtual_loss_of
from campal_jax.learn.objective import Loss, Objective
from campal_jax.learn.scan import Scanner
from campal_jax.learn.strength import Search, search_labeled, search_unlabeled, strength_for_repeats
from campal_jax.learn.train import Trainer
from campal_jax.pool import Pool
from campal_jax.strategies import randaugment
from campal_jax.strategies.base import NO_VIEWS, SHOWN_PICKS, Fit, Query, State, checked_picks
from campal_jax.strategies.selectors import Scene, Selector
from campal_jax.types import Images, Indices, Key, Predict


@dataclasses.dataclass(frozen=True)
class Campal:
    """A trainer and a selector, each given views of a strength that is searched every cycle.

    A method that changes training is a subclass. It names its `objective` and `selector_type`,
    and may override `examples` and `choose`.
    """

    augment: settings.Augment
    trainer: Trainer
    selector: Selector

    objective: ClassVar[Objective] = Objective()
    selector_type: ClassVar[type[Selector]]
    # Whether its state names images by their place in the pool, which must then not change.
    remembers: ClassVar[bool] = False

    def fit(self, key: Key, pool: Pool, state: State) -> Fit:
        """Chooses the labeled strength, and trains on views of it."""
        augment, search = self._tune(key, pool)
        plain = _labeled_examples(key, pool, augment, search.strength)
        objective = self.objective
        if self.trainer.config.loss == "consistency" and search.strength:
            if objective.loss != Loss():
                raise UserError(
                    f"train.loss=consistency would replace the loss of {type(self).__name__}'s "
                    "objective. Keep one of them."
                )
            loss = Loss(virtual_loss_of(augment), plain.views.augmenter.total)
            objective = dataclasses.replace(objective, loss=loss)
        trainer = dataclasses.replace(self.trainer, objective=objective)
        with progress.phase("train"):
            examples, state = self.examples(keys.derive(key, "examples"), plain, state)
            model, helpers = trainer.fit(keys.derive(key, "train"), examples)
        return Fit(model, search, augment, helpers, state)

    def select(self, key: Key, pool: Pool, fit: Fit, candidates: Indices, k: int) -> Query:
        """Chooses the unlabeled strength by Eq. 1, and the query from views of it."""
        pools = (pool.images, pool.labeled), (pool.images, candidates)
        scene, search = survey(key, fit.augment, self.selector, fit.model, *pools)
        size = len(pool.labeled) * scene.labeled.views.augmenter.count(fit.search.strength)
        train = dataclasses.replace(self.trainer.config, steps=max(self.trainer.num_steps(size), 1))
        scene = scene._replace(labels=pool.labels, train=train, helpers=fit.helpers)
        rows, state = self.choose(keys.derive(key, "select"), scene, k, fit.state)
        chooser = self.selector if type(self).choose is Campal.choose else self
        rows = checked_picks(rows, np.arange(len(candidates)), k, chooser)
        views = _all_views(scene.candidates, rows[:SHOWN_PICKS], search.strength)
        return Query(candidates[rows], search, views, state)

    def examples(self, key: Key, plain: Examples, state: State) -> tuple[Examples, State]:
        """What to train on, and the state for `choose`."""
        return plain, state

    def choose(self, key: Key, scene: Scene, k: int, state: State) -> tuple[Indices, State]:
        """The rows of the chosen candidates, and the state for the next cycle."""
        return self.selector(key, scene, k), state

    def _tune(self, key: Key, pool: Pool) -> tuple[settings.Augment, Search]:
        augment, trainer = self.augment, self.trainer
        strengths = augment.labeled_strengths
        if augment.search == "randaugment" and any(strengths + augment.unlabeled_strengths):
            return randaugment.tune(keys.derive(key, "search"), augment, trainer, pool)
        if len(set(strengths)) == 1:
            return augment, Search(strengths[0], {})
        originals = _labeled_examples(key, pool, augment, 0)
        if augment.search == "repeats":
            steps = trainer.num_steps(len(originals) * originals.views.augmenter.total)
            repeats = steps * trainer.batch_size / len(originals)
            return augment, strength_for_repeats(repeats, strengths)
        with progress.phase("probe"):
            probe = trainer.fit(keys.derive(key, "probe"), originals, trainer.config.probe_fraction)
        with progress.phase("labeled_search"):
            scanner = Scanner(probe.model, originals.views)
            return augment, search_labeled(
                keys.derive(key, "search"), scanner, pool.labels, augment
            )


def _labeled_examples(key: Key, pool: Pool, augment: settings.Augment, strength: int) -> Examples:
    augmenter = Augmenter.from_settings(augment)
    views = PoolViews(keys.derive(key, "views"), augmenter, pool.images, pool.labeled)
    return Examples(views, pool.labels, strength, pool.images)


def survey(
    key: Key,
    augment: settings.Augment,
    selector: Selector,
    model: Predict,
    labeled: tuple[Images, Indices],
    unlabeled: tuple[Images, Indices],
) -> tuple[Scene, Search]:
    """Runs Eq. 1 for any model, and sets the selector's scene. A pool is images and its members."""
    augmenter = Augmenter.from_settings(augment)
    candidates, known = (
        Scanner(model, PoolViews(keys.derive(key, name), augmenter, *pool))
        for name, pool in (("unlabeled", unlabeled), ("labeled", labeled))
    )
    search = NO_VIEWS
    if selector.takes_views:
        with progress.phase("unlabeled_search"):
            search = search_unlabeled(keys.derive(key, "search"), candidates, augment)
    return Scene(candidates, known, search.strength), search


def _all_views(scanner: Scanner, rows: Indices, strength: int) -> np.ndarray:
    numbers = np.arange(scanner.views.augmenter.count(strength))
    requests = Requests.grid(rows[:, None], numbers, strength)
    images = parallel.map_tiles(
        lambda tile: scanner.views.render(requests.take(tile)),
        np.arange(len(requests.rows)),
        scanner.batch_size,
    )
    return images.reshape(len(rows), len(numbers), *images.shape[1:])
