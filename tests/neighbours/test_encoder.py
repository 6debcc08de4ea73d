"""The scikit-learn transformer."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from clusterformula.sklearn import ClusterEncoder

ENCODERS = [ClusterEncoder(), ClusterEncoder(method="hierarchical")]
METHODS = ["kmeans", "hierarchical"]


def indicators(labels, k=3):
    return np.eye(k)[np.asarray(labels), 1:]


@estimator_checks.parametrize_with_checks(ENCODERS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize("encoder", ENCODERS, ids=METHODS)
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
        "check_global_set_output_transform_polars",
    ],
)
def test_checks_of_names_and_output(encoder, check):
    getattr(estimator_checks, check)("ClusterEncoder", encoder)


def test_it_has_every_keyword_of_the_terms_with_its_default():
    own = inspect.signature(ClusterEncoder).parameters
    for function in (cf.kmeans, cf.hierarchical):
        for name, parameter in inspect.signature(function).parameters.items():
            if name not in ("data", "weights", "progress"):
                assert own[name].default == parameter.default


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("columns", [["x"], ["x", "w"]])
def test_indicators_of_the_true_groups(data, new, method, columns):
    encoder = ClusterEncoder(method=method)
    assert_array_equal(encoder.fit_transform(data[columns]), indicators(data.truth))
    assert_array_equal(encoder.transform(new[columns]), indicators(new.truth))


@pytest.mark.parametrize(
    ("method", "columns", "keywords"),
    [
        ("kmeans", ["z", "y"], {"k": 5, "seed": 3, "scale": False, "effort": "thorough"}),
        ("kmeans", ["z", "y"], {"k": 4, "min_size": 30, "scale": np.array([1.0, 4.0])}),
        ("kmeans", ["z", "y"], {"geo": True}),
        ("kmeans", ["x"], {"k": "auto"}),
        ("kmeans", ["x"], {"k": np.int64(2), "period": 24}),
        ("kmeans", ["z"], {"breaks": np.array([-1.0, 0.0, 1.0])}),
        ("kmeans", ["z"], {"centers": [-1.0, 1.0]}),
        ("hierarchical", ["z", "y"], {"height": 2.0, "linkage": "average"}),
    ],
)
def test_keywords(data, method, columns, keywords):
    expected = getattr(cf, method)(data[columns], **keywords)
    encoder = clone(ClusterEncoder(method=method, **keywords)).fit(data[columns])
    assert encoder.partition_ == expected
    assert_array_equal(
        encoder.transform(data[columns]), indicators(expected.assign(data), expected.k)
    )


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"method": "ward"}, "kmeans.* or .*hierarchical"),
        ({"linkage": "single"}, "That is for hcluster"),
        ({"method": "hierarchical", "min_size": 5}, "That is for kcluster"),
        ({"k": 3, "breaks": [15]}, "breaks"),
        ({"unit": np.arange(150)}, "must name a column"),
        ({"unit": "firm"}, "no column 'firm'"),
    ],
)
def test_refused_keywords(data, keywords, message):
    with pytest.raises(cf.ClusterFormulaError, match=message):
        ClusterEncoder(**keywords).fit(data[["x"]])


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas], ids=["pandas", "polars"])
def test_categories_dates_and_text(data, convert):
    table = pd.DataFrame(
        {
            "a b": data.z.astype("Float64"),
            "text": data.g,
            "kind": pd.Categorical.from_codes(data.site % 4, list("pqrs")),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(data.x.round(), unit="D"),
        }
    )
    before = table.copy()
    expected = indicators(cf.kmeans(table, k=4).assign(table), 4)
    encoder = ClusterEncoder(k=4).fit(convert(table))
    assert_array_equal(encoder.transform(convert(table)), expected)
    assert_array_equal(encoder.transform(convert(table[7:8])), expected[7:8])
    pd.testing.assert_frame_equal(table, before)
    with pytest.raises(cf.ClusterFormulaError, match="unheard"):
        encoder.transform(convert(table.assign(text="unheard")))


@pytest.mark.parametrize("method", METHODS)
def test_names_set_k_and_name_the_columns(data, method):
    encoder = ClusterEncoder(method=method, names=["low", "mid", "high", "top"])
    coded = clone(encoder).set_output(transform="polars").fit_transform(data[["z"]])
    assert coded.columns == ["cluster_mid", "cluster_high", "cluster_top"]
    assert coded["cluster_top"][int(data.z.argmax())] == 1


def test_a_list_of_numbers_and_text(data):
    table = data[["z", "g"]]
    expected = indicators(cf.kmeans(table).assign(table))
    assert_array_equal(ClusterEncoder().fit_transform(table.to_numpy().tolist()), expected)


def test_unnamed_columns_are_matched_by_position(data, new):
    table = data[["x", "w"]]
    with pytest.warns(UserWarning, match="feature names"):
        coded = ClusterEncoder().fit(table).transform(new[["x", "w"]].to_numpy())
    assert_array_equal(coded, indicators(new.truth))
    numbered = table.set_axis([1, 0], axis=1)
    assert_array_equal(ClusterEncoder().fit_transform(numbered), indicators(data.truth))
    reused = ClusterEncoder(partition=cf.kmeans(table))
    assert_array_equal(reused.fit_transform(table.to_numpy()), indicators(data.truth))


def test_named_columns_are_matched_by_name(data):
    reused = ClusterEncoder(partition=cf.kmeans(data[["x", "w"]]))
    assert_array_equal(reused.fit_transform(data[["w", "x"]]), indicators(data.truth))
    with pytest.raises(cf.ClusterFormulaError, match="'z'"):
        reused.fit(data[["x", "z"]])
    # scikit-learn checks only names that are text.
    for labels in ([2019, 2020], [1, 0]):
        numbered = data[["x", "w"]].set_axis(labels, axis=1)
        encoder = ClusterEncoder().fit(numbered)
        assert_array_equal(encoder.transform(numbered[labels[::-1]]), indicators(data.truth))
        assert_array_equal(encoder.transform(numbered.to_numpy()), indicators(data.truth))


def test_a_row_without_a_cluster_is_not_the_reference(data):
    table = data[["x", "g"]].copy()
    table.loc[0, "x"] = np.nan
    table.loc[1, "g"] = None
    coded = ClusterEncoder().fit_transform(table)
    assert np.isnan(coded[:2]).all()
    assert_array_equal(coded[2:], ClusterEncoder().fit_transform(table[2:]))
    with pytest.raises(ValueError, match="NaN"):
        make_pipeline(ClusterEncoder(), LinearRegression()).fit(table, data.y)


@pytest.mark.parametrize("method", METHODS)
def test_weights_are_repeats_by_position(data, method):
    table = data[["z", "y"]].set_axis(data.index[::-1])
    repeated = table.iloc[np.repeat(np.arange(150), data.visits)]
    weighted = ClusterEncoder(method=method).fit(table, sample_weight=data.visits)
    expected = ClusterEncoder(method=method).fit(repeated)
    assert_array_equal(weighted.transform(table), expected.transform(table))
    assert_allclose(weighted.partition_.centers, expected.partition_.centers)


@pytest.mark.parametrize("in_index", [False, True])
def test_units(in_index):
    panel = pd.DataFrame({"firm": list("aabbcc"), "x": [0, 2, 0, 20, 11, 13]})
    later = pd.DataFrame({"firm": ["b", "d", "d", None], "x": [np.nan, 0, 22, 1]})
    if in_index:
        panel = panel.set_index("firm")
        later = later.set_index("firm")
    encoder = ClusterEncoder(k=2, unit="firm")
    assert_array_equal(encoder.fit_transform(panel)[:, 0], [0, 0, 1, 1, 1, 1])
    assert_array_equal(encoder.transform(later)[:, 0], [1, 1, 1, np.nan])


def test_a_given_cluster_needs_rows(data):
    encoder = ClusterEncoder(partition=cf.kmeans(data[["x"]]))
    with pytest.raises(cf.ClusterFormulaError, match=r"Cluster 2 .* no rows"):
        encoder.fit(data.loc[data.truth < 2, ["x"]])
    with pytest.raises(cf.ClusterFormulaError, match=r"Cluster 0 .* no rows"):
        encoder.fit(data[["x"]], sample_weight=data.truth)


@pytest.mark.parametrize(
    ("weights", "message"), [(np.ones(5), "each of 150 rows"), (-np.ones(150), "Negative")]
)
def test_weights_are_checked_with_given_clusters_too(data, weights, message):
    with pytest.raises(ValueError, match=message):
        ClusterEncoder(partition=cf.kmeans(data[["x"]])).fit(data[["x"]], sample_weight=weights)


def test_a_pipeline_is_the_formula_in_every_fold(data):
    columns = make_column_transformer((ClusterEncoder(k=4), ["z", "wt"]), ("passthrough", ["x"]))
    pipeline = make_pipeline(columns.set_output(transform="pandas"), LinearRegression())
    predicted = cross_val_predict(pipeline, data, data.y, cv=KFold(3))
    for train, test in KFold(3).split(data):
        fit = smf.ols("y ~ kcluster(z, wt, k=4) + x", data.iloc[train]).fit()
        assert_allclose(predicted[test], fit.predict(data.iloc[test]))
    assert pipeline.fit(data, data.y)[-1].feature_names_in_.tolist() == [
        *(f"clusterencoder__cluster_{level}" for level in (1, 2, 3)),
        "passthrough__x",
    ]


def test_grid_search_finds_the_groups(data):
    pipeline = make_pipeline(ClusterEncoder(), LinearRegression())
    grid = {"clusterencoder__k": [2, 3], "clusterencoder__method": METHODS}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(data[["x"]], data.y)
    expected = smf.ols("y ~ C(truth)", data).fit().params.iloc[1:]
    assert_allclose(search.best_estimator_[-1].coef_, expected)


def test_a_pickle_names_no_internal_class(data, new):
    encoder = ClusterEncoder().fit(data[["x", "w"]])
    stored = pickle.dumps(encoder)
    assert b"clusterformula.clustering" not in stored
    assert_array_equal(pickle.loads(stored).transform(new[["x", "w"]]), indicators(new.truth))


@pytest.mark.slow
def test_scikit_learn_is_optional():
    code = "import sys; sys.modules['sklearn'] = None; import clusterformula; print('imported'); "
    code += "import clusterformula.sklearn"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "imported" in done.stdout
    assert "the 'sklearn' extra" in done.stderr
