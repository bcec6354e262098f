"""Line charts as SVG, which stays sharp in a page and spares every run a plotting library."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from campal_jax.storage.templates import render

WIDTH, HEIGHT = 480, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 18, 30, 46


@dataclasses.dataclass(frozen=True)
class Axis:
    """A linear scale with round ticks, from values to the pixels `start` to `end`."""

    label: str
    ticks: Sequence[int]
    start: float
    end: float

    @classmethod
    def covering(cls, label: str, values: Sequence[float], start: float, end: float) -> "Axis":
        """The axis that holds `values` between about five whole ticks."""
        rough = max((max(values) - min(values)) / 5, 1)
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        low = math.floor(min(values) / step)
        high = max(math.ceil(max(values) / step), low + 1)
        return cls(label, range(low * step, (high + 1) * step, step), start, end)

    def at(self, value: float) -> float:
        """The pixel of `value`."""
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


def line_chart(
    x_label: str,
    y_label: str,
    lines: Mapping[str, Mapping[int, float]],
    y_includes: Sequence[float] = (),
) -> str:
    """An SVG of named lines, each a map from x to y. The y axis also reaches `y_includes`."""
    xs = [x for line in lines.values() for x in line]
    ys = [*y_includes, *(y for line in lines.values() for y in line.values())]
    return render(
        Path(__file__).parent / "chart.svg",
        x=Axis.covering(x_label, xs, _LEFT, WIDTH - _RIGHT),
        y=Axis.covering(y_label, ys, HEIGHT - _BOTTOM, _TOP),
        lines=lines,
        width=WIDTH,
        height=HEIGHT,
    )
