"""Every config key, with its type and its limits. The values are in the recipes, `configs/*.py`."""

import dataclasses
import math
from typing import Annotated, Any, Literal, NamedTuple

from campal_jax.errors import UserError

# The rate rises and falls in every cycle, and a net needs about this long to settle again.
_LEAST_WARM_STEPS = 200


class Bounds(NamedTuple):
    """The limits of a number, or of each number of a tuple."""

    low: float
    high: float = math.inf


class Options(dict[str, Any]):
    """Keyword arguments for a named piece. They are never changed, and so can be hashed."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


@dataclasses.dataclass(frozen=True)
class Data:
    """Where the images come from."""

    name: str
    path: str
    holdout: Annotated[int, Bounds(0)]
    image_size: Annotated[int, Bounds(0, 4096)]
    imbalance: Annotated[float, Bounds(1)]
    options: Options


@dataclasses.dataclass(frozen=True)
class Budget:
    """How many labels are asked for, and when."""

    initial: Annotated[int, Bounds(1)]
    initial_indices: Annotated[tuple[int, ...], Bounds(0)]
    query: Annotated[int, Bounds(1)]
    growth: Annotated[float, Bounds(1, 10)]
    cycles: Annotated[int, Bounds(1)]
    candidates: Annotated[int, Bounds(0)]

    def query_size(self, cycle: int) -> int:
        """How many labels `cycle` asks for."""
        return round(self.query * self.growth**cycle)


@dataclasses.dataclass(frozen=True)
class Strategy:
    """How the next images are chosen."""

    name: str
    aggregation: str
    options: Options
    cold_start: bool
    random_every: Annotated[int, Bounds(0)]
    near_duplicate: Annotated[float, Bounds(0, 1)]


@dataclasses.dataclass(frozen=True)
class Learner:
    """How the model is trained."""

    name: str
    options: Options
    warm_start: bool
    warm_fraction: Annotated[float, Bounds(0, 1)]

    def warm_steps(self, steps: int) -> int:
        """The length of a warm-started training that from scratch would take `steps`."""
        return max(round(self.warm_fraction * steps), min(steps, _LEAST_WARM_STEPS))


@dataclasses.dataclass(frozen=True)
class Annotator:
    """Who answers in an experiment."""

    name: str
    noise: Annotated[float, Bounds(0, 1)]
    options: Options


@dataclasses.dataclass(frozen=True)
class Augment:
    """The views, and the search for their strengths."""

    # MixUp gives the image itself a share of 1 - s/8, which must stay above 0.
    labeled_strengths: Annotated[tuple[int, ...], Bounds(0, 7)]
    unlabeled_strengths: Annotated[tuple[int, ...], Bounds(0, 7)]
    single_views: Annotated[int, Bounds(0)]
    mixed_views: Annotated[int, Bounds(0)]
    operators: tuple[str, ...]
    ranges: Literal["paper", "wide", "randaugment_5", "randaugment_9", "randaugment_13"]
    search: Literal["campal", "repeats", "randaugment"]
    search_samples: Annotated[int, Bounds(0)]
    js_weight: Annotated[float, Bounds(0)]
    mix_weight: Annotated[float, Bounds(0)]

    def __post_init__(self) -> None:
        wants_views = any(self.labeled_strengths) or any(self.unlabeled_strengths)
        if wants_views and not self.single_views + self.mixed_views:
            raise UserError(
                "augment.single_views and augment.mixed_views are both 0. To turn views off, set "
                "augment.labeled_strengths and augment.unlabeled_strengths to 0."
            )


@dataclasses.dataclass(frozen=True)
class Model:
    """The network."""

    name: str
    options: Options
    widths: Annotated[tuple[int, ...], Bounds(1)]
    weights: str
    finetune: Annotated[int, Bounds(0)]
    resolution: Annotated[int, Bounds(14, 1024)]
    inference_batch_size: Annotated[int, Bounds(0)]


@dataclasses.dataclass(frozen=True)
class Train:
    """One training."""

    steps: Annotated[int, Bounds(0)]
    epochs: Annotated[int, Bounds(0)]
    least_steps: Annotated[int, Bounds(0)]
    probe_fraction: Annotated[float, Bounds(0, 1)]
    batch_size: Annotated[int, Bounds(1)]
    objective: str
    objective_options: Options
    loss: Literal["cross_entropy", "consistency"]
    label_smoothing: Annotated[float, Bounds(0, 1)]
    optimizer: str
    optimizer_options: Options
    learning_rate: Annotated[float, Bounds(0)]
    head_rate: Annotated[float, Bounds(0)]
    schedule: Literal["linear", "step"]
    momentum: Annotated[float, Bounds(0, 1)]
    nesterov: bool
    weight_decay: Annotated[float, Bounds(0)]
    fresh_views: bool
    shift: Annotated[float, Bounds(0, 0.5)]
    reflect: bool
    flip: bool

    def __post_init__(self) -> None:
        if not self.steps and not self.epochs:
            raise UserError("train.steps and train.epochs are both 0. Set one of them.")


@dataclasses.dataclass(frozen=True)
class Settings:
    """A checked config."""

    seed: Annotated[int, Bounds(0, 2**31 - 1)]
    data: Data
    budget: Budget
    strategy: Strategy
    learner: Learner
    annotator: Annotator
    augment: Augment
    model: Model
    train: Train
