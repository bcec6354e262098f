"""Views of images: the original, single-image views and MixUp views."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, UInt8

from campal_jax.augment.operators import mixup
from campal_jax.augment.policy import RANGES, TABLE_5, Operator
from campal_jax.augment.stack import stack_operators
from campal_jax.config import schema
from campal_jax.config.plugins import resolve
from campal_jax.runtime import device, keys, sharding, tiling
from campal_jax.runtime.arrays import as_count, as_images
from campal_jax.types import Images, Indices, Key

Numbers = Int[np.ndarray, "..."]


@dataclasses.dataclass(frozen=True)
class Augmenter:
    """What an image's views are: view 0 is the original, then the single ones, then the mixed."""

    single: int = 10
    mixed: int = 5
    operators: tuple[Operator, ...] = tuple(TABLE_5.values())

    @classmethod
    def from_settings(cls, augment: schema.Augment) -> "Augmenter":
        """The views that a config's `augment` section describes."""
        table = RANGES[augment.ranges]
        operators = tuple(resolve("operator", name, table) for name in augment.operators)
        return cls(augment.single_views, augment.mixed_views, operators)

    @property
    def total(self) -> int:
        """The number of views of one image, the original among them."""
        return 1 + self.single + self.mixed

    def count(self, strength: int) -> int:
        """The number of views at `strength`: 0 leaves the original alone."""
        return self.total if strength else 1


class Requests(NamedTuple):
    """A batch of wanted views. Numbers past the last view start a fresh round of views."""

    rows: Numbers
    views: Numbers
    strengths: Numbers

    @classmethod
    def grid(cls, rows: Numbers, views: Numbers | int, strengths: Numbers | int) -> "Requests":
        """Every combination that the three broadcast to, flattened."""
        return cls(*(x.ravel() for x in np.broadcast_arrays(rows, views, strengths)))

    def take(self, indices: Indices) -> "Requests":
        """The requests at `indices`."""
        return Requests(*(field[indices] for field in self))


class PoolViews:
    """Every view of the images `images[members]`, made on demand and the same each time.

    Nothing is stored, so a pool's views take no memory. A row is a position in `members`.
    """

    def __init__(self, key: Key, augmenter: Augmenter, images: Images, members: Indices) -> None:
        self.augmenter = augmenter
        self.images = images
        self.members = members
        self._key = sharding.replicate(key)
        self._salt = keys.generator(key).integers(2**64, dtype=np.uint64)

    def __len__(self) -> int:
        return len(self.members)

    def originals(self, rows: Numbers) -> Images:
        """The images themselves."""
        return device.take(self.images, self.members[rows])

    def is_augmented(self, requests: Requests) -> np.ndarray:
        """For each request, whether it asks for anything but the original."""
        return (requests.strengths > 0) & (requests.views % self.augmenter.total > 0)

    def mixing(self, requests: Requests) -> tuple[Numbers, Float[np.ndarray, " N"]]:
        """For each request, the row that it is mixed with, and its own share: 1 - s/8 if mixed."""
        rows, views, strengths = requests
        mixed = views % self.augmenter.total > self.augmenter.single
        # Any row but its own, from a hash, so that the partner does not depend on the batch.
        noise = _scramble(_scramble(self._salt, self.members[rows]), views)
        others = (rows + 1 + (noise % max(len(self) - 1, 1)).astype(int)) % len(self)
        return np.where(mixed, others, rows), (1 - mixed * strengths / 8).astype(np.float32)

    def render(self, requests: Requests) -> Images:
        """The requested views. The device count must divide their number."""
        rows, views, strengths = requests
        ids, originals = self.members[rows], self.originals(rows)
        if not (augmented := self.is_augmented(requests)).any():
            return originals
        partners, shares = self.mixing(requests)
        depths = np.where((shares == 1) & augmented, strengths, 0)
        if (shares < 1).any():
            originals = _mix(None, (originals, self.originals(partners), shares))
        return _stacker(self.augmenter.operators)(self._key, (originals, ids, views, depths))


def _scramble(state: np.ndarray | np.uint64, numbers: Numbers) -> np.ndarray:
    """Folds `numbers` into `state` with the SplitMix64 hash."""
    x = state + numbers.astype(np.uint64) * 0x9E3779B97F4A7C15
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9
    x = (x ^ x >> 27) * 0x94D049BB133111EB
    return x ^ x >> 31


_mix = sharding.pmap_rows(lambda _, rows: jax.vmap(mixup)(*rows))


@functools.cache
def _stacker(operators: tuple[Operator, ...]) -> Callable[[Key, tuple], Images]:
    return sharding.pmap_rows(lambda key, rows: stack_operators(operators, key, *rows))


def tile_size(image_shape: tuple[int, ...]) -> int:
    """How many views to make or classify in one call: on CPU 512 small images."""
    pixels = 2**19 if device.on_cpu() else 2**23 * jax.local_device_count()
    fitting = pixels // max(math.prod(image_shape[:2]), 2**10)
    return device.round_up(2 ** int(np.log2(max(fitting, 16))))


def make_views(
    key: Key,
    images: Images,
    *,
    strength: int,
    num_views: int,
    operators: tuple[Operator, ...] = Augmenter.operators,
) -> UInt8[jax.Array, "N V H W C"]:
    """Single-image views: each stacks `strength` operators drawn from Table 5.

    A view depends on the key, the image's index and the view's number alone. Works under `jit`.

    >>> images = np.zeros((2, 8, 8, 3), np.uint8)
    >>> make_views(jax.random.key(0), images, strength=2, num_views=5).shape
    (2, 5, 8, 8, 3)
    """
    images, num_views = as_images(images), as_count(num_views, "num_views")
    if not isinstance(strength, jax.core.Tracer):
        strength = as_count(strength, "strength")
    shape = (len(images), num_views, *images.shape[1:])
    rows, views, _ = Requests.grid(np.arange(len(images))[:, None], 1 + np.arange(num_views), 0)
    if not len(rows):
        return jnp.zeros(shape, np.uint8)
    if any(isinstance(x, jax.core.Tracer) for x in (key, images, strength)):
        batch = (jnp.asarray(images)[rows], rows, views, jnp.full(len(rows), strength))
        return jnp.reshape(stack_operators(operators, key, *batch), shape)

    pool = PoolViews(key, Augmenter(num_views, 0, operators), images, np.arange(len(images)))
    requests = Requests.grid(rows, views, strength)
    tiles = list(tiling.tiles(np.arange(len(rows)), tile_size(shape[2:])))
    if not device.on_cpu():
        parts = [pool.render(requests.take(tile))[:count] for tile, count in tiles]
        return jnp.concatenate(parts).reshape(shape)

    result = device.aligned_empty((len(rows), *shape[2:]), images.dtype)

    def fill(tile: Indices, count: int) -> None:
        result[tile[0] : tile[0] + count] = np.asarray(pool.render(requests.take(tile)))[:count]

    # One tile keeps one core busy: its runs are too short for XLA to share out.
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(fill, *zip(*tiles, strict=True)))
    return jax.device_put(result.reshape(shape))
