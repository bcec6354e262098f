"""What counts as the same training, for the random control of a method."""

import dataclasses

from campal_jax.settings.sections import Augment, Settings, Strategy


def control_of(settings: Settings) -> Settings:
    """Random selection under the same training. Keys that then have no effect take one value."""
    augment, train = dataclasses.replace(settings.augment, unlabeled_strengths=(0,)), settings.train
    if not any(augment.labeled_strengths):
        augment = Augment(labeled_strengths=(0,), unlabeled_strengths=(0,))
        train = dataclasses.replace(train, loss="cross_entropy")
    return dataclasses.replace(settings, strategy=Strategy("random"), augment=augment, train=train)
