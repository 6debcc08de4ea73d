"""``phreg``: Cox's model, by Newton's method on the partial likelihood.

Only the combinations of columns that vary within risk sets can be estimated, so everything works on
those. Held-out rows are scored by their own partial likelihood: they alone form the risk sets.

Tables average the log hazard, which is known up to the baseline. For their errors a row counts as a
Poisson count with its expected number of events, which gives it a leverage.
"""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag
from statsmodels.duration.hazard_regression import PHReg, PHRegResults
from statsmodels.genmod.families import links

from clusterformula.arrays import Bools, Floats, Ints
from clusterformula.chunks import Chunks
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.term import ClusterTerm
from clusterformula.models.averages import (
    AverageSums,
    Averaging,
    ClusteredRows,
    LinkedMean,
    Predictor,
)
from clusterformula.models.base import Model
from clusterformula.models.covariance import HC_TYPES, CovarianceSettings
from clusterformula.models.fitted import Linearisation
from clusterformula.solvers.algebra import Span, r_factor
from clusterformula.solvers.estimator import (
    Loss,
    Regression,
    Result,
    RowScores,
    Solution,
    TrainingFit,
)
from clusterformula.solvers.factorization import Factorization
from clusterformula.solvers.group_sums import group_codes, group_sums
from clusterformula.solvers.newton import Equations, inverse_root, newton
from clusterformula.solvers.rows import Arguments, DesignRows, Observations
from clusterformula.solvers.survival import PartialLikelihood, RiskSets, concordant_pairs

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


