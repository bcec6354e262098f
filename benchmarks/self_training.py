"""Self-training where it might do harm, and at length on a GPU."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.inputs import Inputs
from benchmarks.measure import isolated, table

_SHARED = {"strategy.name": "random", "budget.cycles": 1, "model.widths": (32, 64, 128)}


def _cases(inputs: Inputs) -> Iterator[tuple[str, str, dict[str, Any], range]]:
    few = {"data.path": inputs.fashion_mnist, "budget.initial": 100}
    yield "Fashion-MNIST", "fashion_mnist", few, range(2)
    tail = few | {"budget.initial": 400, "data.imbalance": 50}
    yield "Fashion-MNIST, unbalanced 50 to 1", "fashion_mnist", tail, range(2)
    yield "CIFAR-100", "cifar100", {"data.path": inputs.cifar100, "budget.initial": 1000}, range(1)


def _history(recipe: str, changes: dict[str, Any], folder: Path) -> list[dict[str, Any]]:
    import campal_jax
    from campal_jax.config.recipes import to_settings
    from campal_jax.experiments.store import folder_name

    config = campal_jax.get_config(recipe, changes)
    return campal_jax.run(config, folder / folder_name(to_settings(config)), verbose=False)


def _accuracy(history: list[dict[str, Any]]) -> str:
    return f"{100 * history[-1]['test_accuracy']:.1f}"


def self_training_harm(inputs: Inputs) -> None:
    """Test accuracy on the same random labels, where pseudo-labels are least reliable."""
    rows = (
        [name, f"{changes['budget.initial']:,}", seed]
        + [
            _accuracy(_history(recipe, _SHARED | changes | {"seed": seed}, inputs.cache))
            for recipe in (f"semi:{data}", data)
        ]
        for name, data, changes, seeds in _cases(inputs)
        for seed in seeds
    )
    table(["Pool", "Labels", "Seed", "Self-training", "Supervised"], rows)


def self_training_accuracy(inputs: Inputs) -> None:
    """CIFAR-10 with 250 labels, where the target is 95% within 90 PFLOP. Its runs resume."""
    changes = {"budget.initial": 100, "budget.query": 50, "budget.cycles": 4}
    changes |= {"model.widths": (128, 256, 512), "train.steps": 1550, "train.batch_size": 512}
    options = {"learner.options.rounds": 1 if inputs.tiny else 10, "learner.options.sample": 50_000}

    def row(strategy: str) -> list[object]:
        own = changes | options | inputs.changes() | {"strategy.name": strategy}
        history = isolated(_history, "semi:cifar10", own, inputs.cache)
        return [strategy, f"{sum(m['flops'] for m in history) / 1e15:.1f}", _accuracy(history)]

    table(["Selector", "PFLOP", "Accuracy"], map(row, inputs.first_if_tiny(("coverage", "random"))))
