"""The augmentation kernel: stacks random operators on every image of a batch."""

import functools

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int

from campal_jax import parallel
from campal_jax.augment.policy import NUM_DRAWS, Operator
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


def stack_operators(
    operators: tuple[Operator, ...],
    key: Key,
    images: Images,
    ids: PerImage,
    views: PerImage,
    strengths: PerImage,
) -> Images:
    """Applies `strengths[n]` operators, drawn uniformly with replacement, to `images[n]`.

    `lax.switch` under `vmap` would run every operator on every image. Here the batch is sorted by
    operator and cut into runs, and each run goes through its own operator only.
    """
    chex.assert_rank(images, 4)
    chex.assert_type(images, jnp.uint8)
    chex.assert_shape([ids, views, strengths], images.shape[:1])
    size = len(images)
    run = _run_length(size)
    branches = [*map(jax.vmap, operators), lambda finished, draws: finished]

    def deepen(depth: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        current, slots = carry
        choices, draws = draw(key, ids, views, depth, len(operators))
        choices = jnp.where(depth < strengths, choices, len(operators))
        order = jnp.argsort(choices)
        ends = jnp.sum(choices <= jnp.arange(len(branches))[:, None], axis=1, dtype=jnp.int32)
        padded = jnp.pad(order, (0, run))

        def apply_run(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            start, result = state
            members = lax.dynamic_slice_in_dim(padded, start, run)
            choice = choices[members[0]]
            output = lax.switch(choice, branches, current[slots[members]], draws[members])
            # What overhangs this operator's images is overwritten by the next run.
            result = lax.dynamic_update_slice_in_dim(result, output, start, axis=0)
            return jnp.minimum(start + run, ends[choice]), result

        start = (jnp.int32(0), jnp.zeros_like(current))
        _, result = lax.while_loop(lambda state: state[0] < size, apply_run, start)
        return result, slots.at[order].set(jnp.arange(size))

    start = (jnp.pad(images, ((0, run), (0, 0), (0, 0), (0, 0))), jnp.arange(size))
    result, slots = lax.fori_loop(jnp.int32(0), strengths.max(), deepen, start)
    return result[slots]


def _run_length(batch_size: int) -> int:
    # Short runs waste little on overhang; an accelerator pays more for each launch than for waste.
    return max(1, batch_size // (64 if parallel.on_cpu() else 16))
