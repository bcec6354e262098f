"""What a cycle moves between host and device, with the accelerator's code forced on any device."""

from typing import Any

from benchmarks.inputs import Inputs
from benchmarks.measure import isolated, table


def _count(*runs: tuple[str, dict[str, Any]]) -> list[tuple[int, int, int]]:
    from benchmarks.transfer_counter import second_cycles

    return [(x.blocking, x.up, x.down) for x in second_cycles((60_000, 32, 32, 3), *runs)]


def transfers(_: Inputs) -> None:
    """A cycle on CIFAR-10's shapes, with a cheap net. Targets: 50 blocking calls, and 20 MB."""
    more = {"budget.query": 300, "train.epochs": 300}
    runs = [(recipe, changes) for recipe in ("cifar10", "paper:cifar10") for changes in ({}, more)]
    rows = (
        [recipe, "300, 300" if changes else "its own", calls, *(f"{x / 1e6:.2f} MB" for x in sizes)]
        for (recipe, changes), (calls, *sizes) in zip(runs, isolated(_count, *runs), strict=True)
    )
    table(["Recipe", "Query, epochs", "Blocking calls", "Up", "Down"], rows)
