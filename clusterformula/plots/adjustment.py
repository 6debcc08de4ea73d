"""What a figure is adjusted for, and the rows under that adjustment."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.errors import ClusterFormulaError
from clusterformula.models.local_fit import LocalFit
from clusterformula.models.responses import exposure_of
from clusterformula.reporting.paper.captions import adjusted_for

Figures = TypeVar("Figures")


class Adjustment(NamedTuple):
    is_adjusted: bool
    text: str | None
    """For an axis. None where there is nothing to adjust for."""


def as_asked(
    estimate: Callable[[bool], Figures], others: list[str], adjusted: bool | None
) -> tuple[Figures, Adjustment]:
    """Call `estimate` with whether to adjust for `others`: by default, wherever it can."""
    if adjusted not in (None, True, False):
        raise ClusterFormulaError(f"adjusted must be True, False or None, not {adjusted!r}.")
    if not others:
        return estimate(bool(adjusted)), Adjustment(False, None)
    if adjusted is None or adjusted:
        try:
            return estimate(True), Adjustment(True, adjusted_for(others))
        except ClusterFormulaError:
            if adjusted:
                raise
    return estimate(False), Adjustment(False, "unadjusted")


class Responses(NamedTuple):
    """Each row as a point, on the scale of the means."""

    heights: Floats
    weights: Floats
    """What a row counts for in an average of the heights."""
    are_residuals: bool


def plain_responses(fitted: LocalFit) -> Responses:
    observations = fitted.design_rows.observations
    exposures = exposure_of(observations, fitted.adapter.link)
    return Responses(observations.response / exposures, observations.weights * exposures, False)


def partial_residuals(fitted: LocalFit, means: Floats) -> Responses:
    """Each row's entry of `means`, moved by as much as the row differs from its own prediction.

    A positive mean is moved by their ratio, so that counts and amounts stay positive.
    """
    observations = fitted.design_rows.observations
    columns = fitted.design_rows.columns
    linear = fitted.coefficients @ columns + observations.offset
    random_effects = fitted.adapter.random_effects
    if random_effects is not None:
        linear = linear + random_effects[fitted.counted]
    predictions = fitted.link.inverse(linear)
    if fitted.mean_range != (0, np.inf):
        return Responses(means + observations.response - predictions, observations.weights, True)
    # What a row would need as its exposure, to expect its prediction at the rate `means`.
    exposures = exposure_of(observations, fitted.link).copy()
    np.divide(predictions, means, out=exposures, where=(means > 0) & (predictions > 0))
    return Responses(observations.response / exposures, observations.weights * exposures, True)
