"""A data set from a folder for each class."""

import collections
import dataclasses
from pathlib import Path

import numpy as np

from campal_jax.data.dataset import Dataset
from campal_jax.data.folder import Folder, list_images
from campal_jax.data.layout import by_picture, find_splits, unused_notes
from campal_jax.errors import UserError

# The split has a seed of its own, so that runs with other seeds are scored on the same images.
_SPLIT_SEED, _TEST_SHARE = 0, 0.2


def read_class_folders(root: Path, image_size: int, natural_size: int) -> Dataset:
    """Reads `root/CLASS/...`, or `root/train/CLASS/...` with a test folder beside it."""
    paths = list_images(root)
    train_files, test_files, *_ = *find_splits(paths), {}
    if len(set(train_files.values())) < 2:
        raise UserError(
            f"{root} needs a folder of images for each of at least two classes. To label "
            "images that have none yet, use the query command."
        )
    used = train_files | test_files
    folder = Folder.scan(root, only=sorted(used))
    (train, train_notes), (test, test_notes) = (
        by_picture(folder, files) for files in (train_files, test_files)
    )
    notes = (
        folder.left_out() + folder.notes() + train_notes + test_notes + unused_notes(paths, used)
    )
    if not test_files:
        test = _draw_test_images(train)
        notes.insert(0, f"There is no labeled test folder, so {len(test):,} images are held out.")
    else:
        copies = (path for path in train_files if folder.ids.get(path) in test)
        notes += [f"Left out {path}: the same picture is a test image." for path in copies]
    train = {digest: name for digest, name in train.items() if digest not in test}
    readable = train_files.keys() & folder.ids
    shape = (image_size, image_size) if image_size else folder.common_shape(natural_size, readable)
    (x_train, y_train), (x_test, y_test) = (
        (folder.pictures(sorted(split), shape)[:], [split[digest] for digest in sorted(split)])
        for split in (train, test)
    )
    dataset = Dataset.from_arrays(x_train, y_train, x_test, y_test, sorted({*y_train, *y_test}))
    return dataclasses.replace(dataset, scale=folder.scale).noting(*notes)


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
