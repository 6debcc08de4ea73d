"""The space that is clustered: the columns' kinds, and what distances divide each coordinate by.

A kind encodes its columns as coordinates: a number has one, a circle two, and a category one for
each level. `layout` says which are whose. Rows and centres stay unscaled; only distances use the
scales. The option ``scale=`` says whether to standardise, or what to divide each column by.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering.algorithms.distinct import Table
from clusterformula.clustering.algorithms.geometry import (
    Moments,
    center_distances,
    is_noise,
    level_order,
)
from clusterformula.columns import ColumnKind, Columns
from clusterformula.columns.cycle import Cycle
from clusterformula.columns.names import is_same_name, unquoted
from clusterformula.columns.per_column import is_positive, listed, refuse_column, require_one_each
from clusterformula.columns.table import conformed, unseen_as_missing
from clusterformula.errors import ClusterFormulaError

Scale = bool | Sequence[float] | Mapping[str, float]


def checked_scale(scale: Any) -> Scale:
    """The option in builtin values, and no longer shared with the user."""
    if isinstance(scale, bool):
        return scale
    refuse_column("scale", scale)
    if isinstance(scale, pd.Series) and scale.index.inferred_type == "string":
        scale = scale.to_dict()
    if isinstance(scale, Mapping):
        return {str(name): _checked_divisor(value) for name, value in scale.items()}
    divisors = listed(scale)
    if divisors is None:
        raise ClusterFormulaError(
            f"scale must be True or False, or a list of what each column is divided by, such as "
            f"[8, 1], not {scale!r:.60}."
        )
    return [_checked_divisor(value) for value in divisors]


def _given_scales(
    kinds: Sequence[ColumnKind], scale: Sequence[float] | Mapping[str, float]
) -> Floats:
    """By coordinate."""
    names = [name for kind in kinds for name in kind.names]
    if isinstance(scale, Mapping):
        if set(scale) != set(names):
            raise ClusterFormulaError(
                f"scale= names {list(scale)}, but the columns are {names}. Use those names, or "
                "give a plain list in their order."
            )
        scale = [scale[name] for name in names]
    require_one_each("scale", scale, names, hint="with 1 to leave it as it is")
    remaining = iter(scale)
    scales = []
    for kind in kinds:
        own = [next(remaining) for _ in kind.names]
        if len(set(own)) > 1:
            raise ClusterFormulaError(
                f"{list(kind.names)} share one scale, in {kind.distance_unit or 'their units'}, "
                f"but scale= gives them {own}. Give both the same."
            )
        scales += [own[0]] * kind.width
    return np.array(scales)


def _checked_divisor(value: Any) -> float:
    if not is_positive(value):
        raise ClusterFormulaError(
            f"scale= lists what each column is divided by, so each must be a positive, finite "
            f"number, not {value!r:.60}. Write 1 to leave a column as it is."
        )
    return float(value)


@dataclass(frozen=True, eq=False)
class Space:
    """Encodes columns as coordinates, decodes centres, and measures distance."""

    kinds: tuple[ColumnKind, ...]
    scales: Floats
    """By coordinate. An infinite scale leaves out one that was constant, but for rounding."""
    has_given_scales: bool = False

    @classmethod
    def of_moments(cls, kinds: tuple[ColumnKind, ...], moments: Moments, scale: Scale) -> "Space":
        """If `scale` is True, each of several kinds gets a total variance of 1. One is not scaled.

        A `scale` that lists divisors is followed, but for columns that are constant.
        """
        standardize = scale is True and len(kinds) > 1
        scales = moments.scales(standardize)
        is_noisy = is_noise(moments.low, moments.high)
        # Where nothing else varies, even the last bit is what the user asked to cluster.
        if np.isfinite(scales[~is_noisy]).any():
            scales[is_noisy] = np.inf
        for kind, _, coordinates in layout(kinds):
            own = scales[coordinates]
            if standardize and kind.width > 1:
                is_varying = np.isfinite(own)
                own[is_varying] = np.hypot.reduce(own[is_varying], initial=0.0)
            # A sphere keeps its shape, even if every training row lies on the equator.
            if kind.cycle is not None:
                own[:] = own.min() if len(kinds) > 1 else 1.0
        if isinstance(scale, bool):
            return cls(kinds, scales)
        return cls(kinds, scales * _given_scales(kinds, scale), has_given_scales=True)

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return [name for kind in self.kinds for name in kind.names]

    @property
    def own_names(self) -> list[str]:
        """`names`, with income in place of np.log(income)."""
        columns = zip(self.names, self.column_kinds, strict=True)
        return [kind.own_name if kind.transform else unquoted(name) for name, kind in columns]

    @property
    def column_kinds(self) -> list[ColumnKind]:
        """The kind of each of `names`."""
        return [kind for kind in self.kinds for _ in kind.names]

    @property
    def width(self) -> int:
        """The number of coordinates."""
        return len(self.scales)

    @property
    def varying(self) -> Ints:
        """The coordinates that count in distances."""
        return np.flatnonzero(np.isfinite(self.scales))

    @property
    def is_line(self) -> bool:
        """Whether at most one coordinate varies, so that clusters are intervals."""
        return len(self.varying) <= 1

    @property
    def line_axis(self) -> int:
        """The first coordinate that varies."""
        return int(np.isfinite(self.scales).argmax())

    @property
    def is_standardised(self) -> bool:
        return not np.isin(self.scales, (1.0, np.inf)).all()

    @property
    def column_scales(self) -> list[float]:
        """The scale of each of `names`."""
        scales = []
        for kind, _, coordinates in layout(self.kinds):
            scales += [float(self.scales[coordinates].min())] * len(kind.names)
        return scales

    @property
    def cycles(self) -> list[Cycle | None]:
        """For each of `names`, how it wraps round, if it does."""
        cycles: list[Cycle | None] = []
        for kind in self.kinds:
            cycles += [None] * (len(kind.names) - 1)
            cycles.append(kind.cycle)
        return cycles

    @property
    def wraps(self) -> bool:
        """Whether any column does."""
        return any(kind.cycle is not None for kind in self.kinds)

    @property
    def circle(self) -> Cycle | None:
        """The cycle of a circular column, if nothing else is clustered."""
        return self.kinds[0].cycle if len(self.names) == 1 else None

    def level_order(self, centers: Floats, values: Floats) -> Ints:
        """The centres in ascending order. A column that wraps counts from 0, however written.

        `values` are the encoded rows that the centres came from.
        """
        if not self.wraps:
            return level_order(centers, values)
        return level_order(self._sort_keys(centers.T).T, self._sort_keys(values))

    def _sort_keys(self, points: Floats) -> Floats:
        keys: list[Floats] = []
        for kind, _, coordinates in layout(self.kinds):
            own = list(points[coordinates])
            if kind.cycle is not None:
                own = list(kind.decode(own))
                own[-1] = kind.cycle.phases(np.nan_to_num(own[-1]))
            keys += own
        return np.array(keys)

    def positions_in(self, given: Columns) -> list[int]:
        """Where each of this space's columns is among those `given`: by name, else by position."""
        own = self.names
        names = given.names
        if len(names) != len(own):
            raise ClusterFormulaError(
                f"The clusters were learned on {len(own)} column(s), {own}, "
                f"but got {len(names)}: {names}."
            )
        in_order = list(range(len(own)))
        if names == own or not any(kind.is_named for kind in given.kinds):
            return in_order
        positions = [_position_of(name, names) for name in own]
        if sorted(positions) == in_order:
            return positions
        if any(kind.is_named for kind in self.kinds):
            _refuse_misplaced(own, names)
        return in_order

    def require_names(self, given: Columns, remedy: str) -> None:
        """Refuse columns under other names. One without a real name matches any."""
        if given.names == self.names:
            return
        positions = self.positions_in(given)
        for name, kind, position in zip(self.names, self.column_kinds, positions, strict=True):
            other = given.kinds[position]
            if kind.is_named and other.is_named and not is_same_name(name, other.name):
                raise ClusterFormulaError(
                    f"The clusters are on {name!r}, but got {other.name!r}. If that is the same "
                    f"quantity in the same units, {remedy.format(own=name, given=other.name)}."
                )

    def conform(self, columns: Columns) -> Columns:
        """`columns` in this space's order, if they are of its number and kinds."""
        return conformed(self._in_order(columns), self.column_kinds)

    def without_unseen(self, columns: Columns) -> Columns:
        """A row with a level that training lacked becomes incomplete, instead of being refused."""
        return unseen_as_missing(self._in_order(columns), self.column_kinds)

    def _in_order(self, columns: Columns) -> Columns:
        if columns.names == self.names:
            return columns
        positions = self.positions_in(columns)
        kinds = tuple(columns.kinds[position] for position in positions)
        values = tuple(columns.values[position] for position in positions)
        return replace(columns, kinds=kinds, values=values)

    def encode(self, values: Table) -> list[Floats]:
        """From an array for each column to one for each coordinate."""
        return encode(self.kinds, values)

    def decode(self, points: Floats) -> list[Floats]:
        """From points of shape (points, coordinates) to an array of values for each column."""
        values: list[Floats] = []
        for kind, _, coordinates in layout(self.kinds):
            values += kind.decode(list(points.T[coordinates]))
        return values

    def distances(self, coordinates: Table, labels: Ints, centers: Floats) -> Floats:
        """Each row's distance from the centre that its label names."""
        return center_distances(coordinates, labels, centers, self.scales)

    def surface_distances(self, coordinates: Table, labels: Ints, centers: Floats) -> Floats:
        """`distances` along the one circle or sphere that is clustered, to the centres as shown."""
        cycle = self.kinds[0].cycle
        assert cycle is not None
        # The mean of a unit's rows lies below the surface too.
        points = np.array(self.encode(self.decode(np.transpose(coordinates))))
        on_surface = np.array(self.encode(self.decode(centers)))[:, labels]
        apart = np.linalg.norm(points - on_surface, axis=0)
        together = np.linalg.norm(points + on_surface, axis=0)
        lengths: Floats = 2 * np.arctan2(apart, together) * cycle.radius / self.scales[0]
        return lengths

    def squared_lengths(self, offsets: Floats) -> Floats:
        """For differences between points, of shape (points, coordinates)."""
        lengths: Floats = np.square(offsets / self.scales).sum(axis=1)
        return lengths

    def sum_of_squares(self, points: Floats, weights: Floats) -> float:
        """The points' weighted squared distances from their mean. It is infinite if too large."""
        offsets = (points - points[0]) / self.scales
        with np.errstate(over="ignore"):
            deviations = offsets - weights @ offsets / weights.sum()
            return float(weights @ np.square(deviations).sum(axis=1))


