import pickle
import time
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from distributed import Client
from numpy.testing import assert_allclose

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from clusterformula.dask import ols
from clusterformula.dask.passes import FrameChunks

FIGURES = [
    "params",
    "bse",
    "pvalues",
    "rsquared",
    "rsquared_adj",
    "aic",
    "bic",
    "nobs",
    "df_model",
    "df_resid",
    "ssr",
]


@pytest.fixture(scope="module")
def cluster():
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as client:
        yield client


@pytest.fixture(autouse=True)
def _local_unless_a_cluster_is_asked_for(request):
    with dask.config.set({} if "cluster" in request.fixturenames else {"scheduler": "threads"}):
        yield


@pytest.fixture
def rows(data):
    """Sorted by cluster, with a rare level and missing values."""
    rows = data.sort_values("truth", ignore_index=True)
    rows.loc[[70, 71, 72], "g"], rows.loc[[5, 140], "g"], rows.loc[::17, "z"], rows.loc[9, "x"] = (
        "rare",
        None,
        np.nan,
        np.nan,
    )
    return rows


def blocks(rows, count=5):
    """With an empty block at the front and one in the middle."""
    pieces = [rows.iloc[part] for part in np.array_split(np.arange(len(rows)), count)]
    return dd.from_delayed(
        [dask.delayed(piece) for piece in [rows[:0], *pieces[:2], rows[:0], *pieces[2:]]],
        meta=rows[:0],
        verify_meta=False,
    )


def assert_same_fit(fit, expected):
    assert list(fit.params.index) == list(expected.params.index)
    for name in FIGURES:
        assert_allclose(
            getattr(fit, name), getattr(expected, name), rtol=1e-7, atol=1e-10, err_msg=name
        )
    assert_allclose(fit.conf_int(), expected.conf_int(), rtol=1e-7)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "HC1", "HC2", "HC3"])
def test_equals_statsmodels_on_a_real_cluster(cluster, rows, cov_type):
    formula = "y ~ C(kcluster(x, w)) * z + g"
    fit, expected = (
        ols(formula, blocks(rows), cov_type),
        smf.ols(formula, rows).fit(cov_type=cov_type),
    )
    assert_same_fit(fit, expected)
    for adjusted in (False, True):
        pd.testing.assert_frame_equal(
            cf.cluster_means(fit, adjusted), cf.cluster_means(expected, adjusted)
        )
    assert_allclose(fit.predict(blocks(rows)).compute(), expected.predict(rows))


@pytest.mark.parametrize(
    "formula",
    [
        "np.exp(y / 9) ~ 0 + kcluster(np.log(x), k=k, weights=wt) + C(site, Sum)",
        "y ~ C(kcluster(center(w), wt), Helmert) + standardize(wt, ddof=1):ordered + I(z > 0)",
        "y ~ kcluster(x, centers=[10, 25]) + kcluster(wt, k='auto') + I(z + 1e5)",
        "y ~ 0 + z",
    ],
)
def test_formulas_on_the_local_scheduler(rows, formula, tmp_path):
    k = 3  # noqa: F841
    rows["ordered"] = pd.Categorical(rows.g.replace("rare", "a"), categories=["c", "a", "b"])
    dd.from_pandas(rows, 4).to_parquet(tmp_path)
    fit, expected = ols(formula, dd.read_parquet(tmp_path)), smf.ols(formula, rows).fit()
    assert list(fit.params.index) == list(expected.params.index)
    assert_allclose(fit.params, expected.params, rtol=1e-5)
    assert fit.rsquared == pytest.approx(expected.rsquared)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("kcluster(x) + bs(wt, df=4)", r"bs\(\) cannot be learned"),
        ("hcluster(x)", r"hcluster\(\) cannot be learned"),
        ("kcluster(x - x.mean())", "depends on other rows"),
        ("kcluster(x) + z.fillna(z.mean())", "depends on other rows"),
        ("kcluster(x) + pd.qcut(wt, 2)", "depends on other rows"),
        ("kcluster(x) + I(truth - truth.min())", "depends on other rows"),
        ("kcluster(x) + I(1e-12 * wt / wt.max())", "depends on other rows"),
        ("kcluster(x) + pd.cut(truth, 3, labels=False)", "depends on other rows"),
        ("kcluster(x, weights=wt / wt.mean())", "depends on other rows"),
        ("kcluster(x) + gappy", "cluster 0 .*no rows to fit"),
        ("kcluster(x.astype(str))", "not numeric"),
        ("kcluster(x, 3)", "k=3"),
        ("kcluster(x) + nope", "nope"),
    ],
)
def test_refusals(rows, right, message):
    with pytest.raises(cf.ClusterFormulaError, match=message):
        ols(f"y ~ {right}", blocks(rows.assign(gappy=rows.wt.where(rows.truth > 0))))


