"""One experiment, in which an annotator answers every query."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from campal_jax.augment.views import Requests
from campal_jax.config.recipes import to_settings
from campal_jax.config.schema import Data, Settings
from campal_jax.cycle import cycle, cycle_key
from campal_jax.data.dataset import Dataset
from campal_jax.data.loading import load_dataset
from campal_jax.data.pool import Pool
from campal_jax.errors import UserError
from campal_jax.experiments.annotators import build_annotator
from campal_jax.experiments.cost import Cost, count_work, measure_cost
from campal_jax.experiments.report.run_page import render_run, view_sheet
from campal_jax.experiments.shared_training import LastTraining, SharedTraining
from campal_jax.experiments.store import Store, default_workdir, title, views_file
from campal_jax.learners.base import Learner
from campal_jax.methods import build_learner, build_selector, check_method
from campal_jax.models import natural_size
from campal_jax.models.classifier import likeliest
from campal_jax.models.feature_cache import FeatureCache
from campal_jax.models.linear import for_embeddings
from campal_jax.models.model_file import model_bytes
from campal_jax.models.scan import Scanner
from campal_jax.runtime import device, flops, hosts, keys, progress
from campal_jax.selectors.base import Query, Selector
from campal_jax.selectors.replay import Replay
from campal_jax.storage import records
from campal_jax.storage.files import PathLike, as_path
from campal_jax.storage.records import Metrics
from campal_jax.training.fit import Fit
from campal_jax.training.unused_keys import unused_settings
from campal_jax.types import Indices, Key

_REPORT_EVERY = 30  # Seconds.
_MANY_STEPS = 10_000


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
    check_run(settings)
    folder = as_path(workdir) if workdir else default_workdir(settings)
    experiment = Experiment(settings, Store(folder), FeatureCache(folder / "features"), verbose)
    with hosts.together(), hosts.in_step():
        return experiment.run(load_dataset, on_cycle, tensorboard)


def estimate_cost(config: ConfigDict) -> Cost:
    """The training steps, FLOP and seconds that `run` will take here. It writes nothing."""
    check_run(settings := to_settings(config))
    dataset = load_dataset(settings.data, natural_size(settings.model))
    return measure_cost(_for_data(settings, dataset), dataset)


def check_run(settings: Settings) -> None:
    """Refuses what is wrong with a config whatever the data."""
    check_method(settings)
    build_annotator(settings.annotator)


def _for_data(settings: Settings, dataset: Dataset) -> Settings:
    """The settings that really run on this data set, unless it contradicts them."""
    if dataset.x_train.ndim == 2:
        check_method(settings := for_embeddings(settings), lacking=("images",))
    elif settings.model.name == "linear":
        raise UserError("model.name=linear takes embeddings [N, D], but the data holds images.")
    given = np.array(settings.budget.initial_indices, int)
    pool = Pool(dataset.x_train, withheld=dataset.withheld)
    if len(np.intersect1d(given, pool.unlabeled)) < len(given):
        raise UserError(
            f"budget.initial_indices must be distinct, below {len(pool.images):,}, and name no "
            "image that is in the test set too."
        )
    if isinstance(selector := build_selector(settings), Replay):
        selector.check_data(dataset.fingerprint)
    return settings


@dataclasses.dataclass(frozen=True)
class Experiment:
    """Checked settings, and where their run keeps its files."""

    settings: Settings
    store: Store
    cache: FeatureCache
    verbose: bool
    name: str = ""  # In its sweep.
    last_training: LastTraining | None = None  # That sweep's.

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
            settings = store.check_settings(settings)
            history = store.read_metrics()
            dataset = load(settings.data, natural_size(settings.model))
            store.begin(settings := _for_data(settings, dataset), dataset, self.name)
            self._say(_opening(settings, dataset, store.folder, len(history)))
            reported = hosts.from_first(time.monotonic)
            with progress.run_bar(settings.budget.cycles, len(history), self._speaks) as bar:
                for metrics in self._remaining_cycles(settings, dataset, history):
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

    def _remaining_cycles(
        self, settings: Settings, dataset: Dataset, history: list[Metrics]
    ) -> Iterator[Metrics]:
        """Runs and saves the cycles that `history` lacks, and adds each to it."""
        if records.is_finished(settings, history):
            return
        root, store = jax.random.key(settings.seed), self.store
        state = store.read_state(history)
        learner = build_learner(settings, len(dataset.class_names), self.cache)
        selector, annotate = build_selector(settings), build_annotator(settings.annotator)
        # A frozen backbone sees each image once, and knows it again by a hash made on the host.
        place = self.cache.pin if learner.trainer.backbone.is_frozen else device.put_if_fits
        pool, test_images = (
            Pool(place(dataset.x_train), withheld=dataset.withheld),
            place(dataset.x_test),
        )
        for metrics in history:
            pool = pool.reveal(metrics["added"], metrics["added_labels"])

        while not records.is_finished(settings, history):
            number = len(history)
            with progress.recording(self._speaks) as seconds:
                with flops.counting() as work:
                    if history:
                        added = np.array(history[-1]["queried"], int)
                    else:
                        added = _first_query(cycle_key(root, -1), settings, learner, selector, pool)
                    labels = annotate(keys.derive(root, "annotator"), dataset, added)
                    pool, k = pool.reveal(added, labels), settings.budget.query_size(number)
                    trains = learner if history else self._first_learner(learner, settings)
                    fit, query = cycle(cycle_key(root, number), trains, selector, pool, state, k)
                with progress.phase("test"):
                    predicted, _ = fit.model.likeliest(test_images)
                    fitted = _train_accuracy(fit, pool)
                with progress.phase("save"):
                    model = dataclasses.replace(
                        fit.model, class_names=dataset.class_names, scale=dataset.scale
                    )
                    store.write(records.MODEL, model_bytes(model, whole=False))
                    if sheet := view_sheet(query):
                        store.write(views_file(number), sheet)
            history.append(
                {"cycle": number, "num_labeled": len(pool.labeled)}
                | _accuracies(predicted, dataset.y_test, len(dataset.class_names))
                | {"train_accuracy": fitted}
                | _choices(fit, query)
                | _pseudo_label_metrics(fit, pool, dataset.y_train)
                | {
                    "flops": sum(work),
                    "seconds": {phase: round(value, 4) for phase, value in seconds.items()},
                    "added": added.tolist(),
                    "added_labels": labels.tolist(),
                    "queried": query.indices.tolist(),
                }
            )
            state = query.state
            store.commit(history, state)
            yield history[-1]

    def _first_learner(self, learner: Learner, settings: Settings) -> Learner:
        last = self.last_training
        return learner if last is None else SharedTraining(learner, settings, last)

    def _write_report(self, history: list[Metrics]) -> None:
        store = self.store
        found = {m["cycle"]: store.read(views_file(m["cycle"])) for m in history}
        sheets = {cycle: png for cycle, png in found.items() if png}
        store.write(records.REPORT, render_run(store.read_config() or {}, history, sheets).encode())


def _first_query(
    key: Key, settings: Settings, learner: Learner, selector: Selector, pool: Pool
) -> Indices:
    """The first images to label: the given ones, the selector's own, or a uniform draw."""
    budget, strategy = settings.budget, settings.strategy
    if budget.initial_indices:
        return np.array(budget.initial_indices)
    if isinstance(selector, Replay) or (strategy.cold_start and strategy.name != "random"):
        return cycle(key, learner, selector, pool, {}, budget.initial)[1].indices
    # No strategy has a say in these, so that runs with one seed are paired.
    return keys.generator(key).permutation(pool.unlabeled)[: budget.initial]


