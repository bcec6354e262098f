"""Section 2.3: distances between two samples' sets of views, squared Euclidean underneath."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from campal_jax.errors import UserError, unknown
from campal_jax.runtime import device, sharding, tiling
from campal_jax.runtime.arrays import as_sets
from campal_jax.types import Array, Indices

Nearest = Float[jax.Array, "N V M"]
Distances = Float[jax.Array, "N M"]

# Each takes every view's distance to the other set's nearest view, from either side.
KINDS: dict[str, Callable[[Nearest, Nearest], Distances]] = {
    "standard": lambda ours, theirs: ours.min(1),
    "chamfer": lambda ours, theirs: ours.sum(1) + theirs.sum(1),
    "hausdorff": lambda ours, theirs: jnp.maximum(ours.max(1), theirs.max(1)),
}


class Embeddings(NamedTuple):
    """A vector for each view: the features, or with `probabilities` BADGE's gradient.

    That gradient is (onehot(argmax p) - p) outer features, and is never formed: the inner product
    of two of them is that of their residuals times that of their features.
    """

    features: Float[Array, "N V D"]
    probabilities: Float[Array, "N V K"] | None = None

    @property
    def nbytes(self) -> int:
        """The size in float32."""
        return 4 * sum(x.size for x in self if x is not None)

    def take(self, rows: Indices) -> "Embeddings":
        """The samples at `rows`."""
        return jax.tree.map(lambda x: device.take(x, rows), self)

    def map(
        self,
        kernel: Callable[[Any, Any], Any],
        shared: Any,
        views: int,
        rows: Indices | None = None,
    ) -> Any:
        """Sends `rows`, or all, through `kernel(shared, tile)` with about `views` views a tile."""
        rows = np.arange(len(self.features)) if rows is None else rows
        return tiling.map_tiles(lambda t: kernel(shared, self.take(t)), rows, self.tile_rows(views))

    def factors(self) -> list[jax.Array]:
        """The arrays whose outer product is the embedding."""
        features = jnp.asarray(self.features, jnp.float32)
        if self.probabilities is None:
            return [features]
        p = jnp.asarray(self.probabilities, jnp.float32)
        return [features, jax.nn.one_hot(p.argmax(-1), p.shape[-1]) - p]

    def squared_norms(self) -> Float[jax.Array, "N V"]:
        """Each embedding's inner product with itself."""
        return functools.reduce(jnp.multiply, (jnp.square(x).sum(-1) for x in self.factors()))

    def tile_rows(self, views: int) -> int:
        """How many samples hold about `views` views; sixteen times as many on an accelerator."""
        views *= 1 if device.on_cpu() else 16
        return device.round_up(max(views // self.features.shape[1], 1))


class Block(NamedTuple):
    """The second operand of many set distances, with what they share computed once.

    Its samples lie on the last axis but one of `views`, so that both minima run over whole vectors.
    """

    views: Embeddings
    squared_norms: Float[jax.Array, "W M"]
    origin: Float[jax.Array, " D"]


@jax.jit
def prepare(b: Embeddings, anchor: Embeddings) -> Block:
    """`b` as a block. One `anchor` for all blocks makes them round alike."""
    # |x|^2 + |y|^2 - 2xy cancels badly far from the origin, so move that to a data point.
    # Gradients cannot move, and have no common offset to remove.
    origin = anchor.factors()[0][0, 0] * (b.probabilities is None)
    views = jax.tree.map(lambda x: x.swapaxes(0, 1), b._replace(features=b.features - origin))
    return Block(views, views.squared_norms(), origin)


def block_of(source: Embeddings, rows: Indices, anchor: Embeddings) -> Block:
    """`source`'s `rows` as a block on every device."""
    return sharding.replicate(prepare(source.take(rows), anchor.take(np.zeros(1, int))))


def to_block(a: Embeddings, block: Block, kind: str) -> Distances:
    """The set distance of every pair of a tile and a block. Holds N x V x W x M numbers."""
    chex.assert_rank(a.features, 3)
    chex.assert_axis_dimension(a.features, -1, len(block.origin))
    a = a._replace(features=a.features - block.origin)
    inner = (
        jnp.einsum("nvd,wmd->nvwm", x, y, precision="highest")
        for x, y in zip(a.factors(), block.views.factors(), strict=True)
    )
    ours, theirs = a.squared_norms(), block.squared_norms
    squared = ours[..., None, None] + theirs - 2 * functools.reduce(jnp.multiply, inner)
    distances = KINDS[kind](*(jnp.maximum(squared.min(axis), 0) for axis in (2, 1)))
    # XLA's minimum may pass over a NaN, which would hide a broken embedding.
    return jnp.where(jnp.isfinite(ours.sum(1)[:, None] + theirs.sum(0)), distances, jnp.nan)


def pairwise(a: Embeddings, b: Embeddings, kind: str) -> Distances:
    """The set distance of every pair of two tiles, as one pure function."""
    return to_block(a, prepare(b, b), kind)


def check_kind(kind: str) -> None:
    """Refuses a name that is no set distance."""
    if kind not in KINDS:
        raise unknown("kind", kind, KINDS)


@functools.cache
def block_kernel(kind: str) -> Callable[[Block, Embeddings], Distances]:
    """`to_block` on all devices, called as `kernel(block, a)`: each takes some rows of `a`."""
    check_kind(kind)
    return sharding.pmap_rows(lambda block, a: to_block(a, block, kind))


def checked_pair(a: Array, b: Array, names: tuple[str, str]) -> tuple[Embeddings, Embeddings]:
    """Two users' arrays of sets, checked to lie in one space."""
    a, b = as_sets(a, names[0]), as_sets(b, names[1])
    if a.shape[-1] != b.shape[-1]:
        raise UserError(
            f"{names[0]} has {a.shape[-1]} features, but {names[1]} has {b.shape[-1]}. "
            "Embed both with the same model."
        )
    return Embeddings(a), Embeddings(b)


def require_finite(values: np.ndarray, name: str) -> np.ndarray:
    """Returns `values`, which were computed from the array `name`, if they are all finite.

    Under `jit` nothing can be checked.
    """
    if not device.is_traced(values) and not np.isfinite(values).all():
        raise UserError(f"There are NaN, infinite or overflowing values in {name}.")
    return values


def set_distances(
    a: Float[Array, "N V D"], b: Float[Array, "M W D"], *, kind: str
) -> Float[Array, "N M"]:
    """The "standard", "chamfer" or "hausdorff" distance from each set of `a` to each of `b`.

    Works through tiles, so it needs little memory beyond its result. Works under `jit` too.

    >>> set_distances([[[0.0], [1.0]]], [[[3.0]]], kind="chamfer")  # (9 + 4) + 4
    array([[17.]], dtype=float32)
    """
    kernel = block_kernel(kind)
    left, right = checked_pair(a, b, ("a", "b"))
    if device.is_traced((left, right)):
        block = prepare(right, right)
        return jax.lax.map(lambda x: to_block(Embeddings(x[None]), block, kind)[0], left.features)
    columns = np.arange(len(right.features))
    result = np.empty((len(left.features), len(columns)), np.float32)
    if not result.size:
        return result
    width = min(right.tile_rows(1024), 1 << (len(columns) - 1).bit_length())
    for tile, count in tiling.tiles(columns, width):
        found = left.map(kernel, block_of(right, tile, left), views=1024)
        result[:, tile[:count]] = found[:, :count]
    return require_finite(result, "a or b")
