"""Models without an intercept predict in the order of their fitted columns, on both engines."""

import pickle

import numpy as np
import pytest
import statsmodels.formula
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.miscmodels.ordinal_model import OrderedModel

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from clusterformula.formula.formulaic_adapter import context_of

pytestmark = pytest.mark.skipif(
    not hasattr(statsmodels.formula, "options"), reason="statsmodels 0.14 has only patsy"
)
RIGHT = "treat * kcluster(x) + z"


@pytest.fixture
def rows(data):
    return data.assign(
        treat=(data.site % 2).astype(float),
        time=np.exp(data.y / 2),
        grade=np.digitize(data.y, [1.5, 3]),
    )


@pytest.fixture
def use(monkeypatch):
    return lambda name: monkeypatch.setattr(statsmodels.formula.options, "formula_engine", name)


def cox(right, rows):
    return smf.phreg(f"time ~ {right}", rows).fit()


def ordered(right, rows):
    return OrderedModel.from_formula(f"grade ~ {right}", rows).fit(method="newton", disp=False)


def predicted(fit, rows):
    found = fit.predict(exog=rows)
    return np.asarray(getattr(found, "predicted_values", found))


@pytest.mark.parametrize("model", [cox, ordered])
@pytest.mark.parametrize("right", [RIGHT, "z + g * kcluster(x)", "treat * z + kcluster(x) + w"])
def test_predictions_are_those_of_patsy(rows, use, model, right):
    new = rows.iloc[::7]
    use("patsy")
    expected = predicted(model(right, rows), new)
    use("formulaic")
    fit = model(right, rows)
    assert_allclose(predicted(fit, new), expected, atol=1e-5)
    assert_allclose(predicted(pickle.loads(pickle.dumps(fit)), new), expected, atol=1e-5)


def test_a_file_that_did_not_record_the_order_predicts_in_it(rows, use):
    use("formulaic")
    fit = cox(RIGHT, rows)
    context_of(fit.model.data.model_spec).term_order.clear()
    loaded = pickle.loads(pickle.dumps(fit))
    assert_allclose(predicted(loaded, rows), fit.model.exog @ fit.params)


def test_reports_are_those_of_patsy(rows, use):
    figures = []
    for engine in ("patsy", "formulaic"):
        use(engine)
        fit = cox(RIGHT, rows)
        fits = {"plain": cox("treat * g + z", rows), "clusters": fit}
        table = cf.compare(fits, cv=2).table.select_dtypes("number")
        figures.append([*cf.cluster_effects(fit, "treat")["effect"], *table.to_numpy(float).flat])
    assert_allclose(*figures, rtol=1e-6)
