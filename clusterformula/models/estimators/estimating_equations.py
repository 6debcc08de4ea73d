"""Generalized estimating equations (Liang and Zeger 1986), started from the GLM's solution.

Independent, exchangeable and gridded autoregressive rows are solved for all groups at once, in
O(rows * columns**2) a step. Any other working correlation is left to statsmodels.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from statsmodels.genmod.cov_struct import Independence
from statsmodels.genmod.generalized_estimating_equations import GEE

from clusterformula.arrays import Floats
from clusterformula.chunks import Chunks
from clusterformula.models.covariance import group_codes
from clusterformula.models.estimators.base import (
    Estimator,
    MeanEstimator,
    Result,
    Solution,
    Solved,
    TrainingFit,
    Whitener,
)
from clusterformula.models.estimators.generalized_linear import GeneralizedLinear
from clusterformula.models.factorization import Factorization
from clusterformula.models.observations import DesignRows, FactorRows, Observations
from clusterformula.models.within_groups import positions
from clusterformula.models.working_correlation import (
    direct_structure,
    fitted_whitener,
    grouping_options,
)

# As many steps as statsmodels allows.
_MOST_STEPS = 60
# Of a step, in standard errors.
_TOLERANCE = 1e-6
# Of the response's sum of squares: residuals below it are rounding error.
_PERFECT_FIT = 1e-24


class _Root(NamedTuple):
    coefficients: Floats
    whitener: Whitener


class EstimatingEquations(Estimator):
    """For the rows of one `model` in memory, which it only reads."""

    def __init__(self, glm: GeneralizedLinear, model: Any, ddof: float | None) -> None:
        self.loss = glm.loss
        self._glm = glm
        self._model = model
        self._groups = group_codes(model.groups)
        self._ddof = ddof

    def solve(self, rows: Chunks[DesignRows], factorization: Factorization) -> Solution:
        independent = self._glm.solve(rows, factorization)
        if type(self._model.cov_struct) is Independence or not independent.has_converged:
            return independent
        own = rows.gathered()
        response = own.observations.response
        errors = response - self._glm.predict(independent, own)
        if errors @ errors <= _PERFECT_FIT * (response @ response):
            return independent
        span = independent.span
        on_basis = own.with_columns(span.coefficients.T @ own.columns)
        start = span.basis.T @ factorization.columns @ independent.coefficients
        with np.errstate(all="ignore"):
            root = self._directly(on_basis, start) or self._by_statsmodels(on_basis, start)
        if root is None:
            return independent._replace(has_converged=False)
        return Solution(span.coefficients @ root.coefficients, span, whitener=root.whitener)

    def _directly(self, rows: DesignRows, coefficients: Floats) -> _Root | None:
        groups = group_codes(self._groups[positions(rows.observations)])
        structure = direct_structure(self._model, groups)
        if structure is None:
            return None
        ddof = len(coefficients) if self._ddof is None else self._ddof
        for _ in range(_MOST_STEPS):
            root_weights, residuals = self._glm.linearised(coefficients, rows)
            whitener = structure.whitener(structure.estimate(residuals, ddof))
            if whitener is None:
                return None
            table = whitener(np.vstack([rows.columns * root_weights, residuals]))
            products = table @ table.T
            if not np.isfinite(products).all():
                return None
            score = products[:-1, -1]
            step = np.linalg.lstsq(products[:-1, :-1], score, rcond=1e-15)[0]
            if step @ score <= _TOLERANCE**2 * products[-1, -1] / len(residuals):
                return _Root(coefficients, whitener)
            coefficients = coefficients + step
        return None

    def _by_statsmodels(self, rows: DesignRows, start: Floats) -> _Root | None:
        observations = rows.observations
        root_weights, residuals = self._glm.linearised(start, rows)
        # Its tolerance is on the score, which has the units of these two.
        tolerance = _TOLERANCE * np.sqrt(np.mean(root_weights**2) * np.mean(residuals**2))
        tolerance /= np.sqrt(observations.weights.mean())
        with warnings.catch_warnings():
            # A failure is reported with the comparison, and the rest was said of the user's fit.
            warnings.simplefilter("ignore")
            try:
                model = GEE(
                    observations.response,
                    rows.columns.T,
                    family=self._glm.family,
                    offset=np.array(observations.offset),
                    weights=None if self._model.weights is None else observations.weights,
                    **grouping_options(self._model, positions(observations)),
                )
                result = model.fit(start_params=start, ctol=tolerance, ddof_scale=self._ddof)
            except ValueError:
                # From a singular matrix, or a correlation that its search cannot bracket.
                return None
        if result is None or not result.converged:
            return None
        return _Root(result.params, fitted_whitener(model))

    def predict(self, solution: Solution, rows: DesignRows) -> Floats:
        return self._glm.predict(solution, rows)

    def losses(self, observations: Observations, predicted: Floats) -> Floats:
        return self._glm.losses(observations, predicted)

    def as_mean(self, solution: Solution) -> MeanEstimator:
        return self._glm

    def training_fits(
        self, rows: Chunks[FactorRows], fits: Mapping[str, Solved], results: Mapping[str, Result]
    ) -> dict[str, TrainingFit]:
        """There is no likelihood, and the deviance is a loss that the fit does not minimise."""
        return {
            name: replace(
                fit,
                log_likelihood=np.nan,
                deviance=np.nan,
                is_dispersion_plugged_in=False,
                overdispersion=np.nan,
                remedy="Try a simpler cov_struct, such as Independence, or another link.",
            )
            for name, fit in self._glm.training_fits(rows, fits, results).items()
        }
