"""Runs a sweep in one process, so that its runs share their data and their compiled code."""

import functools
import re
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from campal_jax.config.schema import Data
from campal_jax.config.sweeps import PlannedRun, Sweep
from campal_jax.data.dataset import Dataset
from campal_jax.data.loading import load_dataset
from campal_jax.errors import UserError
from campal_jax.experiments.report.claims import write_claims
from campal_jax.experiments.report.study_page import write_report
from campal_jax.experiments.run import Experiment, check_run
from campal_jax.experiments.shared_training import LastTraining
from campal_jax.experiments.store import Store, folder_name
from campal_jax.models import natural_size
from campal_jax.models.feature_cache import FeatureCache
from campal_jax.runtime import hosts
from campal_jax.storage import records
from campal_jax.storage.files import PathLike, as_path
from campal_jax.storage.migrations import stored_settings


class Outcome(NamedTuple):
    """What became of one run: "done", "skipped" if it was done before, "failed", or "planned"."""

    name: str
    seed: int
    workdir: Path
    status: str
    error: str = ""

    def __str__(self) -> str:
        return f"{self.status:8}{self.name}, seed {self.seed}: {self.error or self.workdir}"


def sweep(
    plan: Sweep,
    workdir: PathLike,
    *,
    overrides: Mapping[str, Any] | None = None,
    only: Sequence[str] = (),
    shard: str = "0/1",
    dry_run: bool = False,
    verbose: bool = True,
    tensorboard: bool = False,
) -> list[Outcome]:
    """Runs what is not finished of `plan`, each run in a folder of `workdir` named by its settings.

    `overrides` change every run. `shard="I/N"` takes every Nth run, from number I, counted from 0.
    A run that fails is reported, and the others go on. Unless it is one of several shards,
    the sweep ends with its report. If only some hosts fail in the middle of a run, the process
    ends on all.
    """
    root = as_path(workdir)
    cached, cache = functools.lru_cache(4)(load_dataset), FeatureCache(root / "features")
    last_training: LastTraining = {}

    def load(data: Data, size: int) -> Dataset:
        return hosts.on_each(lambda: cached(data, size))

    def advance(run: PlannedRun, store: Store) -> str:
        if records.is_finished(run.settings, store.read_metrics()):
            dataset = load(run.settings.data, natural_size(run.settings.model))
            store.check_inputs(run.settings, dataset)
            if not dry_run:  # It may have been finished under another name, or none.
                store.begin(stored_settings(store.read_config() or {}), dataset, run.name)
            return "skipped"
        if dry_run:
            return "planned"
        experiment = Experiment(run.settings, store, cache, verbose, run.name, last_training)
        experiment.run(load, tensorboard=tensorboard)
        return "done"

    def attempt(run: PlannedRun) -> Outcome:
        store = Store(root / folder_name(run.settings))
        outcome = functools.partial(Outcome, run.name, run.settings.seed, store.folder)
        try:
            with hosts.in_step():
                return outcome(advance(run, store))
        except (UserError, OSError) as error:
            return outcome("failed", str(error))
        except Exception as error:
            if hosts.count() > 1:
                raise  # It may have left a collective half done.
            traceback.print_exc()
            return outcome("failed", f"{type(error).__name__}: {error}")

    outcomes = []
    with hosts.together():
        with hosts.in_step():
            runs = plan.plan(overrides, only)
            start, shards = _parse_shard(shard)
            for run in runs:
                check_run(run.settings)
            if plan.claims and not dry_run:
                hosts.from_first(lambda: write_claims(root, plan.claims))
            for outcome in map(attempt, runs[start::shards]):
                outcomes.append(outcome)
                if verbose and hosts.index() == 0:
                    print(outcome, flush=True)
        is_whole = shards == 1 and not dry_run
        if is_whole and hosts.index() == 0 and any(x.status != "failed" for x in outcomes):
            page = write_report(root)
            if verbose:
                print(f"Report: {page}")
    return outcomes


def _parse_shard(shard: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", shard)
    if not match or int(match[1]) >= int(match[2]):
        raise UserError(f"--shard must be I/N with I from 0 to N - 1, as in 0/4, but is {shard}.")
    return int(match[1]), int(match[2])
