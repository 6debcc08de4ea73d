"""What a Cox fit's tables and figure show: hazard ratios, survival curves and their medians.

Hazard ratios are contrasts of `LogHazards`, which are averages like any other means. Their default
error is the larger of the robust one and the model's. A cluster's own curve is Kaplan and Meier's.
An adjusted one is a `Standardisation` of the model's curves. Both take their limits from the fit's
`Dependence`.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from clusterformula.arrays import Bools, Floats, Ints, batches, totals_by
from clusterformula.errors import ClusterFormulaError
from clusterformula.inference.dependence import Dependence, dependence_of
from clusterformula.inference.estimands import Estimand
from clusterformula.inference.estimates import Contrasts, Intervals, equality_p_value
from clusterformula.inference.means import Changes, Effects, Means, where_determined
from clusterformula.models.base import Model
from clusterformula.models.cox import Cox
from clusterformula.solvers.rows import Observations
from clusterformula.solvers.survival import RiskSets

# A product of fractions that should be one half misses it by rounding.
_ROUNDING = 1e-9


class LogHazards:
    """The `means` of a Cox fit, of which only differences and slopes have a meaning."""

    def __init__(self, fitted: Cox, estimand: Estimand, means: Means, cov_type: str | None) -> None:
        assert estimand.rows is not None
        self._fitted = fitted
        self._averaging = estimand.averaging
        self._labels = estimand.rows.gathered().labels
        self._gradients = means.gradients
        self._cov_type = cov_type
        self._estimates = [means.estimates]
        if cov_type is None:
            # With few events in a cluster the sandwich alone is far too small.
            covariance = means.gradients @ fitted.model_covariance @ means.gradients.T
            df = np.full(len(covariance), np.inf)
            self._estimates.append(
                replace(means.estimates, covariance=covariance, df=df, most_df=np.inf)
            )

    def determines(self, first: Ints, second: Ints) -> Bools:
        gradients = self._gradients[second]
        if not self._averaging.is_slope:
            gradients = gradients - self._gradients[first]
        return self._fitted.determines(gradients)

    def ratios(self, first: Ints, second: Ints, alpha: float) -> Contrasts:
        """Of `second` to `first`, or for each unit of a slope, with the largest of the errors."""
        values = self._estimates[0].values
        if self._averaging.is_slope:
            logs = values[second]
            spreads = [(np.diag(own.covariance)[second], own.df[second]) for own in self._estimates]
        else:
            logs = values[second] - values[first]
            spreads = [own.of_differences(first, second) for own in self._estimates]
        variances = np.max([variance for variance, _ in spreads], axis=0)
        df = np.min([df for _, df in spreads], axis=0)
        errors = np.sqrt(np.where(variances > 0, variances, np.nan))
        reach = special.stdtrit(df, 1 - alpha / 2) * errors
        with np.errstate(over="ignore", invalid="ignore"):
            values = np.exp(logs)
            intervals = Intervals(values * errors, np.exp(logs - reach), np.exp(logs + reach))
        ratios = Contrasts(values, intervals, 2 * special.stdtr(df, -np.abs(logs) / errors))
        if not self._averaging.is_pooled:
            self._mend_eventless(ratios, logs, np.array([first, second]), alpha)
        return ratios

    def effects(self, changes: Changes, alpha: float) -> Effects:
        """A variable's hazard ratio in each cluster: the geometric mean over the cluster's rows."""
        first = changes.first.ravel()
        second = changes.second.ravel()
        found = where_determined(self.ratios(first, second, alpha), self.determines(first, second))
        has_error = np.isfinite(found.intervals.se).reshape(changes.first.shape)
        p_equal = []
        for pair, is_known in zip(
            zip(changes.first.T, changes.second.T, strict=True), has_error.T, strict=True
        ):
            tested = [
                own if changes.is_slope else own.differenced(*pair) for own in self._estimates
            ]
            is_own = self._cov_type is not None
            p_values = [
                equality_p_value(own.only(is_known), is_own_covariance=is_own) for own in tested
            ]
            p_equal.append(np.max(p_values))
        return Effects(found, np.array(p_equal), self._estimates[0].method)

    def _mend_eventless(self, ratios: Contrasts, logs: Floats, pairs: Ints, alpha: float) -> None:
        fitted = self._fitted
        events = totals_by(self._labels, fitted.observations.extras["status"], self._averaging.k)
        expected = totals_by(self._labels, fitted.likelihood.expected, self._averaging.k)
        is_independent = dependence_of(fitted, self._cov_type).is_independent
        for pair in np.flatnonzero((events[pairs] == 0).any(axis=0)):
            cells = pairs[:, pair]
            for figures in (ratios.values, ratios.p_values, *ratios.intervals):
                figures[pair] = np.nan
            if events[cells].any() and expected[cells].all():
                # The events that each would expect without the ratio, up to a common factor.
                exposures = expected[cells] / np.exp([0.0, logs[pair]])
                _set_exact(ratios, int(pair), events[cells], exposures, alpha)
            if not is_independent:
                for figures in (ratios.p_values, *ratios.intervals):
                    figures[pair] = np.nan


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


class SurvivalCurve(NamedTuple):
    """Kaplan and Meier's, just after each time of an event, with limits on the log scale."""

    observations: Observations
    times: Floats
    survival: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(
        cls, observations: Observations, dependence: Dependence, alpha: float
    ) -> "SurvivalCurve":
        """Over all strata together. The variance is Greenwood's, or larger with groups."""
        extras = {name: own for name, own in observations.extras.items() if name != "strata"}
        sets = RiskSets(replace(observations, extras=extras))
        at_risk = sets.ranges.sums_covering(np.ones(len(observations)))
        hazards = sets.event_counts / at_risk
        survival = np.cumprod(1 - hazards)
        survivors = np.where(survival > 0, at_risk - sets.event_counts, np.nan)
        grouped = partial(_grouped_variance, sets, hazards, survivors)
        reach = dependence.reach(np.cumsum(hazards / survivors), grouped, alpha)
        high = np.minimum(survival * np.exp(reach), 1.0)
        return cls(observations, sets.times, survival, survival * np.exp(-reach), high)

    def medians(self) -> list[float]:
        """The median, and its lower and upper limits. Each is missing if it is never reached."""
        return [self._halfway(curve) for curve in (self.survival, self.low, self.high)]

    def at_risk(self, times: Floats) -> Ints:
        observations = self.observations
        entries = observations.extras.get("entry", np.zeros(len(observations)))
        entered = np.searchsorted(np.sort(entries), times, side="right")
        return entered - np.searchsorted(np.sort(observations.response), times, side="left")

    def _halfway(self, curve: Floats) -> float:
        """As in R's survival, the middle of any stretch on which the curve is just one half."""
        reached = self.times[curve <= 0.5 + _ROUNDING]
        passed = self.times[curve < 0.5 - _ROUNDING]
        if not len(reached):
            return np.nan
        return float((reached[0] + passed[0]) / 2 if len(passed) else reached[0])


