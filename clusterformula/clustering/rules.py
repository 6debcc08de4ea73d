"""Rules, which give any row its cluster.

A `Rule` is a space, centres, and whatever other arrays it needs. Those and its tag are all that is
stored, so a released tag or field never changes. A subclass defines `label_coordinates`; `label`
matches and encodes the columns, and gives an incomplete row -1.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy.spatial import KDTree

from clusterformula.arrays import Floats, Ints, whole_numbers
from clusterformula.clustering.algorithms.distinct import Table
from clusterformula.clustering.algorithms.geometry import balanced_frame, in_frame
from clusterformula.clustering.algorithms.nearest import (
    TIE,
    between_breaks,
    nearest_center,
    nearest_lifted,
)
from clusterformula.clustering.space import Space
from clusterformula.columns import Columns
from clusterformula.registry import Registry

RULES: Registry[type["Rule"]] = Registry("cluster rule")

# From much farther away than the training rows reach, squared distances would round to a tie
# among them all. Such a row is drawn in along its direction, to this multiple of their reach.
_FARTHEST = 1e6


@dataclass(frozen=True, eq=False)
class Rule(ABC):
    """Labels rows. Subclass it with ``tag=``, under which it is stored; its fields are arrays."""

    space: Space
    centers: Floats
    """Shape (k, coordinates), unscaled."""

    tag: ClassVar[str]

    def __init_subclass__(cls, tag: str | None = None) -> None:
        if tag is not None:
            cls.tag = tag
            RULES[tag] = cls

    @property
    def k(self) -> int:
        return len(self.centers)

    @property
    def column_breaks(self) -> Floats | None:
        """The boundaries, if the clusters are intervals of a single column."""
        return None

    @property
    def stored_row_count(self) -> int:
        """How many training rows the rule holds, and so discloses when it is saved."""
        return 0

    def label(self, columns: Columns) -> Ints:
        """The cluster of each row, or -1 for an incomplete one."""
        columns = self.space.conform(columns)
        if columns.incomplete is None:
            return self.label_complete(columns)
        is_complete = ~columns.incomplete
        labels = np.full(len(columns), -1, dtype=np.int16)
        labels[is_complete] = self.label_complete(columns.take(is_complete))
        return labels

    def label_complete(self, columns: Columns) -> Ints:
        """`label` for complete, conforming rows. A rule that needs row values overrides this."""
        return self.label_coordinates(self.space.encode(columns.values))

    @abstractmethod
    def label_coordinates(self, coordinates: Table) -> Ints:
        """The cluster of each encoded row."""

    def is_consistent(self) -> bool:
        """Whether the arrays fit each other and the space. Reading JSON checks this."""
        return self.centers.shape == (self.k, self.space.width)

    def to_state(self) -> dict[str, Floats | Ints]:
        """The rule's arrays, by name."""
        return {name: getattr(self, name) for name in self._array_names()}

    @classmethod
    def from_state(cls, space: Space, state: Mapping[str, Any]) -> "Rule":
        """`state` holds nested lists."""
        arrays = {name: np.array(state[name], dtype=float) for name in cls._array_names()}
        return cls(space, **arrays)

    @classmethod
    def _array_names(cls) -> list[str]:
        return [field.name for field in fields(cls) if field.name != "space"]


@dataclass(frozen=True, eq=False)
class NearestCenter(Rule, tag="nearest center"):
    """A row joins its nearest centre. A tie goes to the lower level."""

    def label_coordinates(self, coordinates: Table) -> Ints:
        return nearest_center(coordinates, self.centers, self.space.scales).labels


@dataclass(frozen=True, eq=False)
class NearestSite(Rule, tag="nearest site"):
    """A row joins the site with the least squared distance plus squared lift. A tie goes low."""

    sites: Floats
    """Points at or near the centres, in their shape and units."""
    lifts: Floats
    """By cluster, a scaled distance. The lower it is, the farther the cluster reaches."""

    def label_coordinates(self, coordinates: Table) -> Ints:
        return nearest_lifted(coordinates, self.sites, self.lifts, self.space.scales)

    def is_consistent(self) -> bool:
        has_shapes = self.sites.shape == self.centers.shape and self.lifts.shape == (self.k,)
        return super().is_consistent() and has_shapes


