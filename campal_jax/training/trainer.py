"""The training loop: data-parallel, and compiled once for any number of labels."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from campal_jax.augment.jitter import jitter
from campal_jax.augment.losses import Targets
from campal_jax.augment.views import tile_size
from campal_jax.config import schema
from campal_jax.errors import UserError
from campal_jax.models import Backbone
from campal_jax.models.backbone import merged
from campal_jax.models.classifier import Classifier
from campal_jax.models.feature_cache import FeatureCache
from campal_jax.models.pretrained import initial_variables
from campal_jax.runtime import data_parallel, device, flops, hosts, keys, loops, progress, sharding
from campal_jax.training import optimizers
from campal_jax.training.batches import Examples, global_batch, sample_of
from campal_jax.training.logistic import fit_head
from campal_jax.training.objective import Batch, Loss, Net, Objective
from campal_jax.types import Array, Images, Key

_HELPERS_RATE = 5e-4
# An accelerator idles after each look at the loss, so it gets only this many in a training.
_LOOKS = 4


class Trained(NamedTuple):
    """A model, and the weights of the helper nets that its objective trained beside it."""

    model: Classifier
    helpers: Any

    def weights(self) -> dict[str, Any]:
        """All that the training has changed."""
        variables, _ = self.model.backbone.split(self.model.variables)
        return {"variables": variables, "helpers": self.helpers}


class _State(NamedTuple):
    step: jax.Array
    weights: tuple[Any, Any]  # The backbone's parameters and the helpers'.
    optimizers: tuple[optax.OptState, optax.OptState]
    statistics: Any
    health: jax.Array  # A running sum that stays finite for as long as the training does.


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Trains a backbone's unfrozen layers, from random or from pretrained weights."""

    backbone: Backbone
    config: schema.Train
    objective: Objective = dataclasses.field(default_factory=Objective)
    optimizer: optimizers.OptimizerFactory | None = None  # A user's own.
    fuse_steps: bool = True  # Several steps in one call, where that is faster.
    cache: FeatureCache = dataclasses.field(default_factory=FeatureCache, compare=False)

    def __post_init__(self) -> None:
        is_plain = type(self.objective) is Objective and self.objective.loss == Loss()
        if self.backbone.is_frozen and not (is_plain and self.config.loss == "cross_entropy"):
            culprit = "train.loss" if is_plain else f"The objective {type(self.objective).__name__}"
            raise UserError(
                f"{culprit} cannot take effect: {self.backbone.config.name} is frozen, and its "
                "last layer is fitted by logistic regression. Change that, or set model.finetune=1."
            )

    @property
    def batch_size(self) -> int:
        """The global batch."""
        return global_batch(self.config.batch_size)

    @property
    def views_per_step(self) -> int:
        """How many images go through the net in one step."""
        return self.batch_size * self.objective.loss.views

    def num_steps(self, num_views: int) -> int:
        """The length of a training on `num_views` views in all."""
        by_epochs = math.ceil(self.config.epochs * num_views / self.views_per_step)
        return self.config.steps or max(by_epochs, self.config.least_steps)

    def untrained(self, pool: Images) -> Classifier:
        """The model before any label: the pretrained weights, or else none."""
        backbone, shape, variables = self.backbone, pool.shape[1:], {}
        if backbone.is_pretrained:
            variables = initial_variables(backbone, shape, lambda: sample_of(pool))
        return Classifier(backbone, variables, shape, cache=self.cache)

    def restored(self, pool: Images, weights: Any) -> Trained:
        """The result of the training that left these `weights`."""
        model = self.untrained(pool)
        variables = sharding.replicate(merged(model.variables, weights["variables"]))
        return Trained(dataclasses.replace(model, variables=variables), weights["helpers"])

    def fit(
        self,
        key: Key,
        examples: Examples,
        fraction: float = 1.0,
        start: Any = None,
        helpers: Any = None,
    ) -> Trained:
        """Trains on `examples`, for `fraction` of the configured length.

        `start` is an earlier training's `weights`, from which this one continues. Without it,
        the objective's nets alone may continue from `helpers`.
        """
        if start:
            model, helpers = self.restored(examples.pool, start)
            return self._descend(key, model.variables, helpers, examples, fraction)
        model = self.untrained(examples.pool)
        if "head" in model.variables.get("params", ()):
            # Also before fine-tuning, which a random last layer would derail (Kumar et al., 2022).
            frozen = self.backbone.clone(
                config=dataclasses.replace(self.backbone.config, finetune=0)
            )
            probe = dataclasses.replace(model, backbone=frozen)
            model = fit_head(key, probe, examples, self.objective.dropout)
        if self.backbone.is_frozen:
            return Trained(model, {})
        return self._descend(key, model.variables, helpers or {}, examples, fraction)

    def _descend(
        self, key: Key, variables: Any, helpers: Any, examples: Examples, fraction: float
    ) -> Trained:
        total = max(1, round(self.num_steps(len(examples)) * examples.stretch * fraction))
        # The length is an argument of the update, so trainings that differ in it share their code.
        any_length = dataclasses.replace(
            self.config, steps=1, epochs=0, least_steps=0, probe_fraction=1
        )
        compiled = dataclasses.replace(self, config=any_length, cache=FeatureCache())
        trained, frozen = self.backbone.split(variables)
        state = _initial_state(compiled, key, sample_of(examples.pool), trained, frozen)
        if jax.tree.leaves(helpers):  # Set here, so that going on compiles nothing new.
            state = state._replace(weights=(state.weights[0], jax.tree.map(np.array, helpers)))
        state, advance = data_parallel.replicate(state), _advance(compiled)
        steps_key = jax.random.key_data(keys.derive(key, "steps"))
        shared = data_parallel.replicate((steps_key, np.int32(total), frozen))
        blocks = self.blocks(keys.derive(key, "order"), examples)
        with progress.bar(total, "step") as bar:
            done = looked = 0
            while done < total:
                block, steps = next(blocks)
                # After the next block is on its way, so that the device waits little.
                if device.on_cpu() or done >= looked + total / _LOOKS:
                    looked = done
                    _check_loss(state)
                end = min(done + steps, total)
                bar.update(end - done)
                while done < end:
                    state, per_call = advance(state, shared, block)
                    done += per_call
            _check_loss(state)
        self._count_flops(total, compiled, state, frozen, block)
        (params, helpers), statistics = data_parallel.to_local((state.weights, state.statistics))
        variables = merged(frozen, {"params": params, **statistics})
        return Trained(Classifier(self.backbone, variables, examples.pool.shape[1:]), helpers)

    def _count_flops(
        self, steps: int, compiled: "Trainer", state: _State, frozen: Any, block: Any
    ) -> None:
        rows = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((self.views_per_step, *x.shape[1:]), x.dtype), block
        )
        given = state.weights, state.statistics, frozen, jax.random.key(0), np.float32(0), rows
        flops.add(flops.TRAINING * steps, Trainer._loss, compiled, *given)
        if frozen:  # Those stages need no gradients.
            calls = (1 - flops.TRAINING) * steps
            flops.add(calls, _frozen_stages, self.backbone, frozen, state.statistics, rows[0])

    def blocks(self, key: Key, examples: Examples) -> Iterator[tuple[Any, int]]:
        """Yields the images, targets and extras of several steps at once, and how many steps."""
        views, per_step, devices = examples.views, self.views_per_step, len(hosts.devices())
        size = max(tile_size(views.images.shape[1:]) * hosts.count(), per_step)
        steps = _steps_in_block(size, per_step)
        # Each device holds its part of every step. Padding keeps the shape that inference uses.
        parts = np.hstack(np.split(np.arange(steps * per_step).reshape(steps * devices, -1), steps))
        layout = hosts.own_part(np.stack([np.resize(x, size // devices) for x in parts]).ravel())
        placed, labels = views.beside_images(layout), views.table(examples.labels)

        def arranged(x: Array) -> Array:
            order = placed if isinstance(x, jax.Array) else layout
            return device.take(x.ravel(), order) if x.ndim else x

        shape = (steps, self.batch_size, self.objective.loss.views)
        for wanted in examples.stream(key, shape, self.config.fresh_views):
            requests, extras = jax.tree.map(arranged, wanted)
            block = views.render(requests), Targets.of(views, labels, requests), extras
            yield data_parallel.shard(block), steps

    def _rules(self, done: Any, total: Any) -> tuple[optax.GradientTransformation, ...]:
        """The optimisers of the backbone and of the helpers, at the share `done` of all steps."""
        config = self.config
        if self.optimizer:
            rule = self.optimizer(
                lambda step: optimizers.learning_rate(config, (step + 0.5) / total)
            )
        else:
            rule = optimizers.optimizer(config, done, self.backbone.is_pretrained)
        return rule, optax.adam(_HELPERS_RATE)

    def _step(self, state: _State, key: Key, total: jax.Array, frozen: Any, block: Any) -> _State:
        """One update on one device, from that device's part of the block."""
        size = self.views_per_step // lax.axis_size(sharding.AXIS)
        start = state.step % _steps_in_block(len(block[0]), size) * size
        rows = jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, size), block)
        key, done = jax.random.fold_in(key, state.step), (state.step + 0.5) / total
        (loss, updated), gradients = jax.value_and_grad(self._loss, has_aux=True)(
            state.weights, state.statistics, frozen, key, done, rows
        )
        loss, gradients = lax.pmean((loss, gradients), sharding.AXIS)
        updated, _ = self.backbone.split(updated)
        each = zip(
            self._rules(done, total), gradients, state.optimizers, state.weights, strict=True
        )
        updates, states = zip(*(rule.update(*arguments) for rule, *arguments in each), strict=True)
        weights = optax.apply_updates(state.weights, updates)
        health = state.health + loss + optax.tree.sum(updates)
        return _State(state.step + 1, weights, states, {**state.statistics, **updated}, health)

    def _loss(
        self, weights: Any, statistics: Any, frozen: Any, key: Key, done: jax.Array, rows: Any
    ) -> tuple[jax.Array, Any]:
        own_key = jax.random.fold_in(keys.derive(key, "device"), lax.axis_index(sharding.AXIS))
        net = Net(self.backbone, merged(frozen, {"params": weights[0], **statistics}), own_key)
        return self.objective(net, weights[1], self._batch(key, done, *rows))

    def _batch(
        self, key: Key, done: jax.Array, images: jax.Array, targets: Targets, extras: Any
    ) -> Batch:
        image_keys = data_parallel.example_keys(key, images)
        if images.ndim == 4:  # Embeddings can be neither shifted nor mirrored.
            shift = round(self.config.shift * min(images.shape[1:3]))
            move = functools.partial(
                jitter, shift=shift, flip=self.config.flip, reflect=self.config.reflect
            )
            images = jax.vmap(move)(image_keys, images)
        dense = targets.dense(self.backbone.num_classes)
        soft = optax.smooth_labels(dense, self.config.label_smoothing)
        return Batch(images, soft, image_keys, done, extras)


def _frozen_stages(backbone: Backbone, frozen: Any, statistics: Any, images: Images) -> Any:
    stages = nn.apply(lambda net: net.maps(images, False, net.num_frozen()), backbone)
    return stages(merged(frozen, statistics))


def _steps_in_block(size: int, per_step: int) -> int:
    """As many as `size` views hold, in whole calls."""
    steps = size // per_step
    return steps - steps % min(steps, loops.STEPS_PER_CALL)


@functools.partial(jax.jit, static_argnums=0)
def _initial_state(
    trainer: Trainer, key: Key, sample: Images, variables: Any, frozen: Any
) -> _State:
    # Copies, because the steps reuse the state's buffers.
    variables = jax.tree.map(jnp.copy, variables)
    statistics = dict(variables or trainer.backbone.init(key, sample))
    net = Net(trainer.backbone, merged(frozen, statistics), key)
    helpers = trainer.objective.init_helpers(keys.derive(key, "helpers"), net, sample)
    weights = statistics.pop("params"), helpers
    first, second = (rule.init(x) for rule, x in zip(trainer._rules(0.0, 1), weights, strict=True))
    return _State(jnp.int32(0), weights, (first, second), statistics, jnp.float32(0))


@jax.tree_util.register_static
class _StepsPerCall(int):
    """Known from tracing, and so returned without waiting for the device."""


@functools.cache
def _advance(trainer: Trainer) -> Callable[[_State, Any, Any], tuple[_State, int]]:
    """The compiled update, which also tells how many steps one call makes."""

    def advance(state: _State, shared: tuple[Any, ...], block: Any) -> tuple[_State, int]:
        key, total, frozen = jax.random.wrap_key_data(shared[0]), *shared[1:]
        step = jax.jit(lambda state: trainer._step(state, key, total, frozen, block))
        size = len(block[0]) * lax.axis_size(sharding.AXIS)
        count = min(_steps_in_block(size, trainer.views_per_step), loops.STEPS_PER_CALL)
        # A CPU gains too: each call has to map its scratch memory anew.
        is_slow = device.on_cpu() and loops.is_slow_in_cpu_loop(step.trace(state).jaxpr.jaxpr)
        count = 1 if is_slow or not trainer.fuse_steps else count
        return loops.repeat(step, state, total - state.step, count), _StepsPerCall(count)

    return data_parallel.compile_step(advance)


def _check_loss(state: _State) -> None:
    if not np.isfinite(np.asarray(state.health)):
        raise UserError(
            f"The training loss became NaN or infinite by step {np.asarray(state.step)}. "
            "Lower train.learning_rate, and start again."
        )
