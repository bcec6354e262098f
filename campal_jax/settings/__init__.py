"""A config in checked, typed and hashable form, which is what the rest of the package reads."""

from campal_jax.settings.controls import control_of
from campal_jax.settings.parsing import changed, differences, flatten, values_of
from campal_jax.settings.sections import Augment, Budget, Data, Model, Settings, Strategy, Train

__all__ = [
    "Augment",
    "Budget",
    "Data",
    "Model",
    "Settings",
    "Strategy",
    "Train",
    "changed",
    "control_of",
    "differences",
    "flatten",
    "values_of",
]
