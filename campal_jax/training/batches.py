"""What training sees, and in which order."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from campal_jax.augment.views import PoolViews, Requests
from campal_jax.runtime import device, hosts, keys
from campal_jax.types import Array, Images, Indices, Key

_SHUFFLE_ROUNDS = 24


def global_batch(size: int) -> int:
    """`size`, rounded up to a multiple of the device count of all hosts."""
    return size + -size % len(hosts.devices())


@functools.partial(device.numpy_or_jit, static_argnums=4)
def _shuffled(salt: Any, size: int, epoch: int, offset: int, block: int) -> tuple[Array, Array]:
    """The swap-or-not shuffle (Hoang et al., 2012), which finds any place of a permutation alone.

    So the order needs no array of `size`, and an accelerator works it out for itself.
    """
    xp = salt.__array_namespace__()
    later, numbers = divmod(offset + xp.arange(block), size)
    salts = keys.scramble(salt, epochs := epoch + later)
    for _ in range(_SHUFFLE_ROUNDS):
        salts = keys.scramble(salts, epochs + 1)
        partners = ((salts >> 1).astype(np.int32) - numbers) % size
        swaps = keys.scramble(salts, xp.maximum(numbers, partners)) & 1
        numbers = xp.where(swaps, partners, numbers)
    return numbers, epochs


def shuffled_epochs(salt: Array, size: int, block: int) -> Iterator[tuple[Any, Any]]:
    """Yields, without end, `block` numbers below `size` at a time, and the epoch of each.

    Each epoch is a new permutation that runs straight into the next, so no batch is padded. The
    numbers lie where `salt` does.
    """
    for start in itertools.count(0, block):
        yield _shuffled(salt, size, *divmod(start, size), block)


def sample_of(pool: Images) -> Images:
    """Evenly spaced images, from which a net takes its normalisation."""
    count = min(len(pool), max(2**21 // math.prod(pool.shape[1:3]), 64))
    return device.take(pool, np.linspace(0, len(pool) - 1, count).astype(int))


@dataclasses.dataclass(frozen=True)
class Examples:
    """The views at `strength` of images with `labels`. `pool` gives a net its normalisation."""

    views: PoolViews
    labels: Indices
    strength: int
    pool: Images
    stretch: float = dataclasses.field(default=1.0, kw_only=True)  # A factor on the steps.

    def __len__(self) -> int:
        return len(self.views) * self.views.augmenter.count(self.strength)

    def take(self, rows: Indices) -> "Examples":
        """The examples of the labeled images at `rows`, which may repeat."""
        return dataclasses.replace(self, views=self.views.take(rows), labels=self.labels[rows])

    def stream(
        self, key: Key, shape: tuple[int, int, int], fresh: bool
    ) -> Iterator[tuple[Requests, Any]]:
        """Yields, without end, requests shaped `[steps, batch, views of one image]`.

        Beside them come arrays of that shape for the objective to read, of which here are none.
        """
        steps, batch, group = shape
        groups_per_row = max(len(self) // len(self.views) // group, 1)
        salt, stride = self.views.beside_images(keys.salt(key)), fresh * self.views.augmenter.total
        for order in shuffled_epochs(salt, len(self.views) * groups_per_row, steps * batch):
            rows, views = _rows_and_views(shape, groups_per_row, stride, *order)
            yield Requests(rows, views, np.array(self.strength)), ()


@functools.partial(device.numpy_or_jit, static_argnums=0)
def _rows_and_views(
    shape: tuple[int, int, int], groups_per_row: int, stride: int, items: Any, epochs: Any
) -> list[Array]:
    rows, first_views = divmod(items.reshape(*shape[:2], 1), groups_per_row)
    views = first_views + stride * epochs.reshape(rows.shape) + np.arange(shape[2])
    return items.__array_namespace__().broadcast_arrays(rows, views)
