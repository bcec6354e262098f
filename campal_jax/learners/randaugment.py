"""RandAugment (Cubuk et al., 2020), tuned each cycle: the rival to both searches in Table 6."""

import dataclasses

import numpy as np
import scipy

from campal_jax.augment.policy import MAGNITUDES, randaugment
from campal_jax.augment.search import Search
from campal_jax.augment.views import Augmenter, PoolViews
from campal_jax.config import parsing, schema
from campal_jax.data.pool import Pool
from campal_jax.models.scan import Scanner
from campal_jax.runtime import keys, progress
from campal_jax.training.batches import Examples
from campal_jax.training.trainer import Trainer
from campal_jax.types import Indices, Key

DEPTHS = (1, 2, 3)


def tune(
    key: Key, augment: schema.Augment, trainer: Trainer, pool: Pool
) -> tuple[schema.Augment, Search]:
    """The one policy for both pools whose short training does best on a fifth of the labels.

    A depth's objective is its least held-out cross-entropy over the magnitudes. A pool with a
    single configured strength keeps it.
    """
    order = keys.generator(key).permutation(len(pool.labeled))
    held = order[: max(len(order) // 5, 1)]
    taught = order[len(held) :] if len(order) > 1 else order

    def views(policy: schema.Augment, rows: Indices) -> PoolViews:
        augmenter = Augmenter.from_settings(policy)
        return PoolViews(keys.derive(key, "views"), augmenter, pool.images, pool.labeled[rows])

    def held_out_loss(depth: int, magnitude: int) -> float:
        policy = _at(augment, magnitude)
        examples = Examples(views(policy, taught), pool.labels[taught], depth, pool.images)
        with progress.phase("probe"):
            probe = trainer.fit(keys.derive(key, "probe"), examples, trainer.config.probe_fraction)
        logits = Scanner(probe.model, views(policy, held)).originals().logits
        return float(
            -scipy.special.log_softmax(logits, -1)[np.arange(len(held)), pool.labels[held]].mean()
        )

    fixed = set(augment.labeled_strengths) - {0} if _is_fixed(augment.labeled_strengths) else ()
    losses = {(n, m): held_out_loss(n, m) for n in fixed or DEPTHS for m in MAGNITUDES}
    depth, magnitude = min(losses, key=losses.__getitem__)
    labeled, unlabeled = (
        strengths[0] if _is_fixed(strengths) else depth
        for strengths in (augment.labeled_strengths, augment.unlabeled_strengths)
    )
    tuned = dataclasses.replace(
        _at(augment, magnitude), labeled_strengths=(labeled,), unlabeled_strengths=(unlabeled,)
    )
    return tuned, Search(labeled, {n: min(losses[n, m] for m in MAGNITUDES) for n, _ in losses})


def _is_fixed(strengths: tuple[int, ...]) -> bool:
    return len(set(strengths)) == 1


def _at(augment: schema.Augment, magnitude: int) -> schema.Augment:
    """RandAugment has no MixUp, so all views are single ones."""
    changes = {
        "operators": sorted(randaugment(magnitude)),
        "ranges": f"randaugment_{magnitude}",
        "single_views": augment.single_views + augment.mixed_views,
        "mixed_views": 0,
    }
    return parsing.changed(augment, changes)
