"""Training for the small nets that some strategies fit after the classifier, in order to choose."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import jax
import numpy as np
import optax

from campal_jax.errors import UserError
from campal_jax.runtime import data_parallel, hosts, progress, sharding
from campal_jax.training.batches import global_batch, shuffled_epochs
from campal_jax.types import Indices, Key

HelperLoss: TypeAlias = Callable[[Any, Any, Key, Any], jax.Array]
"""`loss(weights, shared, keys, rows)`: a mean over `rows`, each of which has one of `keys`."""


def row_batches(key: Key, size: int, batch_size: int) -> Iterator[Indices]:
    """This host's part of each batch of row numbers below `size`, without end."""
    for rows, _ in shuffled_epochs(key, size, global_batch(batch_size)):
        yield hosts.own_part(rows)


def train_helper(
    key: Key,
    loss: HelperLoss,
    weights: Any,
    batches: Iterator[Any],
    *,
    steps: int,
    rate: float,
    shared: Any = None,
) -> Any:
    """The weights after `steps` of Adam on all devices. Equal `loss`es share their code."""
    state = data_parallel.replicate((np.int32(0), weights, optax.adam(rate).init(weights)))
    shared = data_parallel.replicate((jax.random.key_data(key), shared))
    with progress.phase("helper_training"), progress.bar(steps, "step") as bar:
        for _ in range(steps):
            state = _update(loss, rate)(state, shared, data_parallel.shard(next(batches)))
            bar.update()
        weights = jax.device_get(state[1])
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(weights)):
        raise UserError("The strategy's own net has NaN weights, so nothing was chosen.")
    return sharding.replicate(weights)


@functools.cache
def _update(loss: HelperLoss, rate: float) -> Callable[[Any, Any, Any], Any]:
    def update(state: Any, shared: Any, rows: Any) -> Any:
        step, weights, moments = state
        key = jax.random.fold_in(jax.random.wrap_key_data(shared[0]), step)
        row_keys = data_parallel.example_keys(key, jax.tree.leaves(rows)[0])
        gradients = jax.lax.pmean(jax.grad(loss)(weights, shared[1], row_keys, rows), sharding.AXIS)
        updates, moments = optax.adam(rate).update(gradients, moments)
        return step + 1, optax.apply_updates(weights, updates), moments

    return data_parallel.compile_step(update)
