"""Random keys: derived by name, and handed to NumPy for the draws that stay on the host."""

import zlib
from typing import Any

import jax
import numpy as np

from campal_jax.runtime import device
from campal_jax.types import Array, Indices, Key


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


def salt(key: Key) -> Any:
    """The state from which `scramble` starts: in NumPy, unless `key` is being traced."""
    bits: Array = jax.random.key_data(key)
    bits = bits if device.is_traced(bits) else np.asarray(bits)
    return scramble(scramble(np.zeros(1, np.uint32), bits[:1]), bits[1:2])


def scramble(state: Array, numbers: Array) -> Any:
    """Folds `numbers` into the uint32 `state`, by MurmurHash3's finaliser.

    These random bits are the same in NumPy and in compiled code, whatever the array's length.
    """
    x = state + numbers.astype(np.uint32) * np.uint32(0x9E3779B9)
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16
