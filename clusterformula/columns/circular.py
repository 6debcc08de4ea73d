"""Columns that wrap round: ``period=`` puts one on a circle, and ``geo=True`` two on a sphere.

No dtype shows this, so these kinds are declared by a keyword, in place of plain numbers. Distances
are chords, which makes a mean of coordinates a centre wherever the column's zero lies.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import cosdg, sindg

from clusterformula.arrays import Floats
from clusterformula.columns.cycle import Cycle
from clusterformula.columns.kind import ColumnKind, Number
from clusterformula.columns.mistyped import may_be_hhmm
from clusterformula.columns.per_column import is_positive, listed, refuse_column, require_one_each
from clusterformula.columns.times import Datetime, Timedelta
from clusterformula.digits import number
from clusterformula.errors import ClusterFormulaError

# A mean this close to the middle, as a share of the radius, points nowhere but for rounding.
NO_DIRECTION = 1e-10

_EARTH_RADIUS = 6371.0088  # The mean, in km.
_LATITUDE_NAMES = ("lat", "latitude")
_LONGITUDE_NAMES = ("lon", "long", "lng", "longitude")


@dataclass(frozen=True, kw_only=True)
class Wrapping(ColumnKind):
    """A kind with a `cycle`. The extremes of its training values show how the data writes them."""

    least: float | None
    greatest: float | None

    @property
    def contents(self) -> str:
        return "numbers"

    def merged(self, other: ColumnKind) -> ColumnKind:
        assert isinstance(other, Wrapping)
        ends = np.array([self.least, self.greatest, other.least, other.greatest], dtype=float)
        return replace(self, **extremes(ends))

    def shares_of_zeros(self, values: Sequence[Floats]) -> list[float]:
        """For each of `linear_factors`, which are the coordinates in reverse, how often it is 0."""
        assert self.cycle is not None
        tolerance = NO_DIRECTION * self.cycle.radius
        return [float(np.mean(np.abs(own) < tolerance)) for own in reversed(self.encode(values))]

    def lies_within(self, low: float, high: float) -> bool:
        if self.least is None or self.greatest is None:
            return False
        return low <= self.least and self.greatest <= high


@dataclass(frozen=True, kw_only=True)
class Circular(Wrapping, tag="circular"):
    """The circle's circumference is the period, so short distances are in the column's units."""

    period: float

    keyword = "period"

    def __post_init__(self) -> None:
        if not is_positive(self.period):
            raise ValueError("a period is not a positive number")

    @classmethod
    def declare(
        cls, kinds: Sequence[ColumnKind], option: Any, values: Sequence[Floats]
    ) -> Sequence[ColumnKind]:
        periods = _periods(kinds, option, values)
        declared = []
        position = 0
        for kind in kinds:
            own = periods[position : position + len(kind.names)]
            if all(period is None for period in own):
                declared.append(kind)
            else:
                declared.append(cls._in_place_of(kind, own[0], values[position]))
            position += len(kind.names)
        return declared

    @classmethod
    def _in_place_of(cls, kind: ColumnKind, period: Any, values: Floats) -> "Circular":
        if not isinstance(kind, Number):
            raise _not_numbers_error(kind)
        if not is_positive(period):
            raise ClusterFormulaError(
                f"period must be a positive number, such as 24 for hours or 360 for degrees, but "
                f"for {kind.name!r} it is {period!r:.60}. An ordinary column takes None."
            )
        if period == 24 and may_be_hhmm(values):
            raise _hhmm_error(kind.name, values)
        return cls(kind.name, is_named=kind.is_named, period=float(period), **extremes(values))

    @property
    def cycle(self) -> Cycle:
        half = self.period / 2
        if self.lies_within(-half, half) and not self.lies_within(0, half):
            return Cycle(self.period, self.radius, start=-half, includes_end=self.least != -half)
        counts_from_one = self.greatest == self.period and self.least != 0
        return Cycle(self.period, self.radius, includes_end=counts_from_one)

    @property
    def radius(self) -> float:
        return self.period / (2 * np.pi)

    @property
    def width(self) -> int:
        return 2

    def encode(self, values: Sequence[Floats]) -> Sequence[Floats]:
        return self.cycle.on_circle(values[0], self.radius)

    def decode(self, coordinates: Sequence[Floats]) -> Sequence[Floats]:
        """Rows spread evenly round the circle have no centre, which is then missing."""
        values = self.cycle.shown(self.cycle.direction(*coordinates))
        values[np.hypot(*coordinates) < NO_DIRECTION * self.radius] = np.nan
        return [values]

    def texts(self, values: Floats, digits: int) -> list[str]:
        return ["any" if np.isnan(value) else number(value, digits) for value in values]

    def linear_factors(self, sources: Sequence[str]) -> list[str]:
        period = repr(self.period).removesuffix(".0")
        angle = f"2 * np.pi * ({sources[0]}) / {period}"
        return [f"np.sin({angle})", f"np.cos({angle})"]


def extremes(values: Floats) -> dict[str, Any]:
    """The fields of `Wrapping` for a column."""
    present = values[~np.isnan(values)]
    if not len(present):
        return {"least": None, "greatest": None}
    return {"least": float(present.min()) + 0.0, "greatest": float(present.max()) + 0.0}


def _periods(kinds: Sequence[ColumnKind], option: Any, values: Sequence[Floats]) -> list[Any]:
    """One for each column. A single period is for all of them, but for coordinates."""
    refuse_column("period", option)
    names = [name for kind in kinds for name in kind.names]
    if isinstance(option, Mapping):
        raise ClusterFormulaError(
            f"period= takes a list in the order of {names}, not a dict. Write "
            f"period={[option.get(name) for name in names]}."
        )
    given = listed(option)
    if given is not None:
        require_one_each("period", given, names, hint="with None for an ordinary one")
        return given
    periods = [None if kind.cycle else option for kind in kinds for _ in kind.names]
    circular = [position for position, period in enumerate(periods) if period is not None]
    if not circular:
        raise ClusterFormulaError("geo=True already wraps longitudes. Leave period= out.")
    if len(circular) > 1 and is_positive(option):
        for position in circular:
            ends = extremes(values[position])
            if ends["least"] is not None and ends["greatest"] - ends["least"] > option:
                periods[position] = None
                raise ClusterFormulaError(
                    f"period={option} would wrap every column, but {names[position]!r} spans more "
                    f"than that. Give each of {names} its own, with None for an ordinary one, as "
                    f"in period={periods}."
                )
    return periods


def _hhmm_error(name: str, values: Floats) -> ClusterFormulaError:
    return ClusterFormulaError(
        f"period=24 takes hours, but {name!r} looks like clock times written as HHMM, such as "
        f"{np.nanmax(values):.0f}. Cluster {name} // 100 + {name} % 100 / 60 instead. If it does "
        f"count hours, write {name} % 24."
    )


def _not_numbers_error(kind: ColumnKind) -> ClusterFormulaError:
    name = kind.name
    if kind.cycle is not None:
        return ClusterFormulaError(
            f"geo=True already wraps {list(kind.names)}. Give both None in period=."
        )
    if isinstance(kind, Datetime):
        remedy = (
            f"For the time of day, cluster {name}.dt.hour + {name}.dt.minute / 60 with period=24; "
            f"for the season, {name}.dt.dayofyear with period=365.25."
        )
    elif isinstance(kind, Timedelta):
        remedy = f"For hours, cluster {name}.dt.total_seconds() / 3600 with period=24."
    else:
        remedy = "Number its values in their order, or give it None in a list of periods."
    return ClusterFormulaError(
        f"period= needs numbers, but {name!r} holds {kind.contents}. {remedy}"
    )


@dataclass(frozen=True, kw_only=True)
class Geo(Wrapping, tag="geo"):
    """`name` is that of the latitude. The coordinates are in km from the middle of the earth."""

    longitude_name: str

    # Defined after `Circular`, so it is declared first, and period= finds it in place.
    keyword = "geo"
    distance_unit = "km"

    @classmethod
    def declare(
        cls, kinds: Sequence[ColumnKind], option: Any, values: Sequence[Floats]
    ) -> Sequence[ColumnKind]:
        refuse_column("geo", option)
        if not isinstance(option, bool):
            raise ClusterFormulaError(f"geo must be True or False, not {option!r:.60}.")
        if not option:
            return kinds
        _require_coordinates(kinds)
        latitude, longitude, *others = kinds
        place = cls(
            latitude.name,
            longitude_name=longitude.name,
            is_named=latitude.is_named and longitude.is_named,
            **extremes(values[1]),
        )
        return [place, *others]

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, self.longitude_name)

    def renamed(self, names: Mapping[str, str]) -> ColumnKind:
        if not names.keys() & self.names:
            return self
        latitude, longitude = (names.get(name, name) for name in self.names)
        return replace(self, name=latitude, longitude_name=longitude, is_named=True)

    @property
    def cycle(self) -> Cycle:
        if self.lies_within(0, 360) and not self.lies_within(0, 180):
            return Cycle(360.0, _EARTH_RADIUS)
        return Cycle(360.0, _EARTH_RADIUS, start=-180.0, includes_end=True)

    @property
    def width(self) -> int:
        return 3

    def encode(self, values: Sequence[Floats]) -> Sequence[Floats]:
        latitudes, longitudes = values
        beyond = latitudes[np.abs(latitudes) > 90]
        if len(beyond):
            raise ClusterFormulaError(
                f"geo=True takes latitude and then longitude, in degrees, but {self.name!r} holds "
                f"{number(beyond[0], 9)}, and no latitude is beyond 90. If the columns are "
                f"swapped, put {self.longitude_name!r} first. If it is a code for missing, make it "
                "NaN. Projected coordinates need scale=False instead of geo=True."
            )
        beyond = longitudes[np.abs(longitudes) > 360]
        if len(beyond):
            raise ClusterFormulaError(
                f"geo=True takes degrees, but {self.longitude_name!r} holds "
                f"{number(beyond[0], 9)}, and no longitude is beyond 360. If it is a code for "
                f"missing, make it NaN. If it counts whole turns, write "
                f"{self.longitude_name} % 360."
            )
        in_plane = self.cycle.on_circle(longitudes, _EARTH_RADIUS * cosdg(latitudes))
        return [*in_plane, _EARTH_RADIUS * sindg(latitudes)]

    def decode(self, coordinates: Sequence[Floats]) -> Sequence[Floats]:
        """The place on the surface above each point."""
        x, y, z = coordinates
        from_axis = np.hypot(x, y)
        latitudes = self.cycle.rounded(np.degrees(np.arctan2(z, from_axis))) + 0.0
        longitudes = self.cycle.shown(self.cycle.direction(x, y))
        longitudes[from_axis < NO_DIRECTION * _EARTH_RADIUS] = 0.0  # At a pole, any will do.
        return [latitudes, longitudes]

    def texts(self, values: Floats, digits: int) -> list[str]:
        """Three digits would leave a longitude 50 km out."""
        return [number(value, digits + 1) for value in values]

    def linear_factors(self, sources: Sequence[str]) -> list[str]:
        latitude, longitude = (f"np.radians({source})" for source in sources)
        return [
            f"np.sin({latitude})",
            f"I(np.cos({latitude}) * np.sin({longitude}))",
            f"I(np.cos({latitude}) * np.cos({longitude}))",
        ]


def _require_coordinates(kinds: Sequence[ColumnKind]) -> None:
    if len(kinds) < 2:
        raise ClusterFormulaError(
            f"geo=True needs two columns, latitude and then longitude, but got only "
            f"{kinds[0].name!r}. For longitude alone, write period=360."
        )
    for kind in kinds[:2]:
        if not isinstance(kind, Number):
            raise ClusterFormulaError(
                f"geo=True takes the first two columns as latitude and longitude in degrees, but "
                f"{kind.name!r} holds {kind.contents}. Put the coordinates first, as numbers."
            )
    first, second = (kind.name for kind in kinds[:2])
    # Within 90 degrees of Greenwich, only the names can show a swap.
    if first.lower() in _LONGITUDE_NAMES and second.lower() in _LATITUDE_NAMES:
        raise ClusterFormulaError(
            f"geo=True takes latitude and then longitude, but {first!r} and {second!r} look "
            f"swapped. Put {second!r} first."
        )
