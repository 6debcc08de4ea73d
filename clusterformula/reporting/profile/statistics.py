"""A variable's descriptive statistics, for each cluster and then for all rows together.

A column is read as numbers or as levels. Its figures are weighted, and become rows of the long
table that `cluster_profile` returns.
"""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints, is_uniform, totals_by, weighted_sum
from clusterformula.columns import ColumnKind, Datetime, Number, RawColumn, Reading, Timedelta
from clusterformula.columns.categories import (
    MOST_LEVELS,
    Level,
    factorized,
    is_identifier,
    sorted_levels,
)
from clusterformula.columns.circular import NO_DIRECTION
from clusterformula.columns.cycle import Cycle
from clusterformula.errors import ClusterFormulaError

_IDENTIFIER_NAME = re.compile(r"(.*[_ .])?(id|Id|ID)|.*[a-z](Id|ID)|rownames")

FIGURES = ["mean", "sd", "median", "q1", "q3"]
_PROBABILITIES = np.array([0.5, 0.25, 0.75])
# A running sum of weights this close to a quantile's share is at it, but for rounding.
_SAME_SHARE = 1e-11

_COLUMNS = ["variable", "level", "cluster", "n", "missing", *FIGURES, "share"]


@dataclass(frozen=True)
class Numbers:
    """Dates and durations too, in microseconds."""

    kind: ColumnKind
    values: Floats

    @property
    def indicator(self) -> "Levels | None":
        """The same column as levels, if it holds a 1, and nothing but 0 and 1."""
        # The first rows settle it for nearly every other column.
        for values in (self.values[:100], self.values):
            if not ((values == 0) | (values == 1) | np.isnan(values)).all():
                return None
        if not isinstance(self.kind, Number) or not (self.values == 1).any():
            return None
        return Levels([0, 1], np.nan_to_num(self.values, nan=-1).astype(np.intp))


@dataclass(frozen=True)
class Levels:
    levels: list[Level]
    codes: Ints
    """-1 where missing."""


def read_variable(
    name: Hashable, series: "pd.Series[Any]", is_categorical: bool
) -> Numbers | Levels:
    """With `is_categorical`, numbers and times are levels too."""
    column = RawColumn(str(name), series)
    if column.is_categorical:
        codes, levels = factorized(column, keep_unused=True)
        variable: Numbers | Levels = Levels(levels, codes)
    elif column.dtype.kind in "fiuMm" and not is_categorical:
        reading = _as_numbers(column)
        assert reading is not None
        variable = Numbers(reading.kind, reading.values)
    else:
        variable = _read_by_distinct_values(column, is_categorical)
    if isinstance(variable, Numbers) and np.isinf(variable.values).any():
        raise ClusterFormulaError(
            f"{name!r} has infinite values. Replace them with NaN to count them as missing."
        )
    return variable


def _as_numbers(column: RawColumn) -> Reading | None:
    readings = (kind.read(column) for kind in (Number, Datetime, Timedelta))
    return next(filter(None, readings), None)


def _read_by_distinct_values(column: RawColumn, is_categorical: bool) -> Numbers | Levels:
    """Looking at each of a million objects would take longer than all the statistics."""
    try:
        codes, uniques = pd.factorize(column.series)
    except (TypeError, NotImplementedError) as error:
        raise ClusterFormulaError(
            f"{column.name!r} holds values that cannot be counted ({error}). Convert them to text, "
            "or leave it out of columns=."
        ) from error
    distinct = RawColumn(column.name, pd.Series(uniques))
    if pd.api.types.infer_dtype(uniques) == "boolean":
        return Levels([False, True], np.append(np.array(uniques, dtype=np.intp), -1)[codes])
    reading = None if is_categorical else _as_numbers(distinct)
    if reading is not None:
        return Numbers(reading.kind, np.append(reading.values, np.nan)[codes])
    found = factorized(distinct)[1]
    levels = sorted_levels(found)
    position_of = {level: position for position, level in enumerate(levels)}
    return Levels(list(levels), np.array([*map(position_of.get, found), -1])[codes])


def refuse_identifier(name: Hashable, variable: Numbers | Levels, count: float) -> None:
    """`count` observations are described. Whole numbers give themselves away only by name."""
    if isinstance(variable, Levels):
        listed = len(variable.levels)
        used = int(np.count_nonzero(np.bincount(variable.codes[variable.codes >= 0])))
        remedy = (
            "merge its rare levels, convert it with pd.to_numeric or pd.to_datetime, or list every "
            f"level with categorical=[{name!r}]"
        )
    elif _IDENTIFIER_NAME.fullmatch(str(name)) and not (variable.values % 1 > 0).any():
        used = pd.Series(variable.values).nunique()
        listed = used
        remedy = "rename it if it is a quantity"
    else:
        return
    if listed > MOST_LEVELS or is_identifier(used, count):
        raise ClusterFormulaError(
            f"{name!r} looks like an identifier: it has {listed:,} different values in "
            f"{count:,.0f} rows. Leave it out of columns=, or {remedy}."
        )


