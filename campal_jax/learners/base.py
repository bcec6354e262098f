"""Supervised training on views of a searched strength: the first half of Algorithm 1."""

import dataclasses
from typing import Any, ClassVar

from campal_jax.augment.losses import virtual_loss_of
from campal_jax.augment.search import NO_VIEWS, Search, search_labeled, strength_for_repeats
from campal_jax.augment.views import Augmenter, PoolViews
from campal_jax.config import schema
from campal_jax.data.pool import Pool
from campal_jax.errors import UserError
from campal_jax.learners import randaugment
from campal_jax.models.scan import Scanner
from campal_jax.runtime import keys, progress
from campal_jax.training.batches import Examples
from campal_jax.training.fit import WARM_START, Fit, State
from campal_jax.training.objective import Loss, Objective
from campal_jax.training.trainer import Trainer
from campal_jax.types import Key


class Learner:
    """Trains a model on a pool. A subclass may name an `objective`, and override `examples`."""

    # These are set from the config.
    trainer: Trainer
    augment: schema.Augment
    config: schema.Learner

    objective = Objective()
    # What it cannot do without, and what it offers a selector: see `methods.py`.
    requires: ClassVar[tuple[str, ...]] = ()
    provides: ClassVar[tuple[str, ...]] = ()
    reads_pool: ClassVar[bool] = False  # Whether it learns from the unlabeled images too.

    def fit(self, key: Key, pool: Pool, state: State) -> Fit:
        """Chooses the labeled strength, and trains on views of it."""
        augment, search = self.choose_strength(key, pool)
        plain = labeled_examples(key, pool, augment, search.strength)
        trainer = self.trainer_for(augment, search.strength)
        start, steps = state.get(WARM_START), self.trainer.num_steps(len(plain))
        fraction = self.config.warm_steps(steps) / steps if start else 1
        with progress.phase("train"):
            examples, state = self.examples(keys.derive(key, "examples"), plain, state)
            helpers = self.first_helpers(state)
            trained = trainer.fit(keys.derive(key, "train"), examples, fraction, start, helpers)
        if self.config.warm_start and not trainer.backbone.is_frozen:
            state = {**state, WARM_START: trained.weights()}
        train = dataclasses.replace(trainer.config, steps=max(round(steps * fraction), 1))
        return Fit(trained.model, search, augment, train, trained.helpers, state)

    def examples(self, key: Key, plain: Examples, state: State) -> tuple[Examples, State]:
        """What to train on, given the labeled images' views, and the state to pass on."""
        return plain, state

    def first_helpers(self, state: State) -> Any:
        """The weights from which the objective's nets go on, or None for new ones."""
        return None

    def work(self, steps: int, unlabeled: int, is_first: bool) -> tuple[int, int]:
        """For a dry run: a cycle's steps, given the configured ones, and images classified."""
        is_warm = self.config.warm_start and not is_first
        return self.config.warm_steps(steps) if is_warm else steps, 0

    def untrained(self, pool: Pool, state: State) -> Fit:
        """What there is before the first label: at most, pretrained features."""
        model = self.trainer.untrained(pool.images)
        return Fit(model, NO_VIEWS, self.augment, self.trainer.config, {}, state)

    def trainer_for(self, augment: schema.Augment, strength: int) -> Trainer:
        """The trainer with this learner's objective, or with `train.objective`."""
        objective, given = self.objective, self.trainer.objective
        if given != Objective():
            if type(objective) is not Objective:
                raise UserError(
                    f"train.objective would replace {type(objective).__name__}, the learner's own. "
                    "Drop it, or set learner.name=supervised."
                )
            objective = given.replace(dropout=given.dropout or objective.dropout)
        if self.trainer.config.loss == "consistency" and strength:
            if objective.loss != Loss():
                raise UserError("train.loss=consistency would replace the objective's own loss.")
            loss = Loss(virtual_loss_of(augment), Augmenter.from_settings(augment).total)
            objective = objective.replace(loss=loss)
        return dataclasses.replace(self.trainer, objective=objective)

    def choose_strength(self, key: Key, pool: Pool) -> tuple[schema.Augment, Search]:
        """Eq. 2 under a probe, a short training on the originals, or another `augment.search`."""
        augment, trainer = self.augment, self.trainer
        strengths, search_key = augment.labeled_strengths, keys.derive(key, "search")
        if augment.search == "randaugment" and any(strengths + augment.unlabeled_strengths):
            return randaugment.tune(search_key, augment, trainer, pool)
        if len(set(strengths)) == 1:
            return augment, Search(strengths[0], {})
        originals = labeled_examples(key, pool, augment, 0)
        if augment.search == "repeats":
            steps = trainer.num_steps(len(originals) * originals.views.augmenter.total)
            repeats = steps * trainer.batch_size / len(originals)
            return augment, strength_for_repeats(repeats, strengths)
        with progress.phase("probe"):
            probe = trainer.fit(keys.derive(key, "probe"), originals, trainer.config.probe_fraction)
        with progress.phase("labeled_search"):
            scanner = Scanner(probe.model, originals.views)
            return augment, search_labeled(search_key, scanner, pool.labels, augment)


class WithDropout(Learner):
    """Trains with dropout before the last layer, which BALD then samples (Gal et al., 2017)."""

    objective = Objective(dropout=0.3)
    requires = ("stages",)


def labeled_examples(key: Key, pool: Pool, augment: schema.Augment, strength: int) -> Examples:
    """The views of the pool's labeled images."""
    augmenter = Augmenter.from_settings(augment)
    views = PoolViews(keys.derive(key, "views"), augmenter, pool.images, pool.labeled)
    return Examples(views, pool.labels, strength, pool.images)
