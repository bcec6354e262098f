"""Learning on a frozen backbone: logistic regression on its features, each computed once."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import optimize, special

from campal_jax import hosts, keys, parallel
from campal_jax.augment.views import PoolViews, Requests
from campal_jax.errors import UserError
from campal_jax.learn.batches import Examples
from campal_jax.learn.classifier import Classifier
from campal_jax.learn.feature_cache import FeatureCache, Features
from campal_jax.learn.losses import Targets
from campal_jax.learn.objective import Loss, Objective
from campal_jax.learn.scan import Scanner
from campal_jax.learn.train import Trained, Trainer
from campal_jax.models.pretrained import Frozen, Trunk
from campal_jax.types import Array, Images, Indices, Key, Outputs

# scikit-learn's C. Unit-norm features are small, and so want little decay.
_INVERSE_DECAY = 100.0
_DROPOUT_COPIES = 8


@functools.cache
def _embedder(trunk_net: Any) -> Callable[[Any, Images], jax.Array]:
    return parallel.spread(trunk_net.apply)


def _digests(images: Any, rows: Indices) -> list[bytes]:
    """A name for each image's content. Files know theirs without being decoded."""
    if hasattr(images, "digests"):
        return images.digests(rows)
    shape, pixels = repr(images.shape[1:]).encode(), np.asarray(parallel.take(images, rows))
    return [hashlib.sha256(shape + image.tobytes()).digest() for image in pixels]


@dataclasses.dataclass(frozen=True, kw_only=True)
class FrozenClassifier(Classifier):
    """A pretrained trunk, and a last layer in `variables`. Without those it gives features only."""

    trunk: Trunk
    cache: FeatureCache = dataclasses.field(default_factory=FeatureCache, repr=False)

    @property
    def batch_size(self) -> int:
        """Most features come from the cache, so a tile may be larger than the trunk's batch."""
        return max(super().batch_size, parallel.round_up(64))

    @property
    def least_batch(self) -> int:
        """The trunk's batch."""
        chosen = self.backbone.config.inference_batch_size
        return parallel.round_up(chosen or (4 if parallel.on_cpu() else 64))

    def on_tile(self, images: Images) -> Outputs:
        """Classifies one batch."""
        self._check_shape(images)
        return self._outputs(self._cached(images, np.arange(len(images))))

    def on_views(self, views: PoolViews, requests: Requests) -> Outputs:
        """Takes originals from the cache, and makes each other view once, however often asked."""
        distinct, back = np.unique(np.stack(requests), axis=1, return_inverse=True)
        requests = Requests(*distinct)
        changed = views.is_augmented(requests)
        kept, made = np.flatnonzero(~changed), np.flatnonzero(changed)
        parts = (
            [self._cached(views.images, views.members[requests.rows[kept]])] if len(kept) else []
        )
        if len(made):
            parts.append(self._embed(lambda tile: views.render(requests.take(tile)), made))
        return self._outputs(np.concatenate(parts)[np.append(kept, made).argsort()[back]])

    def _cached(self, images: Images, rows: Indices) -> Features:
        return self.cache.get(
            self.trunk.features_name,
            _digests(images, rows),
            lambda new: self._embed(lambda tile: parallel.take(images, tile), rows[new]),
        )

    def _embed(self, load: Callable[[Indices], Images], rows: Indices) -> Features:
        embed = _embedder(self.trunk.net)
        return parallel.map_tiles(
            lambda tile: embed(self.trunk.variables, load(tile)), rows, self.least_batch
        )

    def _outputs(self, features: Features) -> Outputs:
        if not self.variables:
            return Outputs(np.zeros((len(features), 1), np.float32), features)
        return Outputs(_logits(self.backbone, self.variables, features), features)


@functools.partial(jax.jit, static_argnums=0)
def _logits(backbone: Frozen, variables: Any, features: Features) -> Any:
    return backbone.apply(variables, features, method="logits")


def logistic_regression(features: Features, targets: Array, count: int) -> dict[str, Any]:
    """The dense layer that minimises C times the cross-entropy of `count` images, plus |W|^2 / 2.

    There may be several rows for each image. It runs in NumPy, since the row count keeps changing.
    """
    inputs = np.hstack([features, np.ones((len(features), 1))])
    shape = (inputs.shape[1], targets.shape[1])
    decay = np.full((shape[0], 1), 1 / (_INVERSE_DECAY * count))
    # A little on the bias too, which would run away for a class that has no labels yet.
    decay[-1] /= 100

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(shape)
        log_p = special.log_softmax(inputs @ weights, axis=1)
        loss = np.sum(decay * weights**2) / 2 - np.sum(targets * log_p) / len(inputs)
        return loss, (decay * weights + inputs.T @ (np.exp(log_p) - targets) / len(inputs)).ravel()

    found = optimize.minimize(
        loss_and_gradient, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", tol=1e-7
    )
    weights = found.x.reshape(shape).astype(np.float32)
    return {"kernel": weights[:-1], "bias": weights[-1]}


@dataclasses.dataclass(frozen=True)
class FrozenTrainer(Trainer):
    """Fits the last layer to convergence, so the `train` section does not apply."""

    cache: FeatureCache = dataclasses.field(default_factory=FeatureCache)

    def __post_init__(self) -> None:
        objective, name = self.objective, self.backbone.config.name
        is_plain = type(objective) is Objective and objective.loss == Loss()
        if not is_plain or self.config.loss != "cross_entropy":
            culprit = "train.loss" if is_plain else f"The objective {type(objective).__name__}"
            raise UserError(
                f"{culprit} cannot take effect: {name} is frozen, and its last layer is fitted by "
                "logistic regression. Change that, or set model.name to fast_net or resnet18."
            )

    def untrained(self, image_shape: tuple[int, ...]) -> FrozenClassifier:
        """The backbone without a last layer."""
        assert isinstance(self.backbone, Frozen)
        if (trunk := self.backbone.load_trunk()).unused:
            config = self.backbone.config
            raise UserError(
                f"model.weights holds a larger net than {config.name}, which has no place for "
                f"{trunk.unused[0]} and {len(trunk.unused) - 1} more. Give the weights of that net."
            )
        return FrozenClassifier(self.backbone, {}, image_shape, trunk=trunk, cache=self.cache)

    def fit(self, key: Key, examples: Examples, fraction: float = 1.0) -> Trained:
        """Fits all views of all labeled images at once."""
        views, model = examples.views, self.untrained(examples.pool.shape[1:])
        rows, numbers = np.arange(len(views)), np.arange(len(examples) // len(views))
        features = Scanner(model, views).across_views(
            lambda outputs, _: outputs.features, rows, (examples.strength,)
        )
        features = features.reshape(len(examples), -1)
        requests = Requests.grid(rows[:, None], numbers, examples.strength)
        labels, others, shares = Targets.of(views, examples.labels, requests)
        classes = np.arange(self.backbone.num_classes)
        targets = (labels[:, None] == classes) * shares[:, None]
        targets += (others[:, None] == classes) * (1 - shares[:, None])
        if rate := self.objective.dropout:
            features, targets = (x.repeat(_DROPOUT_COPIES, 0) for x in (features, targets))
            features *= (keys.generator(key).random(features.shape) >= rate) / (1 - rate)
        head = hosts.from_first(lambda: logistic_regression(features, targets, len(views)))
        variables = parallel.replicate({"params": {"head": head}})
        return Trained(dataclasses.replace(model, variables=variables), {})