def test_result_pickles_small_and_prints(rows):
    fit = ols("y ~ C(kcluster(np.log(x))) + g", blocks(pd.concat([rows] * 50)))
    saved = pickle.dumps(fit)
    assert len(saved) < 12_000
    loaded = pickle.loads(saved)
    assert_allclose(loaded.predict(rows), fit.predict(rows))
    assert cf.partition(loaded) == cf.partition(fit)
    assert "C(kcluster(np.log(x)))[T.2]" in str(loaded.summary())
    assert "Reference cluster" in str(cf.summary(loaded))


def test_a_version_1_result_still_opens():
    fit = pickle.loads((Path(__file__).parents[1] / "golden" / "dask_fit_v1.pickle").read_bytes())
    assert_allclose(fit.predict(pd.DataFrame({"x": [2, 12, 99], "z": 0.5})), [12, 9, 17])


@pytest.mark.parametrize("right", ["kcluster(x, w) + g", "kcluster(x) + center(wt) + I(2 * x)"])
def test_compare_equals_the_report_in_memory(cluster, rows, data, right):
    options = {"also": {"z": "y ~ z"}, "test": data, "cv": None}
    result, expected = (
        cf.compare(ols(f"y ~ {right}", blocks(rows)), **options),
        cf.compare(f"y ~ {right}", rows, **options),
    )
    for name in ("table", "tests", "differences"):
        pd.testing.assert_frame_equal(getattr(result, name), getattr(expected, name), rtol=1e-6)
    assert (result.verdict, result.notes) == (expected.verdict, expected.notes)


def test_held_out_rows_take_no_part_in_clustering(rows):
    rows = rows.dropna(ignore_index=True)
    _, held_out = FrameChunks.of(dd.from_pandas(rows[["z", "y"]], 1)).split(3, seed=4)
    held = rows.index.isin(held_out.chunks[0].compute().index)
    result = cf.compare("y ~ kcluster(z, k=5)", dd.from_pandas(rows, 1), cv=3, seed=4)
    expected = cf.compare("y ~ kcluster(z, k=5)", rows[~held], test=rows[held], cv=None)
    assert_allclose(result.table["cv_rmse"], expected.table["test_rmse"])


@pytest.mark.parametrize("columns", [1, 3])
def test_sketched_clustering_is_as_good_and_ignores_the_workers(cluster, columns):
    values = np.random.default_rng(0).lognormal(size=(300_000, columns))
    values[:3] += 3000
    table = pd.DataFrame(np.sort(values, axis=0) if columns == 1 else values).add_prefix("x")
    part = cf.kmeans(blocks(table, 3), 6)
    with dask.config.set(scheduler="sync"):
        assert cf.kmeans(blocks(table, 3), 6) == part
    assert part.within_ss.sum() <= 1.001 * cf.kmeans(table, 6).within_ss.sum()
    assert part.sizes.tolist() == np.bincount(part.assign(table)).tolist()


@pytest.mark.slow
def test_nothing_that_grows_with_the_rows_reaches_the_client(cluster):
    def received(count):
        sizes = []

        def scheduler(*args, **kwargs):
            results = cluster.get(*args, **kwargs)
            sizes.append(len(pickle.dumps(results)))
            return results

        frame = dd.from_map(
            lambda seed: pd.DataFrame(
                np.random.default_rng(seed).normal(size=(120_000, 3)), columns=list("xwy")
            ),
            range(count),
        )
        with dask.config.set(scheduler=scheduler):
            assert ols("y ~ kcluster(x, w)", frame, "HC3").nobs == 120_000 * count
        return max(sizes)

    assert received(12) < 1.2 * received(3)


@pytest.mark.slow
def test_a_worker_restarted_mid_fit_changes_nothing(cluster, rows, tmp_path):
    def dying_once(block):
        import os

        # The third read of the last block is in the final pass.
        if len(block) and block.index[-1] == 149:
            (tmp_path / f"{time.monotonic_ns()}").touch()
            if len(list(tmp_path.iterdir())) == 3:
                os._exit(1)
        return block

    frame = blocks(rows).map_partitions(dying_once, meta=rows[:0])
    assert_same_fit(
        ols("y ~ kcluster(x, w) + g", frame, "HC1"),
        smf.ols("y ~ kcluster(x, w) + g", rows).fit(cov_type="HC1"),
    )
    assert len(list(tmp_path.iterdir())) > 3
    cluster.wait_for_workers(2, timeout=60)


def test_nullable_covariates(rows):
    rows = rows.assign(site=rows.site % 3, high=rows.wt > 2)
    fit = ols("y ~ kcluster(x) + C(site) + high + z + g", blocks(rows.convert_dtypes()))
    assert_same_fit(fit, smf.ols("y ~ kcluster(x) + C(site) + high + z + g", rows).fit())
