"""Deep active learning for images in JAX: CAMPAL, and the methods that it is compared with."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

# Imported on first use, so that `--help` does not wait for JAX.
_MODULES = {
    "Backbone": "models.backbone",
    "Claim": "config.sweeps",
    "Learner": "learners.base",
    "Objective": "training.objective",
    "Project": "labeling.project",
    "Scene": "selectors.base",
    "Selector": "selectors.base",
    "Sweep": "config.sweeps",
    "UserError": "errors",
    "aggregations": "acquire",
    "badge": "acquire.badge",
    "estimate_cost": "experiments.run",
    "export_model": "models.portable",
    "get_config": "config.recipes",
    "k_center": "acquire.k_center",
    "labeled_strength": "api",
    "load_model": "models.model_file",
    "make_views": "augment.views",
    "operators": "augment",
    "predict_files": "labeling.predictions",
    "run": "experiments.run",
    "save_model": "models.model_file",
    "scores": "acquire",
    "select": "api",
    "set_distances": "acquire.distances",
    "sweep": "experiments.sweep",
    "unlabeled_strength": "api",
    "write_report": "experiments.report.study_page",
}
__all__ = list(_MODULES)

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
    from campal_jax.config.sweeps import Claim as Claim
    from campal_jax.config.sweeps import Sweep as Sweep
    from campal_jax.errors import UserError as UserError
    from campal_jax.experiments.report.study_page import write_report as write_report
    from campal_jax.experiments.run import estimate_cost as estimate_cost
    from campal_jax.experiments.run import run as run
    from campal_jax.experiments.sweep import sweep as sweep
    from campal_jax.labeling.predictions import predict_files as predict_files
    from campal_jax.labeling.project import Project as Project
    from campal_jax.learners.base import Learner as Learner
    from campal_jax.models.backbone import Backbone as Backbone
    from campal_jax.models.model_file import load_model as load_model
    from campal_jax.models.model_file import save_model as save_model
    from campal_jax.models.portable import export_model as export_model
    from campal_jax.selectors.base import Scene as Scene
    from campal_jax.selectors.base import Selector as Selector
    from campal_jax.training.objective import Objective as Objective


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_MODULES[name]}")
    return getattr(module, name, None) or importlib.import_module(f"{module.__name__}.{name}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
