"""TA-VAAL's ranker (Kim et al., 2021), which a learner trains and a selector reads."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Float


class Ranker(nn.Module):
    """From every stage's map to one number, which should rise with the image's loss."""

    @nn.compact
    def __call__(self, maps: Sequence[jax.Array]) -> Float[jax.Array, " N"]:
        """Each image's rank value r."""
        pooled = (x.astype(jnp.float32).mean(range(1, x.ndim - 1)) for x in maps)
        return nn.Dense(1)(jnp.hstack([nn.relu(nn.Dense(128)(x)) for x in pooled]))[:, 0]
