"""Learning from the unlabeled pool, by training on views of images that the model has labeled.

The ideas are Noisy Student's (Xie et al., 2020) and FixMatch's (Sohn et al., 2020): the teacher
sees the original, and the student a strong view. Here the teacher is a head that is fitted to the
true labels, on the student's features, each time its rate has fallen to 0. So with a warm start a
whole experiment is one training.
"""

import dataclasses

import numpy as np

from campal_jax.data.pool import Pool
from campal_jax.errors import UserError
from campal_jax.learners.base import Learner, labeled_examples
from campal_jax.models.classifier import Classifier
from campal_jax.models.scan import Scanner
from campal_jax.runtime import hosts, keys, progress
from campal_jax.training.fit import WARM_START, Fit, State
from campal_jax.training.pseudo_labels import (
    Shares,
    class_shares,
    pseudo_labels,
    share_to_keep,
    teacher_scores,
)
from campal_jax.types import Key

_SHARES = "class_shares"
_MOST_LABELS = 4096  # In the teacher, whose work is cubic.


class SelfTraining(Learner):
    """Trains on the labels, and then `rounds` times as long on pseudo-labels too."""

    requires = ("trainable net",)
    reads_pool = True

    def __init__(
        self,
        rounds: int = 4,
        sample: int = 20_000,
        threshold: float = 0.4,
        labeled_share: float = 0.4,
        alignment: float = 1.0,
    ) -> None:
        """In each round, the model labels a new `sample` of the unlabeled images.

        It is sure of an image whose margin is `threshold` of what training aims for. At least
        `labeled_share` of what it then trains on has a true label. At an `alignment` of 1, the
        pseudo-labels have the classes' shares among the first labels, and at 0 any.
        """
        counts, shares = (rounds, sample), (threshold, labeled_share)
        if not all(type(x) is int and x > 0 for x in counts):
            raise UserError("learner.options: rounds and sample must be whole numbers above 0.")
        if not all(isinstance(x, int | float) and 0 <= x < 1 for x in shares):
            raise UserError("learner.options: threshold and labeled_share must lie in [0, 1).")
        if not (isinstance(alignment, int | float) and 0 <= alignment <= 1):
            raise UserError("learner.options: alignment must lie in [0, 1].")
        self.rounds, self.sample, self.alignment = *counts, alignment
        self.threshold, self.labeled_share = shares

    def fit(self, key: Key, pool: Pool, state: State) -> Fit:
        """With a warm start, the last cycle's model is the first teacher."""
        augment, search = self.choose_strength(key, pool)
        plain = labeled_examples(key, pool, augment, search.strength)
        trainer = self.trainer_for(augment, search.strength)
        train = dataclasses.replace(trainer.config, steps=trainer.num_steps(len(plain)))
        trainer = dataclasses.replace(trainer, config=train)
        with progress.phase("train"):
            if WARM_START in state:
                trained = trainer.restored(pool.images, state[WARM_START])
            else:
                trained = trainer.fit(keys.derive(key, "train"), plain)
        # From the first labels if there is a state, since later ones are no random sample.
        shares = state.get(_SHARES, class_shares(pool.labels, trainer.backbone.num_classes))
        guesses = np.full(len(pool.images), -1)
        for number in range(self.rounds):
            own = keys.derive(key, "round", number)
            guessed = self._guess(own, trained.model, pool, shares)
            guesses[guessed.labeled] = guessed.labels
            examples = labeled_examples(
                own, self._mix(own, pool, guessed), augment, search.strength
            )
            with progress.phase("train"):
                trained = trainer.fit(keys.derive(own, "train"), examples, start=trained.weights())
        if self.config.warm_start:
            state = {**state, WARM_START: trained.weights(), _SHARES: shares}
        rows = np.flatnonzero(guesses >= 0)
        guessed = Pool(pool.images, rows, guesses[rows])
        return Fit(trained.model, search, augment, train, trained.helpers, state, guessed)

    def work(self, steps: int, unlabeled: int, is_first: bool) -> tuple[int, int]:
        """Each round takes the configured steps, and classifies its sample."""
        trainings = self.rounds + (is_first or not self.config.warm_start)
        return trainings * steps, self.rounds * min(self.sample, unlabeled)

    def _guess(self, key: Key, model: Classifier, pool: Pool, shares: Shares) -> Pool:
        """The pool with pseudo-labels alone."""
        if not len(sample := keys.subset(keys.derive(key, "sample"), pool.unlabeled, self.sample)):
            return Pool(pool.images)
        outputs = Scanner.of(model, pool.images, sample).originals()
        places = keys.subset(keys.derive(key, "labels"), np.arange(len(pool.labels)), _MOST_LABELS)
        features = Scanner.of(model, pool.images, pool.labeled[places]).features()
        labels = pool.labels[places]
        scores = hosts.from_first(lambda: teacher_scores(outputs.features, features, labels))
        least_margin = self.threshold * (1 - self.trainer.config.label_smoothing)
        kept, known = share_to_keep(scores, outputs.logits, least_margin), np.unique(labels)
        shares = shares[known] / shares[known].sum()
        rows, classes = pseudo_labels(scores, shares, kept, self.alignment)
        return Pool(pool.images, sample[rows], known[classes])

    def _mix(self, key: Key, pool: Pool, guessed: Pool) -> Pool:
        """Both kinds of labels, the true ones repeated up to their share."""
        odds = self.labeled_share / (1 - self.labeled_share)
        count = max(round(odds * len(guessed.labeled)), len(pool.labeled))
        rows = np.resize(keys.generator(key).permutation(len(pool.labeled)), count)
        return guessed.reveal(pool.labeled[rows], pool.labels[rows])
