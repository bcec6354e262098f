"""What a selector is, what it may look at, and the second half of Algorithm 1."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from campal_jax.acquire.clusters import unit_norm
from campal_jax.augment.search import NO_VIEWS, Search, search_unlabeled
from campal_jax.augment.views import Augmenter, PoolViews
from campal_jax.config import schema
from campal_jax.data.pool import Pool
from campal_jax.errors import UserError
from campal_jax.models.classifier import Classifier
from campal_jax.models.scan import Scanner
from campal_jax.runtime import keys, progress
from campal_jax.training.fit import Fit, State
from campal_jax.types import Images, Indices, Key, Outputs, Predict


class Query(NamedTuple):
    """The pool indices of the images to label next, best first, and how they were chosen."""

    indices: Indices
    state: State
    search: Search = NO_VIEWS  # The unlabeled strength.
    views: PoolViews | None = None  # Those of the candidates.
    num_random: int = 0  # This many of the last indices are a uniform draw.


class Scene(NamedTuple):
    """What a selector may look at: the model on the views of both pools, at one strength."""

    candidates: Scanner
    labeled: Scanner
    strength: int
    labels: Indices | None
    train: schema.Train
    helpers: Any

    @property
    def indices(self) -> Indices:
        """Each candidate's index in the pool, which in a run is the training set."""
        return self.candidates.views.members

    @property
    def labeled_indices(self) -> Indices:
        """Those of the labeled images, in the order of `labels`."""
        return self.labeled.views.members

    @property
    def model(self) -> Classifier:
        """The trained model with its weights. Under `campal_jax.select` there is none."""
        assert isinstance(self.candidates.predict, Classifier)
        return self.candidates.predict

    def helper_steps(self, batch_size: int = 128, published: float = math.inf) -> int:
        """The steps in which a helper net sees as many images as the classifier did.

        It never takes more than the `published` number.
        """
        return int(min(math.ceil(self.train.steps * self.train.batch_size / batch_size), published))

    def unit_features(self) -> np.ndarray:
        """The features of the labeled images and then the candidates, scaled to length 1."""
        scanners = filter(lambda scanner: len(scanner.views), (self.labeled, self.candidates))
        return unit_norm(np.concatenate([scanner.features() for scanner in scanners]))

    def collect(
        self,
        scanner: Scanner,
        reduce: Callable[[Outputs], Any],
        *,
        rows: Indices | None = None,
        on_device: bool = False,
    ) -> Any:
        """Classifies all views of a pool, and returns `reduce` of the outputs `[N, V, ...]`.

        `rows` and `on_device` are as in `Scanner.originals`.
        """
        rows = np.arange(len(scanner.views)) if rows is None else rows
        with progress.phase("inference"):
            return scanner.across_views(
                lambda x, _: reduce(_only_strength(x)), rows, (self.strength,), on_device
            )


@jax.jit
def _only_strength(outputs: Outputs) -> Outputs:
    return Outputs(outputs.logits[:, 0], outputs.features[:, 0])


class Selector:
    """Chooses among candidates. A subclass gives `__call__`, or `choose` if it keeps a state."""

    aggregation: str  # Set from the config.

    aggregations: ClassVar[tuple[str, ...]] = ()  # Those that it takes, the default first.
    takes_views: ClassVar[bool] = True
    needs_logits: ClassVar[bool] = True  # False if features alone let it choose, in a cold start.
    requires: ClassVar[tuple[str, ...]] = ()  # What it cannot do without: see `methods.py`.

    def select(self, key: Key, pool: Pool, fit: Fit, k: int) -> Query:
        """Chooses the unlabeled strength by Eq. 1, and `k` unlabeled images from views of it."""
        key, candidates = keys.derive(key, "select"), pool.unlabeled
        pools = (pool.images, pool.labeled), (pool.images, candidates)
        scanners, search = self.search_strength(key, fit.augment, fit.model, *pools)
        scene = Scene(*scanners, search.strength, pool.labels, fit.train, fit.helpers)
        rows, state = self.choose(keys.derive(key, "select"), scene, k, fit.state)
        rows = checked_picks(rows, np.arange(len(candidates)), k, self)
        return Query(candidates[rows], state, search, scene.candidates.views)

    def choose(self, key: Key, scene: Scene, k: int, state: State) -> tuple[Indices, State]:
        """The rows of the chosen candidates, and the state for the next cycle."""
        return self(key, scene, k), state

    def __call__(self, key: Key, scene: Scene, k: int) -> Indices:
        """The rows of the `k` chosen candidates, best first."""
        raise NotImplementedError

    def search_strength(
        self,
        key: Key,
        augment: schema.Augment,
        model: Predict,
        labeled: tuple[Images, Indices],
        unlabeled: tuple[Images, Indices],
    ) -> tuple[tuple[Scanner, Scanner], Search]:
        """The model on the candidates and on the labeled images, and the result of Eq. 1."""
        augmenter = Augmenter.from_settings(augment)
        candidates, known = (
            Scanner(model, PoolViews(keys.derive(key, name), augmenter, *members))
            for name, members in (("unlabeled", unlabeled), ("labeled", labeled))
        )
        if not self.takes_views:
            return (candidates, known), NO_VIEWS
        with progress.phase("unlabeled_search"):
            search = search_unlabeled(keys.derive(key, "search"), candidates, augment)
        return (candidates, known), search


class Random(Selector):
    """The control. It looks at no image, so it takes any aggregation and ignores it."""

    takes_views = needs_logits = False

    def select(self, key: Key, pool: Pool, fit: Fit, k: int) -> Query:
        """A query that is random as a whole."""
        return super().select(key, pool, fit, k)._replace(num_random=k)

    def __call__(self, key: Key, scene: Scene, k: int) -> Indices:
        """Draws without replacement."""
        return keys.generator(key).choice(len(scene.candidates.views), k, replace=False)


class WithoutViews(Selector):
    """A method that scores the originals alone, and so has no aggregation."""

    aggregations = ("auto",)
    takes_views = False


def check_positive(**options: object) -> None:
    """Refuses a selector's options unless they are finite numbers above 0."""
    for name, value in options.items():
        if not (isinstance(value, int | float) and 0 < value < math.inf):
            raise UserError(f"strategy.options: {name} must be a number above 0, not {value!r}.")


def checked_picks(picks: Any, offered: Indices, k: int, chooser: object) -> Indices:
    """`picks` as an array, unless they are anything but `k` distinct ones of `offered`."""
    rows = np.asarray(picks)
    if rows.dtype.kind not in "iu" or rows.shape != (k,):
        fault = f"{rows.dtype} values shaped {list(rows.shape)}"
    elif len(strays := rows[~np.isin(rows, offered)]):
        fault = f"{strays[0]}, which is none of them"
    elif len(np.unique(rows)) < k:
        fault = "a row more than once"
    else:
        return rows.astype(int)
    raise UserError(
        f"{type(chooser).__name__} must return {k} distinct rows of the {len(offered):,} "
        f"candidates, as whole numbers, but returned {fault}."
    )
