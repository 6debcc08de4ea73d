"""Fits that are easy to misread. The expected figures are statsmodels' own on the true labels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.miscmodels.ordinal_model import OrderedModel

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from tests.models.test_models import NAMES

POISSON = sm.families.Poisson()
BINOMIAL = sm.families.Binomial()
RATE_MODELS = {
    "exposure": lambda f, d: smf.glm(f, d, family=POISSON, exposure=d.wt).fit(),
    "offset": lambda f, d: smf.poisson(f, d, offset=np.log(d.wt)).fit(disp=False),
    "gee": lambda f, d: smf.gee(f, "site", d, family=POISSON, exposure=d.wt, **NAMES).fit(),
}


@pytest.mark.parametrize("model", RATE_MODELS)
def test_means_are_rates(data, model):
    data["wt"] *= 10.0**data.truth
    fit, plain = (
        RATE_MODELS[model](f"visits ~ C({t}) + z", data) for t in ("kcluster(x)", "truth")
    )
    totals = data.groupby("truth")[["visits", "wt"]].sum()
    means = cf.cluster_means(fit)
    assert_allclose(means["exposure"], totals.wt)
    assert_allclose(means[["observed", "mean"]].T, [totals.visits / totals.wt] * 2, rtol=1e-6)
    rates = np.exp(plain.params.iloc[0] + np.r_[0, plain.params.iloc[1:3]])
    standard = np.average(np.exp(plain.params["z"] * data.z), weights=data.wt)
    assert_allclose(cf.cluster_means(fit, adjusted=True)["mean"], rates * standard, rtol=1e-6)


def test_an_offset_under_another_link_is_no_exposure(data):
    means = cf.cluster_means(
        smf.glm("yes ~ kcluster(x)", data, family=BINOMIAL, offset=data.z).fit()
    )
    assert "exposure" not in means
    assert_allclose(means["mean"], data.groupby("truth").yes.mean())


@pytest.mark.parametrize(("response", "level"), [("C(yes)", "0.0"), ("answer", "no")])
def test_every_table_names_a_categorical_outcome(engine, data, response, level):
    data["answer"] = np.where(data.yes, "yes", "no").astype(object)
    fit = smf.glm(f"{response} ~ kcluster(x)", data, family=BINOMIAL).fit()
    assert_allclose(cf.cluster_means(fit)["mean"], 1 - data.groupby("truth").yes.mean())
    tables = [cf.cluster_means(fit).to_string(), cf.cluster_contrasts(fit).to_string()]
    notes = [
        cf.summary(fit).notes,
        cf.compare(fit, cv=2).notes,
        cf.select_k(fit, k=[2], cv=2).notes,
    ]
    for shown in (*tables, *notes, cf.plot_fit(fit).get_ylabel()):
        assert f"{response}[{level}]" in str(shown)


@pytest.mark.parametrize("method", ["nb2", "nb1"])
def test_a_summary_leaves_a_negative_binomial_as_it_was(data, method):
    fit, plain = (
        smf.negativebinomial(f"visits ~ C({term})", data, loglike_method=method).fit(disp=False)
        for term in ("kcluster(x)", "truth")
    )
    assert f"{plain.llf:.5g}" in str(cf.summary(fit))
    assert_allclose([cf.relabel([fit])[0].aic, fit.aic], plain.aic)


@pytest.mark.parametrize("scale", ["X2", "dev", 2.5])
def test_the_scale_is_the_results_own(data, scale):
    model = smf.glm("visits ~ kcluster(x)", data, family=POISSON)
    fit = model.fit(scale=scale)
    model.fit()
    result = cf.compare(fit, cv=None, cov_type="nonrobust")
    expected = smf.glm("visits ~ x", data, family=POISSON).fit(scale=scale).scale
    assert result.fits["linear"].scale == pytest.approx(expected)
    cf.compare(fit, cv=None, cov_type="HC0")
    assert model.scaletype is None


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "keyword"),
    [("ols", "weights"), ("ols", "offset"), ("poisson", "freq_weights"), ("logit", "exposure")],
)
def test_a_keyword_that_the_class_ignores_changes_nothing(data, model, keyword):
    fit, plain = (
        getattr(smf, model)("yes ~ kcluster(x) + z", data, **extra).fit(disp=False)
        for extra in ({keyword: data.wt}, {})
    )
    pd.testing.assert_frame_equal(cf.cluster_means(fit), cf.cluster_means(plain))
    pd.testing.assert_frame_equal(cf.compare(fit, cv=3).table, cf.compare(plain, cv=3).table)


@pytest.mark.parametrize("form", [np.asarray, np.diag])
def test_gls_with_independent_errors_is_wls(data, form):
    gls = smf.gls("y ~ kcluster(x) + z", data, sigma=form(1 / data.wt)).fit()
    wls = smf.wls("y ~ kcluster(x) + z", data, weights=data.wt).fit()
    pd.testing.assert_frame_equal(cf.cluster_means(gls), cf.cluster_means(wls))
    pd.testing.assert_frame_equal(cf.compare(gls, cv=3).table, cf.compare(wls, cv=3).table)


@pytest.mark.parametrize(("usual", "other"), [("HC1", "hc1"), ("cluster", "CLUSTER")])
def test_other_spellings_of_a_covariance(data, usual, other):
    model = smf.ols("y ~ kcluster(x)", data)
    keywords = {"groups": data.site} if usual == "cluster" else {}
    first, second = (cf.compare(model.fit(cov_type=c, cov_kwds=keywords)) for c in (usual, other))
    assert str(first) == str(second)


@pytest.mark.parametrize("index", [np.arange(150)[::-1], np.zeros(150)])
def test_gee_with_missing_values(data, index):
    data.loc[[3, 9], "z"] = np.nan
    data.loc[5, "y"] = np.nan
    fit, complete = (
        smf.gee("y ~ kcluster(x) * z", rows.site.to_numpy(), rows, **NAMES).fit()
        for rows in (data.set_axis(index), data.dropna())
    )
    assert_allclose(*(cf.cluster_means(own, adjusted=True)["mean"] for own in (fit, complete)))


@pytest.mark.parametrize("read", [cf.cluster_means, cf.compare])
def test_a_lasso_with_a_refit_is_refused(data, read):
    with pytest.raises(cf.ClusterFormulaError, match="penalised"):
        read(smf.ols("y ~ kcluster(x) + z", data).fit_regularized(alpha=0.3, refit=True))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("model", "size"), [("ols", 1e15), ("glm", 1e16), ("quantreg", 1e9)])
@pytest.mark.parametrize("read", [cf.cluster_means, cf.summary])
def test_a_fit_that_lost_a_column_is_refused(data, model, size, read):
    fit = getattr(smf, model)("y ~ kcluster(x) + I(wt * size)", data).fit()
    assert abs(fit.params.iloc[1] - 3) > 1
    with pytest.raises(cf.ClusterFormulaError, match="Centre or rescale"):
        read(fit)


@pytest.mark.parametrize(
    "family",
    [POISSON, sm.families.Tweedie(var_power=1.5), sm.families.Tweedie(var_power=1.5, eql=True)],
)
def test_aic_uses_the_largest_models_dispersion(data, family):
    linear, full = (
        smf.glm(f"visits ~ {right}", data, family=family).fit(scale="X2")
        for right in ("x", "C(truth) + x")
    )
    fit = smf.glm("visits ~ kcluster(x)", data, family=family).fit(scale="X2")
    aic = cf.compare(fit, cv=None).table["aic"]
    expected = (linear.deviance - full.deviance) / full.scale - 4
    assert aic["linear"] - aic["combined"] == pytest.approx(expected, rel=1e-5)


def test_a_contrast_of_a_clustering_column_infers_nothing(data):
    contrasts = cf.cluster_contrasts(smf.ols("np.exp(z) ~ kcluster(z, wt)", data).fit())
    assert contrasts["difference"].notna().all()
    assert contrasts[["se", "ci_low", "p_value"]].isna().all(axis=None)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("cov_type", [None, "fit", "HC1"])
@pytest.mark.parametrize(("model", "keyword"), [("wls", "weights"), ("glm", "var_weights")])
def test_rows_without_weight_are_as_if_absent(data, model, keyword, cov_type):
    data["wt"] = data.wt.where(data.site > 6, 0)
    fit, expected = (
        getattr(smf, model)("y ~ kcluster(truth)", rows, **{keyword: rows.wt}).fit()
        for rows in (data, data[data.wt > 0])
    )
    pd.testing.assert_frame_equal(
        *(cf.cluster_means(own, cov_type=cov_type) for own in (fit, expected))
    )
    assert_allclose(cf.relabel([fit])[0].bse, expected.bse)
    assert "70 rows with a weight of 0" in str(cf.summary(fit))


@pytest.mark.parametrize("cov_type", [None, "fit"])
def test_a_cluster_inside_one_group_has_no_error(data, cov_type):
    groups = data.site.where(data.truth != 1, 99)
    fit = smf.ols("y ~ kcluster(x) + z", data).fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert cf.cluster_means(fit, cov_type=cov_type)["se"].isna().tolist() == [False, True, False]


def test_a_negative_variance_is_no_error_of_zero():
    """On a chessboard the residuals cancel within each row and each column."""
    row, column = np.divmod(np.arange(32), 4)
    data = pd.DataFrame({"x": row // 4, "y": (row + column) % 2})
    groups = np.column_stack([row, column])
    fit = smf.ols("y ~ kcluster(x, k=2)", data).fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert fit.cov_params().iloc[0, 0] < 0
    assert cf.cluster_means(fit, cov_type="fit")["se"].isna().all()


def test_an_ordered_model_is_summarised(data):
    data["grade"] = pd.Categorical(data.g, ordered=True)
    fit = OrderedModel.from_formula("grade ~ z + kcluster(x)", data, **NAMES).fit(disp=False)
    assert "Reference cluster" in str(cf.summary(fit))
