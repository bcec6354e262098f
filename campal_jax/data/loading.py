"""Data sets: the shipped sample, `.npz` files, folders, original files and tensorflow-datasets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from campal_jax.config import schema
from campal_jax.config.plugins import resolve, with_options
from campal_jax.data.class_folders import read_class_folders
from campal_jax.data.dataset import ARRAYS, Dataset
from campal_jax.data.folder import has_images
from campal_jax.data.named_arrays import read_arrays, read_npz
from campal_jax.data.originals import ORIGINALS, read_originals
from campal_jax.errors import UserError
from campal_jax.storage.files import as_path


def load_dataset(data: schema.Data, natural_size: int = 64) -> Dataset:
    """The data set that a config's `data` section names.

    Images that share no size are scaled to `data.image_size`, or else to `natural_size`.
    """
    dataset = _read(data, natural_size)
    if data.image_size:
        dataset = dataset.resized(data.image_size)
    if data.holdout:
        dataset = dataset.holding_out(data.holdout)
    return dataset.long_tailed(data.imbalance) if data.imbalance > 1 else dataset


def _read(data: schema.Data, natural_size: int) -> Dataset:
    # TFDS names may hold a colon too, before a version.
    if data.name.rpartition(":")[2].isidentifier() and ":" in data.name and "/" not in data.name:
        return _read_users(data)
    if data.options:
        raise UserError("data.options go to a function of your own, and data.name names none.")
    if data.path:
        return _read_local(data, as_path(data.path), natural_size)
    if data.name == "fashion_sample":
        return read_npz(Path(__file__).parent / "sample" / "fashion_sample.npz")
    from campal_jax.data import tfds  # Importing TFDS takes a second that other sources skip.

    return tfds.read_tfds(data.name, data.image_size, natural_size)


def _read_users(data: schema.Data) -> Dataset:
    function: Any = resolve("data.name", data.name, {})
    arrays = with_options("data.options", function, data.options, positional=1)(data)
    if not isinstance(arrays, Mapping):
        raise UserError(f"{data.name} must return a dict with {', '.join(ARRAYS)}.")
    return read_arrays(arrays, f"The dict of {data.name}")


def _read_local(data: schema.Data, path: Path, natural_size: int) -> Dataset:
    if not path.exists():
        raise UserError(f"data.path {str(path)!r} does not exist.")
    if path.is_file() and path.suffix.lower() == ".npz":
        return read_npz(path)
    if data.name in ORIGINALS:
        found = sorted(path.rglob("*")) if path.is_dir() else [path]
        try:
            return read_originals(data.name, {file.name: file for file in found if file.is_file()})
        except UserError:
            # A data set's recipe may also be run on class folders.
            if not has_images(path):
                raise
    if not has_images(path):
        raise UserError(
            f"data.path {str(path)!r} is neither an .npz file nor a folder of images. If it holds "
            f"a data set's original files, set data.name to one of: {', '.join(ORIGINALS)}."
        )
    return read_class_folders(path, data.image_size, natural_size)
