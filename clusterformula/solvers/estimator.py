"""What a kind of model does on arrays: solve, predict, and score its predictions.

The comparison needs no more than an `Estimator`. A `MeanEstimator`, of a mean on one linear
predictor, holds no rows, so it also serves Dask. Near its optimum any fit is a `Regression`, from
which `inference` gets each row's influence.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.chunks import Chunks
from clusterformula.solvers.algebra import RFactor, Span
from clusterformula.solvers.factorization import Factorization
from clusterformula.solvers.rows import DesignRows, FactorRows, Layout, Observations, laid_out

Result = Any
"""A fitted model under statsmodels' attribute names."""

Whitener = Callable[[Floats], Floats]
"""Takes a fit's correlation within groups out of a table of its rows, shape (any, rows)."""


class Loss(NamedTuple):
    name: str
    """In a sentence: "the difference in mean deviance"."""
    column: str
    """Follows ``cv_`` and ``test_`` in a comparison's table."""
    training_column: str
    """The same figure on the training rows."""
    factor: float = 1.0
    """What the estimator's row losses are multiplied by when they are shown."""
    raw_column: str | None = None
    """Shows the mean of those row losses as well."""
    is_shown_as_root: bool = False
    resolution: float = 1e-12
    """Differences below this are the solver's tolerance. Squared error has units, and so none."""
    further_measures: tuple[str, ...] = ()
    """Held-out figures that are shown beside the loss and decide nothing, such as a concordance."""
    noise_cost: float | None = None
    """What a useless coefficient adds to the total held-out loss. By default, one row's loss."""
    refusal_if_zero: str | None = None
    """For a loss that is 0 for every candidate when the rows give it nothing to judge."""

    @property
    def label(self) -> str:
        return self.column.upper() if self.is_shown_as_root else self.name

    def shown(self, mean: Any) -> Any:
        if self.is_shown_as_root:
            return np.sqrt(np.maximum(mean, 0))
        return mean * self.factor


SQUARED_ERROR = Loss(
    "mean squared error", "rmse", "rmse", raw_column="mse", is_shown_as_root=True, resolution=0.0
)
DEVIANCE = Loss("mean deviance", "deviance", "mean_deviance")
LOG_LOSS = Loss("log loss", "log_loss", "log_loss", factor=0.5, raw_column="deviance")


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
    """What other rows get at least, where the columns separate one of several outcomes."""
    is_separated: bool = False
    """Whether some predictions lie at an end of their range, as in a cluster without events."""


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


class Estimator:
    """A subclass gives `loss`, `solve`, `predict` and `losses`. The rest is optional."""

    loss: Loss
    is_least_squares: bool = False
    """Whether Wald tests refer to F, and sandwich covariances need no refitting."""

    def solve(
        self, rows: Chunks[DesignRows], factorization: Factorization, start: Floats | None = None
    ) -> Solution:
        """Fit the model to `rows`, of which `factorization` is a summary.

        A `start` near the solution may shorten the way. One far from it may not converge.
        """
        raise NotImplementedError

    def predict(self, solution: Solution, rows: DesignRows) -> Floats:
        """What `losses` needs, with the rows on the last axis: a mean, a risk, probabilities."""
        raise NotImplementedError

    def losses(self, observations: Observations, predicted: Floats) -> Floats:
        """Each row's loss. In memory, these are all the rows that one fold holds out."""
        raise NotImplementedError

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
        self, rows: Chunks[FactorRows], fits: Mapping[str, Solved]
    ) -> dict[str, TrainingFit]:
        """Of several designs on the same rows, which may share their passes."""
        return {
            name: self.training_fit(fit.solution, laid_out(rows, fit.layout), fit.summary)
            for name, fit in fits.items()
        }

    def training_fit(
        self, solution: Solution, rows: Chunks[DesignRows], summary: Factorization
    ) -> TrainingFit:
        """By default, the mean loss alone."""

        def total_loss(chunk: DesignRows) -> float:
            losses = self.losses(chunk.observations, self.predict(solution, chunk))
            return float(losses @ chunk.observations.weights)

        mean = rows.total(total_loss) / summary.weight
        return TrainingFit(
            figures={self.loss.training_column: self.loss.shown(mean)},
            parameters=len(solution.coefficients) - solution.span.width + solution.span.rank,
            has_failed=not solution.has_converged,
        )


class Linearised(NamedTuple):
    """A fit as a regression of `residuals` on its columns times `root_weights`."""

    root_weights: Floats
    """Of the working weights, with the sign of the link's slope."""
    residuals: Floats
    """Pearson's."""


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

    def linearised(self, coefficients: Floats, rows: DesignRows) -> Linearised:
        raise NotImplementedError


class Regression(NamedTuple):
    """A fit near its optimum, as a regression on rows whose errors have equal variances.

    A row has one part, or one for each outcome but the last. Its score is the sum over its parts of
    the columns times the residual, plus any `remainder`.
    """

    columns: Floats
    """Shape (parameters, parts, rows)."""
    residuals: Floats
    """Shape (parts, rows)."""
    remainder: Floats | None = None
    """Shape (parameters, rows)."""

    @classmethod
    def of_mean(
        cls,
        estimator: MeanEstimator,
        coefficients: Floats,
        whitener: Whitener | None,
        rows: DesignRows,
    ) -> "Regression":
        root_weights, residuals = estimator.linearised(coefficients, rows)
        columns = rows.columns * root_weights
        if whitener is None:
            return cls(columns[:, None], residuals[None])
        return cls(whitener(columns)[:, None], whitener(residuals[None]))

    def take(self, rows: slice) -> "Regression":
        remainder = None if self.remainder is None else self.remainder[:, rows]
        return Regression(self.columns[..., rows], self.residuals[:, rows], remainder)

    def rotated(self, to_basis: Floats) -> "Regression":
        remainder = None if self.remainder is None else to_basis.T @ self.remainder
        return Regression(np.tensordot(to_basis.T, self.columns, 1), self.residuals, remainder)

    def factor(self) -> RFactor:
        """Of the information."""
        return RFactor.of(self.columns.reshape(len(self.columns), self.residuals.size))
