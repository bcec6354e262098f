"""One experiment, with the data set's own labels as the annotator."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from campal_jax.config.recipes import to_settings
from campal_jax.config.schema import Data, Settings
from campal_jax.cycle import cycle, cycle_key
from campal_jax.data import Dataset, load_dataset
from campal_jax.data.pool import Pool
from campal_jax.experiments.report.run_page import render_run, view_sheet
from campal_jax.experiments.store import Store, default_workdir, title, views_file
from campal_jax.methods import build_learner, build_selector, check_method
from campal_jax.models import natural_size
from campal_jax.models.feature_cache import FeatureCache
from campal_jax.models.model_file import model_bytes
from campal_jax.runtime import device, hosts, keys, progress
from campal_jax.selectors.base import Query
from campal_jax.storage import records
from campal_jax.storage.files import PathLike, as_path
from campal_jax.storage.records import Metrics
from campal_jax.training.fit import Fit
from campal_jax.training.unused_keys import unused_settings

_REPORT_EVERY = 30  # Seconds.


def run(
    config: ConfigDict,
    workdir: PathLike | None = None,
    *,
    verbose: bool = True,
    on_cycle: Callable[[Metrics], object] | None = None,
    tensorboard: bool = False,
) -> list[Metrics]:
    """Runs or resumes an experiment in `workdir`, and returns the metrics of each cycle.

    Without `workdir`, the config names a folder under `runs/`. `on_cycle` gets the metrics of
    each cycle that this call finishes, once they are saved. With `tensorboard`, they are also
    logged under the workdir. After `jax.distributed.initialize`, all hosts make this call.
    """
    settings = to_settings(config)
    check_method(settings)
    folder = as_path(workdir) if workdir else default_workdir(settings)
    experiment = Experiment(settings, Store(folder), FeatureCache(folder / "features"), verbose)
    return experiment.run(load_dataset, on_cycle, tensorboard)


@dataclasses.dataclass(frozen=True)
class Experiment:
    """Checked settings, and where their run keeps its files."""

    settings: Settings
    store: Store
    cache: FeatureCache
    verbose: bool

    def run(
        self,
        load: Callable[[Data, int], Dataset],
        on_cycle: Callable[[Metrics], object] | None = None,
        tensorboard: bool = False,
    ) -> list[Metrics]:
        """Does the cycles that the workdir lacks, on the data set that `load` gives."""
        settings, store = self.settings, self.store
        with hosts.together(), store.locked(), self.cache:
            listeners = [on_cycle] if on_cycle else []
            if tensorboard and hosts.index() == 0:
                from campal_jax.experiments.report.tensorboard import logger  # An extra.

                listeners.append(logger(store.folder / "tensorboard"))
            store.check_settings(settings)
            history = store.read_metrics()
            dataset = load(settings.data, natural_size(settings.model))
            store.begin(settings, dataset)
            self._say(_opening(settings, dataset, store.folder, len(history)))
            reported = hosts.from_first(time.monotonic)
            with progress.run_bar(settings.budget.cycles, len(history), self._speaks) as bar:
                for metrics in self._remaining_cycles(dataset, history):
                    self._say(_summary(metrics, settings.budget.cycles))
                    bar.update()
                    for listener in listeners:
                        listener(metrics)
                    # By the first host's clock, so that all take the same branch.
                    if (now := hosts.from_first(time.monotonic)) > reported + _REPORT_EVERY:
                        reported = now
                        self._write_report(history)
            if not history[-1]["queried"]:
                self._say(
                    f"The pool is exhausted: all {history[-1]['num_labeled']:,} images are labeled."
                )
            self._write_report(history)
            self._say(f"Report: {store.folder / records.REPORT}")
        return history

    @property
    def _speaks(self) -> bool:
        return self.verbose and hosts.index() == 0

    def _say(self, line: str) -> None:
        if self._speaks:
            tqdm.write(line)

    def _remaining_cycles(self, dataset: Dataset, history: list[Metrics]) -> Iterator[Metrics]:
        """Runs and saves the cycles that `history` lacks, and adds each to it."""
        if records.is_finished(self.settings, history):
            return
        root, budget, store = jax.random.key(self.settings.seed), self.settings.budget, self.store
        learner = build_learner(self.settings, len(dataset.class_names), self.cache)
        selector = build_selector(self.settings)
        pool = Pool(device.put_if_fits(dataset.x_train), withheld=dataset.withheld)
        test_images = device.put_if_fits(dataset.x_test)
        for metrics in history:
            pool = pool.reveal(metrics["added"], dataset.y_train[metrics["added"]])
        state = store.read_state(history)

        while not records.is_finished(self.settings, history):
            number, key = len(history), cycle_key(root, len(history) - 1)
            with progress.recording(self._speaks) as seconds:
                if history:
                    added = np.array(history[-1]["queried"], int)
                elif self.settings.strategy.cold_start:
                    added = cycle(key, learner, selector, pool, {}, budget.initial)[1].indices
                else:  # No strategy has a say in these, so that runs with one seed are paired.
                    added = keys.generator(key).permutation(pool.unlabeled)[: budget.initial]
                pool, k = pool.reveal(added, dataset.y_train[added]), budget.query_size(number)
                fit, query = cycle(cycle_key(root, number), learner, selector, pool, state, k)
                with progress.phase("test"):
                    predicted = np.argmax(fit.model(test_images).logits, -1)
                with progress.phase("save"):
                    model = dataclasses.replace(
                        fit.model, class_names=dataset.class_names, scale=dataset.scale
                    )
                    store.write(records.MODEL, model_bytes(model, whole=False))
                    if sheet := view_sheet(query):
                        store.write(views_file(number), sheet)
            history.append(
                {"cycle": number, "num_labeled": len(pool.labeled)}
                | _accuracies(predicted, dataset.y_test)
                | _choices(fit, query)
                | {
                    "seconds": {phase: round(value, 4) for phase, value in seconds.items()},
                    "added": added.tolist(),
                    "added_labels": dataset.y_train[added].tolist(),
                    "queried": query.indices.tolist(),
                }
            )
            state = query.state
            store.commit(history, state)
            yield history[-1]

    def _write_report(self, history: list[Metrics]) -> None:
        store = self.store
        found = {m["cycle"]: store.read(views_file(m["cycle"])) for m in history}
        sheets = {cycle: png for cycle, png in found.items() if png}
        store.write(records.REPORT, render_run(store.read_config() or {}, history, sheets).encode())


def _accuracies(predicted: np.ndarray, labels: np.ndarray) -> Metrics:
    right, sizes = np.bincount(labels, predicted == labels), np.bincount(labels)
    return {
        "test_accuracy": float(right.sum() / len(labels)),
        "balanced_accuracy": float(np.mean(right[sizes > 0] / sizes[sizes > 0])),
    }


def _choices(fit: Fit, query: Query) -> Metrics:
    return {
        "labeled_strength": fit.search.strength,
        "unlabeled_strength": query.search.strength,
        "labeled_objective": {str(s): v for s, v in fit.search.objectives.items()},
        "unlabeled_objective": {str(s): v for s, v in query.search.objectives.items()},
        "ranges": fit.augment.ranges,
    }


def _opening(settings: Settings, dataset: Dataset, folder: Path, done: int) -> str:
    return (
        f"{title(settings)}: {len(dataset.x_train):,} images, {len(dataset.class_names)} classes, "
        f"{jax.device_count()} x {jax.devices()[0].device_kind}. "
        + (f"Resuming {folder} after cycle {done}." if done else f"Writing {folder}.")
        + "".join(f"\n{note}" for note in unused_settings(settings))
        + "".join(f"\n{note}" for note in progress.abridged(dataset.all_notes()))
    )


def _summary(metrics: Metrics, cycles: int) -> str:
    return (
        f"cycle {metrics['cycle'] + 1}/{cycles}  labels {metrics['num_labeled']}  "
        f"accuracy {metrics['test_accuracy']:.2%}  strengths: labeled "
        f"{metrics['labeled_strength']}, unlabeled {metrics['unlabeled_strength']}  "
        f"{sum(metrics['seconds'].values()):.1f} s"
    )
