"""What a project remembers besides its log: its folder, its config, and what its files hold."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from campal_jax import files, records
from campal_jax.config.recipes import get_config, to_config, to_settings
from campal_jax.data.folder import Entry, Folder
from campal_jax.data.pictures import Range
from campal_jax.errors import UserError
from campal_jax.models import is_frozen
from campal_jax.settings import Settings, changed, differences
from campal_jax.strategies import check_names, strategy_type

FILE_NAME, FORMAT_VERSION = "project.json", 1
_FOR_RUNS_ONLY = ("data.name", "data.path", "data.holdout", "budget.growth")


@dataclasses.dataclass(frozen=True)
class Setup:
    """The content of `project.json`. Labels do not depend on it, so any of it may change."""

    images: Path
    settings: Settings

    @classmethod
    def read(
        cls,
        workdir: Path,
        images: files.PathLike | None,
        config: ConfigDict | None,
        changes: Mapping[str, Any] | None,
    ) -> "Setup":
        """The stored setup, or a new one, with whatever the caller gives in its place."""
        places, changes = [files.as_path(images)] if images else [], changes or {}
        remembered = (path := workdir / FILE_NAME).exists() and not config
        if path.exists():
            try:
                stored = json.loads(path.read_bytes())
                if stored["format_version"] > FORMAT_VERSION:
                    raise UserError(f"{workdir} comes from a newer campal_jax. Upgrade to open it.")
                # The second is right when the folder and the workdir have moved together.
                places = places or [Path(stored["images"]), workdir / stored["images_from_workdir"]]
                config = config or to_config(records.stored_settings(stored))
            except (json.JSONDecodeError, LookupError, TypeError):
                raise UserError(
                    f"{path} is damaged. Delete it and give --images again; the labels are safe."
                ) from None
        elif (workdir / records.CONFIG).exists():
            raise UserError(
                f"{workdir} holds a run, not a labelling project. Give a new --workdir."
            )
        if not places:
            raise UserError(f"{workdir} holds no project yet. Start one with query --images=DIR.")
        if places[0].is_file():
            raise UserError(f"--images must name a folder, but {places[0]} is a file.")
        if not (found := next(filter(Path.is_dir, places), None)):
            raise UserError(
                f"The image folder {places[0]} does not exist. If it has moved, give its new place "
                "once, as in query --images=DIR."
            )
        settings = to_settings(config or get_config("photos"), changes)
        if remembered and "model.weights" not in changes and not is_frozen(settings.model):
            settings = changed(settings, {"model.weights": ""})  # They were another backbone's.
        return cls(found.resolve(), _checked(settings, changes))

    def save(self, workdir: Path) -> None:
        """Makes this the setup of later calls."""
        try:
            relative = os.path.relpath(self.images, workdir.resolve())
        except ValueError:  # On Windows, no relative path leads to another drive.
            relative = str(self.images)
        stored = {
            "format_version": FORMAT_VERSION,
            "images": str(self.images),
            "images_from_workdir": relative,
        }
        content = json.dumps(stored | dataclasses.asdict(self.settings), indent=2)
        files.write_whole(workdir / FILE_NAME, content.encode())


def _checked(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    for key, (_, value) in differences(Settings(), settings).items():
        if key in changes and key in _FOR_RUNS_ONLY:
            raise UserError(
                f"{key}={value} is for run. A project takes its images from --images, and the "
                "size of each query from --count."
            )
    check_names(settings)
    if strategy_type(settings.strategy.name).remembers:
        raise UserError(
            f"{settings.strategy.name} needs a pool that never changes and every query answered, "
            "so it works in run only. Choose another strategy.name."
        )
    # Later commands may start in another folder.
    if settings.model.weights and (weights := files.as_path(settings.model.weights)).exists():
        return changed(settings, {"model.weights": weights.resolve()})
    return settings


def scan(root: Path, cache: Path) -> Folder:
    """The folder as it is now. `cache` remembers its files, so that only new ones are read."""
    index, earlier = cache / "entries.json", {}
    with contextlib.suppress(OSError, ValueError, TypeError):
        earlier = {
            path: Entry(*fields)._replace(range=values and Range(*values))
            for path, (*fields, values) in json.loads(index.read_bytes()).items()
        }
    folder = Folder.scan(root, earlier)
    if folder.entries != earlier:
        files.write_cache(index, json.dumps(folder.entries).encode())
    return folder
