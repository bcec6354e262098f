"""Where arrays live and how work spreads over devices. The one place that calls `pmap`."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from campal_jax import hosts
from campal_jax.types import Array, Indices, Key

AXIS = "devices"
T = TypeVar("T")


def on_cpu() -> bool:
    """Whether JAX computes on the CPU, which wants small tiles and float32."""
    return jax.default_backend() == "cpu"


def round_up(size: int) -> int:
    """The smallest multiple of this host's device count that holds `size`."""
    return size + -size % jax.local_device_count()


@functools.cache
def _sharding(*axes: str, devices: tuple[jax.Device, ...] = ()) -> NamedSharding:
    mesh = Mesh(np.array(devices or jax.local_devices()), (AXIS,))
    return NamedSharding(mesh, PartitionSpec(*axes))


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


def _jit(function: Callable[..., T], **options: Any) -> Callable[..., T]:
    return jax.jit(function, compiler_options=_compiler_options() if on_cpu() else None, **options)


def spread(function: Callable[[Any, Any], T]) -> Callable[[Any, Any], T]:
    """Runs `function(shared, rows)` on this host's devices, each with its part of `rows`.

    Every array in `rows`, and in the result, has a leading axis that the device count divides.
    """

    def joined(shared: Any, rows: Any) -> T:
        devices = jax.local_devices()
        count = len(devices)
        shards = jax.tree.map(lambda x: x.reshape(count, len(x) // count, *x.shape[1:]), rows)
        leaves, structure = jax.tree.flatten((shared, shards))
        # An axis for each leaf: given one for each argument, JAX 0.10's pmap takes them for the
        # leaves' whenever the two counts happen to agree, and silently maps the wrong arrays.
        axes = (None,) * len(jax.tree.leaves(shared)) + (0,) * len(jax.tree.leaves(rows))
        mapped = jax.pmap(
            lambda *flat: function(*jax.tree.unflatten(structure, flat)),
            AXIS,
            in_axes=axes,
            devices=devices,
        )
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), mapped(*leaves))

    @functools.cache  # Deferred, because asking for the devices starts the backend.
    def compiled() -> Callable[[Any, Any], T]:
        return _jit(joined, in_shardings=(_sharding(), _sharding(AXIS)))

    def call(shared: Any, rows: Any) -> T:
        # jit sends host arrays itself, but refuses device arrays that are laid out otherwise.
        rows = jax.tree.map(lambda x: shard(x) if isinstance(x, jax.Array) else x, rows)
        return compiled()(shared, rows)

    return call


def in_lockstep(update: Callable[[T, Any, Any], T]) -> Callable[[T, Any, Any], T]:
    """Runs `update(state, shared, rows)` on the devices of all hosts, which agree on the result.

    Its arguments come from `everywhere` and `dealt_out`. The old state's buffers are reused.
    """

    @functools.cache
    def compiled(devices: tuple[jax.Device, ...]) -> Callable[[T, Any, Any], T]:
        whole = PartitionSpec()
        mapped = jax.shard_map(
            update,
            mesh=_sharding(devices=devices).mesh,
            in_specs=(whole, whole, PartitionSpec(AXIS)),
            out_specs=whole,
            check_vma=False,
        )
        return _jit(mapped, donate_argnums=0)

    return lambda *arguments: compiled(hosts.devices())(*arguments)


def everywhere(tree: T) -> T:
    """The first host's `tree`, on every device of every host."""
    if hosts.count() == 1:
        return replicate(tree)
    leaves, structure = jax.tree.flatten(tree)
    agreed = hosts.from_first(lambda: jax.device_get(leaves))
    return jax.tree.unflatten(structure, [_across_hosts(replicate(x), 1) for x in agreed])


def dealt_out(part: T) -> T:
    """All hosts' parts of some rows as one tree, in which each device holds an equal run."""
    if hosts.count() == 1:
        return shard(part)
    return jax.tree.map(lambda x: _across_hosts(x, hosts.count(), AXIS), shard(part))


def _across_hosts(local: jax.Array, parts: int, *axes: str) -> jax.Array:
    return jax.make_array_from_single_device_arrays(
        tuple(size * (parts if axis == 0 else 1) for axis, size in enumerate(local.shape)),
        _sharding(*axes, devices=hosts.devices()),
        [piece.data for piece in local.addressable_shards],
    )


def at_home(tree: T) -> T:
    """Undoes `everywhere`: the tree on this host's devices."""
    return tree if hosts.count() == 1 else replicate(jax.device_get(tree))


def places(rows: Array) -> jax.Array:
    """Under `in_lockstep`, where in the global batch each of this device's `rows` lies."""
    return jax.lax.axis_index(AXIS) * len(rows) + jnp.arange(len(rows))


def key_for_each(key: Key, rows: Array) -> Key:
    """Under `in_lockstep`, a key for each row that is the same for any number of devices."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, places(rows))


def whole_batch(rows: jax.Array) -> jax.Array:
    """Under `in_lockstep`, the `rows` of all devices."""
    return jax.lax.all_gather(rows, AXIS, tiled=True)


def resident(rows: Array) -> Array:
    """Keeps `rows` on the device if they fit in a quarter of its memory, and else on the host."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)
    return jnp.asarray(rows) if rows.nbytes <= limit // 4 else np.asarray(rows)


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array, aligned so that JAX on CPU adopts it without a copy."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def viewable(rows: Array) -> Array:
    """On CPU, the NumPy view of `rows`, which slices without copying or compiling."""
    return np.asarray(rows) if isinstance(rows, jax.Array) and on_cpu() else rows


def take(rows: Array, indices: Indices) -> Array:
    """`rows[indices]`, gathered wherever `rows` lives."""
    rows = viewable(rows)
    if isinstance(rows, jax.Array):
        return jnp.take(rows, indices, axis=0)
    # A pass over a whole array asks for runs, which need no copy.
    if (np.diff(indices) == 1).all():
        return rows[indices[0] : indices[-1] + 1]
    # np.take would first copy all of a strided array.
    if not (isinstance(rows, np.ndarray) and rows.flags.c_contiguous):
        return rows[indices]
    return np.take(rows, indices, 0, empty((len(indices), *rows.shape[1:]), rows.dtype), "clip")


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
