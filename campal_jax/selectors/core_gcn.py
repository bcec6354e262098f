"""CoreGCN (Caramalau et al., 2021): Core-set on a graph net that tells labeled from unlabeled."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float

from campal_jax.acquire.k_center import k_center
from campal_jax.runtime import hosts, loops, progress
from campal_jax.selectors.base import Scene, WithoutViews
from campal_jax.types import Array, Indices, Key

STEPS, UNLABELED_WEIGHT = 200, 1.2
_ADAM = optax.chain(optax.add_decayed_weights(5e-4), optax.adam(1e-3))
PerNode = Float[Array, " N"]


class Graph(NamedTuple):
    """Unit-norm nodes without negative entries. Rows of zeros pad it, and touch no other node."""

    nodes: Float[Array, "N D"]

    def spread(self, x: Float[Array, "N C"]) -> Float[jax.Array, "N C"]:
        """The adjacency times `x`: cosines without the diagonal, columns normalised, plus I.

        The cosines have rank D, so the N x N matrix is never formed.
        """

        def from_others(values: Array) -> jax.Array:
            own = jnp.square(self.nodes).sum(1, keepdims=True) * values
            return (
                jnp.linalg.multi_dot([self.nodes, self.nodes.T, values], precision="highest") - own
            )

        degrees = from_others(jnp.ones((len(x), 1)))
        return from_others(jnp.where(degrees > 1e-4, x / jnp.maximum(degrees, 1e-4), 0)) + x


class Gcn(nn.Module):
    """Two graph convolutions."""

    @nn.compact
    def __call__(self, graph: Graph, train: bool) -> tuple[PerNode, Float[jax.Array, "N 128"]]:
        """The logit that each node is labeled, and its hidden features."""
        hidden = nn.relu(nn.Dense(128)(graph.spread(graph.nodes)))
        dropped = nn.Dropout(0.3, deterministic=not train)(hidden)
        bias = self.param("bias", nn.initializers.zeros, ())
        return graph.spread(nn.Dense(1, use_bias=False)(dropped))[:, 0] + bias, hidden


@jax.jit
def _train(key: Key, graph: Graph, labeled: PerNode, unlabeled: PerNode, steps: int) -> Any:
    def loss(weights: Any, step: jax.Array) -> jax.Array:
        logits: Any = Gcn().apply(weights, graph, True, rngs=jax.random.fold_in(key, step))[0]
        return jnp.sum(labeled * jax.nn.softplus(-logits) + unlabeled * jax.nn.softplus(logits))

    def update(state: Any) -> Any:
        step, weights, moments = state
        updates, moments = _ADAM.update(jax.grad(loss)(weights, step), moments, weights)
        return step + 1, optax.apply_updates(weights, updates), moments

    weights = Gcn().init(key, graph, False)
    _, weights, _ = loops.repeat(update, (jnp.int32(0), weights, _ADAM.init(weights)), steps, STEPS)
    return Gcn().apply(weights, graph, False)


def embed(key: Key, features: np.ndarray, num_labeled: int, steps: int) -> list[np.ndarray]:
    """The trained net's logits and hidden features for unit-norm `features`, the labeled first."""
    # Cosines must not be negative. For features that never are, this changes none.
    nodes = np.maximum(np.hstack([features, -features]), 0)
    # A power of two, so that the net compiles again only when the graph has doubled.
    size = len(nodes)
    rows = np.arange(1 << (size - 1).bit_length())
    graph = Graph(np.pad(nodes, ((0, len(rows) - size), (0, 0))))
    labeled = (rows < num_labeled) / max(num_labeled, 1)
    unlabeled = ((rows >= num_labeled) & (rows < size)) * UNLABELED_WEIGHT / (size - num_labeled)
    return [np.asarray(x)[:size] for x in _train(key, graph, labeled, unlabeled, steps)]


class CoreGcn(WithoutViews):
    """The graph's nodes are the labeled images and the candidates."""

    def __call__(self, key: Key, scene: Scene, k: int) -> Indices:
        """Greedy k-centre on the hidden features."""
        features, known = scene.unit_features(), len(scene.labeled.views)
        steps = scene.helper_steps(published=STEPS)
        with progress.phase("helper_training"):
            hidden = hosts.from_first(lambda: embed(key, features, known, steps)[1])[:, None]
        with progress.phase("selection"):
            return np.asarray(k_center(hidden[known:], hidden[:known], k, kind="standard"))
