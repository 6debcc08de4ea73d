"""What a kind of column must be able to do.

A column has three forms. The user's *data* is read as *values*, one float to a row with NaN where
it is missing. Those are encoded as *coordinates*, between which distance is Euclidean.

`Number` is the plain kind. Numbers and booleans are their own coordinates, and floats are not even
copied.
"""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from clusterformula.arrays import Bools, Floats, Ints
from clusterformula.columns.cycle import Cycle
from clusterformula.columns.names import unquoted
from clusterformula.columns.transform import Transform
from clusterformula.digits import number, rounded_outwards
from clusterformula.errors import ClusterFormulaError
from clusterformula.registry import Registry

KINDS: Registry[type["ColumnKind"]] = Registry("column kind")

NUMBER_TYPES = (numbers.Real, Decimal, np.bool_)
LARGEST_EXACT_INTEGER = 2.0**53


class RawColumn:
    """One column as the user gave it. What a kind finds out about it is kept for the next kind."""

    def __init__(self, name: str, data: Any, is_named: bool = True) -> None:
        self.name = name
        self.is_named = is_named
        self.data = data
        self.dtype = data.dtype
        if isinstance(self.dtype, pd.ArrowDtype):
            self.is_categorical = str(self.dtype).startswith("dictionary")
        else:
            self.is_categorical = isinstance(self.dtype, pd.CategoricalDtype)
        self.object_type: str | None = None
        """pandas' name for what the column holds, or None where the dtype already says it."""
        if self.dtype.kind not in "fiubMm" and not self.is_categorical:
            self.object_type = types.infer_dtype(self.present_objects)

    @property
    def series(self) -> "pd.Series[Any]":
        return pd.Series(self.data, copy=False)

    @property
    def is_ordered(self) -> bool:
        if not self.is_categorical:
            return False
        return bool(getattr(self.dtype, "pyarrow_dtype", self.dtype).ordered)

    @cached_property
    def objects(self) -> "pd.Series[Any]":
        return self.series.astype(object)

    @cached_property
    def is_present(self) -> Bools:
        return self.objects.notna().to_numpy()

    @cached_property
    def present_objects(self) -> "pd.Series[Any]":
        return self.objects[self.is_present]


class Reading(NamedTuple):
    """A column that a kind has recognised."""

    kind: "ColumnKind"
    values: Floats
    is_rounded: bool = False
    """Whether floats may have rounded distinct values together."""


