"""From any table, or list of columns, to `Columns`, with the weights and units that go with them.

Each column is offered to the kinds in turn, and the first that recognises it reads it. Rows are
paired by position, so indexes that disagree are refused. Every refusal names the column, the cause
and the remedy. Formulas come in through `read_columns`, and whole tables through `read_table`.
"""

import datetime
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Bools, Floats
from clusterformula.columns.kind import (
    KINDS,
    LARGEST_EXACT_INTEGER,
    NUMBER_TYPES,
    Number,
    RawColumn,
    Reading,
)
from clusterformula.columns.table import Columns, Units
from clusterformula.errors import ClusterFormulaError

# Taking a small frame apart column by column can cost more than clustering it.
_SMALL_FRAME_ROWS = 10_000
_READABLE_TYPES = (str, *NUMBER_TYPES)


def as_frame(data: Any) -> Any:
    """Polars, Arrow, mappings of columns and lists of records as pandas. Anything else as it is."""
    if isinstance(data, pd.DataFrame):
        return data
    if hasattr(data, "to_pandas"):
        return data.to_pandas()
    if isinstance(data, Mapping):
        return pd.DataFrame({name: _at_least_1d(value) for name, value in _with_nan(data).items()})
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        return pd.DataFrame(list(map(_with_nan, data)))
    if isinstance(data, np.ndarray) and data.dtype.names:
        return pd.DataFrame(data)
    return data


def _with_nan(record: Mapping[Any, Any]) -> dict[Any, Any]:
    """JSON's null is None, which NumPy's functions refuse."""
    return {name: np.nan if value is None else value for name, value in record.items()}


