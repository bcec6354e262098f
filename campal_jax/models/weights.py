"""First weights for the strategies' helper nets."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util

from campal_jax.types import Key


def fresh_weights(key: Key, net: nn.Module, *inputs: Any) -> Any:
    """Like `net.init`: He's rule for convolutions, LeCun's for dense layers, and zero biases.

    All come from one draw, because XLA takes up to a second to compile each layer's own.
    """
    shapes = traverse_util.flatten_dict(jax.eval_shape(net.init, key, *inputs))
    noise = jax.random.uniform(key, (sum(x.size for x in shapes.values()),), minval=-1)
    noise, weights = jax.lax.optimization_barrier(noise), {}
    for path, x in shapes.items():
        own, noise = jnp.split(noise, [x.size])
        gain = {4: 6, 2: 3}.get(x.ndim, 0)
        weights[path] = own.reshape(x.shape) * math.sqrt(gain / math.prod(x.shape[:-1]))
    return traverse_util.unflatten_dict(weights)
