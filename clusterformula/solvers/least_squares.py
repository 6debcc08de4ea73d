"""Ordinary and weighted least squares, from the R factor alone."""

from collections.abc import Mapping

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.chunks import Chunks
from clusterformula.solvers.estimator import (
    SQUARED_ERROR,
    Linearised,
    MeanEstimator,
    Solution,
    Solved,
    TrainingFit,
)
from clusterformula.solvers.factorization import Factorization
from clusterformula.solvers.rows import DesignRows, FactorRows, Observations

# Residuals under 1e-13 of the response, a few hundred roundings, are not the data's own.
_PERFECT_FIT = 1e-26


class LeastSquares(MeanEstimator):
    loss = SQUARED_ERROR
    is_least_squares = True

    def solve(
        self, rows: Chunks[DesignRows], factorization: Factorization, start: Floats | None = None
    ) -> Solution:
        span = factorization.span.shortest()
        return Solution(span.solve(factorization.response), span)

    def predict(self, solution: Solution, rows: DesignRows) -> Floats:
        return rows.linear(solution.coefficients)

    def losses(self, observations: Observations, predicted: Floats) -> Floats:
        return np.square(observations.response - predicted)

    def linearised(self, coefficients: Floats, rows: DesignRows) -> Linearised:
        root_weights = np.sqrt(rows.observations.weights)
        errors = rows.observations.response - rows.linear(coefficients)
        return Linearised(root_weights, errors * root_weights)

    def training_fits(
        self, rows: Chunks[FactorRows], fits: Mapping[str, Solved]
    ) -> dict[str, TrainingFit]:
        return {name: least_squares_fit(fit.summary) for name, fit in fits.items()}


def least_squares_fit(summary: Factorization) -> TrainingFit:
    figures = least_squares_figures(summary)
    ssr = figures["ssr"]
    return TrainingFit(
        figures={"sse": ssr, "rmse": np.sqrt(ssr / summary.weight), "r2": figures["rsquared"]},
        parameters=summary.span.rank,
        log_likelihood=figures["llf"],
        deviance=ssr,
        dispersion=figures["scale"],
        is_perfect=figures["df_resid"] <= 0 or ssr <= _PERFECT_FIT * figures["uncentered_tss"],
    )


def least_squares_figures(summary: Factorization) -> dict[str, float]:
    """Under statsmodels' names. A perfect fit has an infinite likelihood."""
    count = summary.count
    rank = summary.span.rank
    k_constant = int(summary.has_constant)
    ssr = np.square(summary.span.residuals(summary.response)).sum()
    centered_tss = np.square(summary.constant.residuals(summary.response)).sum()
    uncentered_tss = summary.response @ summary.response
    with np.errstate(divide="ignore", invalid="ignore"):
        unexplained = ssr / (centered_tss if k_constant else uncentered_tss)
        llf = -count / 2 * (np.log(2 * np.pi * ssr / count) + 1) + summary.log_weight / 2
        return {
            "nobs": count,
            "k_constant": k_constant,
            "df_model": float(rank - k_constant),
            "df_resid": count - rank,
            "ssr": ssr,
            "centered_tss": centered_tss,
            "uncentered_tss": uncentered_tss,
            "scale": ssr / (count - rank),
            "rsquared": 1 - unexplained,
            "rsquared_adj": 1 - unexplained * (count - k_constant) / (count - rank),
            "llf": llf,
            "aic": 2 * rank - 2 * llf,
            "bic": np.log(count) * rank - 2 * llf,
        }
