"""Linear mixed models by maximum likelihood, predicted from their fixed effects.

The coefficients and the residual variance are profiled out, which leaves a root of the random
effects' relative covariance, as in Bates, Maechler, Bolker and Walker (2015). After one pass for
each group's cross-products, a step costs O(groups * effects**2 * (effects + columns)).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import optimize

from clusterformula.arrays import Floats
from clusterformula.chunks import Chunks
from clusterformula.models.estimators.base import (
    Estimator,
    MeanEstimator,
    Result,
    Solution,
    TrainingFit,
)
from clusterformula.models.estimators.least_squares import LeastSquares, least_squares_fit
from clusterformula.models.factorization import Factorization
from clusterformula.models.observations import DesignRows, Observations
from clusterformula.models.random_effects import GroupedEffects, MixedWhitener, RandomEffects
from clusterformula.models.within_groups import positions

# Of the deviance's slope, for each group. The first is asked for, and the second is accepted.
_GRADIENT_GOAL = 1e-8
_GRADIENT_LIMIT = 1e-3
_MOST_STEPS = 500
# The slope is always 0 at a root of 0, where a first step of length 1 would land from 1.
_START = 0.6
# Of the response's sum of squares: residuals below it are rounding error.
_PERFECT_FIT = 1e-24


class LinearMixed(Estimator):
    """For the rows of one fit in memory, whose random effects it holds."""

    loss = LeastSquares.loss

    def __init__(self, effects: RandomEffects) -> None:
        self._effects = effects

    def solve(self, rows: Chunks[DesignRows], factorization: Factorization) -> Solution:
        block = rows.gathered()
        observations = block.observations
        columns = block.columns
        span = factorization.span.shortest()
        grouped = self._effects.on_rows(positions(observations))
        coefficients = span.solve(factorization.response)
        # Least-squares residuals on an orthonormal basis keep the cross-products accurate.
        residuals = observations.response - coefficients @ columns
        size = float(np.linalg.norm(residuals))
        roots: Floats = np.zeros(self._effects.parameters)
        has_converged = True
        if size**2 > _PERFECT_FIT * np.square(observations.response).sum():
            table = np.vstack([span.coefficients.T @ columns, residuals / size])
            profile = _Profile(self._effects, grouped, table)
            roots, has_converged = profile.minimum()
            coefficients = coefficients + span.coefficients @ profile.at(roots).shift * size
        return Solution(
            coefficients=np.concatenate([coefficients, self._effects.packed(roots)]),
            span=span,
            has_converged=has_converged,
            whitener=MixedWhitener(grouped, self._effects.root(roots)),
        )

    def predict(self, solution: Solution, rows: DesignRows) -> Floats:
        return solution.coefficients[: len(rows.columns)] @ rows.columns

    def losses(self, observations: Observations, predicted: Floats) -> Floats:
        return np.square(observations.response - predicted)

    def as_mean(self, solution: Solution) -> MeanEstimator:
        return LeastSquares()

    def training_fit(
        self, solution: Solution, rows: Chunks[DesignRows], summary: Factorization, result: Result
    ) -> TrainingFit:
        own = rows.gathered()
        residuals = own.observations.response - self.predict(solution, own)
        whitener = solution.whitener
        assert isinstance(whitener, MixedWhitener)
        count = len(residuals)
        sse = residuals @ residuals
        total = np.square(summary.constant.residuals(summary.response)).sum()
        variance = np.square(whitener(residuals[None])).mean()
        with np.errstate(divide="ignore", invalid="ignore"):
            deviance = count * (np.log(2 * np.pi * variance) + 1) + whitener.log_determinant
            figures = {"sse": sse, "rmse": np.sqrt(sse / count), "r2": 1 - sse / total}
        plain = least_squares_fit(summary)
        return replace(
            plain,
            figures=figures,
            parameters=summary.span.rank + self._effects.parameters + 1,
            log_likelihood=-deviance / 2,
            deviance=deviance,
            dispersion=1.0,
            has_failed=not solution.has_converged,
            remedy="Try fewer random effects.",
        )


@dataclass(frozen=True)
class _Point:
    deviance: float
    gradient: Floats
    shift: Floats
    """The coefficients of the table's last row on the others."""


@dataclass(frozen=True)
class _Profile:
    effects: RandomEffects
    grouped: GroupedEffects
    table: Floats
    """The columns, and last the response."""

    @cached_property
    def _products(self) -> tuple[Floats, Floats]:
        return self.table @ self.table.T, self.grouped.sums(self.table)

    def at(self, roots: Floats) -> _Point:
        products, by_group = self._products
        gram = self.grouped.gram
        count = self.table.shape[1]
        root = self.effects.root(roots)
        inner = np.eye(len(root)) + root.T @ gram @ root
        # By Woodbury's identity, a group's inverse covariance is I - Z @ shrinkage @ Z.T.
        shrinkage = root @ np.linalg.inv(inner) @ root.T
        predicted = shrinkage @ by_group
        whitened = products - np.tensordot(by_group, predicted, axes=([0, 1], [0, 1]))
        shift = np.linalg.lstsq(whitened[:-1, :-1], whitened[:-1, -1], rcond=None)[0]
        to_residuals = np.append(-shift, 1.0)
        squares = max(to_residuals @ whitened @ to_residuals, np.finfo(float).eps)
        scores = (by_group - gram @ predicted) @ to_residuals
        slope = (gram - gram @ shrinkage @ gram).sum(axis=0) - scores.T @ scores * count / squares
        return _Point(
            deviance=count * np.log(squares) + np.linalg.slogdet(inner)[1].sum(),
            gradient=self.effects.by_parameter(2 * slope @ root),
            shift=shift,
        )

    def minimum(self) -> tuple[Floats, bool]:
        """The parameters, and whether the search converged."""

        def per_group(roots: Floats) -> tuple[float, Floats]:
            point = self.at(roots)
            return point.deviance / self.grouped.count, point.gradient / self.grouped.count

        options: Any = {"gtol": _GRADIENT_GOAL, "ftol": 1e-13, "maxiter": _MOST_STEPS}
        start = _START * self.effects.identity
        found = optimize.minimize(per_group, start, jac=True, method="L-BFGS-B", options=options)
        # Relative to large roots, since the slope also fades where a variance grows without end.
        slopes = np.abs(found.jac) * np.maximum(np.abs(found.x), 1.0)
        return found.x, bool(slopes.max() < _GRADIENT_LIMIT)