@dataclass(frozen=True)
class ColumnKind:
    """A named column, and how it takes part in clustering. The defaults suit plain numbers.

    Subclass it with ``tag=``, under which it is stored. The fields of a subclass hold what it
    learned from the training column, such as a time zone. A kind comes into use either by
    recognising data in `read`, or through a term's `keyword` in `declare`.
    """

    name: str
    is_named: bool = field(default=True, kw_only=True, compare=False)
    """False if the name was made up for a column of an array, which is matched by position."""
    transform: Transform | None = field(default=None, kw_only=True, compare=False)
    """How the column was computed from a variable, if it can be shown in that one's units."""

    tag: ClassVar[str]
    keyword: ClassVar[str | None] = None
    """The keyword of a term that asks for this kind."""
    distance_unit: ClassVar[str | None] = None
    axis_unit: ClassVar[str | None] = None
    end_words: ClassVar[tuple[str, str]] = ("low", "high")
    """What a cluster's name calls values below and above the mean."""

    def __init_subclass__(cls, tag: str | None = None) -> None:
        if tag is not None:
            cls.tag = tag
            KINDS[tag] = cls

    @classmethod
    def read(cls, column: RawColumn) -> Reading | None:
        """The column as values, or None if it is not of this kind."""
        return None

    @classmethod
    def declare(
        cls, kinds: Sequence["ColumnKind"], option: Any, values: Sequence[Floats]
    ) -> Sequence["ColumnKind"]:
        """`kinds`, with this kind in place of those that its keyword's value points to.

        `values` has an array for each column.
        """
        raise NotImplementedError

    def require_clusterable(self) -> None:
        """Refuse to learn from a column that is probably not what its type says."""

    def merged(self, other: "ColumnKind") -> "ColumnKind":
        """As if declared on its own rows together with those of `other`."""
        return self

    @property
    def cycle(self) -> Cycle | None:
        """How the last of `names` wraps round, if it does: in the first two coordinates' plane."""
        return None

    @property
    def names(self) -> tuple[str, ...]:
        """The adjacent columns that are encoded together."""
        return (self.name,)

    def renamed(self, names: Mapping[str, str]) -> "ColumnKind":
        """With the new name that `names` gives for the old one, if any."""
        if self.name not in names:
            return self
        return replace(self, name=names[self.name], is_named=True, transform=None)

    @property
    def contents(self) -> str:
        """What the user's column holds, in the plural. New data must hold the same."""
        return f"{self.tag}s"

    def accepts(self, given: "ColumnKind") -> bool:
        """Whether a column that was read as `given` can stand for one of this kind."""
        return given.contents == self.contents

    def joined(self, other: "ColumnKind") -> "ColumnKind":
        """The kind of this column together with further rows, which were read as `other`."""
        return self

    def conform(self, given: "ColumnKind", values: Floats) -> Floats:
        """New values, which were read as `given`, as values of this kind."""
        if not self.accepts(given) and not np.isnan(values).all():
            raise ClusterFormulaError(
                f"{given.name!r} holds {given.contents}, but the clusters were learned on "
                f"{self.contents}. Convert it to match."
            )
        return values

    @property
    def width(self) -> int:
        """The number of coordinates. They share one scale."""
        return 1

    def encode(self, values: Sequence[Floats]) -> Sequence[Floats]:
        """From an array for each of `names` to `width` arrays of coordinates."""
        return values

    def decode(self, coordinates: Sequence[Floats]) -> Sequence[Floats]:
        """The values that stand for these coordinates, which may be means of several rows."""
        return coordinates

    @property
    def own_name(self) -> str:
        """What readers know the column as: income, for np.log(income)."""
        return unquoted(self.name if self.transform is None else self.transform.variable)

    def in_own_units(self, values: Floats) -> Floats:
        """Values in the units of `own_name`."""
        return values if self.transform is None else self.transform.invert(values)

    def show(self, values: Floats) -> Any:
        """Values as a new column in the user's units."""
        return np.array(values)

    def show_breaks(self, breaks: Floats) -> Any:
        """`show` for boundaries, where a value on one goes low."""
        return self.show(breaks)

    def texts(self, values: Floats, digits: int) -> list[str]:
        """Values in words. `digits` rises from 3 until different values read differently."""
        return [number(value, digits) for value in values]

    def rounded_outwards(self, values: Floats, digits: int, is_upper: bool) -> Floats:
        """The ends of ranges, moved outwards to values that `texts` gives in full."""
        return np.array([rounded_outwards(value, digits, is_upper) for value in values])

    def range_text(self, low: str, high: str) -> str:
        """The range between two of `texts`."""
        if low == high:
            return low
        return f"{low} to {high}"

    def axis_values(self, values: Floats) -> Any:
        """Values as matplotlib can place them, in `axis_unit`."""
        return self.show(values)

    def cell_text(self, value: float) -> str:
        """One value, short enough for a cell of a figure."""
        return self.texts(np.array([value]), 3)[0]

    def as_numbers(self, values: Sequence[Floats]) -> Sequence[Floats]:
        """The columns that a straight line gets slopes for."""
        return self.encode(values)

    def linear_factors(self, sources: Sequence[str]) -> list[str] | None:
        """What stands for the columns in the ``linear`` formula, given the source of each.

        None means `as_numbers`, which serves any kind that `read` recognises.
        """
        return None

    def to_state(self) -> dict[str, Any]:
        """The fields, as JSON can hold them."""
        state = asdict(self)
        if self.transform is None:
            del state["transform"]
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "ColumnKind":
        stored = {own.name: state[own.name] for own in fields(cls) if own.name != "transform"}
        transform = Transform(**state["transform"]) if "transform" in state else None
        return cls(**stored, transform=transform)


def kind_keywords() -> list[str]:
    """The keywords that ask for a kind."""
    return [kind.keyword for kind in KINDS if kind.keyword is not None]


def declared_kinds(
    kinds: Sequence[ColumnKind], options: Mapping[str, Any], values: Sequence[Floats]
) -> tuple[ColumnKind, ...]:
    """The kinds that were read, after a term's keywords have had their say."""
    for kind in KINDS:
        if kind.keyword is not None and kind.keyword in options:
            kinds = kind.declare(kinds, options[kind.keyword], values)
    return tuple(kinds)


@dataclass(frozen=True)
class Number(ColumnKind, tag="number"):
    @classmethod
    def read(cls, column: RawColumn) -> Reading | None:
        if column.is_categorical:
            return None
        if column.dtype.kind not in "fiub":
            return cls._read_objects(column)
        is_integer = column.dtype.kind in "iu"
        if isinstance(column.dtype, np.dtype):
            array = np.asarray(column.data)
            is_rounded = is_integer and _exceeds_floats(array)
            return Reading(cls(column.name), array.astype(float, copy=False), is_rounded)
        values = column.series.to_numpy(dtype=float, na_value=np.nan)
        is_rounded = is_integer and _exceeds_floats(values[~np.isnan(values)])
        return Reading(cls(column.name), values, is_rounded)

    @classmethod
    def _read_objects(cls, column: RawColumn) -> Reading | None:
        held_types = set(map(type, column.present_objects))
        if not all(issubclass(held, NUMBER_TYPES) for held in held_types):
            return None
        present = column.present_objects.to_numpy(dtype=float)
        values = np.full(len(column.data), np.nan)
        values[column.is_present] = present
        is_rounded = column.object_type == "integer" and _exceeds_floats(present)
        return Reading(cls(column.name), values, is_rounded)


def _exceeds_floats(integers: Floats | Ints) -> bool:
    if not len(integers):
        return False
    return max(-float(integers.min()), float(integers.max())) >= LARGEST_EXACT_INTEGER
