"""One experiment, with the data set's own labels as the annotator."""

import dataclasses
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from campal_jax import keys, parallel, progress
from campal_jax.config.recipes import to_settings
from campal_jax.data import Dataset, load_dataset
from campal_jax.learn import model_file
from campal_jax.loop import store as files
from campal_jax.loop.cycle import first_query, run_cycle
from campal_jax.loop.store import Metrics, Store
from campal_jax.pool import Pool
from campal_jax.report.run_page import render_run, view_sheet
from campal_jax.settings import Settings
from campal_jax.strategies import build_strategy, check_names

_SECONDS_BETWEEN_REPORTS = 30


def run(
    config: ConfigDict,
    workdir: str | os.PathLike[str] | None = None,
    *,
    verbose: bool = True,
    on_cycle: Callable[[Metrics], object] | None = None,
) -> list[Metrics]:
    """Runs or resumes an experiment in `workdir`, and returns the metrics of each cycle.

    Without `workdir`, the config names a folder under `runs/`. `on_cycle` gets the metrics of
    each cycle that this call finishes, once they are saved.
    """
    settings = to_settings(config)
    check_names(settings)
    store = Store(Path(workdir).expanduser() if workdir else default_workdir(settings))
    say = tqdm.write if verbose else lambda _: None
    with store.locked():
        store.check_settings(settings)
        history = store.read_metrics()
        dataset = load_dataset(settings.data)
        store.begin(settings, dataset)
        say(_opening(settings, dataset, store, len(history)))
        reported = time.monotonic()
        with progress.run_bar(settings.budget.cycles, len(history), verbose) as bar:
            for metrics in _remaining_cycles(settings, dataset, store, history, verbose):
                say(_summary(metrics, settings.budget.cycles))
                bar.update()
                if on_cycle:
                    on_cycle(metrics)
                if time.monotonic() > reported + _SECONDS_BETWEEN_REPORTS:
                    _write_report(store, history)
                    reported = time.monotonic()
        if not history[-1]["queried"]:
            say(f"The pool is exhausted: all {len(dataset.x_train):,} images are labeled.")
        _write_report(store, history)
        say(f"Report: {store.folder / files.REPORT}")
    return history


def default_workdir(settings: Settings) -> Path:
    """A folder that the same config finds again, also with more cycles."""
    identity = dataclasses.replace(settings, budget=dataclasses.replace(settings.budget, cycles=1))
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:8]
    return Path("runs", re.sub(r"\W+", "_", f"{_title(settings)} {digest}"))


def _remaining_cycles(
    settings: Settings, dataset: Dataset, store: Store, history: list[Metrics], verbose: bool
) -> Iterator[Metrics]:
    """Runs and saves the cycles that `history` lacks, and adds each to it."""
    root, budget = jax.random.key(settings.seed), settings.budget
    strategy = build_strategy(settings, len(dataset.class_names))
    pool, test_images = Pool(parallel.resident(dataset.x_train)), parallel.resident(dataset.x_test)
    for metrics in history:
        pool = pool.reveal(metrics["added"], dataset.y_train[metrics["added"]])
    first = first_query(keys.derive(root, "first"), pool, budget)
    added = np.array(history[-1]["queried"], int) if history else first

    while len(history) < budget.cycles and len(added):
        cycle, pool = len(history), pool.reveal(added, dataset.y_train[added])
        k = budget.query_size(cycle)
        with progress.recording(verbose) as seconds:
            fit, query = run_cycle(keys.derive(root, cycle), strategy, pool, k, budget.candidates)
            with progress.phase("test"):
                predicted = fit.model(test_images).logits.argmax(-1)
            with progress.phase("save"):
                model = dataclasses.replace(fit.model, class_names=dataset.class_names)
                store.write(model_file.FILE_NAME, model_file.model_bytes(model))
                if len(query.views):
                    store.write(files.views_file(cycle), view_sheet(query.views))
        history.append(
            {
                "cycle": cycle,
                "num_labeled": len(pool.labeled),
                "test_accuracy": float(np.mean(predicted == dataset.y_test)),
                "labeled_strength": fit.search.strength,
                "unlabeled_strength": query.search.strength,
                "labeled_objective": {str(s): v for s, v in fit.search.objectives.items()},
                "unlabeled_objective": {str(s): v for s, v in query.search.objectives.items()},
                "seconds": {phase: round(value, 4) for phase, value in seconds.items()},
                "added": added.tolist(),
                "added_labels": dataset.y_train[added].tolist(),
                "queried": query.indices.tolist(),
            }
        )
        store.write_metrics(history)
        added = query.indices
        yield history[-1]


def _write_report(store: Store, history: list[Metrics]) -> None:
    paths = {m["cycle"]: store.folder / files.views_file(m["cycle"]) for m in history}
    sheets = {cycle: path.read_bytes() for cycle, path in paths.items() if path.exists()}
    store.write(files.REPORT, render_run(store.read_config() or {}, history, sheets).encode())


def _title(settings: Settings) -> str:
    return f"{settings.strategy.name} on {Path(settings.data.path).name or settings.data.name}"


def _opening(settings: Settings, dataset: Dataset, store: Store, done: int) -> str:
    return (
        f"{_title(settings)}: {len(dataset.x_train):,} images, {len(dataset.class_names)} classes, "
        f"{jax.local_device_count()} x {jax.devices()[0].device_kind}. "
        + (f"Resuming {store.folder} after cycle {done}." if done else f"Writing {store.folder}.")
    )


def _summary(metrics: Metrics, cycles: int) -> str:
    return (
        f"cycle {metrics['cycle'] + 1}/{cycles}  labels {metrics['num_labeled']}  "
        f"accuracy {metrics['test_accuracy']:.2%}  strengths: labeled "
        f"{metrics['labeled_strength']}, unlabeled {metrics['unlabeled_strength']}  "
        f"{sum(metrics['seconds'].values()):.1f} s"
    )
