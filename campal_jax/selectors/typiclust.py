"""TypiClust (Hacohen et al., 2022): query the most typical image of each uncovered cluster."""

import dataclasses
import math

import numpy as np

from campal_jax.acquire.clusters import Points, k_means, most_typical_first
from campal_jax.data.pool import Pool
from campal_jax.runtime import keys, progress
from campal_jax.selectors.base import Query, Scene, WithoutViews, check_positive
from campal_jax.training.contrastive import BATCH_SIZE, self_supervised
from campal_jax.training.fit import Fit
from campal_jax.types import Indices, Key

MOST_CLUSTERS = 500
# A cluster of this size or less is too small to say what is typical, and so comes last.
SMALL = 5


def typiclust(key: Key, features: Points, num_labeled: int, k: int) -> Indices:
    """`k` rows of the unit-norm `features` that follow the `num_labeled` labeled ones."""
    rng = keys.generator(key)
    clusters = k_means(rng, features, min(num_labeled + k, MOST_CLUSTERS))
    sizes = np.bincount(clusters)
    covered = np.bincount(clusters[:num_labeled], minlength=len(sizes))
    clusters, features = clusters[num_labeled:], features[num_labeled:]
    # How many labels an image's cluster will have when its turn comes.
    turns = covered[clusters]
    for cluster in np.unique(clusters):
        members = np.flatnonzero(clusters == cluster)
        turns[members[most_typical_first(rng, features[members])]] += np.arange(len(members))
    return np.lexsort((-sizes[clusters], turns, sizes[clusters] <= SMALL))[:k]


@dataclasses.dataclass(eq=False)
class TypiClust(WithoutViews):
    """Clusters self-supervised features, or those of a pretrained backbone or a user's model.

    SimCLR sees `effort` times as many views as the classifier did.
    """

    effort: float = 4.0

    needs_logits = False

    def __post_init__(self) -> None:
        check_positive(effort=self.effort)

    def select(self, key: Key, pool: Pool, fit: Fit, k: int) -> Query:
        """A classifier's own features would gather each class, and hide what is typical in it."""
        backbone, train = fit.model.backbone, fit.train
        if not backbone.is_pretrained:
            steps = math.ceil(self.effort * train.steps * train.batch_size / (2 * BATCH_SIZE))
            train = dataclasses.replace(train, steps=steps)
            with progress.phase("helper_training"):
                own = keys.derive(key, "simclr")
                model = self_supervised(own, backbone, pool, fit.augment, train)
            fit = fit._replace(model=model)
        return super().select(key, pool, fit, k)

    def __call__(self, key: Key, scene: Scene, k: int) -> Indices:
        """Takes the clusters with the fewest labels first, and of those the largest."""
        features = scene.unit_features()
        with progress.phase("selection"):
            return typiclust(key, features, len(scene.labeled.views), k)
