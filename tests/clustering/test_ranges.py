"""A range that is shown holds its own rows, and none of another cluster's."""

import io

import numpy as np
import pandas as pd
import pytest

import clusterformula as cf
from clusterformula.tables import as_csv


def assert_ranges_hold_their_rows(column, k, parse):
    part = cf.kmeans(column.rename("v"), k)
    labels = part.assign(column.rename("v"))
    printed = pd.read_csv(io.StringIO(as_csv(part._report())), skiprows=1, dtype=str)
    for level, name in enumerate(part.describe(width=100)):
        ends = name.removeprefix("v ").split(" to ")
        for low, high in [(ends[0], ends[-1]), printed.loc[level, ["lower", "upper"]]]:
            is_inside = column.between(parse(low.lstrip("'")), parse(high.lstrip("'")))
            assert is_inside.tolist() == (labels == level).tolist(), (low, high)


@pytest.mark.parametrize("unit", [1e-200, 1e-7, 1e-3, 1, 999.9, 1e11, 1e14, 1e200])
@pytest.mark.parametrize("offset", [0, -50, 1e9])
def test_numbers(unit, offset):
    values = unit * (offset + np.random.default_rng(0).normal(size=200))
    assert_ranges_hold_their_rows(pd.Series(values), 4, float)


def test_adjacent_floats():
    assert_ranges_hold_their_rows(pd.Series([0.3, 0.1 + 0.2]), 2, float)


@pytest.mark.parametrize("unit", ["us", "ms", "s", "h", "D"])
@pytest.mark.parametrize("zone", [None, "Asia/Kathmandu", "America/New_York"])
def test_datetimes(unit, zone):
    steps = np.random.default_rng(1).integers(-900, 900, 60)
    times = pd.Timestamp("1968-07-01 13:14:15.5", tz=zone) + pd.to_timedelta(steps, unit)
    assert_ranges_hold_their_rows(pd.Series(times), 3, lambda text: pd.Timestamp(text, tz=zone))


@pytest.mark.parametrize("unit", ["ns", "us", "ms", "s", "h"])
def test_durations(unit):
    steps = np.random.default_rng(2).integers(-90_000, 90_000, 60)
    assert_ranges_hold_their_rows(pd.Series(pd.to_timedelta(steps, unit)), 3, pd.Timedelta)


def test_no_more_digits_than_are_needed():
    assert cf.kmeans([-7.126, -7.1, 0.1, 0.2004], 2).describe(width=100) == [
        "x -7.13 to -7.1",
        "x 0.1 to 0.201",
    ]
    times = pd.to_datetime(["2020-01-01 09:00", "2020-01-02 09:00", "2020-03-01 00:00"])
    assert cf.kmeans(times, 2).describe(width=100) == ["x 2020-01-01 to 2020-01-03", "x 2020-03-01"]
