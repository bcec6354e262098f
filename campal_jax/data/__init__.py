"""Data sets: the shipped sample, `.npz` files, original files and tensorflow-datasets."""

from pathlib import Path

from campal_jax import settings
from campal_jax.data.dataset import Dataset, read_npz
from campal_jax.data.originals import ORIGINALS, read_originals
from campal_jax.errors import UserError

__all__ = ["Dataset", "load_dataset"]


def load_dataset(data: settings.Data) -> Dataset:
    """The data set that a config's `data` section names."""
    dataset = _read(data)
    return dataset.holding_out(data.holdout) if data.holdout else dataset


def _read(data: settings.Data) -> Dataset:
    if data.path:
        return _read_local(data.name, Path(data.path).expanduser())
    if data.name == "fashion_sample":
        return read_npz(Path(__file__).parent / "sample" / "fashion_sample.npz")
    from campal_jax.data import tfds  # Importing TFDS takes a second that other sources skip.

    return tfds.read_tfds(data.name, data.image_size)


def _read_local(name: str, path: Path) -> Dataset:
    if not path.exists():
        raise UserError(f"data.path {str(path)!r} does not exist.")
    if path.is_file() and path.suffix.lower() == ".npz":
        return read_npz(path)
    if name not in ORIGINALS:
        raise UserError(
            f"data.path {str(path)!r} is not an .npz file. If it holds a data set's original "
            f"files, set data.name to one of: {', '.join(ORIGINALS)}."
        )
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    return read_originals(name, {file.name: file for file in found if file.is_file()})