def by_name(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The columns of `frame` with these names, in this order."""
    labels = [str(label) for label in frame.columns.tolist()]
    if labels == list(names):
        return frame
    for name in names:
        if labels.count(name) != 1:
            raise ClusterFormulaError(
                f"The data has {labels.count(name) or 'no'} column(s) named {name!r}; the clusters "
                "need exactly one. If that is an expression from a formula, compute it as a column "
                "of that name, or use cf.assign(fit, data)."
            )
    return frame.iloc[:, [labels.index(name) for name in names]]


def read_columns(arguments: Sequence[Any], names: Sequence[str | None]) -> Columns:
    """Convert each argument, a column or a table. An argument without a name keeps its own."""
    raw_columns = []
    for argument, name in zip(arguments, names, strict=True):
        raw_columns += _split(argument, name)
    if not raw_columns:
        raise ClusterFormulaError(
            "There are no columns to cluster. Name at least one, as in kcluster(x, k=3)."
        )
    _require_equal_lengths(raw_columns)
    index = _common_index(arguments, raw_columns)
    readings = [_read(column) for column in raw_columns]
    return Columns(
        kinds=tuple(reading.kind for reading in readings),
        values=tuple(reading.values for reading in readings),
        incomplete=_incomplete_rows(readings),
        index=index,
        rounded=tuple(position for position, reading in enumerate(readings) if reading.is_rounded),
    )


def _at_least_1d(value: Any) -> Any:
    return [value] if np.ndim(value) == 0 else value


def _split(argument: Any, name: str | None) -> list[RawColumn]:
    if type(argument) is not pd.DataFrame:
        argument = as_frame(getattr(argument, "__wrapped__", argument))
    if isinstance(argument, pd.DataFrame):
        return _split_frame(argument)
    if isinstance(argument, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        own_name = getattr(argument, "name", None)
        if not name and own_name is not None:
            name = str(own_name)
        return [RawColumn(name or "x", argument, is_named=bool(name))]
    if _is_list_of_series(argument):
        return [_split(series, None)[0] for series in argument]
    dimensions = np.ndim(argument)
    if dimensions > 2:
        raise ClusterFormulaError(
            f"{name or 'The data'} has {dimensions} dimensions; columns have 1 or 2."
        )
    if dimensions == 2:
        return _split_matrix(pd.DataFrame(argument, copy=False), name)
    column = [argument] if dimensions == 0 else argument
    if type(column) is not np.ndarray:
        column = pd.Series(column)
    return [RawColumn(name or "x", column, is_named=bool(name))]


def _is_list_of_series(argument: Any) -> bool:
    if not isinstance(argument, list | tuple) or not argument:
        return False
    return all(isinstance(item, pd.Series) for item in argument)


def _split_frame(frame: pd.DataFrame) -> list[RawColumn]:
    labels: list[object] = list(frame.columns.tolist())
    for name, count in Counter(map(str, labels)).items():
        if count > 1:
            raise ClusterFormulaError(
                f"The data has {count} columns named {name!r}, as after joining two tables. Rename "
                "or drop all but the one that you mean."
            )
    is_named = labels != list(range(len(labels)))
    return [
        RawColumn(str(label), column, is_named)
        for label, column in zip(labels, _columns_of(frame), strict=True)
    ]


def _columns_of(frame: pd.DataFrame) -> Iterable[Any]:
    dtypes = frame.dtypes.tolist()
    if len(frame) < _SMALL_FRAME_ROWS and all(map(_is_plain_number, dtypes)):
        table = np.ascontiguousarray(frame.to_numpy(dtype=float).T)
        if set(dtypes) == {table.dtype}:
            return table
        if not (np.abs(table) >= LARGEST_EXACT_INTEGER).any():
            return [row.astype(dtype, copy=False) for row, dtype in zip(table, dtypes, strict=True)]
    return [column for _, column in frame.items()]


def _is_plain_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def _split_matrix(matrix: pd.DataFrame, name: str | None) -> list[RawColumn]:
    if name and matrix.shape[1] == 1:
        return [RawColumn(name, matrix[0])]
    columns = []
    for position, column in matrix.items():
        label = f"{name}[{position}]" if name else f"x{position}"
        columns.append(RawColumn(label, column, is_named=False))
    return columns


def _require_equal_lengths(columns: Sequence[RawColumn]) -> None:
    if len({len(column.data) for column in columns}) > 1:
        lengths = ", ".join(f"{column.name!r} has {len(column.data)}" for column in columns)
        raise ClusterFormulaError(
            f"The columns differ in length: {lengths}. Take them from one data frame."
        )


def refuse_reordered(
    subject: str, index: "pd.Index[Any] | None", data_indexes: Sequence[Any]
) -> None:
    """Rows are paired by position, which is wrong for the data's labels in another order."""
    if index is None or any(map(index.equals, data_indexes)):
        return
    if any(len(index) == len(own) and index.isin(own).all() for own in data_indexes):
        raise ClusterFormulaError(
            f"The rows of {subject} are in another order than the data's. Make its variables "
            "columns of the data, which pairs them by the index."
        )


def _common_index(arguments: Sequence[Any], columns: Sequence[RawColumn]) -> "pd.Index[Any] | None":
    indexes = [item.index for item in arguments if isinstance(item, pd.Series | pd.DataFrame)]
    if not indexes:
        return None
    if not all(index.equals(indexes[0]) for index in indexes[1:]):
        listed = ", ".join(repr(column.name) for column in columns)
        raise ClusterFormulaError(f"The indexes of {listed} differ. Take them from one data frame.")
    return indexes[0]


def _read(column: RawColumn) -> Reading:
    for kind in KINDS:
        reading = kind.read(column)
        if reading is None:
            continue
        if column.is_named:
            return reading
        return reading._replace(kind=replace(reading.kind, is_named=False))
    others = (value for value in column.present_objects if not isinstance(value, _READABLE_TYPES))
    example = next(others, None)
    if isinstance(example, datetime.time):
        raise ClusterFormulaError(
            f"{column.name!r} is not numeric: it holds times of day, such as {example}. Convert it "
            "to hours with .map(lambda t: t.hour + t.minute / 60, na_action='ignore'), and cluster "
            "those with period=24."
        )
    raise ClusterFormulaError(
        f"{column.name!r} is not numeric: it holds values such as {example!r}. Convert "
        'it with pd.to_numeric or pd.to_datetime, or with .astype("category") if it holds '
        "categories."
    )


def _incomplete_rows(readings: Sequence[Reading]) -> Bools | None:
    incomplete = None
    for kind, values, _ in readings:
        if np.count_nonzero(np.isfinite(values)) == len(values):
            continue
        infinite = np.flatnonzero(np.isinf(values))
        if len(infinite):
            raise ClusterFormulaError(
                f"{kind.name!r} has {len(infinite)} infinite value(s), the first at position "
                f"{infinite[0]}. Replace them with NaN to drop those rows."
            )
        if incomplete is None:
            incomplete = np.isnan(values)
        else:
            incomplete |= np.isnan(values)
    return incomplete


class RowArgument(NamedTuple):
    """How such a keyword is read, and when it is needed."""

    read: Callable[[Any, Columns], Floats | Units]
    """From what the user gave to one float, or one unit, for each row of the columns."""
    at_predict: bool = False
    """If so, it travels with the `Columns`. If not, it is a keyword of `Method.learner`."""


def read_weights(weights: Any, columns: Columns) -> Floats:
    """Frequency weights, one to a row of `columns`."""
    if isinstance(weights, str):
        raise ClusterFormulaError(
            f"In a formula, name the column without quotes: weights={weights}."
        )
    read = read_columns([weights], ["weights"])
    if len(read.kinds) > 1 or len(read) != len(columns) or not isinstance(read.kinds[0], Number):
        raise ClusterFormulaError(f"weights needs one number for each of the {len(columns)} rows.")
    if not (read.index is None or columns.index is None or read.index.equals(columns.index)):
        raise ClusterFormulaError(
            "The index of weights differs from the columns'. Take both from one data frame."
        )
    values = read.values[0]
    if columns.incomplete is not None:
        values = np.where(columns.incomplete, 0.0, values)
    if np.isnan(values).any():
        raise ClusterFormulaError(
            "weights has missing values. Drop those rows, or give them a weight of 0."
        )
    if (values < 0).any():
        raise ClusterFormulaError(f"weights must not be negative, but one is {values.min():g}.")
    return values


def read_units(labels: Any, columns: Columns) -> Units:
    """A label for each row of `columns`."""
    if isinstance(labels, str):
        raise ClusterFormulaError(f"In a formula, name the column without quotes: unit={labels}.")
    labels = getattr(labels, "__wrapped__", labels)
    if hasattr(labels, "to_pandas"):
        labels = labels.to_pandas()
    is_column = isinstance(labels, list | tuple | range) or np.ndim(labels) == 1
    if not is_column or len(labels) != len(columns):
        raise ClusterFormulaError(
            f"unit= needs one label for each of the {len(columns)} rows, as in unit=state, without "
            "C(). If several columns identify a unit, join them into one first."
        )
    if isinstance(labels, pd.MultiIndex):
        labels = labels.to_flat_index()
    has_indexes = isinstance(labels, pd.Series) and columns.index is not None
    if has_indexes and not labels.index.equals(columns.index):
        raise ClusterFormulaError(
            "The index of unit= differs from the columns'. Take both from one data frame."
        )
    name = getattr(labels, "name", None)
    return Units.of(pd.Series(labels, copy=False), None if name is None else str(name))


def named_units(data: Any, name: str) -> "pd.Series[Any]":
    """The column of `data` with this name, or else that level of its index."""
    if isinstance(data, pd.DataFrame) and name in map(str, data.columns):
        return by_name(data, [name]).iloc[:, 0]
    if isinstance(data, pd.DataFrame | pd.Series) and name in data.index.names:
        return pd.Series(data.index.get_level_values(name), index=data.index)
    raise ClusterFormulaError(
        f"The data has no column {name!r} to say which unit each row belongs to. Add it, or give "
        "unit= a label for each row."
    )


WEIGHTS = RowArgument(read_weights, at_predict=False)
UNIT = RowArgument(read_units, at_predict=True)


def read_table(data: Any, weights: Any, unit: Any = None) -> tuple[Columns, Floats | None]:
    """All the columns of a table, but for any that `weights` and `unit` name."""
    data = as_frame(data)
    if isinstance(unit, str):
        unit = named_units(data, unit)
        if isinstance(data, pd.DataFrame):
            data = data.drop(columns=unit.name, errors="ignore")
    if isinstance(weights, str):
        if not isinstance(data, pd.DataFrame) or weights not in data:
            raise ClusterFormulaError(f"weights={weights!r} is not a column of the data.")
        name = weights
        weights = data[name]
        data = data.drop(columns=name)
    columns = read_columns([data], [None])
    if unit is not None:
        columns = columns.with_units(read_units(unit, columns))
    if weights is None:
        return columns, None
    return columns, read_weights(weights, columns)
