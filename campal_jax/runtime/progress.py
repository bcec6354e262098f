"""Times the phases of a cycle and shows their progress. Silent outside `recording`."""

import contextlib
import contextvars
import dataclasses
import sys
import time
from collections.abc import Iterator, Sequence

from tqdm.auto import tqdm

_SECONDS_BETWEEN_LINES = 15
_NOTES_SHOWN = 50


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


def seconds() -> dict[str, float]:
    """The map that the current `recording` fills."""
    return (_recorder.get() or _Recorder(show_bars=False)).seconds


def can_redraw() -> bool:
    """Whether progress goes to a terminal or a notebook, and not to a log."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules


class _Lines(contextlib.AbstractContextManager):
    """Stands in for a bar in a log: a plain line now and then, with the time left."""

    def __init__(self, name: str, unit: str, total: int, initial: int) -> None:
        self._name, self._unit, self._total, self._initial = name, unit, total, initial
        self._done = initial
        self._started = self._printed = time.monotonic()

    def update(self, count: int = 1) -> None:
        self._done += count
        if count and (now := time.monotonic()) >= self._printed + _SECONDS_BETWEEN_LINES:
            self._printed = now
            left = (now - self._started) * (self._total - self._done) / (self._done - self._initial)
            done = f"{self._done:,} of {self._total:,} {self._unit}s"
            print(f"{self._name}: {done}, {tqdm.format_interval(left)} left", file=sys.stderr)

    def __exit__(self, *_: object) -> None:
        pass


def bar(total: int, unit: str) -> tqdm | _Lines:
    """A bar with the time left, named after the current phase. Quick work never shows one."""
    recorder = _recorder.get() or _Recorder(show_bars=False)
    return _bar(recorder.phase.replace("_", " "), unit, total, 0, recorder.show_bars, delay=0.5)


def run_bar(cycles: int, done: int, show: bool) -> tqdm | _Lines:
    """The bar of a whole run."""
    return _bar("run", "cycle", cycles, done, show, delay=0)


def _bar(name: str, unit: str, total: int, done: int, show: bool, delay: float) -> tqdm | _Lines:
    if show and not can_redraw():
        return _Lines(name, unit, total, done)
    shown = {"leave": False, "delay": delay, "mininterval": 0.5, "disable": not show}
    return tqdm(total=total, initial=done, desc=name, unit=unit, **shown)


def abridged(notes: Sequence[str]) -> list[str]:
    """The first of `notes`, and a count of the rest."""
    rest = len(notes) - _NOTES_SHOWN
    return [*notes[:_NOTES_SHOWN], *([f"And {rest:,} more."] if rest > 0 else [])]
