"""Counts what passes between host and device, also where the device is the CPU.

JAX's transfer guard sees neither a CPU's downloads nor the sizes of a jitted call's arguments, so
this reaches into JAX. Use it in a process of its own, before anything is compiled.
"""

import contextlib
import ctypes
import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax._src import array, pjit
from jax._src.interpreters import pxla

import campal_jax
from campal_jax.experiments import run
from campal_jax.runtime import device

_TP_AS_BUFFER = 20  # Its place among the pointers of CPython's PyTypeObject.


@dataclasses.dataclass
class Transfers:
    """How many arrays the host waited for, and the bytes that went to the device and back."""

    blocking: int = 0
    up: int = 0
    down: int = 0

    def take(self) -> "Transfers":
        """The counts so far, which then start again."""
        counts = dataclasses.replace(self)
        self.blocking = self.up = self.down = 0
        return counts

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Counts nothing inside the block."""
        before = self.take()
        yield
        vars(self).update(vars(before))


def start_counting() -> Transfers:
    """The counts of this process, from now on."""
    counts, put, value = Transfers(), pxla.batched_device_put, array.ArrayImpl._value.fget

    def upload(aval: Any, sharding: Any, parts: Any, *rest: Any, **options: Any) -> Any:
        counts.up += sum(np.size(x) * aval.dtype.itemsize for x in parts if _on_host(x))
        return put(aval, sharding, parts, *rest, **options)

    def download(x: jax.Array) -> np.ndarray:
        counts.blocking += 1
        counts.down += x.nbytes
        return value(x)

    def wait(x: jax.Array) -> jax.Array:
        counts.blocking += 1
        return until_ready(x)

    # Every call then takes the slow path, which sends its arguments from Python.
    pjit._get_fastpath_data = lambda *_, **__: None
    pxla.batched_device_put = upload
    until_ready, array.ArrayImpl.block_until_ready = array.ArrayImpl.block_until_ready, wait
    array.ArrayImpl._value = property(download)
    # NumPy reads a CPU's arrays as buffers. Without that protocol it has to ask, as on a GPU.
    (ctypes.c_void_p * (_TP_AS_BUFFER + 1)).from_address(id(array.ArrayImpl))[_TP_AS_BUFFER] = None
    return counts


def _on_host(x: Any) -> bool:
    return not isinstance(x, jax.Array)


class CheapNet(nn.Module):
    """Stands in for a recipe's net, whose arithmetic moves nothing. It has as many features."""

    num_classes: int
    features: int

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> tuple[jax.Array, jax.Array]:
        """Logits and features from a few pixels."""
        features = nn.tanh(nn.Dense(self.features)(images[:, :2, :2].reshape(len(images), -1)))
        return nn.Dense(self.num_classes)(features), features


def second_cycles(shape: tuple[int, ...], *runs: tuple[str, dict[str, Any]]) -> list[Transfers]:
    """The second cycle's transfers for each recipe and its changes, on noise of this shape.

    The saved model is not counted. Call it in a process of its own.
    """
    counts, seen, rng = start_counting(), [], np.random.default_rng(0)
    device.on_cpu = lambda: False
    run.model_bytes = counts.paused()(run.model_bytes)
    with tempfile.TemporaryDirectory() as folder:
        x, y, held = rng.integers(0, 256, shape, np.uint8), np.arange(shape[0]) % 10, shape[0] // 6
        path = Path(folder, "noise.npz")
        np.savez(path, x_train=x[held:], y_train=y[held:], x_test=x[:held], y_test=y[:held])
        for number, (recipe, changes) in enumerate(runs):
            cheap = {"model.name": f"{__name__}:CheapNet", "augment.operators": "cutout"}
            cheap |= {"model.options": {"features": 512 if "paper" in recipe else 256}}
            given = cheap | {"data.path": path, "budget.cycles": 2} | changes
            campal_jax.run(
                campal_jax.get_config(recipe, given),
                Path(folder, str(number)),
                verbose=False,
                on_cycle=lambda _: seen.append(counts.take()),
            )
    return seen[1::2]
