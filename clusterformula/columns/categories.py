"""Categorical columns, ordered or not.

A column's values are positions among its levels. Levels are builtin values that do not depend on
the dtype, so new rows are matched by value, and JSON can hold them. An unordered column has an
indicator for each level as its coordinates; an ordered one has its rank.
"""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from clusterformula.arrays import Bools, Floats, Ints
from clusterformula.columns.kind import NUMBER_TYPES, ColumnKind, RawColumn, Reading
from clusterformula.columns.mistyped import (
    is_blank,
    may_be_labelled_numbers,
    may_be_mistyped,
    refuse_lookalikes,
    telling_example,
)
from clusterformula.errors import ClusterFormulaError

Level: TypeAlias = str | bool | int | float

MOST_LEVELS = 100
# Up to this many levels may be real categories even with a row each, as in a table of counts.
_FEW_LEVELS = 12
_MOST_LISTED = 5
_LONGEST_CELL_TEXT = 12
# Beyond 32 MB of floats, indicators take a byte each.
_MOST_FLOATS = 4_000_000


def _holds_text(column: RawColumn) -> bool:
    """A spreadsheet's column may mix text with numbers."""
    if column.object_type == "string":
        return bool(column.is_present.any())
    if column.object_type not in ("mixed", "mixed-integer"):
        return False
    held_types = set(map(type, column.present_objects))
    others = [held for held in held_types if not issubclass(held, NUMBER_TYPES)]
    return bool(others) and all(issubclass(held, str) for held in others)


def factorized(column: RawColumn, keep_unused: bool = False) -> tuple[Ints, list[Level]]:
    """Codes, with -1 where missing, and the level of each code."""
    series = column.series
    if isinstance(column.dtype, pd.ArrowDtype) and column.is_categorical:
        series = series.array.__arrow_array__().to_pandas()
    if keep_unused:
        codes = series.cat.codes.to_numpy()
        found = series.cat.categories
    else:
        codes, found = pd.factorize(series)
    return codes, [_as_level(value) for value in found]


