"""The covariance of averages of predictions, from each observation's influence on them.

A row moves an average twice: by its own term in it, which is the sampling of the covariates, and
through the coefficients. The variance is the sum of the squared influences of independent rows or
groups, so it needs no model of the response's variance. It takes one pass, O(rows * columns * k).

Where a cluster's mean is its rows' mean response, the two parts add up to the row's deviation
from that mean, and the result is the one-sample t interval.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from statsmodels.stats.sandwich_covariance import S_hac_simple

from clusterformula.arrays import Floats
from clusterformula.chunks import Additive, Chunks
from clusterformula.inference.degrees_of_freedom import ShareSums
from clusterformula.inference.leverage import (
    GroupCorrection,
    GroupedResiduals,
    corrected_by_row,
    group_corrections,
    inflation,
)
from clusterformula.inference.serial import Autoregression
from clusterformula.models.averages import AverageSums, Averaging, ClusteredRows
from clusterformula.models.estimators.base import Linearised, MeanEstimator, Whitener
from clusterformula.models.group_sums import ByGroup, numbered
from clusterformula.models.observations import DesignRows

# Numbers in each array of shape (k, rows): 2 MB.
_CHUNK_CELLS = 1 << 18
# Leaving out this much of a variance turns 95% coverage into 93.7%.
_MOST_UNSEEN_SHARE = 0.1


class Spread(NamedTuple):
    covariance: Floats
    df: Floats
    """Of each variance. It is 0 where one row or group decides the average."""
    most_df: float = np.inf
    """What a difference can have."""


class CoefficientInfluence(NamedTuple):
    """How a row's score reaches the averages."""

    estimator: MeanEstimator
    to_basis: Floats
    """Combines the columns into a basis that is orthonormal under the working weights."""
    gradients: Floats
    """Of the averages in that basis, shape (k, rank)."""
    whitener: Whitener | None = None
    """Where the fit models the correlation within groups. It takes all the rows at once."""

    def whitened(self, table: Floats) -> Floats:
        return table if self.whitener is None else self.whitener(table)


@dataclass(frozen=True)
class InfluenceSums(Additive):
    products: Floats
    weight_shares: ShareSums
    variance_shares: ShareSums

    def spread(self, is_slope: bool = False) -> Spread:
        """The df are the fewest under any working model."""
        candidates = [
            self.weight_shares.for_precision_weights(),
            self.weight_shares.for_equal_variances(),
            self.variance_shares.for_precision_weights(),
        ]
        if is_slope:
            candidates.append(self.variance_shares.for_growing_variances())
        return Spread(self.products, np.min(candidates, axis=0).round(9))


class _Units(NamedTuple):
    """Shape (k, rows or groups)."""

    influence: Floats
    shares: Floats
    """Of each cluster's weight."""
    variances: Floats
    """Shares of an adjusted average's variance, were the model's own variance right."""


class _Prepared(NamedTuple):
    """What the passes over a block of grouped rows share."""

    clustered: ClusteredRows
    linearised: Linearised | None
    residuals: GroupedResiduals | None
    """If they are to be corrected."""


def _residuals_alone(block: _Prepared) -> list[GroupedResiduals]:
    assert block.residuals is not None
    return [block.residuals]


def _group_sizes(block: ClusteredRows) -> ByGroup:
    observations = block.rows.observations
    return ByGroup.of(observations.required_groups, observations.counts[None])


