"""``quantreg``. A cluster's figure is the average of its rows' fitted quantiles.

Its loss is the pinball loss, and its test one of rank scores. Both that and its errors depend on
the response's `Density` at the quantile, which is allowed to vary by row. statsmodels' class takes
no weights, so every row counts once.

`least_pinball` finds the coefficients with the least pinball loss, by an interior point method.

This is the Frisch-Newton method of Portnoy and Koenker (1997). It solves the dual programme:
maximise y'a for a in [0, 1], subject to X'a = (1 - q) X'1. Each of its 10 to 30 steps is
O(rows * columns**2). Where several coefficients are equally good, it ends between them.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special, stats
from statsmodels.genmod.families import links
from statsmodels.regression import quantile_regression
from statsmodels.regression.quantile_regression import QuantReg
from statsmodels.tools.sm_exceptions import IterationLimitWarning

from clusterformula.arrays import Bools, Floats, Ints
from clusterformula.chunks import Chunks
from clusterformula.errors import ClusterFormulaError
from clusterformula.models.averages import ClusteredRows
from clusterformula.models.base import Model
from clusterformula.models.covariance import CovarianceSettings
from clusterformula.solvers.algebra import Span, r_factor
from clusterformula.solvers.estimator import (
    Linearised,
    Loss,
    MeanEstimator,
    Result,
    RowScores,
    Solution,
    TrainingFit,
)
from clusterformula.solvers.factorization import Factorization
from clusterformula.solvers.rows import DesignRows, Observations

_MOST_STEPS = 200
# The duality gap for each row, in units of the mean absolute least-squares residual.
_TOLERANCE = 1e-11
# Steps stop this far along the way to a bound.
_DAMPING = 0.9995
# Of the response: least-squares residuals this small are rounding error.
_PERFECT_FIT = 1e-13

PINBALL = Loss("pinball loss", "pinball", "pinball", resolution=0.0)
# Of the mean absolute residual: a row this near the fit lies on it.
_ON_FIT = 1e-6
# The neighbouring quantiles lie this many standard errors of a share away.
_REACH = 2.0
# They leave this share of each tail beyond them.
_TAIL_LEFT = 0.1
# Where they cross or meet, their distance counts as this share of its mean.
_LEAST_SPACING = 0.1
# What a tied row's scores pay for leaving the restricted fit, beside 1 for the statistic.
_ORTHOGONALITY = 30.0

# statsmodels' reweighting often needs more than its default of 1,000.
_MOST_REWEIGHTINGS = 10_000
# The share by which the loss of a fit that has converged may exceed the least.
_SLACK = 1e-5
_KERNELS = ("epa", "gau", "biw", "cos", "par")
_BANDWIDTHS = {
    "hsheather": quantile_regression.hall_sheather,
    "bofinger": quantile_regression.bofinger,
    "chamberlain": quantile_regression.chamberlain,
}


class PinballFit(NamedTuple):
    coefficients: Floats
    scores: Floats
    """q for a row above the fit, q - 1 below, and on it what makes them orthogonal to the columns.

    These are the regression rank scores of Gutenbrunner and Jureckova (1992), centred.
    """
    has_converged: bool


class _Point(NamedTuple):
    """A point of the programme, or a step between two."""

    coefficients: Floats
    ranks: Floats
    """Shape (2, rows): a and 1 - a."""
    parts: Floats
    """Shape (2, rows): the negative and the positive part of each residual."""

    @property
    def gap(self) -> float:
        return float(np.vdot(self.ranks, self.parts))

    def moved(self, step: "_Point") -> "_Point":
        primal = _step_length(self.ranks, step.ranks)
        dual = _step_length(self.parts, step.parts)
        return _Point(
            coefficients=self.coefficients + dual * step.coefficients,
            ranks=self.ranks + primal * step.ranks,
            parts=self.parts + dual * step.parts,
        )


def least_pinball(basis: Floats, response: Floats, q: float) -> PinballFit:
    """`basis` is orthonormal, with shape (rank, rows)."""
    count = len(response)
    least_squares = basis @ response
    residuals = response - least_squares @ basis
    unit = np.abs(residuals).mean()
    if unit <= _PERFECT_FIT * np.abs(response).mean():
        return PinballFit(least_squares, np.zeros(count), has_converged=True)
    residuals /= unit
    point = _Point(
        coefficients=np.zeros(len(basis)),
        ranks=np.outer([1 - q, q], np.ones(count)),
        parts=np.maximum([-residuals, residuals], 0.0) + 0.1,
    )
    for _ in range(_MOST_STEPS):
        if not point.gap > _TOLERANCE * count:
            break
        point = _next_point(basis, point)
    return PinballFit(
        coefficients=least_squares + unit * point.coefficients,
        scores=point.ranks[0] - (1 - q),
        has_converged=point.gap <= _TOLERANCE * count,
    )


def _next_point(basis: Floats, point: _Point) -> _Point:
    """Mehrotra's predictor and corrector, which share one matrix."""
    ratios = point.parts / point.ranks
    weights = 1 / ratios.sum(axis=0)
    inverse = np.linalg.pinv((basis * weights) @ basis.T, 1e-15, hermitian=True)

    def step_to(products: Floats | float) -> _Point:
        """Newton's step towards these products of ranks and parts."""
        changes = products / point.ranks - point.parts
        pull = changes[0] - changes[1]
        coefficients = inverse @ (basis @ (weights * pull))
        rise = weights * (pull - coefficients @ basis)
        ranks = np.array([rise, -rise])
        return _Point(coefficients, ranks, changes - ratios * ranks)

    predictor = step_to(0.0)
    centring = (point.moved(predictor).gap / point.gap) ** 3
    target = centring * point.gap / point.ranks.size
    return point.moved(step_to(target - predictor.ranks * predictor.parts))


