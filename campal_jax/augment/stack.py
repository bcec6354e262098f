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
    branches = [jax.vmap(operator) for operator in operators]

    def deepen(depth: jax.Array, images: jax.Array) -> jax.Array:
        choices, draws = draw(key, ids, views, depth, len(operators))
        # Images that have all their operators sort last, and are left alone.
        choices = jnp.where(depth < strengths, choices, len(operators))
        order = jnp.pad(jnp.argsort(choices), (0, run))
        ends = jnp.sum(choices <= jnp.arange(len(operators))[:, None], axis=1, dtype=jnp.int32)

        def apply_run(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            start, images = state
            members = lax.dynamic_slice_in_dim(order, start, run)
            choice = choices[members[0]]
            output = lax.switch(choice, branches, images[members], draws[members])
            if run == 1:  # Large images, for which a plain copy is much cheaper than a scatter.
                return start + 1, lax.dynamic_update_slice_in_dim(images, output, members[0], 0)
            # An operator's last run overhangs its images. That part is dropped.
            targets = jnp.where(start + jnp.arange(run) < ends[choice], members, size)
            return jnp.minimum(start + run, ends[choice]), images.at[targets].set(
                output, mode="drop"
            )

        return lax.while_loop(lambda s: s[0] < ends[-1], apply_run, (jnp.int32(0), images))[1]

    return lax.fori_loop(jnp.int32(0), strengths.max(), deepen, jnp.asarray(images))


def _run_length(batch_size: int) -> int:
    # Short runs waste little on overhang; an accelerator pays more for each launch than for waste.
    return max(1, batch_size // (64 if device.on_cpu() else 16))
