"""Generalized linear models."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from statsmodels.genmod import families

from clusterformula.arrays import Floats
from clusterformula.chunks import Chunks
from clusterformula.models.estimators.base import (
    Linearised,
    MeanEstimator,
    Result,
    Solution,
    Solved,
    TrainingFit,
)
from clusterformula.models.estimators.family_figures import FamilyFigures, ScaleOption
from clusterformula.models.estimators.losses import DEVIANCE, LOG_LOSS
from clusterformula.models.estimators.scoring import Scoring
from clusterformula.models.factorization import Factorization
from clusterformula.models.observations import DesignRows, FactorRows, Observations


class GeneralizedLinear(MeanEstimator):
    def __init__(self, family: Any, is_binary: bool, scale: ScaleOption = None) -> None:
        self.scale = scale
        self.family = copy.copy(family)
        if isinstance(family, families.Binomial):
            # It remembers its model's numbers of trials. Here those are in the weights.
            self.family.n = 1
        self.loss = LOG_LOSS if is_binary else DEVIANCE
        if not isinstance(family, families.Gaussian):
            self.mean_range = 0.0, (1.0 if isinstance(family, families.Binomial) else np.inf)
        self.counts_events = isinstance(family, families.Poisson | families.NegativeBinomial)

    def solve(
        self, rows: Chunks[DesignRows], factorization: Factorization, start: Floats | None = None
    ) -> Solution:
        return Scoring(self.family, self.mean_range).solve(rows, factorization, start)

    solve_from = solve

    def linearised(self, coefficients: Floats, rows: DesignRows) -> Linearised:
        linear = rows.linear(coefficients) + rows.observations.offset
        with np.errstate(all="ignore"):
            means = self.family.link.inverse(linear)
            precision = np.sqrt(rows.observations.weights / self.family.variance(means))
            root_weights = precision / self.family.link.deriv(means)
            return Linearised(root_weights, (rows.observations.response - means) * precision)

    def information_ratios(self, solution: Solution, rows: DesignRows) -> Floats:
        """They are 1 under the canonical link."""
        link = self.family.link
        variance = self.family.variance
        means = self.predict(solution, rows)
        with np.errstate(all="ignore"):
            bend = link.deriv2(means) / link.deriv(means) + variance.deriv(means) / variance(means)
            excess = (rows.observations.response - means) * bend
        # A mean that has reached an end of its range has no weight.
        return 1 + np.where(np.isfinite(excess), excess, 0.0)

    def predict(self, solution: Solution, rows: DesignRows) -> Floats:
        linear = rows.linear(solution.coefficients) + rows.observations.offset
        with np.errstate(all="ignore"):
            return np.asarray(self.family.link.inverse(linear))

    def eased(self, solution: Solution, predicted: Floats, trained_on: float) -> Floats | None:
        """As if half a training row had shown the other outcome."""
        low, high = self.mean_range
        if not solution.is_separated or not (self.counts_events or high == 1):
            return None
        half_a_row = 0.5 / (trained_on + 1)
        return np.clip(predicted, low + half_a_row, high - half_a_row)

    def losses(self, observations: Observations, predicted: Floats) -> Floats:
        with np.errstate(all="ignore"):
            residuals: Floats = self.family.resid_dev(observations.response, predicted)
            return np.square(residuals)

    def training_fits(
        self, rows: Chunks[FactorRows], fits: Mapping[str, Solved], results: Mapping[str, Result]
    ) -> dict[str, TrainingFit]:
        return FamilyFigures(self, self.family, self.scale).training_fits(rows, fits)