def _step_length(values: Floats, changes: Floats) -> float:
    """At most 1, and short of where any of the positive `values` would reach 0."""
    fastest_fall = float(-(changes / values).min())
    return _DAMPING / max(fastest_fall, _DAMPING)


@dataclass(frozen=True)
class Density:
    """Of each row's response at its quantile, from the distance between two neighbouring ones.

    This is Hendricks and Koenker's (1992) estimate, so it follows a spread that varies by row.
    """

    spacing: Floats
    """The coefficients of that distance."""
    least_spacing: float
    resolution: float
    """The usual step between responses. A quantile of rounded values is no surer than that."""
    probability: float
    """Between the two quantiles."""

    @classmethod
    def of(cls, rows: DesignRows, q: float) -> "Density":
        response = rows.observations.response
        to_basis = Span.of(r_factor(rows.columns)).coefficients
        basis = to_basis.T @ rows.columns
        reach = _REACH * np.sqrt(q * (1 - q) * len(basis) / len(response))
        low = max(q - reach, _TAIL_LEFT * q)
        high = min(q + reach, 1 - _TAIL_LEFT * (1 - q))
        spacing = least_pinball(basis, response, high).coefficients
        spacing -= least_pinball(basis, response, low).coefficients
        steps = np.diff(np.unique(response))
        return cls(
            spacing=to_basis @ spacing,
            least_spacing=_LEAST_SPACING * float(np.abs(spacing @ basis).mean()),
            resolution=float(np.median(steps)) if len(steps) else 1.0,
            probability=high - low,
        )

    def at(self, columns: Floats) -> Floats:
        spacings = np.maximum(self.spacing @ columns, self.least_spacing)
        densities: Floats = self.probability / (spacings + self.resolution)
        return densities


class _NearQuantile(MeanEstimator):
    """Near a fit, the coefficients move as in a regression weighted by the rows' densities."""

    def __init__(self, q: float, density: Density) -> None:
        self.q = q
        self.density = density
        # With fewer, the true quantile lies beyond all the rows more than 2.5% of the time.
        self.fewest_rows = np.log(0.025) / np.log(max(q, 1 - q))

    def linearised(self, coefficients: Floats, rows: DesignRows) -> Linearised:
        errors = rows.observations.response - coefficients @ rows.columns
        densities = self.density.at(rows.columns)
        scores = np.where(errors < 0, self.q - 1, self.q)
        # Only the solver's tolerance gives a side to a row on the fit. It gets the usual size.
        is_on_fit = np.abs(errors) * densities < 1e-4
        scores[is_on_fit] = np.sqrt(self.q * (1 - self.q))
        root_weights = np.sqrt(densities)
        return Linearised(root_weights, scores / root_weights)


