"""Cluster means, rates, probabilities and log hazards, with their errors.

`estimate_means` serves every class: it averages the fit's predictions as an `Estimand` asks, for
each outcome. By default the errors come from the rows' `Influence` and the fit's `Dependence`. With
cov_type= they come from a covariance of the coefficients, conditional on the covariates.

A cell with no events, or with nothing else, has a standard error of 0, and gets exact limits.
`estimate_effects` compares the averages at a variable's levels, or takes those of its slopes.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from statsmodels.genmod.families import links

from clusterformula.arrays import Bools, Floats, Ints, totals_by
from clusterformula.chunks import Additive, Chunks
from clusterformula.errors import ClusterFormulaError
from clusterformula.inference.dependence import dependence_of
from clusterformula.inference.estimands import Estimand
from clusterformula.inference.estimates import (
    Contrasts,
    Estimates,
    ExactLimits,
    Intervals,
    contrasts,
    equality_p_value,
    on_log_scale,
)
from clusterformula.inference.influence import Averages, Influence, Spread
from clusterformula.models.averages import Averaging, ClusteredRows
from clusterformula.models.covariance import checked_cov_type
from clusterformula.models.fitted import Fitted

# An optimiser stops short of an infinite coefficient, but leaves far less than one expected event.
_FEWEST_EXPECTED_EVENTS = 0.01


class Means(NamedTuple):
    """One for each average."""

    counts: Floats
    exposures: Floats
    observed: Floats
    estimates: Estimates
    gradients: Floats
    is_determined: Bools
    """Where the data does not pin an average down, the fit's pseudo-inverse invents one."""


def estimate_means(
    fitted: Fitted, estimand: Estimand, cov_type: str | None
) -> dict[Hashable, Means]:
    """By outcome, as in `Fitted.predictors`."""
    own_kind = fitted.settings.kind
    kind = own_kind if cov_type is None else checked_cov_type(cov_type, own_kind)
    term, asked, rows, _ = estimand
    predictors = fitted.predictors
    outcomes = []
    for predictor in predictors.values():
        averaging = replace(asked, predictor=predictor)
        outcomes.append(Averages(averaging, fitted.average_sums(term, averaging, rows)))
    if cov_type is None and rows is not None:
        found = _by_influence(fitted, outcomes, rows)
    else:
        found = _by_covariance(fitted, outcomes, rows, kind, is_symmetric=cov_type in (None, "fit"))

    means = {}
    for outcome, averages, estimates in zip(predictors, outcomes, found, strict=True):
        gradients = averages.gradients
        means[outcome] = Means(
            counts=averages.sums.counts,
            exposures=averages.sums.exposures,
            observed=averages.observed,
            estimates=estimates.unbounded() if asked.is_slope else estimates,
            gradients=gradients,
            is_determined=fitted.determines(gradients)
            if asked.is_adjusted
            else np.full(asked.k, True),
        )
    return means


def _by_covariance(
    fitted: Fitted,
    outcomes: list[Averages],
    rows: Chunks[ClusteredRows] | None,
    kind: str,
    is_symmetric: bool,
) -> list[Estimates]:
    """The delta method."""
    averaging, sums = outcomes[0]
    is_alone = np.zeros(averaging.k, dtype=bool)
    if fitted.settings.with_kind(kind).is_robust:
        # A cell's only row or group is fitted exactly, and shows nothing of its variance.
        is_alone = sums.counts == 1
        if kind == fitted.settings.kind and not kind.startswith("hac"):
            is_alone |= fitted.in_one_group(averaging, rows)
    own = fitted.covariance(kind)
    limits = fitted.mean_range
    found = []
    for averages in outcomes:
        gradients = averages.gradients
        gradients[is_alone | _is_at_end(averages, limits)] = np.nan
        with np.errstate(invalid="ignore"):
            covariance = gradients @ own.matrix @ gradients.T
        estimates = Estimates(
            values=averages.values,
            covariance=covariance,
            df=np.full(averaging.k, own.t_df),
            most_df=own.t_df,
            method="fit's SEs" if kind == fitted.settings.kind else f"{kind} SEs",
            limits=limits,
            scale=links.Identity()
            if is_symmetric
            else _interval_scale(averaging.predictor.link, limits),
        )
        found.append(estimates)
    return found


