"""Columns as other programs export them give the clean result, or a message with a remedy."""

import datetime as dt
import io
import zoneinfo

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401

LOOKALIKES = [
    ("north", "north "),
    ("New York", "New\xa0York"),
    ("north", "\ufeffnorth"),
    ("Zu\u0308rich", "Z\xfcrich"),
    ("AA", "Aa"),
    ("Inc", "Inc."),
]


def with_levels(first, second):
    return pd.DataFrame({"g": [first, second, "south"] * 4, "y": np.arange(12.0)})


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("blank", ["", "  "])
def test_blank_text_is_no_level_and_no_unit(blank, dtype):
    data = pd.DataFrame({"g": [*"aabbcc", blank, blank], "x": [1, 1, 2, 2, 9, 9, 1, 11]})
    data = data.astype({"g": dtype})
    with pytest.raises(cf.ClusterFormulaError, match=r"'g' has the blank text.*missing"):
        cf.kmeans(data)
    assert cf.kmeans(data, k=2, unit="g").assign(data).tolist() == [0, 0, 0, 0, 1, 1, -1, -1]
    with pytest.raises(cf.ClusterFormulaError, match="blank text"):
        cf.compare("y ~ kcluster(x, k=2)", data.assign(y=range(8)), groups="g")


@pytest.mark.parametrize("pair", LOOKALIKES)
def test_levels_that_look_alike_must_be_declared(pair, engine):
    data = with_levels(*pair)
    with pytest.raises(cf.ClusterFormulaError, match=r"'g' has both.*C\(g\)"):
        cf.kmeans(data[["g"]])
    with pytest.raises(cf.ClusterFormulaError, match=r"unit=g has both"):
        cf.kmeans(data, k=2, unit="g")
    fit = smf.ols("y ~ kcluster(C(g))", data).fit()
    assert cf.partition(fit).sizes.tolist() == [4, 4, 4]
    assert cf.compare(fit, cv=2).table.cv_rmse.notna().all()


def test_a_category_dtype_vouches_only_for_what_can_be_seen():
    assert cf.kmeans(with_levels("AA", "Aa").g.astype("category")).k == 3
    with pytest.raises(cf.ClusterFormulaError, match="has both"):
        cf.kmeans(with_levels("north", "north ").g.astype("category"))


@pytest.mark.parametrize(
    "pattern",
    [
        "R$ {},90",
        "USD {}",
        "{}EUR",
        "₹{}",
        "{} ₽",
        "{} zł",
        "kr. {},-",
        "{}円",
        "{}.00-",
        "Q {}.50",
        "-US${}",
    ],
)
def test_amounts_as_text_are_refused(pattern):
    prices = pd.DataFrame({"price": [pattern.format(own) for own in [10, 12, 90, 92]] * 3})
    with pytest.raises(cf.ClusterFormulaError, match=r"'price' is not numeric.*to_numeric"):
        cf.kmeans(prices, k=2)


@pytest.mark.parametrize("pattern", ["Q{}", "C{}.91", "day {}", "ICD{}", "{}a"])
def test_codes_with_digits_are_levels(pattern):
    assert cf.kmeans(pd.Series(["CAD1", "CAD2", "1-", "2-", "1+"] * 3)).k == 3
    assert cf.kmeans(pd.Series([pattern.format(own) for own in [10, 12, 90]] * 3)).k == 3


@pytest.mark.parametrize("ages", [[20, 21, 22, 60, 61, 90], [20, 21, 22, 99]])
def test_a_number_with_a_value_label_is_not_ranked(ages):
    file = io.BytesIO()
    labels = {"age": {99: "refused"}}
    pd.DataFrame({"age": ages * 3}).to_stata(file, write_index=False, value_labels=labels)
    file.seek(0)
    with pytest.raises(cf.ClusterFormulaError, match=r"'age'.*value label.*to_numeric"):
        cf.kmeans(pd.read_stata(file), k=2)


@pytest.mark.parametrize("levels", [[1, 2, 3, 4, 5, 6], ["never", 2, 3, 4, 5, "always"]])
def test_rating_scales_are_ranked(levels):
    scale = pd.Series(pd.Categorical(levels, levels, ordered=True))
    assert cf.kmeans(scale, k=2).assign(scale).tolist() == [0, 0, 0, 1, 1, 1]


def just_after_midnight(zones):
    times = [dt.datetime(2021, m, day, 0, 30, tzinfo=zones[m]) for m in zones for day in (1, 2, 3)]
    return pd.DataFrame({"t": pd.Series(times, dtype=object)})


@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.parametrize("zone", [dt.timezone(dt.timedelta(hours=2)), zoneinfo.ZoneInfo("CET")])
def test_dates_are_read_by_the_columns_own_clock(zone, is_typed):
    data = just_after_midnight({1: zone, 7: zone})
    part = cf.kmeans(data.infer_objects() if is_typed else data, breaks=["2021-07-01"])
    part = cf.Partition.from_json(part.to_json())
    assert part.assign(data).tolist() == [0, 0, 0, 1, 1, 1]
    assert "2021-07-01" in part.describe()[1]


def test_mixed_offsets_can_be_assigned_but_not_learned_from():
    data = just_after_midnight(
        {1: dt.timezone(dt.timedelta(hours=1)), 7: dt.timezone(dt.timedelta(hours=2))}
    )
    with pytest.raises(cf.ClusterFormulaError, match=r"'t' mixes offsets.*tz_convert"):
        cf.kmeans(data, breaks=["2021-07-01"])
    zoned = pd.to_datetime(data.t, utc=True).dt.tz_convert("Europe/Paris")
    assert cf.kmeans(zoned, breaks=["2021-07-01"]).assign(data).tolist() == [0, 0, 0, 1, 1, 1]


def test_two_columns_of_one_name_are_refused():
    data = pd.DataFrame(np.arange(24.0).reshape(8, 3) ** 2, columns=["score", "y", "score"])
    with pytest.raises(cf.ClusterFormulaError, match="2 columns named 'score'"):
        cf.kmeans(data)
    with pytest.raises(Exception, match="2 columns named 'score'"):
        smf.ols("y ~ kcluster(score)", {"y": data.y, "score": data.score}).fit()
