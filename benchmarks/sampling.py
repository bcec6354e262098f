"""How well Eq. 1 on a sample of the candidates agrees with the full sum."""

import numpy as np

from benchmarks.inputs import Inputs
from benchmarks.measure import isolated, table

CANDIDATES = 2000


def _terms() -> np.ndarray:
    """Each candidate's term of Eq. 1 at strengths 1 to 4, under a quick-start model."""
    import jax

    from campal_jax.augment.search import least_entropy
    from campal_jax.augment.views import Augmenter, PoolViews
    from campal_jax.config.recipes import recipe
    from campal_jax.data.loading import load_dataset
    from campal_jax.data.pool import Pool
    from campal_jax.methods import build_learner
    from campal_jax.models.scan import Scanner

    dataset, key = load_dataset(recipe().data), jax.random.key(0)
    settings = recipe(changes={"augment.labeled_strengths": 1})
    pool = Pool(dataset.x_train).reveal(np.arange(600), dataset.y_train[:600])
    model = build_learner(settings, 10).fit(key, pool, {}).model
    views = PoolViews(key, Augmenter.from_settings(settings.augment), pool.images, pool.unlabeled)
    return Scanner(model, views).across_views(
        lambda outputs, _: least_entropy(outputs.logits), np.arange(CANDIDATES), (1, 2, 3, 4)
    )


def sampling(_: Inputs) -> None:
    """1,000 random samples of 2,000 Fashion-MNIST candidates, at each sample size."""
    terms, rng = isolated(_terms), np.random.default_rng(0)
    full = terms.mean(0)
    print(f"\nThe full means at strengths 1 to 4: {full.round(3)}")

    def row(size: int) -> list[object]:
        samples = (rng.choice(terms, size, replace=False) for _ in range(1000))
        choices = np.array([sample.mean(0).argmax() for sample in samples])
        shortfall = 1 - full[choices].mean() / full.max()
        return [size, f"{np.mean(choices == full.argmax()):.1%}", f"{shortfall:.2%}"]

    table(["Sample", "Same strength", "Mean shortfall of the objective"], map(row, (96, 512)))
