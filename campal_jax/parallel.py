"""Where arrays live and how work spreads over devices. The one place that calls `pmap`."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from campal_jax.types import Array, Indices

AXIS = "devices"
T = TypeVar("T")


def on_cpu() -> bool:
    """Whether JAX computes on the CPU, which wants small tiles and float32."""
    return jax.default_backend() == "cpu"


def round_up(size: int) -> int:
    """The smallest multiple of the device count that holds `size`."""
    return size + -size % jax.local_device_count()


@functools.cache
def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.local_devices()), (AXIS,)), PartitionSpec(*axes))


def replicate(tree: T) -> T:
    """Puts a copy of `tree` on every device, so that later calls need not send it again."""
    return jax.device_put(tree, _sharding())


def shard(tree: T) -> T:
    """Deals out the leading axis of each array to the devices, in equal runs."""
    return jax.device_put(tree, _sharding(AXIS))


@functools.cache
def _compiler_options() -> dict[str, str]:
    """Keeps XLA from handing work to YNNPACK, where our kernels and nets run up to 2x slower."""
    options = {"xla_cpu_experimental_ynn_fusion_type": ""}
    try:
        jax.jit(lambda: 0, compiler_options=options)()
    except jax.errors.JaxRuntimeError:
        return {}  # The option is experimental, and a later XLA may not know it.
    return options


def _pmap(function: Callable[[Any, Any], T], shared: Any, rows: Any, out_axes: int | None) -> T:
    """`function(shared, rows)` under pmap, each device getting its run of `rows`."""
    shards = jax.tree.map(lambda x: x.reshape(jax.local_device_count(), -1, *x.shape[1:]), rows)
    leaves, structure = jax.tree.flatten((shared, shards))
    # An axis for each leaf: given one for each argument, JAX 0.10's pmap takes them for the
    # leaves' whenever the two counts happen to agree, and silently maps the wrong arrays.
    axes = (None,) * len(jax.tree.leaves(shared)) + (0,) * len(jax.tree.leaves(rows))
    return jax.pmap(
        lambda *flat: function(*jax.tree.unflatten(structure, flat)),
        AXIS,
        in_axes=axes,
        out_axes=out_axes,
    )(*leaves)


def _compiled(function: Callable[..., T], num_shared: int, **options: Any) -> Callable[..., T]:
    """`function` under jit, with its last argument dealt out and the others on every device."""

    @functools.cache  # Deferred, because asking for the devices starts the backend.
    def build() -> Callable[..., T]:
        return jax.jit(
            function,
            in_shardings=(*[_sharding()] * num_shared, _sharding(AXIS)),
            compiler_options=_compiler_options() if on_cpu() else None,
            **options,
        )

    def call(*arguments: Any) -> T:
        *shared, rows = arguments
        # jit sends host arrays itself, but refuses device arrays that are laid out otherwise.
        return build()(
            *shared, jax.tree.map(lambda x: shard(x) if isinstance(x, jax.Array) else x, rows)
        )

    return call


def spread(function: Callable[[Any, Any], T]) -> Callable[[Any, Any], T]:
    """Runs `function(shared, rows)` on all devices, each with its part of `rows`.

    Every array in `rows`, and in the result, has a leading axis that the device count divides.
    """

    def joined(shared: Any, rows: Any) -> T:
        shards = _pmap(function, shared, rows, out_axes=0)
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), shards)

    return _compiled(joined, num_shared=1)


def in_lockstep(update: Callable[[T, Any, Any], T]) -> Callable[[T, Any, Any], T]:
    """Runs `update(state, shared, rows)` on all devices, which must agree on the new state.

    The old state's buffers are reused, so do not read it again.
    """

    def agreed(state: T, shared: Any, rows: Any) -> T:
        return _pmap(lambda both, part: update(both[0], both[1], part), (state, shared), rows, None)

    return _compiled(agreed, num_shared=2, donate_argnums=0)


def resident(rows: Array) -> Array:
    """Keeps `rows` on the device if they fit in a quarter of its memory, and else on the host."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)
    return jnp.asarray(rows) if rows.nbytes <= limit // 4 else np.asarray(rows)


def empty_bytes(shape: tuple[int, ...]) -> np.ndarray:
    """An empty uint8 array, aligned so that JAX on CPU adopts it without a copy."""
    size = math.prod(shape)
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].reshape(shape)


def viewable(rows: Array) -> Array:
    """On CPU, the NumPy view of `rows`, which slices without copying or compiling."""
    return np.asarray(rows) if on_cpu() else rows


def take(rows: Array, indices: Indices) -> Array:
    """`rows[indices]`, gathered wherever `rows` lives."""
    rows = viewable(rows)
    if isinstance(rows, jax.Array):
        return jnp.take(rows, indices, axis=0)
    # A pass over a whole array asks for runs, which need no copy.
    return rows[indices[0] : indices[-1] + 1] if (np.diff(indices) == 1).all() else rows[indices]


def tiles(indices: Indices, size: int) -> Iterator[tuple[Indices, int]]:
    """Cuts `indices` into tiles of one size, so that one compiled kernel serves any length.

    Yields each tile and how many of its entries are real; the last tile repeats its own.
    """
    for start in range(0, len(indices), size):
        tile = indices[start : start + size]
        yield np.resize(tile, size), len(tile)


def map_tiles(function: Callable[[Indices], Any], indices: Indices, size: int) -> Any:
    """Calls `function` on each tile of the non-empty `indices` and joins its rows on the host."""
    joined = None
    start = 0
    for result, count in _one_ahead((function(tile), n) for tile, n in tiles(indices, size)):
        leaves, structure = jax.tree.flatten(result)
        if joined is None:
            joined = [np.empty((len(indices), *x.shape[1:]), x.dtype) for x in leaves]
        for whole, part in zip(joined, leaves, strict=True):
            whole[start : start + count] = np.asarray(part)[:count]
        start += count
    assert joined is not None
    return jax.tree.unflatten(structure, joined)


def _one_ahead(results: Iterator[T]) -> Iterator[T]:
    """Dispatches the next result before yielding this one, so that the device never waits."""
    waiting = next(results)
    for result in results:
        yield waiting
        waiting = result
    yield waiting
