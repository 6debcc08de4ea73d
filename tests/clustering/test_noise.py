"""A column that is constant but for rounding adds nothing."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from clusterformula.clustering import chunkwise

ROWS = 120


def total_of_shares(dtype):
    parts = np.random.default_rng(0).uniform(size=(ROWS, 6)).astype(dtype)
    return (parts / parts.sum(axis=1, keepdims=True)).sum(axis=1)


def residue(size):
    a, b = size * np.random.default_rng(0).lognormal(size=(2, ROWS))
    return (a + b) - a - b


NOISE = {
    "residue": residue(1),
    "residue of large terms, plus a constant": residue(4000) + 100,
    "shares": total_of_shares(float),
    "negative and large": -7e20 * total_of_shares(float),
    "float32 shares": total_of_shares(np.float32),
    "float32 round trip": np.resize([1 / 3, float(np.float32(1 / 3))], ROWS),
}


@pytest.fixture(params=NOISE)
def table(request):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"noise": NOISE[request.param], "x": rng.normal(size=ROWS).round(1)})
    assert table.noise.nunique() > 1
    return table.assign(z=rng.normal(size=ROWS), y=rng.normal(size=ROWS))


@pytest.mark.parametrize("learn", [cf.kmeans, cf.hierarchical])
@pytest.mark.parametrize("real", [["x"], ["x", "z"]])
def test_labels_are_those_of_an_exact_constant(table, learn, real):
    noisy = table[["noise", *real]]
    constant = noisy.assign(noise=1.0)
    part = learn(noisy, 4)
    assert_array_equal(part.assign(noisy), learn(constant, 4).assign(constant))
    assert not cf.assign(part, noisy).outside.any()


def test_in_folds_and_bootstraps(table):
    noisy = smf.ols("y ~ kcluster(noise, x)", table).fit()
    exact = smf.ols("y ~ kcluster(noise, x)", table.assign(noise=1.0)).fit()
    errors = [cf.compare(fit, cv=3).table.cv_rmse["cluster"] for fit in (noisy, exact)]
    assert_allclose(*errors)
    overlaps = [cf.stability(fit, resamples=60).jaccard.mean() for fit in (noisy, exact)]
    assert_allclose(*overlaps, atol=0.08)


@pytest.mark.parametrize("sketch_rows", [30, 1000])
def test_on_dask(table, monkeypatch, sketch_rows):
    monkeypatch.setattr(chunkwise, "_SKETCH_ROWS", sketch_rows)
    # Sorted, so that some chunks see a single value of the noise.
    noisy = table[["noise", "x"]].sort_values("noise", ignore_index=True)
    part = cf.kmeans(dd.from_pandas(noisy, 4))
    labels = part.assign(noisy.sort_values("x"))
    assert (np.diff(labels) >= 0).all()
    assert labels.max() == 2


@pytest.mark.parametrize(
    "fine", [1e15 + np.array([0, 1]), 1e9 + np.array([0, 0.5]), [0.5, 0.5 + 1e-12], [0, 1e-300]]
)
def test_real_structure_at_a_large_offset_counts(fine):
    table = pd.DataFrame({"x": np.arange(12.0), "fine": np.tile(fine, 6)})
    assert cf.kmeans(table, 2).assign(table).tolist() == [0, 1] * 6
