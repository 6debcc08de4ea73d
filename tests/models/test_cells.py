"""Designs held by cells give what their dense columns give, and are as accurate."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from clusterformula.chunks import InMemory
from clusterformula.models.fitted import read_design
from clusterformula.solvers import rows as laid_out_rows
from clusterformula.solvers.factorization import Factorization
from clusterformula.solvers.glm import GeneralizedLinear
from clusterformula.solvers.rows import DesignRows, FactorRows, Observations

TERMS = [
    "kcluster(x)",
    "0 + kcluster(x) + z + g",
    "kcluster(x, k=1) + z",
    "kcluster(x) * bs(z, df=4) + g * w",
    "z:C(kcluster(x), Sum):bs(w, df=3):g + wt",
]


@pytest.fixture(autouse=True)
def _always_by_cells(monkeypatch):
    monkeypatch.setattr(laid_out_rows, "_SMALL_DESIGN", 0)


def laid_out(terms, data, weights=None):
    design = read_design(smf.ols(f"y ~ {terms}", data))
    own = Observations.plain(data.y.to_numpy())
    if weights is not None:
        own = Observations(own.response, weights, own.counts, own.offset)
    return FactorRows(own, design.evaluate(data)).laid_out(design.blocks)


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("spread", [0, 1])
def test_products_equal_the_dense_ones(data, engine, terms, spread):
    rng = np.random.default_rng(0)
    weights = 2 * rng.lognormal(0, spread, 150)
    rows = laid_out(terms, data, weights)
    dense = smf.ols(f"y ~ {terms}", data).exog
    assert rows.by_cells() is not None
    orthogonalised = rows.orthogonalised(weights)
    matrix = orthogonalised.conditioned()
    values = rng.normal(size=150)
    coefficients = rng.normal(size=dense.shape[1])
    symmetric = np.cov(rng.normal(size=(dense.shape[1], 9)))
    reduced = orthogonalised.reduced()
    for found, expected in [
        (rows.linear(coefficients), dense @ coefficients),
        (matrix.times(coefficients), dense @ coefficients),
        (matrix.sums(values), values @ dense),
        (matrix.products(values), dense.T * values @ dense),
        (matrix.quadratic_forms(symmetric), np.diag(dense @ symmetric @ dense.T)),
        (reduced.T @ reduced, dense.T * weights @ dense),
    ]:
        assert_allclose(found, expected, atol=1e-12 * np.abs(expected).max())


def exact_residual_sum(columns, response):
    """Gram-Schmidt on fractions."""
    done = []
    for column in [*columns, response]:
        column = np.array([Fraction(value) for value in column])
        for earlier in done:
            column = column - earlier * (earlier @ column) / (earlier @ earlier)
        done.append(column)
    return float(done[-1] @ done[-1])


@pytest.mark.parametrize(
    "terms", ["kcluster(x) * far", "kcluster(x) + w + I(w**2) + I(w**3) + far"]
)
def test_ill_conditioned_designs_keep_their_digits(data, terms):
    data = data.iloc[:60].assign(far=lambda own: 1e8 + own.z, w=lambda own: 2000 + own.w)
    rows = laid_out(terms, data)
    summary = Factorization.of(rows)
    assert summary.span.rank == len(rows.columns)
    found = np.square(summary.span.residuals(summary.response)).sum()
    assert found == pytest.approx(exact_residual_sum(rows.columns, data.y), rel=1e-6)


def test_a_column_that_is_constant_within_cells_is_redundant():
    """Adding up a million equal numbers loses five digits of their mean."""
    x = np.arange(1_000_000) % 2
    data = pd.DataFrame({"x": x, "z": 0.1 + 0.2 * x, "y": np.cos(np.arange(len(x)))})
    design = read_design(smf.ols("y ~ kcluster(x, k=2) + z", data.iloc[:9]))
    rows = FactorRows(Observations.plain(data.y.to_numpy()), design.evaluate(data))
    summary = Factorization.of(rows.laid_out(design.blocks))
    assert np.linalg.svd(summary.columns, compute_uv=False)[-1] < 1e-11
    assert summary.independent() == [0, 1]


FAMILIES = [
    ("yes", sm.families.Binomial(), None),
    ("yes", sm.families.Binomial(), "offset"),
    ("yes", sm.families.Binomial(sm.families.links.CLogLog()), None),
    ("visits", sm.families.Poisson(), "exposure"),
    ("wt", sm.families.Gamma(sm.families.links.Log()), "var_weights"),
]


@pytest.mark.parametrize(("response", "family", "keyword"), FAMILIES)
@pytest.mark.parametrize("covariates", ["g", "g + z"])
def test_folds_equal_statsmodels_fits(data, response, family, keyword, covariates):
    formula = f"{response} ~ kcluster(x) + {covariates}"

    def model(rows):
        return smf.glm(
            formula, rows, family=family, **({keyword: rows.site + 1.0} if keyword else {})
        )

    data["site"] /= 10
    folds = list(KFold(3).split(data))
    total = 0.0
    for train, test in folds:
        held = data.iloc[test]
        known = {keyword: held.site + 1.0} if keyword in ("offset", "exposure") else {}
        means = model(data.iloc[train]).fit(tol=1e-13).predict(held, **known)
        weights = held.site + 1.0 if keyword == "var_weights" else 1.0
        total += family.deviance(held[response], means, var_weights=weights)
    weight = (data.site + 1).sum() if keyword == "var_weights" else 150
    table = cf.compare(model(data).fit(), cv=folds).table
    assert table.loc["cluster", "cv_deviance"] == pytest.approx(total / weight, rel=1e-6)


@pytest.mark.parametrize("link", [sm.families.links.Logit(), sm.families.links.CLogLog()])
@pytest.mark.parametrize("start", [-16.0, -9.0, -6.0, 3.0, 6.0, 9.0])
def test_a_start_that_overshoots_gives_the_same_fit(link, start):
    """A cluster with few events in one fold may have many in the next."""
    columns = np.repeat(np.eye(2), 50, axis=1)
    rows = DesignRows(Observations.plain(np.tile([0.0, 1.0], 50)), columns)
    estimator = GeneralizedLinear(sm.families.Binomial(link), is_binary=True)
    solution = estimator.solve(InMemory.of(rows), Factorization.of(rows), np.array([0, start]))
    assert solution.has_converged
    assert_allclose(estimator.predict(solution, rows), 0.5, rtol=1e-6)


@pytest.mark.parametrize("family", [sm.families.Poisson(), sm.families.Binomial()])
def test_how_far_a_cluster_without_events_diverges_does_not_depend_on_the_start(family):
    """That decides the loss of an event that is held out from it."""
    columns = np.repeat(np.eye(2), 50, axis=1)
    rows = DesignRows(Observations.plain(np.tile([0.0, 1.0], 50) * columns[0]), columns)
    estimator = GeneralizedLinear(family, is_binary=False)
    arguments = InMemory.of(rows), Factorization.of(rows)
    warm = estimator.solve(*arguments, np.array([0.0, -3.3]))
    assert_allclose(warm.coefficients, estimator.solve(*arguments).coefficients, atol=1e-6)


def test_the_tests_equal_those_on_dense_columns(data, monkeypatch):
    fit = smf.poisson("visits ~ kcluster(x) * z + g", data).fit(disp=False)
    by_cells = cf.compare(fit, cv=None).tests
    monkeypatch.setattr(laid_out_rows, "_SMALL_DESIGN", np.inf)
    assert_allclose(by_cells.p_value, cf.compare(fit, cv=None).tests.p_value)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(4))
def test_no_fold_depends_on_the_one_before(seed):
    """Rare levels are separated in some folds, whose coefficients are then a terrible start."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=600), "g": rng.geometric(0.15, 600).clip(max=22)})
    data["yes"] = 1.0 * (rng.logistic(size=600) < np.sin(2 * data.x))
    fit = smf.glm("yes ~ kcluster(x, k=4) + C(g)", data, family=sm.families.Binomial()).fit()
    folds = list(KFold(6).split(data))
    forwards, backwards = (cf.compare(fit, cv=own) for own in (folds, folds[::-1]))
    assert_allclose(forwards.table.cv_log_loss, backwards.table.cv_log_loss, rtol=1e-6)
    assert "had ruled out" in " ".join(forwards.notes)


@pytest.mark.filterwarnings("ignore")
def test_an_event_that_training_ruled_out_costs_what_half_a_row_would():
    data = pd.DataFrame({"x": [0.0] * 9 + [9.0] * 10, "yes": [0] * 9 + [0, 1] * 5})
    fit = smf.glm("yes ~ kcluster(x, k=2)", data, family=sm.families.Binomial()).fit()
    result = cf.compare(fit, cv=None, test=pd.DataFrame({"x": [0, 0, 9], "yes": [0, 1, 1]}))
    expected = -(0 + np.log(0.5 / 20) + np.log(0.5)) / 3
    assert result.table.loc["cluster", "test_log_loss"] == pytest.approx(expected)
