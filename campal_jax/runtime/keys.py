"""Random keys: derived by name, and handed to NumPy for the draws that stay on the host."""

import zlib

import jax
import numpy as np

from campal_jax.types import Indices, Key


def derive(key: Key, *path: int | str) -> Key:
    """The key for one purpose, such as `derive(root, cycle, "train")`."""
    for part in path:
        number = zlib.crc32(part.encode()) if isinstance(part, str) else part
        key = jax.random.fold_in(key, np.uint32(number))
    return key


def generator(key: Key) -> np.random.Generator:
    """A NumPy generator for index work, whose lengths change and so must not be compiled."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def subset(key: Key, indices: Indices, size: int) -> Indices:
    """`size` of `indices` at random, in their order; all of them if `size` is 0 or too large."""
    if not 0 < size < len(indices):
        return indices
    return indices[np.sort(generator(key).choice(len(indices), size, replace=False))]
