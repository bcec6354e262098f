"""What training sees, and in which order."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from campal_jax.augment.views import PoolViews, Requests
from campal_jax.runtime import device, hosts, keys
from campal_jax.types import Images, Indices, Key


def global_batch(size: int) -> int:
    """`size`, rounded up to a multiple of the device count of all hosts."""
    return size + -size % len(hosts.devices())


def shuffled_epochs(key: Key, size: int, block: int) -> Iterator[tuple[Indices, Indices]]:
    """Yields, without end, `block` numbers below `size` at a time, and the epoch of each.

    Each epoch is a new permutation that runs straight into the next, so no batch is padded.
    """
    rng = keys.generator(key)
    waiting = np.empty(0, int)
    for start in itertools.count(0, block):
        missing = -(-(block - len(waiting)) // size)
        waiting = np.concatenate([waiting, *(rng.permutation(size) for _ in range(missing))])
        yield waiting[:block], (start + np.arange(block)) // size
        waiting = waiting[block:]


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

    def __len__(self) -> int:
        return len(self.views) * self.views.augmenter.count(self.strength)

    @property
    def stretch(self) -> float:
        """A factor on the configured number of steps."""
        return 1.0

    def take(self, rows: Indices) -> "Examples":
        """The examples of the labeled images at `rows`, which may repeat."""
        views = copy.copy(self.views)
        views.members = views.members[rows]
        return dataclasses.replace(self, views=views, labels=self.labels[rows])

    def stream(
        self, key: Key, shape: tuple[int, int, int], fresh: bool
    ) -> Iterator[tuple[Requests, Any]]:
        """Yields, without end, requests shaped `[steps, batch, views of one image]`.

        Beside them come arrays of that shape for the objective to read, of which here are none.
        """
        steps, batch, group = shape
        groups_per_row = max(len(self) // len(self.views) // group, 1)
        for items, epochs in shuffled_epochs(key, len(self.views) * groups_per_row, steps * batch):
            rows, first_views = np.divmod(items.reshape(steps, batch, 1), groups_per_row)
            if fresh:
                first_views += epochs.reshape(rows.shape) * self.views.augmenter.total
            fields = np.broadcast_arrays(rows, first_views + np.arange(group), self.strength)
            yield Requests(*fields), ()
