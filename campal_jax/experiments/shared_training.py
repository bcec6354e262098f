"""Lets the runs of a sweep that differ only in their queries share their first training."""

import dataclasses
from collections.abc import Hashable

from campal_jax.config.controls import training_of
from campal_jax.config.schema import Settings
from campal_jax.data.pool import Pool
from campal_jax.learners.base import Learner
from campal_jax.runtime import flops
from campal_jax.training.fit import Fit, State
from campal_jax.types import Key

type LastTraining = dict[Hashable, tuple[Fit, int]]
"""At most one result with its FLOP, under all that decides it."""


@dataclasses.dataclass
class SharedTraining(Learner):
    """Stands in for `learner` in a run's first cycle, and gives the same result."""

    learner: Learner
    settings: Settings
    last: LastTraining

    def fit(self, key: Key, pool: Pool, state: State) -> Fit:
        """Trains unless the last run has done just that. The FLOP count either way."""
        settings = self.settings
        # These two may depend on the unlabeled strengths too.
        if ":" in settings.learner.name or settings.augment.search == "randaugment":
            return self.learner.fit(key, pool, state)
        identity = training_of(settings), pool.labeled.tobytes(), pool.labels.tobytes()
        if identity not in self.last:
            self.last.clear()
            with flops.counting() as work:
                self.last[identity] = self.learner.fit(key, pool, state), sum(work)
        fit, count = self.last[identity]
        flops.add_count(count)
        return fit._replace(augment=settings.augment)
