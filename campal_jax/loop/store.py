"""A run's files. Each is replaced whole or not at all, and `metrics.jsonl` goes last."""

import contextlib
import dataclasses
import errno
import importlib.metadata
import json
import os
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax

from campal_jax import __version__
from campal_jax.data import Dataset
from campal_jax.errors import UserError
from campal_jax.learn import model_file
from campal_jax.settings import Settings, flatten

FORMAT_VERSION = 1
CONFIG, METRICS, REPORT = "config.json", "metrics.jsonl", "report.html"
# The data is judged by its fingerprint, so it may move; more cycles extend a run.
_MAY_CHANGE = ("data.path", "budget.cycles")
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)

Metrics = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Store:
    """The workdir of one run."""

    folder: Path

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other jobs out. The system lifts the lock however the process ends."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            try:
                # A marker file in place of a true lock would outlive a killed job.
                lock = filelock.FileLock(self.folder / ".lock", timeout=0, fallback_to_soft=False)
                stack.enter_context(lock)
            except filelock.Timeout:
                raise UserError(
                    f"Another job is using {self.folder}. Wait for it, or give another --workdir."
                ) from None
            except OSError as error:
                if error.errno not in _NO_LOCKS:
                    raise
            yield

    def write(self, name: str, content: bytes) -> None:
        """Writes a file so that a kill or a full disk leaves the old one intact."""
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        partial = path.with_name(f".{path.name}.partial")
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except OSError as error:
            raise UserError(
                f"Cannot write {path}: {error.strerror}. Finished cycles are safe; "
                "mend that and run the same command to resume."
            ) from error
        finally:
            partial.unlink(missing_ok=True)

    def read_config(self) -> dict[str, Any] | None:
        """The run's `config.json`, or None if the run has not started."""
        names = (CONFIG, METRICS, REPORT, model_file.FILE_NAME)
        if not any((self.folder / name).exists() for name in names):
            return None
        try:
            stored = json.loads((self.folder / CONFIG).read_bytes())
            version, _ = stored["format_version"], stored["data_fingerprint"]
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            raise UserError(
                f"{self.folder} holds files that a run would overwrite, but not the {CONFIG} of "
                "a run. Give a new --workdir."
            ) from None
        if version > FORMAT_VERSION:
            raise UserError(f"{self.folder} comes from a newer campal_jax. Upgrade to open it.")
        return stored

    def check_settings(self, settings: Settings) -> None:
        """Refuses to continue a run under other settings."""
        if (stored := self.read_config()) is None:
            return
        before, now = flatten(stored), flatten(json.loads(json.dumps(dataclasses.asdict(settings))))
        changed = [key for key in now if key not in _MAY_CHANGE and before.get(key) != now[key]]
        if now["budget.cycles"] < before["budget.cycles"]:
            changed.append("budget.cycles")
        if changed:
            listed = "; ".join(f"{k} was {before.get(k)!r}, is {now[k]!r}" for k in changed)
            raise UserError(
                f"{self.folder} holds a run with another config: {listed}. "
                "Restore that, or give a new --workdir."
            )

    def begin(self, settings: Settings, dataset: Dataset) -> None:
        """Records what the run is, unless the workdir holds a run on other data."""
        stored, fingerprint = self.read_config(), dataset.fingerprint()
        if stored and stored["data_fingerprint"] != fingerprint:
            raise UserError(
                f"{self.folder} holds a run on other data: the images or labels have changed "
                "since. Restore them, or give a new --workdir."
            )
        packages = ("jax", "flax", "optax", "dm-pix", "numpy")
        facts = stored or {
            "format_version": FORMAT_VERSION,
            "data_fingerprint": fingerprint,
            "pool_size": len(dataset.x_train),
            "test_size": len(dataset.x_test),
            "class_names": dataset.class_names,
            "device": {"kind": jax.devices()[0].device_kind, "count": jax.device_count()},
            "versions": {"campal_jax": __version__, "python": platform.python_version()}
            | {name: importlib.metadata.version(name) for name in packages},
        }
        self.write(CONFIG, json.dumps(facts | dataclasses.asdict(settings), indent=2).encode())

    def read_metrics(self) -> list[Metrics]:
        """The finished cycles."""
        path = self.folder / METRICS
        lines = path.read_bytes().splitlines() if path.exists() else []
        try:
            history = [json.loads(line) for line in lines if line.strip()]
            if [metrics["cycle"] for metrics in history] != list(range(len(history))):
                raise ValueError("a cycle is missing")
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(
                f"{path} is damaged ({error}). Delete its lines from the first bad one on, and "
                "the run resumes from there."
            ) from error
        return history

    def write_metrics(self, history: list[Metrics]) -> None:
        """Makes the last cycle of `history` count as finished."""
        self.write(METRICS, "".join(f"{json.dumps(metrics)}\n" for metrics in history).encode())


def views_file(cycle: int) -> str:
    """Where a cycle's sheet of queried images and their views lies in the workdir."""
    return f"views/cycle_{cycle:03d}.png"
