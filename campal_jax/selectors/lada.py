"""LADA (Kim et al., 2021): query the pairs whose learned manifold mixup is the most uncertain."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from campal_jax.acquire.ranking import top_k
from campal_jax.acquire.scores import entropy
from campal_jax.augment.manifold_mixup import LAYERS, blend
from campal_jax.errors import UserError
from campal_jax.models import Backbone
from campal_jax.models.layers import convolve
from campal_jax.models.weights import fresh_weights
from campal_jax.runtime import device, keys, progress, sharding, tiling
from campal_jax.selectors.base import Scene, WithoutViews
from campal_jax.training.fit import State
from campal_jax.training.helpers import row_batches, train_helper
from campal_jax.types import Images, Indices, Key

CANDIDATES, DRAWS, EPOCHS, RATE, PAIRS_PER_STEP = 2000, 5, 10, 5e-5, 32
PerPair = Float[jax.Array, " N"]


def symmetric_beta(key: Key, a: jax.Array, count: int) -> jax.Array:
    """Draws from Beta(a, a), as a function of a Student's t by the polar method (Bailey, 1994).

    Unlike `jax.random.beta` it rejects nothing, and so has no loop.
    """
    first, second = jax.random.uniform(key, (2, count), minval=1e-7)
    rest, cosine = first ** (1 / a), jnp.cos(2 * jnp.pi * second)
    length = jnp.sqrt(-jnp.expm1(jnp.log(first) / a)) * cosine
    return (1 + length * jax.lax.rsqrt(rest + length**2)) / 2


class Policy(nn.Module):
    """Reads a pair's feature maps, and gives the a in (0, 1) of its mixing weight's Beta(a, a)."""

    @nn.compact
    def __call__(self, first: jax.Array, second: jax.Array) -> PerPair:
        """Near 0 the mix is one image or the other; at 1 any weight is as likely."""
        if first.ndim != 4:
            raise UserError("lada needs a convolutional backbone, whose maps its policy can read.")
        x = convolve(jnp.concatenate([first, second], axis=-1), 16, 3, 2).astype(jnp.float32)
        logit = nn.Dense(1)(nn.relu(nn.Dense(64)(nn.relu(x).mean((1, 2)))))[:, 0]
        # The gradient of a Beta draw overflows as a nears 0.
        return 0.02 + 0.98 * nn.sigmoid(logit)


@dataclasses.dataclass(frozen=True)
class LookAhead:
    """The frozen classifier's entropy on pairs that a policy mixes after stage `layer`."""

    backbone: Backbone
    layer: int

    def maps(self, variables: Any, pairs: tuple[Images, Images]) -> list[jax.Array]:
        """The feature maps of both images at the mixing layer."""
        up_to = nn.apply(lambda net, x: net.maps(x, False, self.layer + 1)[-1], self.backbone)
        return [up_to(variables, images) for images in pairs]

    def __call__(
        self, policy: Any, variables: Any, pair_keys: Key, pairs: tuple[Images, Images]
    ) -> tuple[PerPair, PerPair]:
        """Each pair's mean entropy over reparameterised draws of its weight, and its a."""
        first, second = self.maps(variables, pairs)
        a: Any = Policy().apply(policy, first, second)
        weights = jax.vmap(lambda key, a: symmetric_beta(key, a, DRAWS))(pair_keys, a)
        mixed = blend(first.repeat(DRAWS, 0), second.repeat(DRAWS, 0), weights)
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

    def score(self, key: Key, policy: Any, scene: Scene, pairs: Indices) -> tuple[Any, Any]:
        """The entropy of each pair's mix, and the Beta parameter that the policy gives it."""
        views, shared = (
            scene.candidates.views,
            sharding.replicate((policy, scene.model.variables, key)),
        )
        with progress.phase("inference"):
            return tiling.map_tiles(
                lambda t: _compiled_scores(self)(
                    shared, (t, tuple(map(views.originals, pairs[t].T)))
                ),
                np.arange(len(pairs)),
                device.round_up(max(scene.candidates.batch_size // 16, 1)),
            )


@functools.partial(jax.jit, static_argnums=0)
def _new_policy(look: LookAhead, key: Key, variables: Any, pairs: tuple[Images, Images]) -> Any:
    return fresh_weights(key, Policy(), *look.maps(variables, pairs))


@functools.cache
def _negative_entropy(look: LookAhead) -> Callable[..., jax.Array]:
    return lambda *arguments: -look(*arguments)[0].mean()


@functools.cache
def _compiled_scores(look: LookAhead) -> Callable[[Any, Any], tuple[PerPair, PerPair]]:
    def score(shared: Any, rows: Any) -> tuple[PerPair, PerPair]:
        (policy, variables, key), (numbers, pairs) = shared, rows
        return look(policy, variables, jax.vmap(jax.random.fold_in, (None, 0))(key, numbers), pairs)

    return sharding.pmap_rows(score)


class Lada(WithoutViews):
    """Queries pairs. Its state lists them as pool indices, with each one's layer and Beta a."""

    requires = ("stages", "fixed pool", "images")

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
            mixed, a[own] = look.score(keys.derive(key, "judge", layer), policy, scene, pairs[own])
            values[own] += mixed
        best = top_k(values, k // 2)
        entropies[pairs[best]] = -np.inf
        rows = np.append(pairs[best], top_k(entropies, k % 2))
        new = {"pairs": scene.indices[pairs[best]], "layers": layers[best], "a": a[best]}
        grown = {name: np.concatenate([state.get(name, x[:0]), x]) for name, x in new.items()}
        return rows, {**state, **grown}


_entropy = jax.jit(lambda outputs: entropy(outputs.logits))
