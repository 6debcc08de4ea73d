"""What must not depend on how the rows fall into blocks, or on how Dask stores a column."""

import subprocess
import sys

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from clusterformula.dask import ols
from clusterformula.dask.passes import FrameChunks


@pytest.fixture(autouse=True)
def _local():
    with dask.config.set(scheduler="sync"):
        yield


def test_an_expression_is_refused_where_each_block_is_constant(data):
    frame = dd.from_pandas(data.sort_values("truth", ignore_index=True), 3)
    with pytest.raises(cf.ClusterFormulaError, match="depends on other rows"):
        ols("y ~ kcluster(z) + I(truth / truth.abs().add(1).max())", frame)


def test_unknown_categories_are_levels(data):
    rows = data.sort_values("site", ignore_index=True)
    frame = dd.from_pandas(rows, 4).astype({"site": "category"})
    fit = ols("y ~ kcluster(x) + site", frame)
    assert_allclose(fit.params, smf.ols("y ~ C(truth) + C(site)", rows).fit().params)


def held_out(rows, seed=0):
    return FrameChunks.of(dd.from_pandas(rows, 1)).split(4, seed)[1].chunks[0].compute()


def test_the_hold_out_ignores_order_and_splits_duplicates():
    rows = pd.DataFrame({"a": np.arange(4000) % 2, "b": "same"})
    shuffled = rows.sample(frac=1, random_state=0, ignore_index=True)
    counts = np.bincount(held_out(rows).a)
    assert_array_equal(np.bincount(held_out(shuffled).a), counts)
    assert_allclose(counts, 500, rtol=0.15)
    assert not held_out(rows, seed=1).index.equals(held_out(rows).index)


def test_assign_is_lazy_and_by_name(data):
    reads = []

    def read(_):
        reads.append(1)
        return data[["z", "w", "x"]]

    frame = dd.from_map(read, [0], meta=data[["z", "w", "x"]][:0])
    formula = "y ~ kcluster(np.log(x), w)"
    part = cf.kmeans(data[["x", "w"]])
    owners = [part, smf.ols(formula, data).fit(), ols(formula, dd.from_pandas(data, 2))]
    labels = part.assign(frame)
    tables = [cf.assign(owner, frame) for owner in owners]
    assert not reads
    assert_array_equal(labels.compute(), data.truth)
    for owner, table in zip(owners, tables, strict=True):
        pd.testing.assert_frame_equal(table.compute(), cf.assign(owner, data))
    with pytest.raises(cf.ClusterFormulaError, match="named 'x'"):
        part.assign(frame[["z", "w"]])


def test_a_duration_with_gaps(data):
    data["wait"] = pd.to_timedelta(data.x, unit="h").where(data.site > 0)
    fit = ols("y ~ kcluster(wait)", dd.from_pandas(data, 3))
    assert_allclose(fit.params, smf.ols("y ~ C(truth)", data[data.site > 0]).fit().params)


@pytest.mark.parametrize("as_test", [pd.DataFrame, lambda rows: dd.from_pandas(rows, 2)])
@pytest.mark.parametrize("in_training", [bool, object])
def test_object_columns_in_test_rows(data, as_test, in_training):
    data["high"] = data.wt > 2
    test = data.astype({"high": object, "z": object})
    test.loc[0, "z"] = pd.NA
    formula = "y ~ kcluster(x) + high + z"
    frame = dd.from_pandas(data.astype({"high": in_training}), 2)
    result = cf.compare(formula, frame, test=as_test(test), cv=None)
    errors = smf.ols("y ~ C(truth) + high + z", data).fit().resid[1:]
    assert result.table.test_rmse["cluster"] == pytest.approx(np.sqrt(np.mean(errors**2)))


NOTEBOOK = """
import dask.dataframe as dd, numpy as np, pandas as pd
from distributed import Client
import clusterformula as cf
from clusterformula.dask import ols

class Scaler:
    def __init__(self, unit):
        self.unit = unit
    def __call__(self, values):
        return values / self.unit

scaler = Scaler(10)
rows = pd.DataFrame({"x": [0, 1, 9, 10] * 5, "y": [2, 4, 5, 8] * 5})
frame = dd.from_pandas(rows, 2)
with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
    fit = ols("y ~ kcluster(scaler(x), k=2)", frame)
    assert np.allclose(fit.predict(frame).compute(), [3, 3, 6.5, 6.5] * 5)
    assert cf.assign(fit, frame).compute().cluster.tolist() == [0, 0, 1, 1] * 5
"""


@pytest.mark.slow
def test_an_instance_of_a_class_from_a_notebook_reaches_the_workers():
    """With -c, as in a notebook, the workers cannot import __main__."""
    subprocess.run([sys.executable, "-c", NOTEBOOK], check=True, timeout=120)


@pytest.mark.parametrize(
    "terms", ["z + g", "z:g + C(site)", "g:C(site) + w", "g:z:C(site, Sum)", "I(z > 0):g - 1"]
)
@pytest.mark.parametrize("adjusted", [False, True])
def test_means_from_sums_by_cluster_equal_those_in_memory(data, terms, adjusted):
    rows = data.assign(site=data.site % 3).sort_values("truth", ignore_index=True)
    formula = f"y ~ kcluster(x) + {terms}"
    fits = [
        ols(formula, dd.from_pandas(rows, 3), weights="wt"),
        smf.wls(formula, rows, weights=rows.wt).fit(),
    ]
    found, expected = (cf.cluster_means(fit, adjusted=adjusted, cov_type="fit") for fit in fits)
    assert_allclose(found[["n", "mean", "se"]], expected[["n", "mean", "se"]])


def test_refining_reads_only_the_clustering_columns(data, monkeypatch):
    monkeypatch.setattr("clusterformula.clustering.chunkwise._SKETCH_ROWS", 60)
    reads = []

    def read(_, columns=None):
        reads.append(sorted(columns))
        return data[columns]

    frame = dd.from_map(read, [0], meta=data[:0])
    fit = ols("y ~ kcluster(np.log(x), Q('w'), weights=wt) + z", frame)
    everything = ["w", "wt", "x", "y", "z"]
    assert reads == [everything, ["w", "wt", "x"], ["w", "wt", "x"], everything]
    assert_array_equal(cf.assign(fit, data).cluster, data.truth)


@pytest.mark.parametrize(
    "column",
    [
        np.arange(20_000),
        np.arange(20_000) * 2.0**40,
        np.arange(20_000) % 7 == 0,
        pd.date_range("2020", periods=20_000),
        pd.array([*range(19_999), None], "Int64"),
        np.arange(20_000).astype(str),
    ],
)
def test_the_hold_out_is_a_fair_draw_from_regular_values(column):
    rows = pd.DataFrame({"a": column, "b": column})
    first, second = (rows.index.isin(held_out(rows, seed).index) for seed in (0, 1))
    # Each limit is five standard errors or more.
    assert_allclose(first.reshape(4, -1).mean(axis=1), 1 / 4, atol=0.031)
    assert np.mean(first & second) == pytest.approx(1 / 16, abs=0.009)
    assert np.mean(first[1:] & first[:-1]) == pytest.approx(1 / 16, abs=0.011)
