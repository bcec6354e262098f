"""BADGE (Ash et al., 2020): k-means++ seeding on gradient embeddings, over sets of views."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from campal_jax.acquire import dense
from campal_jax.acquire.distances import Embeddings, check_kind, require_finite
from campal_jax.acquire.seeding import race_lengths, speeds, spread_out
from campal_jax.errors import UserError
from campal_jax.runtime import device, keys, sharding
from campal_jax.runtime.arrays import as_count, as_sets
from campal_jax.runtime.data_parallel import all_gather
from campal_jax.types import Array, Key

_NAME = "features or probabilities"


def badge(
    key: Key,
    features: Float[Array, "N V D"],
    probabilities: Float[Array, "N V K"],
    k: int,
    *,
    kind: str,
) -> dense.Picks:
    """Picks `k` candidates, each in proportion to its set distance to the nearest earlier pick.

    The first pick is the one whose original, view 0, has the largest gradient. Works under `jit`
    too, with the same picks.

    >>> p = [[[1.0, 0.0]], [[0.6, 0.4]]]
    >>> badge(jax.random.key(0), np.ones((2, 1, 3)), p, 2, kind="chamfer")
    array([1, 0])
    """
    features, probabilities = as_sets(features, "features"), as_sets(probabilities, "probabilities")
    if features.shape[:2] != probabilities.shape[:2]:
        raise UserError(
            f"features {list(features.shape)} and probabilities {list(probabilities.shape)} "
            "must have the same samples and views."
        )
    pool = Embeddings(features, probabilities)
    check_kind(kind)
    k = min(as_count(k, "k"), len(features))
    if not k:
        return np.empty(0, int)

    salt = keys.salt(key)
    if dense.suits((pool, salt), pool.nbytes):
        picks, (norm, excess) = dense.select(_densely, pool, salt, k, kind)
        _check(norm, excess)
        return picks
    originals = jax.tree.map(lambda x: device.host_view(x)[:, :1], pool)
    norms, excess = originals.map(_measure_rows, None, views=2048)
    _check(norms, excess)
    return spread_out(salt, pool, int(norms.argmax()), k, kind, _NAME)


def _measure(pool: Embeddings) -> tuple[jax.Array, jax.Array]:
    """The originals' squared gradient norms, and how far their probabilities' sums are from 1."""
    return pool.squared_norms()[:, 0], jnp.abs(jnp.asarray(pool.probabilities)[:, 0].sum(-1) - 1)


_measure_rows = sharding.pmap_rows(lambda _, pool: _measure(pool))


def _check(norms: np.ndarray, excess: np.ndarray) -> None:
    if not device.is_traced(excess) and (excess > 0.05).any():
        raise UserError("probabilities must add up to 1. If they are logits, apply a softmax.")
    require_finite(norms, _NAME)


def _densely(
    pool: Embeddings, is_real: jax.Array, salt: Array, k: int, kind: str
) -> tuple[jax.Array, list[jax.Array]]:
    norms, excess = map(all_gather, _measure(pool))

    def priorities(gaps: jax.Array, turn: jax.Array) -> jax.Array:
        lengths = race_lengths(jnp.asarray(salt), turn, len(gaps))
        return jnp.where(turn, speeds(gaps) / lengths, norms)

    gaps = jnp.full(len(is_real), jnp.inf)
    picks = dense.greedy(priorities, dense.distances_within(pool, kind), gaps, is_real, k)
    return picks, [dense.largest_norm(pool), excess.max()]
