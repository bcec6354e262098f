"""The interface between the loop and a strategy."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from jaxtyping import UInt8

from campal_jax import settings
from campal_jax.errors import UserError
from campal_jax.learn.classifier import Classifier
from campal_jax.learn.strength import Search
from campal_jax.pool import Pool
from campal_jax.types import Indices, Key

SHOWN_PICKS = 6
NO_VIEWS = Search(0, {})

State: TypeAlias = Mapping[str, Any]
"""What a strategy carries from cycle to cycle: nested dicts of arrays, and at first empty."""


class Fit(NamedTuple):
    """A trained model, and all else that `fit` hands to `select`."""

    model: Classifier
    search: Search
    augment: settings.Augment  # As configured, or as this cycle has tuned it.
    helpers: Any
    state: State


class Query(NamedTuple):
    """The images to label next, the strength they were judged at, and the first few's views."""

    indices: Indices
    search: Search
    views: UInt8[np.ndarray, "N V H W C"]
    state: State


class Strategy(Protocol):
    """Pure functions of a key and a pool. A strategy owns `fit` because some change training."""

    def fit(self, key: Key, pool: Pool, state: State) -> Fit:
        """Trains a model from scratch on the pool's labels. `state` is the last query's."""

    def select(self, key: Key, pool: Pool, fit: Fit, candidates: Indices, k: int) -> Query:
        """Chooses `k` distinct `candidates`, where 0 < k <= len(candidates)."""


def checked_picks(picks: Any, offered: Indices, k: int, chooser: object) -> Indices:
    """`picks` as an array, unless they are anything but `k` distinct ones of `offered`."""
    rows = np.asarray(picks)
    if rows.dtype.kind not in "iu" or rows.shape != (k,):
        fault = f"{rows.dtype} values shaped {list(rows.shape)}"
    elif len(strays := rows[~np.isin(rows, offered)]):
        fault = f"{strays[0]}, which is none of them"
    elif len(np.unique(rows)) < k:
        fault = "a row more than once"
    else:
        return rows.astype(int)
    raise UserError(
        f"{type(chooser).__name__} must return {k} distinct rows of the {len(offered):,} "
        f"candidates, as whole numbers, but returned {fault}."
    )