class Quantile(Model, model=QuantReg):
    link = links.Identity()
    loss = PINBALL
    solves_by_pseudo_inverse = True

    @property
    def _q(self) -> float:
        return float(self.result.q)

    @property
    def description(self) -> str:
        return f"q={self._q:g}"

    @property
    def statistic(self) -> str:
        return "median" if self._q == 0.5 else f"{self._q:g} quantile"

    def observed_statistics(self, rows: Chunks[ClusteredRows] | None) -> Floats:
        assert rows is not None
        by_cell = pd.Series(self.observations.response).groupby(rows.gathered().labels)
        return by_cell.quantile(self._q).to_numpy()

    def solve(
        self, rows: Chunks[DesignRows], factorization: Factorization, start: Floats | None = None
    ) -> Solution:
        span = factorization.span
        chunk = rows.gathered()
        observations = chunk.observations
        columns = chunk.columns
        found = least_pinball(span.coefficients.T @ columns, observations.response, self._q)
        return Solution(span.coefficients @ found.coefficients, span, found.has_converged)

    def predict(self, solution: Solution, rows: DesignRows) -> Floats:
        return rows.linear(solution.coefficients)

    def losses(self, observations: Observations, predicted: Floats) -> Floats:
        errors = observations.response - predicted
        return np.maximum(self._q * errors, (self._q - 1) * errors)

    def squared_errors(self, observations: Observations, predicted: Floats) -> None:
        """Squared error judges a mean, and would favour the wrong quantile."""
        return

    def training_fit(
        self, solution: Solution, rows: Chunks[DesignRows], summary: Factorization
    ) -> TrainingFit:
        """Its R-squared is Koenker and Machado's (1999): the share of a constant's loss saved."""
        gathered = rows.gathered()
        observations = gathered.observations
        response = observations.response
        loss = float(self.losses(observations, self.predict(solution, gathered)).mean())
        constant = np.quantile(response, [self._q], method="inverted_cdf")
        null_loss = float(self.losses(observations, constant).mean())
        return TrainingFit(
            figures={
                self.loss.training_column: loss,
                "r2": 1 - loss / null_loss if null_loss else np.nan,
            },
            parameters=solution.span.rank,
            is_perfect=loss <= _PERFECT_FIT * np.abs(response).mean(),
            has_failed=not solution.has_converged,
        )

    def row_scores(self, solution: Solution, rows: DesignRows, added: Floats) -> RowScores:
        """The rank-score test, with the added columns made orthogonal under the rows' densities.

        Without the densities it would assume one spread for all rows. See Koenker and Machado
        (1999).
        """
        response = rows.observations.response
        basis = solution.span.coefficients.T @ rows.columns
        full = np.vstack([basis, added])
        weighted = basis * Density.of(rows.with_columns(full), self._q).at(full)
        explained = np.linalg.solve(weighted @ basis.T, weighted @ added.T)
        tested = np.linalg.qr((added - explained.T @ basis).T)[0].T

        found = least_pinball(basis, response, self._q)
        distances = np.abs(response - found.coefficients @ basis)
        is_tied = distances <= _ON_FIT * distances.mean()
        scores = found.scores
        if is_tied.sum() > len(basis):
            scores = self._least_favourable(scores, is_tied, basis, tested)
        identity = np.eye(len(tested))
        return RowScores(
            scores=tested * scores,
            information=identity,
            added=len(tested),
            known_variance=self._q * (1 - self._q) * identity,
        )

    def _least_favourable(
        self, scores: Floats, is_tied: Bools, basis: Floats, tested: Floats
    ) -> Floats:
        """Rows on the fit may count as above or below it, so they count as suits the fit best.

        Otherwise clusters with one quantile would seem to differ, if their shares of ties did.
        """
        directions = np.vstack([_ORTHOGONALITY * basis, tested])
        fixed = directions[:, ~is_tied] @ scores[~is_tied]
        free = directions[:, is_tied]

        def squared_total(tied_scores: Floats) -> tuple[float, Floats]:
            total = fixed + free @ tied_scores
            return float(total @ total), 2 * total @ free

        bounds = optimize.Bounds(self._q - 1, self._q)
        best = optimize.minimize(
            squared_total, scores[is_tied], jac=True, method="L-BFGS-B", bounds=bounds
        )
        chosen = scores.copy()
        chosen[is_tied] = best.x
        return chosen

    @cached_property
    def score_estimator(self) -> MeanEstimator:
        """statsmodels' own covariance has one density for all rows, even with vcov="robust"."""
        return _NearQuantile(self._q, Density.of(self.design_rows, self._q))

    def is_at(self, solution: Solution, columns: Factorization) -> bool:
        return self._has_least_loss(solution)

    def _has_least_loss(self, solution: Solution) -> bool:
        """The best coefficients need not be unique."""
        own, least = (
            self.losses(self.observations, self.model.exog @ coefficients).sum()
            for coefficients in (self.coefficients, solution.coefficients)
        )
        return bool(own <= (1 + _SLACK) * least)

    def fit(self, model: Any, start: Floats, settings: CovarianceSettings) -> Result:
        """On an orthogonal basis, since statsmodels' steps stall on a column such as a year."""
        options = {"q": self._q, **self._error_options}
        to_basis = Span.of(r_factor(model.exog.T)).shortest().coefficients * np.sqrt(model.nobs)
        rotated = QuantReg(model.endog, model.exog @ to_basis).fit(
            max_iter=_MOST_REWEIGHTINGS, **options
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", IterationLimitWarning)
            result = model.fit(max_iter=1, **options)
        vars(result._results).update(
            {name: getattr(rotated, name) for name in ("iterations", "sparsity", "bandwidth")},
            params=to_basis @ rotated.params,
            normalized_cov_params=to_basis @ rotated.normalized_cov_params @ to_basis.T,
        )
        return result

    def options(self, rows: Ints) -> dict[str, Any]:
        return {"q": self._q, **{f"{name}={own!r}": 1 for name, own in self._error_options.items()}}

    def shortfall(self, rows: DesignRows, solution: Solution | None) -> float:
        assert solution is not None
        return 0.0 if self._has_least_loss(solution) else super().shortfall(rows, solution)

    @cached_property
    def _error_options(self) -> dict[str, str]:
        """A result records neither kernel nor bandwidth, so they too are known by their figures."""
        errors = self.model.endog - self.model.exog @ self.coefficients
        spread = min(np.std(self.model.endog), stats.iqr(errors) / 1.34)

        def width_by(rule: str) -> float:
            reach = _BANDWIDTHS[rule](len(errors), self._q)
            return float(spread * np.diff(special.ndtri([self._q - reach, self._q + reach]))[0])

        def sparsity_by(kernel: str) -> float:
            return float(width / np.mean(quantile_regression.kernels[kernel](errors / width)))

        width = self.result.bandwidth
        with np.errstate(all="ignore"):
            rules = [rule for rule in _BANDWIDTHS if np.isclose(width_by(rule), width, atol=0)]
            sparsity = self.result.sparsity
            kernels = [own for own in _KERNELS if np.isclose(sparsity_by(own), sparsity, atol=0)]
        # Where no density could be estimated, none matches and the defaults serve.
        return {
            "vcov": self._vcov,
            "bandwidth": next(iter(rules), "hsheather"),
            "kernel": next(iter(kernels), "epa"),
        }

    @cached_property
    def _vcov(self) -> str:
        """A result does not record the option, so it is recognised by its formula."""
        inverse = np.linalg.pinv(self.model.exog.T @ self.model.exog)
        iid = self.result.sparsity**2 * self._q * (1 - self._q) * inverse
        is_iid = np.allclose(np.diag(self.result.normalized_cov_params), np.diag(iid), atol=0)
        return "iid" if is_iid else "robust"

    def with_covariance(self, cov_type: str) -> Model:
        if cov_type != self.settings.kind:
            raise ClusterFormulaError(
                f"QuantReg has no cov_type={cov_type!r}. Leave cov_type= out, which allows for "
                "unequal spread, or pass cov_type='fit'."
            )
        return self

    def condition(self, columns: Factorization) -> float:
        """It inverts the columns' cross-products."""
        return columns.condition**2
