"""The order in which training sees the views of the labeled images."""

import itertools
from collections.abc import Iterator

import numpy as np

from campal_jax import keys
from campal_jax.types import Indices, Key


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
