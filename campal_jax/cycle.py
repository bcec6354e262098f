"""The paper's Algorithm 1. Experiments and labelling projects both run this one cycle.

It does no I/O and ends at the question, whoever answers it.
"""

from campal_jax.data.pool import Pool
from campal_jax.learners.base import Learner
from campal_jax.runtime import keys
from campal_jax.selectors.base import Query, Selector, checked_picks
from campal_jax.training.fit import WARM_START, Fit, State
from campal_jax.types import Key


def cycle(
    key: Key, learner: Learner, selector: Selector, pool: Pool, state: State, k: int
) -> tuple[Fit, Query]:
    """Trains on the pool's labels, and asks for `k` more, or for all that are left."""
    # Eq. 2 chooses the labeled strength, and the model trains on views of that strength.
    if len(pool.labeled):
        fit = learner.fit(keys.derive(key, "fit"), pool, state)
    else:
        fit = learner.untrained(pool, state)
    candidates = pool.unlabeled
    if not (k := min(k, len(candidates))):
        return fit, Query(candidates[:0], fit.state)
    # Eq. 1 chooses the unlabeled strength, and views of that strength decide the query (Sec. 2.3).
    query = selector.select(key, pool, fit, k)
    if WARM_START in fit.state:  # A selector that returns only its own state must not end it.
        query = query._replace(state={**query.state, WARM_START: fit.state[WARM_START]})
    return fit, query._replace(indices=checked_picks(query.indices, candidates, k, selector))


def cycle_key(root: Key, number: int) -> Key:
    """The key of a cycle. Number -1 is the one that asks for the first labels."""
    return keys.derive(root, "first" if number < 0 else number)
