"""What differs between a CPU and an accelerator: where arrays live, and how code is compiled."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from campal_jax.types import Array, Indices

T = TypeVar("T")


def on_cpu() -> bool:
    """Whether JAX computes on the CPU, which wants small tiles and float32."""
    return jax.default_backend() == "cpu"


def round_up(size: int) -> int:
    """The smallest multiple of this host's device count that holds `size`."""
    return size + -size % jax.local_device_count()


@functools.cache
def _compiler_options() -> dict[str, str]:
    """Keeps XLA from handing work to YNNPACK, where our kernels and nets run up to 2x slower."""
    options = {"xla_cpu_experimental_ynn_fusion_type": ""}
    try:
        jax.jit(lambda: 0, compiler_options=options)()
    except jax.errors.JaxRuntimeError:
        return {}  # The option is experimental, and a later XLA may not know it.
    return options


def jit(function: Callable[..., T], **options: Any) -> Callable[..., T]:
    """`jax.jit`, with our options for the CPU compiler."""
    return jax.jit(function, compiler_options=_compiler_options() if on_cpu() else None, **options)


def put_if_fits(rows: Array) -> Array:
    """Keeps `rows` on the device if they fit in a quarter of its memory, and else on the host."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)
    return jnp.asarray(rows) if rows.nbytes <= limit // 4 else np.asarray(rows)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An empty array, aligned so that JAX on CPU adopts it without a copy."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def host_view(rows: Array) -> Array:
    """On CPU, the NumPy view of `rows`, which slices without copying or compiling."""
    return np.asarray(rows) if isinstance(rows, jax.Array) and on_cpu() else rows


def take(rows: Array, indices: Indices) -> Array:
    """`rows[indices]`, gathered wherever `rows` lives."""
    rows = host_view(rows)
    if isinstance(rows, jax.Array):
        return jnp.take(rows, indices, axis=0)
    # A pass over a whole array asks for runs, which need no copy.
    if (np.diff(indices) == 1).all():
        return rows[indices[0] : indices[-1] + 1]
    # np.take would first copy all of a strided array.
    if not (isinstance(rows, np.ndarray) and rows.flags.c_contiguous):
        return rows[indices]
    return np.take(
        rows, indices, 0, aligned_empty((len(indices), *rows.shape[1:]), rows.dtype), "clip"
    )