def survival_curves(
    fitted: Model, labels: Ints, alpha: float, cov_type: str | None
) -> tuple[list[SurvivalCurve], str]:
    """One for each label, from its own rows; and in a few words, the method of their errors."""
    dependence = dependence_of(fitted, cov_type)
    curves = []
    for level in range(labels.max() + 1):
        rows = np.flatnonzero(labels == level)
        observations = fitted.design_rows.observations.take(rows)
        curves.append(SurvivalCurve.of(observations, dependence.take(rows), alpha))
    return curves, "Kaplan-Meier" if dependence.is_independent else "Kaplan-Meier, cluster-robust"


def _grouped_variance(sets: RiskSets, hazards: Floats, survivors: Floats, groups: Ints) -> Floats:
    """Of the log of the curve, from each group's influence on it. It takes O(groups * sets)."""
    variance = np.zeros(len(sets))
    count = int(groups.max()) + 1
    for batch in batches(count, len(sets) + 1):
        is_inside = (groups >= batch.start) & (groups < batch.stop)
        own = groups - batch.start
        changes = np.zeros((own[is_inside].max() + 1, len(sets) + 1))
        events = np.zeros((len(changes), len(sets)))
        np.add.at(changes, (own[is_inside], sets.starts[is_inside]), 1.0)
        np.add.at(changes, (own[is_inside], sets.stops[is_inside]), -1.0)
        is_own_event = is_inside[sets.events]
        np.add.at(events, (own[sets.events[is_own_event]], sets.event_sets[is_own_event]), 1.0)
        residuals = events - np.cumsum(changes[:, :-1], axis=1) * hazards
        variance += np.square(np.cumsum(residuals / survivors, axis=1)).sum(axis=0)
    return variance


