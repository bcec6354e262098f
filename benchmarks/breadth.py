"""Every feature through the command line and the library, and ten times the usual size."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.cycles import whole_run
from benchmarks.inputs import Inputs
from benchmarks.measure import Work, isolated, measure, table, versus

_DEBIANS_FILES = Path("/usr/share/datasets/fashion-mnist")
SHORT = {"train.steps": 20, "budget.cycles": 2}


def command(*arguments: str) -> Work:
    """`python` with `arguments`, from start to exit."""
    return lambda: subprocess.run([sys.executable, *arguments], capture_output=True).returncode


def loading(name: str, path: str) -> Work:
    """Reads a data set."""
    from campal_jax.config.recipes import recipe
    from campal_jax.data.loading import load_dataset

    return lambda: len(
        load_dataset(recipe(changes={"data.name": name, "data.path": path}).data).x_train
    )


def _start_up(inputs: Inputs, workdir: str) -> Iterator[list[object]]:
    main = ("-m", "campal_jax.main", f"--workdir={workdir}")
    short = [f"--config.{key}={value}" for key, value in SHORT.items()]
    for name, status, arguments in (
        ("`import campal_jax`", 0, ("-c", "import campal_jax")),
        ("`--help`", 0, (*main, "--help")),
        ("A misspelt key", 1, (*main, "--config.sede=1")),
        ("A run of two 20-step cycles, then resuming it", 0, (*main, *short)),
    ):
        timed = measure(command, *arguments, repeats=3)
        assert timed.result == status, name
        yield [name, f"{timed.warm:.2f} s ({timed.first:.2f} s)"]
    yield ["Loading the sample", measure(loading, "fashion_sample", "", repeats=2)]
    yield ["Loading CIFAR-10", measure(loading, "cifar10", inputs.cifar10, repeats=2)]
    if _DEBIANS_FILES.exists():
        timed = measure(loading, "fashion_mnist", str(_DEBIANS_FILES), repeats=2)
        yield ["Loading Fashion-MNIST's original files", timed]
    if inputs.photos:
        yield ["Loading class folders", measure(loading, "", str(inputs.photos), repeats=0)]


def start_up(inputs: Inputs) -> None:
    """Start-up, refusal, resume and loading."""
    with tempfile.TemporaryDirectory() as workdir:
        table(["Work", "Time"], _start_up(inputs, workdir))


def _started(checkout: Path, cache: str, *flags: str) -> tuple[float, float]:
    """The seconds from start to exit of a new run from `checkout`, and its last accuracy."""
    with tempfile.TemporaryDirectory() as workdir:
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "campal_jax.main", f"--workdir={workdir}", *flags],
            cwd=checkout,
            env=os.environ | {"XDG_CACHE_HOME": cache},
            capture_output=True,
            check=True,
        )
        seconds = time.perf_counter() - start
        last = Path(workdir, "metrics.jsonl").read_text().splitlines()[-1]
    return seconds, json.loads(last)["test_accuracy"]


def quick_start(inputs: Inputs) -> None:
    """New runs from start to exit, with their last accuracy. Only a second start finds a cache."""

    def row(name: str, starts: int, target: int, *flags: str) -> list[object]:
        runs = []
        for checkout in filter(None, (Path(__file__).parent.parent, inputs.baseline)):
            with tempfile.TemporaryDirectory() as cache:
                runs.append([_started(checkout, cache, *flags) for _ in range(starts)][-1])
        cells = [f"{seconds:.1f} s, {accuracy:.1%}" for seconds, accuracy in runs]
        return [name, *cells, *(versus(runs[0][0], other[0], target) for other in runs[1:])]

    short = [f"--config.{key}={value}" for key, value in SHORT.items()]
    cases = ("Two 20-step cycles, second start", 2, 3, *short), ("The quick start", 1, 2)
    table(["Run", "Ours", "`--baseline`", "Speed-up"], (row(*case) for case in cases))


def _query_seconds(metrics: dict) -> float:
    return sum(metrics["seconds"].get(x, 0) for x in ("unlabeled_search", "inference", "selection"))


def every_strategy() -> Work:
    """The first and second query of each strategy on the sample, after one short training."""
    import jax

    import campal_jax
    from campal_jax.config.controls import PAPER_LEARNERS
    from campal_jax.config.recipes import recipe
    from campal_jax.data.loading import load_dataset
    from campal_jax.data.pool import Pool
    from campal_jax.methods import SELECTORS, build_learner

    dataset, key = load_dataset(recipe().data), jax.random.key(0)
    labeled, images = dataset.x_train[:500], dataset.x_train[500:2500]
    pool = Pool(labeled).reveal(np.arange(500), dataset.y_train[:500])
    model = build_learner(recipe(), 10).fit(key, pool, {}).model

    def query(name: str, aggregation: str) -> float:
        start = time.perf_counter()
        known = {"labeled": labeled, "labels": pool.labels}
        campal_jax.select(key, model, images, 100, strategy=name, aggregation=aggregation, **known)
        return time.perf_counter() - start

    names = [name for name in SELECTORS if name not in PAPER_LEARNERS]
    variants = [*((name, "auto") for name in names), ("margin", "min")]
    return lambda: {variant: (query(*variant), query(*variant)) for variant in variants}


def strategies(_: Inputs) -> None:
    """`campal_jax.select`: 100 of 2,000 images, Eq. 1 included."""
    times = measure(every_strategy, repeats=0).result
    rows = ([*variant, f"{warm:.2f} s ({first:.2f} s)"] for variant, (first, warm) in times.items())
    table(["Strategy", "Aggregation", "Query"], rows)


def _shifted_copies(inputs: Inputs, size: int) -> Path:
    """CIFAR-10 at half its side, with shifted copies beyond its 50,000 images."""
    images = np.load(inputs.images(50_000, 16))
    pool = np.concatenate([np.roll(images, shift, 2) for shift in range(size // len(images))])
    # Brightness stands in for the class: it can be learnt, and needs no second file.
    labels = np.digitize(pool.mean((1, 2, 3)), np.linspace(80, 160, 9))
    path = inputs.cache / f"pool_{size}.npz"
    np.savez(path, x_train=pool, y_train=labels, x_test=pool[:100], y_test=labels[:100])
    return path


def scale(inputs: Inputs) -> None:
    """A query on a whole pool of 50,000 and of 500,000 images, with a narrow net and 4 views."""
    pools = [_shifted_copies(inputs, size) for size in (50_000, 500_000)]
    narrow = {"model.widths": (8, 16), "augment.single_views": 2, "augment.mixed_views": 1}

    def row(name: str) -> list[object]:
        changes = (
            SHORT | narrow | {"strategy.name": name, "budget.candidates": 0, "budget.cycles": 1}
        )
        runs = [measure(whole_run, "default", changes | {"data.path": p}, repeats=0) for p in pools]
        return [
            name,
            *(f"{_query_seconds(r.result[0]):.1f} s, {r.megabytes:,.0f} MB" for r in runs),
        ]

    table(["Strategy", "50,000", "500,000"], map(row, ("margin", "coreset", "badge", "coverage")))


def _write_runs(root: Path, count: int) -> None:
    """Runs of Figure 5's sweep with made-up metrics of a real size: 20 cycles of 100 labels."""
    from campal_jax.config.loading import call_file
    from campal_jax.config.sweeps import as_sweep

    plan = call_file(
        str(Path(__file__).parent.parent / "configs/sweeps/figure5.py"), as_sweep
    ).plan()
    facts = {"format_version": 1, "data_fingerprint": "", "pool_size": 50_000, "test_size": 10_000}
    facts |= {"class_names": list("abcdefghij"), "device": {"kind": "cpu", "count": 1}}
    rng = np.random.default_rng(0)
    for number, run in enumerate(sorted(plan, key=lambda run: run.name, reverse=True)[:count]):
        history = [
            {"cycle": cycle, "num_labeled": 100 * cycle + 100, "seconds": {"train": 1}}
            | dict.fromkeys(
                ("test_accuracy", "balanced_accuracy"), rng.normal(0.4 + cycle / 50, 0.01)
            )
            | dict.fromkeys(("labeled_strength", "unlabeled_strength"), 1)
            | dict.fromkeys(("added", "queried", "added_labels"), rng.integers(0, 10, 100).tolist())
            for cycle in range(20)
        ]
        (folder := root / str(number)).mkdir()
        (folder / "config.json").write_text(json.dumps(facts | dataclasses.asdict(run.settings)))
        (folder / "metrics.jsonl").write_text("\n".join(map(json.dumps, history)))


def report(_: Inputs) -> None:
    """The `report` command, from start to exit."""

    def row(count: int) -> list[object]:
        with tempfile.TemporaryDirectory() as root:
            isolated(_write_runs, Path(root), count)
            timed = measure(
                command, "-m", "campal_jax.main", "report", f"--workdir={root}", repeats=0
            )
        assert timed.result == 0
        return [count, f"{timed.first:.1f} s"]

    table(["Runs", "Time"], map(row, (50, 500)))
