"""LADA (Kim et al., 2021): query pairs whose learned mixup is uncertain, and train on it."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from campal_jax import keys, parallel, progress
from campal_jax.acquire.ranking import top_k
from campal_jax.acquire.scores import entropy
from campal_jax.augment.views import Requests
from campal_jax.learn.batches import Examples
from campal_jax.learn.helpers import row_batches, train_helper
from campal_jax.learn.objective import Batch, Net, Objective
from campal_jax.models import Backbone
from campal_jax.models.backbone import convolve
from campal_jax.models.weights import fresh_weights
from campal_jax.strategies.base import State
from campal_jax.strategies.campal import Campal
from campal_jax.strategies.selectors import OfOriginals, Scene
from campal_jax.types import Images, Indices, Key

CANDIDATES, DRAWS, EPOCHS, RATE, PAIRS_PER_STEP = 2000, 5, 10, 5e-5, 32
LAYERS = (0, 1)  # Mixing comes after the stem or after the first stage.
PerPair = Float[jax.Array, " N"]


class Policy(nn.Module):
    """Reads a pair's feature maps, and gives the a in (0, 1) of its mixing weight's Beta(a, a)."""

    @nn.compact
    def __call__(self, first: jax.Array, second: jax.Array) -> PerPair:
        """Near 0 the mix is one image or the other; at 1 any weight is as likely."""
        x = convolve(jnp.concatenate([first, second], axis=-1), 16, 3, 2).astype(jnp.float32)
        logit = nn.Dense(1)(nn.relu(nn.Dense(64)(nn.relu(x).mean((1, 2)))))[:, 0]
        # The gradient of a Beta draw overflows as a nears 0.
        return 0.02 + 0.98 * nn.sigmoid(logit)


def _blend(first: jax.Array, second: jax.Array, weights: jax.Array) -> jax.Array:
    weights = weights.reshape(-1, *[1] * (first.ndim - 1)).astype(first.dtype)
    return second + weights * (first - second)


@dataclasses.dataclass(frozen=True)
class LookAhead:
    """The frozen classifier's entropy on pairs that a policy mixes after stage `layer`."""

    backbone: Backbone
    layer: int

    def maps(self, variables: Any, pairs: tuple[Images, Images]) -> list[jax.Array]:
        """What the policy reads."""
        up_to = nn.apply(lambda net, x: net.maps(x, False, self.layer + 1)[-1], self.backbone)
        return [up_to(variables, images) for images in pairs]

    def __call__(
        self, policy: Any, variables: Any, pair_keys: Key, pairs: tuple[Images, Images]
    ) -> tuple[PerPair, PerPair]:
        """Each pair's mean entropy over reparameterised draws of its weight, and its a."""
        first, second = self.maps(variables, pairs)
        a: Any = Policy().apply(policy, first, second)
        weights = jax.vmap(lambda key, a: jax.random.beta(key, a, a, (DRAWS,)))(pair_keys, a)
        mixed = _blend(first.repeat(DRAWS, 0), second.repeat(DRAWS, 0), weights)
        rest = nn.apply(
            lambda net: net.logits(net.features(mixed, False, self.layer + 1)), self.backbone
        )
        return entropy(rest(variables)).reshape(-1, DRAWS).mean(1), a

    def train(self, key: Key, scene: Scene, pairs: Indices) -> Any:
        """The policy that maximises that entropy on `pairs`, which is `[N, 2]` rows."""
        views, variables = scene.candidates.views, scene.model.variables
        rows = row_batches(keys.derive(key, "order"), len(pairs), PAIRS_PER_STEP)
        example = views.originals(np.zeros(1, int))
        return train_helper(
            key,
            _negative_entropy(self),
            _new_policy(self, key, variables, (example, example)),
            (tuple(map(views.originals, pairs[batch].T)) for batch in rows),
            steps=scene.helper_steps(
                DRAWS * PAIRS_PER_STEP, EPOCHS * max(len(pairs) / PAIRS_PER_STEP, 1)
            ),
            rate=RATE,
            shared=variables,
        )

    def judge(self, key: Key, policy: Any, scene: Scene, pairs: Indices) -> tuple[Any, Any]:
        """The entropy and the a of each of `pairs`."""
        views, shared = (
            scene.candidates.views,
            parallel.replicate((policy, scene.model.variables, key)),
        )
        with progress.phase("inference"):
            return parallel.map_tiles(
                lambda t: _judge(self)(shared, (t, tuple(map(views.originals, pairs[t].T)))),
                np.arange(len(pairs)),
                parallel.round_up(max(scene.candidates.batch_size // 16, 1)),
            )


@functools.partial(jax.jit, static_argnums=0)
def _new_policy(look: LookAhead, key: Key, variables: Any, pairs: tuple[Images, Images]) -> Any:
    return fresh_weights(key, Policy(), *look.maps(variables, pairs))


@functools.cache
def _negative_entropy(look: LookAhead) -> Callable[..., jax.Array]:
    return lambda *arguments: -look(*arguments)[0].mean()


@functools.cache
def _judge(look: LookAhead) -> Callable[[Any, Any], tuple[PerPair, PerPair]]:
    def judge(shared: Any, rows: Any) -> tuple[PerPair, PerPair]:
        (policy, variables, key), (numbers, pairs) = shared, rows
        return look(policy, variables, jax.vmap(jax.random.fold_in, (None, 0))(key, numbers), pairs)

    return parallel.spread(judge)


@dataclasses.dataclass(frozen=True)
class WithPairs(Examples):
    """Adds the queried pairs, side by side in the batch, for one more example each an epoch."""

    pairs: Indices  # [N, 2] rows.
    layers: Indices
    a: Float[np.ndarray, " N"]

    @property
    def stretch(self) -> float:
        """The pairs come on top of the ordinary steps."""
        return 1 + len(self.pairs) / len(self.views)

    def stream(
        self, key: Key, shape: tuple[int, int, int], fresh: bool
    ) -> Iterator[tuple[Requests, Any]]:
        """The extras are each image's own weight at each of `LAYERS`, which is 1 unless mixed."""
        # A generator for each purpose, so that the draws do not depend on the block's length.
        where, which, how = (keys.generator(keys.derive(key, n)) for n in ("where", "which", "how"))
        for requests, _ in super().stream(key, shape, fresh):
            rows, weights = requests.rows.copy(), np.ones((len(LAYERS), *shape), np.float32)
            steps, couples = np.nonzero(where.random((shape[0], shape[1] // 2)) > 1 / self.stretch)
            chosen = (which.random(len(steps)) * len(self.pairs)).astype(int)[:, None]
            places = steps[:, None], 2 * couples[:, None] + (0, 1)
            rows[places] = self.pairs[chosen[:, 0], :, None]
            a = self.a[chosen].repeat(2, 1)
            weights[self.layers[chosen], *places] = how.beta(a, a)[..., None]
            yield requests._replace(rows=rows), tuple(weights)


@dataclasses.dataclass(frozen=True)
class ManifoldMixup(Objective):
    """Mixes each image's map and label with its neighbour's, by the weights of `WithPairs`."""

    def __call__(self, net: Net, helpers: Any, batch: Batch) -> tuple[jax.Array, Any]:
        """The classification loss of the mixed batch."""
        group, view = jnp.divmod(parallel.places(batch.images), self.loss.views)
        neighbours = (group ^ 1) * self.loss.views + view

        def mix(x: jax.Array, weights: jax.Array) -> jax.Array:
            # The last image of an odd batch has no neighbour, and a weight of 1.
            return _blend(x, parallel.whole_batch(x).take(neighbours, 0, mode="clip"), weights)

        def loss(backbone: Backbone) -> jax.Array:
            x, targets = backbone.standardize(batch.images), batch.targets
            for layer, weights in zip(LAYERS, batch.extras, strict=True):
                for stage in backbone.stages[layer : layer + 1]:
                    x = stage(x, True)
                x, targets = mix(x, weights), mix(targets, weights)
            features = backbone.features(x, True, len(LAYERS))
            return self.classification(backbone, features, batch._replace(targets=targets)).mean()

        return net.apply(loss)


class Lada(Campal):
    """Its state is the queried pairs, as pool indices, with each one's layer and a."""

    objective = ManifoldMixup()
    selector_type = OfOriginals
    remembers = True

    def examples(self, key: Key, plain: Examples, state: State) -> tuple[Examples, State]:
        """Adds every pair that it has queried."""
        state = state or {
            "pairs": np.empty((0, 2), int),
            "layers": np.empty(0, int),
            "a": np.empty(0),
        }
        members = plain.views.members
        order = members.argsort()
        rows = order[np.searchsorted(members, state["pairs"], sorter=order)]
        return WithPairs(**vars(plain), pairs=rows, layers=state["layers"], a=state["a"]), state

    def choose(self, key: Key, scene: Scene, k: int, state: State) -> tuple[Indices, State]:
        """The best k/2 random pairs and, for an odd k, the most uncertain image that is left."""
        entropies = scene.candidates.originals(_entropy)
        drawn = keys.generator(key).permutation(len(entropies))[: max(CANDIDATES, 2 * k)]
        pairs = drawn[: len(drawn) // 2 * 2].reshape(-1, 2)
        layers = np.resize(LAYERS, len(pairs))
        values, a = entropies[pairs].sum(1), np.empty(len(pairs))
        for layer in np.unique(layers):
            look, own = LookAhead(scene.model.backbone, int(layer)), layers == layer
            policy = look.train(keys.derive(key, "policy", layer), scene, pairs[own])
            mixed, a[own] = look.judge(keys.derive(key, "judge", layer), policy, scene, pairs[own])
            values[own] += mixed
        best = top_k(values, k // 2)
        entropies[pairs[best]] = -np.inf
        rows = np.append(pairs[best], top_k(entropies, k % 2))
        members = scene.candidates.views.members
        new = {"pairs": members[pairs[best]], "layers": layers[best], "a": a[best]}
        return rows, {name: np.concatenate([state.get(name, x[:0]), x]) for name, x in new.items()}


_entropy = jax.jit(lambda outputs: entropy(outputs.logits))
