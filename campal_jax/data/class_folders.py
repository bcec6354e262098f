"""A data set from a folder for each class."""

import collections
import dataclasses
from pathlib import Path

import numpy as np

from campal_jax.data.dataset import Dataset
from campal_jax.data.folder import Folder, has_images
from campal_jax.errors import UserError

_TEST_NAMES = ("test", "val", "valid", "validation")
# The split has a seed of its own, so that runs with other seeds are scored on the same images.
_SPLIT_SEED, _TEST_SHARE = 0, 0.2


def read_class_folders(root: Path, image_size: int, natural_size: int) -> Dataset:
    """Reads `root/CLASS/...`, or `root/train/CLASS/...` with a test folder beside it."""
    folders = (path for path in root.iterdir() if path.is_dir() and has_images(path))
    parts = {path.name.lower(): path for path in folders}
    given = next((parts[name] for name in _TEST_NAMES if name in parts and "train" in parts), None)
    # Beside other classes, "train" is one of them.
    train = Folder.scan(parts["train"] if given or set(parts) == {"train"} else root)
    test = Folder.scan(given) if given else train
    train_classes, test_classes = train.classes(), test.classes()
    if len(set(train_classes.values())) < 2:
        raise UserError(
            f"{train.root} needs a folder of images for each of at least two classes. To label "
            "images that have none yet, use the query command."
        )
    if not given:
        test_classes = _draw_test_images(train_classes)
    notes = train.notes() + (test.notes() if given else [])
    if loose := len(train.paths) - len(train_classes):
        notes.append(f"Left out {loose} images that lie in no class's folder.")
    # A test image never stays in the pool, under whatever name.
    train_classes = {d: name for d, name in train_classes.items() if d not in test_classes}
    shape = (image_size, image_size) if image_size else train.common_shape(natural_size)
    arrays = [
        part
        for folder, classes in ((train, train_classes), (test, test_classes))
        for digests in [sorted(classes)]
        for part in (folder.pictures(digests, shape)[:], np.array([classes[d] for d in digests]))
    ]
    return dataclasses.replace(Dataset.from_arrays(*arrays), notes=tuple(notes))


def _draw_test_images(classes: dict[str, str]) -> dict[str, str]:
    """A fifth of each class, and at least one image of each class that has two."""
    members = collections.defaultdict(list)
    for digest in np.random.default_rng(_SPLIT_SEED).permutation(sorted(classes)).tolist():
        members[classes[digest]].append(digest)
    return {
        digest: name
        for name, digests in members.items()
        for digest in digests[: max(round(_TEST_SHARE * len(digests)), len(digests) > 1)]
    }
