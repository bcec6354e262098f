"""Deep active learning for images in JAX: CAMPAL, and the baselines that it builds on."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Imported on first use, so that `--help` does not wait for JAX.
_HOMES = {
    "UserError": "errors",
    "aggregations": "acquire",
    "badge": "acquire.badge",
    "get_config": "config.recipes",
    "k_center": "acquire.k_center",
    "labeled_strength": "api",
    "load_model": "learn.model_file",
    "make_views": "augment.views",
    "operators": "augment",
    "run": "loop.experiment",
    "scores": "acquire",
    "select": "api",
    "set_distances": "acquire.distances",
    "unlabeled_strength": "api",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from campal_jax.acquire import aggregations as aggregations
    from campal_jax.acquire import scores as scores
    from campal_jax.acquire.badge import badge as badge
    from campal_jax.acquire.distances import set_distances as set_distances
    from campal_jax.acquire.k_center import k_center as k_center
    from campal_jax.api import labeled_strength as labeled_strength
    from campal_jax.api import select as select
    from campal_jax.api import unlabeled_strength as unlabeled_strength
    from campal_jax.augment import operators as operators
    from campal_jax.augment.views import make_views as make_views
    from campal_jax.config.recipes import get_config as get_config
    from campal_jax.errors import UserError as UserError
    from campal_jax.learn.model_file import load_model as load_model
    from campal_jax.loop.experiment import run as run


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = importlib.import_module(f"{__name__}.{_HOMES[name]}")
    return getattr(home, name, None) or importlib.import_module(f"{home.__name__}.{name}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
