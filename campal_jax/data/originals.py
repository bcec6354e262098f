"""Readers for the files in which Fashion-MNIST, SVHN and CIFAR are published."""

import functools
import gzip
import io
import math
import pickle
import tarfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from campal_jax.data.dataset import Dataset
from campal_jax.errors import UserError

Files = Mapping[str, Path]

FASHION_CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


def _content(files: Files, name: str) -> bytes:
    if name in files:
        return files[name].read_bytes()
    if f"{name}.gz" in files:
        return gzip.decompress(files[f"{name}.gz"].read_bytes())
    raise FileNotFoundError(f"{name} is missing")


def _idx(content: bytes) -> np.ndarray:
    rank = content[3]
    shape = np.frombuffer(content, ">u4", rank, offset=4).tolist()
    return np.frombuffer(content, np.uint8, math.prod(shape), offset=4 + 4 * rank).reshape(shape)


def _fashion_mnist(files: Files) -> Dataset:
    x_train, y_train, x_test, y_test = (
        _idx(_content(files, f"{split}-{part}-ubyte"))
        for split in ("train", "t10k")
        for part in ("images-idx3", "labels-idx1")
    )
    return Dataset.from_arrays(x_train, y_train, x_test, y_test, FASHION_CLASSES)


def _svhn(files: Files) -> Dataset:
    import scipy.io  # Slow to import, and needed for this set alone.

    def split(name: str) -> tuple[np.ndarray, np.ndarray]:
        try:
            content = scipy.io.loadmat(io.BytesIO(_content(files, f"{name}_32x32.mat")))
        except scipy.io.matlab.MatReadError as error:
            raise ValueError(error) from error
        return np.moveaxis(content["X"], -1, 0), content["y"] % 10  # The files call zero 10.

    return Dataset.from_arrays(*split("train"), *split("test"), list("0123456789"))


class _ArrayUnpickler(pickle.Unpickler):
    """Reads CIFAR's Python version, and refuses any pickle that would run other code."""

    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] != "numpy" or name not in ("_reconstruct", "ndarray", "dtype"):
            raise pickle.UnpicklingError(f"a CIFAR file holds no {module}.{name}")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def _cifar(classes: int, files: Files) -> Dataset:
    """Reads the binary or the Python version, unpacked or in its archive."""
    if classes == 10:
        batches = [*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]
        prefix, names_text, names_pickle = "", "batches.meta.txt", "batches.meta"
    else:
        batches = ["train", "test"]
        prefix, names_text, names_pickle = "fine_", "fine_label_names.txt", "meta"
    read: Callable[[str], bytes] = functools.partial(_content, files)
    present = set(files)
    archives = [f"cifar-{classes}-{version}.tar.gz" for version in ("binary", "python")]
    if not present & {names_text, names_pickle} and present.intersection(archives):
        members = _unpack(files[min(present.intersection(archives))])
        read, present = members.__getitem__, set(members)

    if names_pickle in present:
        meta, *parts = (
            _ArrayUnpickler(io.BytesIO(read(name)), encoding="latin1").load()
            for name in (names_pickle, *batches)
        )
        names = meta[f"{prefix}label_names"]
        pixels, labels = [p["data"] for p in parts], [p[f"{prefix}labels"] for p in parts]
    else:
        names = read(names_text).decode().split()
        start = 2 if prefix else 1  # CIFAR-100 has a coarse label before the fine one.
        rows = [
            np.frombuffer(read(f"{b}.bin"), np.uint8).reshape(-1, start + 3072) for b in batches
        ]
        pixels, labels = [r[:, start:] for r in rows], [r[:, start - 1] for r in rows]
    images = [planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1) for planes in pixels]
    train = np.concatenate(images[:-1]), np.concatenate(labels[:-1])
    return Dataset.from_arrays(*train, images[-1], labels[-1], names)


def _unpack(archive: Path) -> dict[str, bytes]:
    with tarfile.open(archive) as tar:
        return {Path(m.name).name: file.read() for m in tar if (file := tar.extractfile(m))}


ORIGINALS: dict[str, Callable[[Files], Dataset]] = {
    "fashion_mnist": _fashion_mnist,
    "svhn": _svhn,
    "cifar10": functools.partial(_cifar, 10),
    "cifar100": functools.partial(_cifar, 100),
}


def read_originals(name: str, files: Files) -> Dataset:
    """Reads the set `name` from `files`, which maps published file names to paths."""
    damage = (OSError, EOFError, ValueError, LookupError, zlib.error, tarfile.TarError)
    try:
        return ORIGINALS[name](files)
    except (*damage, pickle.UnpicklingError) as error:
        raise UserError(
            f"Cannot read the original files of {name}: {error}. Point data.path at the folder "
            "that holds them, complete and under their published names."
        ) from error
