"""Writing a run's files. Each is replaced whole or not at all, and `metrics.jsonl` goes last."""

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import json
import platform
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from flax import serialization

from campal_jax import __version__
from campal_jax.config import source_code
from campal_jax.config.parsing import differences
from campal_jax.config.recipes import recipe
from campal_jax.config.schema import Settings
from campal_jax.data.dataset import Dataset
from campal_jax.errors import UserError
from campal_jax.models import build_backbone
from campal_jax.models.linear import for_embeddings
from campal_jax.runtime import hosts
from campal_jax.storage import files
from campal_jax.storage.migrations import as_begun, stored_settings
from campal_jax.storage.records import CONFIG, FORMAT_VERSION, METRICS, Metrics, Record
from campal_jax.training.fit import State

# The data is judged by its fingerprint, so it may move; more cycles extend a run.
_MAY_CHANGE = ("data.path", "data.image_size", "budget.cycles")


class Store(Record):
    """A run's workdir. Only the first host touches it, so the others need not see it."""

    def read(self, name: str) -> bytes | None:
        """A file's content, or None if there is no such file."""
        return hosts.from_first(lambda: Record.read(self, name))

    def write(self, name: str, content: bytes) -> None:
        """Writes a file so that a kill or a full disk leaves the old one intact."""
        hosts.from_first(lambda: files.write_whole(self.folder / name, content))

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other jobs out."""
        with contextlib.ExitStack() as stack:
            hosts.from_first(lambda: stack.enter_context(files.locked(self.folder)))
            yield

    def _begun(self) -> dict[str, Any] | None:
        """The run's `config.json`. An attempt that finished no cycle counts for nothing."""
        stored = self.read_config()
        return stored if self.read(METRICS) else None

    def check_settings(self, settings: Settings) -> Settings:
        """The settings to go on with, unless the workdir holds a run under other ones."""
        if (stored := self._begun()) is None:
            return settings
        before, settings = stored_settings(stored), as_begun(stored, settings)
        if stored.get("embeddings"):
            settings = for_embeddings(settings)
        shortened = settings.budget.cycles < before.budget.cycles
        changes = [
            f"{key} was {old!r}, is {new!r}"
            for key, (old, new) in differences(before, settings).items()
            if key not in _MAY_CHANGE or (key == "budget.cycles" and shortened)
        ]
        if changes:
            raise UserError(
                f"{self.folder} holds a run with another config: {'; '.join(changes)}. Give a new "
                f"--workdir, or continue that run with --config={self.folder / CONFIG}."
            )
        return settings

    def check_inputs(self, settings: Settings, dataset: Dataset) -> dict[str, str]:
        """Refuses to continue a run on other data, code or weights. Returns `sources`."""
        stored, fingerprint, sources = self._begun(), dataset.fingerprint, _sources(settings)
        if hosts.from_first(lambda: fingerprint) != fingerprint:
            raise UserError("This host has other data than the first one. Give all the same files.")
        if not stored:
            return sources
        if [stored["data_fingerprint"], *stored["class_names"]] != [
            fingerprint,
            *dataset.class_names,
        ]:
            raise UserError(
                f"{self.folder} holds a run on other data: the images, labels or class names have "
                "changed since. Restore them, or give a new --workdir."
            )
        if edited := [x for x, old in stored.get("sources", {}).items() if sources.get(x) != old]:
            raise UserError(
                f"{self.folder} holds a run with another version of {' and '.join(edited)}: its "
                "source has changed since. Restore it, or give a new --workdir. If the change "
                f'alters no result, delete "sources" in {CONFIG} there.'
            )
        return sources

    def begin(self, settings: Settings, dataset: Dataset, name: str = "") -> None:
        """Records what the run is, and its `name` in a sweep, after `check_inputs`."""
        packages = ("jax", "flax", "optax", "dm-pix", "numpy")
        record = self._begun() or {
            "format_version": FORMAT_VERSION,
            "data_fingerprint": dataset.fingerprint,
            "pool_size": len(dataset.x_train),
            "test_size": len(dataset.x_test),
            "class_names": dataset.class_names,
            "embeddings": dataset.x_train.ndim == 2,
            "notes": dataset.all_notes(),
            "device": {"kind": jax.devices()[0].device_kind, "count": jax.device_count()},
            "versions": {"campal_jax": __version__, "python": platform.python_version()}
            | {name: importlib.metadata.version(name) for name in packages},
        }
        record |= {"sources": self.check_inputs(settings, dataset)} | (
            {"name": name} if name else {}
        )
        content = json.dumps(record | dataclasses.asdict(settings), indent=2).encode()
        if content != self.read(CONFIG):
            self.write(CONFIG, content)

    def read_state(self, history: list[Metrics]) -> State:
        """What the strategy carried out of the last finished cycle."""
        if not history or "state" not in history[-1]:
            return {}
        if (content := self.read(history[-1]["state"])) is None:
            raise UserError(
                f"{self.folder} lacks {history[-1]['state']}, which its strategy needs in order to "
                "go on. Restore it, or give a new --workdir."
            )
        return serialization.msgpack_restore(content)

    def commit(self, history: list[Metrics], state: State) -> None:
        """Makes the last cycle of `history` count as finished, with the state that it leaves."""
        if state:
            history[-1]["state"] = name = f"state/cycle_{len(history) - 1:03d}.msgpack"
            self.write(name, serialization.msgpack_serialize(jax.device_get(dict(state))))
        self.write(METRICS, "".join(f"{json.dumps(metrics)}\n" for metrics in history).encode())
        for outdated in (metrics["state"] for metrics in history[-2:-1] if "state" in metrics):
            if hosts.index() == 0:
                (self.folder / outdated).unlink(missing_ok=True)


def _sources(settings: Settings) -> dict[str, str]:
    """A fingerprint of each piece of the user's own, and of the pretrained weights."""
    names = (
        settings.strategy.name,
        settings.learner.name,
        settings.model.name,
        *settings.augment.operators,
    )
    names += (settings.train.objective, settings.train.optimizer, settings.annotator.name)
    found = {name: source_code.fingerprint(name) for name in names if ":" in name}
    if weights := build_backbone(settings.model, 2).weights_name:
        found["model.weights"] = weights
    return found


def views_file(cycle: int) -> str:
    """Where a cycle's sheet of queried images and their views lies in the workdir."""
    return f"views/cycle_{cycle:03d}.png"


def title(settings: Settings) -> str:
    """A run in a few words."""
    return f"{settings.strategy.name} on {Path(settings.data.path).name or settings.data.name}"


def folder_name(settings: Settings) -> str:
    """A name that the same settings get again, also with more cycles or after new keys."""
    identity = {key: new for key, (_, new) in differences(recipe(), settings).items()}
    identity.pop("budget.cycles", None)
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:8]
    return re.sub(r"\W+", "_", f"{title(settings)} {digest}")


def default_workdir(settings: Settings) -> Path:
    """The folder under `runs/` that holds a run of these settings, or else a new one."""
    new = Path("runs", folder_name(settings))
    for folder in sorted(new.parent.glob(f"{new.name.rpartition('_')[0]}_*")):
        with contextlib.suppress(UserError):
            stored = Record(folder).read_config()
            if stored and set(differences(stored_settings(stored), as_begun(stored, settings))) <= {
                "budget.cycles"
            }:
                return folder
    return new
