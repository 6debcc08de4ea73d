"""Cluster means and rates, with the errors that the fit and the user's choice call for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from statsmodels.genmod.families import links

from clusterformula.arrays import Bools, Floats, Ints
from clusterformula.chunks import Chunks
from clusterformula.errors import ClusterFormulaError
from clusterformula.inference.estimates import Estimates
from clusterformula.inference.events import FEWEST_EXPECTED_EVENTS, ClusterEnds, EventSums
from clusterformula.inference.influence import (
    CoefficientInfluence,
    Influence,
    InfluenceSums,
    Spread,
    two_way,
)
from clusterformula.models.algebra import RFactor, Span
from clusterformula.models.averages import AverageSums, Averaging, ClusteredRows
from clusterformula.models.covariance import checked_cov_type
from clusterformula.models.estimands import Estimand
from clusterformula.models.estimators.base import MeanEstimator, Whitener
from clusterformula.models.fitted import Fitted


class Means(NamedTuple):
    """One for each average."""

    counts: Floats
    exposures: Floats
    observed: Floats
    estimates: Estimates
    is_determined: Bools
    """Where the data does not pin an average down, the fit's pseudo-inverse invents one."""


def estimate_means(fitted: Fitted, estimand: Estimand, cov_type: str | None) -> Means:
    own_kind = fitted.settings.kind
    kind = own_kind if cov_type is None else checked_cov_type(cov_type, own_kind)
    term, averaging, rows, _ = estimand
    averages = _Averages(fitted, averaging, fitted.average_sums(term, averaging, rows))
    if cov_type is None and rows is not None:
        estimates = averages.by_influence(rows)
    else:
        estimates = averages.by_covariance(kind, rows)
        if cov_type not in (None, "fit"):
            estimates = replace(estimates, scale=_interval_scale(fitted.link, estimates.limits))
    if averaging.is_slope:
        estimates = estimates.unbounded()
    is_determined = np.ones(averaging.k, dtype=bool)
    if averaging.is_adjusted:
        is_determined = fitted.span.determines(averages.gradients.T)
    sums = averages.sums
    return Means(sums.counts, sums.exposures, averages.observed, estimates, is_determined)


