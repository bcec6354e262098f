"""Several hosts on one run, through `jax.distributed`.

Every host holds the data and runs the same Python. They share out tiles and batches, and exchange
every result that steers that Python, so they never diverge over a difference in rounding.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from flax import serialization
from jax.experimental import multihost_utils

from campal_jax.errors import UserError

T = TypeVar("T")
_together = contextvars.ContextVar("together", default=False)
# Messages are padded to this size or a larger power of two, so that few exchanges get compiled.
_MESSAGE_BYTES = 2**16


def connect(coordinator: str | None, num_hosts: int | None, host_id: int | None) -> None:
    """Joins the other hosts. Without a coordinator, JAX asks Slurm or the TPU pod for all three."""
    # That service would swallow SIGTERM. We need no notice, since no write can be left half done.
    jax.config.update("jax_enable_preemption_service", False)
    options: dict[str, Any] = {}
    if coordinator:
        options["cluster_detection_method"] = "deactivate"
        if coordinator.startswith(("127.", "localhost:")):
            options["coordinator_bind_address"] = coordinator
    try:
        jax.distributed.initialize(coordinator, num_hosts, host_id, **options)
    except ValueError as error:
        raise UserError(
            f"Cannot join the other hosts: {error} Outside Slurm and TPU pods, give "
            "--coordinator=HOST:PORT, --num_hosts and --host_id."
        ) from error


@contextlib.contextmanager
def together(shared: bool = True) -> Iterator[None]:
    """Shards the work inside the block over all hosts, which must all make the same calls."""
    token = _together.set(shared)
    try:
        yield
    finally:
        _together.reset(token)


def count() -> int:
    """How many hosts share the present work."""
    return jax.process_count() if _together.get() else 1


def index() -> int:
    """This host's rank. The first reads and writes the files."""
    return jax.process_index() if _together.get() else 0


def devices() -> tuple[jax.Device, ...]:
    """The devices of all hosts that share the work, in the order of their ranks."""
    if count() == 1:
        return tuple(jax.local_devices())
    return tuple(device for host in range(count()) for device in jax.local_devices(host))


def own_part(rows: np.ndarray) -> np.ndarray:
    """This host's shard of `rows`, which the host count divides."""
    return np.split(rows, count())[index()]


def gather(part: T) -> T:
    """All hosts' parts, joined along the leading axis."""
    if count() == 1:
        return part
    return multihost_utils.process_allgather(jax.device_get(part), tiled=True)


def from_first(function: Callable[[], T]) -> T:
    """Calls `function` on the first host alone, and gives all hosts its result or its error.

    The result is made of dicts, lists, scalars and arrays.
    """
    if count() == 1:
        return function()
    message = b""
    if index() == 0:
        try:
            with together(False):
                outcome: dict[str, Any] = {"result": function()}
        except (UserError, OSError) as error:
            outcome = {"error": str(error)}
        message = serialization.msgpack_serialize(outcome)
    outcome = serialization.msgpack_restore(_broadcast(message))
    if "error" in outcome:
        raise UserError(outcome["error"])
    return outcome["result"]


def _broadcast(message: bytes) -> bytes:
    """The first host's `message`, in one collective or, if it is long, in two."""

    def exchange(content: bytes, size: int) -> bytes:
        words = np.frombuffer(content[:size].ljust(size, b"\0"), np.uint32)
        return multihost_utils.broadcast_one_to_all(words).tobytes()

    sent = len(message).to_bytes(8) + message
    received = exchange(sent, _MESSAGE_BYTES)
    if (end := 8 + int.from_bytes(received[:8])) > _MESSAGE_BYTES:
        received = exchange(sent, 1 << (end - 1).bit_length())
    return received[8:end]
