"""Each outcome's probability in each cluster, for a model with several outcomes.

The errors are those of `influence`: a row moves an average by its own term in it, and through the
coefficients. Where a cluster's probabilities are its rows' shares, as in a multinomial model with
the cluster as a main effect, they are the errors of those shares.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from statsmodels.genmod.families import links

from clusterformula.arrays import Floats, Ints, totals_by
from clusterformula.chunks import InMemory
from clusterformula.errors import ClusterFormulaError
from clusterformula.inference.degrees_of_freedom import ShareSums
from clusterformula.inference.estimates import Estimates
from clusterformula.inference.events import ClusterEnds, EventSums
from clusterformula.inference.influence import InfluenceSums, Spread
from clusterformula.inference.leverage import inflation
from clusterformula.inference.means import Means, grouped_spread
from clusterformula.inference.serial import in_long_stretches
from clusterformula.models.adapters.outcomes import OutcomeAdapter
from clusterformula.models.covariance import checked_cov_type
from clusterformula.models.estimands import Estimand
from clusterformula.models.estimators.outcome_likelihoods import OutcomeRows
from clusterformula.models.estimators.outcomes import (
    inverted,
    outcome_rows,
    outcomes_of,
    to_basis,
    with_outcome,
)
from clusterformula.models.factorization import Factorization
from clusterformula.models.fitted import Fitted
from clusterformula.models.group_sums import group_sums
from clusterformula.models.groups import groups_in_each
from clusterformula.models.local_fit import LocalFit


def has_outcomes(fitted: Fitted) -> bool:
    return isinstance(fitted, LocalFit) and isinstance(fitted.adapter, OutcomeAdapter)


def estimate_outcomes(
    fitted: Fitted, estimand: Estimand, cov_type: str | None
) -> dict[Hashable, Means]:
    """By the outcome's label. The fit must be one that `has_outcomes`."""
    assert isinstance(fitted, LocalFit)
    model = _Model(fitted)
    averaging = _Averaging(model, estimand)
    errors = _ByInfluence(model, estimand) if cov_type is None else _ByCovariance(model, cov_type)
    means = {}
    for code, label in enumerate(model.adapter.outcome_labels):
        averages = averaging.of(code)
        estimates = errors.estimates(averages)
        if estimand.averaging.is_slope:
            estimates = estimates.unbounded()
        means[label] = Means(
            counts=averages.counts,
            exposures=averages.counts,
            observed=averages.observed,
            estimates=estimates,
            is_determined=averaging.is_determined,
        )
    return means


class _Model:
    """A fit at its optimum. OrderedModel's default optimiser often stops well short of that."""

    def __init__(self, fitted: LocalFit) -> None:
        adapter = fitted.adapter
        assert isinstance(adapter, OutcomeAdapter)
        if not adapter.can_refit:
            raise ClusterFormulaError(
                "A penalised or constrained fit has no valid errors for its probabilities. "
                "Use .fit()."
            )
        self.fitted = fitted
        self.adapter = adapter
        self.estimator = adapter.estimator
        design_rows = fitted.design_rows
        design_rows = design_rows.with_columns(self.completed(design_rows.columns))
        self.factorization = Factorization.of(design_rows)
        self.solution = self.estimator.solve(InMemory.of(design_rows), self.factorization)
        outcomes = outcomes_of(self.solution)
        if not self.solution.has_converged:
            raise ClusterFormulaError(
                f"{fitted.formula} does not converge. Merge rare outcomes, or remove terms."
            )
        self.count = len(outcomes)
        self.rows = outcome_rows(outcomes, design_rows)
        self.is_at_optimum = adapter.is_at(self.solution, self.factorization)
        self.coefficients = self.solution.coefficients
        if self.is_at_optimum and not self.solution.least_probability:
            self.coefficients = adapter.as_solved()[0]

    def completed(self, columns: Floats) -> Floats:
        """With the intercept that the class absorbs."""
        added = int(self.adapter.absorbs_intercept)
        return np.pad(columns, ((added, 0), (0, 0)), constant_values=1.0)


@dataclass(frozen=True, kw_only=True)
class _Averages:
    """Of one outcome's probability, by cluster."""

    labels: Ints
    counts: Floats
    observed: Floats
    own_predictions: Floats
    """Summed over the cluster's own rows, even where the averages are adjusted."""
    values: Floats
    gradients: Floats
    terms: Floats
    """Each row's own term in each average, less its share of that average: shape (k, rows)."""


class _Averaging:
    def __init__(self, model: _Model, estimand: Estimand) -> None:
        assert estimand.rows is not None
        self._model = model
        self._averaging = estimand.averaging
        self._clustered = estimand.rows.gathered()
        self.is_determined = np.ones(self._averaging.k, dtype=bool)
        span = model.factorization.span
        for part in self._averaging.parts(self._clustered):
            self.is_determined[part.average] &= span.determines(model.completed(part.columns)).all()

    def of(self, code: int) -> _Averages:
        model = self._model
        labels = self._clustered.labels
        k = self._averaging.k
        gradients = np.zeros((k, len(model.coefficients)))
        terms = np.zeros((k, len(labels)))
        shares = np.zeros((k, len(labels)))
        for average, members, columns, multiplier in self._averaging.parts(self._clustered):
            codes, _, offset = model.rows
            rows = OutcomeRows(codes[members], model.completed(columns), offset[members])
            likelihood = model.estimator.likelihood(
                model.coefficients, model.count, with_outcome(rows, code)
            )
            chances = likelihood.probabilities * multiplier / len(members)
            gradients[average] += likelihood.scores() @ chances
            terms[average, members] += chances
            shares[average, members] = 1 / len(members)
        values = terms.sum(axis=1)
        own = model.estimator.likelihood(
            model.coefficients, model.count, with_outcome(model.rows, code)
        )
        counts = np.bincount(labels, minlength=k).astype(float)
        with np.errstate(invalid="ignore"):
            observed = totals_by(labels, (model.rows.codes == code).astype(float), k) / counts
        return _Averages(
            labels=labels,
            counts=counts,
            observed=observed,
            own_predictions=totals_by(labels, own.probabilities, k),
            values=values,
            gradients=gradients,
            terms=terms - values[:, None] * shares,
        )


