"""``negativebinomial``, and the other count models that estimate a dispersion.

A count with mean m has variance m + alpha * m**power: power 2 is NB2, and power 1 is NB1. See
Cameron and Trivedi (1986). Newton's method runs on an orthonormal basis of the columns and on
log(alpha), from the Poisson fit. Counts without overdispersion stay at that fit, with alpha = 0.

statsmodels' likelihood and Hessian fail at alpha = 0, so its results are built at the solution.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special
from statsmodels.discrete import discrete_model
from statsmodels.genmod import families

from clusterformula.arrays import Floats
from clusterformula.chunks import Chunks
from clusterformula.models.base import Model
from clusterformula.models.covariance import CovarianceSettings
from clusterformula.solvers.estimator import (
    Loss,
    MeanEstimator,
    Result,
    Solution,
    TrainingFit,
)
from clusterformula.solvers.factorization import Factorization
from clusterformula.solvers.glm import GeneralizedLinear
from clusterformula.solvers.newton import Equations, inverse_root, newton
from clusterformula.solvers.rows import DesignRows, Observations

LOG_SCORE = Loss("log score", "log_score", "log_score", resolution=1e-9, noise_cost=0.5)

# In log(alpha), for central differences. The digamma function cancels badly near the Poisson.
_DIFFERENCE = 1e-3
# From this size on, Stirling's series to its first correction is good to 3e-12.
_LARGE_SIZE = 1e3
# A size at which the density is Poisson's, to rounding.
_POISSON_SIZE = 1e100
# Of the response's sum of squares.
_PERFECT_FIT = 1e-14

# statsmodels' likelihood is undefined at alpha = 0, so a result there reports this.
_LEAST_ALPHA = 1e-8
# Where the variance exceeds Poisson's by a smaller share, statsmodels' Hessian in alpha is noise.
_NO_OVERDISPERSION = 1e-3
# With an infinite tolerance, statsmodels builds its result at the start that it is given.
_STAY = {"method": "bfgs", "gtol": np.inf, "disp": False, "skip_hessian": True}
_COVARIANCE_ATTRIBUTES = ("cov_type", "cov_kwds", "use_t", "df_resid_inference", "n_groups")


def _count_glm(alpha: float) -> GeneralizedLinear:
    """NB2 at a known `alpha`."""
    family = families.NegativeBinomial(alpha=alpha) if alpha > 0 else families.Poisson()
    return GeneralizedLinear(family, is_binary=False)


def _log_density(counts: Floats, means: Floats, sizes: Floats) -> Floats:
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
        return float(_log_density(observations.response, means, sizes) @ observations.weights)

    def equations(self, parameters: Floats, has_deviance: bool) -> Equations:
        """By the chain rule from log(mean) and log(size)."""
        observations = self.rows.observations
        columns = self.rows.columns
        counts = observations.response
        weights = observations.weights
        means = self.means(parameters)
        sizes = _sizes(means, np.exp(parameters[-1]), self.power)
        below, at, above = (
            _log_density(counts, means, sizes * np.exp(shift))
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
        return Equations(-hessian, gradient, deviance=float(-2 * at @ weights))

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


class Counts(Model, model=(discrete_model.NegativeBinomialP, discrete_model.GeneralizedPoisson)):
    row_keywords = ("offset", "exposure")
    advice = "Compare negativebinomial, with loglike_method='nb2' or 'nb1', or else poisson."
    link = families.links.Log()
    mean_estimator = _count_glm(0.0)

    def shortfall(self, rows: DesignRows, solution: Solution | None) -> float:
        if solution is not None:
            return super().shortfall(rows, solution)
        # Without overdispersion alpha lies on a boundary, where its score is not 0.
        free = slice(None if abs(self.parameters[-1]) > _NO_OVERDISPERSION else -1)
        with np.errstate(all="ignore"):
            score = self.model.score(self.parameters)[free]
            hessian = self.model.hessian(self.parameters)[free, free]
        if not np.isfinite(hessian).all():
            return np.inf
        root = inverse_root(hessian)
        return float(np.square(score @ root).sum())


class NegativeBinomial(Counts, model=discrete_model.NegativeBinomial):
    """A solution's last coefficient is alpha. A prediction is a mean and a size for each row."""

    loss = LOG_SCORE

    @property
    def description(self) -> str:
        return str(self.model.loglike_method)

    @property
    def _is_geometric(self) -> bool:
        return self.description == "geometric"

    @property
    def _power(self) -> int:
        return 1 if self.description == "nb1" else 2

    def solve(
        self, rows: Chunks[DesignRows], factorization: Factorization, start: Floats | None = None
    ) -> Solution:
        """Near alpha = 0 the likelihood is flat in log(alpha), so a `start` there is not taken."""
        span = factorization.span
        own = rows.gathered()
        likelihood = _Likelihood(own.with_columns(span.coefficients.T @ own.columns), self._power)
        first: Floats | None
        if start is None or self._is_geometric or self._is_poisson(start):
            alpha = float(self._is_geometric)
            glm = _count_glm(alpha).solve(rows, factorization)
            with np.errstate(all="ignore"):
                first = (
                    None if alpha else likelihood.start(factorization.on_basis(glm.coefficients))
                )
            if first is None:
                return glm._replace(coefficients=np.append(glm.coefficients, alpha))
        else:
            first = np.append(factorization.on_basis(start[:-1]), np.log(start[-1]))
        found = newton(likelihood.equations, first, factorization.weight)
        slopes, log_alpha = np.split(found.coefficients, [-1])
        coefficients = np.append(span.coefficients @ slopes, np.exp(log_alpha))
        return Solution(coefficients, span, found.has_converged)

    def predict(self, solution: Solution, rows: DesignRows) -> Floats:
        with np.errstate(all="ignore"):
            means = np.exp(rows.linear(solution.coefficients[:-1]) + rows.observations.offset)
            return np.array([means, _sizes(means, solution.coefficients[-1], self._power)])

    def losses(self, observations: Observations, predicted: Floats) -> Floats:
        """A deviance would not do: each dispersion has a saturated model of its own."""
        with np.errstate(all="ignore"):
            return -_log_density(observations.response, *predicted)

    def squared_errors(self, observations: Observations, predicted: Floats) -> Floats:
        errors: Floats = observations.response - predicted[0]
        return np.square(errors)

    def training_fit(
        self, solution: Solution, rows: Chunks[DesignRows], summary: Factorization
    ) -> TrainingFit:
        gathered = rows.gathered()
        observations = gathered.observations
        predicted = self.predict(solution, gathered)
        total = float(self.losses(observations, predicted) @ observations.weights)
        sse = float(self.squared_errors(observations, predicted) @ observations.weights)
        parameters = solution.span.rank
        if not self._is_geometric:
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

    def as_mean(self, solution: Solution) -> GeneralizedLinear:
        """At its fitted alpha, NB2 is a GLM, and the error in alpha does not reach its means.

        NB1's variance is proportional to Poisson's, which is all that the robust errors use.
        """
        return _count_glm(solution.coefficients[-1] if self._power == 2 else 0.0)

    @property
    def score_estimator(self) -> MeanEstimator | None:
        if not self.can_refit:
            return None
        return self.as_mean(Solution(self.solved_coefficients, self.span))

    def _is_poisson(self, parameters: Floats) -> bool:
        if self._is_geometric:
            return False
        excess = parameters[-1] * self.observations.response.mean() ** (self._power - 1)
        return bool(excess < _NO_OVERDISPERSION or parameters[-1] <= _LEAST_ALPHA)

    def is_at(self, solution: Solution, columns: Factorization) -> bool:
        if self._is_geometric:
            return super().is_at(solution, columns)
        has_alpha = np.isclose(self.parameters[-1], solution.coefficients[-1], rtol=1e-4, atol=0)
        return bool(has_alpha) and super().is_at(solution, columns)

    @property
    def solved_coefficients(self) -> Floats:
        return np.append(self.parameters, 1.0) if self._is_geometric else self.parameters

    def start_from(self, solution: Solution) -> Floats:
        return solution.coefficients[:-1] if self._is_geometric else solution.coefficients

    def model_options(self) -> dict[str, Any]:
        return {"loglike_method": self.model.loglike_method}

    def fit(self, model: Any, start: Floats, settings: CovarianceSettings) -> Result:
        if self._is_poisson(start):
            return self._fit_within(model, start, settings, list(range(model.exog.shape[1])))
        return _result_at(model, start, settings)

    def fit_collinear(
        self, model: Any, start: Floats, settings: CovarianceSettings, columns: Factorization
    ) -> Result:
        """Redundant columns stay at 0."""
        kept = columns.independent()
        width = model.exog.shape[1]
        linear = columns.columns @ start[:width]
        own_start = np.concatenate([np.zeros(width), start[width:]])
        own_start[kept] = np.linalg.lstsq(columns.columns[:, kept], linear, None)[0]
        return self._fit_within(model, own_start, settings, kept)

    def _fit_within(
        self, model: Any, start: Floats, settings: CovarianceSettings, kept: list[int]
    ) -> Result:
        """Where the Hessian has no inverse, the covariance is that of the parameters left free.

        Those are the coefficients of the `kept` columns, and alpha unless it lies at 0.
        """
        start = start.copy()
        covariance = np.zeros((len(start), len(start)))
        offset = getattr(model, "offset", 0.0) + getattr(model, "exposure", 0.0)
        arguments = {
            "endog": model.endog,
            "exog": model.exog[:, kept],
            "offset": offset + np.zeros(len(model.endog)),
        }
        if self._is_poisson(start):
            start[-1] = max(start[-1], _LEAST_ALPHA)
            covariance[-1, -1] = np.nan
            free = kept
            smaller = discrete_model.Poisson(**arguments)
        else:
            free = [*kept, *range(model.exog.shape[1], len(start))]
            smaller = discrete_model.NegativeBinomial(**arguments, **self.model_options())
        within = _result_at(smaller, start[free], settings)
        covariance[np.ix_(free, free)] = within.cov_params()

        result = model.fit(start_params=start, **_STAY)
        attributes = vars(result._results)
        attributes.update(normalized_cov_params=covariance, cov_params_default=covariance)
        for name in _COVARIANCE_ATTRIBUTES:
            if hasattr(within, name):
                attributes[name] = getattr(within, name)
        return result


def _result_at(model: Any, parameters: Floats, settings: CovarianceSettings) -> Result:
    """A cluster without events leaves a curvature of about 0, of either sign.

    statsmodels would then give no covariance at all. Here that cluster alone has a huge variance.
    """
    result = model.fit(start_params=parameters, **_STAY, **settings.fit_options())
    root = inverse_root(model.hessian(parameters))
    result._results.normalized_cov_params = root @ root.T
    return result
