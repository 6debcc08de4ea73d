"""Which rows depend on each other, and so how their influences become a covariance.

This is the one route to the default errors, for every class of model. A dependence finds the parts
of the sample that are independent: rows, groups, or a time series' innovations. It corrects their
influences for leverage, sums their squares, and gives the degrees of freedom. `dependence_of` reads
it from a fit.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import special
from statsmodels.stats.sandwich_covariance import S_hac_simple

from clusterformula.arrays import Floats, Ints
from clusterformula.chunks import Chunks
from clusterformula.inference.influence import Contributions, Influence, InfluenceSums, Spread
from clusterformula.inference.leverage import (
    GroupCorrection,
    GroupedResiduals,
    corrected_by_row,
    group_corrections,
)
from clusterformula.inference.serial import Autoregression
from clusterformula.models.averages import ClusteredRows
from clusterformula.models.covariance import CLUSTERED_TYPES, checked_cov_type
from clusterformula.models.fitted import Fitted
from clusterformula.solvers.estimator import Regression
from clusterformula.solvers.group_sums import ByGroup, group_codes, numbered

_Sums = TypeVar("_Sums")

# Leaving out this much of a variance turns 95% coverage into 93.7%.
_MOST_UNSEEN_SHARE = 0.1


def dependence_of(fitted: Fitted, cov_type: str | None = None) -> "Dependence":
    """All that is known of the rows, or with `cov_type` only what that covariance allows for."""
    if cov_type is not None:
        is_clustered = checked_cov_type(cov_type, fitted.settings.kind) in CLUSTERED_TYPES
        return Grouped(fitted.own_groupings) if is_clustered else Dependence()
    if fitted.is_grouped:
        return Grouped(fitted.groupings)
    return Serial(fitted.settings.lags) if fitted.settings.is_serial else Dependence()


class Dependence:
    """None: the rows are independent. It takes one pass."""

    is_independent = True

    def spread(
        self,
        influence: Influence,
        rows: Chunks[ClusteredRows],
        beside: Callable[[ClusteredRows], _Sums],
    ) -> tuple[Spread, _Sums]:
        """With the total of some sums `beside`, which share a pass where they can."""
        sums, others = rows.total(lambda chunk: (_row_sums(influence, chunk), beside(chunk)))
        return sums.spread(influence.averaging.is_slope, "robust SEs"), others

    def reach(self, variances: Floats, grouped: Callable[[Ints], Floats], alpha: float) -> Floats:
        """The half-widths of intervals along a curve, whose points need no covariance.

        `variances` hold for independent rows. `grouped` sums the squared influences of groups.
        """
        reach: Floats = special.ndtri(1 - alpha / 2) * np.sqrt(variances)
        return reach

    def take(self, rows: Ints) -> "Dependence":
        return self


def _row_sums(influence: Influence, clustered: ClusteredRows) -> InfluenceSums:
    """Each slice's sums have k * k numbers, so they are added as they come."""

    def sums(rows: ClusteredRows, regression: Regression | None) -> InfluenceSums:
        counts = rows.rows.observations.counts
        if regression is None or not influence.averaging.is_adjusted:
            return influence.sums(influence.of_rows(rows, regression), counts)
        factors = corrected_by_row(regression.columns, np.ones(1), counts)
        own = influence.of_rows(rows, regression._replace(residuals=regression.residuals * factors))
        # An average that leans on an exactly fitted row has, in effect, that row alone.
        is_exact = (factors == 0).any(axis=0)
        exact = own.variances[..., is_exact]
        own.variances[..., is_exact] = np.where(exact > _MOST_UNSEEN_SHARE, 1.0, exact)
        return influence.sums(own, counts)

    slices = influence.in_slices(clustered)
    return reduce(operator.add, (sums(rows, regression) for _, rows, regression in slices))