def _is_at_end(averages: Averages, limits: tuple[float, float]) -> Bools:
    """A link reaches the ends of its range only at infinity, where a gradient means nothing."""
    is_at_end = np.isin(averages.observed, limits)
    if averages.averaging.is_slope:
        return is_at_end
    # A cell need not have a coefficient of its own.
    gap = np.abs(averages.values - averages.observed) * averages.sums.exposures
    return is_at_end & (gap < _FEWEST_EXPECTED_EVENTS)


def _by_influence(
    fitted: Fitted, outcomes: list[Averages], rows: Chunks[ClusteredRows]
) -> list[Estimates]:
    averaging = outcomes[0].averaging
    linearisation = fitted.linearisation(rows.map(lambda chunk: chunk.rows))
    dependence = dependence_of(fitted)
    spread, every_events = dependence.spread(
        Influence(outcomes, linearisation, needs_leverages=averaging.is_adjusted),
        rows,
        beside=lambda chunk: [_EventSums.of(own.averaging, chunk) for own in outcomes],
    )
    if linearisation is None:
        spread = _with_own_covariance(fitted, outcomes[0].gradients, spread)

    found = []
    for position, (averages, events) in enumerate(zip(outcomes, every_events, strict=True)):
        _require_same_rows(averages, events)
        is_unknown = spread.df[position] == 0
        if linearisation is not None:
            is_unknown |= averages.sums.counts < linearisation.fewest_rows
        if averaging.is_slope:
            is_unknown |= _is_at_end(averages, fitted.mean_range)
        covariance = spread.covariance[position].copy()
        covariance[is_unknown] = covariance[:, is_unknown] = np.nan
        limits = _limits(fitted, averages, events)
        estimates = Estimates(
            values=averages.values,
            covariance=covariance,
            df=spread.df[position],
            most_df=spread.most_df,
            method=spread.method,
            limits=limits,
            scale=_interval_scale(averaging.predictor.link, limits),
        )
        if not averaging.is_slope:
            estimates = _with_exact_limits(
                estimates,
                averages,
                events,
                counts_events=fitted.mean_estimator.counts_events,
                is_independent=dependence.is_independent,
            )
        found.append(estimates)
    return found


def _require_same_rows(averages: Averages, events: "_EventSums") -> None:
    responses = averages.sums.responses
    if not np.allclose(events.responses, responses, atol=1e-6 * np.abs(responses).max() + 1e-9):
        raise ClusterFormulaError(
            "The data has changed since this model was fitted. Fit again, or pass cov_type='fit'."
        )


def _with_own_covariance(fitted: Fitted, gradients: Floats, covariates: Spread) -> Spread:
    """For a class without scores: the fit's covariance, and the sampling of the covariates."""
    for groups in fitted.groupings:
        is_declared = any(groups is declared for declared in fitted.own_groupings)
        if not is_declared and groups.max() + 1 < len(groups):
            raise ClusterFormulaError(
                "This model's errors can only come from its own covariance, which does not "
                "treat the units of unit= as groups. Fit it with the units as its groups, or "
                "pass cov_type='fit' to take the rows as independent."
            )
    own = fitted.covariance(fitted.settings.kind)
    df = covariates.df[0]
    if fitted.settings.is_robust:
        # A sandwich over n units is too small by (n - 1) / n.
        gradients = gradients * np.sqrt(1 + 1 / np.where(df > 0, df, np.inf))[:, None]
    elif not fitted.groupings:
        df = np.full(len(df), own.t_df)
    return covariates._replace(
        covariance=gradients @ own.matrix @ gradients.T + covariates.covariance,
        df=df[None],
        method="sandwich SEs" if fitted.settings.is_robust else "model-based SEs",
    )


