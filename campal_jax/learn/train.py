"""The training loop: data-parallel, and compiled once for any number of labels."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from campal_jax import keys, parallel, progress, settings
from campal_jax.augment.jitter import jitter
from campal_jax.augment.views import PoolViews, Requests, tile_size
from campal_jax.errors import UserError
from campal_jax.learn import optimizers
from campal_jax.learn.batches import shuffled_epochs
from campal_jax.learn.classifier import Classifier
from campal_jax.learn.losses import Targets, cross_entropy
from campal_jax.models import Backbone
from campal_jax.types import Array, Images, Indices, Key


class Loss(NamedTuple):
    """A loss of logits and targets, both `[N, views, K]`, that reads `views` views at a time."""

    function: Callable[[Array, Array], jax.Array] = cross_entropy
    views: int = 1


class _State(NamedTuple):
    step: jax.Array
    params: Any
    statistics: Any
    optimizer: optax.OptState
    health: jax.Array  # A running sum that stays finite for as long as the training does.


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Trains a backbone from scratch on the views of a labeled pool."""

    backbone: Backbone
    config: settings.Train
    loss: Loss = dataclasses.field(default_factory=Loss)
    # XLA's CPU backend runs a convolution's gradient some 50 times slower inside a loop.
    fuse_steps: bool = dataclasses.field(default_factory=lambda: not parallel.on_cpu())

    @property
    def batch_size(self) -> int:
        """The global batch."""
        return parallel.round_up(self.config.batch_size)

    def num_steps(self, num_views: int) -> int:
        """The length of a training on `num_views` views in all."""
        views_per_step = self.batch_size * self.loss.views
        return self.config.steps or math.ceil(self.config.epochs * num_views / views_per_step)

    def fit(
        self, key: Key, views: PoolViews, labels: Indices, strength: int, fraction: float = 1.0
    ) -> Classifier:
        """Trains on `views` at `strength`, for `fraction` of the configured length."""
        total = self.num_steps(len(views) * views.augmenter.count(strength))
        total = max(1, round(total * fraction))
        state = parallel.replicate(_initial_state(self, key, _sample(views.images)))
        shared = parallel.replicate((keys.derive(key, "steps"), np.int32(total)))
        blocks = self.blocks(keys.derive(key, "order"), views, labels, strength)
        with progress.bar(total, "step") as bar:
            done = 0
            while done < total:
                block, steps = next(blocks)
                # Read after the next block is on its way, so that the device does not wait.
                _check_loss(state)
                steps = min(steps, total - done)
                for _ in range(1 if self.fuse_steps else steps):
                    state = _advance(self)(state, shared, block)
                done += steps
                bar.update(steps)
            _check_loss(state)
        variables = {"params": state.params, **state.statistics}
        return Classifier(self.backbone, variables, views.images.shape[1:])

    def blocks(
        self, key: Key, views: PoolViews, labels: Indices, strength: int
    ) -> Iterator[tuple[tuple[Images, Targets], int]]:
        """Yields the images and targets of several steps at once, and how many steps they are."""
        group = self.loss.views
        groups_per_row = max(views.augmenter.count(strength) // group, 1)
        per_step = self.batch_size * group
        size = max(tile_size(views.images.shape[1:]), per_step)
        steps, devices = size // per_step, jax.local_device_count()
        # Each device holds its part of every step. Padding keeps the shape that inference uses.
        parts = np.hstack(np.split(np.arange(steps * per_step).reshape(steps * devices, -1), steps))
        layout = np.pad(parts, ((0, 0), (0, size // devices - parts.shape[1]))).ravel()
        size_of_epoch = len(views) * groups_per_row
        for items, epochs in shuffled_epochs(key, size_of_epoch, steps * self.batch_size):
            rows, first_views = np.divmod(items, groups_per_row)
            if self.config.fresh_views:
                first_views += epochs * views.augmenter.total
            numbers = first_views[:, None] + np.arange(group)
            requests = Requests.grid(rows[:, None], numbers, strength).take(layout)
            block = views.render(requests), Targets.of(views, labels, requests)
            yield parallel.shard(block), steps

    def _step(self, state: _State, key: Key, total: jax.Array, block: Any) -> _State:
        """One update on one device, from that device's part of the block."""
        size = self.batch_size * self.loss.views // lax.axis_size(parallel.AXIS)
        start = state.step % (len(block[0]) // size) * size
        images, targets = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, size), block)
        key = jax.random.fold_in(key, state.step)
        images = self._jitter(key, images)

        def objective(params: Any) -> tuple[jax.Array, Any]:
            (logits, _), updated = self.backbone.apply(
                {"params": params, **state.statistics},
                images,
                train=True,
                mutable="batch_stats",
                rngs={"dropout": jax.random.fold_in(key, lax.axis_index(parallel.AXIS))},
            )
            classes = logits.shape[-1]
            soft = optax.smooth_labels(targets.dense(classes), self.config.label_smoothing)
            shape = (-1, self.loss.views, classes)
            return self.loss.function(logits.reshape(shape), soft.reshape(shape)).mean(), updated

        (loss, updated), gradients = jax.value_and_grad(objective, has_aux=True)(state.params)
        loss, gradients = lax.pmean((loss, gradients), parallel.AXIS)
        rule = optimizers.optimizer(self.config, (state.step + 0.5) / total)
        updates, optimizer = rule.update(gradients, state.optimizer, state.params)
        params = optax.apply_updates(state.params, updates)
        statistics = {**state.statistics, **updated}
        health = loss + optax.tree.sum(updates)
        return _State(state.step + 1, params, statistics, optimizer, state.health + health)

    def _jitter(self, key: Key, images: Images) -> Images:
        # Keyed by the place in the global batch, so that the device count changes nothing.
        places = lax.axis_index(parallel.AXIS) * len(images) + jnp.arange(len(images))
        shift = round(self.config.shift * min(images.shape[1:3]))
        move = functools.partial(jitter, shift=shift, flip=self.config.flip)
        return jax.vmap(lambda place, x: move(jax.random.fold_in(key, place), x))(places, images)


def _sample(images: Images) -> Images:
    """Evenly spaced images of the pool, from which a backbone takes its normalisation."""
    count = min(len(images), max(2**21 // (images.shape[1] * images.shape[2]), 64))
    return parallel.take(images, np.linspace(0, len(images) - 1, count).astype(int))


@functools.partial(jax.jit, static_argnums=0)
def _initial_state(trainer: Trainer, key: Key, sample: Images) -> _State:
    statistics = trainer.backbone.init(key, sample)
    params = statistics.pop("params")
    optimizer = optimizers.optimizer(trainer.config, 0.0).init(params)
    return _State(jnp.int32(0), params, statistics, optimizer, jnp.float32(0))


@functools.cache
def _advance(trainer: Trainer) -> Callable[[_State, Any, Any], _State]:
    """The compiled update: one step, or with `fuse_steps` all that are left in the block."""

    def advance(state: _State, shared: tuple[Key, jax.Array], block: Any) -> _State:
        key, total = shared
        if not trainer.fuse_steps:
            return trainer._step(state, key, total, block)
        per_step = trainer.batch_size * trainer.loss.views
        steps = len(block[0]) * lax.axis_size(parallel.AXIS) // per_step
        left = jnp.minimum(steps, total - state.step)
        return lax.fori_loop(0, left, lambda _, s: trainer._step(s, key, total, block), state)

    return parallel.in_lockstep(advance)


def _check_loss(state: _State) -> None:
    if not np.isfinite(np.asarray(state.health)):
        raise UserError(
            f"The training loss became NaN or infinite by step {np.asarray(state.step)}. "
            "Lower train.learning_rate and start again in a new workdir."
        )
