"""The user's own fits, by name; and naming the columns of a test set."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from tests.comparison.test_validation import by_hand

FORMULAS = {
    "controls": "y ~ np.tanh(z)",
    "bands": "y ~ np.tanh(z) + kcluster(wt, k=4)",
    "full": "y ~ np.tanh(z) + kcluster(wt, k=4) + w",
    "other": "y ~ g",
}


def fits(data, formulas=FORMULAS):
    return {name: smf.ols(formula, data).fit() for name, formula in formulas.items()}


def test_fits_share_their_rows_and_nesting_is_found(engine, data):
    data.loc[:19, "w"] = np.nan
    result = cf.compare(fits(data), cov_type="nonrobust", cv=3)
    labelled = data.assign(label=cf.kmeans(data[["wt"]], 4).assign(data)).dropna()
    plain = [
        smf.ols(f"y ~ np.tanh(z) {more}", labelled).fit()
        for more in ("", "+ C(label)", "+ C(label) + w")
    ]
    assert_allclose(result.table["sse"][:3], [own.ssr for own in plain])
    tests = result.tests.set_index(["restricted", "full"])["p_value"]
    assert set(tests.index) == {("controls", "bands"), ("bands", "full"), ("controls", "full")}
    assert tests["bands", "full"] == pytest.approx(plain[2].compare_f_test(plain[1])[1])
    assert list(result.differences.index) == ["bands", "full", "other"]
    assert "vs controls" in str(result)


def test_clusters_are_relearned_in_each_fold(engine, data):
    data = data.sort_values("wt")
    table = cf.compare(fits(data), cv=KFold(3), also={"line": "y ~ wt"}).table
    expected = [by_hand(formula, data, KFold(3).split(data)) for formula in table["formula"]]
    assert_allclose(table["cv_rmse"], expected)


def test_one_name_with_a_value_for_each_fit(engine, data):
    by_k = {}
    for k in (2, 3, 5):
        by_k[f"k={k}"] = smf.ols("y ~ kcluster(z, k=k)", data).fit()
    table = cf.compare(by_k, cv=2).table
    assert_allclose(table["sse"], [fit.ssr for fit in by_k.values()])


def test_a_frame_may_gain_a_column_between_fits(data):
    first = smf.logit("yes ~ z", data).fit(disp=False)
    second = smf.logit("yes ~ z + square", data.assign(square=data.z**2)).fit(disp=False)
    result = cf.compare({"line": first, "curve": second}, cv=2)
    assert_allclose(result.table["aic"], [first.aic, second.aic])
    assert result.fits["line"] is first


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda d: smf.wls("z ~ x", d, weights=d.wt).fit(), "different responses, y and z"),
        (lambda d: smf.glm("y ~ x", d).fit(), "different classes, WLS and GLM"),
        (
            lambda d: smf.wls("y ~ x", d[1:], weights=d.wt[1:]).fit(),
            "different frames, of 150 and 149",
        ),
        (lambda d: smf.wls("y ~ x", d.assign(x=-d.x), weights=d.wt).fit(), "column 'x' differs"),
        (lambda d: smf.wls("y ~ x", d, weights=d.wt**2).fit(), "differ in their weights"),
        (lambda d: smf.wls("y ~ x", d, weights=d.wt).fit(cov_type="HC1"), "different covariances"),
        (lambda d: "y ~ x", "Expected a model"),
    ],
)
def test_unlike_fits_are_refused_by_name(data, other, message):
    first = smf.wls("y ~ z", data, weights=data.wt).fit()
    with pytest.raises(cf.ClusterFormulaError, match=f"'second'.*{message}"):
        cf.compare({"first": first, "second": other(data)})


def rates(train):
    family = sm.families.Poisson()
    return smf.glm(
        "visits ~ kcluster(x)",
        train,
        family=family,
        exposure=train.wt / 12,
        var_weights=train.site + 1,
    ).fit()


def test_test_rows_take_named_columns_or_values(data):
    data = data.assign(years=data.wt / 12, weight=data.site + 1)
    train, test = data[:100], data[100:]
    expected = cf.compare(rates(train), cv=None, test=test, groups="site")
    named = {"exposure": test.wt / 12, "weights": "survey", "groups": "place"}
    renamed = test.drop(columns="years").rename(columns={"weight": "survey", "site": "place"})
    result = cf.compare(rates(train), cv=None, test=renamed, groups="site", test_columns=named)
    pd.testing.assert_frame_equal(result.differences, expected.differences)


@pytest.mark.parametrize(
    ("named", "message"),
    [
        (None, r"exposure could be any of the columns \['planned', 'actual'\]"),
        ({"exposure": "months"}, "'months', which test= lacks"),
        ({"exposure": [1, 2]}, "a value for each of the 50"),
        ({"exposure": "g"}, "must be numbers"),
        ({"status": "yes"}, "has 'status', but this model takes 'exposure', 'var_weights'"),
    ],
)
def test_a_doubtful_test_column_is_refused(data, named, message):
    data = data.assign(planned=data.wt / 12, actual=data.wt / 12 + (data.index >= 100))
    with pytest.raises(cf.ClusterFormulaError, match=message):
        cf.compare(rates(data[:100]), cv=None, test=data[100:], test_columns=named)


@pytest.mark.filterwarnings("ignore")
def test_a_fold_that_does_not_converge_is_reported_and_not_scored(data, monkeypatch):
    monkeypatch.setattr("clusterformula.solvers.newton._MOST_STEPS", 1)
    result = cf.compare(smf.poisson("visits ~ kcluster(x)", data).fit(disp=False), cv=3)
    assert result.table["cv_deviance"].isna().all()
    assert "did not converge in 3 fold" in result.notes[-1]
