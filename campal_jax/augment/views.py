"""Views of images: the original, single-image views and MixUp views."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, UInt8

from campal_jax.augment.operators import mixup
from campal_jax.augment.policy import RANGES, TABLE_5, Operator
from campal_jax.augment.stack import add_operator
from campal_jax.config import schema
from campal_jax.config.plugins import resolve
from campal_jax.runtime import device, keys, sharding, tiling
from campal_jax.runtime.arrays import as_count, as_images
from campal_jax.types import Array, Images, Indices, Key

Numbers = Int[Array, "..."]
CPU_PIXELS, ACCELERATOR_PIXELS = 2**19, 2**23  # In one tile.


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

    def is_augmented(self, requests: "Requests") -> Array:
        """For each request, whether it asks for anything but the original."""
        return (requests.strengths > 0) & (requests.views % self.total > 0)


class Requests(NamedTuple):
    """A batch of wanted views. Numbers past the last view start a fresh round of views.

    Rows and views may lie on an accelerator. The strengths are NumPy's, or one for all.
    """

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
        self._salt = keys.salt(key)

    def __len__(self) -> int:
        return len(self.members)

    def take(self, rows: Indices) -> "PoolViews":
        """The views of the images at `rows`, which may repeat."""
        return PoolViews(self._key, self.augmenter, self.images, self.members[rows])

    def beside_images(self, array: np.ndarray) -> Array:
        """`array` on the accelerator if the images are there, so that it is sent only once."""
        return jnp.asarray(array) if device.is_resident(self.images) else array

    def table(self, values: Indices) -> Array:
        """A value for each row, `beside_images`. There its length is that of the whole pool."""
        if device.is_resident(self.images):
            values = np.resize(values, -(-len(values) // len(self.images)) * len(self.images))
        return self.beside_images(values)

    @functools.cached_property
    def _members(self) -> Array:
        return self.table(self.members)

    def _members_for(self, rows: Numbers) -> Array:
        return self._members if isinstance(rows, jax.Array) else self.members

    def originals(self, rows: Numbers) -> Images:
        """The images themselves."""
        members = self._members_for(rows)
        return device.take(self.images, _look_up(members, rows))

    def mixing(self, requests: Requests) -> tuple[Numbers, Float[Array, " N"]]:
        """For each request, the row that it is mixed with, and its own share: 1 - s/8 if mixed."""
        plan = self._plan(requests)
        return plan.partners, plan.shares

    def render(self, requests: Requests) -> Images:
        """The requested views. The device count must divide their number."""
        if not (deepest := np.max(requests.strengths)):
            return self.originals(requests.rows)
        if not isinstance(requests.rows, jax.Array):
            requests = requests._replace(rows=self.beside_images(requests.rows))
        plan, mixes = self._plan(requests), self.augmenter.mixed > 0
        if isinstance(plan.depths, np.ndarray):  # Then it is free to see what can be skipped.
            deepest, mixes = plan.depths.max(), bool((plan.shares < 1).any())
        images = device.take(self.images, plan.ids)
        if mixes:
            images = _mix(None, (images, self.originals(plan.partners), plan.shares))
        for depth in range(deepest):
            rows = images, plan.ids, plan.views, plan.depths
            images = _deepen(self.augmenter.operators)((self._key, depth), rows)
        return images

    def _plan(self, requests: Requests) -> "_Plan":
        members = self._members_for(requests.rows)
        return _plan(self.augmenter, members, len(self), self._salt, requests)


class _Plan(NamedTuple):
    """How to make each requested view: mix in its partner, or stack `depths` operators."""

    ids: Numbers
    views: Numbers
    partners: Numbers
    shares: Float[Array, " N"]
    depths: Numbers


@functools.partial(device.numpy_or_jit, static_argnums=0)
def _plan(augmenter: Augmenter, members: Any, size: int, salt: Array, requests: Requests) -> _Plan:
    xp, (rows, views, strengths) = members.__array_namespace__(), requests
    ids, mixed = members[rows], views % augmenter.total > augmenter.single
    # Any row but its own, from a hash, so that the partner does not depend on the batch.
    noise = (keys.scramble(keys.scramble(salt, ids), views) >> 1).astype(np.int32)
    partners = xp.where(mixed, (rows + 1 + noise % xp.maximum(size - 1, 1)) % size, rows)
    depths = xp.where(augmenter.is_augmented(requests) & ~mixed, strengths, 0)
    return _Plan(ids, views, partners, (1 - mixed * strengths / 8).astype(np.float32), depths)


_look_up = device.numpy_or_jit(lambda table, rows: table[rows])
_mix = sharding.pmap_rows(lambda _, rows: jax.vmap(mixup)(*rows))


@functools.cache
def _deepen(operators: tuple[Operator, ...]) -> Callable[[tuple[Key, int], tuple], Images]:
    return sharding.pmap_rows(lambda shared, rows: add_operator(operators, *shared, *rows))


def tile_size(image_shape: tuple[int, ...]) -> int:
    """How many views to make or classify in one call: on CPU 512 small images."""
    pixels = CPU_PIXELS if device.on_cpu() else ACCELERATOR_PIXELS * jax.local_device_count()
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
    if not device.is_traced(strength):
        strength = as_count(strength, "strength")
    shape = (len(images), num_views, *images.shape[1:])
    rows, views, _ = Requests.grid(np.arange(len(images))[:, None], 1 + np.arange(num_views), 0)
    if not len(rows):
        return jnp.zeros(shape, np.uint8)
    if device.is_traced((key, images, strength)):
        which = rows, views, jnp.full(len(rows), strength)
        stacked = jax.lax.fori_loop(
            0,
            strength,
            lambda depth, batch: add_operator(operators, key, depth, batch, *which),
            jnp.asarray(images)[rows],
        )
        return stacked.reshape(shape)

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
