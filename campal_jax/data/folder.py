"""A folder of image files: which pictures it holds, each known by its content."""

import dataclasses
import functools
import hashlib
import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image, UnidentifiedImageError

from campal_jax import progress
from campal_jax.data.pictures import SUFFIXES, open_picture, square
from campal_jax.errors import UserError
from campal_jax.types import Indices

MOST_IMAGES = 1_000_000
_NOT_PHOTOS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_BYTES_KEPT = 2**28
T = TypeVar("T")


class Entry(NamedTuple):
    """What is known of one file. A `problem` says why it is left out."""

    stamp: str
    digest: str
    # Exact for small images; a large JPEG's are those of its draft.
    height: int = 0
    width: int = 0
    problem: str = ""


def in_threads(function: Callable[..., T], items: Sequence[object]) -> Iterator[T]:
    """`map` for decoding, which lets go of the GIL. Few threads, as each holds a whole image."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as threads:
        for start in range(0, len(items), 256):
            yield from threads.map(function, items[start : start + 256])


def _image_paths(root: Path) -> Iterator[str]:
    seen = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(n for n in folders if not n.startswith(".") and n not in _NOT_PHOTOS)
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        for name in names:
            if not name.startswith(".") and name[name.rfind(".") :].lower() in SUFFIXES:
                yield prefix + name


def has_images(root: Path) -> bool:
    """Whether any file under `root` is named like an image."""
    return any(_image_paths(root))


def _stamp(path: str) -> str:
    """Changes whenever the file may have."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path for each file doubles the time of a scan)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _inspect(path: Path, stamp: str, by_content: Mapping[str, Entry]) -> Entry:
    digest = ""
    try:
        if not path.is_file():
            return Entry("", "", problem="not a file")
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            if digest in by_content:
                return by_content[digest]._replace(stamp=stamp)
            file.seek(0)
            return Entry(stamp, digest, *open_picture(file, 256).size[::-1])
    except UnidentifiedImageError:
        return Entry("", digest, problem="empty, or not an image")
    except Exception as error:  # A decoder may raise anything on a damaged file.
        return Entry("", digest, problem=str(error) or type(error).__name__)


@dataclasses.dataclass(frozen=True)
class Folder:
    """The image files under `root`, by their paths relative to it."""

    root: Path
    entries: dict[str, Entry]

    @classmethod
    def scan(cls, root: Path, earlier: Mapping[str, Entry] | None = None) -> "Folder":
        """Lists the folder. Only files that `earlier` does not know as they are get read."""
        if not root.is_dir():
            raise UserError(f"The image folder {str(root)!r} does not exist.")
        paths = sorted(itertools.islice(_image_paths(root), MOST_IMAGES + 1))
        if len(paths) > MOST_IMAGES:
            raise UserError(f"{root} has over {MOST_IMAGES:,} images. Give a part of it.")
        earlier, stamps = earlier or {}, {path: _stamp(f"{root}/{path}") for path in paths}
        entries = {
            p: earlier[p] for p in paths if p in earlier and earlier[p].stamp == stamps[p] != ""
        }
        new = [path for path in paths if path not in entries]
        by_content = {entry.digest: entry for entry in earlier.values() if not entry.problem}
        with (
            progress.phase("reading"),
            progress.bar(len(new), "file") as bar,
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            found = in_threads(lambda path: _inspect(root / path, stamps[path], by_content), new)
            for path, entry in zip(new, found, strict=True):
                entries[path] = entry
                bar.update()
        folder = cls(root, {path: entries[path] for path in paths})
        if not folder.paths:
            raise UserError(" ".join([f"{root} holds no image that can be read.", *folder.notes()]))
        return folder

    @functools.cached_property
    def paths(self) -> dict[str, str]:
        """The first path of each distinct picture, by digest, in an order that renaming keeps."""
        first = {e.digest: path for path, e in reversed(self.entries.items()) if not e.problem}
        return dict(sorted(first.items()))

    def notes(self) -> list[str]:
        """A line for each file that is left out."""
        return [f"Left out {path}: {e.problem}." for path, e in self.entries.items() if e.problem]

    def classes(self) -> dict[str, str]:
        """Each picture's class, by digest: the name of the top folder that it lies in."""
        found: dict[str, str] = {}
        for path, entry in self.entries.items():
            name, slash, _ = path.partition("/")
            if slash and not entry.problem:
                other = found.setdefault(entry.digest, path)
                if other.partition("/")[0] != name:
                    raise UserError(
                        f"{other} and {path} in {self.root} are the same picture in two classes. "
                        "Remove one of them."
                    )
        return {digest: path.partition("/")[0] for digest, path in found.items()}

    def common_shape(self, limit: int) -> tuple[int, int]:
        """The height and width that all pictures share within `limit`, or else `limit` squared."""
        (height, width), *others = {
            (e.height, e.width) for e in self.entries.values() if not e.problem
        }
        return (limit, limit) if others or max(height, width) > min(limit, 255) else (height, width)

    def pictures(self, digests: Sequence[str], shape: Sequence[int]) -> Any:
        """The pictures with these digests, at a height and width, to use as `Images`."""
        return Pictures(self.root, [self.paths[digest] for digest in digests], digests, shape)


class Pictures:
    """Stands in for a uint8 `[N, H, W, 3]` array, and decodes only the rows that are asked for."""

    def __init__(
        self, root: Path, paths: Sequence[str], digests: Sequence[str], shape: Sequence[int]
    ) -> None:
        height, width = shape[:2]
        self.shape = (len(paths), height, width, 3)
        self._digests = digests

        @functools.lru_cache(_BYTES_KEPT // (height * width * 3))
        def decode(row: int) -> np.ndarray:
            return square(open_picture(root / paths[row], max(height, width)), height, width)

        self._decode = decode

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Indices | slice) -> np.ndarray:
        wanted = range(len(self))[rows] if isinstance(rows, slice) else rows.tolist()
        result = np.empty((len(wanted), *self.shape[1:]), np.uint8)
        for place, pixels in enumerate(in_threads(self._decode, wanted)):
            result[place] = pixels
        return result

    def digests(self, rows: Indices) -> list[bytes]:
        """A name for the pixels of each row."""
        size = repr(self.shape[1:])
        return [hashlib.sha256((self._digests[row] + size).encode()).digest() for row in rows]
