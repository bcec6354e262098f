"""Times the phases of a cycle and shows their progress. Silent outside `recording`."""

import contextlib
import contextvars
import dataclasses
import sys
import time
from collections.abc import Iterator

from tqdm.auto import tqdm


@dataclasses.dataclass
class _Recorder:
    show_bars: bool
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    phase: str = ""


_recorder: contextvars.ContextVar[_Recorder | None] = contextvars.ContextVar("", default=None)


@contextlib.contextmanager
def recording(show_bars: bool) -> Iterator[dict[str, float]]:
    """Yields the map that collects the seconds of each `phase` inside the block."""
    recorder = _Recorder(show_bars)
    token = _recorder.set(recorder)
    try:
        yield recorder.seconds
    finally:
        _recorder.reset(token)


@contextlib.contextmanager
def phase(name: str) -> Iterator[None]:
    """Times a block. Phases do not nest, and each must wait for its own results."""
    recorder = _recorder.get() or _Recorder(show_bars=False)
    recorder.phase = name
    start = time.perf_counter()
    yield
    recorder.seconds[name] = recorder.seconds.get(name, 0) + time.perf_counter() - start


def bar(total: int, unit: str) -> tqdm:
    """A bar with the time left, named after the current phase. Quick work never shows one."""
    recorder = _recorder.get() or _Recorder(show_bars=False)
    # A log file gets a line now and then, not a flood of them.
    interval = 0.5 if sys.stderr.isatty() else 10
    return tqdm(
        total=total,
        desc=recorder.phase.replace("_", " "),
        unit=unit,
        leave=False,
        delay=interval,
        mininterval=interval,
        disable=not recorder.show_bars,
    )


def run_bar(cycles: int, done: int, show: bool) -> tqdm:
    """The bar of a whole run."""
    return tqdm(total=cycles, initial=done, desc="run", unit="cycle", leave=False, disable=not show)
