"""The benchmarks' inputs: real images, and their embeddings under a briefly trained net."""

import dataclasses
from pathlib import Path

import numpy as np

from benchmarks.measure import isolated

CENTERS, VIEWS, FEATURES, PICKS = 2000, 16, 512, 100


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Where CIFAR-10 and the photos come from, where derived arrays are kept, and the device."""

    cifar10: str
    cache: Path
    on_gpu: bool
    pool_sizes: tuple[int, ...]
    photos: Path | None

    def images(self, count: int, side: int) -> Path:
        """A file with the first `count` training images, scaled to `side`."""
        path = self.cache / f"images_{count}_{side}.npy"
        if not path.exists():
            isolated(_save_images, self.cifar10, count, side, path)
        return path

    def embeddings(self, count: int, views: int) -> Path:
        """A file with `centers`, `features`, `p10` and `p100`, each `[N, views, ...]`."""
        path = self.cache / f"embeddings_{count}_{views}.npz"
        if not path.exists():
            isolated(_save_embeddings, self.cifar10, count, views, path)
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
            count = CENTERS if name == "centers" else source
            return rng.standard_normal((count, VIEWS, FEATURES), np.float32)
        weights = rng.standard_exponential((source, VIEWS, int(name[1:])), np.float32)
        return np.divide(weights, weights.sum(-1, keepdims=True), out=weights)

    return [noise(name) for name in names]


def _save_images(cifar10: str, count: int, side: int, path: Path) -> None:
    from PIL import Image

    from campal_jax import data
    from campal_jax.config.recipes import recipe

    images = data.load_dataset(
        recipe(changes={"data.name": "cifar10", "data.path": cifar10}).data
    ).x_train[:count]
    np.save(path, [np.asarray(Image.fromarray(x).resize((side, side))) for x in images])


def _save_embeddings(cifar10: str, count: int, views: int, path: Path) -> None:
    import jax
    from scipy.special import softmax

    from campal_jax import data
    from campal_jax.augment.views import Augmenter, PoolViews
    from campal_jax.config.recipes import recipe
    from campal_jax.data.pool import Pool
    from campal_jax.methods import build_learner
    from campal_jax.models.scan import Scanner

    dataset, key = (
        data.load_dataset(recipe(changes={"data.name": "cifar10", "data.path": cifar10}).data),
        jax.random.key(0),
    )
    changes = {"model.widths": (16, 32, 64, FEATURES), "augment.labeled_strengths": 1}
    changes |= {"train.optimizer": "sgd", "train.steps": 250}
    learner = build_learner(recipe(changes=changes), 10)
    pool = Pool(dataset.x_test).reveal(np.arange(CENTERS), dataset.y_test[:CENTERS])
    model = learner.fit(key, pool, {}).model

    def embed(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = np.arange(len(images))
        scanner = Scanner(model, PoolViews(key, Augmenter(), images, rows))
        outputs = scanner.across_views(lambda x, _: x, rows, (2 if views > 1 else 0,))
        return outputs.logits[:, 0], outputs.features[:, 0]

    logits, features = embed(dataset.x_train[:count])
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
