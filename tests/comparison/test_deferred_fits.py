"""A comparison's fits are made when they are first read, from the rows as they were."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from clusterformula.models.base import Model

CLUSTERED = "kcluster(x, k=3) + z + g"
MODELS = {
    "ols": lambda right, rows: smf.ols(f"y ~ {right}", rows).fit(
        cov_type="cluster", cov_kwds={"groups": rows["site"].to_numpy()}
    ),
    "wls": lambda right, rows: smf.wls(f"y ~ {right}", rows, weights=rows["wt"]).fit(),
    "gls": lambda right, rows: smf.gls(f"y ~ {right}", rows, sigma=rows["wt"].to_numpy()).fit(),
    "glm": lambda right, rows: smf.glm(
        f"visits ~ {right}", rows, family=sm.families.Poisson(), var_weights=rows["wt"]
    ).fit(scale="X2"),
    "logit": lambda right, rows: smf.logit(f"yes ~ {right}", rows).fit(disp=False),
    "poisson": lambda right, rows: smf.poisson(f"visits ~ {right}", rows, offset=rows["wt"]).fit(
        disp=False
    ),
}


@pytest.fixture
def refits(monkeypatch):
    """The formulas that statsmodels has been asked to fit."""
    formulas = []
    refit = Model.refit

    def recording(fitted, **arguments):
        formulas.append(arguments["formula"])
        return refit(fitted, **arguments)

    monkeypatch.setattr(Model, "refit", recording)
    return formulas


@pytest.mark.parametrize("model", MODELS)
def test_fits_ignore_what_happens_after_the_comparison(engine, data, new, model, refits):
    expected = MODELS[model]("x + z + g", data.copy())
    fit = MODELS[model](CLUSTERED, data)
    comparison = cf.compare(fit, cv=2)
    assert "linear" in str(comparison)
    assert not refits

    fit.remove_data()
    data.loc[::2, ["x", "z", "y", "yes", "visits", "wt", "site"]] = 1
    del data["g"]

    linear = comparison.fits["linear"]
    assert_allclose(linear.predict(new), expected.predict(new), rtol=1e-6)
    assert_allclose(linear.bse[expected.bse.index], expected.bse, rtol=1e-5)
    assert comparison.fits["linear"] is linear
    assert comparison.fits["cluster"] is fit
    assert len(refits) == 2


def test_a_formula_gives_the_fit_that_statsmodels_would(engine, data, new):
    data.loc[[3, 8], "y"] = np.nan
    formula = f"np.abs(y) ~ {CLUSTERED}"
    saved = pickle.loads(pickle.dumps(cf.compare(formula, data, cv=None)))
    assert type(saved.fits) is dict
    own = saved.fits["cluster"]
    expected = smf.ols(formula, data).fit()
    pd.testing.assert_frame_equal(
        own.summary2().tables[1], expected.summary2().tables[1], check_like=True
    )
    assert own.model.endog_names == expected.model.endog_names
    assert own.resid.index.equals(expected.resid.index)
    assert_allclose(own.predict(new), expected.predict(new))
    assert_allclose(cf.cluster_means(own)["mean"], cf.cluster_means(expected)["mean"])


def test_a_covariance_test_fits_only_the_models_that_it_needs(data, refits):
    cf.compare(MODELS["logit"](CLUSTERED, data), cv=None, cov_type="HC0")
    assert len(refits) == 1


@pytest.mark.filterwarnings("ignore")
def test_a_value_outside_the_given_levels_is_refused_at_once(engine, data):
    with pytest.raises(cf.ClusterFormulaError, match="levels"):
        cf.compare("y ~ kcluster(x) + C(g, levels=['a', 'b'])", data, cv=None)
