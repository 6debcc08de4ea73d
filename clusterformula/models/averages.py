"""Predictions averaged by cluster, as sums that add up over chunks of rows.

Means, contrasts and effects are all functions of such averages. A `Predictor` says what is
averaged: a mean, one outcome's probability, a log hazard. An `Averaging` says over which rows, and
what is changed in them first. Each average has a cell, its own rows: a cluster, or those of a
cluster at one level of a variable. Its gradient and each row's deviation from it give its error.
"""

from abc import ABC, abstractmethod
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
from clusterformula.solvers.rows import DesignRows, FactorRows, Layout, Observations, exposure_of


class Predictor(ABC):
    """A prediction for each row, from a design's `columns`, shape (columns, rows)."""

    link: Any
    """To the scale on which it has no bounds."""

    def responses(self, observations: Observations) -> Floats:
        """What it predicts."""
        return observations.response

    @abstractmethod
    def predicted(self, columns: Floats, offset: Floats) -> Floats: ...

    @abstractmethod
    def gradient(self, columns: Floats, offset: Floats, weights: Floats) -> Floats:
        """Of the weighted sum of the predictions, in the fit's parameters."""


@dataclass(frozen=True)
class LinkedMean(Predictor):
    """The inverse of a link, at one linear predictor."""

    link: Any
    coefficients: Floats

    def predicted(self, columns: Floats, offset: Floats) -> Floats:
        return np.asarray(self.link.inverse(self.coefficients @ columns + offset))

    def gradient(self, columns: Floats, offset: Floats, weights: Floats) -> Floats:
        return columns @ (weights * self.slopes(self.coefficients @ columns + offset))

    def slopes(self, linear: Floats) -> Floats:
        """Far out, statsmodels' logit gives inf / inf for 0."""
        with np.errstate(over="ignore", invalid="ignore"):
            slopes: Floats = self.link.inverse_deriv(linear)
        if isinstance(self.link, links.Logit):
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


