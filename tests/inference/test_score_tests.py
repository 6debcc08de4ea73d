"""The default nested tests, against the same procedures done by brute force."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import linalg, signal
from sklearn.model_selection import KFold

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from clusterformula.inference.serial import Autoregression

HAC = {"cov_type": "HAC", "cov_kwds": {"maxlags": 4}}


def linear_test(fit, **options):
    return cf.compare(fit, cv=None, **options).tests.set_index("restricted").loc["linear"]


def bases(data, root_weights=1.0):
    """Orthonormal: of the line, and of what the true clusters add to it."""
    columns = np.column_stack([np.ones(len(data)), data.x, data.truth == 1, data.truth == 2])
    basis = np.linalg.qr((columns.T * root_weights).T)[0]
    return basis[:, :2], basis[:, 2:]


def statistic(total, scores):
    variance = scores.T @ scores
    shrunk = (variance + np.trace(variance) / 2 * np.eye(2)) / 2
    return np.einsum("...i,ij,...j->...", total, np.linalg.inv(shrunk), total)


@pytest.mark.parametrize("family", [sm.families.Gaussian(), sm.families.Poisson()])
def test_equals_flipping_the_signs_of_the_scores(data, family):
    rng = np.random.default_rng(1)
    data["n"] = rng.poisson(
        np.exp(1 + data.x / 20 + 0.3 * (data.truth == 1)) * rng.gamma(2, 0.5, 150)
    )
    line = smf.glm("n ~ x", data, family=family, var_weights=data.wt).fit()
    restricted, added = bases(data, np.sqrt(data.wt * family.weights(line.mu)).to_numpy())
    residuals = line.resid_pearson.to_numpy()
    scores = added * (residuals / np.sqrt(1 - np.square(restricted).sum(axis=1)))[:, None]
    observed = statistic(residuals @ added, scores)
    flipped = statistic(rng.choice([-1, 1], (40_000, 150)) @ scores, scores)
    row = linear_test(smf.glm("n ~ kcluster(x)", data, family=family, var_weights=data.wt).fit())
    assert row.statistic == pytest.approx(observed, rel=1e-5)
    assert 0.005 < row.p_value < 0.5
    assert row.p_value == pytest.approx(np.mean(flipped >= observed), rel=0.1)


def test_a_frequency_table_is_tested_like_its_rows(data):
    data["x"] = data.x.round()
    table = data.groupby(["x", "yes"]).size().rename("f").reset_index()
    family = sm.families.Binomial()
    counted = linear_test(
        smf.glm("yes ~ kcluster(x)", table, family=family, freq_weights=table.f).fit()
    )
    plain = linear_test(smf.glm("yes ~ kcluster(x)", data, family=family).fit())
    assert_allclose([counted.statistic, counted.p_value], [plain.statistic, plain.p_value])


def test_equals_a_wild_bootstrap_that_refits(data):
    rng = np.random.default_rng(0)
    data["site"] = data.truth * 5 + data.site % 5
    data["y"] = rng.normal(size=15)[data.site] + data.z + 0.8 * (data.truth == 1)
    restricted, added = bases(data)
    annihilator = np.eye(150) - restricted @ restricted.T
    members = np.eye(15)[data.site]

    def of(response):
        scores = members.T @ (added * (annihilator @ response)[:, None])
        return statistic(scores.sum(axis=0), scores)

    inverse_root = np.linalg.inv(linalg.sqrtm(annihilator * (members @ members.T)))
    errors = inverse_root @ annihilator @ data.y
    drawn = [of(errors * signs[data.site]) for signs in rng.choice([-1, 1], (4000, 15))]
    model = smf.ols("y ~ kcluster(x)", data)
    row = linear_test(model.fit(), groups="site")
    assert row.statistic == pytest.approx(of(data.y))
    assert row.p_value == pytest.approx(np.mean(drawn >= of(data.y)), abs=0.025)
    assert row.equals(linear_test(model.fit(cov_type="cluster", cov_kwds={"groups": data.site})))
    assert row.test == "wild cluster bootstrap"


def test_very_many_groups_are_tested_like_their_means():
    rng = np.random.default_rng(0)
    units = pd.DataFrame({"x": rng.normal(size=9000), "y": rng.normal(size=9000)})
    panel = units.loc[units.index.repeat(2)].reset_index(names="unit")
    grouped = linear_test(smf.ols("y ~ kcluster(x, k=7)", panel).fit(), groups="unit")
    assert grouped.test == "cluster-robust score"
    assert grouped.p_value == pytest.approx(
        linear_test(smf.ols("y ~ kcluster(x, k=7)", units).fit()).p_value, rel=1e-3
    )


def series(seed, rows=200, correlation=0.7):
    errors = signal.lfilter(
        [1], [1, -correlation], np.random.default_rng(seed).normal(size=rows + 50)
    )
    return pd.DataFrame({"t": np.arange(rows), "y": errors[50:]})


def test_the_autocorrelation_is_freed_of_the_bias_that_fitting_leaves():
    basis = np.kron(np.eye(5), np.ones(20)) / np.sqrt(20)
    errors = np.array([series(seed, 100).y for seed in range(40)])
    residuals = errors - errors @ basis.T @ basis
    assert np.sum(residuals[:, 1:] * residuals[:, :-1]) / np.sum(residuals**2) < 0.62
    found = [Autoregression.of(own, basis).coefficients.sum() for own in residuals]
    assert np.median(found) == pytest.approx(0.7, abs=0.05)


def test_whitening_leaves_independent_errors():
    process = Autoregression(np.array([0.5, 0.3]))
    covariance = linalg.toeplitz(sm.tsa.ArmaProcess([1, -0.5, -0.3]).acovf(6))
    whitener = process.whitened(np.eye(6)).T
    assert_allclose(whitener @ covariance @ whitener.T, np.eye(6), atol=1e-9)


def test_a_time_series_is_not_taken_for_steps():
    fits = [smf.ols("y ~ kcluster(t, k=5)", series(seed)).fit(**HAC) for seed in range(20)]
    assert sum(linear_test(fit).p_value < 0.05 for fit in fits) <= 2
    assert sum(linear_test(fit, cov_type="nonrobust").p_value < 0.05 for fit in fits) >= 10


def test_a_time_series_is_held_out_in_stretches():
    fit = smf.ols("y ~ kcluster(t, k=5)", series(0)).fit(**HAC)
    assert_allclose(cf.compare(fit).table.cv_rmse, cf.compare(fit, cv=KFold(10)).table.cv_rmse)


def test_correlated_neighbours_are_noted_unless_allowed_for():
    def is_noted(data, fit_options=None, **options):
        fit = smf.ols("y ~ kcluster(t)", data).fit(**(fit_options or {}))
        return any("Adjacent rows" in note for note in cf.compare(fit, cv=None, **options).notes)

    data = series(0)
    assert is_noted(data)
    assert not is_noted(data, HAC)
    assert not is_noted(data.sample(frac=1, random_state=0))
    assert not is_noted(data.sort_values("y"))
    assert is_noted(data.assign(y=np.exp(data.t / 30)))
    panel = data.assign(unit=data.t // 10, y=np.repeat(series(1, 20, 0).y.to_numpy(), 10))
    assert is_noted(panel)
    assert not is_noted(panel, groups="unit")


def test_the_report_shows_differences_in_the_units_of_the_error(data):
    result = cf.compare("y ~ kcluster(x)", data)
    lines = str(result).partition("Held-out error")[2].splitlines()
    linear, cluster = (list(map(float, line.split()[1:])) for line in lines[3:5])
    assert cluster[1] == pytest.approx(cluster[0] - linear[0], abs=2e-4)
    squares = result.table["cv_mse"]
    assert result.differences.estimate["cluster"] == pytest.approx(
        squares["cluster"] - squares["linear"]
    )


def test_select_k_takes_a_gain_that_is_over_one_error_but_not_clear(data):
    data["y"] = data.z + 0.6 * (data.truth == 1)
    chosen = cf.select_k("y ~ kcluster(x)", data, k=[1, 3])
    assert chosen.table["ci_low"][1] < 0
    assert chosen.k == 3