class Standardisation:
    """The model's survival curves averaged over all rows, with only their cell changed."""

    def __init__(self, fitted: Cox, estimand: Estimand) -> None:
        fitted.require_refittable()
        term, self._averaging, rows, self._clusters = estimand
        assert rows is not None
        gradients = rows.total(self._averaging.sums).gradients
        if not fitted.determines(gradients - gradients[0]).all():
            raise ClusterFormulaError(
                f"The adjusted survival of {term.call} cannot be estimated: a cluster coincides "
                "with the strata or with a level of a covariate. Lower k, or use adjusted=False."
            )
        self._fitted = fitted
        self._clustered = rows.gathered()
        self._dependence = dependence_of(fitted)
        self._sets = fitted.risk_sets
        self._likelihood = fitted.likelihood
        self._hazards = self._likelihood.hazards
        self.times = np.unique(self._sets.times)

    def medians(self) -> Floats:
        def is_past_median(risks: Floats, time: float) -> bool:
            cumulative = self._until(self._hazards, time)[self._sets.row_strata]
            return bool(np.exp(-cumulative * risks).mean() <= 0.5)

        positions = [
            bisect_left(self.times, True, key=partial(is_past_median, risks))
            for _, risks in self._moved()
        ]
        return np.append(self.times, np.nan)[positions]

    def curves(self, times: Floats, alpha: float) -> Floats:
        """Each curve, and its lower and upper limits: shape (cells, 3, times).

        A row moves a curve by its own term in the average, through Breslow's baseline hazard, and
        through the coefficients. Limits are on the scale of log(-log), from the sum of the squared
        influences of rows or groups. It takes O(cells * times * rows * columns).
        """
        sets = self._sets
        observations = self._clustered.rows.observations
        columns = self._clustered.rows.columns
        own_risks = np.exp(self._likelihood.linear)
        set_means = np.array([sets.ranges.sums_covering(own * own_risks) for own in columns])
        set_means /= sets.ranges.sums_covering(own_risks)
        on_coefficients = self._fitted.influences
        curves = np.empty((self._averaging.k, 3, len(times)))
        for cell, (moved, risks) in enumerate(self._moved()):
            for position, time in enumerate(times):
                cumulative = self._until(self._hazards, time)[sets.row_strata]
                chances = np.exp(-cumulative * risks)
                survival = float(chances.mean())
                # How fast the curve falls with each row's, and each stratum's, cumulative hazard.
                falls = chances * risks / len(risks)
                by_stratum = totals_by(sets.row_strata, falls)
                passed = self._hazards * (sets.times <= time) * by_stratum[sets.strata]
                gradient = set_means @ passed - moved @ (falls * cumulative)
                jumps = passed / sets.event_counts
                influence = (chances - survival) / len(risks) + gradient @ on_coefficients
                influence += own_risks * sets.ranges.sums_within(jumps * self._hazards)
                influence[sets.events] -= jumps[sets.event_sets]
                curves[cell, :, position] = self._with_limits(survival, influence, alpha)
        # Without events a cluster's coefficient is infinite, and its influences mean nothing.
        events = totals_by(self._clusters[self._clustered.labels], observations.extras["status"])
        curves[events[self._clusters] == 0, 1:] = np.nan
        return curves

    def _with_limits(self, survival: float, influence: Floats, alpha: float) -> Floats:
        def grouped(groups: Ints) -> Floats:
            return np.array([np.square(totals_by(groups, influence)).sum()])

        reach = self._dependence.reach(np.square(influence).sum(keepdims=True), grouped, alpha)
        with np.errstate(all="ignore"):
            powers = np.exp(np.array([1, -1]) * reach / (survival * -np.log(survival)))
            return np.append(survival, survival**powers)

    def _until(self, by_set: Floats, time: float) -> Floats:
        """The total in each stratum."""
        sets = self._sets
        return totals_by(sets.strata, by_set * (sets.times <= time), sets.row_strata.max() + 1)

    def _moved(self) -> Iterator[tuple[Floats, Floats]]:
        """With all rows in each cell in turn: the design's columns, and the relative risks."""
        own = self._clustered.rows.columns
        for part in self._averaging.pieces(self._clustered):
            change = self._fitted.coefficients @ (part.columns - own)
            yield part.columns, np.exp(self._likelihood.linear + change)