@dataclass(frozen=True)
class _Averages:
    fitted: Fitted
    averaging: Averaging
    sums: AverageSums

    @property
    def values(self) -> Floats:
        return self.sums.predictions / self.sums.denominators

    @property
    def gradients(self) -> Floats:
        return self.sums.gradients / self.sums.denominators[:, None]

    @property
    def observed(self) -> Floats:
        """NaN in a cell without rows."""
        with np.errstate(invalid="ignore"):
            return self.sums.responses / self.sums.exposures

    @property
    def _is_at_end(self) -> Bools:
        """A link reaches the ends of its range only at infinity, where a gradient means nothing."""
        is_at_end = np.isin(self.observed, self.fitted.mean_range)
        if self.averaging.levels is None or self.averaging.is_slope:
            return is_at_end
        # A part of a cluster need not have a coefficient of its own.
        gap = np.abs(self.values - self.observed) * self.sums.exposures
        return is_at_end & (gap < FEWEST_EXPECTED_EVENTS)

    def by_covariance(self, kind: str, rows: Chunks[ClusteredRows] | None) -> Estimates:
        """The delta method, conditional on the covariates."""
        fitted = self.fitted
        gradients = self.gradients
        gradients[self._is_at_end] = np.nan
        if fitted.settings.with_kind(kind).is_robust:
            # A cluster's only row or group is fitted exactly, and shows nothing of its variance.
            gradients[self.sums.counts == 1] = np.nan
            if kind == fitted.settings.kind and not kind.startswith("hac"):
                gradients[fitted.in_one_group(self.averaging, rows)] = np.nan
        own = fitted.covariance(kind)
        with np.errstate(invalid="ignore"):
            covariance = gradients @ own.matrix @ gradients.T
        return Estimates(
            values=self.values,
            covariance=covariance,
            df=np.full(self.averaging.k, own.t_df),
            most_df=own.t_df,
            method="fit's SEs" if kind == fitted.settings.kind else f"{kind} SEs",
            limits=fitted.mean_range,
        )

    def by_influence(self, rows: Chunks[ClusteredRows]) -> Estimates:
        fitted = self.fitted
        estimator = fitted.score_estimator
        influence = Influence(
            averaging=self.averaging,
            sums=self.sums,
            coefficients=self._coefficient_influence(estimator, rows) if estimator else None,
        )
        is_serial = estimator is not None and fitted.settings.is_serial
        most_df = np.inf
        if fitted.is_grouped:
            events = rows.total(partial(EventSums.of, self.averaging))
            spread = _by_groups(influence, rows, fitted.groupings)
            most_df = spread.most_df
            method = "cluster-robust SEs"
        elif is_serial:
            events = rows.total(partial(EventSums.of, self.averaging))
            spread, process = influence.in_order(rows.gathered(), fitted.settings.lags)
            most_df = float(spread.df.max())
            method = f"{process} robust SEs"
        else:
            events, sums = rows.total(partial(_block_sums, influence))
            spread = sums.spread(self.averaging.is_slope)
            method = "robust SEs"
        if not np.allclose(events.responses, self.sums.responses, atol=self._response_rounding):
            raise ClusterFormulaError(
                "The data has changed since this model was fitted. Fit again, or pass "
                "cov_type='fit'."
            )
        if estimator is None:
            spread = self._with_own_covariance(spread)
            method = "model-based SEs" if not fitted.settings.is_robust else "sandwich SEs"
        covariance = spread.covariance.copy()
        is_unknown = spread.df == 0
        if estimator is not None:
            is_unknown |= self.sums.counts < estimator.fewest_rows
        if self.averaging.is_slope:
            is_unknown |= self._is_at_end
        covariance[is_unknown] = covariance[:, is_unknown] = np.nan
        limits = self._limits(events)
        estimates = Estimates(
            values=self.values,
            covariance=covariance,
            df=spread.df,
            most_df=most_df,
            method=method,
            limits=limits,
            scale=_interval_scale(fitted.link, limits),
        )
        if self.averaging.is_slope:
            return estimates
        ends = ClusterEnds(
            events=events,
            exposures=self.sums.exposures,
            observed=self.observed,
            counts_events=fitted.mean_estimator.counts_events,
            is_dependent=fitted.is_grouped or is_serial,
            is_multiplicative=not isinstance(fitted.link, links.Identity),
        )
        return ends.applied_to(estimates)

    @property
    def _response_rounding(self) -> float:
        return 1e-6 * float(np.abs(self.sums.responses).max()) + 1e-9

    def _coefficient_influence(
        self, estimator: MeanEstimator, rows: Chunks[ClusteredRows]
    ) -> CoefficientInfluence:
        span = self.fitted.span
        whitener = self.fitted.whitener
        if whitener or not estimator.is_least_squares:
            coefficients = self.averaging.coefficients
            factor = rows.total(partial(_working_factor, estimator, coefficients, whitener))
            span = Span.of(factor.r)
        return CoefficientInfluence(
            estimator, span.coefficients, self.gradients @ span.coefficients, whitener
        )

    def _with_own_covariance(self, covariates: Spread) -> Spread:
        """For a class without scores: the fit's covariance, and the sampling of the covariates."""
        fitted = self.fitted
        for groups in fitted.groupings:
            is_declared = any(groups is declared for declared in fitted.own_groupings)
            if not is_declared and groups.max() + 1 < len(groups):
                raise ClusterFormulaError(
                    "This model's errors can only come from its own covariance, which does not "
                    "treat the units of unit= as groups. Fit it with the units as its groups, or "
                    "pass cov_type='fit' to take the rows as independent."
                )
        own = fitted.covariance(fitted.settings.kind)
        gradients = self.gradients
        df = covariates.df
        if fitted.settings.is_robust:
            # A sandwich over n units is too small by (n - 1) / n.
            gradients = gradients * np.sqrt(1 + 1 / np.where(df > 0, df, np.inf))[:, None]
        elif not fitted.groupings:
            df = np.full(len(df), own.t_df)
        return Spread(gradients @ own.matrix @ gradients.T + covariates.covariance, df)

    def _limits(self, events: EventSums) -> tuple[float, float]:
        """Least squares on a yes/no response estimates probabilities too."""
        estimator = self.fitted.score_estimator
        is_linear = estimator is not None and estimator.is_least_squares
        is_in_range = bool((np.abs(self.values - 0.5) <= 0.5 + 1e-9).all())
        if is_linear and not events.not_binary and is_in_range:
            return 0.0, 1.0
        return self.fitted.mean_range


def _block_sums(influence: Influence, block: ClusteredRows) -> tuple[EventSums, InfluenceSums]:
    return EventSums.of(influence.averaging, block), influence.by_row(block)


def _working_factor(
    estimator: MeanEstimator, coefficients: Floats, whitener: Whitener | None, block: ClusteredRows
) -> RFactor:
    root_weights = estimator.linearised(coefficients, block.rows).root_weights
    if whitener is not None:
        return RFactor.of(whitener(block.rows.columns * root_weights))
    return RFactor.of(block.rows.columns, root_weights**2)


def _by_groups(influence: Influence, rows: Chunks[ClusteredRows], groupings: list[Ints]) -> Spread:
    """Without `groupings`, each block brings the groups of its own rows."""
    if not groupings:
        return influence.by_group(rows)
    return grouped_spread(
        lambda groups: influence.by_group(rows.map(lambda block: block.in_groups(groups))),
        groupings,
    )


def grouped_spread(by_group: Callable[[Ints], Spread], groupings: list[Ints]) -> Spread:
    spreads = [by_group(groups) for groups in groupings]
    if len(groupings) == 1:
        return spreads[0]
    first, second = groupings
    cells = np.unique(first * (second.max() + 1) + second, return_inverse=True)[1]
    return two_way(spreads[0], spreads[1], by_group(cells))


def _interval_scale(link: Any, limits: tuple[float, float]) -> Any:
    """The fit's link if it suits `limits`, or else the usual one that does."""
    # Probit and the other links for probabilities derive from Logit.
    if isinstance(link, links.Logit | links.Log):
        return link
    if limits[1] == 1:
        return links.Logit()
    return links.Log() if limits[0] == 0 else links.Identity()
