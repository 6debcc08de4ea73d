"""Predictions averaged by cluster, as sums that add up over blocks of rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from statsmodels.genmod.families import links

from clusterformula.arrays import Floats, Ints, totals_by
from clusterformula.chunks import Additive
from clusterformula.formula.design import Block, Design, Values, assemble
from clusterformula.formula.term import ClusterTerm
from clusterformula.models.observations import DesignRows, FactorRows, Layout
from clusterformula.models.responses import exposure_of


def mean_slopes(link: Any, linear: Floats) -> Floats:
    """Of the mean in the linear predictor. Far out, statsmodels' logit gives inf / inf for 0."""
    with np.errstate(over="ignore", invalid="ignore"):
        slopes: Floats = link.inverse_deriv(linear)
    if isinstance(link, links.Logit):
        slopes[np.isnan(slopes) & (linear > 0)] = 0.0
    return slopes


def cluster_labels(positions: Ints, values: Ints) -> Ints:
    """From a cluster factor's `values`, given each cluster's position among its levels."""
    return np.argsort(positions)[values]


class ClusteredRows(NamedTuple):
    rows: DesignRows
    labels: Ints
    """The average whose cell each row lies in: its cluster, or a part of that."""
    values: Values
    """Of the factors in the blocks that change. Only adjusted averages need them."""
    variants: tuple[Values, ...] = ()
    """The factors that change with a variable, at other values of it."""
    steps: Floats | None = None
    """For a slope, the distance between the two variants."""

    @classmethod
    def of(cls, layout: Layout, averaging: "Averaging", rows: FactorRows) -> "ClusteredRows":
        """The term must be a whole factor."""
        labels = cluster_labels(averaging.positions, rows.values[averaging.factor])
        return cls(rows.laid_out(layout), labels, rows.values)

    def in_groups(self, groups: Ints) -> "ClusteredRows":
        observations = replace(self.rows.observations, groups=groups)
        return self._replace(rows=DesignRows(observations, self.rows.columns))

    def take(self, rows: Ints | slice) -> "ClusteredRows":
        def taken(values: Values) -> Values:
            return {code: value[..., rows] for code, value in values.items()}

        return ClusteredRows(
            rows=self.rows.take(rows),
            labels=self.labels[rows],
            values=taken(self.values),
            variants=tuple(map(taken, self.variants)),
            steps=None if self.steps is None else self.steps[rows],
        )


class Part(NamedTuple):
    """Rows whose predictions, each times its multiplier, go into one average."""

    average: int
    members: Ints
    columns: Floats
    multiplier: Floats | float = 1.0


@dataclass(frozen=True)
class AverageSums(Additive):
    """Per average, weighted."""

    counts: Floats
    exposures: Floats
    """Without an exposure, each row's is 1."""
    responses: Floats
    """These three are over the cell's own rows. The rest are over the rows averaged."""
    denominators: Floats
    predictions: Floats
    gradients: Floats
    """Of `predictions`, shape (k, coefficients)."""


