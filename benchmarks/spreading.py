"""The `photos` recipe on frozen DINOv2 features: accuracy per label, harm, and time per round."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from benchmarks.inputs import Inputs
from benchmarks.measure import Work, measure, table

if TYPE_CHECKING:
    from campal_jax.data.dataset import Dataset

SEEDS = range(3)
POOL, TEST = 10_000, 3000
OURS: dict[str, str] = {}
CONTROL = {"strategy.name": "random"}
LINEAR = {"learner.name": "supervised", "strategy.name": "margin"}


class Task(NamedTuple):
    """A data set, each seed's answers on it (-1 is a skip), and the questions of each round."""

    dataset: "Dataset"
    answers: np.ndarray
    query: int
    budgets: tuple[int, ...]
    hidden_at_first: int = 0  # The first round is offered no image of the classes below this.


def first_images(name: str, path: str, pool: int = POOL, test: int = TEST) -> "Dataset":
    """The data set, cut to `pool` training images and `test` test images."""
    from campal_jax.config.recipes import recipe
    from campal_jax.data.loading import load_dataset

    found = load_dataset(recipe(changes={"data.name": name, "data.path": path}).data)
    sizes = {"x_train": pool, "y_train": pool, "x_test": test, "y_test": test}
    return dataclasses.replace(found, **{key: getattr(found, key)[:n] for key, n in sizes.items()})


def _curve(task: Task, changes: dict[str, str], seed: int, folder: Path) -> list[list[float]]:
    """The test accuracy and the mean confidence at each budget, which counts skips too."""
    import jax

    from campal_jax.config.recipes import recipe
    from campal_jax.cycle import cycle, cycle_key
    from campal_jax.data.pool import Pool
    from campal_jax.methods import build_learner, build_selector
    from campal_jax.models.feature_cache import FeatureCache

    dataset, answers, settings = task.dataset, task.answers[seed], recipe("photos", changes)
    with FeatureCache(folder / "features") as cache:
        learner = build_learner(settings, len(dataset.class_names), cache)
        selector, test = build_selector(settings), cache.pin(dataset.x_test)
        pool, asked, results = Pool(cache.pin(dataset.x_train), withheld=dataset.withheld), 0, []
        for number in range(-1, task.budgets[-1] // task.query):
            offered = np.flatnonzero(dataset.y_train >= task.hidden_at_first * (number < 0))
            k = task.query * (asked < task.budgets[-1])
            key = cycle_key(jax.random.key(seed), number)
            fit, query = cycle(key, learner, selector, pool.offering(offered), {}, k)
            if asked in task.budgets:
                classes, confidences = fit.model.likeliest(test)
                results.append([100 * np.mean(classes == dataset.y_test), 100 * confidences.mean()])
            skipped, asked = answers[query.indices] < 0, asked + k
            pool = pool.reveal(query.indices[~skipped], answers[query.indices[~skipped]])
            withheld = np.append(pool.withheld, query.indices[skipped])
            pool = dataclasses.replace(pool, withheld=withheld)
    return results


def _rows(task: Task, methods: list[dict[str, str]], folder: Path) -> Iterator[list[object]]:
    """Each method's mean and deviation, and the first one's confidence less its accuracy."""
    results = np.array([[_curve(task, x, seed, folder) for seed in SEEDS] for x in methods])
    for budget, (accuracies, confidences) in zip(
        task.budgets, results.transpose(2, 3, 0, 1), strict=True
    ):
        cells = (f"{x.mean():.1f} ± {x.std(ddof=1):.1f}" for x in accuracies)
        yield [f"{budget:,}", *cells, f"{np.mean(confidences[0] - accuracies[0]):+.1f}"]


def _truth(dataset: "Dataset") -> np.ndarray:
    return np.tile(dataset.y_train, (len(SEEDS), 1))


def spreading_accuracy(inputs: Inputs) -> None:
    """CIFAR-100 in queries of 100, beside random labels and beside a linear head with Margin."""
    dataset = first_images("cifar100", inputs.cifar100)
    task = Task(dataset, _truth(dataset), 100, (100, 200, 500, 1000, 2000))
    header = ["Labels", "Ours", "Random control", "Linear head", "Our overconfidence"]
    table(header, _rows(task, [OURS, CONTROL, LINEAR], inputs.cache))


def backbones(inputs: Inputs) -> None:
    """Both DINOv2s on a pool of 1,500 images of CIFAR-100, and 1,000 of its test images."""
    dataset = first_images("cifar100", inputs.cifar100, 1500, 1000)
    task = Task(dataset, _truth(dataset), 100, (100, 200, 500))
    nets = [{"model.name": name} for name in ("dinov2_base", "dinov2_small")]
    header = ["Labels", "Base", "Its random control", "Small", "Its random control"]
    rows = _rows(task, [net | x for net in nets for x in (OURS, CONTROL)], inputs.cache)
    table([*header, "Base's overconfidence"], rows)


def _hard_tasks(inputs: Inputs) -> Iterator[tuple[str, Task]]:
    dataset, budgets = first_images("cifar100", inputs.cifar100, POOL // 2), (100, (100, 300, 600))
    truth, rng = _truth(dataset), np.random.default_rng(0)
    tail = dataset.long_tailed(50)
    yield "Unbalanced 50 to 1", Task(tail, _truth(tail), *budgets)
    yield "20 classes not in the first round", Task(dataset, truth, *budgets, hidden_at_first=20)
    kept = dataset.y_test >= 20
    fewer = dataclasses.replace(dataset, x_test=dataset.x_test[kept], y_test=dataset.y_test[kept])
    yield "A fifth in no class", Task(fewer, np.where(truth < 20, -1, truth), *budgets)
    slips = (rng.random(truth.shape) < 0.1) * rng.integers(1, 100, truth.shape)
    yield "10% wrong labels", Task(dataset, (truth + slips) % 100, *budgets)
    digits = first_images("svhn", inputs.svhn, 1500)
    yield "House numbers", Task(digits, _truth(digits), *budgets)


def spreading_harm(inputs: Inputs) -> None:
    """Where the graph's assumptions fail: on 5,000 images of CIFAR-100, and on 1,500 digits."""
    rows = (
        [name, *row]
        for name, task in _hard_tasks(inputs)
        for row in _rows(task, [OURS, LINEAR], inputs.cache)
    )
    table(["Pool", "Questions", "Ours", "Linear head", "Our overconfidence"], rows)


def _round(size: int, labels: int) -> Work:
    import jax

    from campal_jax.config.recipes import recipe
    from campal_jax.cycle import cycle
    from campal_jax.data.pool import Pool
    from campal_jax.methods import build_learner, build_selector

    rng, classes = np.random.default_rng(0), np.arange(size) % 100
    features = rng.standard_normal((size, 384), np.float32)
    features += 0.4 * rng.standard_normal((100, 384), np.float32)[classes]
    settings = recipe("photos", {"model.name": "linear"})
    pool = Pool(features).reveal(np.arange(labels), classes[:labels])
    method = build_learner(settings, 100), build_selector(settings)
    return lambda: cycle(jax.random.key(0), *method, pool, {}, 100)[1].indices


def spreading_round(_: Inputs) -> None:
    """A fit and a query of 100, on generated embeddings of 384 numbers in 100 classes."""
    cases = (20_000, 500), (20_000, 2000), (200_000, 2000)
    rows = ([f"{n:,}", f"{k:,}", measure(_round, n, k)] for n, k in cases)
    table(["Images", "Labels", "A round"], rows)
