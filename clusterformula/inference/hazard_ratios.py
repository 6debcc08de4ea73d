"""Hazard ratios between clusters, and of a variable within each."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from clusterformula.arrays import Floats, Ints, totals_by
from clusterformula.chunks import Chunks
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.term import ClusterTerm
from clusterformula.inference.contrasts import Contrasts
from clusterformula.inference.effects import Changes, Effects, where_determined
from clusterformula.inference.equality import equality_p_value
from clusterformula.inference.estimates import Estimates, Intervals
from clusterformula.inference.influence import Spread
from clusterformula.models.averages import Averaging, ClusteredRows
from clusterformula.models.covariance import checked_cov_type
from clusterformula.models.estimands import Estimand
from clusterformula.models.groups import groups_in_each
from clusterformula.models.local_fit import LocalFit
from clusterformula.models.survival.influence import CoxInfluence
from clusterformula.models.terms import require_adjustable, require_whole_factor

# A group's leverage is summed over all coefficients, so it may pass 1. This at most doubles it.
_MOST_LEVERAGE = 0.75


def hazard_ratios(
    fitted: LocalFit,
    term: ClusterTerm,
    *,
    first: Ints,
    second: Ints,
    alpha: float,
    cov_type: str | None,
) -> tuple[Contrasts, str]:
    """Of `second` to `first`, with the model's other terms held fixed; and the errors' method."""
    require_whole_factor(term)
    averaging = Averaging.of(fitted.design, term, True, *fitted.averaged_predictor)
    if averaging.needs_values:
        require_adjustable(fitted.design, term, fitted.data_columns)
    hazards = _Hazards(fitted, averaging, fitted.clustered_rows(term, averaging), cov_type)
    if not hazards.influence.determines(hazards.contrasts(first, second)):
        raise ClusterFormulaError(
            f"The hazard ratios of {term.call} cannot be estimated: a cluster coincides with the "
            "strata or with a level of a covariate, or is never at risk beside the others. Drop "
            "those strata or that covariate, or lower k."
        )
    return hazards.ratios(first, second, alpha), hazards.method


def hazard_effects(
    fitted: LocalFit, estimand: Estimand, changes: Changes, *, alpha: float, cov_type: str | None
) -> Effects:
    """A variable's hazard ratio in each cluster: the geometric mean over the cluster's rows."""
    assert estimand.rows is not None
    hazards = _Hazards(fitted, estimand.averaging, estimand.rows, cov_type)
    first = changes.first.ravel()
    second = changes.second.ravel()
    contrasts = hazards.contrasts(first, second)
    is_determined = np.array([hazards.influence.determines(own[None]) for own in contrasts])
    found = where_determined(hazards.ratios(first, second, alpha), is_determined)
    p_equal = [
        hazards.equality_p_value(contrasts[rows[np.isfinite(found.intervals.se[rows])]])
        for rows in np.arange(len(first)).reshape(changes.first.shape).T
    ]
    return Effects(found, np.array(p_equal), hazards.method)


class _Hazards:
    """Log hazards, each averaged over some rows, up to the baseline."""

    def __init__(
        self,
        fitted: LocalFit,
        averaging: Averaging,
        rows: Chunks[ClusteredRows],
        cov_type: str | None,
    ) -> None:
        own_kind = fitted.settings.kind
        self._kind = None if cov_type is None else checked_cov_type(cov_type, own_kind)
        fitted.required_estimator()
        self._fitted = fitted
        self._is_slope = averaging.is_slope
        sums = rows.total(averaging.sums)
        self._gradients = sums.gradients / sums.denominators[:, None]
        self._labels = rows.gathered().labels
        self._is_pooled = averaging.is_pooled
        self.influence = CoxInfluence(
            fitted.design_rows, fitted.coefficients, fitted.adapter.model.ties
        )
        if self._kind is None:
            self._groupings = fitted.groupings
            self.method = "cluster-robust SEs" if self._groupings else "robust SEs"
        else:
            self._groupings = fitted.own_groupings if self._kind == "cluster" else []
            self.method = "fit's SEs" if self._kind == own_kind else f"{self._kind} SEs"

    def contrasts(self, first: Ints, second: Ints) -> Floats:
        if self._is_slope:
            return self._gradients[second]
        return self._gradients[second] - self._gradients[first]

    def ratios(self, first: Ints, second: Ints, alpha: float) -> Contrasts:
        contrasts = self.contrasts(first, second)
        variances = np.zeros(len(contrasts))
        df = np.full(len(contrasts), np.inf)
        for spread in self._spreads(contrasts, _squares):
            variances = np.maximum(variances, spread.covariance)
            df = np.minimum(df, spread.df)
        errors = np.sqrt(np.where(variances > 0, variances, np.nan))
        k = len(self._gradients)
        for groups in [] if self._is_pooled else self._groupings:
            # A cell's only group is fitted exactly, and shows nothing of its variance.
            is_alone = groups_in_each(self._labels, groups, k) < 2
            errors[is_alone[first] | is_alone[second]] = np.nan
        logs = contrasts @ self._fitted.coefficients
        reach = special.stdtrit(df, 1 - alpha / 2) * errors
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.exp(logs)
            intervals = Intervals(values * errors, np.exp(logs - reach), np.exp(logs + reach))
        ratios = Contrasts(values, intervals, 2 * special.stdtr(df, -np.abs(logs) / errors))
        if not self._is_pooled:
            self._mend_eventless(ratios, first, second, alpha)
        return ratios

    def equality_p_value(self, contrasts: Floats) -> float:
        """The largest under any of the covariances."""
        if not len(contrasts):
            return np.nan
        p_values = []
        for spread in self._spreads(contrasts, _products):
            estimates = Estimates(
                values=contrasts @ self._fitted.coefficients,
                method=self.method,
                limits=(-np.inf, np.inf),
                **spread._asdict(),
            )
            p_values.append(equality_p_value(estimates, is_own_covariance=self._kind is not None))
        return float(np.max(p_values))

    def _spreads(
        self, contrasts: Floats, multiply: Callable[[Floats, Floats], Floats]
    ) -> Iterator[Spread]:
        """By default the model's own, and the sandwich of each grouping.

        With few events in a cluster the sandwich alone is far too small.
        """
        infinite = np.full(len(contrasts), np.inf)
        if self._kind is not None:
            matrix = self._fitted.covariance(self._kind).matrix
            yield Spread(multiply(contrasts @ matrix, contrasts), infinite)
            return
        influence = self.influence
        matrix = influence.covariance(np.eye(contrasts.shape[1]))
        yield Spread(multiply(contrasts @ matrix, contrasts), infinite)
        units: list[Ints | None] = [*self._groupings] or [None]
        for groups in units:
            leverages = np.minimum(influence.leverages(groups), _MOST_LEVERAGE)
            influences = influence.influences(contrasts, groups)
            sandwich = multiply(influences / (1 - leverages), influences)
            if groups is None:
                yield Spread(sandwich, infinite)
                continue
            shares = influence.variance_shares(contrasts, groups)
            with np.errstate(invalid="ignore"):
                effective = np.square(shares.sum(axis=1)) / np.square(shares).sum(axis=1)
            yield Spread(sandwich, np.maximum(effective - 1, 1.0), len(leverages) - 1)

    def _mend_eventless(self, ratios: Contrasts, first: Ints, second: Ints, alpha: float) -> None:
        k = len(self._gradients)
        status = self._fitted.design_rows.observations.extras["status"]
        events = totals_by(self._labels, status, k)
        expected = totals_by(self._labels, self.influence.likelihood.expected, k)
        logs = self.contrasts(first, second) @ self._fitted.coefficients
        for pair in np.flatnonzero((events[first] == 0) | (events[second] == 0)):
            cells = [first[pair], second[pair]]
            for figures in (ratios.values, ratios.p_values, *ratios.intervals):
                figures[pair] = np.nan
            if events[cells].any() and expected[cells].all():
                # The events that each would expect without the ratio, up to a common factor.
                exposures = expected[cells] / np.exp([0.0, logs[pair]])
                _set_exact(ratios, int(pair), events[cells], exposures, alpha)
            if self._groupings:
                for figures in (ratios.p_values, *ratios.intervals):
                    figures[pair] = np.nan


def _squares(first: Floats, second: Floats) -> Floats:
    """The diagonal of `_products`."""
    squares: Floats = np.einsum("ij,ij->i", first, second)
    return squares


def _products(first: Floats, second: Floats) -> Floats:
    return first @ second.T


def _set_exact(
    ratios: Contrasts, pair: int, events: Floats, exposures: Floats, alpha: float
) -> None:
    """Where a cluster has no events: the binomial limit for its share of the pair's events."""
    intervals = ratios.intervals
    total = events.sum()
    share = exposures[events.argmax()] / exposures.sum()
    limit = share / (1 - share) * np.expm1(-np.log(alpha / 2) / total)
    ratios.p_values[pair] = min(2 * share**total, 1.0)
    if events[0]:
        ratios.values[pair] = intervals.ci_low[pair] = 0.0
        intervals.ci_high[pair] = limit
    else:
        ratios.values[pair] = intervals.ci_high[pair] = np.inf
        intervals.ci_low[pair] = 1 / limit
