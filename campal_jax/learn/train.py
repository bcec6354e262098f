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

from campal_jax import hosts, keys, parallel, progress, settings
from campal_jax.augment.jitter import jitter
from campal_jax.augment.views import tile_size
from campal_jax.errors import UserError
from campal_jax.learn import optimizers
from campal_jax.learn.batches import Examples, global_batch
from campal_jax.learn.classifier import Classifier
from campal_jax.learn.losses import Targets
from campal_jax.learn.objective import Batch, Net, Objective
from campal_jax.models import Backbone
from campal_jax.types import Images, Key

_HELPERS_RATE = 5e-4


class Trained(NamedTuple):
    """A model, and the weights of the helper nets that its objective trained beside it."""

    model: Classifier
    helpers: Any


class _State(NamedTuple):
    step: jax.Array
    weights: tuple[Any, Any]  # The backbone's parameters and the helpers'.
    optimizers: tuple[optax.OptState, optax.OptState]
    statistics: Any
    health: jax.Array  # A running sum that stays finite for as long as the training does.


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Trains a backbone from scratch."""

    backbone: Backbone
    config: settings.Train
    objective: Objective = dataclasses.field(default_factory=Objective)
    # XLA's CPU backend runs a convolution's gradient some 50 times slower inside a loop.
    fuse_steps: bool = dataclasses.field(default_factory=lambda: not parallel.on_cpu())

    @property
    def batch_size(self) -> int:
        """The global batch."""
        return global_batch(self.config.batch_size)

    @property
    def _views_per_step(self) -> int:
        return self.batch_size * self.objective.loss.views

    def num_steps(self, num_views: int) -> int:
        """The length of a training on `num_views` views in all."""
        by_epochs = math.ceil(self.config.epochs * num_views / self._views_per_step)
        return self.config.steps or max(by_epochs, self.config.least_steps)

    def fit(self, key: Key, examples: Examples, fraction: float = 1.0) -> Trained:
        """Trains on `examples`, for `fraction` of the configured length."""
        total = max(1, round(self.num_steps(len(examples)) * examples.stretch * fraction))
        # The length is an argument of the update, so trainings that differ in it share their code.
        any_length = dataclasses.replace(
            self.config, steps=1, epochs=0, least_steps=0, probe_fraction=1
        )
        compiled = dataclasses.replace(self, config=any_length)
        state = parallel.everywhere(_initial_state(compiled, key, examples.sample()))
        advance = _advance(compiled)
        steps_key = jax.random.key_data(keys.derive(key, "steps"))
        shared = parallel.everywhere((steps_key, np.int32(total)))
        blocks = self.blocks(keys.derive(key, "order"), examples)
        with progress.bar(total, "step") as bar:
            done = 0
            while done < total:
                block, steps = next(blocks)
                # Read after the next block is on its way, so that the device does not wait.
                _check_loss(state)
                steps = min(steps, total - done)
                for _ in range(1 if self.fuse_steps else steps):
                    state = advance(state, shared, block)
                done += steps
                bar.update(steps)
            _check_loss(state)
        (params, helpers), statistics = parallel.at_home((state.weights, state.statistics))
        model = Classifier(self.backbone, {"params": params, **statistics}, examples.pool.shape[1:])
        return Trained(model, helpers)

    def blocks(self, key: Key, examples: Examples) -> Iterator[tuple[Any, int]]:
        """Yields the images, targets and extras of several steps at once, and how many steps."""
        views, per_step, devices = examples.views, self._views_per_step, len(hosts.devices())
        size = max(tile_size(views.images.shape[1:]) * hosts.count(), per_step)
        steps = size // per_step
        # Each device holds its part of every step. Padding keeps the shape that inference uses.
        parts = np.hstack(np.split(np.arange(steps * per_step).reshape(steps * devices, -1), steps))
        layout = np.pad(parts, ((0, 0), (0, size // devices - parts.shape[1]))).ravel()
        layout = hosts.own_part(layout)
        shape = (steps, self.batch_size, self.objective.loss.views)
        for wanted in examples.stream(key, shape, self.config.fresh_views):
            requests, extras = jax.tree.map(lambda x: x.ravel()[layout], wanted)
            block = views.render(requests), Targets.of(views, examples.labels, requests), extras
            yield parallel.dealt_out(block), steps

    def _rules(self, done: Any) -> tuple[optax.GradientTransformation, ...]:
        return optimizers.optimizer(self.config, done), optax.adam(_HELPERS_RATE)

    def _step(self, state: _State, key: Key, total: jax.Array, block: Any) -> _State:
        """One update on one device, from that device's part of the block."""
        size = self._views_per_step // lax.axis_size(parallel.AXIS)
        start = state.step % (len(block[0]) // size) * size
        rows = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, size), block)
        key, done = jax.random.fold_in(key, state.step), (state.step + 0.5) / total
        batch, own_key = self._batch(key, done, *rows), keys.derive(key, "device")
        own_key = jax.random.fold_in(own_key, lax.axis_index(parallel.AXIS))

        def objective(weights: tuple[Any, Any]) -> tuple[jax.Array, Any]:
            net = Net(self.backbone, {"params": weights[0], **state.statistics}, own_key)
            return self.objective(net, weights[1], batch)

        (loss, updated), gradients = jax.value_and_grad(objective, has_aux=True)(state.weights)
        loss, gradients = lax.pmean((loss, gradients), parallel.AXIS)
        each = zip(self._rules(done), gradients, state.optimizers, state.weights, strict=True)
        updates, states = zip(*(rule.update(*arguments) for rule, *arguments in each), strict=True)
        weights = optax.apply_updates(state.weights, updates)
        health = state.health + loss + optax.tree.sum(updates)
        return _State(state.step + 1, weights, states, {**state.statistics, **updated}, health)

    def _batch(
        self, key: Key, done: jax.Array, images: jax.Array, targets: Targets, extras: Any
    ) -> Batch:
        image_keys = parallel.key_for_each(key, images)
        shift = round(self.config.shift * min(images.shape[1:3]))
        move = functools.partial(
            jitter, shift=shift, flip=self.config.flip, reflect=self.config.reflect
        )
        dense = targets.dense(self.backbone.num_classes)
        soft = optax.smooth_labels(dense, self.config.label_smoothing)
        return Batch(jax.vmap(move)(image_keys, images), soft, image_keys, done, extras)


