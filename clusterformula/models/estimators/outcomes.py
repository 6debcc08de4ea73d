"""Multinomial and ordered models, by Newton's method on an orthonormal basis of the columns.

A step takes O(rows * coefficients**2), and is halved until the deviance does not rise. A fit knows
only the outcomes of its own training rows.

Where the columns separate an outcome, as when a cluster never has it, the likelihood has its
maximum at infinity. The probabilities still converge, but some to 0, and one held-out row would
make the log loss infinite. Leaving that row out would flatter the fit. So such a fit gives every
outcome at least the probability of half a training row.
"""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.chunks import Chunks, InMemory
from clusterformula.errors import ClusterFormulaError
from clusterformula.models.algebra import Span
from clusterformula.models.estimators.base import (
    Estimator,
    Result,
    RowScores,
    Solution,
    TrainingFit,
    is_moderate,
)
from clusterformula.models.estimators.losses import LOG_LOSS
from clusterformula.models.estimators.outcome_likelihoods import (
    LatentError,
    Likelihood,
    MultinomialLikelihood,
    OrderedLikelihood,
    OutcomeRows,
)
from clusterformula.models.factorization import Factorization
from clusterformula.models.observations import DesignRows, Observations

# A separated outcome takes about 25.
_MOST_STEPS = 200
# Of the starting deviance.
_TOLERANCE = 1e-11
# Of a linear predictor, once the deviance has settled. Near a finite optimum Newton's next step
# vanishes; towards infinity it stays near 1 for a logit, and above 0.1 for a probit.
_DIVERGING_STEP = 0.01
# Of the null deviance: what is left of it where the columns separate all outcomes.
_PERFECT_FIT = 1e-7


class _Optimum(NamedTuple):
    coefficients: Floats
    has_converged: bool
    is_separated: bool = False


class OutcomeEstimator(Estimator):
    """Of a probability for each outcome. `count` is always the number of outcomes."""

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
        block = rows.gathered()
        observations = block.observations
        columns = block.columns
        span = factorization.span
        outcomes, codes = np.unique(observations.response, return_inverse=True)
        count = len(outcomes)
        if count < 2:
            return Solution(np.zeros(len(columns)), span, has_converged=False, outcomes=outcomes)
        basis = to_basis(without_redundant(factorization), len(codes))
        own = OutcomeRows(codes, basis.T @ columns, observations.offset)
        shares = np.bincount(codes) / len(codes)
        intercepts, cuts = self._null_fit(shares, float(own.offset.mean()))
        first = np.append(np.outer(intercepts, own.columns.mean(axis=1)), cuts)
        if start is not None and len(start) == len(self.mapped(first, count, basis)):
            linear = self.split(start, count, len(columns))[0] @ columns
            if is_moderate(linear):
                first = self.on_basis(start, count, own._replace(columns=columns), basis)
        optimum = self._maximised(first, count, own)
        return Solution(
            coefficients=self.mapped(optimum.coefficients, count, basis),
            span=span,
            has_converged=optimum.has_converged,
            outcomes=outcomes,
            least_probability=0.5 / (len(codes) + 1) if optimum.is_separated else 0.0,
        )

    solve_from = solve

    def _maximised(self, start: Floats, count: int, rows: OutcomeRows) -> _Optimum:
        accepted = start
        step = np.zeros(len(start))
        deviance = np.inf
        allowance = _TOLERANCE * self.likelihood(start, count, rows).deviance
        for _ in range(_MOST_STEPS):
            likelihood = self.likelihood(accepted + step, count, rows)
            fall = deviance - likelihood.deviance
            if not fall >= -allowance:
                step = step / 2
                continue
            accepted = accepted + step
            deviance = likelihood.deviance
            with np.errstate(all="ignore"):
                score = likelihood.scores().sum(axis=1)
                information = likelihood.information()
            if not np.isfinite(information).all():
                break
            step = inverted(information) @ score
            if max(fall, step @ score) <= allowance:
                slopes, _ = self.split(step, count, len(rows.columns))
                reach = np.abs(slopes @ rows.columns).max(initial=0.0)
                return _Optimum(accepted, True, is_separated=bool(reach > _DIVERGING_STEP))
        return _Optimum(accepted, has_converged=False)

    def probabilities(self, coefficients: Floats, count: int, rows: OutcomeRows) -> Floats:
        """Of every outcome, shape (outcomes, rows)."""
        each = (with_outcome(rows, code) for code in range(count))
        return np.array([self.likelihood(coefficients, count, own).probabilities for own in each])

    def predict(self, solution: Solution, rows: DesignRows) -> Floats:
        """The probability of each row's own outcome, or NaN if training never had it."""
        outcomes = outcomes_of(solution)
        own = outcome_rows(outcomes, rows)
        predicted = self.likelihood(solution.coefficients, len(outcomes), own).probabilities
        least = solution.least_probability
        if least:
            every = self.probabilities(solution.coefficients, len(outcomes), own)
            predicted = np.maximum(predicted, least) / np.maximum(every, least).sum(axis=0)
        return np.where(outcomes[own.codes] == rows.observations.response, predicted, np.nan)

    def losses(self, observations: Observations, predicted: Floats) -> Floats:
        return -2 * np.log(predicted)

    def squared_errors(self, observations: Observations, predicted: Floats) -> None:
        return None

    def row_scores(self, solution: Solution, rows: DesignRows, added: Floats) -> RowScores:
        outcomes = outcomes_of(solution)
        count = len(outcomes)
        own = outcome_rows(outcomes, rows)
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
        self, solution: Solution, rows: Chunks[DesignRows], summary: Factorization, result: Result
    ) -> TrainingFit:
        count = len(outcomes_of(solution))
        block = rows.gathered()
        deviance = self._deviance(solution, block)
        constant = block.with_columns(np.ones((1, summary.rows)))
        null = self.solve(InMemory.of(constant), Factorization.of(constant))
        null_deviance = self._deviance(null, constant)
        slopes, cuts = self.split(solution.coefficients, count, len(block.columns))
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
        outcomes = outcomes_of(solution)
        own = outcome_rows(outcomes, rows)
        return self.likelihood(solution.coefficients, len(outcomes), own).deviance


