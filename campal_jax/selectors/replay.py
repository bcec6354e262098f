"""Asks for the images that another run asked for, to try its picks under another learner."""

import dataclasses

import numpy as np

from campal_jax.data.pool import Pool
from campal_jax.errors import UserError
from campal_jax.selectors.base import Query, WithoutViews
from campal_jax.storage.files import as_path
from campal_jax.storage.records import Record
from campal_jax.training.fit import Fit
from campal_jax.types import Key


@dataclasses.dataclass
class Replay(WithoutViews):
    """The picks of the run in `workdir` in their order, its first labels included."""

    workdir: str
    requires = ("fixed pool",)

    def check_data(self, fingerprint: str) -> None:
        """Refuses a run whose indices mean other images."""
        if (config := Record(as_path(self.workdir)).read_config()) is None:
            raise UserError(f"strategy.options.workdir: {self.workdir} holds no run to replay.")
        if config["data_fingerprint"] != fingerprint:
            raise UserError(f"{self.workdir} holds a run on other data, so it cannot be replayed.")

    def select(self, key: Key, pool: Pool, fit: Fit, k: int) -> Query:
        """The next `k` that are still unlabeled."""
        history = Record(as_path(self.workdir)).read_metrics()
        queries = [m["added"] for m in history] + [m["queried"] for m in history[-1:]]
        order = np.array([index for query in queries for index in query], int)
        if len(left := order[np.isin(order, pool.unlabeled)]) < k:
            raise UserError(
                f"{self.workdir} asked for {len(order):,} images, and this run wants more. Extend "
                "that run, or lower this one's budget."
            )
        return Query(left[:k], fit.state)
