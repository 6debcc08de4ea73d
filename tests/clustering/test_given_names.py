"""names=, from the term to every place that shows or stores it."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import clusterformula as cf
import clusterformula.dask
from clusterformula import hcluster, kcluster  # noqa: F401
from clusterformula.clustering import chunkwise

NAMES = ("young", "middle", "old")


@pytest.mark.parametrize(
    "term",
    [
        "kcluster(x, names=labels)",
        "hcluster(x, names=labels)",
        "C(kcluster(x, w, k=3, names=labels))",
        "kcluster(x, breaks=[15, 25], names=labels)",
        "kcluster(x, min_size=5, names=labels)",
        "kcluster(x, unit=truth, names=labels)",
        "kcluster(x, partition=unnamed, names=labels)",
    ],
)
def test_names_outlive_the_callers_variable(engine, data, new, term):
    def fitted(labels, unnamed):
        fit = smf.ols(f"y ~ {term}", data).fit()
        labels.clear()
        return fit

    fit = fitted(list(NAMES), cf.kmeans(data[["x"]]))
    for own in (fit, pickle.loads(pickle.dumps(fit))):
        assert cf.partition(own).names == NAMES
        assert_allclose(own.predict(new), data.groupby("truth").y.mean()[new.truth])
        assert list(cf.coefficient_names(own).values()) == ["Intercept", "middle", "old"]
    assert cf.cluster_means(fit)["name"].tolist() == list(NAMES)
    assert cf.assign(fit, new)["name"].tolist() == ["old", "young", "middle"]
    assert "Reference cluster: young." in str(cf.summary(fit))
    assert "middle" in str(cf.partition(fit))


def test_names_follow_their_centres(data):
    fit = smf.ols("y ~ kcluster(x, centers=[30, 10, 20], names=['old', 'young', 'middle'])", data)
    assert cf.partition(pickle.loads(pickle.dumps(fit.fit()))).names == NAMES


def test_a_partition_keeps_and_changes_its_names(data):
    part = cf.hierarchical(data[["x"]], names=np.array(NAMES))
    assert cf.Partition.from_json(part.to_json()).names == NAMES
    assert cf.partition(smf.ols("y ~ kcluster(x, partition=part)", data).fit()).names == NAMES
    assert part.with_names(None) == cf.hierarchical(data[["x"]]) != part
    assert "name" not in part.with_names(None).geometry()
    assert part.with_names(list("abc")).describe() == list("abc")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": "abc"}, "lists a name for each"),
        ({"names": []}, "lists a name for each"),
        ({"names": {"a", "b"}}, "in the clusters' order"),
        ({"names": {0: "a", 1: "b"}}, "in the clusters' order"),
        ({"names": ["a", 2]}, "has 2, but"),
        ({"names": ["a", " "]}, "not blank"),
        ({"names": ["a", "b\nc"]}, "one line"),
        ({"names": ["a", "b", "a"]}, "repeats 'a'"),
        ({"names": NAMES, "k": 4}, "3 name.*k= asks for 4"),
        ({"names": NAMES, "k": "auto"}, "conflict"),
        ({"names": NAMES, "breaks": [15]}, "3 name.*breaks= gives 2"),
        ({"names": NAMES, "centers": [10, 20]}, "3 name.*centers= gives 2"),
        ({"names": NAMES, "height": 2.0}, "height= and names= conflict"),
    ],
)
def test_bad_names(data, options, message):
    function = cf.hierarchical if "height" in options else cf.kmeans
    with pytest.raises(cf.ClusterFormulaError, match=message):
        function(data[["x"]], **options)


def test_a_column_that_shadows_the_names(engine, data):
    with pytest.raises(Exception, match="shadows your variable"):
        smf.ols("y ~ kcluster(x, names=names)", data.assign(names=data.g))


def test_comparing_and_resampling(engine, data):
    fit = smf.ols("y ~ C(kcluster(x, names=['<25: a', 'b]', '50% ~ `c`'])) + z", data).fit()
    names = cf.partition(fit).names
    plain = smf.ols("y ~ C(kcluster(x)) + z", data).fit()
    comparison = cf.compare(fit, cv=3)
    assert_allclose(comparison.table["cv_rmse"], cf.compare(plain, cv=3).table["cv_rmse"])
    assert cf.partition(comparison.fits["combined"]).names == names
    assert cf.partition(cf.select_k(fit, k=[3], cv=3).fit).names == names
    assert cf.partition(cf.select_k(fit, k=[2], cv=3).fit).names is None
    assert tuple(cf.stability(fit, resamples=2)["name"]) == names


def test_on_dask(data, monkeypatch):
    monkeypatch.setattr(chunkwise, "_SKETCH_ROWS", 60)
    frame = dd.from_pandas(data.assign(z=data.z.mask(data.index < 7)), npartitions=2)
    assert cf.kmeans(frame[["x", "w"]], names=NAMES).names == NAMES
    labels = list(NAMES)  # noqa: F841
    fit = cf.dask.ols("y ~ C(kcluster(np.log(x), names=labels)) + z", frame)
    fit = pickle.loads(pickle.dumps(fit))
    means = cf.cluster_means(fit)
    assert means["name"].tolist() == list(NAMES)
    assert_allclose(means["x_lower"], data.groupby("truth").x.min())
    assert "7 rows were dropped for missing values." in cf.summary(fit).notes
    assigned = cf.assign(fit, frame).compute()
    pd.testing.assert_frame_equal(assigned, cf.assign(fit, data))