class Piece(NamedTuple):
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
    predictor: Predictor
    levels: Ints | None = None
    """For each average, its level of a variable. Adjusted rows get that one of their variants."""
    is_slope: bool = False
    is_pooled: bool = False
    """Whether the variants' coefficients are shared by all clusters."""

    @staticmethod
    def of(
        design: Design, term: ClusterTerm, is_adjusted: bool, predictor: Predictor
    ) -> "Averaging":
        levels = np.arange(term.partition.k)
        kind: type[Averaging] = _OfLinkedMean if isinstance(predictor, LinkedMean) else Averaging
        return kind(
            factor=term.factor,
            positions=design.positions(term, levels) if term.is_whole_factor else levels,
            blocks=[block for block in design.blocks if term.factor in block.parts],
            is_adjusted=is_adjusted,
            predictor=predictor,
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
        responses = observations.weights * self.predictor.responses(observations)
        exposures = totals_by(labels, self.exposures(observations), self.k)
        predictions, gradients = self._totals(clustered)
        return AverageSums(
            counts=totals_by(labels, observations.counts, self.k),
            exposures=exposures,
            responses=totals_by(labels, responses, self.k),
            denominators=self._denominators(exposures),
            predictions=predictions,
            gradients=gradients,
        )

    def exposures(self, observations: Observations) -> Floats:
        """What each row counts for in a denominator."""
        return observations.weights * exposure_of(observations, self.predictor.link)

    def _denominators(self, exposures: Floats) -> Floats:
        """From the cells' own."""
        return np.full(self.k, exposures.sum()) if self.is_adjusted else exposures

    def _totals(self, clustered: ClusteredRows) -> tuple[Floats, Floats]:
        """The predictions and gradients of `AverageSums`."""
        observations = clustered.rows.observations
        predictions = np.zeros(self.k)
        gradients: list[Any] = [0.0] * self.k
        for average, members, columns, multiplier in self.pieces(clustered):
            offset = observations.offset[members]
            weights = observations.weights[members] * multiplier
            predictions[average] += weights @ self.predictor.predicted(columns, offset)
            gradients[average] += self.predictor.gradient(columns, offset, weights)
        return predictions, np.array(gradients)

    def shares(self, clustered: ClusteredRows, sums: AverageSums) -> Floats:
        """Each row's share of the weight that each average rests on: shape (k, rows)."""
        per_row = self.exposures(clustered.rows.observations) / sums.exposures[clustered.labels]
        return self._in_own_cells(clustered, per_row)

    def _in_own_cells(self, clustered: ClusteredRows, per_row: Floats) -> Floats:
        table = np.zeros((self.k, len(per_row)))
        table[clustered.labels, np.arange(len(per_row))] = per_row
        return table

    def _is_member(self, clustered: ClusteredRows) -> Floats:
        """Which rows each average is over: shape (k, rows)."""
        ones = np.ones(len(clustered.labels))
        return (
            np.tile(ones, (self.k, 1)) if self.is_adjusted else self._in_own_cells(clustered, ones)
        )

    def deviations(self, clustered: ClusteredRows, values: Floats) -> Floats:
        """Of each row's prediction from each average that it is part of: shape (k, rows)."""
        observations = clustered.rows.observations
        deviations = self._is_member(clustered)
        deviations *= np.outer(-values, exposure_of(observations, self.predictor.link))
        for average, members, columns, multiplier in self.pieces(clustered):
            predicted = self.predictor.predicted(columns, observations.offset[members])
            deviations[average, members] += multiplier * predicted
        return deviations

    def pieces(self, clustered: ClusteredRows) -> Iterator[Piece]:
        """The rows behind each average, in full."""
        count = len(clustered.labels)
        for average in range(self.k):
            if self.is_adjusted:
                changed = self._changes(clustered, average, count)
                yield Piece(average, np.arange(count), self.with_factors(clustered, changed))
            else:
                members = np.flatnonzero(clustered.labels == average)
                yield Piece(average, members, clustered.rows.columns[:, members])

    def with_factors(self, clustered: ClusteredRows, changed: Values) -> Floats:
        """All the design's columns, after a change to some factors."""
        columns = clustered.rows.columns.copy()
        values = {**clustered.values, **changed}
        columns[self._changing] = assemble(self.blocks, values, len(clustered.labels))
        return columns

    def _changes(self, clustered: ClusteredRows, average: int, count: int) -> Values:
        variant = {} if self.levels is None else clustered.variants[self.levels[average]]
        return {**variant, self.factor: np.full(count, self.positions[average])}

    @cached_property
    def _changing(self) -> Ints:
        return np.asarray(np.r_[tuple(block.columns for block in self.blocks)])


@dataclass(frozen=True)
class _OfLinkedMean(Averaging):
    """The same figures without a design for each cluster, which would cost k times as much."""

    predictor: LinkedMean

    def _totals(self, clustered: ClusteredRows) -> tuple[Floats, Floats]:
        return self._adjusted_sums(clustered) if self.is_adjusted else self._own_sums(clustered)

    def deviations(self, clustered: ClusteredRows, values: Floats) -> Floats:
        observations = clustered.rows.observations
        link = self.predictor.link
        exposures = exposure_of(observations, link)
        if self.is_adjusted:
            moved = np.array([link.inverse(linear) for _, linear in self._moved(clustered)])
            moved -= np.outer(values, exposures)
            return moved
        predicted = self.predictor.predicted(clustered.rows.columns, observations.offset)
        return self._in_own_cells(clustered, predicted - values[clustered.labels] * exposures)

    def _own_sums(self, clustered: ClusteredRows) -> tuple[Floats, Floats]:
        observations = clustered.rows.observations
        columns = clustered.rows.columns
        labels = clustered.labels
        linear = self.predictor.coefficients @ columns + observations.offset
        predictions = totals_by(
            labels, observations.weights * self.predictor.link.inverse(linear), self.k
        )
        slopes = observations.weights * self.predictor.slopes(linear)
        gradients = np.array([totals_by(labels, slopes * column, self.k) for column in columns])
        return predictions, gradients.reshape(len(columns), self.k).T

    def _adjusted_sums(self, clustered: ClusteredRows) -> tuple[Floats, Floats]:
        observations = clustered.rows.observations
        columns = clustered.rows.columns
        predictions = np.empty(self.k)
        gradients = np.empty((self.k, len(columns)))
        for level, (moved, linear) in enumerate(self._moved(clustered)):
            predictions[level] = observations.weights @ self.predictor.link.inverse(linear)
            slopes = observations.weights * self.predictor.slopes(linear)
            gradients[level] = columns @ slopes
            moved_sums = moved @ slopes if self.needs_values else moved[:, 0] * slopes.sum()
            gradients[level, self._changing] = moved_sums
        return predictions, gradients

    def _moved(self, clustered: ClusteredRows) -> Iterator[tuple[Floats, Floats]]:
        """With all rows in each cell in turn: the columns that change, and the linear predictor."""
        observations = clustered.rows.observations
        columns = clustered.rows.columns
        fixed = self.predictor.coefficients.copy()
        fixed[self._changing] = 0.0
        rest = fixed @ columns + observations.offset
        changing = self.predictor.coefficients[self._changing]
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


@dataclass(frozen=True, kw_only=True)
class AtLevels(Averaging):
    """One average for each cluster and level, with the levels varying fastest."""

    level_count: int

    def pieces(self, clustered: ClusteredRows) -> Iterator[Piece]:
        for cluster, members in enumerate(self._members(clustered)):
            own = clustered.take(members)
            for level, variant in enumerate(own.variants):
                columns = self.with_factors(own, variant)
                yield Piece(cluster * self.level_count + level, members, columns)

    def shares(self, clustered: ClusteredRows, sums: AverageSums) -> Floats:
        if not self.is_pooled:
            return super().shares(clustered, sums)
        per_row = self.exposures(clustered.rows.observations)
        return self._is_member(clustered) * per_row / sums.denominators[:, None]

    def _denominators(self, exposures: Floats) -> Floats:
        by_cluster: Floats = exposures.reshape(-1, self.level_count).sum(axis=1)
        return by_cluster.repeat(self.level_count)

    def _members(self, clustered: ClusteredRows) -> list[Ints]:
        clusters = clustered.labels // self.level_count
        sizes = np.bincount(clusters, minlength=self.k // self.level_count)
        return np.split(np.argsort(clusters, kind="stable"), np.cumsum(sizes)[:-1])

    def _is_member(self, clustered: ClusteredRows) -> Floats:
        clusters = np.arange(self.k) // self.level_count
        return np.equal.outer(clusters, clustered.labels // self.level_count).astype(float)


@dataclass(frozen=True, kw_only=True)
class Slopes(AtLevels):
    """One average for each cluster, of a central difference on each of its rows."""

    level_count: int = 1
    is_slope: bool = True

    def pieces(self, clustered: ClusteredRows) -> Iterator[Piece]:
        for cluster, members in enumerate(self._members(clustered)):
            own = clustered.take(members)
            assert own.steps is not None
            for sign, variant in zip((-1, 1), own.variants, strict=True):
                yield Piece(cluster, members, self.with_factors(own, variant), sign / own.steps)
