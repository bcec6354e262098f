"""The last layer on fixed features, fitted to convergence by logistic regression."""

import dataclasses
from typing import Any

import numpy as np
import scipy

from campal_jax.augment.losses import Targets
from campal_jax.augment.views import Requests
from campal_jax.models.backbone import merged
from campal_jax.models.classifier import Classifier
from campal_jax.models.feature_cache import Features
from campal_jax.models.scan import Scanner
from campal_jax.runtime import hosts, keys, sharding
from campal_jax.training.batches import Examples
from campal_jax.types import Array, Key

# scikit-learn's C. Unit-norm features are small, and so want little decay.
_INVERSE_DECAY = 100.0
_DROPOUT_COPIES = 8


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
        log_p = scipy.special.log_softmax(inputs @ weights, axis=1)
        loss = np.sum(decay * weights**2) / 2 - np.sum(targets * log_p) / len(inputs)
        return loss, (decay * weights + inputs.T @ (np.exp(log_p) - targets) / len(inputs)).ravel()

    found = scipy.optimize.minimize(
        loss_and_gradient, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", tol=1e-7
    )
    weights = found.x.reshape(shape).astype(np.float32)
    return {"kernel": weights[:-1], "bias": weights[-1]}


def fit_head(key: Key, model: Classifier, examples: Examples, dropout: float) -> Classifier:
    """`model` with the last layer that fits all views of all labeled images."""
    views = examples.views
    rows, numbers = np.arange(len(views)), np.arange(len(examples) // len(views))
    features = Scanner(model, views).across_views(
        lambda outputs, _: outputs.features, rows, (examples.strength,)
    )
    features = features.reshape(len(examples), -1)
    requests = Requests.grid(rows[:, None], numbers, examples.strength)
    labels, others, shares = Targets.of(views, examples.labels, requests)
    classes = np.arange(model.backbone.num_classes)
    targets = (labels[:, None] == classes) * shares[:, None]
    targets += (others[:, None] == classes) * (1 - shares[:, None])
    if dropout:
        features, targets = (x.repeat(_DROPOUT_COPIES, 0) for x in (features, targets))
        features *= (keys.generator(key).random(features.shape) >= dropout) / (1 - dropout)
    head = hosts.from_first(lambda: logistic_regression(features, targets, len(views)))
    head = sharding.replicate({name: x / model.backbone.logit_scale for name, x in head.items()})
    return dataclasses.replace(model, variables=merged(model.variables, {"params": {"head": head}}))