def _accuracies(predicted: np.ndarray, labels: np.ndarray, num_classes: int) -> Metrics:
    right = np.bincount(labels, predicted == labels, num_classes)
    sizes = np.bincount(labels, minlength=num_classes)
    return {
        "test_accuracy": float(right.sum() / len(labels)),
        "balanced_accuracy": float(np.mean(right[sizes > 0] / sizes[sizes > 0])),
        "class_recall": [float(x / n) if n else None for x, n in zip(right, sizes, strict=True)],
    }


def _train_accuracy(fit: Fit, pool: Pool) -> float:
    originals = Requests.grid(np.arange(len(pool.labeled)), 0, 0)
    scanner = Scanner.of(fit.model, pool.images, pool.labeled)
    classes, _ = scanner.each(likeliest, originals, on_done=lambda _: None)
    return float(np.mean(classes == pool.labels))


def _pseudo_label_metrics(fit: Fit, pool: Pool, truth: Indices) -> Metrics:
    if not (guessed := fit.pseudo_labeled):
        return {}
    right = truth[guessed.labeled] == guessed.labels
    return {
        "pseudo_label_share": len(right) / max(len(pool.unlabeled), 1),
        "pseudo_label_accuracy": float(right.mean()) if len(right) else None,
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
    kind = "images"
    if dataset.x_train.ndim == 2:
        kind = f"embeddings for model.name={settings.model.name}, without views"
    lines = [
        f"{title(settings)}: {len(dataset.x_train):,} {kind}, {len(dataset.class_names)} classes, "
        f"{jax.device_count()} x {jax.devices()[0].device_kind}. "
        + (f"Resuming {folder} after cycle {done}." if done else f"Writing {folder}.")
    ]
    if (steps := count_work(settings, dataset).steps) > _MANY_STEPS and device.on_cpu():
        lines.append(f"{steps:,} training steps may take hours on a CPU. --dry_run says how long.")
    return "\n".join(lines + unused_settings(settings) + progress.abridged(dataset.all_notes()))


def _summary(metrics: Metrics, cycles: int) -> str:
    return (
        f"cycle {metrics['cycle'] + 1}/{cycles}  labels {metrics['num_labeled']}  "
        f"accuracy {metrics['test_accuracy']:.2%}  strengths: labeled "
        f"{metrics['labeled_strength']}, unlabeled {metrics['unlabeled_strength']}  "
        f"{sum(metrics['seconds'].values()):.1f} s"
    )
