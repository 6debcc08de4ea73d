"""`Columns`: a table that has been read, which is all that clustering sees of the user's data.

It has one float array for each column, with NaN where a value is missing, and may share the user's
memory, so it is never written to. With ``unit=`` it also has each row's unit. Categorical columns
hold positions among their own levels; `conformed` moves them to the levels of a partition.
"""

import datetime
import decimal
import math
import numbers
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from clusterformula.arrays import Bools, Floats, Ints
from clusterformula.columns.categories import Category
from clusterformula.columns.kind import ColumnKind
from clusterformula.columns.mistyped import is_blank, refuse_lookalikes
from clusterformula.errors import ClusterFormulaError

Label = int | float | str


@dataclass(frozen=True, eq=False)
class Units:
    """A label for each row. Equal values are one unit, whatever their types."""

    name: str | None
    codes: Ints
    """Each row's position in `labels`, or -1 where it has none."""
    labels: "pd.Index[Any]"
    """Distinct and ascending, numbers before text, so that row order plays no part."""
    is_text: bool = False
    """Whether the column was plain text, which nobody declared to be categories."""

    @classmethod
    def of(cls, column: "pd.Series[Any]", name: str | None) -> "Units":
        try:
            codes, distinct = pd.factorize(column)
        except TypeError as error:
            raise ClusterFormulaError(
                f"unit= holds values that cannot be labels ({error}). Convert them to text."
            ) from error
        if distinct.dtype.kind == "i":
            labels = distinct.to_numpy(dtype=np.int64)
        else:
            labels = np.array(list(map(_plain, distinct.tolist())), dtype=object)
        positions, ascending = pd.factorize(labels, sort=True)
        is_text = pd.api.types.is_string_dtype(column.dtype)
        return cls(name, np.append(positions, -1)[codes], label_index(ascending), is_text)

    def require_distinct(self) -> None:
        """Refuse one unit under two spellings."""
        if self.labels.dtype.kind not in "if":
            remedy = 'convert the column with .astype("category"), or number the units'
            refuse_lookalikes(f"unit={self.name or ''}", self.labels, self.is_text, remedy)

    @classmethod
    def joined(cls, chunks: Sequence["Units"]) -> "Units":
        columns = [np.append(own.labels.astype(object), [np.nan])[own.codes] for own in chunks]
        return cls.of(pd.Series(np.concatenate(columns)), chunks[0].name)

    def take(self, rows: Ints | Bools | slice) -> "Units":
        return replace(self, codes=self.codes[rows])


def label_index(labels: Any) -> "pd.Index[Any]":
    """As 64-bit integers where they all are, since those are matched fastest."""
    index: pd.Index[Any] = pd.Index(labels, dtype=getattr(labels, "dtype", object))
    if index.inferred_type == "integer":
        return index.infer_objects()
    return index


def _plain(value: Any) -> Label | None:
    """A value that JSON can hold, and that is the same for 7 and 7.0, or for a day in any type."""
    if isinstance(value, str):
        return None if is_blank(value) else str(value)
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return pd.Timedelta(value).isoformat()
    if isinstance(value, datetime.date | np.datetime64):
        time = pd.Timestamp(value)
        if time.tzinfo is not None:
            time = time.tz_convert("UTC")
        return time.isoformat()
    if isinstance(value, numbers.Integral | np.bool_):
        return int(value)
    if isinstance(value, float | np.floating | decimal.Decimal) and math.isfinite(value):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, tuple):
        return str(tuple(map(_plain, value)))
    return str(value)


@dataclass(frozen=True)
class Columns:
    """Equally long float columns, with NaN where missing. They may share the user's memory."""

    kinds: tuple[ColumnKind, ...]
    values: tuple[Floats, ...]
    incomplete: Bools | None = None
    """The rows with a missing value, if there are any."""
    index: "pd.Index[Any] | None" = None
    rounded: tuple[int, ...] = ()
    """The columns whose values a float cannot hold exactly."""
    row_values: Mapping[str, Floats] = field(default_factory=dict)
    """The row arguments that prediction needs too, by keyword."""
    units: Units | None = None
    """If whole units are clustered. A row without one is incomplete."""

    def __len__(self) -> int:
        return len(self.values[0])

    @property
    def names(self) -> list[str]:
        return [kind.name for kind in self.kinds]

    def take(self, rows: Ints | Bools | slice) -> "Columns":
        return replace(
            self,
            values=tuple(column[rows] for column in self.values),
            incomplete=None if self.incomplete is None else self.incomplete[rows],
            index=None,
            row_values={name: values[rows] for name, values in self.row_values.items()},
            units=None if self.units is None else self.units.take(rows),
        )

    def with_units(self, units: Units) -> "Columns":
        incomplete = units.codes < 0
        if self.incomplete is not None:
            incomplete |= self.incomplete
        return replace(self, units=units, incomplete=incomplete if incomplete.any() else None)

    def fingerprint(self, *row_values: Floats) -> int:
        """A checksum that changes with any value, and with the order of the rows."""
        checksum = 0
        for values in (*self.values, *self.row_values.values(), *row_values):
            checksum = zlib.crc32(np.ascontiguousarray(values, dtype="<f8").data, checksum)
        if self.units is not None:
            checksum = zlib.crc32(self.units.codes.astype("<i8").data, checksum)
        return checksum