def _limits(fitted: Fitted, averages: Averages, events: "_EventSums") -> tuple[float, float]:
    """Least squares on a yes/no response estimates probabilities too."""
    estimator = fitted.score_estimator
    is_linear = estimator is not None and estimator.is_least_squares
    is_in_range = bool((np.abs(averages.values - 0.5) <= 0.5 + 1e-9).all())
    if is_linear and not events.not_binary and is_in_range:
        return 0.0, 1.0
    return fitted.mean_range


def _interval_scale(link: Any, limits: tuple[float, float]) -> Any:
    """The fit's link if it suits `limits`, or else the usual one that does."""
    # Probit and the other links for probabilities derive from Logit.
    if isinstance(link, links.Logit | links.Log):
        return link
    if limits[1] == 1:
        return links.Logit()
    return links.Log() if limits[0] == 0 else links.Identity()


@dataclass(frozen=True)
class _EventSums(Additive):
    fractional: int
    """The number of responses that are not whole numbers."""
    not_binary: int
    squared_weights: Floats
    """By cluster, times the exposure."""
    responses: Floats
    predictions: Floats
    """By cluster, of its own rows."""

    @classmethod
    def of(cls, averaging: Averaging, clustered: ClusteredRows) -> "_EventSums":
        observations = clustered.rows.observations
        response = averaging.predictor.responses(observations)
        weights = observations.weights
        squared = weights / observations.counts * averaging.exposures(observations)
        predicted = averaging.predictor.predicted(clustered.rows.columns, observations.offset)
        return cls(
            fractional=int((response != np.rint(response)).sum()),
            not_binary=int(((response != 0) & (response != 1)).sum()),
            squared_weights=totals_by(clustered.labels, squared, averaging.k),
            responses=totals_by(clustered.labels, weights * response, averaging.k),
            predictions=totals_by(clustered.labels, weights * predicted, averaging.k),
        )

    def sizes(self, exposures: Floats) -> Floats:
        """Each cluster's number of trials, or its exposure, in which an event could have shown."""
        if not self.fractional:
            # Weights on whole numbers are sampling weights, so this is Kish's effective size.
            return exposures**2 / self.squared_weights
        # Weights on shares and rates are their trials or exposures. Without any, they are amounts.
        is_weighted = not np.allclose(self.squared_weights, exposures)
        return exposures if is_weighted else np.full(len(exposures), np.nan)


# A cell without rows has no figures of its own, and is at no end.
@np.errstate(divide="ignore", invalid="ignore")
def _with_exact_limits(
    estimates: Estimates,
    averages: Averages,
    events: _EventSums,
    *,
    counts_events: bool,
    is_independent: bool,
) -> Estimates:
    """For the cells whose responses and fitted mean lie at an end of their range."""
    exposures = averages.sums.exposures
    observed = averages.observed
    sizes = events.sizes(exposures)
    own_gap = np.abs(events.predictions / exposures - observed)
    gap = np.abs(estimates.values - observed)
    expected_events = np.maximum(own_gap, gap) * np.fmax(sizes, 1.0)
    is_at_end = np.isin(observed, estimates.limits)
    is_at_end &= expected_events < _FEWEST_EXPECTED_EVENTS
    if not is_at_end.any():
        return estimates
    is_binomial = estimates.limits[1] == 1
    if not is_independent:
        sizes = sizes / _design_effect(estimates, sizes, ~is_at_end, is_binomial)
    if not isinstance(averages.averaging.predictor.link, links.Identity):
        # An adjusted mean vanishes with the cluster's own, but keeps its ratio to it.
        sizes = sizes * np.divide(own_gap, gap, out=np.ones(len(gap)), where=own_gap * gap > 0)
    has_limit = is_at_end & ~np.isnan(sizes) & (is_binomial or counts_events)
    covariance = estimates.covariance.copy()
    covariance[is_at_end] = covariance[:, is_at_end] = 0.0
    covariance[is_at_end & ~has_limit] = covariance[:, is_at_end & ~has_limit] = np.nan
    return replace(
        estimates,
        values=np.where(is_at_end, observed, estimates.values),
        covariance=covariance,
        exact=ExactLimits(np.where(has_limit, sizes, np.nan), is_binomial),
    )


