"""LADA's training (Kim et al., 2021): queried pairs are also trained on as manifold mixups."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from campal_jax.augment.manifold_mixup import LAYERS, blend
from campal_jax.augment.views import Requests
from campal_jax.learners.base import Learner
from campal_jax.models import Backbone
from campal_jax.runtime import data_parallel, keys
from campal_jax.training.batches import Examples
from campal_jax.training.fit import State
from campal_jax.training.objective import Batch, Net, Objective
from campal_jax.types import Indices, Key

# What an untrained policy gives.
_USUAL_A = 0.5


@dataclasses.dataclass(frozen=True)
class WithPairs(Examples):
    """Adds the queried pairs, pool by pool in the batch, for one more example each an epoch."""

    pairs: Indices  # [N, 2] rows.
    layers: Indices
    a: Float[np.ndarray, " N"]

    @classmethod
    def of(cls, plain: Examples, pairs: Indices, layers: Indices, a: np.ndarray) -> Self:
        """The pairs come on top of the ordinary steps."""
        longer = dataclasses.replace(plain, stretch=1 + len(pairs) / len(plain.views))
        return cls(**vars(longer), pairs=pairs, layers=layers, a=a)

    def stream(
        self, key: Key, shape: tuple[int, int, int], fresh: bool
    ) -> Iterator[tuple[Requests, Any]]:
        """The extras are each image's own weight at each of `LAYERS`, which is 1 unless mixed."""
        # A generator for each purpose, so that the draws do not depend on the block's length.
        where, which, how = (keys.generator(keys.derive(key, n)) for n in ("where", "which", "how"))
        for requests, _ in super().stream(key, shape, fresh):
            rows, weights = np.array(requests.rows), np.ones((len(LAYERS), *shape), np.float32)
            steps, couples = np.nonzero(where.random((shape[0], shape[1] // 2)) > 1 / self.stretch)
            chosen = (which.random(len(steps)) * len(self.pairs)).astype(int)[:, None]
            places = steps[:, None], 2 * couples[:, None] + (0, 1)
            rows[places] = self.pairs[chosen[:, 0], :, None]
            a = self.a[chosen].repeat(2, 1)
            weights[self.layers[chosen], *places] = how.beta(a, a)[..., None]
            yield requests._replace(rows=rows, views=np.array(requests.views)), tuple(weights)


@dataclasses.dataclass(frozen=True)
class ManifoldMixup(Objective):
    """Mixes each image's map and label with its neighbour's, by the weights of `WithPairs`."""

    def __call__(self, net: Net, helpers: Any, batch: Batch) -> tuple[jax.Array, Any]:
        """The classification loss of the mixed batch."""
        group, view = jnp.divmod(data_parallel.batch_indices(batch.images), self.loss.views)
        neighbours = (group ^ 1) * self.loss.views + view

        def mix(x: jax.Array, weights: jax.Array) -> jax.Array:
            # The last image of an odd batch has no neighbour, and a weight of 1.
            return blend(x, data_parallel.all_gather(x).take(neighbours, 0, mode="clip"), weights)

        def loss(backbone: Backbone) -> jax.Array:
            x, targets = backbone.standardize(batch.images), batch.targets
            for layer, weights in zip(LAYERS, batch.extras, strict=True):
                x = backbone.run_stages(x, True, slice(layer, layer + 1))[-1]
                x, targets = mix(x, weights), mix(targets, weights)
            features = backbone.features(x, True, len(LAYERS))
            return self.classification(backbone, features, batch._replace(targets=targets)).mean()

        return net.apply(loss)


class WithManifoldMixup(Learner):
    """Mixes the pairs that LADA's selector has queried or, under another, its picks in order."""

    objective = ManifoldMixup()
    requires = ("stages", "fixed pool")

    def examples(self, key: Key, plain: Examples, state: State) -> tuple[Examples, State]:
        """Adds every queried pair."""
        members = plain.views.members
        if "pairs" in state:
            order = members.argsort()
            rows = order[np.searchsorted(members, state["pairs"], sorter=order)]
            return WithPairs.of(plain, rows, state["layers"], state["a"]), state
        first = int(state.get("num_initial", len(members)))
        rows = first + np.arange((len(members) - first) // 2 * 2).reshape(-1, 2)
        layers, a = np.resize(LAYERS, len(rows)), np.full(len(rows), _USUAL_A)
        return WithPairs.of(plain, rows, layers, a), {**state, "num_initial": first}
