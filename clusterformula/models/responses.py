"""statsmodels' response columns and per-row keywords, read as `Observations`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from statsmodels.genmod.families import links

from clusterformula.arrays import Floats
from clusterformula.models.estimators.family_figures import TRIALS
from clusterformula.models.observations import Observations

EXPOSURE = "exposure"
"""Among the `extras` of a model that has an offset as well."""
Arguments = Mapping[str, Floats]
"""A model's per-row arguments, by keyword and as its constructor takes them."""


def observed(endog: Floats, arguments: Arguments) -> Observations:
    """Rows with one response, and statsmodels' keywords for weights, offset and exposure."""
    observations = Observations.plain(endog[0])
    weights = observations.weights
    for keyword in filter(is_weight, arguments):
        weights = weights * arguments[keyword]
    offset = arguments.get("offset", observations.offset)
    if "exposure" in arguments:
        with np.errstate(divide="ignore", invalid="ignore"):
            offset = offset + np.log(arguments["exposure"])
    counts = arguments.get("freq_weights", observations.counts)
    if (counts % 1 > 0).any():
        # Fractions cannot be numbers of repeats, so these are sampling weights.
        counts = observations.counts
    extras = {EXPOSURE: arguments["exposure"]} if {"offset", "exposure"} <= arguments.keys() else {}
    return replace(observations, weights=weights, counts=counts, offset=offset, extras=extras)


def exposure_of(observations: Observations, link: Any) -> Floats:
    """What each row's mean is per. Under a log link, an offset without an exposure is one."""
    if not isinstance(link, links.Log):
        return np.broadcast_to(1.0, len(observations))
    if EXPOSURE in observations.extras:
        return observations.extras[EXPOSURE]
    return np.exp(observations.offset)


def has_exposure(keywords: Iterable[str], link: Any) -> bool:
    """Whether a model with these per-row arguments estimates rates."""
    return isinstance(link, links.Log) and not {"offset", "exposure"}.isdisjoint(keywords)


def is_weight(keyword: str) -> bool:
    return keyword.endswith("weights")


def first_level(names: list[str]) -> str | None:
    """The first of a response's columns, if they are the levels of one factor."""
    factors = {name.partition("[")[0] for name in names}
    is_categorical = len(names) > 1 and len(factors) == 1 and names[0].endswith("]")
    return names[0] if is_categorical else None


def with_trials(observations: Observations, endog: Floats) -> Observations:
    """Of several columns, the first counts successes, and the others failures."""
    if len(endog) == 1:
        return observations
    trials = endog.sum(axis=0)
    shares = endog[0] / np.where(trials == 0, 1.0, trials)
    return replace(
        observations,
        response=shares,
        weights=observations.weights * trials,
        extras={**observations.extras, TRIALS: trials},
    )
