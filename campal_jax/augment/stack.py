"""The augmentation kernel: stacks random operators on every image of a batch."""

import functools

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int

from campal_jax.augment.policy import NUM_DRAWS, Operator
from campal_jax.runtime import device
from campal_jax.types import Array, Images, Key

PerImage = Int[Array, " N"]


def draw(
    key: Key, ids: PerImage, views: PerImage, depth: chex.Numeric, num_operators: int
) -> tuple[PerImage, Float[jax.Array, "N 3"]]:
    """Each image's operator and that operator's draws, at one depth of the stack.

    They depend on the image's id, the view and the depth alone, so a view is the same in any
    batch, and the view of strength s + 1 is that of strength s plus one operator.
    """

    def one(image_id: Array, view: Array) -> jax.Array:
        own = functools.reduce(jax.random.fold_in, (depth, image_id, view), key)
        return jax.random.uniform(own, (1 + NUM_DRAWS,), jnp.float32)

    uniform = jax.vmap(one)(ids, views)
    return (uniform[:, 0] * num_operators).astype(jnp.int32), uniform[:, 1:]


def add_operator(
    operators: tuple[Operator, ...],
    key: Key,
    depth: chex.Numeric,
    images: Images,
    ids: PerImage,
    views: PerImage,
    strengths: PerImage,
) -> Images:
    """Applies one operator, drawn uniformly, to each image whose strength is above `depth`."""
    chex.assert_rank(images, 4)
    chex.assert_type(images, jnp.uint8)
    chex.assert_shape([ids, views, strengths], images.shape[:1])
    choices, draws = draw(key, ids, views, depth, len(operators))
    choices = jnp.where(depth < strengths, choices, len(operators))
    apply = _in_runs if device.on_cpu() else _densely
    return apply([jax.vmap(x) for x in operators], choices, draws, jnp.asarray(images))


def _densely(
    operators: list[Operator], choices: jax.Array, draws: jax.Array, images: jax.Array
) -> jax.Array:
    """Every operator on every image: a GPU would ask the host at each branch, which costs more."""
    result = images
    for number, operator in enumerate(operators):
        result = jnp.where(choices[:, None, None, None] == number, operator(images, draws), result)
    return result


def _in_runs(
    operators: list[Operator], choices: jax.Array, draws: jax.Array, images: jax.Array
) -> jax.Array:
    """Sorts the batch by operator and cuts it into runs, each for its own operator only."""
    size = len(images)
    run = max(1, size // 64)  # Short runs waste little on overhang.
    # Images that have all their operators sort last, and are left alone.
    order = jnp.pad(jnp.argsort(choices), (0, run))
    ends = jnp.sum(choices <= jnp.arange(len(operators))[:, None], axis=1, dtype=jnp.int32)

    def apply_run(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        start, images = state
        members = lax.dynamic_slice_in_dim(order, start, run)
        choice = choices[members[0]]
        output = lax.switch(choice, operators, images[members], draws[members])
        if run == 1:  # Large images, for which a plain copy is much cheaper than a scatter.
            return start + 1, lax.dynamic_update_slice_in_dim(images, output, members[0], 0)
        # An operator's last run overhangs its images. That part is dropped.
        targets = jnp.where(start + jnp.arange(run) < ends[choice], members, size)
        return jnp.minimum(start + run, ends[choice]), images.at[targets].set(output, mode="drop")

    return lax.while_loop(lambda s: s[0] < ends[-1], apply_run, (jnp.int32(0), images))[1]
