"""From a file of answers to labels of images. One bad row refuses the whole file."""

import collections
import difflib
import hashlib
import json
import re
import unicodedata
import urllib.parse
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from campal_jax.data.folder import Folder
from campal_jax.errors import UserError
from campal_jax.labeling import label_studio
from campal_jax.labeling.log import Answer, Log
from campal_jax.labeling.sheets import SKIP, Row, read_sheet

MOST_BYTES, MOST_CLASSES, LONGEST_NAME = 2**29, 5000, 200


def read_rows(path: Path, pool: Folder) -> list[Row]:
    """The rows of a CSV file, of a Label Studio export, or of a folder for each class."""
    if not path.exists():
        raise UserError("It does not exist.")
    if path.is_dir():
        folder = Folder.scan(path, pool.entries)
        if not (classes := folder.classes()):
            raise UserError("It has no folder of images for any class.")
        return [Row(folder.paths[x], name, folder.paths[x], x) for x, name in classes.items()]
    if path.stat().st_size > MOST_BYTES:
        raise UserError(f"It is over {MOST_BYTES >> 20} MB. Split it.")
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError('It is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8".') from None
    return label_studio.read_export(text) if path.suffix.lower() == ".json" else read_sheet(text)


def _folded(text: str) -> str:
    """The same for all ways of typing a name: letter case, spacing, and composed accents."""
    return unicodedata.normalize("NFC", " ".join(text.split())).casefold()


class Classes:
    """The known class names, and those that a command adds."""

    def __init__(self, known: Sequence[str], confirmed: Iterable[str] = ()) -> None:
        self._names = {_folded(name): name for name in known}
        self.new: list[str] = []
        for name in confirmed:
            if _folded(name) in (SKIP, ""):
                raise UserError(f"A class cannot be named {name!r}: that is no answer, or a skip.")
            self._add(name)
        self._settled = list(self._names)

    def resolve(self, label: str, is_rare: bool) -> str:
        """The class that `label` means. It may be a new one, unless it looks like a slip.

        Among the classes that one file brings, only a rare name is suspected.
        """
        typed = _folded(label)
        if typed not in self._names:
            others = self._names if is_rare else self._settled
            # Names that differ in a number, as in "type 1" and "type 2", are meant to differ.
            rivals = [x for x in others if re.findall(r"\d+", x) == re.findall(r"\d+", typed)]
            swaps = [x for x in rivals if sorted(x) == sorted(typed)]
            if near := swaps or difflib.get_close_matches(typed, [*rivals, SKIP], 1, 0.74):
                raise UserError(
                    f"{label!r} is a new class, but close to {self._names.get(near[0], SKIP)!r}. "
                    f"Correct it, or confirm it by adding --classes={label!r}."
                )
        return self._add(label)

    def _add(self, label: str) -> str:
        if (typed := _folded(label)) not in self._names:
            if len(self._names) >= MOST_CLASSES or len(label) > LONGEST_NAME:
                raise UserError(
                    f"A project takes {MOST_CLASSES:,} classes, with names of up to {LONGEST_NAME} "
                    "characters. Is that the right column?"
                )
            if re.search(r"[\x00-\x1f\x7f]", typed):
                raise UserError(f"The class {label!r} holds a control character. Remove it.")
            self._names[typed] = " ".join(label.split())
            self.new.append(self._names[typed])
        return self._names[typed]


