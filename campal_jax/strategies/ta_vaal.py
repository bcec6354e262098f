"""TA-VAAL (Kim et al., 2021): VAAL, told by a ranker how hard the classifier finds each image."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Float
from scipy import special

from campal_jax import parallel, progress
from campal_jax.acquire.ranking import top_k
from campal_jax.learn.objective import Batch, Net, Objective
from campal_jax.learn.scan import Scanner, unless_broken
from campal_jax.models import Backbone
from campal_jax.models.weights import fresh_weights
from campal_jax.strategies.campal import Campal
from campal_jax.strategies.selectors import OfOriginals, Scene
from campal_jax.strategies.vaal import Facts, Side, Vaal
from campal_jax.types import Images, Indices, Key

GAME = Vaal(image_latent=32)
# After this share of training, the ranker's gradient no longer reaches the backbone.
DETACH_AT = 0.6


class Ranker(nn.Module):
    """From every stage's pooled output to one number, which should rise with the image's loss."""

    @nn.compact
    def __call__(self, pooled: Sequence[jax.Array]) -> Float[jax.Array, " N"]:
        """Each image's rank value r."""
        return nn.Dense(1)(jnp.hstack([nn.relu(nn.Dense(128)(x)) for x in pooled]))[:, 0]


def _pooled(maps: Sequence[jax.Array]) -> list[jax.Array]:
    return [x.astype(jnp.float32).mean(range(1, x.ndim - 1)) for x in maps]


@dataclasses.dataclass(frozen=True)
class WithRanker(Objective):
    """Classification, plus the ranker's loss on every pair of the batch."""

    def init_helpers(self, key: Key, net: Net, images: Images) -> Any:
        """A new ranker."""
        return fresh_weights(key, Ranker(), _pooled(net.apply(lambda b: b.maps(images, False))[0]))

    def __call__(self, net: Net, helpers: Any, batch: Batch) -> tuple[jax.Array, Any]:
        """The ranker is asked which image of a pair has the larger loss."""

        def loss(backbone: Backbone) -> jax.Array:
            maps, attached = backbone.maps(batch.images, True), batch.progress < DETACH_AT
            losses = self.classification(backbone, backbone.features(maps[-1], True), batch)
            pooled = [jnp.where(attached, x, stop_gradient(x)) for x in _pooled(maps)]
            ranks = jnp.reshape(
                jnp.asarray(Ranker().apply(helpers, pooled)), (len(losses), -1)
            ).mean(1)
            larger = jnp.sign(stop_gradient(losses[:, None] - parallel.whole_batch(losses)))
            misranking = jax.nn.softplus(-larger * (ranks[:, None] - parallel.whole_batch(ranks)))
            return losses.mean() + misranking.mean()

        return net.apply(loss)


@functools.cache
def _ranker_on(backbone: Backbone) -> Callable[[Any, Images], Any]:
    def rank(weights: tuple[Any, Any], images: Images) -> Any:
        maps: Any = backbone.apply(weights[0], images, False, method="maps")
        return Ranker().apply(weights[1], _pooled(maps))

    return parallel.spread(rank)


def ranks(scene: Scene, scanner: Scanner) -> Float[np.ndarray, " N"]:
    """The ranker's r for each of a scanner's images."""
    if not len(scanner.views):
        return np.empty(0)
    rank, weights = _ranker_on(scene.model.backbone), (scene.model.variables, scene.helpers)
    with progress.phase("inference"):
        values = parallel.map_tiles(
            lambda rows: rank(weights, scanner.views.originals(rows)),
            np.arange(len(scanner.views)),
            scanner.batch_size,
        )
    return unless_broken(values, ~np.isfinite(values))


class ByRankedDoubt(OfOriginals):
    """Plays VAAL's game with sigmoid(r) as the condition."""

    def __call__(self, key: Key, scene: Scene, k: int) -> Indices:
        """The candidates that look least labeled."""

        def side(scanner: Scanner, state: int) -> Side:
            r = special.expit(ranks(scene, scanner))[:, None]
            return Side(scanner.views, Facts(np.full(len(r), state), r, r[:, :0]))

        labeled, candidates = side(scene.labeled, 0), side(scene.candidates, 1)
        weights = GAME.train(key, labeled, candidates, scene.helper_steps())
        return top_k(GAME.doubts(weights, candidates), k)


class TaVaal(Campal):
    """Trains the ranker with the classifier, and the VAE after it."""

    objective = WithRanker()
    selector_type = ByRankedDoubt
