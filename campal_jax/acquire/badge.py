"""BADGE (Ash et al., 2020): k-means++ seeding on gradient embeddings, over sets of views."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from campal_jax.acquire.distances import Embeddings, check_kind, require_finite
from campal_jax.acquire.seeding import spread_out
from campal_jax.errors import UserError
from campal_jax.runtime import device, keys, sharding
from campal_jax.runtime.arrays import as_count, as_sets
from campal_jax.types import Array, Indices, Key


@sharding.pmap_rows
def _norms_and_sums(_: None, originals: Embeddings) -> tuple[jax.Array, jax.Array]:
    return originals.squared_norms()[:, 0], jnp.sum(jnp.asarray(originals.probabilities)[:, 0], -1)


def badge(
    key: Key,
    features: Float[Array, "N V D"],
    probabilities: Float[Array, "N V K"],
    k: int,
    *,
    kind: str,
) -> Indices:
    """Picks `k` candidates, each in proportion to its set distance to the nearest earlier pick.

    The first pick is the one whose original, view 0, has the largest gradient.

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

    originals = jax.tree.map(lambda x: device.host_view(x)[:, :1], pool)
    norms, sums = originals.map(_norms_and_sums, None, views=2048)
    if (np.abs(sums - 1) > 0.05).any():
        raise UserError("probabilities must add up to 1. If they are logits, apply a softmax.")
    name = "features or probabilities"
    first = int(require_finite(norms, name).argmax())
    return spread_out(keys.generator(key), pool, first, k, kind, name)