@dataclass(frozen=True)
class Grouped(Dependence):
    """Rows within groups, in one way or two. Adjusted averages take two more passes."""

    groupings: list[Ints]
    """Empty where each chunk brings the groups of its own rows."""
    is_independent = False

    def spread(
        self,
        influence: Influence,
        rows: Chunks[ClusteredRows],
        beside: Callable[[ClusteredRows], _Sums],
    ) -> tuple[Spread, _Sums]:
        def by(groups: Ints) -> Spread:
            return _group_spread(influence, rows.map(lambda chunk: chunk.in_groups(groups)))

        others = rows.total(beside)
        spreads = list(map(by, self.groupings)) or [_group_spread(influence, rows)]
        if len(spreads) == 1:
            return spreads[0], others
        first, second = self.groupings
        both = by(group_codes(first * (second.max() + 1) + second))
        covariance = _two_way([own.covariance for own in spreads], both.covariance)
        df = np.minimum(*(own.df for own in spreads))
        return Spread(covariance, df, both.method, min(own.most_df for own in spreads)), others

    def reach(self, variances: Floats, grouped: Callable[[Ints], Floats], alpha: float) -> Floats:
        df = np.array([groups.max() or np.nan for groups in self.groupings])
        each = [
            grouped(groups) * (1 + 1 / own) for groups, own in zip(self.groupings, df, strict=True)
        ]
        total = each[0]
        if len(each) > 1:
            # Single rows stand in for the groups that both ways share, which errs on the safe side.
            total = _two_way([own[:, None, None] for own in each], variances[:, None, None]).ravel()
        by_groups = special.stdtrit(df.min(), 1 - alpha / 2) * np.sqrt(total)
        reach: Floats = np.maximum(by_groups, super().reach(variances, grouped, alpha))
        return reach

    def take(self, rows: Ints) -> "Grouped":
        return Grouped([group_codes(groups[rows]) for groups in self.groupings])


def _two_way(each: list[Floats], both: Floats) -> Floats:
    """Cameron, Gelbach and Miller's (2011) sum, with neither grouping allowed to lower it."""
    total = both.copy()
    for covariance in each:
        variances, directions = np.linalg.eigh(covariance - both)
        total += directions * np.maximum(variances, 0.0)[:, None] @ directions.swapaxes(1, 2)
    return total


class _GroupedRows(NamedTuple):
    """What the passes over a chunk share."""

    clustered: ClusteredRows
    regression: Regression | None
    """If its residuals are to be corrected."""

    def residuals(self) -> list[GroupedResiduals]:
        """Each part of a row is a row of its group."""
        assert self.regression is not None
        columns, residuals, _ = self.regression
        groups = np.tile(self.clustered.rows.observations.required_groups, len(residuals))
        return [
            GroupedResiduals(columns.reshape(len(columns), len(groups)), residuals.ravel(), groups)
        ]


def _group_spread(influence: Influence, rows: Chunks[ClusteredRows]) -> Spread:
    is_adjusted = influence.averaging.is_adjusted
    grouped = rows.map(
        lambda chunk: _GroupedRows(chunk, influence.regression(chunk.rows) if is_adjusted else None)
    )
    correction = None
    own_factor = 1.0
    if is_adjusted:
        if influence.linearisation:
            correction = group_corrections(grouped.map(_GroupedRows.residuals), 1)[0]
            count = correction.group_count
        else:
            count = len(rows.total(_group_sizes).groups)
        own_factor = np.sqrt(count / max(count - 1, 1))

    outcomes = len(influence.outcomes)
    k = influence.averaging.k
    # The tables of `Contributions`. Unless the averages are adjusted, the variances are the shares.
    height = outcomes + 1
    if correction:
        height += outcomes
    summarise = partial(_group_totals, influence, correction, own_factor, height)
    sums = []
    count = 0
    for part in grouped.in_whole_groups(height * k):
        table = part.total(summarise).sums.reshape(height, k, -1)
        count += table.shape[2]
        for start in range(0, table.shape[2], influence.step):
            some = table[..., start : start + influence.step]
            own, shares, variances = np.split(some, [outcomes, outcomes + 1])
            groups = Contributions(own, shares, variances if correction else shares)
            sums.append(influence.sums(groups, np.ones(some.shape[2])))
    spread = reduce(operator.add, sums).spread(influence.averaging.is_slope, "cluster-robust SEs")
    return spread._replace(most_df=count - 1)