@dataclass(frozen=True, kw_only=True)
class Influence:
    averaging: Averaging
    sums: AverageSums
    coefficients: CoefficientInfluence | None
    """None for a model class without scores, which leaves each row's own term."""

    def by_row(self, clustered: ClusteredRows) -> InfluenceSums:
        """For a block of independent observations."""
        # Each chunk's sums have k * k numbers, so they are added as they come.
        return reduce(operator.add, (self._row_sums(part) for _, part in self._chunks(clustered)))

    def _row_sums(self, clustered: ClusteredRows) -> InfluenceSums:
        linearised = self._linearised(clustered.rows)
        if linearised and self.averaging.is_adjusted:
            units = self._corrected_units(clustered, linearised)
        else:
            units = self._units(clustered, linearised)
        return self._sums(units, clustered.rows.observations.counts)

    def _corrected_units(self, clustered: ClusteredRows, linearised: Linearised) -> _Units:
        basis = self._basis(clustered.rows, linearised)
        factors = corrected_by_row(basis, np.ones(1), clustered.rows.observations.counts)
        units = self._units(
            clustered, linearised._replace(residuals=linearised.residuals * factors)
        )
        # An average that leans on an exactly fitted row has, in effect, that row alone.
        exact = units.variances[:, factors == 0]
        units.variances[:, factors == 0] = np.where(exact > _MOST_UNSEEN_SHARE, 1.0, exact)
        return units

    def by_group(self, rows: Chunks[ClusteredRows]) -> Spread:
        """For rows whose observations have groups. Adjusted averages take two more passes."""
        prepared = rows.map(self._prepared)
        correction = None
        own_factor = 1.0
        if self.averaging.is_adjusted:
            if self.coefficients:
                correction = group_corrections(prepared.map(_residuals_alone), 1)[0]
                count = correction.group_count
            else:
                count = len(rows.total(_group_sizes).groups)
            own_factor = np.sqrt(count / max(count - 1, 1))
        summarise = partial(self._group_units, correction, own_factor)
        sums = []
        count = 0
        for part in prepared.in_whole_groups(self._table_count * self.averaging.k):
            table = part.total(summarise).sums
            count += table.shape[1]
            step = _CHUNK_CELLS // self.averaging.k
            for start in range(0, table.shape[1], step):
                tables = np.split(table[:, start : start + step], self._table_count)
                units = _Units(tables[0], tables[1], tables[-1])
                sums.append(self._sums(units, np.ones(units.influence.shape[1])))
        spread = reduce(operator.add, sums).spread(self.averaging.is_slope)
        return spread._replace(most_df=count - 1)

    @property
    def _table_count(self) -> int:
        """Of `_Units`. Unless the averages are adjusted, its variances are its shares."""
        return 3 if self.averaging.is_adjusted else 2

    def _prepared(self, clustered: ClusteredRows) -> _Prepared:
        linearised = self._linearised(clustered.rows)
        if linearised is None or not self.averaging.is_adjusted:
            return _Prepared(clustered, linearised, None)
        basis = self._basis(clustered.rows, linearised)
        groups = clustered.rows.observations.required_groups
        return _Prepared(
            clustered, linearised, GroupedResiduals(basis, linearised.residuals, groups)
        )

    def _group_units(
        self, correction: GroupCorrection | None, own_factor: float, block: _Prepared
    ) -> ByGroup:
        """The tables of `_Units`, one below the other."""
        clustered, linearised, residuals = block
        if correction and linearised and residuals:
            linearised = linearised._replace(residuals=correction.applied(residuals))
        codes, groups = numbered(clustered.rows.observations.required_groups)
        sums = np.zeros((len(groups), self._table_count * self.averaging.k))
        for rows, part in self._chunks(clustered):
            units = self._units(part, linearised and linearised.take(rows), own_factor)
            own = ByGroup.of(codes[rows], np.concatenate(units[: self._table_count]))
            sums[own.groups] += own.sums.T
        return ByGroup(groups, sums.T)

    def in_order(self, clustered: ClusteredRows, lags: int | None) -> tuple[Spread, str]:
        """For a time series, with the name of the process fitted to its errors.

        An error is a weighted sum of earlier innovations, which are independent. So an innovation's
        influence is that of its own row and of all the later rows that it reaches. The covariates'
        part gets Newey and West's estimate, on `lags`.
        """
        linearised = self._linearised(clustered.rows)
        assert linearised is not None
        assert self.coefficients is not None
        basis = self._basis(clustered.rows, linearised)
        process = Autoregression.of(linearised.residuals, basis)
        reach = process.accumulated((self.coefficients.gradients @ basis)[:, ::-1])[:, ::-1]
        counts = clustered.rows.observations.counts
        influence = reach * corrected_by_row(
            basis, process.innovations(linearised.residuals), counts
        )
        units = self._units(clustered, linearised)
        covariance = influence @ influence.T + S_hac_simple(self._own_terms(clustered).T, lags)
        row_df = self._sums(units, counts).spread(self.averaging.is_slope).df
        process_df = process.degrees_of_freedom(len(counts))
        df = np.maximum(row_df * process_df / (row_df + process_df), np.minimum(row_df, 1.0))
        return Spread(covariance, df), process.name

    def _chunks(self, clustered: ClusteredRows) -> Iterator[tuple[slice, ClusteredRows]]:
        step = _CHUNK_CELLS // self.averaging.k
        if self.coefficients and self.coefficients.whitener:
            step = len(clustered.labels)
        for start in range(0, max(len(clustered.labels), 1), step):
            rows = slice(start, start + step)
            yield rows, clustered.take(rows)

    def _linearised(self, rows: DesignRows) -> Linearised | None:
        if self.coefficients is None:
            return None
        own = self.coefficients.estimator.linearised(self.averaging.coefficients, rows)
        return own._replace(residuals=self.coefficients.whitened(own.residuals[None])[0])

    def _basis(self, rows: DesignRows, linearised: Linearised) -> Floats:
        assert self.coefficients is not None
        basis = self.coefficients.to_basis.T @ rows.columns * linearised.root_weights
        return self.coefficients.whitened(basis)

    def _own_terms(self, clustered: ClusteredRows) -> Floats:
        own = self.averaging.deviations(clustered, self.sums.predictions / self.sums.denominators)
        own *= clustered.rows.observations.weights
        own /= self.sums.denominators[:, None]
        return own

    def _units(
        self, clustered: ClusteredRows, linearised: Linearised | None, own_factor: float = 1.0
    ) -> _Units:
        shares = self.averaging.shares(clustered, self.sums)
        own = self._own_terms(clustered)
        own *= own_factor
        if linearised is None or self.coefficients is None:
            return _Units(own, shares, shares)
        columns = clustered.rows.columns
        unwhitened = self.coefficients.gradients @ self.coefficients.to_basis.T @ columns
        unwhitened *= linearised.root_weights
        reach = self.coefficients.whitened(unwhitened)
        variances = shares
        if self.averaging.is_adjusted:
            totals = np.square(self.coefficients.gradients).sum(axis=1, keepdims=True)
            variances = np.square(reach) / np.where(totals > 0, totals, np.inf)
        return _Units(own + reach * linearised.residuals, shares, variances)

    def _sums(self, units: _Units, counts: Floats) -> InfluenceSums:
        """A unit that stands for `counts` observations has that many equal parts."""
        influence = units.influence.copy()
        shares = units.shares / counts
        if not self.averaging.is_adjusted:
            # A deviation from a weighted mean has the unit's share of it as its leverage.
            members = shares.nonzero()
            influence[members] *= inflation(shares[members])
        weight_shares = variance_shares = ShareSums.of(shares, counts)
        if self.averaging.is_adjusted:
            variance_shares = ShareSums.of(units.variances / counts, counts)
        return InfluenceSums((influence / counts) @ influence.T, weight_shares, variance_shares)


def two_way(first: Spread, second: Spread, both: Spread) -> Spread:
    """Cameron, Gelbach and Miller's (2011) sum, with neither grouping allowed to lower it."""
    covariance = both.covariance.copy()
    for grouping in (first, second):
        variances, directions = np.linalg.eigh(grouping.covariance - both.covariance)
        covariance += directions * np.maximum(variances, 0.0) @ directions.T
    return Spread(covariance, np.minimum(first.df, second.df), min(first.most_df, second.most_df))
