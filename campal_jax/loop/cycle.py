"""One cycle: fit, then select. It does no I/O and ends at the question, whoever answers it."""

import numpy as np

from campal_jax import keys, settings
from campal_jax.pool import Pool
from campal_jax.strategies.base import NO_VIEWS, Fit, Query, State, Strategy, checked_picks
from campal_jax.types import Indices, Key


def first_query(key: Key, pool: Pool, budget: settings.Budget) -> Indices:
    """A uniform draw that no strategy has a say in, so that runs with one seed are paired."""
    return keys.generator(key).permutation(pool.unlabeled)[: budget.initial]


def run_cycle(
    key: Key, strategy: Strategy, pool: Pool, state: State, k: int, shortlist: int
) -> tuple[Fit, Query]:
    """Trains on the pool's labels, and asks for `k` more, or for all that are left."""
    fit = strategy.fit(keys.derive(key, "fit"), pool, state)
    candidates = shortlisted(key, pool.unlabeled, k, shortlist)
    if not len(candidates):
        no_views = np.empty((0, 1, *pool.images.shape[1:]), np.uint8)
        return fit, Query(candidates, NO_VIEWS, no_views, fit.state)
    k = min(k, len(candidates))
    return fit, checked_query(keys.derive(key, "select"), strategy, pool, fit, candidates, k)


def checked_query(
    key: Key, strategy: Strategy, pool: Pool, fit: Fit, candidates: Indices, k: int
) -> Query:
    """The strategy's query, which is refused unless it names `k` distinct `candidates`."""
    query = strategy.select(key, pool, fit, candidates, k)
    return query._replace(indices=checked_picks(query.indices, candidates, k, strategy))


def shortlisted(key: Key, unlabeled: Indices, k: int, size: int) -> Indices:
    """The cycle's candidates. A shortlist no longer than the query would leave no choice."""
    return keys.subset(keys.derive(key, "candidates"), unlabeled, size if size > k else 0)