@dataclass(frozen=True, eq=False)
class NearestRow(Rule, tag="nearest row"):
    """A row joins the cluster of its nearest training row. A tie goes to the lower level."""

    rows: Floats
    """The distinct training rows, shape (coordinates, rows)."""
    row_labels: Ints

    @property
    def stored_row_count(self) -> int:
        return len(self.row_labels)

    def label_coordinates(self, coordinates: Table) -> Ints:
        points = self._in_frame(coordinates)
        labels = np.empty(len(points), dtype=np.int16)
        unsure = np.arange(len(points))
        count = 1
        # Ask for twice as many neighbours while the farthest of them still ties with the nearest.
        while len(unsure):
            count = min(2 * count, len(self.row_labels))
            ranks = list(range(1, count + 1))
            distances, neighbours = map(np.asarray, self._tree.query(points[unsure], ranks))
            is_tied = distances <= distances[:, :1] * (1 + TIE)
            labels[unsure] = np.where(is_tied, self.row_labels[neighbours], self.k).min(axis=1)
            if count == len(self.row_labels):
                break
            unsure = unsure[is_tied[:, -1]]
        return labels

    def is_consistent(self) -> bool:
        if not super().is_consistent() or self.row_labels.ndim != 1:
            return False
        has_every_level = np.array_equal(np.unique(self.row_labels), np.arange(self.k))
        return has_every_level and self.rows.shape == (self.space.width, len(self.row_labels))

    @classmethod
    def from_state(cls, space: Space, state: Mapping[str, Any]) -> "NearestRow":
        return cls(
            space,
            centers=np.array(state["centers"], dtype=float),
            rows=np.array(state["rows"], dtype=float),
            row_labels=whole_numbers(state["row_labels"]),
        )

    @cached_property
    def _frame(self) -> tuple[Floats, Floats]:
        return balanced_frame(self.rows, self.space.scales)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(in_frame(self.rows, *self._frame), balanced_tree=False)

    def _in_frame(self, coordinates: Table) -> Floats:
        origin, units = self._frame
        offsets = np.column_stack(list(coordinates)) - origin
        limit = _FARTHEST * max(-self._tree.mins.min(), self._tree.maxes.max(), 1.0)
        excess = (np.abs(offsets) / limit / units).max(axis=1, keepdims=True)
        drawn_in: Floats = offsets / np.maximum(excess, 1.0) / units
        return drawn_in


@dataclass(frozen=True, eq=False)
class Breaks(Rule, tag="breaks"):
    """Intervals of the one coordinate that varies."""

    breaks: Floats
    """The k - 1 ascending boundaries. A value on one belongs to the lower level."""

    @classmethod
    def between(cls, space: Space, centers: Floats) -> "Breaks":
        """Halfway between ascending centres."""
        line = centers[:, space.line_axis]
        return cls(space, centers, midpoints(line[:-1], line[1:]))

    @property
    def column_breaks(self) -> Floats | None:
        if self.space.width > 1:
            return None
        return self.space.decode(self.breaks[:, None])[0]

    def is_consistent(self) -> bool:
        if not super().is_consistent() or self.breaks.shape != (self.k - 1,):
            return False
        return bool((self.breaks[:-1] <= self.breaks[1:]).all())

    def label_coordinates(self, coordinates: Table) -> Ints:
        return between_breaks(coordinates[self.space.line_axis], self.breaks)


def midpoints(lower: Floats, upper: Floats) -> Floats:
    """Breaks halfway between pairs, never so rounded that `upper` falls below its own break."""
    halfway = lower / 2 + upper / 2
    size = np.maximum(np.abs(lower), np.abs(upper))
    # Halfway from 0.1 to 0.7 comes out just under 0.4, which would send 0.4 up instead of down.
    decimal = np.array(list(map(_to_14_digits, halfway.tolist(), size.tolist())))
    is_just_under = (decimal > halfway) & (decimal - halfway <= 5e-16 * size)
    halfway = np.where(is_just_under, decimal, halfway)
    return np.minimum(halfway, np.nextafter(upper, -np.inf))


def _to_14_digits(value: float, size: float) -> float:
    return round(value, 13 - int(np.log10(size)))


@dataclass(frozen=True, eq=False)
class Arcs(Rule, tag="arcs"):
    """Arcs of one circular column."""

    ends: Floats
    """By level, the last phase that belongs to it. The next arc round the circle begins there."""

    @property
    def starts(self) -> Floats:
        """By level, the end of the arc before."""
        order = np.argsort(self.ends)
        starts = np.empty(self.k)
        starts[order] = np.roll(self.ends[order], 1)
        return starts

    def label_coordinates(self, coordinates: Table) -> Ints:
        cycle = self.space.circle
        assert cycle is not None
        order = np.argsort(self.ends)
        phases = cycle.direction(coordinates[0], coordinates[1])
        labels: Ints = order[np.searchsorted(self.ends[order], phases) % self.k]
        return labels

    def is_consistent(self) -> bool:
        cycle = self.space.circle
        if cycle is None or not super().is_consistent() or self.ends.shape != (self.k,):
            return False
        return bool(((self.ends >= 0) & (self.ends < cycle.period)).all())
