"""Lets the runs of a sweep that differ only in their queries share their first training."""

import dataclasses
from collections.abc import Hashable

from campal_jax.config.controls import training_of
from campal_jax.config.schema import Settings
from campal_jax.data.pool import Pool
from campal_jax.learners.base import Learner
from campal_jax.runtime import flops, progress
from campal_jax.training.fit import Fit, State
from campal_jax.types import Key

type LastTraining = dict[Hashable, tuple[Fit, int, dict[str, float]]]
"""At most one result with its FLOP and seconds, under all that decides it."""


@dataclasses.dataclass
class SharedTraining(Learner):
    """Stands in for `learner` in a run's first cycle, and gives the same result."""

    learner: Learner
    settings: Settings
    last: LastTraining

    def fit(self, key: Key, pool: Pool, state: State) -> Fit:
        """Trains unless the last run has done just that. Its cost counts either way."""
        settings = self.settings
        # These two may depend on the unlabeled strengths too.
        if ":" in settings.learner.name or settings.augment.search == "randaugment":
            return self.learner.fit(key, pool, state)
        identity = training_of(settings), pool.labeled.tobytes(), pool.labels.tobytes()
        seconds = progress.seconds()
        before = dict(seconds)
        if identity not in self.last:
            self.last.clear()
            with flops.counting() as work:
                fit = self.learner.fit(key, pool, state)
            spent = {phase: x - before.get(phase, 0) for phase, x in seconds.items()}
            self.last[identity] = fit, sum(work), {phase: x for phase, x in spent.items() if x}
        fit, count, spent = self.last[identity]
        flops.add_count(count)
        seconds.update({phase: before.get(phase, 0) + x for phase, x in spent.items()})
        return fit._replace(augment=settings.augment)
