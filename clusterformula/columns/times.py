"""Datetimes and timedeltas. Their values are microseconds, since 1970 in UTC for datetimes."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints
from clusterformula.columns.kind import ColumnKind, RawColumn, Reading
from clusterformula.errors import ClusterFormulaError

_MICROSECONDS_PER = {"day": 86_400e6, "s": 1e6, "ms": 1e3, "us": 1.0}
# By the number of digits asked for: the unit, as NumPy names it, that times are written to.
_DATETIME_UNITS = {3: "D", 4: "m", 5: "s"}
_DURATION_UNITS = {3: "h", 4: "m", 5: "s", 6: "ms", 7: "us"}


@dataclass(frozen=True)
class _Time(ColumnKind):
    distance_unit = "microseconds"

    def as_numbers(self, values: Sequence[Floats]) -> Sequence[Floats]:
        """Days, which suit a slope."""
        return [_in_days(values[0])]

    def cell_text(self, value: float) -> str:
        return str(self.show(np.array([value]))[0])[: len("2000-01-01")]

    def _reading(self, times: Any) -> Reading:
        """`times` is a DatetimeIndex or a TimedeltaIndex."""
        is_missing = times.isna()
        if times.unit == "ns":
            whole, nanoseconds = np.divmod(times.asi8, 1000)
            values = whole + nanoseconds / 1000
            is_rounded = bool(nanoseconds[~is_missing].any())
        else:
            values = times.asi8 * _MICROSECONDS_PER[times.unit]
            is_rounded = False
        values[is_missing] = np.nan
        return Reading(self, values, is_rounded)


@dataclass(frozen=True)
class Datetime(_Time, tag="datetime"):
    zone: str | None = None
    has_mixed_offsets: bool = field(default=False, compare=False, kw_only=True)
    """Whether no one named zone or offset gives the clock times that were read."""

    end_words = ("early", "late")

    @classmethod
    def read(cls, column: RawColumn) -> Reading | None:
        if isinstance(column.dtype, pd.PeriodDtype):
            series = column.series.dt.to_timestamp()
        elif column.dtype.kind == "M":
            series = column.series
        elif column.object_type in ("date", "datetime", "datetime64"):
            series = _objects_as_datetimes(column)
        else:
            return None
        times = pd.DatetimeIndex(series)
        if times.tz is None:
            return cls(column.name)._reading(times)
        zone = _zone_name(times if column.object_type is None else column.present_objects)
        return cls(column.name, zone or "UTC", has_mixed_offsets=zone is None)._reading(times)

    def require_clusterable(self) -> None:
        if self.has_mixed_offsets:
            raise ClusterFormulaError(
                f"{self.name!r} mixes offsets from UTC, as summer and winter times do, and names "
                "no one zone in which to read and show its dates. Give it one, as with "
                'pd.to_datetime(column, utc=True).dt.tz_convert("Europe/Paris").'
            )

    def to_state(self) -> dict[str, Any]:
        return {"name": self.name, "is_named": self.is_named, "zone": self.zone}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Datetime":
        return cls(state["name"], state["zone"], is_named=state["is_named"])

    @property
    def contents(self) -> str:
        if self.zone is None:
            return "datetimes without a time zone"
        return "datetimes with a time zone"

    def show(self, values: Floats) -> pd.DatetimeIndex:
        times = pd.DatetimeIndex(_whole_microseconds(values).view("M8[us]"))
        if self.zone is None:
            return times
        return times.tz_localize("UTC").tz_convert(self.zone)

    def texts(self, values: Floats, digits: int) -> list[str]:
        clock = self.show(values).tz_localize(None).to_numpy()
        in_unit = clock.astype(f"M8[{_DATETIME_UNITS.get(digits, 'us')}]")
        return [str(time).replace("T", " ") for time in in_unit]

    def rounded_outwards(self, values: Floats, digits: int, is_upper: bool) -> Floats:
        """By the local clock, in which days start."""
        whole = np.ceil(values) if is_upper else np.floor(values)
        clock: Ints = self.show(whole).tz_localize(None).to_numpy().view(np.int64)
        clock = _to_multiple(clock, _DATETIME_UNITS.get(digits, "us"), is_upper)
        # Of an hour that the clock repeats, a range starts in the first and ends in the second.
        times = pd.DatetimeIndex(clock.view("M8[us]")).tz_localize(
            self.zone, ambiguous=np.full(len(clock), not is_upper), nonexistent="shift_forward"
        )
        return self._reading(times).values


@dataclass(frozen=True)
class Timedelta(_Time, tag="timedelta"):
    axis_unit = "days"

    @classmethod
    def read(cls, column: RawColumn) -> Reading | None:
        if column.dtype.kind == "m":
            series = column.series
        elif column.object_type in ("timedelta", "timedelta64"):
            series = pd.to_timedelta(column.objects)
        else:
            return None
        return cls(column.name)._reading(pd.TimedeltaIndex(series))

    def show(self, values: Floats) -> pd.TimedeltaIndex:
        if np.abs(values).max(initial=0) < _MICROSECONDS_PER["s"]:
            return pd.TimedeltaIndex(pd.to_timedelta(np.rint(values * 1000), "ns"))
        return pd.TimedeltaIndex(_whole_microseconds(values).view("m8[us]"))

    def texts(self, values: Floats, digits: int) -> list[str]:
        durations = self.show(values)
        if digits in _DURATION_UNITS:
            durations = durations.round(f"{_microseconds_in(_DURATION_UNITS[digits])}us")
        return [str(duration).removesuffix(" 00:00:00") for duration in durations]

    def rounded_outwards(self, values: Floats, digits: int, is_upper: bool) -> Floats:
        if digits not in _DURATION_UNITS:
            return values
        whole = np.ceil(values) if is_upper else np.floor(values)
        return _to_multiple(whole.astype(np.int64), _DURATION_UNITS[digits], is_upper).astype(float)

    def axis_values(self, values: Floats) -> Floats:
        """matplotlib has an axis for dates, but none for durations."""
        return _in_days(values)


def _in_days(values: Floats) -> Floats:
    return values / _MICROSECONDS_PER["day"]


def _microseconds_in(unit: str) -> int:
    return int(np.ones(1, dtype=f"m8[{unit}]").astype("m8[us]").view(np.int64)[0])


def _to_multiple(microseconds: Ints, unit: str, is_upper: bool) -> Ints:
    step = _microseconds_in(unit)
    if is_upper:
        return microseconds + -microseconds % step
    return microseconds - microseconds % step


def _whole_microseconds(values: Floats) -> Ints:
    return np.where(np.isnan(values), float(pd.NaT.value), np.rint(values)).astype(np.int64)


def _objects_as_datetimes(column: RawColumn) -> "pd.Series[Any]":
    has_zone = {getattr(time, "tzinfo", None) is not None for time in column.present_objects}
    if len(has_zone) > 1:
        raise ClusterFormulaError(
            f"{column.name!r} mixes times with and without a zone. Give them all one, or none."
        )
    if any(has_zone):
        return pd.to_datetime(column.objects, utc=True)
    # pandas 2 would choose nanoseconds, which cannot hold a date such as 9999-12-31.
    objects = column.objects.to_numpy(na_value=np.datetime64("NaT", "us"))
    return pd.Series(objects.astype("M8[us]"))


def _zone_name(times: Any) -> str | None:
    """A name that can be stored: their one zone's, or else their one offset's, if they have one."""
    is_typed = isinstance(times, pd.DatetimeIndex)
    zones = [times.tz] if is_typed else [time.tzinfo for time in times]
    names = {getattr(zone, "key", None) or getattr(zone, "zone", None) for zone in zones}
    if len(names) == 1 and None not in names:
        return names.pop()
    if is_typed:
        offsets = set((times.tz_localize(None) - times.tz_convert(None)).dropna().unique())
    else:
        offsets = {time.utcoffset() for time in times}
    if len(offsets) > 1:
        return None
    return str(datetime.timezone(next(iter(offsets), datetime.timedelta())))
