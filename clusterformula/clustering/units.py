"""Clustering whole units: their means, and the cluster that each was given.

With ``unit=``, a method clusters the `UnitMeans`, in which each unit counts once. They are the
same to the bit in any row order. `Membership` remembers the training units' clusters, and a
`UnitRule` keeps those and places a new unit by its mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints, totals_by, whole_numbers
from clusterformula.clustering.algorithms.distinct import Table, WeightedRows, distinct_rows
from clusterformula.clustering.rules import Rule
from clusterformula.clustering.space import Space, encode
from clusterformula.clustering.training import is_usable, training_coordinates
from clusterformula.columns import ColumnKind, Columns
from clusterformula.columns.names import is_same_name
from clusterformula.columns.table import Units, label_index, unseen_as_missing
from clusterformula.errors import ClusterFormulaError

# Whole numbers of this many bits add up exactly in a float, for up to 2**26 rows of one unit.
_PART_BITS = 27


class UnitMeans(NamedTuple):
    """The mean coordinates of each unit that has a complete row."""

    codes: Ints
    values: Floats
    """Shape (coordinates, units)."""

    @classmethod
    def of_training(
        cls, kinds: Sequence[ColumnKind], columns: Columns, weights: Floats | None
    ) -> "UnitMeans":
        """Weights weigh the rows within a unit."""
        assert columns.units is not None
        codes = columns.units.codes[is_usable(columns, weights)]
        return cls._of(codes, *training_coordinates(kinds, columns, weights))

    @classmethod
    def of(
        cls, kinds: Sequence[ColumnKind], columns: Columns, weights: Floats | None = None
    ) -> "UnitMeans":
        """For conforming rows, of which none need be complete."""
        is_used = is_usable(columns, weights)
        complete = columns.take(is_used)
        if weights is not None:
            weights = weights[is_used]
        assert complete.units is not None
        return cls._of(complete.units.codes, encode(kinds, complete.values), weights)

    @classmethod
    def _of(cls, codes: Ints, coordinates: Table, weights: Floats | None) -> "UnitMeans":
        counts = np.bincount(codes)
        present = np.flatnonzero(counts)
        positions = (np.cumsum(counts > 0) - 1)[codes]
        totals = counts[present].astype(float)
        if weights is not None:
            weights = _below_one(weights, positions, len(present))[0]
            totals = _exact_sums(weights, positions, len(present))
        means = [_means(coordinate, weights, positions, totals) for coordinate in coordinates]
        return cls(present, np.array(means))

    def distinct(self) -> WeightedRows:
        """Each unit counts once."""
        return distinct_rows(self.values, None)

    def on_rows(self, units: Units) -> Floats:
        """Each row's unit's mean, shape (coordinates, rows), or NaN if it has none."""
        by_unit = np.full((len(self.values), len(units.labels) + 1), np.nan)
        by_unit[:, self.codes] = self.values
        return by_unit[:, units.codes]


@dataclass(frozen=True, eq=False)
class Membership:
    """The cluster of each training unit."""

    name: str | None
    """That of the column of labels."""
    labels: "pd.Index[Any]"
    clusters: Ints
    row_counts: Ints
    """By cluster."""

    @classmethod
    def learned(cls, rule: Rule, units: Units, means: UnitMeans) -> "Membership":
        clusters = rule.label_coordinates(means.values).astype(np.intp)
        rows = np.bincount(units.codes[units.codes >= 0])[means.codes]
        row_counts = np.bincount(clusters, rows, rule.k).astype(np.intp)
        return cls(units.name, units.labels[means.codes], clusters, row_counts)

    def require_own(self, units: Units | None) -> None:
        """Refuse rows without units, or with those of another column."""
        own = self.name
        if units is None:
            raise ClusterFormulaError(
                f"These are clusters of whole units, so they need unit={own or '...'}. To place "
                "each row by its own values, use partition.without_units()."
            )
        given = units.name
        if own and given and not is_same_name(own, given):
            raise ClusterFormulaError(
                f"The clusters are of the units in {own!r}, but got unit={given}. If those are the "
                f"same labels, say so with partition.rename({{{own!r}: {given!r}}}); if not, use "
                "partition.without_units()."
            )

    def clusters_of(self, labels: "pd.Index[Any]") -> Ints:
        """-1 for a new unit."""
        own = _contents(self.labels)
        given = _contents(labels)
        if own and given and own != given:
            raise ClusterFormulaError(
                f"The units were labelled by {own}, such as {self.labels[:1].tolist()[0]!r}, but "
                f"{self.name or 'unit='} now holds {given}, so none would be recognised. Convert "
                "the labels with .astype()."
            )
        clusters: Ints = np.append(self.clusters, -1)[self.labels.get_indexer(labels)]
        return clusters

    def to_state(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "labels": self.labels.tolist(),
            "clusters": self.clusters.tolist(),
            "row_counts": self.row_counts.tolist(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], k: int) -> "Membership":
        labels = label_index(state["labels"])
        clusters = whole_numbers(state["clusters"])
        row_counts = whole_numbers(state["row_counts"])
        has_shape = clusters.shape == labels.shape and row_counts.shape == (k,)
        has_levels = np.isin(clusters, np.arange(k)).all()
        if not (has_shape and has_levels and labels.is_unique and len(labels)):
            raise ValueError("its units do not each have one of its clusters")
        if not isinstance(state["name"], str | None):
            raise TypeError("the name of its units is not text")
        return cls(state["name"], labels, clusters, row_counts)


@dataclass(frozen=True, eq=False)
class UnitRule(Rule):
    """Known units keep their clusters, and `of_means` places the others.

    It is never stored: a partition holds its two parts.
    """

    of_means: Rule
    membership: Membership | None

    @classmethod
    def of(cls, rule: Rule, membership: Membership | None) -> "UnitRule":
        return cls(rule.space, rule.centers, rule, membership)

    def label(self, columns: Columns) -> Ints:
        """-1 for a row without a unit, and for a new unit without a complete row."""
        units = columns.units
        assert units is not None
        # The last entry serves the code -1.
        clusters = np.full(len(units.labels) + 1, -1, dtype=np.int16)
        if self.membership is not None:
            clusters[:-1] = self.membership.clusters_of(units.labels)
        new_rows = self.space.conform(columns.take(clusters[units.codes] < 0))
        means = UnitMeans.of(self.space.kinds, new_rows)
        if len(means.codes):
            clusters[means.codes] = self.label_coordinates(means.values)
        return clusters[units.codes]

    def label_coordinates(self, coordinates: Table) -> Ints:
        return self.of_means.label_coordinates(coordinates)


def placed_coordinates(
    space: Space, columns: Columns, weights: Floats | None = None
) -> list[Floats]:
    """Each row's own coordinates, or with units, the mean of its unit's. NaN if there are none."""
    if columns.units is None:
        return space.encode(space.conform(columns).values)
    # A known unit needs no values, so a level that is new to it is no error.
    positions = space.positions_in(columns)
    kinds = [space.column_kinds[place] for place in np.argsort(positions)]
    conforming = space.conform(unseen_as_missing(columns, kinds))
    return list(UnitMeans.of(space.kinds, conforming, weights).on_rows(columns.units))


def dask_units_error() -> ClusterFormulaError:
    return ClusterFormulaError(
        "unit= does not work on Dask, where a unit's rows may lie in different chunks. Compute "
        "the units' means with groupby, cluster that table, and merge its labels back."
    )


def _contents(labels: "pd.Index[Any]") -> str | None:
    """Numbers sort before text, so the two ends tell. None for both, or for neither."""
    ends = [*labels[:1], *labels[-1:]]
    found = {"text" if isinstance(label, str) else "numbers" for label in ends}
    return found.pop() if len(found) == 1 else None


def _means(values: Floats, weights: Floats | None, positions: Ints, totals: Floats) -> Floats:
    """The same to the bit in any row order, and exactly its value for a unit that never changes."""
    count = len(totals)
    terms, exponents = _below_one(values, positions, count)
    if weights is not None:
        terms *= weights
    means = np.ldexp(_exact_sums(terms, positions, count) / totals, exponents)
    example = np.empty(count)
    example[positions] = values
    changes = np.bincount(positions[values != example[positions]], minlength=count)
    return np.where(changes > 0, means, example)


def _below_one(values: Floats, positions: Ints, count: int) -> tuple[Floats, Ints]:
    """The values, each unit's divided by a power of two, and those exponents."""
    largest = np.zeros(count)
    np.maximum.at(largest, positions, np.abs(values))
    exponents = np.frexp(largest)[1]
    return np.ldexp(values, -exponents[positions], dtype=float), exponents


def _exact_sums(terms: Floats, positions: Ints, count: int) -> Floats:
    """Of terms below 1 in size. Split into two whole numbers, they add up without rounding."""
    unit = 2.0**_PART_BITS
    scaled = terms * unit
    high = np.rint(scaled)
    low = np.rint((scaled - high) * unit)
    return (totals_by(positions, high, count) + totals_by(positions, low, count) / unit) / unit