class Multinomial(OutcomeEstimator):
    def predictor_count(self, count: int) -> int:
        return count - 1

    def likelihood(self, coefficients: Floats, count: int, rows: OutcomeRows) -> Likelihood:
        return MultinomialLikelihood(*self.split(coefficients, count, len(rows.columns)), rows)

    def _null_fit(self, shares: Floats, mean_offset: float) -> tuple[Floats, Floats]:
        return np.log(shares[1:] / shares[0]), np.zeros(0)


class Ordered(OutcomeEstimator):
    def __init__(self, distribution: Any) -> None:
        self._error = LatentError.of(distribution)

    def predictor_count(self, count: int) -> int:
        return 1

    def likelihood(self, coefficients: Floats, count: int, rows: OutcomeRows) -> Likelihood:
        slopes, cuts = self.split(coefficients, count, len(rows.columns))
        return OrderedLikelihood(slopes, cuts, rows, self._error)

    def _null_fit(self, shares: Floats, mean_offset: float) -> tuple[Floats, Floats]:
        cuts = self._error.ppf(np.cumsum(shares[:-1]))
        return -cuts[:1] - mean_offset, cuts[1:] - cuts[0]


def outcomes_of(solution: Solution) -> Floats:
    """Refuses a fit to a single outcome."""
    if solution.outcomes is None or len(solution.outcomes) < 2:
        raise ClusterFormulaError(
            "The response has only one outcome on the rows in use, so there is nothing to model. "
            "Check which rows have missing values."
        )
    return solution.outcomes


def outcome_rows(outcomes: Floats, rows: DesignRows) -> OutcomeRows:
    """A response that is not among `outcomes` gets a neighbour's code."""
    codes = np.searchsorted(outcomes[:-1], rows.observations.response)
    return OutcomeRows(codes, rows.columns, rows.observations.offset)


def with_outcome(rows: OutcomeRows, code: int) -> OutcomeRows:
    return rows._replace(codes=np.full(len(rows.codes), code))


def to_basis(span: Span, rows: int) -> Floats:
    """Combines the columns into orthogonal ones with a mean square of 1, as a constant has."""
    basis: Floats = span.coefficients * np.sqrt(rows)
    return basis


def inverted(information: Floats) -> Floats:
    """A direction in which the likelihood curves upwards counts as if it curved downwards."""
    values, directions = np.linalg.eigh(information)
    sizes = np.abs(values)
    is_informed = sizes > 1e-15 * sizes.max(initial=0.0)
    informed = directions[:, is_informed]
    inverse: Floats = (informed / sizes[is_informed]) @ informed.T
    return inverse


def without_redundant(factorization: Factorization) -> Span:
    """The same span, in which a redundant column's coefficient is 0."""
    width = factorization.columns.shape[1]
    if factorization.span.rank == width:
        return factorization.span
    kept = factorization.independent()
    span = Span.of(factorization.columns[:, kept])
    return span._replace(coefficients=np.eye(width)[:, kept] @ span.coefficients)
