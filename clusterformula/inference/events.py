"""Exact limits for a cluster with no events, or with nothing else, where a standard error is 0."""

from dataclasses import dataclass, replace

import numpy as np

from clusterformula.arrays import Bools, Floats, totals_by
from clusterformula.chunks import Additive
from clusterformula.inference.estimates import Estimates, ExactLimits
from clusterformula.models.averages import Averaging, ClusteredRows
from clusterformula.models.responses import exposure_of

# An optimiser stops short of an infinite coefficient, but leaves far less than one expected event.
FEWEST_EXPECTED_EVENTS = 0.01


@dataclass(frozen=True)
class EventSums(Additive):
    fractional: int
    """The number of responses that are not whole numbers."""
    not_binary: int
    squared_weights: Floats
    """By cluster, times the exposure."""
    responses: Floats
    predictions: Floats
    """By cluster, of its own rows."""

    @classmethod
    def of(cls, averaging: Averaging, clustered: ClusteredRows) -> "EventSums":
        observations = clustered.rows.observations
        response = observations.response
        weights = observations.weights
        squared = weights**2 / observations.counts * exposure_of(observations, averaging.link)
        linear = clustered.rows.linear(averaging.coefficients) + observations.offset
        predicted = averaging.link.inverse(linear)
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


@dataclass(frozen=True, kw_only=True)
class ClusterEnds:
    """Finds the clusters whose responses and fitted mean lie at an end of their range."""

    events: EventSums
    exposures: Floats
    observed: Floats
    counts_events: bool
    is_dependent: bool
    """Whether rows come in groups or in time order, and so count for less."""
    is_multiplicative: bool
    """Whether, near an end, covariates multiply a mean's distance from it."""

    # A cell without rows has no figures of its own, and is at no end.
    @np.errstate(divide="ignore", invalid="ignore")
    def applied_to(self, estimates: Estimates) -> Estimates:
        sizes = self.events.sizes(self.exposures)
        own_gap = np.abs(self.events.predictions / self.exposures - self.observed)
        gap = np.abs(estimates.values - self.observed)
        expected_events = np.maximum(own_gap, gap) * np.fmax(sizes, 1.0)
        is_at_end = np.isin(self.observed, estimates.limits)
        is_at_end &= expected_events < FEWEST_EXPECTED_EVENTS
        if not is_at_end.any():
            return estimates
        is_binomial = estimates.limits[1] == 1
        if self.is_dependent:
            sizes = sizes / _design_effect(estimates, sizes, ~is_at_end, is_binomial)
        if self.is_multiplicative:
            # An adjusted mean vanishes with the cluster's own, but keeps its ratio to it.
            sizes = sizes * np.divide(own_gap, gap, out=np.ones(len(gap)), where=own_gap * gap > 0)
        has_limit = is_at_end & ~np.isnan(sizes) & (is_binomial or self.counts_events)
        covariance = estimates.covariance.copy()
        covariance[is_at_end] = covariance[:, is_at_end] = 0.0
        covariance[is_at_end & ~has_limit] = covariance[:, is_at_end & ~has_limit] = np.nan
        return replace(
            estimates,
            values=np.where(is_at_end, self.observed, estimates.values),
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