def layout(kinds: Sequence[ColumnKind]) -> Iterator[tuple[ColumnKind, slice, slice]]:
    """Each kind, with its part of the columns and its part of the coordinates."""
    columns = slice(0, 0)
    coordinates = slice(0, 0)
    for kind in kinds:
        columns = slice(columns.stop, columns.stop + len(kind.names))
        coordinates = slice(coordinates.stop, coordinates.stop + kind.width)
        yield kind, columns, coordinates


def encode(kinds: Sequence[ColumnKind], values: Table) -> list[Floats]:
    """`Space.encode`, before there are scales. Plain numbers are not copied."""
    coordinates: list[Floats] = []
    remaining = iter(values)
    for kind in kinds:
        coordinates += kind.encode(list(islice(remaining, len(kind.names))))
    return coordinates


def _position_of(name: str, names: list[str]) -> int:
    """-1 if it is not there, however it is spelled."""
    if name in names:
        return names.index(name)
    return next((place for place, other in enumerate(names) if is_same_name(name, other)), -1)


def _refuse_misplaced(own: Sequence[str], given: Sequence[str]) -> None:
    for name, expected in zip(given, own, strict=False):
        if name in own and name != expected:
            raise ClusterFormulaError(
                f"The clusters are on the columns {own}, but got {given}. "
                "Use those names or that order."
            )
