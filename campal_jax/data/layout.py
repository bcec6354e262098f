"""What the folders above each image mean: its class, and whether it is for training or testing.

Names alone cannot tell, since `train` may be a class and `Entrenamiento` a split. So the shape of
the tree decides, and a tree that can be read in two ways is refused.
"""

import collections
import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from campal_jax.data.class_names import canonical, is_unlabeled, require_distinct
from campal_jax.data.folder import Folder
from campal_jax.errors import UserError

TRAIN_WORDS = ("train", "training")
# Of several, the first that has labels is scored on.
TEST_WORDS = (
    "test",
    "testing",
    "val",
    "valid",
    "validation",
    "dev",
    "eval",
    "evaluation",
    "holdout",
)
_EXPLICIT = "If the top folders are classes, move them into one folder named train."


def words(name: str) -> list[str]:
    """The words of a folder's or an array's name.

    >>> words("TrainingSet_2"), words("seg_test")
    (['training', 'set'], ['seg', 'test'])
    """
    return re.findall(r"[a-z]+", re.sub(r"([a-z])(?=[A-Z]|set|data)", r"\1 ", name).lower())


def ranked(names: Iterable[str], wanted: Sequence[str]) -> list[str]:
    """The names that hold one of the `wanted` words, by that word and then the shortest first."""
    holding = (sorted((n for n in names if word in words(n)), key=len) for word in wanted)
    return list(dict.fromkeys(name for found in holding for name in found))


@dataclasses.dataclass
class _Tree:
    """A folder, with the paths of its own images and its subfolders that have any."""

    path: str = ""
    files: list[str] = dataclasses.field(default_factory=list)
    folders: dict[str, "_Tree"] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, paths: Iterable[str]) -> "_Tree":
        root = cls()
        for path in paths:
            tree = root
            for name in path.split("/")[:-1]:
                if name not in tree.folders:
                    tree.folders[name] = cls(f"{tree.path}{name}/")
                tree = tree.folders[name]
            tree.files.append(path)
        return root

    def all_files(self) -> Iterator[str]:
        yield from self.files
        for folder in self.folders.values():
            yield from folder.all_files()

    def unwrapped(self) -> "_Tree":
        """Passes the folders that hold only one other, as unpacked archives have them."""
        inner, *others = self.folders.values() or [self]
        return self if others or self.files or not inner.folders else inner.unwrapped()

    def classes(self) -> dict[str, str]:
        """The class of each image, where each subfolder is one."""
        require_distinct(self.folders, f"The folder {self.path or './'}")
        named = ((name, tree) for name, tree in self.folders.items() if not is_unlabeled(name))
        return {path: name for name, tree in named for path in tree.all_files()}


def find_splits(paths: Sequence[str]) -> list[dict[str, str]]:
    """Each image's class by its path: in the training split, then in each test split by rank."""
    tree = _Tree.of(paths)
    for top in (tree, tree.unwrapped()):
        if splits := _split_folders(top) or _splits_inside_classes(top):
            return splits
    _refuse_doubtful(tree)
    return [tree.classes()]


def _split_folders(tree: _Tree) -> list[dict[str, str]]:
    """Reads SPLIT/CLASS."""
    inner = {name: folder.unwrapped() for name, folder in tree.folders.items()}
    trains = [name for name in ranked(inner, TRAIN_WORDS) if len(inner[name].folders) > 1]
    if not trains:
        return []
    train, tests = trains[0], [name for name in ranked(inner, TEST_WORDS) if name not in trains]
    others = [name for name in inner if name not in (train, *tests) and not is_unlabeled(name)]
    if others and not (tests and (len(trains) == 1 or words(train) == ["train"])):
        raise UserError(
            f"Cannot tell whether {train}/ and {others[0]}/ are classes or splits. If splits, name "
            f"them train and test, or give {train}/ alone. {_EXPLICIT}"
        )
    classes = inner[train].classes()
    spelling = {canonical(name): name for name in set(classes.values())}
    given = (
        {path: spelling.get(canonical(name), name) for path, name in inner[test].classes().items()}
        for test in tests
    )
    # A test folder whose images all lie in one such as `images` has no labels.
    return [classes, *(x for x in given if not set(x.values()).isdisjoint(spelling.values()))]


def _splits_inside_classes(tree: _Tree) -> list[dict[str, str]]:
    """Reads CLASS/SPLIT."""
    inner = {name for folder in tree.folders.values() for name in folder.folders}
    trains, tests = ranked(inner, TRAIN_WORDS), ranked(inner, TEST_WORDS)
    if len(tree.folders) < 2 or len(trains) != 1 or inner != {*trains, *tests}:
        return []
    if any(folder.files for folder in tree.folders.values()):
        return []
    classes, depth = tree.classes(), tree.path.count("/") + 1
    return [
        {path: name for path, name in classes.items() if path.split("/")[depth] == split}
        for split in (*trains, *tests)
    ]


def _refuse_doubtful(tree: _Tree) -> None:
    """Refuses top folders that look as much like splits or batches as like classes."""
    holders = collections.defaultdict(list)
    for name, folder in tree.folders.items():
        if set(words(name)) - {"set", "data", "images"} in ({word} for word in TEST_WORDS):
            raise UserError(
                f"{name}/ looks like a split, but no train/ beside it has a folder for each class. "
                f"Arrange the images as train/CLASS and {name}/CLASS. {_EXPLICIT}"
            )
        for inner in folder.folders:
            holders[canonical(inner)].append(name)
    tops = set(map(canonical, tree.folders))
    for name, folder in tree.folders.items():
        inner_names = map(canonical, folder.folders)
        shared = [x for x in inner_names if len(holders[x]) > 1 or x in tops or len(tops) == 1]
        if len(shared) > 1 and not folder.files:
            raise UserError(
                f"Cannot tell whether {name}/ is a class, or a split that holds the classes "
                f"{shared[0]} and {shared[1]}. If it is a split, give it alone, or name the splits "
                f"train and test. {_EXPLICIT}"
            )


def unused_notes(paths: Iterable[str], used: Mapping[str, str]) -> list[str]:
    """A line for each top folder whose images, or some of them, are not `used`."""
    tops = collections.Counter(
        path[: path.find("/") + 1] or "the top folder" for path in paths if path not in used
    )
    return [
        f"Left out {count:,} images in {top}, which have no class or belong to an unused split."
        for top, count in tops.items()
    ]


def by_picture(folder: Folder, classes: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """The class of each picture by digest, and a note on each that lies in several classes."""
    copies = collections.defaultdict(list)
    for path in filter(folder.ids.__contains__, classes):
        copies[folder.ids[path]].append(path)
    found, notes = {}, []
    for digest, paths in copies.items():
        if len({classes[path] for path in paths}) == 1:
            found[digest] = classes[paths[0]]
        else:
            notes.append(f"Left out {' and '.join(paths)}: the same picture in different classes.")
    return found, notes
