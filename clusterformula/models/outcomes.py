"""``mnlogit`` and ``OrderedModel``, which give each outcome of the response a probability.

They are solved by Newton's method on an orthonormal basis of the columns, in O(rows *
coefficients**2) a step. A solution knows only the outcomes of its own training rows.

Where the columns separate an outcome, as when a cluster never has it, the likelihood has its
maximum at infinity. The probabilities still converge, but some to 0, and one held-out row would
make the log loss infinite. Leaving that row out would flatter the fit. So such a fit gives every
outcome at least the probability of half a training row.

Each has a `Likelihood`, with its derivatives. The coefficients are those of the columns for each
linear predictor in turn, then any cut points.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats
from scipy.linalg import block_diag
from statsmodels.discrete.discrete_model import MNLogit
from statsmodels.genmod.families import links
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tools.sm_exceptions import HessianInversionWarning

from clusterformula.arrays import Bools, Floats, Ints, batches
from clusterformula.chunks import Chunks, InMemory
from clusterformula.errors import ClusterFormulaError
from clusterformula.models.averages import Predictor
from clusterformula.models.base import Model
from clusterformula.models.covariance import Covariance, CovarianceSettings
from clusterformula.models.fitted import Linearisation
from clusterformula.solvers.algebra import Span, stacked
from clusterformula.solvers.estimator import (
    LOG_LOSS,
    Regression,
    Result,
    RowScores,
    Solution,
    TrainingFit,
)
from clusterformula.solvers.factorization import Factorization
from clusterformula.solvers.newton import Equations, newton
from clusterformula.solvers.rows import Arguments, DesignRows, Observations

_TINY = float(np.finfo(float).tiny)
# For the slope of a density by central differences, which is then good to about 1e-10.
_STEP = 1e-5

# Of the null deviance: what is left of it where the columns separate all outcomes.
_PERFECT_FIT = 1e-7
# In squared standard errors.
_NEAR_OPTIMUM = 1e-4


class OutcomeRows(NamedTuple):
    codes: Ints
    """Each row's outcome, from 0."""
    columns: Floats
    offset: Floats


class Likelihood(ABC):
    """Of some rows, at some coefficients."""

    def __init__(self, slopes: Floats, cuts: Floats, rows: OutcomeRows) -> None:
        self._cuts = cuts
        self._rows = rows
        self._linear = slopes @ rows.columns + rows.offset

    @cached_property
    def probabilities(self) -> Floats:
        """Of each row's own outcome. Never quite 0, so that they can divide."""
        return np.maximum(self._probabilities(), _TINY)

    @property
    def deviance(self) -> float:
        return float(-2 * np.log(self.probabilities).sum())

    @abstractmethod
    def _probabilities(self) -> Floats: ...

    @abstractmethod
    def scores(self) -> Floats:
        """The gradients of the rows' log probabilities, shape (coefficients, rows)."""

    @abstractmethod
    def information(self) -> Floats:
        """Minus the Hessian of the log likelihood."""


class MultinomialLikelihood(Likelihood):
    """Each outcome but the first has a linear predictor, its log odds against the first."""

    @cached_property
    def _every_outcome(self) -> Floats:
        return np.asarray(special.softmax(np.pad(self._linear, ((1, 0), (0, 0))), axis=0))

    def _probabilities(self) -> Floats:
        return np.take_along_axis(self._every_outcome, self._rows.codes[None], axis=0).ravel()

    def scores(self) -> Floats:
        codes, columns, _ = self._rows
        others = np.arange(1, len(self._every_outcome))
        residuals = np.equal.outer(others, codes) - self._every_outcome[1:]
        return np.reshape(residuals[:, None] * columns, (-1, len(codes)))

    def information(self) -> Floats:
        columns = self._rows.columns
        chances = self._every_outcome[1:]
        blocks = np.empty((len(chances), len(columns), len(chances), len(columns)))
        for first, second in combinations_with_replacement(range(len(chances)), 2):
            covariances = -chances[first] * chances[second]
            if first == second:
                covariances += chances[first]
            block = (columns * covariances) @ columns.T
            blocks[first, :, second] = blocks[second, :, first] = block
        size = len(chances) * len(columns)
        return blocks.reshape(size, size)