def _group_sizes(chunk: ClusteredRows) -> ByGroup:
    observations = chunk.rows.observations
    return ByGroup.of(observations.required_groups, observations.counts[None])


def _group_totals(
    influence: Influence,
    correction: GroupCorrection | None,
    own_factor: float,
    height: int,
    chunk: _GroupedRows,
) -> ByGroup:
    clustered, whole = chunk
    if correction and whole:
        corrected = correction.applied(*chunk.residuals())
        whole = whole._replace(residuals=corrected.reshape(whole.residuals.shape))
    codes, groups = numbered(clustered.rows.observations.required_groups)
    sums = np.zeros((len(groups), height * influence.averaging.k))
    for rows, part, regression in influence.in_slices(clustered, whole):
        tables = np.concatenate(influence.of_rows(part, regression, own_factor))[:height]
        own = ByGroup.of(codes[rows], np.concatenate(tables))
        sums[own.groups] += own.sums.T
    return ByGroup(groups, sums.T)


@dataclass(frozen=True)
class Serial(Dependence):
    """The rows, in their order, are one time series.

    An error is a weighted sum of earlier innovations, which are independent. So an innovation's
    influence is that of its own row and of all the later rows that it reaches. The covariates' part
    gets Newey and West's estimate, on `lags`.
    """

    lags: int | None
    is_independent = False

    def spread(
        self,
        influence: Influence,
        rows: Chunks[ClusteredRows],
        beside: Callable[[ClusteredRows], _Sums],
    ) -> tuple[Spread, _Sums]:
        influence = replace(influence, needs_leverages=True)
        clustered = rows.gathered()
        regression = influence.regression(clustered.rows)
        if regression is None:
            return super().spread(influence, rows, beside)
        counts = clustered.rows.observations.counts
        regression = _by_persistence(regression)
        parts = zip(regression.residuals, regression.columns.swapaxes(0, 1), strict=True)
        processes = [Autoregression.of(residuals, columns) for residuals, columns in parts]
        innovations = list(map(Autoregression.innovations, processes, regression.residuals))
        corrected = corrected_by_row(regression.columns, np.array(innovations), counts)
        backwards = influence.reach(regression)[..., ::-1]
        by_row = sum(
            process.accumulated(backwards[:, :, part])[..., ::-1] * corrected[part]
            for part, process in enumerate(processes)
        )
        covariates = [S_hac_simple(own.T, self.lags) for own in influence.own_terms(clustered)]
        covariance = np.einsum("oki,oli->okl", by_row, by_row) + covariates

        sums = influence.sums(influence.of_rows(clustered, regression), counts)
        row_df = sums.spread(influence.averaging.is_slope, "").df
        process_df = min(own.degrees_of_freedom(len(counts)) for own in processes)
        df = np.maximum(row_df * process_df / (row_df + process_df), np.minimum(row_df, 1.0))
        name = max(processes, key=lambda own: len(own.coefficients)).name
        return Spread(covariance, df, f"{name} robust SEs", df.max()), beside(clustered)


def _by_persistence(regression: Regression) -> Regression:
    """With a row's parts rotated, so that each follows its own past and not the others'.

    Several outcomes often share one slow cause. Spread over their parts, it would show in none.
    """
    columns, residuals, remainder = regression
    lagged = residuals[:, 1:] @ residuals[:, :-1].T
    rotation = np.linalg.eigh(lagged + lagged.T)[1].T
    return Regression(rotation @ columns, rotation @ residuals, remainder)
