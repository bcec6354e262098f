"""Names for the arms of a panel that say how each differs from the others."""

import collections
from typing import Any

from campal_jax.config.controls import learner_name
from campal_jax.config.parsing import changed, values_of
from campal_jax.config.schema import Options, Settings
from campal_jax.config.sweeps import SEARCHED
from campal_jax.experiments.report.study import Arm

_TITLES = {
    "least_confidence": "Least Confidence",
    "coreset": "Core-set",
    "core_gcn": "CoreGCN",
    "ta_vaal": "TA-VAAL",
    "typiclust": "TypiClust",
    **{name: name.title() for name in ("random", "entropy", "margin", "coverage", "herding")},
    **{name: name.upper() for name in ("badge", "bald", "cal", "lada", "bgadl", "sraal")},
}
_IN_THE_METHOD = (
    "strategy.name",
    "strategy.aggregation",
    "strategy.options",
    "learner.",
    "augment.labeled_strengths",
    "augment.unlabeled_strengths",
)


def strategy_title(settings: Settings) -> str:
    """The strategy as papers write it."""
    return _TITLES.get(settings.strategy.name, settings.strategy.name)


def method_name(settings: Settings) -> str:
    """The strategy, the pools that have views (LA labeled, UA unlabeled), and the aggregation."""
    augment, learner = settings.augment, settings.learner
    name = strategy_title(settings) + _bracketed(settings.strategy.options)
    for pool, strengths in (("LA", augment.labeled_strengths), ("UA", augment.unlabeled_strengths)):
        if any(strengths):
            name += f" + {pool}" + ("" if strengths == SEARCHED else f" {as_typed(strengths)}")
        if pool == "LA" and len(set(strengths)) > 1 and augment.search == "repeats":
            name += " by repeats"
    if (aggregation := settings.strategy.aggregation) != "auto":
        name += f" ({aggregation.upper()})"
    if learner.options or not has_usual_learner(settings):
        name += f", learner {learner.name}{_bracketed(learner.options)}"
    return name


def _bracketed(options: Options) -> str:
    return f"({as_typed(options)})" if options else ""


def has_usual_learner(settings: Settings) -> bool:
    """Whether it trains as the strategy's paper does."""
    return learner_name(settings) == learner_name(changed(settings, {"learner.name": "auto"}))


def as_typed(value: Any) -> str:
    """A config value as on the command line."""
    if isinstance(value, Options):
        return ", ".join(f"{name}={as_typed(x)}" for name, x in sorted(value.items()))
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def name_arms(arms: list[Arm]) -> dict[str, Any]:
    """Names each arm by its method and its unusual values. Returns the usual ones."""
    values = [_other_values(arm.settings) for arm in arms]
    counts: dict[str, collections.Counter] = collections.defaultdict(collections.Counter)
    for own in values:
        for key, value in own.items():
            counts[key][value] += 1
    usual = {key: counter.most_common(1)[0][0] for key, counter in counts.items()}
    # With no clear majority, a name that left the value out would mislead.
    varied = {k for k, c in counts.items() if 2 * c[usual[k]] <= c.total()}
    taken: collections.Counter[str] = collections.Counter()
    for arm, own in zip(arms, values, strict=True):
        unusual = [
            _described(key, value)
            for key, value in own.items()
            if value not in ("", (), {})
            and (value != usual[key] or key in varied or "options" in key)
        ]
        name = ", ".join([method_name(arm.settings), *unusual])
        if arm.given_name:
            name = f"{arm.given_name}: {name}"
        taken[name] += 1
        arm.name = name if taken[name] == 1 else f"{name} #{taken[name]}"
    return {key: value for key, value in usual.items() if key not in varied}


def _described(key: str, value: Any) -> str:
    section, _, name = key.partition(".")
    if isinstance(value, Options):
        return f"{section if name == 'options' else name.partition('_')[0]}{_bracketed(value)}"
    text = as_typed(value)
    return f"{section if name == 'name' else name}={text if len(text) <= 40 else text[:37] + '...'}"


def _other_values(settings: Settings) -> dict[str, Any]:
    augment = settings.augment
    ignored = ("seed", "data.name", "data.path", "data.image_size", *_IN_THE_METHOD)
    has_views = any(augment.labeled_strengths + augment.unlabeled_strengths)
    return {
        key: value
        for key, value in values_of(settings).items()
        if not key.startswith(ignored if has_views else (*ignored, "augment.", "train.loss"))
    }
