"""A statsmodels result, read as a `Fitted`."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod.families import links
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from clusterformula.arrays import Floats, Ints
from clusterformula.chunks import Chunks, InMemory
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.design import Design, take_rows
from clusterformula.formula.term import ClusterTerm
from clusterformula.models.adapters import adapter_for
from clusterformula.models.algebra import Span
from clusterformula.models.averages import Averaging, ClusteredRows
from clusterformula.models.covariance import Covariance, CovarianceSettings, group_codes
from clusterformula.models.designs import read_design
from clusterformula.models.estimators.base import Estimator, MeanEstimator, Result, Whitener
from clusterformula.models.factorization import Factorization
from clusterformula.models.fitted import Fitted
from clusterformula.models.fitted_rows import FittedRows
from clusterformula.models.groups import groups_in_each, with_units
from clusterformula.models.internals import formula_of, spec_of
from clusterformula.models.observations import DesignRows
from clusterformula.models.optimum import missed_optimum, short_of_optimum_error
from clusterformula.models.refitting import refit
from clusterformula.models.responses import has_exposure
from clusterformula.models.terms import WEIGHTLESS_CAUSE

_MOST_GROUPINGS = 2
_SOLVED_AGAIN = (
    "The fit had stopped short of its optimum, so it was solved again for these figures. Its own "
    "params and predictions are still off: fit it with more iterations or another method."
)


def read_fit(fit: Any) -> Fitted:
    if isinstance(fit, Fitted):
        read_design(fit)
        return fit
    return LocalFit(fit).for_means()


def checked_for_tables(fit: Any) -> tuple[Any, Design, list[str]]:
    """The fit to show once it is known to be sound, its design, and notes on how it differs."""
    design = read_design(fit)
    if getattr(getattr(fit, "model", None), "exog", None) is None:
        if hasattr(getattr(getattr(fit, "model", None), "data", None), "has_stopped_short"):
            raise short_of_optimum_error(adapter_for(fit))
        return fit, design, []
    given = LocalFit(fit)
    if not given.adapter.is_known:
        # An unknown class may hold other rows than its formula gave, as a truncated one does.
        return fit, design, []
    for term in filter(given.rows.main_effect, design.clusters):
        given.labels(term)
    fitted = given.at_optimum()
    shown = fitted.counted_result
    notes = [] if fitted is given else [_SOLVED_AGAIN]
    if shown is not fitted.adapter.result:
        notes.append(f"The {fit.nobs - shown.nobs:,.0f} rows with a weight of 0 are left out.")
    return shown, design, notes


class LocalFit(Fitted):
    """A fit whose rows are in memory. Rows without weight are not among its observations."""

    def __init__(self, result: Any, design: Design | None = None) -> None:
        self._design = design or read_design(result)
        if isinstance(result, Fitted):
            raise ClusterFormulaError(
                "This needs the training rows in memory. Fit a sample of the Dask frame with "
                "statsmodels."
            )
        if not hasattr(result, "model"):
            raise ClusterFormulaError(
                "This model has not been fitted. Call .fit() on it, and pass the result."
            )
        if result.model.exog is None:
            raise ClusterFormulaError(
                "This needs the training rows, which remove_data deleted. Use the fit from before "
                "that."
            )
        self.adapter = adapter_for(result)
        if result.model.exog.shape[1] != len(self.design.column_names):
            raise ClusterFormulaError(
                f"This {self.adapter.name} has other columns than its formula gives, as with "
                "drop_cols= or smoother=. Write just the terms that you want in the formula."
            )
        self.rows = FittedRows(result.model, self.design)

    @property
    def design(self) -> Design:
        return self._design

    @property
    def data_columns(self) -> list[object]:
        return list(self.rows.frame.columns)

    @property
    def formula(self) -> str:
        return formula_of(self.adapter.model)

    @cached_property
    def response(self) -> list[str]:
        return self.design.engine.parse(self.formula, self.rows.frame)[0]

    @property
    def outcome(self) -> str | None:
        return self.adapter.outcome

    @property
    def statistic(self) -> str:
        return self.adapter.statistic

    def observed_statistics(self, rows: Chunks[ClusteredRows] | None) -> Floats | None:
        assert rows is not None
        return self.adapter.observed_statistics(rows.gathered().labels)

    @property
    def has_sampling_weights(self) -> bool:
        observations = self.adapter.observations
        return not np.array_equal(observations.weights, observations.counts)

    @property
    def has_exposure(self) -> bool:
        return has_exposure(self.adapter.row_arguments, self.adapter.link)

    @property
    def spec(self) -> Any:
        return spec_of(self.adapter.model.data)

    def required_estimator(self) -> Estimator:
        """For fitting other specifications in the same way."""
        estimator = None if self.adapter.is_penalised else self.adapter.comparison_estimator
        if estimator is None and not self.adapter.is_penalised:
            raise ClusterFormulaError(
                f"{self.adapter.name} models cannot be compared. {self.adapter.advice}"
            )
        if estimator is None or not self.adapter.can_refit:
            raise ClusterFormulaError(
                "A penalised or constrained fit cannot be carried to other specifications. "
                "Use .fit()."
            )
        return estimator

    @property
    def link(self) -> Any:
        if self.adapter.link is None:
            raise ClusterFormulaError(
                f"{self.adapter.name} is not known to have a single mean response on one linear "
                "predictor, so cluster means are not defined for it. Use cf.assign(fit, data) to "
                "label the rows, and summarise fit.predict by that label."
            )
        return self.adapter.link

    @property
    def coefficients(self) -> Floats:
        return self.adapter.coefficients

    @property
    def averaged_predictor(self) -> tuple[Any, Floats]:
        if self.adapter.has_mean_response:
            return super().averaged_predictor
        # Such a class takes only the rows and the design's columns from its averages.
        return links.Identity(), np.zeros(len(self.design.column_names))

    @cached_property
    def counted(self) -> Ints:
        """The positions, among the model's rows, of those that carry weight."""
        return np.flatnonzero(self.adapter.observations.weights > 0)

    @property
    def has_weightless_rows(self) -> bool:
        return len(self.counted) < len(self.adapter.observations)

    @cached_property
    def design_rows(self) -> DesignRows:
        columns = np.asarray(self.adapter.model.exog, dtype=float).T
        rows = DesignRows(self.adapter.observations, columns)
        return rows.take(self.counted) if self.has_weightless_rows else rows

    @cached_property
    def factorization(self) -> Factorization:
        return Factorization.of(self.design_rows)

    @property
    def span(self) -> Span:
        return self.factorization.span

    @property
    def settings(self) -> CovarianceSettings:
        return self.adapter.settings

    def covariance(self, cov_type: str) -> Covariance:
        return adapter_for(self.counted_result).with_covariance(cov_type).covariance

    @cached_property
    def counted_result(self) -> Result:
        """The fit without its rows of no weight, which statsmodels takes for exact observations."""
        is_misled = self.has_weightless_rows and not self.adapter.keeps_weightless_rows
        if not (is_misled and self.adapter.can_refit):
            return self.adapter.result
        return self._refitted(self.counted, np.nan_to_num(self.adapter.parameters))

    def for_means(self) -> "LocalFit":
        return self if self.adapter.is_solved_again else self.at_optimum()

    def at_optimum(self) -> "LocalFit":
        """This fit, or else the one that its optimiser should have reached."""
        if not self.adapter.is_known:
            return self
        self.require_accuracy()
        solution = missed_optimum(self.adapter, self.factorization)
        if solution is None:
            return self
        is_collinear = self.span.rank < self.span.width
        result = self._refitted(
            np.arange(len(self.adapter.observations)),
            self.adapter.start_from(solution),
            collinear=self.factorization if is_collinear else None,
        )
        if missed_optimum(adapter_for(result), self.factorization) is not None:
            raise short_of_optimum_error(self.adapter)
        warnings.warn(_SOLVED_AGAIN, ConvergenceWarning, stacklevel=4)
        return LocalFit(result, self.design)

    def _refitted(
        self, rows: Ints, start: Floats, collinear: Factorization | None = None
    ) -> Result:
        return refit(
            self.adapter.for_own_design(),
            formula=self.formula,
            spec=self.spec,
            exog=pd.DataFrame(self.adapter.model.exog[rows], columns=self.design.column_names),
            frame=self.rows.frame,
            frame_rows=self.rows.kept[rows],
            model_rows=rows,
            start=start,
            collinear=collinear,
        )

    def require_accuracy(self) -> None:
        if not np.isfinite(self.coefficients).all():
            raise ClusterFormulaError(
                "The fit's coefficients are not numbers, as when a weight or an offset is missing, "
                "or the fit has diverged. Drop those rows or simplify the model, and fit again."
            )
        if self.adapter.solves_by_pseudo_inverse:
            self.adapter.require_accuracy(self.factorization, self.formula)

    @cached_property
    def groupings(self) -> list[Ints]:
        units = [self._unit_codes(term) for term in self.design.clusters]
        groupings = with_units(self.own_groupings, [own for own in units if own is not None])
        if len(groupings) > _MOST_GROUPINGS:
            raise ClusterFormulaError(
                "With unit=, the rows are grouped in three ways that cross, and the default errors "
                "allow for two. Cluster the fit's errors in one way, or pass cov_type='fit'."
            )
        return groupings

    def unit_counts(
        self, term: ClusterTerm, rows: Chunks[ClusteredRows] | None = None
    ) -> Ints | None:
        codes = self._unit_codes(term)
        if codes is None:
            return None
        return groups_in_each(rows.gathered().labels if rows else self.labels(term), codes)

    def _unit_codes(self, term: ClusterTerm) -> Ints | None:
        units = self.rows.term_inputs(term).columns.units if term.may_have_units else None
        if units is None:
            return None
        return group_codes(units.codes[self.rows.kept[self.counted]])

    @cached_property
    def own_groupings(self) -> list[Ints]:
        return [group_codes(groups[self.counted]) for groups in self.adapter.groupings]

    @property
    def mean_estimator(self) -> MeanEstimator:
        return self.adapter.mean_estimator

    @property
    def score_estimator(self) -> MeanEstimator | None:
        return self.adapter.score_estimator

    @property
    def whitener(self) -> Whitener | None:
        return self.adapter.whitener

    def labels(self, term: ClusterTerm) -> Ints:
        """The cluster of each counted row. Refuses a cluster that has none."""
        labels = self.rows.labels(term)[self.counted]
        term.require_rows(labels, cause=WEIGHTLESS_CAUSE)
        return labels

    def clustered_rows(self, term: ClusterTerm, averaging: Averaging) -> InMemory[ClusteredRows]:
        values = {}
        if averaging.needs_values:
            values = take_rows(self.rows.values(averaging.blocks), self.counted)
        clustered = ClusteredRows(self.design_rows, self.labels(term), values)
        if not self.adapter.is_solved_again:
            self.require_accuracy()
        self.adapter.require_centred_means()
        return InMemory.of(clustered)