@functools.partial(jax.jit, static_argnums=0)
def _initial_state(trainer: Trainer, key: Key, sample: Images) -> _State:
    statistics = trainer.backbone.init(key, sample)
    net = Net(trainer.backbone, dict(statistics), key)
    helpers = trainer.objective.init_helpers(keys.derive(key, "helpers"), net, sample)
    weights = statistics.pop("params"), helpers
    first, second = (rule.init(x) for rule, x in zip(trainer._rules(0.0), weights, strict=True))
    return _State(jnp.int32(0), weights, (first, second), statistics, jnp.float32(0))


@functools.cache
def _advance(trainer: Trainer) -> Callable[[_State, Any, Any], _State]:
    """The compiled update: one step, or with `fuse_steps` all that are left in the block."""

    def advance(state: _State, shared: tuple[jax.Array, jax.Array], block: Any) -> _State:
        key, total = jax.random.wrap_key_data(shared[0]), shared[1]
        if not trainer.fuse_steps:
            return trainer._step(state, key, total, block)
        steps = len(block[0]) * lax.axis_size(parallel.AXIS) // trainer._views_per_step
        left = jnp.minimum(steps, total - state.step)
        return lax.fori_loop(0, left, lambda _, s: trainer._step(s, key, total, block), state)

    return parallel.in_lockstep(advance)


def _check_loss(state: _State) -> None:
    if not np.isfinite(np.asarray(state.health)):
        raise UserError(
            f"The training loss became NaN or infinite by step {np.asarray(state.step)}. "
            "Lower train.learning_rate and start again in a new workdir."
        )
