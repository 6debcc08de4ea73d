"""Negative binomial regression, with the dispersion estimated beside the coefficients.

A count with mean m has variance m + alpha * m**power: power 2 is NB2, and power 1 is NB1. See
Cameron and Trivedi (1986). Newton's method runs on an orthonormal basis of the columns and on
log(alpha), from the Poisson fit. Counts without overdispersion stay at that fit, with alpha = 0.
"""

from typing import NamedTuple

import numpy as np
from scipy import special
from statsmodels.genmod import families

from clusterformula.arrays import Floats
from clusterformula.chunks import Chunks
from clusterformula.models.algebra import Span
from clusterformula.models.estimators.base import (
    Estimator,
    Result,
    Solution,
    TrainingFit,
    is_moderate,
)
from clusterformula.models.estimators.generalized_linear import GeneralizedLinear
from clusterformula.models.estimators.losses import Loss
from clusterformula.models.factorization import Factorization
from clusterformula.models.observations import DesignRows, Observations

LOG_SCORE = Loss("log score", "log_score", "log_score", resolution=1e-9, noise_cost=0.5)

_MOST_STEPS = 100
_MOST_HALVINGS = 40
# The gain in log likelihood for each row that a step must promise.
_TOLERANCE = 1e-12
# In log(alpha), for central differences. The digamma function cancels badly near the Poisson.
_DIFFERENCE = 1e-3
# From this size on, Stirling's series to its first correction is good to 3e-12.
_LARGE_SIZE = 1e3
# A size at which the density is Poisson's, to rounding.
_POISSON_SIZE = 1e100
# Of the response's sum of squares.
_PERFECT_FIT = 1e-14


def count_glm(alpha: float) -> GeneralizedLinear:
    """NB2 at a known `alpha`."""
    family = families.NegativeBinomial(alpha=alpha) if alpha > 0 else families.Poisson()
    return GeneralizedLinear(family, is_binary=False)


def log_density(counts: Floats, means: Floats, sizes: Floats) -> Floats:
    """Where the variance is mean + mean**2 / size. It stays accurate as the size grows."""
    totals = sizes + counts
    rising = special.gammaln(totals) - special.gammaln(sizes) - counts * np.log(sizes)
    stirling = (totals - 0.5) * np.log1p(counts / sizes) - counts + (1 / totals - 1 / sizes) / 12
    rising = np.where(sizes < _LARGE_SIZE, rising, stirling)
    poisson_part = special.xlogy(counts, means) - special.gammaln(counts + 1)
    density: Floats = rising + poisson_part - totals * np.log1p(means / sizes)
    return density


def _sizes(means: Floats, alpha: float, power: int) -> Floats:
    if alpha == 0:
        return np.full(len(means), _POISSON_SIZE)
    sizes: Floats = np.maximum(means, np.finfo(float).tiny) ** (2 - power) / alpha
    return sizes


class _Likelihood(NamedTuple):
    """Of coefficients for the `rows`' columns, followed by log(alpha)."""

    rows: DesignRows
    power: int

    def means(self, parameters: Floats) -> Floats:
        return np.exp(parameters[:-1] @ self.rows.columns + self.rows.observations.offset)

    def value(self, parameters: Floats) -> float:
        observations = self.rows.observations
        means = self.means(parameters)
        sizes = _sizes(means, np.exp(parameters[-1]), self.power)
        return float(log_density(observations.response, means, sizes) @ observations.weights)

    def slopes(self, parameters: Floats) -> tuple[Floats, Floats]:
        """The gradient and the Hessian, by the chain rule from log(mean) and log(size)."""
        observations = self.rows.observations
        columns = self.rows.columns
        counts = observations.response
        weights = observations.weights
        means = self.means(parameters)
        sizes = _sizes(means, np.exp(parameters[-1]), self.power)
        below, at, above = (
            log_density(counts, means, sizes * np.exp(shift))
            for shift in (-_DIFFERENCE, 0.0, _DIFFERENCE)
        )
        share = sizes / (sizes + means)
        by_mean = share * (counts - means)
        by_size = (above - below) / (2 * _DIFFERENCE)
        by_mean_twice = -share * (1 - share) * (sizes + counts)
        by_size_twice = (above - 2 * at + below) / _DIFFERENCE**2
        by_both = (1 - share) * by_mean

        # log(size) is `rise` times log(mean), less log(alpha).
        rise = 2 - self.power
        by_linear = (by_mean + rise * by_size) * weights
        by_linear_twice = (by_mean_twice + rise * (2 * by_both + rise * by_size_twice)) * weights
        crossed = -columns @ ((by_both + rise * by_size_twice) * weights)
        gradient = np.append(columns @ by_linear, -by_size @ weights)
        hessian = np.block(
            [
                [(columns * by_linear_twice) @ columns.T, crossed[:, None]],
                [crossed, by_size_twice @ weights],
            ]
        )
        return gradient, hessian

    def start(self, poisson: Floats) -> Floats | None:
        """The best of a few dispersions at the `poisson` coefficients, if any beats none."""
        observations = self.rows.observations
        means = self.means(np.append(poisson, 0.0))
        excess = np.square(observations.response - means) - observations.response
        slopes = observations.weights * means ** (self.power - 2)
        moment = float((excess @ slopes) / (means**self.power @ slopes))
        # One large count that is fitted closely can hide the others' overdispersion from that.
        alphas = [0.0, 0.03, 0.3, 3.0]
        if moment > 0:
            alphas += [moment, moment / 10]
        starts = [np.append(poisson, np.log(alpha)) for alpha in alphas]
        best = max(starts, key=self.value)
        return None if best is starts[0] else best

    def solution(self, start: Floats, span: Span) -> Solution:
        """The columns must be the basis of `span`."""
        with np.errstate(all="ignore"):
            parameters, has_converged = self._maximised(start)
        coefficients = np.append(span.coefficients @ parameters[:-1], np.exp(parameters[-1]))
        return Solution(coefficients, span, has_converged)

    def _maximised(self, parameters: Floats) -> tuple[Floats, bool]:
        """The parameters, and whether they converged. The likelihood never falls."""
        value = self.value(parameters)
        enough = _TOLERANCE * self.rows.observations.weights.sum()
        for _ in range(_MOST_STEPS):
            gradient, hessian = self.slopes(parameters)
            if not np.isfinite(hessian).all():
                break
            # The likelihood is not concave everywhere, so each curvature is taken as downward.
            curvatures, directions = np.linalg.eigh(hessian)
            curvatures = np.maximum(np.abs(curvatures), 1e-14 * np.abs(curvatures).max())
            step = directions @ (gradient @ directions / curvatures)
            promised = gradient @ step
            if promised <= enough:
                return parameters, True
            step /= max(abs(step[-1]) / 2, 1.0)
            for _ in range(_MOST_HALVINGS):
                reached = self.value(parameters + step)
                if reached > value:
                    break
                step /= 2
            else:
                # With large counts, rounding hides the last gains.
                return parameters, bool(promised <= 1e6 * enough)
            parameters = parameters + step
            value = reached
        return parameters, False


