"""What the comparison asks of a kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.chunks import Chunks
from clusterformula.models.algebra import Span
from clusterformula.models.estimators.losses import Loss
from clusterformula.models.factorization import Factorization
from clusterformula.models.observations import (
    DesignRows,
    FactorRows,
    Layout,
    Observations,
    laid_out,
)

# Fits stop diverging at 20 or more, and real risks seldom differ by a factor of exp(15).
_WIDEST_START = 15.0

Result = Any
"""A fitted model under statsmodels' attribute names."""

Whitener = Callable[[Floats], Floats]
"""Takes a fit's correlation within groups out of a table of its rows, shape (any, rows)."""


class Solution(NamedTuple):
    coefficients: Floats
    """One for each design column, then any that only the model class knows."""
    span: Span
    """Of the training rows' columns: it says which predictions they determine."""
    has_converged: bool = True
    whitener: Whitener | None = None
    """For the training rows. None where the fit takes them as independent."""
    outcomes: Floats | None = None
    """For a model of several outcomes, those that the training rows have."""
    least_probability: float = 0.0
    """What other rows get at least. It is positive only where the columns separate an outcome."""
    is_separated: bool = False
    """Whether some means of a GLM lie at an end of their range, as in a cluster without events."""


class Solved(NamedTuple):
    """One design's solution, with the summary of the rows that it came from."""

    layout: Layout
    summary: Factorization
    solution: Solution


class RowScores(NamedTuple):
    """At a restricted fit, for its own parameters and then for those of some added columns."""

    scores: Floats
    """Shape (parameters, rows). Each row's influence on the total score, which is their sum."""
    information: Floats
    added: int
    """The number of added parameters."""
    known_variance: Floats | None = None
    """Of the total score on independent rows, for rank scores, whose size the null fixes."""
    needs_both_variances: bool = False
    """Whether a test must also reject with `information` for the variance. Where a few events
    carry the scores, their own spread is often too small."""
    predictors: int = 1
    """The number of linear predictors. A row gives a residual for each."""


@dataclass(frozen=True)
class TrainingFit:
    """How well one specification fits its training rows."""

    figures: dict[str, float]
    """Columns of the comparison's table, among them the loss's training column."""
    parameters: int
    """All that the fit estimated, as its AIC counts them."""
    df_model: int | None = None
    """By default, the design's rank less its constant."""
    log_likelihood: float = np.nan
    """Missing where the model has none. There is then no AIC, BIC or likelihood ratio."""
    bic_count: int | None = None
    """The sample size in the BIC, if it is not the number of observations."""
    deviance: float = np.nan
    dispersion: float = 1.0
    is_dispersion_plugged_in: bool = False
    """Whether `log_likelihood` was taken at a `dispersion` that does not maximise it."""
    overdispersion: float = np.nan
    """Where the model fixes the dispersion, Pearson's estimate of it."""
    has_sampling_weights: bool = False
    """Whether its likelihood counts as repeats some weights that the tests do not."""
    is_perfect: bool = False
    has_failed: bool = False
    remedy: str = "Try another link, such as the log."
    """For a fit that has failed."""


class Estimator(ABC):
    """One that serves Dask holds no rows, since it is sent to other processes."""

    loss: Loss
    is_least_squares: bool = False
    """Whether Wald tests refer to F, and sandwich covariances need no refitting."""

    @abstractmethod
    def solve(self, rows: Chunks[DesignRows], factorization: Factorization) -> Solution:
        """Fit the model to `rows`, of which `factorization` is a summary."""

    def solve_from(
        self, rows: Chunks[DesignRows], factorization: Factorization, start: Floats
    ) -> Solution:
        """The same solution, perhaps sooner. `start` has the coefficients for similar rows."""
        return self.solve(rows, factorization)

    @abstractmethod
    def predict(self, solution: Solution, rows: DesignRows) -> Floats:
        """What `losses` needs, with the rows on the last axis: a mean, a risk, probabilities."""

    @abstractmethod
    def losses(self, observations: Observations, predicted: Floats) -> Floats:
        """Each row's loss. In memory, these are all the rows that one fold holds out."""

    def eased(self, solution: Solution, predicted: Floats, trained_on: float) -> Floats | None:
        """Predictions that rule no outcome out, if these do only because training never had it."""
        return None

    def squared_errors(self, observations: Observations, predicted: Floats) -> Floats | None:
        """None where the prediction is not on the scale of the response."""
        return np.square(observations.response - predicted)

    def further_measures(
        self, observations: Observations, predicted: Floats
    ) -> list[tuple[float, float]]:
        """For each of the loss's `further_measures`, a fold's numerator and denominator."""
        return []

    def as_mean(self, solution: Solution) -> "MeanEstimator | None":
        """The GLM that the model amounts to at `solution`, if any. Its scores give the tests."""
        return None

    def row_scores(self, solution: Solution, rows: DesignRows, added: Floats) -> RowScores | None:
        """For the tests of any other model; `added` are further columns. None leaves Wald tests."""
        return None

    def training_fits(
        self, rows: Chunks[FactorRows], fits: Mapping[str, Solved], results: Mapping[str, Result]
    ) -> dict[str, TrainingFit]:
        """Of several designs on the same rows. Reading one of `results` may fit it."""
        return {
            name: self.training_fit(
                solution=fit.solution,
                rows=laid_out(rows, fit.layout),
                summary=fit.summary,
                result=results[name],
            )
            for name, fit in fits.items()
        }

    def training_fit(
        self, solution: Solution, rows: Chunks[DesignRows], summary: Factorization, result: Result
    ) -> TrainingFit:
        """By default, the mean loss alone."""

        def total_loss(block: DesignRows) -> float:
            losses = self.losses(block.observations, self.predict(solution, block))
            return float(losses @ block.observations.weights)

        mean = rows.total(total_loss) / summary.weight
        return TrainingFit(
            figures={self.loss.training_column: self.loss.shown(mean)},
            parameters=solution.span.rank,
            has_failed=not solution.has_converged,
        )


def is_moderate(linear: Floats) -> bool:
    """Whether a start on the log scale is worth taking: one that has diverged is not."""
    return bool(np.ptp(linear) < _WIDEST_START)


class Linearised(NamedTuple):
    """A fit as a regression of `residuals` on its columns times `root_weights`."""

    root_weights: Floats
    """Of the working weights, with the sign of the link's slope."""
    residuals: Floats
    """Pearson's."""

    def take(self, rows: slice) -> "Linearised":
        return Linearised(self.root_weights[rows], self.residuals[rows])


class MeanEstimator(Estimator):
    """Of a mean on one linear predictor. Its scores give robust errors and tests."""

    mean_range: tuple[float, float] = (-np.inf, np.inf)
    counts_events: bool = False
    """Whether a response of 0 means that no event happened."""
    fewest_rows: float = 0.0
    """A smaller cluster cannot show the error of its estimate."""

    def as_mean(self, solution: Solution) -> "MeanEstimator":
        return self

    def information_ratios(self, solution: Solution, rows: DesignRows) -> Floats | None:
        """Each row's observed information over its expected one. None if they are the same."""
        return None

    @abstractmethod
    def linearised(self, coefficients: Floats, rows: DesignRows) -> Linearised: ...
