"""Runs a classifier over the views of a pool, in tiles of one size."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from campal_jax import parallel, progress
from campal_jax.augment.views import PoolViews, Requests, tile_size
from campal_jax.errors import UserError
from campal_jax.learn.classifier import Classifier
from campal_jax.types import Indices, Outputs, Predict

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Scanner:
    """A model and the views that it looks at. No more than a tile of views exists at a time."""

    predict: Predict
    views: PoolViews

    @property
    def batch_size(self) -> int:
        """How many views the model gets in each call."""
        if isinstance(self.predict, Classifier):
            return self.predict.batch_size
        return tile_size(self.views.images.shape[1:])

    def each(self, reduce: Callable[[Outputs], T], requests: Requests) -> T:
        """`reduce` of the outputs of single views, with a row for each request."""
        return parallel.map_tiles(
            lambda tile: reduce(self._classify(requests.take(tile))),
            np.arange(len(requests.rows)),
            self.batch_size,
        )

    def across_views(
        self, reduce: Callable[[Outputs, Requests], T], rows: Indices, strengths: tuple[int, ...]
    ) -> T:
        """`reduce` of all views of each row at all strengths, given outputs `[N, S, V, ...]`."""
        shape = (len(strengths), self.views.augmenter.count(max(strengths)))

        def scan(tile: Indices) -> T:
            grid = Requests.grid(tile[:, None, None], np.arange(shape[1]), np.c_[list(strengths)])
            batches = parallel.tiles(np.arange(len(grid.rows)), self.batch_size)
            parts = [self._classify(grid.take(batch)) for batch, _ in batches]
            bar.update(min(len(tile), bar.total - bar.n))
            return reduce(_join(parts, (len(tile), *shape)), grid)

        with progress.bar(len(rows), "image") as bar:
            return parallel.map_tiles(scan, rows, max(self.batch_size // (shape[0] * shape[1]), 1))

    def _classify(self, requests: Requests) -> Outputs:
        images = self.views.render(requests)
        if isinstance(self.predict, Classifier):
            return self.predict.on_tile(images)
        return _as_outputs(self.predict(images), len(images))


def _as_outputs(result: object, count: int) -> Outputs:
    """Checks what a user's function returned. Logits alone serve as the features too."""
    parts = [jnp.asarray(x) for x in (result if isinstance(result, tuple | list) else [result] * 2)]
    if len(parts) != 2 or any(x.ndim != 2 or len(x) != count for x in parts):
        raise UserError(
            f"For {count} images the model must return logits [{count}, classes], or those and "
            f"features [{count}, size], but it returned {[list(x.shape) for x in parts]}."
        )
    return Outputs(*(x.astype(jnp.float32) for x in parts))


@jax.jit(static_argnums=1)
def _join(parts: list[Outputs], shape: tuple[int, ...]) -> Outputs:
    def join(*arrays: jax.Array) -> jax.Array:
        return jnp.concatenate(arrays)[: np.prod(shape)].reshape(*shape, -1)

    return jax.tree.map(join, *parts)


def require_numbers(values: np.ndarray) -> np.ndarray:
    """Returns what was computed from a model's outputs, unless the model is broken."""
    if np.isnan(values).any():
        raise UserError("The model gives NaN outputs, so nothing was chosen. Check its training.")
    return values
