"""The optimiser and its schedule, which reads progress and so fits a training of any length."""

import jax
import jax.numpy as jnp
import optax

from campal_jax import settings


def learning_rate(train: settings.Train, progress: jax.Array) -> jax.Array:
    """The rate when the share `progress` of the training is done."""
    if train.schedule == "step":
        # The paper's protocol: a tenth at epochs 100, 180 and 240 of 300.
        return train.learning_rate * 0.1 ** jnp.sum(progress >= jnp.array([100, 180, 240]) / 300)
    return train.learning_rate * jnp.minimum(progress / 0.1, (1 - progress) / 0.9)


def direction(train: settings.Train) -> optax.GradientTransformation:
    """Turns gradients into the step to take at a learning rate of 1."""
    return optax.chain(
        optax.add_decayed_weights(train.weight_decay),
        optax.sgd(1.0, train.momentum, train.nesterov),
    )
