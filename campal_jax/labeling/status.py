"""Where a project stands."""

import dataclasses
import math
from typing import NamedTuple

FEWEST_FOR_AN_ESTIMATE = 5
_Z = 1.959964  # 95% of a normal distribution lies within this many deviations.


class Estimate(NamedTuple):
    """Accuracy on images that were drawn at random, with Wilson's 95% interval."""

    accuracy: float
    low: float
    high: float
    num_images: int

    @classmethod
    def of(cls, right: int, count: int) -> "Estimate":
        """The estimate if `right` of `count` images were classified rightly."""
        centre = (right + _Z**2 / 2) / (count + _Z**2)
        half = _Z * math.sqrt(right * (count - right) / count + _Z**2 / 4) / (count + _Z**2)
        return cls(right / count, max(centre - half, 0), min(centre + half, 1), count)


@dataclasses.dataclass(frozen=True)
class Status:
    """Counts of distinct pictures, and the model's estimated accuracy. Print it."""

    images: int
    counts: dict[str, int]
    skipped: int
    pending: int
    missing: int  # Labeled once, and no longer in the folder.
    left_out: list[str]
    notes: list[str]
    estimate: Estimate | None

    @property
    def labeled(self) -> int:
        """How many of the folder's pictures have a label."""
        return sum(self.counts.values())

    def __str__(self) -> str:
        lines = [
            f"{self.images:,} images: {self.labeled:,} labeled, {self.skipped:,} skipped, "
            f"{self.pending:,} pending."
        ]
        width = max(map(len, self.counts), default=0)
        lines += [f"  {name:{width}}  {count:,}" for name, count in self.counts.items()]
        if self.missing:
            lines.append(f"{self.missing:,} labels are kept for images that have left the folder.")
        if estimate := self.estimate:
            lines.append(
                f"Estimated accuracy: {estimate.accuracy:.0%} (95% interval {estimate.low:.0%} to "
                f"{estimate.high:.0%}), from {estimate.num_images} images asked at random."
            )
        else:
            lines.append(
                f"No accuracy estimate yet. It needs two classes, and labels on "
                f"{FEWEST_FOR_AN_ESTIMATE} of the images that query draws at random."
            )
        return "\n".join(lines + self.left_out + self.notes)