def concatenated(chunks: Sequence[Columns]) -> Columns:
    """The rows of all chunks, which have the same columns."""
    if len(chunks) == 1:
        return chunks[0]
    kinds = []
    values = []
    for position in range(len(chunks[0].kinds)):
        # A chunk with nothing but missing values does not show what its column holds.
        telling = [chunk for chunk in chunks if not np.isnan(chunk.values[position]).all()]
        kind = joined_kind([chunk.kinds[position] for chunk in telling or chunks[:1]])
        parts = [kind.conform(chunk.kinds[position], chunk.values[position]) for chunk in chunks]
        kinds.append(kind)
        values.append(np.concatenate(parts))
    incomplete = np.logical_or.reduce([np.isnan(column) for column in values])
    columns = Columns(
        kinds=tuple(kinds),
        values=tuple(values),
        incomplete=incomplete if incomplete.any() else None,
        rounded=tuple({position for chunk in chunks for position in chunk.rounded}),
        row_values=concatenated_by_name([chunk.row_values for chunk in chunks]),
    )
    units = [chunk.units for chunk in chunks if chunk.units is not None]
    return columns.with_units(Units.joined(units)) if units else columns


def joined_kind(kinds: Sequence[ColumnKind]) -> ColumnKind:
    """The kind of a column whose parts were read as `kinds`."""
    kind = kinds[0]
    for other in kinds[1:]:
        kind = kind.joined(other)
    return kind


def concatenated_by_name(chunks: Sequence[Mapping[str, Floats]]) -> dict[str, Floats]:
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


def is_dask_frame(data: Any) -> bool:
    return hasattr(type(data), "map_partitions")


def has_levels(kinds: Sequence[ColumnKind]) -> bool:
    return any(isinstance(kind, Category) for kind in kinds)


def require_clusterable(kinds: Sequence[ColumnKind]) -> None:
    """A kind describes the whole column that was read, so a fold passes if the fit did."""
    for kind in kinds:
        kind.require_clusterable()


def narrowed(columns: Columns) -> Columns:
    """With only the levels that complete rows have."""
    if not has_levels(columns.kinds):
        return columns
    kinds = list(columns.kinds)
    for position, kind in enumerate(kinds):
        if isinstance(kind, Category):
            kinds[position] = kind.narrowed(_where_complete(columns, position))
    return conformed(columns, kinds)


def conformed(columns: Columns, kinds: Sequence[ColumnKind]) -> Columns:
    """The values as those of `kinds`, one to a column. Refuses a complete row's unseen level."""
    own_kinds = list(columns.kinds)
    values = []
    for position, (kind, given) in enumerate(zip(kinds, columns.kinds, strict=True)):
        if isinstance(kind, Category):
            values.append(kind.conform(given, _where_complete(columns, position)))
            own_kinds[position] = replace(kind, name=given.name, is_named=given.is_named)
        else:
            values.append(kind.conform(given, columns.values[position]))
    return replace(columns, kinds=tuple(own_kinds), values=tuple(values))


def unseen_as_missing(columns: Columns, kinds: Sequence[ColumnKind]) -> Columns:
    """A row with a level that `kinds` lack becomes incomplete."""
    incomplete = columns.incomplete
    for kind, given, values in zip(kinds, columns.kinds, columns.values, strict=True):
        if not isinstance(kind, Category):
            continue
        is_unknown = np.isnan(kind.match(given, values))
        if incomplete is not None:
            incomplete = incomplete | is_unknown
        elif is_unknown.any():
            incomplete = is_unknown
    return replace(columns, incomplete=incomplete)


def _where_complete(columns: Columns, position: int) -> Floats:
    if columns.incomplete is None:
        return columns.values[position]
    return np.where(columns.incomplete, np.nan, columns.values[position])