class Finder:
    """Finds the image that a row means."""

    def __init__(self, folder: Folder, log: Log) -> None:
        self._root = folder.root
        # A path that was asked about means the picture that it held then, until that is answered.
        asked = {question.path: question.id for question in log.questions}
        present = {path: e.digest for path, e in folder.entries.items() if not e.problem}
        self._ids = asked | present | {question.path: question.id for question in log.pending}
        self._paths = (
            {q.id: q.path for q in log.questions}
            | {x.id: x.path for x in log.answers.values()}
            | folder.paths
        )
        self._folders = {_folded(path.partition("/")[0]) for path in self._ids if "/" in path}
        self._by_name = collections.defaultdict(list)
        for path in self._ids:
            self._by_name[_folded(path.rpartition("/")[2])].append(path)

    def find(self, row: Row) -> tuple[str, str]:
        """The id of the row's image, and its path."""
        if re.fullmatch(r"[0-9a-f]{64}", row.id):
            if row.id not in self._paths:
                raise UserError(f"That picture, {row.path!r}, is not in {self._root}.")
            return row.id, self._paths[row.id]
        if not row.path:
            raise UserError("It has a label but no path.")
        for path in (row.path.removeprefix("./"), row.path):
            if path in self._ids:
                return self._ids[path], path
        typed = row.path.replace("\\", "/")
        if label_studio.LOCAL_FILES in typed:
            typed = urllib.parse.unquote(typed.partition(label_studio.LOCAL_FILES)[2])
        typed = re.sub(r"^/data/upload/\d+/[0-9a-f]{8}-|^(\./)+", "", typed)
        matches = self._sharing_an_end(_folded(typed))
        if len({self._ids[path] for path in matches}) > 1:
            raise UserError(
                f"{row.path!r} could be {matches[0]} or {matches[1]}. Give its whole path."
            )
        if not matches:
            raise UserError(f"There is no image {row.path!r} in {self._root}.")
        return self._ids[matches[0]], matches[0]

    def _sharing_an_end(self, typed: str) -> list[str]:
        """The paths that `typed` spells out, with more folders in front or else with fewer."""
        named = {path: f"/{_folded(path)}" for path in self._by_name[typed.rpartition("/")[2]]}
        within = [path for path, folded in named.items() if f"/{typed}".endswith(folded)]
        if typed.partition("/")[0] in self._folders:
            # Then that folder is part of the path: a/x.png, if it is gone, is not x.png.
            within = [path for path in within if named[path] == f"/{typed}"] or [
                path for path in within if typed.startswith(f"{_folded(self._root.name)}/")
            ]
        longest = max((len(named[path]) for path in within), default=0)
        return [path for path in within if len(named[path]) == longest] or [
            path for path, folded in named.items() if folded.endswith(f"/{typed}")
        ]


def resolve(rows: Sequence[Row], finder: Finder, classes: Classes) -> dict[str, Answer]:
    """Each image's answer. A label beats a skip; of timed labels the newest wins; others agree."""
    # The commonest spelling of a new class is taken first, so that the rare one is the suspect.
    counts = collections.Counter(_folded(row.label) for row in rows)
    found: dict[str, list[tuple[Row, Answer]]] = collections.defaultdict(list)
    for row in sorted(
        (row for row in rows if row.label), key=lambda row: -counts[_folded(row.label)]
    ):
        is_rare = counts[_folded(row.label)] <= 2
        try:
            label = None if _folded(row.label) == SKIP else classes.resolve(row.label, is_rare)
            answer = Answer(*finder.find(row), label, row.time)
        except UserError as error:
            raise UserError(f"{row.where}: {error}") from None
        found[answer.id].append((row, answer))
    return {id_: _settle(given) for id_, given in found.items()}


def _settle(given: list[tuple[Row, Answer]]) -> Answer:
    given = [pair for pair in given if pair[1].label is not None] or given
    row, answer = max(given, key=lambda pair: pair[0].time)
    for other_row, other in given:
        if other.label != answer.label and other_row.time == row.time:
            raise UserError(
                f"{row.where} ({row.path}) and {other_row.where} ({other_row.path}) are the same "
                f"picture, labeled {answer.label!r} and {other.label!r}. Keep one."
            )
    return answer


def changes(answers: Mapping[str, Answer], log: Log) -> list[Answer]:
    """The answers that the log does not hold yet. A skip never takes a label away.

    Each export of Label Studio repeats the earlier answers, which must not undo corrections.
    """
    return [
        answer
        for id_, answer in answers.items()
        if id_ not in log.answers or answer.label not in (None, log.answers[id_].label)
        if (id_, answer.time) not in log.timed
    ]


def digest(path: Path, answers: Mapping[str, Answer]) -> str:
    """Names one saving of a file, so that taking it again cannot undo later corrections."""
    content = path.stat().st_mtime_ns, sorted((x.id, x.label or "") for x in answers.values())
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