class Cox(Model, model=PHReg):
    response_kind = "survival"
    row_keywords = ("status", "entry", "strata", "offset")
    label_keywords = ("strata",)
    absorbs_intercept = True
    loss = Loss(
        "partial deviance",
        "deviance",
        "mean_deviance",
        further_measures=("concordance",),
        resolution=1e-8,
        noise_cost=1.0,
        refusal_if_zero="No held-out event has another held-out row at risk beside it, so a "
        "partial likelihood has nothing to compare. Hold out more rows at once, as with cv=5, "
        "and keep small strata whole with groups=. A test set needs events.",
    )

    @property
    def description(self) -> str:
        return f"{self.model.ties} ties"

    def solve(
        self, rows: Chunks[DesignRows], factorization: Factorization, start: Floats | None = None
    ) -> Solution:
        chunk = rows.gathered()
        observations = chunk.observations
        columns = chunk.columns
        span = factorization.span
        if not observations.extras["status"].any():
            return Solution(np.zeros(len(columns)), span, has_converged=False)
        sets = RiskSets(observations)
        informed = InformedColumns.of(sets, columns, span)
        first = np.zeros(len(informed.columns))
        if start is not None:
            centred = informed.columns - informed.columns.mean(axis=1, keepdims=True)
            first = np.linalg.lstsq(centred @ centred.T, centred @ (start @ columns), None)[0]

        def equations_at(on_informed: Floats, has_deviance: bool) -> Equations:
            linear = on_informed @ informed.columns + observations.offset
            likelihood = PartialLikelihood(sets, linear, self.model.ties)
            score, information = likelihood.derivatives(informed.columns)
            return Equations(information, score, -2 * likelihood.log_likelihood)

        # Most of this deviance is the size of the risk sets, which no coefficient changes.
        found = newton(equations_at, first, size=len(sets.events) / 10)
        coefficients = informed.combinations @ found.coefficients
        # The baseline hazard absorbs the intercept.
        coefficients[0] = 0.0
        return Solution(coefficients, span, found.has_converged)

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
            return PartialLikelihood(
                RiskSets(observations), predicted, self.model.ties
            ).row_deviances()

    def further_measures(
        self, observations: Observations, predicted: Floats
    ) -> list[tuple[float, float]]:
        return [concordant_pairs(RiskSets(observations), predicted)]

    def row_scores(self, solution: Solution, rows: DesignRows, added: Floats) -> RowScores:
        sets = RiskSets(rows.observations)
        own = InformedColumns.of(sets, rows.columns, solution.span).columns
        columns = np.vstack([own, added - added.mean(axis=1, keepdims=True)])
        likelihood = PartialLikelihood(sets, self.predict(solution, rows), self.model.ties)
        return RowScores(
            scores=likelihood.score_residuals(columns),
            information=likelihood.derivatives(columns).information,
            added=len(added),
            needs_both_variances=True,
        )

    def training_fit(
        self, solution: Solution, rows: Chunks[DesignRows], summary: Factorization
    ) -> TrainingFit:
        gathered = rows.gathered()
        sets = RiskSets(gathered.observations)
        linear = self.predict(solution, gathered)
        deviance = -2 * PartialLikelihood(sets, linear, self.model.ties).log_likelihood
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

    @cached_property
    def risk_sets(self) -> RiskSets:
        return RiskSets(self.observations)

    @cached_property
    def _centred(self) -> Floats:
        columns = self.design_rows.columns
        centred: Floats = columns - columns.mean(axis=1, keepdims=True)
        return centred

    @cached_property
    def likelihood(self) -> PartialLikelihood:
        """At the fit."""
        linear = self.coefficients @ self._centred + self.observations.offset
        return PartialLikelihood(self.risk_sets, linear, self.model.ties)

    @cached_property
    def _informed(self) -> InformedColumns:
        span = Span.of(r_factor(self._centred))
        return InformedColumns.of(self.risk_sets, self._centred, span)

    @cached_property
    def _to_basis(self) -> Floats:
        information = self.likelihood.derivatives(self._informed.columns).information
        return self._informed.combinations @ inverse_root(information)

    @property
    def model_covariance(self) -> Floats:
        """Of the coefficients, were the model right."""
        return self._to_basis @ self._to_basis.T

    @cached_property
    def influences(self) -> Floats:
        """Of each row on the coefficients, shape (columns, rows)."""
        return self._to_basis @ self.likelihood.score_residuals(self._to_basis.T @ self._centred)

    @property
    def predictors(self) -> dict[Hashable, Predictor]:
        return {None: LinkedMean(links.Identity(), self.coefficients)}

    def average_sums(
        self, term: ClusterTerm, averaging: Averaging, rows: Chunks[ClusteredRows] | None
    ) -> AverageSums:
        """Log hazards are measured from that of the average event, which is known best."""
        sums = super().average_sums(term, averaging, rows)
        if averaging.is_slope:
            return sums
        expected = self.likelihood.expected
        center = self.design_rows.columns @ expected / expected.sum()
        return replace(sums, gradients=sums.gradients - np.outer(sums.denominators, center))

    def linearisation(self, rows: Chunks[DesignRows]) -> Linearisation:
        """Parameter 0 is the baseline's level, which cancels in every hazard ratio."""
        expected = self.likelihood.expected
        deviations = np.sqrt(expected)
        divisors = np.where(expected > 0, deviations, np.inf)
        residuals = (self.observations.extras["status"] - expected) / divisors
        columns = self.likelihood.expected_scores(self._centred) / divisors
        # A row's distance from its risk sets changes with time, and `columns` has its average.
        remainder = self.likelihood.score_residuals(self._centred) - columns * residuals
        regression = Regression(
            columns=np.vstack([deviations, columns])[:, None],
            residuals=residuals[None],
            remainder=np.pad(remainder, ((1, 0), (0, 0))),
        )
        return Linearisation(
            regression=lambda rows: regression,
            to_basis=block_diag(1 / np.sqrt(expected.sum()), self._to_basis),
            is_rowwise=False,
            has_level=True,
        )

    def determines(self, gradients: Floats) -> Bools:
        """No log hazard is determined, but the difference of two may be."""
        equal_risks = PartialLikelihood(self.risk_sets, np.zeros(len(self.observations)), "breslow")
        information = equal_risks.derivatives(self._centred).information
        combinations = self._informed.combinations
        lengths = np.linalg.norm(self._centred, axis=1)
        lengths[lengths == 0] = 1.0
        missed = gradients - gradients @ combinations @ combinations.T @ information
        sizes = np.abs(np.array([missed, gradients]) / lengths).max(axis=2, initial=0)
        is_determined: Bools = sizes[0] <= 1e-5 * sizes[1]
        return is_determined

    def observe(self, endog: Floats, arguments: Arguments) -> Observations:
        observations = super().observe(endog, arguments)
        extras = {keyword: arguments[keyword] for keyword in arguments if keyword != "offset"}
        status = extras.setdefault("status", np.ones(len(observations)))
        if not np.isin(status[~np.isnan(status)], (0, 1)).all():
            raise ClusterFormulaError(
                "status must be 1 for an event and 0 for a censored time: phreg takes any other "
                "value for censored. Recode it, as in status=data['status'] == 2."
            )
        if (extras.get("entry", -np.inf) > observations.response).any():
            raise ClusterFormulaError(
                "Some rows have an entry after their time. Correct them, or drop them."
            )
        return replace(observations, extras=extras)

    @cached_property
    def row_arguments(self) -> Arguments:
        """Without a status, statsmodels stores one of all events, which test rows need not have."""
        arguments = dict(super().row_arguments)
        if "status" in arguments and (arguments["status"] == 1).all():
            del arguments["status"]
        return arguments

    @cached_property
    def settings(self) -> CovarianceSettings:
        # statsmodels 0.14 keeps the groups on the model alone.
        groups = getattr(self.result, "groups", self.model.groups)
        if groups is not None:
            return CovarianceSettings("cluster", {"groups": groups})
        kind = getattr(self.result, "covariance_type", None)
        return CovarianceSettings(kind) if kind in HC_TYPES else CovarianceSettings()

    def new_model(self, exog: Any, rows: Ints, **formula: Any) -> Any:
        """The strata keep their own labels, by which ``predict`` takes them."""
        strata = None if self.model.strata is None else self.model.strata[rows]
        options = {"strata": strata, "ties": self.model.ties, **formula}
        if exog.shape[1]:
            return super().new_model(exog, rows, **options)
        # One cluster and no covariate leave no column, and NumPy 1 cannot take the rank of none.
        model = super().new_model(exog.assign(placeholder=0.0), rows, **options)
        model.exog = model.data.exog = exog.to_numpy(dtype=float)
        model.data.orig_exog = exog
        model.data.xnames = []
        model.surv.exog_s = [own[:, :0] for own in model.surv.exog_s]
        return model

    def fit(self, model: Any, start: Floats, settings: CovarianceSettings) -> Result:
        """`start` is at the optimum, so only the covariance is left to find."""
        model.groups = settings.keywords.get("groups")
        fitted = Cox(PHRegResults(model, start, np.eye(len(start))))
        if not settings.is_robust:
            return _results(model, start, fitted.model_covariance, "naive")
        influences = fitted.influences
        if model.groups is not None:
            influences = group_sums(influences, group_codes(model.groups))
        return _results(model, start, influences @ influences.T, settings.kind)


def _results(model: Any, coefficients: Floats, covariance: Floats, kind: str) -> Result:
    result = PHRegResults(model, coefficients, covariance, covariance_type=kind)
    # remove_data fails on a result that has not cached anything yet.
    result._cache = {}
    return result
