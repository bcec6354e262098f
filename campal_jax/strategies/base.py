"""The interface between the loop and a strategy."""

from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import UInt8

from campal_jax.learn.classifier import Classifier
from campal_jax.learn.strength import Search
from campal_jax.pool import Pool
from campal_jax.types import Indices, Key, Predict

SHOWN_PICKS = 6
NO_VIEWS = Search(0, {})


class Fit(NamedTuple):
    """A trained model, and the strength that its labeled images were augmented at."""

    model: Classifier
    search: Search = NO_VIEWS


class Query(NamedTuple):
    """The images to label next, the strength they were judged at, and the first few's views."""

    indices: Indices
    search: Search
    views: UInt8[np.ndarray, "N V H W C"]


class Strategy(Protocol):
    """Pure functions of a key and a pool. A strategy owns `fit` because some change training."""

    def fit(self, key: Key, pool: Pool) -> Fit:
        """Trains a model from scratch on the pool's labels."""

    def select(self, key: Key, pool: Pool, model: Predict, candidates: Indices, k: int) -> Query:
        """Chooses `k` distinct `candidates`, where 0 < k <= len(candidates)."""
