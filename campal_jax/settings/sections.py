"""Every config key, with its type, its limits and its quick-start value."""

import dataclasses
import math
from typing import Any, Literal

from campal_jax.errors import UserError


def bounded(default: Any, low: float, high: float = math.inf) -> Any:
    """A number, or a tuple of numbers, that must lie from `low` to `high`."""
    return dataclasses.field(default=default, metadata={"bounds": (low, high)})


@dataclasses.dataclass(frozen=True)
class Data:
    """Where the images come from."""

    name: str = "fashion_sample"
    path: str = ""
    holdout: int = bounded(0, 0)
    image_size: int = bounded(0, 0, 4096)


@dataclasses.dataclass(frozen=True)
class Budget:
    """How many labels are asked for, and when."""

    initial: int = bounded(200, 1)
    query: int = bounded(200, 1)
    growth: float = bounded(1.0, 1, 10)
    cycles: int = bounded(5, 1)
    candidates: int = bounded(1500, 0)

    def query_size(self, cycle: int) -> int:
        """How many labels `cycle` asks for."""
        return round(self.query * self.growth**cycle)


@dataclasses.dataclass(frozen=True)
class Strategy:
    """How the next images are chosen."""

    name: str = "margin"
    aggregation: str = "auto"


@dataclasses.dataclass(frozen=True)
class Augment:
    """The views, and the search for their strengths."""

    # MixUp gives the image itself a share of 1 - s/8, which must stay above 0.
    labeled_strengths: tuple[int, ...] = bounded((1, 2, 3, 4), 0, 7)
    unlabeled_strengths: tuple[int, ...] = bounded((1, 2, 3, 4), 0, 7)
    single_views: int = bounded(10, 0)
    mixed_views: int = bounded(5, 0)
    operators: tuple[str, ...] = (
        *("auto_contrast", "brightness", "color", "contrast", "cutout", "cutout_abs", "equalize"),
        *("identity", "posterize", "rotate", "sharpness", "shear_x", "shear_y", "solarize"),
        *("translate_x", "translate_y"),
    )
    ranges: Literal["paper", "wide", "randaugment_5", "randaugment_9", "randaugment_13"] = "wide"
    search: Literal["campal", "repeats", "randaugment"] = "campal"
    search_samples: int = bounded(96, 0)
    js_weight: float = bounded(1.0, 0)
    mix_weight: float = bounded(1.0, 0)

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

    name: str = "fast_net"
    widths: tuple[int, ...] = bounded((32, 64, 128), 1)
    weights: str = ""
    resolution: int = bounded(224, 14, 1024)
    inference_batch_size: int = bounded(0, 0)


@dataclasses.dataclass(frozen=True)
class Train:
    """One training, from scratch."""

    steps: int = bounded(400, 0)
    epochs: int = bounded(0, 0)
    least_steps: int = bounded(0, 0)
    probe_fraction: float = bounded(0.15, 0, 1)
    batch_size: int = bounded(64, 1)
    loss: Literal["cross_entropy", "consistency"] = "cross_entropy"
    label_smoothing: float = bounded(0.2, 0, 1)
    optimizer: Literal["muon", "sgd"] = "muon"
    learning_rate: float = bounded(0.16, 0)
    head_rate: float = bounded(1.0, 0)
    schedule: Literal["linear", "step"] = "linear"
    momentum: float = bounded(0.9, 0, 1)
    nesterov: bool = True
    weight_decay: float = bounded(2e-3, 0)
    fresh_views: bool = True
    shift: float = bounded(0.04, 0, 0.5)
    reflect: bool = False
    flip: bool = False

    def __post_init__(self) -> None:
        if not self.steps and not self.epochs:
            raise UserError("train.steps and train.epochs are both 0. Set one of them.")


@dataclasses.dataclass(frozen=True)
class Settings:
    """A checked config."""

    seed: int = bounded(0, 0, 2**31 - 1)
    data: Data = Data()
    budget: Budget = Budget()
    strategy: Strategy = Strategy()
    augment: Augment = Augment()
    model: Model = Model()
    train: Train = Train()