class Weighting(NamedTuple):
    weights: Floats
    """What each row counts for in a mean or a share, its `counts` included."""
    counts: Floats
    """How many observations each row stands for."""

    @classmethod
    def equal(cls, rows: int) -> "Weighting":
        ones = np.broadcast_to(1.0, rows)
        return cls(ones, ones)

    def take(self, rows: Ints | slice) -> "Weighting":
        return Weighting(_taken(self.weights, rows), _taken(self.counts, rows))

    @property
    def is_by_repeats(self) -> bool:
        """Whether every observation weighs the same."""
        return not len(self.weights) or is_uniform(self.weights / self.counts)


def _taken(values: Floats, rows: Ints | slice) -> Floats:
    if isinstance(rows, slice) or values.strides != (0,):
        return values[rows]
    return np.broadcast_to(values[:1], len(rows))


@dataclass(frozen=True)
class Grouping:
    """Rows in `k` clusters. Each result has one more entry, the last, for all of them."""

    labels: Ints
    weighting: Weighting
    k: int

    def totals(self, values: Floats) -> Floats:
        totals = totals_by(self.labels, values, self.k)
        return np.append(totals, totals.sum())

    @cached_property
    def sizes(self) -> Floats:
        return self.totals(self.weighting.counts)

    @property
    def shares(self) -> Floats:
        weights = self.totals(self.weighting.weights)
        return _ratio(weights, weights[-1])

    @cached_property
    def is_by_repeats(self) -> bool:
        return self.weighting.is_by_repeats

    def level_figures(self, codes: Ints, level_count: int) -> tuple[Floats, Floats]:
        """Counts, and shares among the rows with a level. Both have shape (levels, k + 1)."""
        cells = (codes.astype(np.intp) + 1) * self.k + self.labels

        def by_level(values: Floats) -> Floats:
            totals = totals_by(cells, values, (level_count + 1) * self.k).reshape(-1, self.k)[1:]
            return np.column_stack([totals, totals.sum(axis=1)])

        weights = by_level(self.weighting.weights)
        return by_level(self.weighting.counts), _ratio(weights, weights.sum(axis=0))

    def number_figures(self, values: Floats, cycle: Cycle | None) -> pd.DataFrame:
        """The count `n` of values that are not missing, and their `FIGURES`."""
        parts = [(values[rows], weighting) for rows, weighting in self._clusters]
        parts.append((values, self.weighting))
        figures = [self._figures(own, weighting, cycle) for own, weighting in parts]
        return pd.DataFrame(figures, columns=["n", *FIGURES])

    @cached_property
    def _clusters(self) -> list[tuple[Ints, Weighting]]:
        # NumPy sorts small integers in linear time.
        order = np.argsort(self.labels.astype(np.min_scalar_type(self.k)), kind="stable")
        ends = np.cumsum(np.bincount(self.labels, minlength=self.k))
        clusters = [order[start:stop] for start, stop in pairwise([0, *ends])]
        return [(rows, self.weighting.take(rows)) for rows in clusters]

    def _figures(self, values: Floats, weighting: Weighting, cycle: Cycle | None) -> list[float]:
        is_missing = np.isnan(values)
        if is_missing.any():
            present = np.flatnonzero(~is_missing)
            values = values[present]
            weighting = weighting.take(present)
        count = float(weighting.counts.sum())
        if not count:
            return [count, *np.full(len(FIGURES), np.nan)]
        if cycle is None:
            mean, sd = _moments(values, weighting.weights, count)
            return [count, mean, sd, *self._quantiles(values, weighting)]
        mean, sd = _circular_moments(values, weighting.weights, count, cycle)
        # The circle is cut opposite the mean. Without a mean, every figure is missing.
        quantiles = self._quantiles(cycle.unrolled(values, mean - cycle.period / 2), weighting)
        mean, *others = cycle.shown(np.append(mean, quantiles))
        return [count, mean, sd, *others]

    def _quantiles(self, values: Floats, weighting: Weighting) -> Floats:
        if self.is_by_repeats:
            return _quantiles_of_repeats(values, weighting.counts)
        return _weighted_quantiles(values, weighting.weights)


