"""Which learner a config means, and the random control that has the same one."""

import dataclasses

from campal_jax.config.recipes import recipe
from campal_jax.config.schema import Settings

# The methods whose papers change the training too. All others are supervised.
PAPER_LEARNERS = {"bald": "dropout", "lada": "lada", "bgadl": "bgadl", "ta_vaal": "ta_vaal"}


def learner_name(settings: Settings) -> str:
    """`learner.name`, or for "auto" the learner that the strategy's paper trains with."""
    name = settings.learner.name
    return PAPER_LEARNERS.get(settings.strategy.name, "supervised") if name == "auto" else name


def control_of(settings: Settings) -> Settings:
    """Random selection with the same learner. Keys that then have no effect take one value."""
    name, augment, train = learner_name(settings), settings.augment, settings.train
    if ":" not in name:  # A user's learner may read any key.
        if not any(augment.labeled_strengths):
            augment = dataclasses.replace(recipe().augment, labeled_strengths=(0,))
            train = dataclasses.replace(train, loss="cross_entropy")
        augment = dataclasses.replace(augment, unlabeled_strengths=(0,))
    return dataclasses.replace(
        settings,
        strategy=dataclasses.replace(recipe().strategy, name="random"),
        learner=dataclasses.replace(
            settings.learner, name="auto" if name == "supervised" else name
        ),
        augment=augment,
        train=train,
    )


def training_of(settings: Settings) -> Settings:
    """What decides a training on given labels: the control, whatever the steps of its budget."""
    return dataclasses.replace(control_of(settings), budget=recipe().budget)
