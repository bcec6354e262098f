"""Our convolution, pooling and BatchNorm against Flax's, forward and backward."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from campal_jax.models import layers
from campal_jax.runtime import loops
from tests.support import KEY


class Convolution(nn.Module):
    stride: int
    ours: bool

    @nn.compact
    def __call__(self, x):
        if self.ours:
            return layers.convolve(x, 5, 3, self.stride)
        return nn.Conv(5, (3, 3), self.stride, 1, use_bias=False)(x)


def with_gradients(function):
    def both(*inputs):
        output, backward = jax.vjp(function, *inputs)
        return output, backward(jax.random.normal(KEY, output.shape))

    return both


BY_WINDOWS = [((2, side, side, 4), 2) for side in (2, 3, 8)] + [((2, 1, 2, 4), 1)]
BY_WINOGRAD = [((8, 8, 8, 9), 1), ((8, 7, 10, 9), 1), ((256, 1, 2, 9), 1)]


@pytest.mark.parametrize(("shape", "stride"), BY_WINDOWS + BY_WINOGRAD)
def test_convolution(shape, stride):
    x = jax.random.normal(KEY, shape)
    variables = Convolution(stride, False).init(KEY, x)
    ours, usual = (with_gradients(Convolution(stride, way).apply) for way in (True, False))
    chex.assert_trees_all_close(jax.jit(ours)(variables, x), usual(variables, x), atol=5e-4)


@pytest.mark.parametrize(("ours", "is_slow"), [(True, False), (False, True)])
def test_only_xlas_own_gradient_keeps_a_cpu_from_fusing_steps(ours, is_slow):
    layer, x = Convolution(1, ours), jnp.zeros((8, 4, 4, 8))
    traced = jax.make_jaxpr(jax.jit(with_gradients(layer.apply)))(layer.init(KEY, x), x)
    assert loops.is_slow_in_cpu_loop(traced.jaxpr) == is_slow


def test_max_pool_keeps_an_odd_edge_and_follows_one_of_equal_corners():
    x = jnp.float32(np.random.default_rng(0).integers(-3, 0, (2, 5, 6, 3)))
    usual = with_gradients(lambda x: nn.max_pool(x, (2, 2), (2, 2), "SAME"))
    chex.assert_trees_all_equal(with_gradients(layers.max_pool)(x), usual(x))


def test_groups_of_channels_share_their_statistics():
    class Norm(nn.Module):
        @nn.compact
        def __call__(self, x):
            return layers.batch_norm(x, True, groups=2)

    x = jax.random.normal(KEY, (6, 3, 3, 4)) + jnp.arange(4)
    halves = x.reshape(-1, 2)
    expected = ((halves - halves.mean(0)) / halves.std(0)).reshape(x.shape)
    np.testing.assert_allclose(Norm().init_with_output(KEY, x)[0], expected, atol=1e-4)