def _design_effect(estimates: Estimates, sizes: Floats, others: Bools, is_binomial: bool) -> float:
    """How many times more the other clusters' means vary than with independent events."""
    values = estimates.values
    variances = np.diag(estimates.covariance)
    nominal = (values * (1 - values) if is_binomial else values) / sizes
    usable = others & np.isfinite(variances) & (nominal > 0)
    return max(float(np.mean(variances[usable] / nominal[usable])), 1.0) if usable.any() else 1.0


class Changes(NamedTuple):
    """Which averages are compared: shape (clusters, changes). A slope is its own average."""

    first: Ints
    second: Ints

    @classmethod
    def of(cls, k: int, level_count: int, reference: int) -> "Changes":
        averages = np.arange(k * level_count).reshape(k, level_count)
        if level_count == 1:
            return cls(averages, averages)
        second = np.delete(averages, reference, axis=1)
        return cls(np.broadcast_to(averages[:, [reference]], second.shape), second)

    @property
    def is_slope(self) -> bool:
        return self.first is self.second


class Effects(NamedTuple):
    """By cluster, and within it by change."""

    found: Contrasts
    p_equal: Floats
    """By change."""
    method: str


def estimate_effects(
    means: Means, changes: Changes, *, scale: str, alpha: float, is_own_covariance: bool
) -> Effects:
    estimates = means.estimates.only(means.is_determined)
    first = changes.first.ravel()
    second = changes.second.ravel()
    if changes.is_slope:
        found = _slopes(estimates, scale, alpha)
        tested = [estimates]
    else:
        found = contrasts(estimates, first, second, scale=scale, alpha=alpha)
        additive = _additive(estimates, scale)
        pairs = zip(changes.first.T, changes.second.T, strict=True)
        tested = [additive.differenced(*pair) for pair in pairs]
    p_equal = [equality_p_value(own, is_own_covariance=is_own_covariance) for own in tested]
    is_determined = means.is_determined[first] & means.is_determined[second]
    return Effects(where_determined(found, is_determined), np.array(p_equal), estimates.method)


def where_determined(found: Contrasts, is_determined: Bools) -> Contrasts:
    values, *intervals, p_values = (
        np.where(is_determined, own, np.nan)
        for own in (found.values, *found.intervals, found.p_values)
    )
    return Contrasts(values, Intervals(*intervals), p_values)


def _slopes(estimates: Estimates, scale: str, alpha: float) -> Contrasts:
    if scale != "difference":
        raise ClusterFormulaError(
            f"A slope is a difference per unit, and has no scale={scale!r}. Leave scale= out."
        )
    intervals = estimates.intervals(alpha)
    p_values = 2 * special.stdtr(estimates.df, -np.abs(estimates.values) / intervals.se)
    return Contrasts(estimates.values, intervals, p_values)


def _additive(estimates: Estimates, scale: str) -> Estimates:
    """The estimates on a scale where effects are differences, with variances fit for a test."""
    if scale != "difference":
        # Without events there is no logarithm, and its NaN leaves the cluster out of the test.
        return on_log_scale(estimates, scale)
    if estimates.exact is None:
        return estimates
    # A cell without events has no variance of its own, and gets that of one event.
    one_event = np.nan_to_num(1 / estimates.exact.sizes**2)
    return replace(estimates, covariance=estimates.covariance + np.diag(one_event))