class NegativeBinomial(Estimator):
    """A solution's last coefficient is alpha. A prediction is a mean and a size for each row."""

    loss = LOG_SCORE

    def __init__(self, power: int, fixed_alpha: float | None = None) -> None:
        self.power = power
        self.fixed_alpha = fixed_alpha

    def solve(self, rows: Chunks[DesignRows], factorization: Factorization) -> Solution:
        known_alpha = self.fixed_alpha or 0.0
        glm = count_glm(known_alpha).solve(rows, factorization)
        at_known_alpha = glm._replace(coefficients=np.append(glm.coefficients, known_alpha))
        if self.fixed_alpha is not None:
            return at_known_alpha
        likelihood = self._likelihood(rows, factorization)
        with np.errstate(all="ignore"):
            start = likelihood.start(factorization.on_basis(glm.coefficients))
        return at_known_alpha if start is None else likelihood.solution(start, factorization.span)

    def solve_from(
        self, rows: Chunks[DesignRows], factorization: Factorization, start: Floats
    ) -> Solution:
        """Only where alpha stays near its start. Near 0 the likelihood may have another peak."""
        alpha = start[-1]
        is_usable = self.fixed_alpha is None and alpha > 0
        if is_usable and is_moderate(rows.gathered().linear(start[:-1])):
            near = np.append(factorization.on_basis(start[:-1]), np.log(alpha))
            found = self._likelihood(rows, factorization).solution(near, factorization.span)
            if found.has_converged and abs(found.coefficients[-1] - alpha) < alpha / 5:
                return found
        return self.solve(rows, factorization)

    def _likelihood(self, rows: Chunks[DesignRows], factorization: Factorization) -> _Likelihood:
        block = rows.gathered()
        on_basis = block.with_columns(factorization.span.coefficients.T @ block.columns)
        return _Likelihood(on_basis, self.power)

    def predict(self, solution: Solution, rows: DesignRows) -> Floats:
        with np.errstate(all="ignore"):
            means = np.exp(rows.linear(solution.coefficients[:-1]) + rows.observations.offset)
            return np.array([means, _sizes(means, solution.coefficients[-1], self.power)])

    def losses(self, observations: Observations, predicted: Floats) -> Floats:
        """A deviance would not do: each dispersion has a saturated model of its own."""
        with np.errstate(all="ignore"):
            return -log_density(observations.response, *predicted)

    def squared_errors(self, observations: Observations, predicted: Floats) -> Floats:
        errors: Floats = observations.response - predicted[0]
        return np.square(errors)

    def as_mean(self, solution: Solution) -> GeneralizedLinear:
        """NB1's variance is proportional to Poisson's, which is all that the robust tests use."""
        return count_glm(solution.coefficients[-1] if self.power == 2 else 0.0)

    def training_fit(
        self, solution: Solution, rows: Chunks[DesignRows], summary: Factorization, result: Result
    ) -> TrainingFit:
        gathered = rows.gathered()
        observations = gathered.observations
        predicted = self.predict(solution, gathered)
        total = float(self.losses(observations, predicted) @ observations.weights)
        sse = float(self.squared_errors(observations, predicted) @ observations.weights)
        parameters = solution.span.rank
        if self.fixed_alpha is None:
            parameters += 1
        return TrainingFit(
            figures={
                "sse": sse,
                "rmse": np.sqrt(sse / summary.weight),
                self.loss.training_column: total / summary.weight,
                "alpha": solution.coefficients[-1],
            },
            parameters=parameters,
            log_likelihood=-total,
            deviance=2 * total,
            is_perfect=sse <= _PERFECT_FIT * float(summary.response @ summary.response + 1),
            has_failed=not (solution.has_converged and np.isfinite(total)),
        )
