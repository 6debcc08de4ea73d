"""Cox's model, by Newton's method on the partial likelihood. A step that lowers it is halved."""

from typing import NamedTuple

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.chunks import Chunks
from clusterformula.models.algebra import Span
from clusterformula.models.estimators.base import (
    Estimator,
    Result,
    RowScores,
    Solution,
    TrainingFit,
    is_moderate,
)
from clusterformula.models.estimators.losses import Loss
from clusterformula.models.factorization import Factorization
from clusterformula.models.observations import DesignRows, Observations
from clusterformula.models.survival.concordance import concordant_pairs
from clusterformula.models.survival.partial_likelihood import PartialLikelihood
from clusterformula.models.survival.risk_sets import RiskSets

# A cluster without events takes about 25.
_MOST_STEPS = 100
# The fall in deviance that a step promises. That step is still taken, which squares the error.
_TOLERANCE = 1e-8
# Of the log likelihood.
_ROUNDING = 1e-12
# Of the information in a column that varies within risk sets as it does over all rows.
_NO_INFORMATION = 1e-10


class InformedColumns(NamedTuple):
    """The combinations of a design's columns that vary within risk sets.

    That leaves out a constant, and whatever the strata decide.
    """

    combinations: Floats
    """Shape (design's columns, combinations)."""
    columns: Floats
    """Centred, and with unit information where all risks are equal."""

    @classmethod
    def of(cls, sets: RiskSets, columns: Floats, span: Span) -> "InformedColumns":
        rows = columns.shape[1]
        basis = span.coefficients.T @ (columns - columns.mean(axis=1, keepdims=True))
        equal_risks = PartialLikelihood(sets, np.zeros(rows), "breslow")
        sizes, directions = np.linalg.eigh(equal_risks.derivatives(basis).information)
        is_informed = sizes > _NO_INFORMATION * len(sets.events) / rows
        whitener = directions[:, is_informed] / np.sqrt(sizes[is_informed])
        return cls(span.coefficients @ whitener, whitener.T @ basis)


class ProportionalHazards(Estimator):
    """Held-out rows are scored by their own partial likelihood: they alone form the risk sets."""

    loss = Loss(
        "partial deviance",
        "deviance",
        "mean_deviance",
        further_measures=("concordance",),
        resolution=_TOLERANCE,
        noise_cost=1.0,
        refusal_if_zero="No held-out event has another held-out row at risk beside it, so a "
        "partial likelihood has nothing to compare. Hold out more rows at once, as with cv=5, "
        "and keep small strata whole with groups=. A test set needs events.",
    )

    def __init__(self, ties: str) -> None:
        self.ties = ties

    def solve(
        self, rows: Chunks[DesignRows], factorization: Factorization, start: Floats | None = None
    ) -> Solution:
        block = rows.gathered()
        observations = block.observations
        columns = block.columns
        span = factorization.span
        if not observations.extras["status"].any():
            return Solution(np.zeros(len(columns)), span, has_converged=False)
        sets = RiskSets(observations)
        informed = InformedColumns.of(sets, columns, span)
        first = np.zeros(len(informed.columns))
        if start is not None and is_moderate(linear := start @ columns):
            centred = informed.columns - informed.columns.mean(axis=1, keepdims=True)
            first = np.linalg.lstsq(centred @ centred.T, centred @ linear, rcond=None)[0]
        with np.errstate(all="ignore"):
            found, has_converged = self._maximum(sets, informed.columns, observations.offset, first)
        coefficients = informed.combinations @ found
        # The baseline hazard absorbs the intercept.
        coefficients[0] = 0.0
        return Solution(coefficients, span, has_converged)

    solve_from = solve

    def _maximum(
        self, sets: RiskSets, columns: Floats, offset: Floats, accepted: Floats
    ) -> tuple[Floats, bool]:
        step: Floats = np.zeros(len(columns))
        highest = -np.inf
        for _ in range(_MOST_STEPS):
            likelihood = PartialLikelihood(sets, (accepted + step) @ columns + offset, self.ties)
            value = likelihood.log_likelihood
            score, information = likelihood.derivatives(columns)
            is_finite = np.isfinite(value) and np.isfinite(information).all()
            if not is_finite or value < highest - _ROUNDING * abs(highest):
                step = step / 2
                continue
            accepted = accepted + step
            highest = value
            step = inverse_information(information) @ score
            if step @ score < _TOLERANCE:
                return accepted + step, True
        return accepted, False

    def predict(self, solution: Solution, rows: DesignRows) -> Floats:
        """The log of the relative hazard."""
        # A matrix product may round equal rows differently, and break their tie in a concordance.
        linear = np.array(rows.observations.offset)
        for coefficient, column in zip(solution.coefficients, rows.columns, strict=True):
            linear += coefficient * column
        return linear

    def losses(self, observations: Observations, predicted: Floats) -> Floats:
        if not len(observations):
            return np.zeros(0)
        with np.errstate(all="ignore"):
            return PartialLikelihood(RiskSets(observations), predicted, self.ties).row_deviances()

    def squared_errors(self, observations: Observations, predicted: Floats) -> None:
        return None

    def further_measures(
        self, observations: Observations, predicted: Floats
    ) -> list[tuple[float, float]]:
        return [concordant_pairs(RiskSets(observations), predicted)]

    def row_scores(self, solution: Solution, rows: DesignRows, added: Floats) -> RowScores:
        sets = RiskSets(rows.observations)
        own = InformedColumns.of(sets, rows.columns, solution.span).columns
        columns = np.vstack([own, added - added.mean(axis=1, keepdims=True)])
        likelihood = PartialLikelihood(sets, self.predict(solution, rows), self.ties)
        return RowScores(
            scores=likelihood.score_residuals(columns),
            information=likelihood.derivatives(columns).information,
            added=len(added),
            needs_both_variances=True,
        )

    def training_fit(
        self, solution: Solution, rows: Chunks[DesignRows], summary: Factorization, result: Result
    ) -> TrainingFit:
        gathered = rows.gathered()
        sets = RiskSets(gathered.observations)
        linear = self.predict(solution, gathered)
        deviance = -2 * PartialLikelihood(sets, linear, self.ties).log_likelihood
        concordant, compared = concordant_pairs(sets, linear)
        parameters = len(InformedColumns.of(sets, gathered.columns, solution.span).columns)
        return TrainingFit(
            figures={
                "events": len(sets.events),
                "deviance": deviance,
                "mean_deviance": deviance / summary.rows,
                "concordance": concordant / compared if compared else np.nan,
            },
            parameters=parameters,
            df_model=parameters,
            log_likelihood=-deviance / 2,
            deviance=deviance,
            bic_count=len(sets.events),
            has_failed=not solution.has_converged,
            remedy="Check that there are events, and that no term puts them in perfect order.",
        )


def inverse_information(information: Floats) -> Floats:
    """Of `InformedColumns`. A coefficient on its way to infinity has very little."""
    sizes, directions = np.linalg.eigh(information)
    floor = np.finfo(float).eps * sizes.max(initial=1.0)
    inverse: Floats = (directions / np.maximum(sizes, floor)) @ directions.T
    return inverse
