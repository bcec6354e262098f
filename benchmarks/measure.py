"""Times a contender in a process of its own, so that first calls and memory are its alone."""

import contextlib
import dataclasses
import functools
import multiprocessing
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import psutil

Work = Callable[[], Any]
_SECONDS_OF_REPEATS = 4


@dataclasses.dataclass(frozen=True)
class Measurement:
    """Seconds of the first call, the median of later ones, and the peak beyond the inputs."""

    first: float
    warm: float
    megabytes: float
    result: Any

    def __str__(self) -> str:
        return f"{self.warm:.3g} s ({self.first:.3g} s, {self.megabytes:,.0f} MB)"


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)` in a fresh process, which frees the device when it ends."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def in_turns(contenders: Iterable[tuple], turns: int) -> list[list[Any]]:
    """What each contender's work returns in `turns` turns, after one more to warm up.

    A contender is `(prepare, *arguments)`, as for `measure`. Turns put all under the same load,
    where a shared machine's speed drifts.
    """
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        pairs = [(stack.enter_context(ProcessPoolExecutor(1, spawn)), x) for x in contenders]
        results = [
            [process.submit(_turn, *contender).result() for process, contender in pairs]
            for _ in range(1 + turns)
        ]
    return [list(own) for own in zip(*results[1:], strict=True)]


@functools.cache
def _prepared(prepare: Callable[..., Work], *arguments: Any) -> Work:
    return prepare(*arguments)


def _turn(*contender: Any) -> Any:
    return _prepared(*contender)()


def measure(prepare: Callable[..., Work], *arguments: Any, repeats: int = 7) -> Measurement:
    """Times the work that `prepare(*arguments)` returns. The work must wait for its device."""
    return isolated(_measure, prepare, arguments, repeats)


def _measure(prepare: Callable[..., Work], arguments: tuple, repeats: int) -> Measurement:
    work, process, stop = prepare(*arguments), psutil.Process(), threading.Event()
    resident, on_device = [process.memory_info().rss], _device_peak()

    def watch() -> None:
        while not stop.wait(0.01):
            resident.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    seconds: list[float] = []
    while len(seconds) <= repeats and sum(seconds[1:]) < _SECONDS_OF_REPEATS:
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    stop.set()
    peak = max(max(resident) - resident[0], _device_peak() - on_device)
    return Measurement(seconds[0], statistics.median(seconds[1:] or seconds), peak / 1e6, result)


def _device_peak() -> int:
    if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    if jax := sys.modules.get("jax"):
        return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    return 0


def versus(ours: float, theirs: float, target: float | None) -> str:
    """How many times faster we are, beside the target."""
    ratio = theirs / ours
    verdict = (
        "" if target is None else f" (target {target:g}x{'' if ratio >= target else ', missed'})"
    )
    return f"{ratio:.2f}x{verdict}" if ratio < 2 else f"{ratio:.1f}x{verdict}"


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Prints a Markdown table, each row as soon as it is measured."""
    names = list(header)
    print("", "| " + " | ".join(names) + " |", "|" + "---|" * len(names), sep="\n")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