def _as_level(value: Any) -> Level:
    """A form that JSON can hold and that no dtype shows in. Dates and intervals become text."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if not isinstance(value, numbers.Real | Decimal) or not np.isfinite(float(value)):
        return str(value).removesuffix(" 00:00:00")
    if float(value).is_integer():
        return int(float(value))
    return float(value)


def sorted_levels(levels: Sequence[Level]) -> tuple[Level, ...]:
    """The distinct levels: numbers, and then text."""
    return tuple(sorted(set(levels), key=lambda level: (isinstance(level, str), level)))


@dataclass(frozen=True)
class Category(ColumnKind, tag="category"):
    """Levels without an order, sorted by value. Each has an indicator as its coordinate."""

    levels: tuple[Level, ...] = ()
    is_text: bool = field(default=False, compare=False)
    """Whether the column was plain text, which nobody declared to be categories."""
    row_count: int = field(default=0, compare=False)
    """Of the rows that were read and had a value. A stored kind has none."""
    is_declared: bool = field(default=False, compare=False, kw_only=True)
    """Whether a formula has it in C(), which takes every level as it stands."""

    @classmethod
    def read(cls, column: RawColumn) -> Reading | None:
        if column.is_ordered or not (column.is_categorical or _holds_text(column)):
            return None
        codes, found = factorized(column)
        levels = sorted_levels(found)
        kind = cls(
            name=column.name,
            levels=levels,
            is_text=not column.is_categorical,
            row_count=int(np.count_nonzero(codes >= 0)),
        )
        return Reading(kind, kind._positions(found)[codes])

    @property
    def contents(self) -> str:
        if self.is_text:
            return f'text such as "{telling_example(self._level_texts)}"'
        return "categories"

    @property
    def _level_texts(self) -> list[str]:
        return [str(level) for level in self.levels]

    def require_clusterable(self) -> None:
        """Refuse mistyped numbers, and labels that tell rows apart instead of grouping them."""
        if self.is_text and may_be_mistyped(self._level_texts):
            raise ClusterFormulaError(
                f"{self.name!r} is not numeric: it holds {self.contents}. If it holds numbers or "
                "dates, convert it with pd.to_numeric or pd.to_datetime, after taking out any "
                "currency and moving a final minus to the front, or read the file with the right "
                "decimal=, thousands= and na_values=. If it holds categories, say so with "
                f'.astype("category"), or with C({self.name}) in a formula.'
            )
        self._require_meant_levels()
        count = len(self.levels)
        if count > MOST_LEVELS:
            problem = f"has {count:,} levels, and the limit is {MOST_LEVELS}"
        elif self._is_identifier:
            problem = f"looks like an identifier: it has {count} levels in {self.row_count} rows"
        else:
            return
        raise ClusterFormulaError(
            f"{self.name!r} {problem}. If it names the units to be clustered, such as firms or "
            f"postcodes, pass it as unit= instead. Otherwise {self._other_remedy}."
        )

    def _require_meant_levels(self) -> None:
        for blank in filter(is_blank, self.levels):
            raise ClusterFormulaError(
                f"{self.name!r} has the blank text {blank!r}, as exported files write a missing "
                f"value. Make it missing, with .mask(data[{self.name!r}] == {blank!r}), or give "
                'that level a name such as "none".'
            )
        if self.is_declared:
            return
        declaring = f"write C({self.name}) in the formula"
        if self.is_text:
            declaring += ', or convert it with .astype("category")'
        refuse_lookalikes(repr(self.name), self.levels, self.is_text, declaring)
        if may_be_labelled_numbers(self.levels, isinstance(self, OrderedCategory)):
            raise ClusterFormulaError(
                f"{self.name!r} holds {self.contents} that are numbers, {_listed(self.levels)}, "
                "as when a quantity has a value label in Stata or SPSS. Convert it with "
                'pd.to_numeric(column.astype(object), errors="coerce"). If they are categories, '
                f"{declaring}, or rename them as text."
            )

    @property
    def _other_remedy(self) -> str:
        return "merge its rare levels, or leave it out"

    @property
    def _is_identifier(self) -> bool:
        return is_identifier(len(self.levels), self.row_count)

    def narrowed(self, values: Floats) -> "Category":
        """With only the levels that `values` have."""
        present = np.flatnonzero(np.bincount(values[~np.isnan(values)].astype(np.intp)))
        return replace(self, levels=tuple(self.levels[position] for position in present))

    def joined(self, other: ColumnKind) -> "Category":
        if type(other) is not type(self):
            raise ClusterFormulaError(
                f"{self.name!r} holds {self.contents} in some rows and {other.contents} in others. "
                "Give it one dtype."
            )
        assert isinstance(other, Category)
        return replace(
            self,
            levels=sorted_levels([*self.levels, *other.levels]),
            row_count=self.row_count + other.row_count,
        )

    def accepts(self, given: ColumnKind) -> bool:
        """Levels are matched by value, whatever the dtype."""
        return True

    def conform(self, given: ColumnKind, values: Floats) -> Floats:
        own = self.match(given, values)
        is_unseen = np.isnan(own) & ~np.isnan(values)
        if is_unseen.any():
            unseen = _levels_at(given, np.unique(values[is_unseen]))
            raise ClusterFormulaError(
                f"{given.name!r} has {_listed(unseen)}, which the clusters were not learned on. "
                f"Their levels are {_listed(self.levels)}. Recode those rows, set them to missing, "
                "or fit again with them."
            )
        return own

    def match(self, given: ColumnKind, values: Floats) -> Floats:
        """`conform`, with NaN for a level that this kind lacks."""
        if isinstance(given, Category) and given.levels == self.levels:
            return values
        codes, distinct = pd.factorize(values)
        return self._positions(_levels_at(given, distinct))[codes]

    def _positions(self, levels: Sequence[Level]) -> Floats:
        """With a last entry of NaN, which the code -1 of a missing value selects."""
        by_value = {level: position for position, level in enumerate(self.levels)}
        # Files and Dask turn levels into text, so 1 in one frame may be "1" in another.
        by_text = {text: position for position, text in enumerate(self._level_texts)}
        positions = [by_value.get(level, by_text.get(str(level), np.nan)) for level in levels]
        return np.array([*positions, np.nan])

    @property
    def width(self) -> int:
        return len(self.levels)

    def encode(self, values: Sequence[Floats]) -> Sequence[Floats]:
        is_missing = np.isnan(values[0])
        codes = np.where(is_missing, -1, np.rint(values[0])).astype(np.int16)
        matches = codes == np.arange(self.width, dtype=np.int16)[:, None]
        if matches.size > _MOST_FLOATS and not is_missing.any():
            return list(matches.view(np.int8))
        return list(np.where(is_missing, np.nan, matches))

    def decode(self, coordinates: Sequence[Floats]) -> Sequence[Floats]:
        """The commonest level. Of several that are equal but for rounding, the first."""
        shares = np.round(coordinates, 12)
        return [np.where(np.isnan(shares[0]), np.nan, shares.argmax(axis=0))]

    def _nearest_codes(self, values: Floats) -> Ints:
        nearest = np.ceil(np.round(values, 9) - 0.5).clip(0, len(self.levels) - 1)
        return np.where(np.isnan(values), -1, nearest).astype(np.intp)

    def show(self, values: Floats) -> Any:
        return pd.Categorical.from_codes(self._nearest_codes(values), pd.Index(self.levels))

    def texts(self, values: Floats, digits: int) -> list[str]:
        return [str(self.levels[code]) for code in self._nearest_codes(values)]

    def phrase(self, is_present: Bools) -> str:
        """Some of the levels, as in "Ayr or Bath" or "Ayr"."""
        *others, last = np.array(self._level_texts)[is_present].tolist()
        if not others:
            return str(last)
        if len(others) >= _MOST_LISTED:
            last = f"{len(others) + 2 - _MOST_LISTED} others"
            others = others[: _MOST_LISTED - 1]
        return f"{', '.join(others)} or {last}"

    def rounded_outwards(self, values: Floats, digits: int, is_upper: bool) -> Floats:
        return values

    def axis_values(self, values: Floats) -> Floats:
        return values

    def cell_text(self, value: float) -> str:
        text = super().cell_text(value)
        if len(text) <= _LONGEST_CELL_TEXT:
            return text
        return text[: _LONGEST_CELL_TEXT - 1] + "…"

    def as_numbers(self, values: Sequence[Floats]) -> Sequence[Floats]:
        raise ClusterFormulaError(
            f"{self.name!r} holds {self.contents}, so it has no slope. To compare with a linear "
            "model, give the cluster term each column as an argument of its own."
        )

    def linear_factors(self, sources: Sequence[str]) -> list[str]:
        return [f"C({sources[0]})"]

    def to_state(self) -> dict[str, Any]:
        return {"name": self.name, "is_named": self.is_named, "levels": list(self.levels)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Category":
        return cls(state["name"], tuple(state["levels"]), is_named=state["is_named"])


@dataclass(frozen=True)
class OrderedCategory(Category, tag="ordered category"):
    """Levels in their declared order. The one coordinate is the rank among those in use."""

    declared: tuple[Level, ...] = field(default=(), compare=False)
    """The dtype's categories, used or not. They order the levels that different chunks have."""

    @classmethod
    def read(cls, column: RawColumn) -> Reading | None:
        if not column.is_ordered:
            return None
        codes, declared = factorized(column, keep_unused=True)
        values = np.where(codes < 0, np.nan, codes)
        given = cls(column.name, levels=tuple(declared), declared=tuple(declared))
        kind = given.narrowed(values)
        return Reading(kind, kind.match(given, values))

    @property
    def contents(self) -> str:
        return "ordered categories"

    @property
    def _other_remedy(self) -> str:
        """The code of a missing value is -1, which would pass for the lowest rank."""
        return (
            f"cluster its ranks as numbers, with {self.name}.cat.codes.where({self.name}.notna())"
        )

    def joined(self, other: ColumnKind) -> "OrderedCategory":
        used = set(super().joined(other).levels)
        assert isinstance(other, OrderedCategory)
        shorter, longer = sorted([self.declared, other.declared], key=len)
        if tuple(level for level in longer if level in shorter) != shorter:
            raise ClusterFormulaError(
                f"{self.name!r} has different ordered categories in different chunks of rows. Give "
                "it one order, with .astype(pd.CategoricalDtype([...], ordered=True))."
            )
        levels = tuple(level for level in longer if level in used)
        return replace(self, levels=levels, declared=longer)

    @property
    def width(self) -> int:
        return 1

    def encode(self, values: Sequence[Floats]) -> Sequence[Floats]:
        """A figure asks about places between the ranks, which belong to the nearest."""
        return [np.rint(values[0])]

    def decode(self, coordinates: Sequence[Floats]) -> Sequence[Floats]:
        return coordinates

    def show(self, values: Floats) -> Any:
        """The level nearest to each rank."""
        return super().show(values).as_ordered()

    def show_breaks(self, breaks: Floats) -> Any:
        """The highest level that goes low."""
        return self.show(np.floor(breaks))


def is_identifier(level_count: int, row_count: float) -> bool:
    """Whether so many levels tell the rows apart, instead of grouping them."""
    return level_count > _FEW_LEVELS and 0 < row_count < 2 * level_count


def _levels_at(kind: ColumnKind, values: Floats) -> list[Level]:
    """What the user's column held at these values, none of them missing."""
    if isinstance(kind, Category):
        return [kind.levels[int(value)] for value in values]
    return [_as_level(value) for value in kind.show(values)]


def _listed(levels: Sequence[Level]) -> str:
    listed = ", ".join(map(repr, levels[:_MOST_LISTED]))
    if len(levels) > _MOST_LISTED:
        listed += f" and {len(levels) - _MOST_LISTED:,} more"
    return listed
