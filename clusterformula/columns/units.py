"""The unit that each row belongs to: its state, firm or patient."""

import datetime
import decimal
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from clusterformula.arrays import Bools, Ints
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