@dataclass(frozen=True)
class Averaging:
    """Averages over each cluster's own rows or, adjusted, over all rows put in that cluster."""

    factor: str
    positions: Ints
    """For each average, its cluster's level of the factor."""
    blocks: list[Block]
    """Those that change in adjusted rows."""
    is_adjusted: bool
    link: Any
    coefficients: Floats
    levels: Ints | None = None
    """For each average, its level of a variable. Adjusted rows get that one of their variants."""
    is_slope: bool = False
    is_pooled: bool = False
    """Whether the variants' coefficients are shared by all clusters."""

    @classmethod
    def of(
        cls, design: Design, term: ClusterTerm, is_adjusted: bool, link: Any, coefficients: Floats
    ) -> "Averaging":
        levels = np.arange(term.partition.k)
        return cls(
            factor=term.factor,
            positions=design.positions(term, levels) if term.is_whole_factor else levels,
            blocks=[block for block in design.blocks if term.factor in block.parts],
            is_adjusted=is_adjusted,
            link=link,
            coefficients=coefficients,
        )

    @property
    def k(self) -> int:
        return len(self.positions)

    @property
    def needs_values(self) -> bool:
        has_interactions = any(len(block.parts) > 1 for block in self.blocks)
        return self.is_adjusted and (has_interactions or self.levels is not None)

    def sums(self, clustered: ClusteredRows) -> AverageSums:
        observations = clustered.rows.observations
        labels = clustered.labels
        per_row = observations.weights * exposure_of(observations, self.link)
        exposures = totals_by(labels, per_row, self.k)
        denominators, predictions, gradients = self._averaged(clustered, exposures)
        return AverageSums(
            counts=totals_by(labels, observations.counts, self.k),
            exposures=exposures,
            responses=totals_by(labels, observations.weights * observations.response, self.k),
            denominators=denominators,
            predictions=predictions,
            gradients=gradients,
        )

    def _averaged(self, clustered: ClusteredRows, exposures: Floats) -> tuple[Floats, ...]:
        """The denominators, predictions and gradients of `AverageSums`."""
        if self.is_adjusted:
            return np.full(self.k, exposures.sum()), *self._adjusted_sums(clustered)
        return exposures, *self._own_sums(clustered)

    def shares(self, clustered: ClusteredRows, sums: AverageSums) -> Floats:
        """Each row's share of the weight that each average rests on: shape (k, rows)."""
        observations = clustered.rows.observations
        per_row = observations.weights * exposure_of(observations, self.link)
        return self._in_own_cells(clustered, per_row / sums.exposures[clustered.labels])

    def deviations(self, clustered: ClusteredRows, values: Floats) -> Floats:
        """Of each row's prediction from each average that it is part of: shape (k, rows)."""
        observations = clustered.rows.observations
        columns = clustered.rows.columns
        exposures = exposure_of(observations, self.link)
        if self.is_adjusted:
            moved = np.array([self.link.inverse(linear) for _, linear in self.moved(clustered)])
            moved -= np.outer(values, exposures)
            return moved
        predicted = self.link.inverse(self.coefficients @ columns + observations.offset)
        return self._in_own_cells(clustered, predicted - values[clustered.labels] * exposures)

    def _in_own_cells(self, clustered: ClusteredRows, per_row: Floats) -> Floats:
        table = np.zeros((self.k, len(per_row)))
        table[clustered.labels, np.arange(len(per_row))] = per_row
        return table

    def parts(self, clustered: ClusteredRows) -> Iterator[Part]:
        """The rows behind each average, in full, for models without one linear predictor."""
        count = len(clustered.labels)
        for average in range(self.k):
            if self.is_adjusted:
                changed = self._changes(clustered, average, count)
                yield Part(average, np.arange(count), self.with_factors(clustered, changed))
            else:
                members = np.flatnonzero(clustered.labels == average)
                yield Part(average, members, clustered.rows.columns[:, members])

    def with_factors(self, clustered: ClusteredRows, changed: Values) -> Floats:
        """All the design's columns, after a change to some factors."""
        columns = clustered.rows.columns.copy()
        values = {**clustered.values, **changed}
        columns[self._changing] = assemble(self.blocks, values, len(clustered.labels))
        return columns

    def _changes(self, clustered: ClusteredRows, average: int, count: int) -> Values:
        variant = {} if self.levels is None else clustered.variants[self.levels[average]]
        return {**variant, self.factor: np.full(count, self.positions[average])}

    def _own_sums(self, clustered: ClusteredRows) -> tuple[Floats, Floats]:
        observations = clustered.rows.observations
        columns = clustered.rows.columns
        labels = clustered.labels
        linear = self.coefficients @ columns + observations.offset
        predictions = totals_by(labels, observations.weights * self.link.inverse(linear), self.k)
        slopes = observations.weights * mean_slopes(self.link, linear)
        gradients = np.array([totals_by(labels, slopes * column, self.k) for column in columns])
        return predictions, gradients.reshape(len(columns), self.k).T

    def _adjusted_sums(self, clustered: ClusteredRows) -> tuple[Floats, Floats]:
        observations = clustered.rows.observations
        columns = clustered.rows.columns
        predictions = np.empty(self.k)
        gradients = np.empty((self.k, len(columns)))
        for level, (moved, linear) in enumerate(self.moved(clustered)):
            predictions[level] = observations.weights @ self.link.inverse(linear)
            slopes = observations.weights * mean_slopes(self.link, linear)
            gradients[level] = columns @ slopes
            moved_sums = moved @ slopes if self.needs_values else moved[:, 0] * slopes.sum()
            gradients[level, self._changing] = moved_sums
        return predictions, gradients

    def moved(self, clustered: ClusteredRows) -> Iterator[tuple[Floats, Floats]]:
        """With all rows in each cell in turn: the columns that change, and the linear predictor."""
        observations = clustered.rows.observations
        columns = clustered.rows.columns
        fixed = self.coefficients.copy()
        fixed[self._changing] = 0.0
        rest = fixed @ columns + observations.offset
        changing = self.coefficients[self._changing]
        if not self.needs_values:
            # The cluster's columns are then the same on every row, so one row will do.
            table = assemble(self.blocks, {self.factor: self.positions}, self.k)
            for moved, shift in zip(table.T, changing @ table, strict=True):
                yield moved[:, None], rest + shift
            return
        count = len(observations)
        for average in range(self.k):
            values = {**clustered.values, **self._changes(clustered, average, count)}
            moved = assemble(self.blocks, values, count)
            yield moved, rest + changing @ moved

    @cached_property
    def _changing(self) -> Ints:
        everything = np.arange(len(self.coefficients))
        return np.concatenate([everything[block.columns] for block in self.blocks])
