"""The benchmarks' inputs: real images, and their embeddings under a briefly trained net."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import isolated

CENTERS, VIEWS, FEATURES, PICKS = 2000, 16, 512, 100
_TINY = {"budget.initial": 8, "budget.query": 4, "budget.cycles": 2, "budget.candidates": 16}
_TINY |= {"model.name": "fast_net", "model.widths": 8, "train.steps": 2, "train.batch_size": 8}
_TINY |= {"augment.operators": "cutout", "augment.search_samples": 4}


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Where the images come from, where derived arrays are kept, and the device."""

    cifar10: str
    cifar100: str
    svhn: str
    fashion_mnist: str
    photos: Path | None
    cache: Path
    on_gpu: bool
    pool_sizes: tuple[int, ...]
    baseline: Path | None  # Another checkout.
    tiny: bool  # A rehearsal, whose figures mean nothing.

    def size[T](self, *, cpu: T, gpu: T, tiny: T) -> T:
        """The one that applies."""
        return tiny if self.tiny else gpu if self.on_gpu else cpu

    def at_once(self, most: int) -> int:
        """How many contenders may warm up side by side: `most`, but on a CPU one."""
        return self.size(cpu=1, gpu=most, tiny=2)

    def first_if_tiny[T](self, cases: Iterable[T]) -> list[T]:
        """The cases of a table, of which a rehearsal needs one."""
        return list(cases)[: 1 if self.tiny else None]

    def changes(self) -> dict[str, Any]:
        """Points a recipe at CIFAR-10, and shrinks it for a rehearsal."""
        return {"data.path": self.cifar10} | (_TINY if self.tiny else {})

    def images(self, count: int, side: int) -> Path:
        """A file with the first `count` training images, repeated if too few, scaled to `side`."""
        path = self.cache / f"images_{count}_{side}.npy"
        if not path.exists():
            isolated(_save_images, self.cifar10, count, side, path)
        return path

    def embeddings(self, count: int, views: int) -> Path:
        """A file with `centers`, `features`, `p10` and `p100`, each `[N, views, ...]`."""
        path = self.cache / f"embeddings_{count}_{views}.npz"
        if not path.exists():
            isolated(_save_embeddings, self.cifar10, count, views, path, self.tiny)
        return path


def describe_device() -> tuple[bool, str]:
    """Whether JAX has an accelerator, and which."""
    import jax

    return (
        jax.default_backend() != "cpu",
        f"JAX {jax.__version__} on {jax.devices()[0].device_kind}",
    )


def load_embeddings(source: Path | int, *names: str) -> list[np.ndarray]:
    """The named arrays of an embeddings file or, given a pool size, pure noise in their shapes."""
    if isinstance(source, Path):
        with np.load(source) as file:
            return [file[name] for name in names]
    rng = np.random.default_rng(0)

    def noise(name: str) -> np.ndarray:
        if name in ("centers", "features"):
            count = min(CENTERS, source) if name == "centers" else source
            return rng.standard_normal((count, VIEWS, FEATURES), np.float32)
        weights = rng.standard_exponential((source, VIEWS, int(name[1:])), np.float32)
        return np.divide(weights, weights.sum(-1, keepdims=True), out=weights)

    return [noise(name) for name in names]


def _save_images(cifar10: str, count: int, side: int, path: Path) -> None:
    from PIL import Image

    from campal_jax.config.recipes import recipe
    from campal_jax.data.loading import load_dataset

    images = load_dataset(
        recipe(changes={"data.name": "cifar10", "data.path": cifar10}).data
    ).x_train
    images = np.resize(images, (count, *images.shape[1:]))
    np.save(path, [np.asarray(Image.fromarray(x).resize((side, side))) for x in images])


def _save_embeddings(cifar10: str, count: int, views: int, path: Path, tiny: bool) -> None:
    import jax
    from scipy.special import softmax

    from campal_jax.augment.views import Augmenter, PoolViews
    from campal_jax.config.recipes import recipe
    from campal_jax.data.loading import load_dataset
    from campal_jax.data.pool import Pool
    from campal_jax.methods import build_learner
    from campal_jax.models.scan import Scanner

    dataset, key = (
        load_dataset(recipe(changes={"data.name": "cifar10", "data.path": cifar10}).data),
        jax.random.key(0),
    )
    changes = {"model.widths": (16, 32, 64, FEATURES), "augment.labeled_strengths": 1}
    changes |= {"train.optimizer": "sgd", "train.steps": 250}
    learner = build_learner(recipe(changes=changes | (_TINY if tiny else {})), 10)
    labels = dataset.y_test[:CENTERS]
    pool = Pool(dataset.x_test).reveal(np.arange(len(labels)), labels)
    model = learner.fit(key, pool, {}).model

    def embed(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = np.arange(len(images))
        scanner = Scanner(model, PoolViews(key, Augmenter(), images, rows))
        outputs = scanner.across_views(lambda x, _: x, rows, (2 if views > 1 else 0,))
        return outputs.logits[:, 0], outputs.features[:, 0]

    logits, features = embed(dataset.x_train[:count])
    assert len(features) == count, f"The pool of {count:,} needs as many training images."
    # CIFAR-10 has no hundred classes, so 100 of its images stand in as their prototypes.
    prototypes = features[:100, 0] - features[:100, 0].mean(0)
    likeness = features @ prototypes.T - features[:, 0].mean(0) @ prototypes.T
    np.savez(
        path,
        centers=embed(dataset.x_test[:CENTERS])[1],
        features=features,
        p10=softmax(logits, axis=-1),
        p100=softmax(likeness * 3 / likeness.std(), axis=-1),
    )