class _ByInfluence:
    def __init__(self, model: _Model, estimand: Estimand) -> None:
        self._model = model
        self._averaging = estimand.averaging
        assert estimand.rows is not None
        clustered = estimand.rows.gathered()
        self._shares = self._averaging.shares(clustered, self._averaging.sums(clustered))
        rows = model.rows
        self._basis = to_basis(model.factorization.span, len(rows.codes))
        likelihood = model.estimator.likelihood(
            model.estimator.on_basis(model.coefficients, model.count, rows, self._basis),
            model.count,
            rows._replace(columns=self._basis.T @ rows.columns),
        )
        self._on_coefficients = inverted(likelihood.information()) @ likelihood.scores()

    @cached_property
    def _groupings(self) -> list[Ints]:
        fitted = self._model.fitted
        if fitted.settings.is_serial and not fitted.groupings:
            return [in_long_stretches(len(self._model.rows.codes))]
        return fitted.groupings

    def estimates(self, averages: _Averages) -> Estimates:
        model = self._model
        gradients = [
            model.estimator.mapped(own, model.count, self._basis.T) for own in averages.gradients
        ]
        influence = averages.terms + np.array(gradients) @ self._on_coefficients
        spread = self._spread(influence, averages)
        covariance = spread.covariance.copy()
        covariance[spread.df == 0] = covariance[:, spread.df == 0] = np.nan
        estimates = Estimates(
            values=averages.values,
            covariance=covariance,
            df=spread.df,
            most_df=min((len(np.unique(own)) - 1 for own in self._groupings), default=np.inf),
            method="cluster-robust SEs" if self._groupings else "robust SEs",
            limits=(0.0, 1.0),
            scale=links.Logit(),
        )
        if self._averaging.is_slope:
            is_at_end = np.isin(averages.observed, (0, 1))
            covariance[is_at_end] = covariance[:, is_at_end] = np.nan
            return estimates
        events = EventSums(
            fractional=0,
            not_binary=0,
            squared_weights=averages.counts,
            responses=averages.observed * averages.counts,
            predictions=averages.own_predictions,
        )
        ends = ClusterEnds(
            events=events,
            exposures=averages.counts,
            observed=averages.observed,
            counts_events=False,
            is_dependent=bool(self._groupings),
            is_multiplicative=True,
        )
        return ends.applied_to(estimates)

    def _spread(self, influence: Floats, averages: _Averages) -> Spread:
        counts = averages.counts
        shares = self._shares
        if self._averaging.is_adjusted:
            # The covariates' coefficients take their degrees of freedom from the residuals too.
            residual_df = counts.sum() - self._model.factorization.span.rank
            influence = influence * np.sqrt(
                (max(counts.sum() - len(counts), residual_df)) / max(residual_df, 1)
            )

        def by_group(groups: Ints) -> Spread:
            return _of_units(group_sums(influence, groups), group_sums(shares, groups))

        if not self._groupings:
            return _of_units(influence, shares)
        return grouped_spread(by_group, self._groupings)


def _of_units(influence: Floats, shares: Floats) -> Spread:
    """For independent rows or groups. A unit's leverage is its share of the cluster's rows."""
    corrected = influence * inflation(shares)
    sums = ShareSums.of(shares, np.ones(shares.shape[1]))
    return InfluenceSums(corrected @ corrected.T, sums, sums).spread()


class _ByCovariance:
    """The delta method, conditional on the covariates."""

    def __init__(self, model: _Model, cov_type: str) -> None:
        adapter = model.adapter
        own_kind = adapter.settings.kind
        kind = checked_cov_type(cov_type, own_kind)
        if kind != own_kind or not model.is_at_optimum:
            fresh = adapter.new_model(adapter.model.exog, np.arange(len(model.rows.codes)))
            start = adapter.start_from(model.solution)
            adapter = type(adapter)(adapter.fit(fresh, start, adapter.settings.with_kind(kind)))
        jacobian = adapter.as_solved()[1]
        self._covariance = jacobian @ adapter.parameter_covariance @ jacobian.T
        self._df = adapter.covariance.t_df
        self._method = "fit's SEs" if kind == own_kind else f"{kind} SEs"
        self._is_symmetric = cov_type == "fit"
        self._groupings = model.fitted.own_groupings if kind == own_kind else []

    def estimates(self, averages: _Averages) -> Estimates:
        gradients = averages.gradients.copy()
        # A probability reaches 0 or 1 only at infinity, where a gradient means nothing.
        fitted_shares = averages.own_predictions / np.maximum(averages.counts, 1)
        is_at_end = np.isin(averages.observed, (0, 1))
        gradients[is_at_end & np.isclose(fitted_shares, averages.observed, atol=1e-6)] = np.nan
        for groups in self._groupings:
            # A cluster's only group shows nothing of its variance.
            gradients[groups_in_each(averages.labels, groups, len(gradients)) == 1] = np.nan
        estimates = Estimates(
            values=averages.values,
            covariance=gradients @ self._covariance @ gradients.T,
            df=np.full(len(gradients), self._df),
            most_df=self._df,
            method=self._method,
            limits=(0.0, 1.0),
        )
        return estimates if self._is_symmetric else replace(estimates, scale=links.Logit())
