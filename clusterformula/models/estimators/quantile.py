"""Quantile regression: its loss, its rank scores, and the densities that its errors depend on."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from clusterformula.arrays import Bools, Floats
from clusterformula.chunks import Chunks
from clusterformula.models.algebra import Span, r_factor
from clusterformula.models.estimators.base import (
    Estimator,
    Linearised,
    MeanEstimator,
    Result,
    RowScores,
    Solution,
    TrainingFit,
)
from clusterformula.models.estimators.losses import Loss
from clusterformula.models.estimators.pinball import least_pinball
from clusterformula.models.factorization import Factorization
from clusterformula.models.observations import DesignRows, Observations

PINBALL = Loss("pinball loss", "pinball", "pinball", resolution=0.0)

# Of the response's mean size: a smaller loss is rounding error.
_PERFECT_FIT = 1e-13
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


class Quantile(Estimator):
    """statsmodels' class takes no weights, so every row counts once."""

    loss = PINBALL

    def __init__(self, q: float) -> None:
        self.q = q

    def solve(self, rows: Chunks[DesignRows], factorization: Factorization) -> Solution:
        span = factorization.span
        block = rows.gathered()
        observations = block.observations
        columns = block.columns
        found = least_pinball(span.coefficients.T @ columns, observations.response, self.q)
        return Solution(span.coefficients @ found.coefficients, span, found.has_converged)

    def predict(self, solution: Solution, rows: DesignRows) -> Floats:
        return rows.linear(solution.coefficients)

    def losses(self, observations: Observations, predicted: Floats) -> Floats:
        errors = observations.response - predicted
        return np.maximum(self.q * errors, (self.q - 1) * errors)

    def squared_errors(self, observations: Observations, predicted: Floats) -> None:
        """Squared error judges a mean, and would favour the wrong quantile."""
        return

    def training_fit(
        self, solution: Solution, rows: Chunks[DesignRows], summary: Factorization, result: Result
    ) -> TrainingFit:
        """Its R-squared is Koenker and Machado's (1999): the share of a constant's loss saved."""
        gathered = rows.gathered()
        observations = gathered.observations
        response = observations.response
        loss = float(self.losses(observations, self.predict(solution, gathered)).mean())
        constant = np.quantile(response, [self.q], method="inverted_cdf")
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
        weighted = basis * Density.of(rows.with_columns(full), self.q).at(full)
        explained = np.linalg.solve(weighted @ basis.T, weighted @ added.T)
        tested = np.linalg.qr((added - explained.T @ basis).T)[0].T

        found = least_pinball(basis, response, self.q)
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
            known_variance=self.q * (1 - self.q) * identity,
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

        bounds = optimize.Bounds(self.q - 1, self.q)
        best = optimize.minimize(
            squared_total, scores[is_tied], jac=True, method="L-BFGS-B", bounds=bounds
        )
        chosen = scores.copy()
        chosen[is_tied] = best.x
        return chosen


class LinearisedQuantile(Quantile, MeanEstimator):
    """Near a fit, the coefficients move as in a regression weighted by the rows' densities."""

    def __init__(self, q: float, density: Density) -> None:
        super().__init__(q)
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