def _ratio(parts: Floats, whole: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return parts / whole


def _moments(values: Floats, weights: Floats, count: float) -> tuple[float, float]:
    """The variance has the factor n / (n - 1), which suits both repeats and sampling weights."""
    total = float(weights.sum())
    # From one of the values, so that a constant has no spread at all.
    deviations = values - values[0]
    shift = weighted_sum(deviations, weights) / total
    if count < 2:
        return values[0] + shift, np.nan
    deviations -= shift
    deviations *= deviations
    variance = weighted_sum(deviations, weights) / total * count / (count - 1)
    return values[0] + shift, np.sqrt(variance)


def _circular_moments(
    values: Floats, weights: Floats, count: float, cycle: Cycle
) -> tuple[float, float]:
    """The mean direction, and sqrt(-2 log R) for the mean resultant length R, in own units."""
    radius = cycle.period / (2 * np.pi)
    total = float(weights.sum())
    angles = (values - values[0]) / radius
    cosine = weighted_sum(np.cos(angles), weights) / total
    sine = weighted_sum(np.sin(angles), weights) / total
    if np.hypot(cosine, sine) < NO_DIRECTION:
        return np.nan, np.nan
    direction = np.arctan2(sine, cosine)
    mean = values[0] + radius * direction
    if count < 2:
        return mean, np.nan
    # 1 - R, in a form that keeps its digits for the longitudes of one town.
    shortfall = 2 * weighted_sum(np.sin((angles - direction) / 2) ** 2, weights) / total
    return mean, radius * np.sqrt(-2 * np.log1p(-shortfall))


def _quantiles_of_repeats(values: Floats, counts: Floats) -> Floats:
    """NumPy's default quantiles of the rows, had each been written out `counts` times."""
    places = _PROBABILITIES * (counts.sum() - 1)
    neighbours = np.array([np.floor(places), np.ceil(places)])
    if is_uniform(counts):
        low, high = np.sort(values)[(neighbours // counts[0]).astype(np.intp)]
    else:
        order = np.argsort(values)
        low, high = values[order[np.searchsorted(counts[order].cumsum(), neighbours, "right")]]
    return np.asarray(low + (high - low) * (places % 1))


def _weighted_quantiles(values: Floats, weights: Floats) -> Floats:
    """The inverse of the weighted distribution function, averaged where that is flat.

    This is Hyndman and Fan's second rule. Neither the scale of the weights nor the order of tied
    rows can change it.
    """
    order = np.argsort(values)
    running = weights[order].cumsum()
    shares = np.array([_PROBABILITIES - _SAME_SHARE, _PROBABILITIES + _SAME_SHARE])
    return np.asarray(values[order[np.searchsorted(running, shares * running[-1])]].mean(axis=0))


class NumberFigures(NamedTuple):
    kind: ColumnKind
    table: pd.DataFrame
    is_circular: bool


class LevelFigures(NamedTuple):
    levels: list[Level]
    counts: Floats
    shares: Floats


@dataclass(frozen=True)
class Description:
    """By cluster, and then for all. A column of 0 and 1 has both kinds of figures."""

    name: Hashable
    missing: Floats
    numbers: NumberFigures | None = None
    levels: LevelFigures | None = None

    def long_rows(self) -> list[dict[str, Any]]:
        shared = [
            {"variable": self.name, "cluster": cluster, "missing": missing}
            for cluster, missing in enumerate(self.missing[:-1])
        ]
        if self.numbers is not None:
            figures = _in_own_units(self.numbers)
            return [
                {**own, **{name: values[cluster] for name, values in figures.items()}}
                for cluster, own in enumerate(shared)
            ]
        assert self.levels is not None
        if not self.levels.levels:
            return [{**own, "n": 0} for own in shared]
        return [
            {**own, "level": level, "n": counts[cluster], "share": shares[cluster]}
            for level, counts, shares in zip(*self.levels, strict=True)
            for cluster, own in enumerate(shared)
        ]


def describe(
    name: Hashable, variable: Numbers | Levels, cycle: Cycle | None, grouping: Grouping
) -> Description:
    if isinstance(variable, Levels):
        levels = _level_figures(variable, grouping)
        return Description(name, grouping.sizes - levels.counts.sum(axis=0), levels=levels)
    table = grouping.number_figures(variable.values, cycle)
    indicator = variable.indicator if cycle is None else None
    return Description(
        name,
        missing=grouping.sizes - table["n"].to_numpy(),
        numbers=NumberFigures(variable.kind, table, is_circular=cycle is not None),
        levels=None if indicator is None else _level_figures(indicator, grouping),
    )


def long_table(descriptions: list[Description]) -> pd.DataFrame:
    rows = [row for description in descriptions for row in description.long_rows()]
    table = pd.DataFrame(rows, columns=_COLUMNS)
    # As objects, or the level 1 would become 1.0 beside a missing one.
    table["level"] = pd.Series([row.get("level") for row in rows], dtype=object)
    return table.astype({"cluster": np.int64, "n": np.int64, "missing": np.int64})


def _level_figures(variable: Levels, grouping: Grouping) -> LevelFigures:
    counts, shares = grouping.level_figures(variable.codes, len(variable.levels))
    return LevelFigures(variable.levels, counts, shares)


def _in_own_units(numbers: NumberFigures) -> dict[str, Any]:
    figures = {str(name): column.to_numpy() for name, column in numbers.table.items()}
    if not isinstance(numbers.kind, Number):
        for name in FIGURES:
            kind = Timedelta(name) if name == "sd" else numbers.kind
            figures[name] = kind.show(figures[name])
    return figures
