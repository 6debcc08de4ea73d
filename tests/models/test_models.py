"""statsmodels' models and tools give what they give for the true labels."""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.iolib.summary2 import summary_col

import clusterformula as cf
from clusterformula import kcluster

QUIET = {"disp": False}
# In statsmodels 0.14 these three models look for names in their own module, unless told otherwise.
NAMES = {} if sm.__version__ >= "0.15" else {"eval_env": 2}
MODELS = {
    "ols": lambda right, data: smf.ols(f"y ~ {right}", data).fit(),
    "wls": lambda right, data: smf.wls(f"y ~ {right}", data, weights=data.wt).fit(),
    "gls": lambda right, data: smf.gls(f"y ~ {right}", data, sigma=data.wt.to_numpy()).fit(),
    "glm": lambda right, data: smf.glm(
        f"visits ~ {right}", data, family=sm.families.Poisson(), exposure=data.wt
    ).fit(),
    "logit": lambda right, data: smf.logit(f"yes ~ {right}", data).fit(**QUIET),
    "probit": lambda right, data: smf.probit(f"yes ~ {right}", data).fit(**QUIET),
    "poisson": lambda right, data: smf.poisson(f"visits ~ {right}", data, offset=data.wt / 9).fit(
        **QUIET
    ),
    "negativebinomial": lambda right, data: smf.negativebinomial(f"visits ~ {right}", data).fit(
        **QUIET
    ),
    "mnlogit": lambda right, data: smf.mnlogit(f"I(site % 3) ~ {right}", data).fit(**QUIET),
    "rlm": lambda right, data: smf.rlm(f"y ~ {right}", data).fit(),
    "quantreg": lambda right, data: smf.quantreg(f"y ~ {right}", data).fit(),
    "mixedlm": lambda right, data: smf.mixedlm(
        f"I(y + site / 5) ~ {right}", data, groups="site", **NAMES
    ).fit(),
    "gee": lambda right, data: smf.gee(
        f"yes ~ {right}", "site", data, family=sm.families.Binomial(), **NAMES
    ).fit(),
    "phreg": lambda right, data: smf.phreg(
        f"np.exp(y) ~ {right}", data, status=data.yes, **NAMES
    ).fit(),
}


def predicted(fit, rows):
    values = fit.predict(exog=rows)
    return np.asarray(getattr(values, "predicted_values", values))


@pytest.mark.parametrize("model", MODELS)
def test_predicts_as_with_true_labels(engine, data, new, model):
    fit, expected = (MODELS[model](f"C({term}) + z", data) for term in ("kcluster(x, w)", "truth"))
    assert_allclose(fit.params, expected.params)
    assert_allclose(predicted(fit, new[:2]), predicted(expected, new[:2]))
    assert "near x" in str(cf.summary(fit))


@pytest.mark.parametrize("model", MODELS)
def test_saves_with_and_without_rows(engine, data, new, model, tmp_path):
    def fitted(rows):
        return MODELS[model]("C(kcluster(x, w)) + z", rows)

    fit, path = fitted(data), str(tmp_path / "fit.pickle")
    expected = predicted(fit, new)
    fit.save(path)
    assert_allclose(predicted(sm.load(path), new), expected)
    if model == "gee" and NAMES:
        pytest.skip("remove_data fails for any gee fit in statsmodels 0.14")
    fit.summary()
    fit.save(path, remove_data=True)
    assert_allclose(predicted(sm.load(path), new), expected)
    saved = (tmp_path / "fit.pickle").read_bytes()
    for column in (data.x, data.z, data.y, data.wt, np.log(data.wt), data.wt / 9):
        assert sum(value.tobytes() in saved for value in column.to_numpy()) <= 6
    assert data.visits.to_numpy(float)[:20].tobytes() not in saved
    assert data.yes.to_numpy()[:20].tobytes() not in saved


@pytest.mark.parametrize("model", [name for name in MODELS if name not in ("mnlogit", "phreg")])
def test_adjusted_means_average_the_models_own_predictions(data, model):
    fit, plain = (MODELS[model](f"C({term}) * z", data) for term in ("kcluster(x)", "truth"))
    extra = {"glm": {"exposure": data.wt}, "poisson": {"offset": data.wt / 9}}.get(model, {})
    weights = {"wls": data.wt, "gls": 1 / data.wt}.get(model)
    exposure = {"glm": data.wt, "poisson": np.exp(data.wt / 9)}.get(model, 1.0)
    expected = [
        np.average(plain.predict(data.assign(truth=level), **extra), weights=weights)
        for level in range(3)
    ]
    assert_allclose(cf.cluster_means(fit, adjusted=True)["mean"], expected / np.mean(exposure))


@pytest.mark.filterwarnings("ignore")
def test_means_are_refused_where_undefined(data):
    fit = sm.ZeroInflatedPoisson.from_formula("visits ~ kcluster(x)", data).fit(**QUIET)
    with pytest.raises(cf.ClusterFormulaError, match="ZeroInflatedPoisson is not known to have a"):
        cf.cluster_means(fit)


@pytest.mark.parametrize("model", ["rlm"])
def test_other_classes_are_never_compared_as_ols(data, model):
    with pytest.raises(cf.ClusterFormulaError, match="cannot be compared"):
        cf.compare(MODELS[model]("kcluster(x)", data))


def test_tools(engine, data):
    fit, expected = (MODELS["ols"](f"C({term}) + z", data) for term in ("kcluster(x)", "truth"))
    for kind in (1, 2, 3):
        assert_allclose(sm.stats.anova_lm(fit, typ=kind), sm.stats.anova_lm(expected, typ=kind))
    assert_allclose(fit.t_test([0, 1, -1, 0]).pvalue, expected.t_test([0, 1, -1, 0]).pvalue)
    assert_allclose(
        fit.wald_test_terms(scalar=True).pvalues, expected.wald_test_terms(scalar=True).pvalues
    )
    assert "C(kcluster(x))[T.2]" in str(summary_col([fit]))
    logit, plain = (MODELS["logit"](f"C({term}) + z", data) for term in ("kcluster(x)", "truth"))
    assert_allclose(logit.get_margeff().margeff, plain.get_margeff().margeff)


def test_variance_components_need_a_fixed_partition(engine, data):
    saved = cf.kmeans(data[["x"]])
    names = {"kcluster": kcluster, "saved": saved}
    names = names if sm.__version__ >= "0.15" else patsy.EvalEnvironment([names])
    with pytest.raises(Exception, match="partition=saved"):
        smf.mixedlm(
            "y ~ z", data, groups="site", vc_formula={"c": "0 + kcluster(x)"}, eval_env=names
        )
    model = smf.mixedlm(
        "y ~ z",
        data,
        groups="site",
        vc_formula={"c": "0 + kcluster(x, partition=saved)"},
        eval_env=names,
    )
    assert_allclose(model.exog_vc.mats[0][0].argmax(axis=1), data.truth[data.site == 0])


@pytest.mark.filterwarnings("ignore")
def test_a_tweedie_fit_with_a_cluster_of_zeros_is_scored():
    """Its mean falls until the link's slope is clipped, and there the steps all but stop."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": np.repeat([0.0, 1, 5], [300, 299, 1]), "z": rng.normal(size=600)})
    rows["y"] = np.where(rows.x < 5, rng.poisson(1, size=600), 0.0)
    fit = smf.glm("y ~ kcluster(x) + z", rows, family=sm.families.Tweedie(var_power=1.5)).fit()
    result = cf.compare(fit, cv=None, test=rows)
    assert result.table.test_deviance["cluster"] == pytest.approx(fit.deviance / 600, rel=1e-5)
