"""How a row gets its cluster: by breaks, by the nearest centre, or by the nearest training row."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering.geometry import Table
from clusterformula.clustering.nearest import TIE, between_breaks, nearest_center


@dataclass(frozen=True, eq=False)
class Rule:
    """Centres, shape (k, columns), in the user's units, and what distances divide each column by."""

    centers: Floats
    scales: Floats
    breaks: Floats | None = None
    """Where only one column varies, the k - 1 boundaries on it."""
    rows: Floats | None = None
    """For a tree on several columns, the distinct training rows, shape (columns, rows)."""
    row_labels: Ints | None = None

    def label(self, values: Table) -> Ints:
        """The cluster of each row. No value may be missing."""
        if self.breaks is not None:
            return between_breaks(values[int(np.isfinite(self.scales).argmax())], self.breaks)
        if self.row_labels is not None:
            return self._by_nearest_row(values, self.row_labels)
        return nearest_center(values, self.centers, self.scales).labels

    @cached_property
    def _frame(self) -> tuple[Floats, Floats]:
        assert self.rows is not None
        origin = np.median(self.rows, axis=1)
        return origin, self.scales * (np.abs((self.rows.T - origin) / self.scales).max() or 1.0)

    @cached_property
    def _tree(self) -> KDTree:
        assert self.rows is not None
        return KDTree(self._scaled(self.rows), balanced_tree=False)

    def _scaled(self, values: Table) -> Floats:
        origin, units = self._frame
        points = (np.column_stack(list(values)) - origin) / units
        # From farther away than this, squared distances would round to a tie among all rows.
        pulled_in: Floats = points / np.maximum(np.abs(points).max(axis=1, keepdims=True) / 1e6, 1.0)
        return pulled_in

    def _by_nearest_row(self, values: Table, row_labels: Ints) -> Ints:
        points = self._scaled(values)
        labels = np.empty(len(points), dtype=np.int16)
        unsure, count = np.arange(len(points)), 1
        while len(unsure):
            count = min(2 * count, len(row_labels))
            distances, found = map(np.asarray, self._tree.query(points[unsure], list(range(1, count + 1))))
            tied = distances <= distances[:, :1] * (1 + TIE)
            labels[unsure] = np.where(tied, row_labels[found], len(self.centers)).min(axis=1)
            unsure = unsure[tied[:, -1] & (count < len(row_labels))]
        return labels


def midpoints(ascending: Floats, following: Floats) -> Floats:
    """Breaks halfway between pairs, never so rounded that `following` falls below its own break."""
    return np.minimum(ascending / 2 + following / 2, np.nextafter(following, -np.inf))
