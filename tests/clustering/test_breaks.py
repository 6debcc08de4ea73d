"""breaks=, against pandas.cut."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401

DATA = pd.DataFrame({"x": [1, 2, 3, 4, 10, 30], "y": [1, 3, 5, 7, 9, 20]})


def test_a_value_on_a_break_goes_low(engine):
    fit = pickle.loads(pickle.dumps(smf.ols("y ~ kcluster(x, breaks=[2, 10])", DATA).fit()))
    assert_allclose(cf.partition(fit).centers.x, [1.5, 17 / 3, 30])
    assert_allclose(fit.predict(pd.DataFrame({"x": [2, 2.01, 10, 10.01]})), [2, 7, 7, 20])


def test_a_fold_may_leave_a_band_empty(engine):
    result = cf.compare("y ~ kcluster(x, breaks=[2, 10])", DATA, cv=6)
    assert result.table.cv_rmse["cluster"] == pytest.approx(np.sqrt((4 + 4 + 9 + 0 + 9) / 5))


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_times(zone):
    times = pd.Series(pd.date_range("2020-01-01", periods=48, freq="h", tz=zone), name="t")
    for breaks in (["2020-01-02"], [times[24]], times[24:25]):
        assert cf.kmeans(times, breaks=breaks).sizes.tolist() == [25, 23]
    assert cf.kmeans(times - times[0], breaks=["3h"]).sizes.tolist() == [4, 44]
    with pytest.raises(cf.ClusterFormulaError, match="must list datetimes"):
        cf.kmeans(times, breaks=[2020])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"breaks": [10, 2]}, "ascending"),
        ({"breaks": [2, 2]}, "repeats 2"),
        ({"breaks": [2, np.inf]}, "missing or infinite"),
        ({"breaks": [2, None]}, "missing or infinite"),
        ({"breaks": 3}, "write k="),
        ({"breaks": []}, "lists the cut points"),
        ({"breaks": ["a"]}, "must list numbers"),
        ({"breaks": [4, 9]}, "no row has 'x' above 4.0 and at or below 9.0"),
        ({"breaks": [30]}, "no row has 'x' above 30"),
        ({"breaks": [2], "k": 3}, "conflict"),
        ({"breaks": [2], "min_size": 2}, "conflict"),
        ({"breaks": [2], "centers": [1, 2]}, "conflict"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(cf.ClusterFormulaError, match=message):
        cf.kmeans(DATA.x, **options)


def test_several_columns_are_refused():
    with pytest.raises(cf.ClusterFormulaError, match="cuts one column"):
        cf.kmeans(DATA, breaks=[2])


@pytest.mark.parametrize("sketch_rows", [2000, 200_000])
def test_on_dask(monkeypatch, sketch_rows):
    dd = pytest.importorskip("dask.dataframe")
    monkeypatch.setattr("clusterformula.clustering.chunkwise._SKETCH_ROWS", sketch_rows)
    data = pd.DataFrame({"x": np.arange(20_000.0), "y": np.cos(np.arange(20_000))})
    frame = dd.from_pandas(data, npartitions=3)
    bands = data.x.groupby(pd.cut(data.x, [-1, 9000, 9001, np.inf], labels=False))
    part = cf.kmeans(frame[["x"]], breaks=[9000, 9001])
    assert_array_equal(part.sizes, bands.size())
    assert_allclose(part.centers.x, bands.mean())
    assert "cluster" in cf.compare("y ~ kcluster(x, breaks=[500, 9000])", frame).table.index
    with pytest.raises(cf.ClusterFormulaError, match="band empty"):
        cf.kmeans(frame[["x"]], breaks=[9000.2, 9000.4])
