"""Where a project stands."""

import dataclasses

from campal_jax.labeling.rounds import FEWEST_FOR_AN_ESTIMATE, Estimate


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