class LatentError(NamedTuple):
    """The distribution of the error behind an ordered response."""

    cdf: Callable[[Floats], Floats]
    sf: Callable[[Floats], Floats]
    pdf: Callable[[Floats], Floats]
    ppf: Callable[[Floats], Floats]

    @classmethod
    def of(cls, distribution: Any) -> "LatentError":
        """The usual two skip scipy.stats, whose checks take longer than the arithmetic."""
        if isinstance(distribution, type(stats.logistic)):
            return cls(
                cdf=special.expit,
                sf=lambda x: special.expit(-x),
                pdf=lambda x: 0.5 / (1 + np.cosh(x)),
                ppf=special.logit,
            )
        if isinstance(distribution, type(stats.norm)):
            return cls(
                cdf=special.ndtr,
                sf=lambda x: special.ndtr(-x),
                pdf=lambda x: np.exp(-x * x / 2) / np.sqrt(2 * np.pi),
                ppf=special.ndtri,
            )
        return cls(distribution.cdf, distribution.sf, distribution.pdf, distribution.ppf)

    def density(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.where(np.isfinite(x), self.pdf(x), 0.0)

    def density_slope(self, x: Floats) -> Floats:
        return (self.density(x + _STEP) - self.density(x - _STEP)) / (2 * _STEP)


class OrderedLikelihood(Likelihood):
    """An outcome occurs when the linear predictor plus an error lies between two cut points.

    The first cut point is 0, and the columns have an intercept in its place.
    """

    def __init__(self, slopes: Floats, cuts: Floats, rows: OutcomeRows, error: LatentError) -> None:
        super().__init__(slopes, cuts, rows)
        self._error = error
        self._edges = np.concatenate([[-np.inf, 0.0], cuts, [np.inf]])
        self._lower = self._edges[rows.codes] - self._linear[0]
        self._upper = self._edges[rows.codes + 1] - self._linear[0]

    @property
    def deviance(self) -> float:
        is_in_order = (np.diff(self._edges) > 0).all()
        return super().deviance if is_in_order else np.inf

    def _probabilities(self) -> Floats:
        # A difference of two numbers near 1 would lose the upper tail.
        from_below = self._error.cdf(self._upper) - self._error.cdf(self._lower)
        from_above = self._error.sf(self._lower) - self._error.sf(self._upper)
        return np.where(self._lower > 0, from_above, from_below)

    def _gradient(self, edges: Ints) -> Floats:
        """Of each row's edge less its linear predictor. The cut points start at edge 2."""
        is_cut = np.equal.outer(np.arange(2, len(self._cuts) + 2), edges)
        return np.concatenate([-self._rows.columns, is_cut])

    @cached_property
    def _scores(self) -> Floats:
        codes = self._rows.codes
        upper = self._error.density(self._upper) / self.probabilities
        lower = self._error.density(self._lower) / self.probabilities
        return self._gradient(codes + 1) * upper - self._gradient(codes) * lower

    def scores(self) -> Floats:
        return self._scores

    def information(self) -> Floats:
        codes = self._rows.codes
        upper = self._curvature(codes + 1, self._upper)
        lower = self._curvature(codes, self._lower)
        return self._scores @ self._scores.T - upper + lower

    def _curvature(self, edges: Ints, errors: Floats) -> Floats:
        gradient = self._gradient(edges)
        return (gradient * (self._error.density_slope(errors) / self.probabilities)) @ gradient.T


def _outcomes_of(solution: Solution) -> Floats:
    """Refuses a fit to a single outcome."""
    if solution.outcomes is None or len(solution.outcomes) < 2:
        raise ClusterFormulaError(
            "The response has only one outcome on the rows in use, so there is nothing to model. "
            "Check which rows have missing values."
        )
    return solution.outcomes


def _outcome_rows(outcomes: Floats, rows: DesignRows) -> OutcomeRows:
    """A response that is not among `outcomes` gets a neighbour's code."""
    codes = np.searchsorted(outcomes[:-1], rows.observations.response)
    return OutcomeRows(codes, rows.columns, rows.observations.offset)


def _with_outcome(rows: OutcomeRows, code: int) -> OutcomeRows:
    return rows._replace(codes=np.full(len(rows.codes), code))


def to_basis(span: Span, rows: int) -> Floats:
    """Combines the columns into orthogonal ones with a mean square of 1, as a constant has."""
    basis: Floats = span.coefficients * np.sqrt(rows)
    return basis


def _without_redundant(factorization: Factorization) -> Span:
    """The same span, in which a redundant column's coefficient is 0."""
    width = factorization.columns.shape[1]
    if factorization.span.rank == width:
        return factorization.span
    kept = factorization.independent()
    span = Span.of(factorization.columns[:, kept])
    return span._replace(coefficients=np.eye(width)[:, kept] @ span.coefficients)


@dataclass(frozen=True)
class _Probability(Predictor):
    """Of one outcome."""

    fitted: "_SeveralOutcomes"
    code: int
    link = links.Logit()

    def responses(self, observations: Observations) -> Floats:
        return np.where(observations.response == self.fitted.outcomes[self.code], 1.0, 0.0)

    def predicted(self, columns: Floats, offset: Floats) -> Floats:
        return self.fitted.likelihood_of(self.code, columns, offset).probabilities

    def gradient(self, columns: Floats, offset: Floats, weights: Floats) -> Floats:
        likelihood = self.fitted.likelihood_of(self.code, columns, offset)
        return likelihood.scores() @ (weights * likelihood.probabilities)


class _SeveralOutcomes(Model):
    """`count` is always the number of outcomes."""

    response_kind = "outcomes"
    loss = LOG_LOSS

    @abstractmethod
    def predictor_count(self, count: int) -> int: ...

    @abstractmethod
    def likelihood(self, coefficients: Floats, count: int, rows: OutcomeRows) -> Likelihood: ...

    @abstractmethod
    def _null_fit(self, shares: Floats, mean_offset: float) -> tuple[Floats, Floats]:
        """The intercepts and cut points that give the outcomes these shares."""

    def split(self, coefficients: Floats, count: int, width: int) -> tuple[Floats, Floats]:
        """The slopes, shape (linear predictors, columns), and the cut points."""
        predictors = self.predictor_count(count)
        size = predictors * width
        return coefficients[:size].reshape(predictors, width), coefficients[size:]

    def mapped(self, coefficients: Floats, count: int, mapping: Floats) -> Floats:
        """With each linear predictor's slopes multiplied by `mapping`."""
        slopes, cuts = self.split(coefficients, count, mapping.shape[1])
        return np.append(slopes @ mapping.T, cuts)

    def on_basis(
        self, coefficients: Floats, count: int, rows: OutcomeRows, basis: Floats
    ) -> Floats:
        """The same fit on the columns that `basis`, from `to_basis`, combines."""
        overlaps = basis.T @ rows.columns @ rows.columns.T / len(rows.codes)
        return self.mapped(coefficients, count, overlaps)

    def solve(
        self, rows: Chunks[DesignRows], factorization: Factorization, start: Floats | None = None
    ) -> Solution:
        chunk = rows.gathered()
        observations = chunk.observations
        columns = chunk.columns
        span = factorization.span
        outcomes, codes = np.unique(observations.response, return_inverse=True)
        count = len(outcomes)
        if count < 2:
            return Solution(np.zeros(len(columns)), span, has_converged=False, outcomes=outcomes)
        basis = to_basis(_without_redundant(factorization), len(codes))
        own = OutcomeRows(codes, basis.T @ columns, observations.offset)
        shares = np.bincount(codes) / len(codes)
        intercepts, cuts = self._null_fit(shares, float(own.offset.mean()))
        first = np.append(np.outer(intercepts, own.columns.mean(axis=1)), cuts)
        size = self.likelihood(first, count, own).deviance
        if start is not None:
            first = self.on_basis(start, count, own._replace(columns=columns), basis)

        def equations_at(coefficients: Floats, has_deviance: bool) -> Equations:
            likelihood = self.likelihood(coefficients, count, own)
            score = likelihood.scores().sum(axis=1)
            return Equations(likelihood.information(), score, likelihood.deviance)

        optimum = newton(equations_at, first, size)
        return Solution(
            coefficients=self.mapped(optimum.coefficients, count, basis),
            span=span,
            has_converged=optimum.has_converged,
            outcomes=outcomes,
            least_probability=0.5 / (len(codes) + 1) if optimum.is_separated else 0.0,
            is_separated=optimum.is_separated,
        )

    def probabilities(self, coefficients: Floats, count: int, rows: OutcomeRows) -> Floats:
        """Of every outcome, shape (outcomes, rows)."""
        each = (_with_outcome(rows, code) for code in range(count))
        return np.array([self.likelihood(coefficients, count, own).probabilities for own in each])

    def predict(self, solution: Solution, rows: DesignRows) -> Floats:
        """The probability of each row's own outcome, or NaN if training never had it."""
        outcomes = _outcomes_of(solution)
        own = _outcome_rows(outcomes, rows)
        predicted = self.likelihood(solution.coefficients, len(outcomes), own).probabilities
        least = solution.least_probability
        if least:
            every = self.probabilities(solution.coefficients, len(outcomes), own)
            predicted = np.maximum(predicted, least) / np.maximum(every, least).sum(axis=0)
        return np.where(outcomes[own.codes] == rows.observations.response, predicted, np.nan)

    def losses(self, observations: Observations, predicted: Floats) -> Floats:
        return -2 * np.log(predicted)

    def row_scores(self, solution: Solution, rows: DesignRows, added: Floats) -> RowScores:
        outcomes = _outcomes_of(solution)
        count = len(outcomes)
        own = _outcome_rows(outcomes, rows)
        basis = to_basis(solution.span, len(own.codes))
        rank = basis.shape[1]
        columns = np.concatenate([basis.T @ own.columns, added * np.sqrt(len(own.codes))])
        restricted = self.on_basis(solution.coefficients, count, own, basis)
        coefficients = self.mapped(restricted, count, np.eye(len(columns), rank))
        likelihood = self.likelihood(coefficients, count, own._replace(columns=columns))
        positions = np.arange(len(coefficients), dtype=float)
        tested = self.split(positions, count, len(columns))[0][:, rank:]
        order = np.argsort(np.isin(positions, tested), kind="stable")
        return RowScores(
            scores=likelihood.scores()[order],
            information=likelihood.information()[np.ix_(order, order)],
            added=tested.size,
            predictors=len(tested),
        )

    def training_fit(
        self, solution: Solution, rows: Chunks[DesignRows], summary: Factorization
    ) -> TrainingFit:
        count = len(_outcomes_of(solution))
        chunk = rows.gathered()
        deviance = self._deviance(solution, chunk)
        constant = chunk.with_columns(np.ones((1, summary.rows)))
        null = self.solve(InMemory.of(constant), Factorization.of(constant))
        null_deviance = self._deviance(null, constant)
        slopes, cuts = self.split(solution.coefficients, count, len(chunk.columns))
        mean = deviance / summary.weight
        return TrainingFit(
            figures={
                "r2": 1 - deviance / null_deviance,
                "deviance": deviance,
                "mean_deviance": mean,
                self.loss.training_column: self.loss.shown(mean),
            },
            parameters=len(slopes) * solution.span.rank + len(cuts),
            df_model=len(slopes) * (solution.span.rank - summary.has_constant),
            log_likelihood=-deviance / 2,
            deviance=deviance,
            is_perfect=deviance <= _PERFECT_FIT * null_deviance,
            has_failed=not solution.has_converged,
        )

    def _deviance(self, solution: Solution, rows: DesignRows) -> float:
        outcomes = _outcomes_of(solution)
        own = _outcome_rows(outcomes, rows)
        return self.likelihood(solution.coefficients, len(outcomes), own).deviance

    @property
    @abstractmethod
    def outcome_labels(self) -> pd.Index:
        """Of the outcomes that the fitted rows have, in the model's order."""

    @abstractmethod
    def as_solved(self) -> tuple[Floats, Floats]:
        """The fit's parameters as its estimator's coefficients, and the Jacobian of that map."""

    @property
    def solved_coefficients(self) -> Floats:
        return self.as_solved()[0]

    def observe(self, endog: Floats, arguments: Arguments) -> Observations:
        if len(endog) > 1:
            # A categorical response comes as an indicator for each level.
            endog = np.where(endog.sum(axis=0) == 1, endog.argmax(axis=0), np.nan)[None]
        return super().observe(endog, arguments)

    @property
    def parameter_covariance(self) -> Floats:
        """NaN where statsmodels could not invert the Hessian."""
        result = self._unwrapped
        if result.normalized_cov_params is None and not hasattr(result, "cov_params_default"):
            return np.full((len(self.parameters),) * 2, np.nan)
        return np.asarray(result.cov_params())

    @property
    def own_covariance(self) -> Covariance:
        size = len(self.coefficients)
        matrix = self.parameter_covariance[:size, :size]
        return Covariance(matrix, float(self.result.df_resid), bool(self.result.use_t))

    def covariance(self, cov_type: str) -> Covariance:
        fitted = self.with_covariance(cov_type)
        assert isinstance(fitted, _SeveralOutcomes)
        jacobian = fitted.as_solved()[1]
        matrix = jacobian @ fitted.parameter_covariance @ jacobian.T
        return fitted.own_covariance._replace(matrix=matrix)

    @cached_property
    def outcomes(self) -> Floats:
        """The responses that the fitted rows have."""
        return np.unique(self.observations.response)

    @property
    def mean_range(self) -> tuple[float, float]:
        return 0.0, 1.0

    @property
    def predictors(self) -> dict[Hashable, Predictor]:
        if not self.can_refit:
            raise ClusterFormulaError(
                "A penalised or constrained fit has no valid errors for its probabilities. "
                "Use .fit()."
            )
        _outcomes_of(Solution(self.parameters, self.span, outcomes=self.outcomes))
        return {label: _Probability(self, code) for code, label in enumerate(self.outcome_labels)}

    def likelihood_of(self, code: int, columns: Floats, offset: Floats) -> Likelihood:
        """At the fit, were all these rows to have one outcome."""
        rows = OutcomeRows(np.full(len(offset), code), self.with_intercept(columns), offset)
        return self.likelihood(self.solved_coefficients, len(self.outcomes), rows)

    def determines(self, gradients: Floats) -> Bools:
        count = self.predictor_count(len(self.outcomes))
        slopes = np.split(gradients[:, : count * self.span.width], count, axis=1)
        return np.asarray(np.all([self.span.determines(own.T) for own in slopes], axis=0))

    def linearisation(self, rows: Chunks[DesignRows]) -> Linearisation:
        own = rows.gathered()
        parts = batches(len(own.observations), len(self.outcomes))
        factor = stacked(self._regression(own.take(part)).factor().r for part in parts)
        return Linearisation(self._regression, Span.of(factor).coefficients, is_rowwise=True)

    def _regression(self, rows: DesignRows) -> Regression:
        """A row's part j is the choice between outcome j and all later ones, if it comes to that.

        Those choices are uncorrelated, and with two outcomes the one part is a logit's row.
        """
        offset = rows.observations.offset
        codes = np.searchsorted(self.outcomes, rows.observations.response)
        last = len(self.outcomes) - 1
        likelihood = self.likelihood_of(last, rows.columns, offset)
        later = likelihood.probabilities
        later_scores = likelihood.scores()
        columns = np.empty((len(later_scores), last, len(codes)))
        residuals = np.empty((last, len(codes)))
        for code in reversed(range(last)):
            likelihood = self.likelihood_of(code, rows.columns, offset)
            reaching = likelihood.probabilities + later
            stopping = likelihood.probabilities / reaching
            deviation = np.sqrt(stopping) * np.sqrt(later)
            contrast = likelihood.scores() - later_scores
            columns[:, code] = contrast * deviation
            errors = np.where(codes == code, later / reaching, -stopping * (codes > code))
            residuals[code] = errors / deviation
            later_scores = later_scores + contrast * stopping
            later = reaching
        return Regression(columns, residuals)

    def is_at(self, solution: Solution, columns: Factorization) -> bool:
        if self.start_from(solution).shape != self.parameters.shape:
            return False
        return self.shortfall(self.solved_rows, solution) < _NEAR_OPTIMUM

    def _constructed(self, endog: Any, exog: Any, **options: Any) -> Any:
        return type(self.model)(endog, exog, **options, **self.model_options())

    def fit_options(self, start: Floats) -> dict[str, Any]:
        # No step is taken. From the optimum of a separated outcome, Newton's method overflows.
        return {"start_params": start, "method": "bfgs", "gtol": np.inf, "disp": False}

    def fit(self, model: Any, start: Floats, settings: CovarianceSettings) -> Result:
        """The covariance comes from the same fit on an orthogonal basis of the columns.

        statsmodels cannot invert the Hessian of columns that are redundant or in large units, and
        OrderedModel's numerical derivatives go wrong on them.
        """
        rows = len(model.exog)
        count = len(np.unique(model.endog))
        predictors = self.predictor_count(count)
        centers = model.exog.mean(axis=0) * self.absorbs_intercept
        centered = model.exog - centers
        summary = Factorization.of(DesignRows(Observations.plain(np.zeros(rows)), centered.T))
        basis = to_basis(_without_redundant(summary), rows)
        columns = centered @ basis
        thresholds = np.eye(len(start) - predictors * len(basis))
        to_own = block_diag(*[basis] * predictors, thresholds)
        from_own = block_diag(*[columns.T @ centered / rows] * predictors, thresholds)
        if self.absorbs_intercept:
            # Centring moves the first threshold.
            width, rank = basis.shape
            to_own[width, :rank] = centers @ basis
            from_own[rank, :width] = -centers
        arguments = {keyword: getattr(model, keyword) for keyword in self.row_arguments}
        rotated = self._constructed(model.endog, columns, **arguments)
        with warnings.catch_warnings():
            # It may have no inverse where an outcome is separated. The errors are then missing.
            warnings.simplefilter("ignore", HessianInversionWarning)
            source = type(self)(super().fit(rotated, from_own @ start, settings))
            result = model.fit(**self.fit_options(start), skip_hessian=True)
        covariance = to_own @ source.parameter_covariance @ to_own.T
        described = {key: getattr(source.result, key) for key in ("cov_type", "cov_kwds")}
        if hasattr(source.result, "df_resid_inference"):
            described["df_resid_inference"] = source.result.df_resid_inference
        result._results.use_t = source.result.use_t
        vars(result._results).update(described, normalized_cov_params=covariance)
        return result


class Multinomial(_SeveralOutcomes, model=MNLogit):
    @property
    def outcome_labels(self) -> pd.Index:
        values = self.outcomes
        if self.endog.shape[1] > 1:
            return self.endog.columns[values.astype(np.intp)]
        return _whole_if_possible(values)

    @property
    def coefficients(self) -> Floats:
        """For each outcome but the first, in turn."""
        return self.parameters

    def as_solved(self) -> tuple[Floats, Floats]:
        return self.parameters, np.eye(len(self.parameters))

    def model_options(self) -> dict[str, Any]:
        return {"check_rank": False}

    def predictor_count(self, count: int) -> int:
        return count - 1

    def likelihood(self, coefficients: Floats, count: int, rows: OutcomeRows) -> Likelihood:
        return MultinomialLikelihood(*self.split(coefficients, count, len(rows.columns)), rows)

    def _null_fit(self, shares: Floats, mean_offset: float) -> tuple[Floats, Floats]:
        return np.log(shares[1:] / shares[0]), np.zeros(0)


class Ordered(_SeveralOutcomes, model=OrderedModel):
    """Its parameters end with the first threshold, and the logarithms of the gaps to the others."""

    row_keywords = ("offset",)
    absorbs_intercept = True

    @property
    def name(self) -> str:
        return f"{type(self.model).__name__} ({self.description})"

    @property
    def description(self) -> str:
        distribution = self.model.distr
        name = getattr(getattr(distribution, "dist", distribution), "name", None)
        return {"norm": "probit", "logistic": "logit"}.get(str(name), type(distribution).__name__)

    def options(self, rows: Ints) -> dict[str, Any]:
        return {**super().options(rows), "distr=": self.model.distr.cdf(np.array([-1.0, 0.5, 2.0]))}

    @cached_property
    def _error(self) -> LatentError:
        return LatentError.of(self.model.distr)

    def predictor_count(self, count: int) -> int:
        return 1

    def likelihood(self, coefficients: Floats, count: int, rows: OutcomeRows) -> Likelihood:
        slopes, cuts = self.split(coefficients, count, len(rows.columns))
        return OrderedLikelihood(slopes, cuts, rows, self._error)

    def _null_fit(self, shares: Floats, mean_offset: float) -> tuple[Floats, Floats]:
        cuts = self._error.ppf(np.cumsum(shares[:-1]))
        return -cuts[:1] - mean_offset, cuts[1:] - cuts[0]

    @property
    def outcome_labels(self) -> pd.Index:
        labels = self.model.labels[np.unique(self.model.endog)]
        return labels if isinstance(labels, pd.Index) else _whole_if_possible(labels)

    @property
    def coefficients(self) -> Floats:
        return self.parameters[: self.model.exog.shape[1]]

    def as_solved(self) -> tuple[Floats, Floats]:
        width = len(self.coefficients)
        first = self.parameters[width]
        gaps = np.exp(self.parameters[width + 1 :])
        coefficients = np.concatenate([[-first], self.coefficients, np.cumsum(gaps)])
        jacobian = block_diag(np.roll(np.eye(width + 1), 1, axis=0), np.tri(len(gaps)) * gaps)
        jacobian[0] *= -1
        return coefficients, jacobian

    def linearisation(self, rows: Chunks[DesignRows]) -> Linearisation:
        """With the observed information, since the odds are seldom quite proportional."""
        own = rows.gathered()
        known = _outcome_rows(self.outcomes, own.with_columns(self.with_intercept(own.columns)))
        likelihood = self.likelihood(self.solved_coefficients, len(self.outcomes), known)
        return super().linearisation(rows)._replace(observed_information=likelihood.information())

    def start_from(self, solution: Solution) -> Floats:
        width = len(solution.coefficients) - (len(_outcomes_of(solution)) - 2)
        intercept, slopes, cuts = np.split(solution.coefficients, [1, width])
        return np.concatenate([slopes, -intercept, np.log(np.diff(cuts, prepend=0.0))])

    def model_options(self) -> dict[str, Any]:
        # Redundant columns may add up to a constant, which statsmodels would refuse.
        return {"distr": self.model.distr, "hasconst": False}

    def new_model(self, exog: Any, rows: Ints, **formula: Any) -> Any:
        """A level without rows is left out, since its two thresholds would coincide."""
        original = self.endog.iloc[rows]
        arguments = {keyword: values[rows] for keyword, values in self.row_arguments.items()}
        if original.shape[1] == 1:
            return self._constructed(original, exog, **arguments, **formula)
        levels = pd.Categorical.from_codes(self.model.endog[rows], self.model.labels, ordered=True)
        name = self.model.endog_names
        endog = pd.Series(levels.remove_unused_categories(), original.index, name=name)
        model = self._constructed(endog, exog, **arguments, **formula)
        # As from_formula leaves it, so that other rows are read in the same way.
        model.data.ynames = name
        model.data.orig_endog = original
        return model

    def _constructed(self, endog: Any, exog: Any, **options: Any) -> Any:
        if exog.shape[1]:
            return super()._constructed(endog, exog, **options)
        # With k=1 there may be no columns, and older NumPy cannot take the rank of none.
        model = super()._constructed(endog, None, **options)
        model.exog = model.data.exog = np.asarray(exog, dtype=float)
        model.data.orig_exog = exog
        return model


def _whole_if_possible(values: Floats) -> pd.Index:
    """The formula engines turn whole numbers into floats."""
    if (values % 1 == 0).all():
        return pd.Index(values.astype(np.int64))
    return pd.Index(values)
