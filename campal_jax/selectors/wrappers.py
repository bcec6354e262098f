"""Selectors that wrap a selector, and change what it is offered or what becomes of its picks."""

import dataclasses

import numpy as np

from campal_jax.acquire.clusters import unit_norm
from campal_jax.acquire.near_duplicates import without_near_duplicates
from campal_jax.data.pool import Pool
from campal_jax.models.scan import Scanner
from campal_jax.runtime import keys
from campal_jax.selectors.base import Query, Selector
from campal_jax.training.fit import Fit
from campal_jax.types import Indices, Key


@dataclasses.dataclass
class Shortlist(Selector):
    """Offers `size` random candidates. No more than the query would leave no choice: then all."""

    selector: Selector
    size: int

    def select(self, key: Key, pool: Pool, fit: Fit, k: int) -> Query:
        """The selector's query from a new shortlist."""
        size = self.size if self.size > k else 0
        candidates = keys.subset(keys.derive(key, "candidates"), pool.unlabeled, size)
        return self.selector.select(key, pool.offering(candidates), fit, k)


@dataclasses.dataclass
class WithoutNearDuplicates(Selector):
    """Passes over a pick whose features have this `cosine`, or more, with an earlier pick's."""

    selector: Selector
    cosine: float

    def select(self, key: Key, pool: Pool, fit: Fit, k: int) -> Query:
        """The selector's query, continued where near-duplicates have left gaps."""
        candidates, queries = pool.unlabeled, []

        def rank(rows: Indices, count: int) -> Indices:
            queries.append(self.selector.select(key, pool.offering(candidates[rows]), fit, count))
            return np.searchsorted(candidates, queries[-1].indices)

        features = Scanner.of(fit.model, pool.images, candidates).features()
        rows = without_near_duplicates(rank, unit_norm(features), k, self.cosine)
        return queries[0]._replace(indices=candidates[rows])


@dataclasses.dataclass
class ColdStart(Selector):
    """Lets `first` choose until two classes have labels, and a model can be unsure between them."""

    selector: Selector
    first: Selector

    def select(self, key: Key, pool: Pool, fit: Fit, k: int) -> Query:
        """The query of one of the two."""
        chosen = self.selector if len(np.unique(pool.labels)) > 1 else self.first
        return chosen.select(key, pool, fit, k)


@dataclasses.dataclass
class RandomShare(Selector):
    """Draws one question in `every` at random, so that accuracy can be estimated on those."""

    selector: Selector
    every: int

    def select(self, key: Key, pool: Pool, fit: Fit, k: int) -> Query:
        """The selector's picks, and then the random ones."""
        free = pool.unlabeled
        asked = len(pool.images) - len(free)
        count = (asked + k) // self.every - asked // self.every
        drawn = keys.generator(keys.derive(key, "random")).choice(free, count, replace=False)
        query = Query(free[:0], fit.state)
        if count < k:
            query = self.selector.select(
                key, pool.offering(np.setdiff1d(free, drawn)), fit, k - count
            )
        return query._replace(
            indices=np.append(query.indices, drawn), num_random=query.num_random + count
        )
