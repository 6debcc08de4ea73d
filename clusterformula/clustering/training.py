"""The rows that a method learns from, and what it finds in them.

A row is usable if it is complete and carries weight. `training_rows` encodes those and merges the
equal ones, so a method never sees their order. `Training` adds the space that they lie in, and a
method answers with a `Clustering`.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from clusterformula.arrays import Bools, Floats, Ints, weighted_sum
from clusterformula.clustering.algorithms.distinct import WeightedRows, distinct_rows
from clusterformula.clustering.algorithms.geometry import Moments, cluster_centers
from clusterformula.clustering.rules import Rule
from clusterformula.clustering.space import Scale, Space, encode
from clusterformula.columns import ColumnKind, Columns
from clusterformula.errors import ClusterFormulaError

# A rounded column must span this many floats, so that rounding is small beside its range.
_FEWEST_STEPS = 1e4


class TooFewRowsError(ClusterFormulaError):
    """There are fewer distinct rows than clusters. Resampling catches this error, and no other."""


class Clustering(NamedTuple):
    """What a method finds."""

    rule: Rule
    labels: Ints | None = None
    """Those of the training rows, if the method has them at hand."""


class Training(NamedTuple):
    """Distinct, encoded rows with their weights, and the space that they lie in."""

    rows: WeightedRows
    space: Space

    @classmethod
    def of(
        cls,
        kinds: tuple[ColumnKind, ...],
        rows: WeightedRows,
        scale: Scale,
        moments: Moments | None = None,
    ) -> "Training":
        """Scale distinct rows, by the `moments` of a larger table if they are a sample of one.

        A coordinate that holds only rounding noise is made constant, so rows may merge.
        """
        if len(rows.values) == 1 and isinstance(scale, bool):
            return cls(rows, Space(kinds, np.ones(1)))
        moments = moments or Moments.of(rows)
        space = Space.of_moments(kinds, moments, scale)
        is_noisy = np.isinf(space.scales) & (moments.high > moments.low)
        if is_noisy.any():
            values = np.where(is_noisy[:, None], moments.low[:, None], rows.values)
            rows = distinct_rows(values, rows.weights)
        return cls(rows, space)

    @property
    def distinct_count(self) -> int:
        return len(self.rows.weights)

    @property
    def line(self) -> Floats:
        """Where only one coordinate varies, its values. Distinct rows come sorted by it."""
        if np.count_nonzero(np.isfinite(self.space.scales)) > 1:
            raise ClusterFormulaError(f"This method takes one column, not {self.space.names}.")
        line: Floats = self.rows.values[self.space.line_axis]
        return line

    def interval_centers(self, cuts: Ints) -> Floats:
        """The mean of each run of the `line`, which starts at one cut and stops at the next."""
        line = self.line
        centers = np.tile(self.rows.values[:, 0], (len(cuts) - 1, 1))
        for level, (start, stop) in enumerate(pairwise(cuts)):
            weights = self.rows.weights[start:stop]
            # Summing offsets keeps the precision that a large common part would take.
            offset = weighted_sum(line[start:stop] - line[start], weights) / weights.sum()
            centers[level, self.space.line_axis] = line[start] + offset
        return centers

    def in_level_order(self, labels: Ints, k: int) -> tuple[Floats, Ints, Ints]:
        """The clusters' means in ascending order, the old level of each, and the new labels."""
        centers = cluster_centers(self.rows, labels, k)[0]
        order = self.space.level_order(centers, self.rows.values)
        return centers[order], order, np.argsort(order)[labels]

    def require_distinct(self, k: int) -> None:
        count = self.distinct_count
        if count >= k:
            return
        noun = "value" if len(self.space.names) == 1 else "row"
        found = f"are only {count} distinct {noun}s"
        if count == 1:
            found = f"is only 1 distinct {noun}"
        raise TooFewRowsError(
            f"k={k} needs at least {k} distinct {noun}s, but there {found} in "
            f"{', '.join(map(repr, self.space.names))}. Use k={count} or fewer."
        )


def usable_rows(
    columns: Columns, weights: Floats | None
) -> tuple[tuple[Floats, ...], Floats | None]:
    """The values and weights of the rows that are complete and carry weight."""
    if weights is None:
        if columns.incomplete is None:
            return columns.values, None
        return columns.take(~columns.incomplete).values, None
    is_used = is_usable(columns, weights)
    return columns.take(is_used).values, weights[is_used]


def is_usable(columns: Columns, weights: Floats | None) -> Bools:
    """For each row, whether it is complete and carries weight."""
    is_used = np.ones(len(columns), dtype=bool) if weights is None else weights > 0
    if columns.incomplete is not None:
        is_used &= ~columns.incomplete
    return is_used


def training_rows(
    kinds: Sequence[ColumnKind], columns: Columns, weights: Floats | None
) -> WeightedRows:
    """The distinct usable rows, encoded by `kinds`."""
    return distinct_rows(*training_coordinates(kinds, columns, weights))


def training_coordinates(
    kinds: Sequence[ColumnKind], columns: Columns, weights: Floats | None
) -> tuple[list[Floats], Floats | None]:
    """The usable rows in their order, encoded by `kinds`, and their weights."""
    values, weights = usable_rows(columns, weights)
    if not len(values[0]):
        raise _no_rows_error(columns, has_weights=weights is not None)
    for position in columns.rounded:
        step = np.spacing(np.abs(values[position]).max())
        if np.ptp(values[position]) < _FEWEST_STEPS * step:
            raise ClusterFormulaError(
                f"The values of {columns.names[position]!r} differ by too little for their size: "
                "floating point would round them together. Subtract a constant, such as the "
                "smallest value, first."
            )
    return encode(kinds, values), weights


def _no_rows_error(columns: Columns, has_weights: bool) -> TooFewRowsError:
    if not len(columns):
        cause = "the data is empty"
    elif has_weights:
        cause = "each has a missing value or a weight of 0"
    else:
        cause = "each has a missing value"
    listed = ", ".join(map(repr, columns.names))
    return TooFewRowsError(f"There are no complete rows in {listed}: {cause}.")
