"""TA-VAAL (Kim et al., 2021): VAAL, told by a ranker how hard the classifier finds each image."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from jaxtyping import Float

from campal_jax.models import Backbone
from campal_jax.models.ranker import Ranker
from campal_jax.models.scan import Scanner, unless_broken
from campal_jax.runtime import progress, sharding, tiling
from campal_jax.selectors.base import Scene
from campal_jax.selectors.vaal import AnnotatedPool, Annotations, ByDiscriminator, Vaal
from campal_jax.types import Images, Indices, Key

# The divergence is a sum over the code, and would drown an adversary that counts only once.
VAAL = Vaal(image_latent=32, adversary_weight=32)


@functools.cache
def _ranker_on(backbone: Backbone) -> Callable[[Any, Images], Any]:
    def rank(weights: tuple[Any, Any], images: Images) -> Any:
        maps: Any = backbone.apply(weights[0], images, False, method="maps")
        return Ranker().apply(weights[1], maps)

    return sharding.pmap_rows(rank)


def ranks(scene: Scene, scanner: Scanner) -> Float[np.ndarray, " N"]:
    """The ranker's r for each of a scanner's images."""
    if not len(scanner.views):
        return np.empty(0)
    rank, weights = _ranker_on(scene.model.backbone), (scene.model.variables, scene.helpers)
    with progress.phase("inference"):
        values = tiling.map_tiles(
            lambda rows: rank(weights, scanner.views.originals(rows)),
            np.arange(len(scanner.views)),
            scanner.batch_size,
        )
    return unless_broken(values, ~np.isfinite(values))


class TaVaal(ByDiscriminator):
    """VAAL, with sigmoid(r) as the condition."""

    requires = ("ranker", "images")

    def __call__(self, key: Key, scene: Scene, k: int) -> Indices:
        """The candidates that look least labeled."""

        def pool(scanner: Scanner, state: int) -> AnnotatedPool:
            r = scipy.special.expit(ranks(scene, scanner))[:, None]
            return AnnotatedPool(scanner.views, Annotations(np.full(len(r), state), r, r[:, :0]))

        labeled, candidates = pool(scene.labeled, 0), pool(scene.candidates, 1)
        return self.least_labeled(key, VAAL, scene, (labeled, candidates), k)
