"""Runs a compiled function over any number of rows, in tiles of one size."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from campal_jax.runtime import hosts
from campal_jax.types import Indices

T = TypeVar("T")


def tiles(indices: Indices, size: int) -> Iterator[tuple[Indices, int]]:
    """Cuts `indices` into tiles of one size, so that one compiled kernel serves any length.

    Yields each tile and how many of its entries are real; the last tile repeats its own.
    """
    for start in range(0, len(indices), size):
        tile = indices[start : start + size]
        yield np.resize(tile, size), len(tile)


def map_tiles(
    function: Callable[[Indices], Any],
    indices: Indices,
    size: int,
    on_done: Callable[[int], object] = lambda count: None,
) -> Any:
    """Calls `function` on each tile of the non-empty `indices`, and joins its rows in NumPy.

    The hosts take the tiles in turn, and all get the whole result.
    """

    def dispatch(tile_for_each_host: Indices) -> Any:
        tile = hosts.own_part(tile_for_each_host)
        with hosts.together(False):
            return function(tile)

    joined = None
    start = 0
    rounds = tiles(indices, size * hosts.count())
    for result, count in _one_ahead((dispatch(tile), n) for tile, n in rounds):
        leaves, structure = jax.tree.flatten(hosts.gather(result))
        if joined is None:
            joined = [np.empty((len(indices), *x.shape[1:]), x.dtype) for x in leaves]
        for whole, part in zip(joined, leaves, strict=True):
            whole[start : start + count] = np.asarray(part)[:count]
        start += count
        on_done(count)
    assert joined is not None
    return jax.tree.unflatten(structure, joined)


def _one_ahead(results: Iterator[T]) -> Iterator[T]:
    """Dispatches the next result before yielding this one, so that the device never waits."""
    waiting = next(results)
    for result in results:
        yield waiting
        waiting = result
    yield waiting
