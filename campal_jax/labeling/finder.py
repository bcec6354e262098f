"""Which picture a row means. Paths get reused, so a path alone is never taken on trust."""

import collections
import functools
import re
import unicodedata

from campal_jax.data.folder import Folder
from campal_jax.errors import UserError
from campal_jax.labeling import label_studio
from campal_jax.labeling.log import Log
from campal_jax.labeling.rows import Row

_Index = dict[str, list[str]]
_NEVER_CUT = 60


def _folded(path: str) -> str:
    """The same for all ways of typing a path: letter case, spacing, and composed accents."""
    return unicodedata.normalize("NFC", " ".join(path.split())).casefold()


def _as_uploaded(path: str) -> str:
    """What is left of a file's name after an upload to Label Studio, by Django's rule."""
    name = unicodedata.normalize("NFC", path.rpartition("/")[2])
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_")).casefold()


class Finder:
    """Looks paths up among the folder's files and those that the log has named."""

    def __init__(self, folder: Folder, log: Log) -> None:
        self._folder, self._log = folder, log
        self._ids = {path: held[-1].id for path, held in log.holders.items()} | folder.ids

    @functools.cached_property
    def _paths(self) -> dict[str, str]:
        """A path for each picture that the project has ever known."""
        logged = {x.id: path for path, held in self._log.holders.items() for x in held}
        return logged | self._folder.paths

    def names_image(self, text: str) -> bool:
        """Whether `text` is the path of an image. A bare number could be anything."""
        return not text.strip().isdecimal() and bool(self._matches(text.strip()))

    def find(self, row: Row, answered: float) -> tuple[str, str]:
        """The id and the path of the picture that the person judged at the time `answered`."""
        given = (row.shown or row.asked).lower()
        if given and given not in self._paths:
            if not re.fullmatch(r"[0-9a-f]{64}", given):
                raise UserError(
                    f"{row.shown or row.asked!r} stands where the picture's id belongs. Put labels "
                    "under label, and leave the ids as they were."
                )
            raise UserError(f"That picture, {row.path!r}, is not in {self._folder.root}.")
        if given and self._ids.get(row.path) == given:
            return given, row.path
        matches = self._matches(row.path) if row.path else []
        if given and (not matches or given in map(self._ids.get, matches)):
            return given, self._paths[given]
        path = self._only(row, matches)
        if row.shown:
            if given not in (held.id for held in self._log.holders.get(path, ())):
                raise UserError(
                    f"Its id is that of {self._paths[given]}, a different picture than {path}. "
                    "Sort or copy whole rows only."
                )
            return given, self._paths[given]
        if not (asked := given or self._log.holder(path, answered)):
            if (
                self._folder.entries[path].former in self._folder.paths
                and self._came(path) > answered
            ):
                raise UserError(
                    f"Files were renamed after this answer was saved, and {path} now holds a "
                    "different picture. Put them back or, if the answers use the new names, save "
                    "them again."
                )
            return self._ids[path], path
        # Whoever opened the path before the present file came there saw the one that was asked.
        if self._folder.ids.get(path, asked) != asked and self._came(path) <= answered:
            raise UserError(
                f"{path} holds a different picture than when it was asked about: files were "
                "renamed or changed, or columns sorted apart. So it is unclear which one this "
                "answer is for. Put the files back, or run query and answer its new files."
            )
        return asked, path if self._ids[path] == asked else self._paths[asked]

    def _came(self, path: str) -> float:
        """When the file was last renamed or written. Where that is unknown, an earlier time."""
        return (self._folder.root / path).stat().st_ctime

    def _only(self, row: Row, matches: list[str]) -> str:
        if not row.path:
            raise UserError("It has a label but no path.")
        if not matches:
            entry = self._folder.entries.get(row.path)
            cause = f" that can be read ({entry.problem})" if entry else ""
            raise UserError(f"There is no image {row.path!r} in {self._folder.root}{cause}.")
        if other := next((x for x in matches if self._ids[x] != self._ids[matches[0]]), None):
            raise UserError(f"{row.path!r} could be {matches[0]} or {other}. Give its whole path.")
        return matches[0]

    def _matches(self, text: str) -> list[str]:
        """The paths that `text` may mean, by the strictest reading that finds any."""
        for path in (text.removeprefix("./"), text):
            if path in self._ids:
                return [path]
        typed = re.sub(r"^(\./)+", "", label_studio.file_of(text.replace("\\", "/")))
        if typed in self._ids:
            return [typed]
        return (
            self._sharing_an_end(_folded(typed), *self._with_suffix)
            or self._sharing_an_end(_folded(typed), *self._without_suffix)
            or self._uploaded_as(re.sub(r"^[0-9a-f]{8}-", "", typed).casefold())
        )

    def _uploaded_as(self, name: str) -> list[str]:
        # A long name is cut short, and gains seven random characters.
        cut = re.fullmatch(rf"(.{{{_NEVER_CUT},}})_[a-z0-9]{{7}}\.\w+", name)
        alike = {path: _as_uploaded(path) for path in self._uploads.get(name[:_NEVER_CUT], [])}
        return [path for path, x in alike.items() if x == name or (cut and x.startswith(cut[1]))]

    def _sharing_an_end(self, typed: str, whole: _Index, ends: _Index) -> list[str]:
        """The paths that `typed` spells out, with more folders in front or else with fewer."""
        parts = typed.split("/")
        # A folder of ours in front is part of the path: a/x.png, if it is gone, is not x.png.
        is_relative = parts[0] in self._top_folders and parts[0] != _folded(self._folder.root.name)
        tails = ("/".join(parts[start:]) for start in range(1 if is_relative else len(parts)))
        return next((whole[tail] for tail in tails if tail in whole), None) or ends.get(typed, [])

    @functools.cached_property
    def _top_folders(self) -> set[str]:
        return {_folded(path.partition("/")[0]) for path in self._ids if "/" in path}

    @functools.cached_property
    def _with_suffix(self) -> tuple[_Index, _Index]:
        return _by_ending({path: _folded(path) for path in self._ids})

    @functools.cached_property
    def _without_suffix(self) -> tuple[_Index, _Index]:
        return _by_ending({path: _folded(path).rpartition(".")[0] for path in self._ids})

    @functools.cached_property
    def _uploads(self) -> _Index:
        index = collections.defaultdict(list)
        for path in self._ids:
            index[_as_uploaded(path)[:_NEVER_CUT]].append(path)
        return index


def _by_ending(spellings: dict[str, str]) -> tuple[_Index, _Index]:
    """Paths by their whole spelling, and by each ending that leaves out folders in front."""
    whole, ends = collections.defaultdict(list), collections.defaultdict(list)
    for path, spelling in spellings.items():
        whole[spelling].append(path)
        while "/" in spelling:
            spelling = spelling.partition("/")[2]
            ends[spelling].append(path)
    return whole, ends
