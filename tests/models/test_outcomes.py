"""mnlogit and OrderedModel, against R and against statsmodels on ready-made labels."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from clusterformula.solvers import newton
from tests.models.test_models import NAMES

TERM = "kcluster(x, k=3)"
LABELS = ["low", "middle", "high"]


def sample():
    """Without a random generator, whose stream may change, since R's figures are for these rows."""
    i = np.arange(240)
    band = i * 7 % 11 % 3
    frame = pd.DataFrame({"i": i, "band": band, "x": 10.0 * band + np.sin(i), "z": np.cos(i * i)})
    frame["shift"] = np.sin(5 * i) / 2
    error = stats.logistic.ppf((i * 0.6180339887 + 0.3) % 1)
    frame["grade"] = np.digitize((band == 1) + frame.z + error, [-0.5, 1.2])
    frame["rating"] = pd.Categorical.from_codes(frame.grade, LABELS, ordered=True)
    frame["site"] = i // 8
    return frame.set_axis(i[::-1] + 100)


DATA = sample()
FOLD = np.flatnonzero(DATA.i % 3 != 2), np.flatnonzero(DATA.i % 3 == 2)


def fitted(kind, formula, data=DATA, offset=None, **options):
    if kind == "mnlogit":
        return smf.mnlogit(formula, data).fit(disp=False, **options)
    model = OrderedModel.from_formula(formula, data, distr=kind, offset=offset, **NAMES)
    return model.fit(disp=False, **{"method": "bfgs", "gtol": 1e-7, **options})


# R 4.5.3, nnet 7.3-21's multinom and MASS 7.3-66's polr, with `band` as a factor: the AIC and the
# log loss on FOLD of linear, cluster and combined, and the adjusted probabilities of cluster 0.
R = {
    "mnlogit": (
        [502.784836, 487.835349, 491.612766],
        [1.12466749, 1.09851869, 1.09881275],
        [0.370031741, 0.396220448, 0.233747811],
    ),
    "logit": (
        [499.713817, 485.066937, 486.990424],
        [1.11981400, 1.08932872, 1.08915102],
        [0.374383549, 0.380104958, 0.245511492],
    ),
    "probit": (
        [499.246133, 484.548373, 486.454338],
        [1.12370448, 1.09081114, 1.09031895],
        [0.375202771, 0.379546444, 0.245250785],
    ),
}
BOTH = pytest.mark.parametrize("kind", ["mnlogit", "logit"])


@pytest.mark.parametrize("kind", R)
def test_equals_r(engine, kind):
    aic, log_loss, adjusted = R[kind]
    fit = fitted(kind, f"grade ~ {TERM} + z")
    result = cf.compare(fit, cv=[FOLD])
    assert_allclose(result.table.aic, aic, atol=1e-5)
    assert_allclose([own.aic for own in result.fits.values()], aic, atol=1e-5)
    assert_allclose(result.table.cv_log_loss, log_loss, atol=1e-6)
    assert_allclose(cf.cluster_means(fit, adjusted=True)["mean"][0], adjusted, atol=1e-6)


def test_an_offset_carries_over():
    fit = fitted("logit", f"rating ~ {TERM} + z", offset=DATA["shift"])
    result = cf.compare(fit, cv=None, test=DATA)
    assert_allclose(result.table.aic, [503.478248, 488.859355, 490.793268], atol=1e-5)  # polr
    assert_allclose(result.table.test_log_loss, result.table.log_loss)
    expected = pd.DataFrame(fit.model.predict(fit.params.to_numpy())).groupby(DATA.band.to_numpy())
    assert_allclose(cf.cluster_means(fit)["mean"], expected.mean().stack())


def test_any_latent_distribution():
    result = cf.compare(fitted(stats.gumbel_l, f"grade ~ {TERM} + z"), cv=None)
    assert_allclose(result.table.aic["linear"], fitted(stats.gumbel_l, "grade ~ x + z").aic)


@BOTH
def test_wald_tests_and_refitted_errors_equal_statsmodels(kind):
    options = {"cov_type": "cluster", "cov_kwds": {"groups": DATA.site.to_numpy()}}
    result = cf.compare(fitted(kind, f"grade ~ {TERM} + z", **options), cv=None, cov_type="fit")
    plain = fitted(kind, "grade ~ C(band) + z + x", **options)
    assert_allclose(result.fits["combined"].bse, plain.bse, rtol=2e-3)
    tested = np.flatnonzero(np.resize(plain.model.exog_names, plain.params.size) == "x")
    estimate = np.ravel(plain.params, order="F")[tested]
    covariance = np.asarray(plain.cov_params())[np.ix_(tested, tested)]
    expected = estimate @ np.linalg.solve(covariance, estimate)
    assert_allclose(result.tests.statistic[1], expected, rtol=5e-3)


@BOTH
def test_the_score_test_is_near_the_likelihood_ratio(kind):
    fit = fitted(kind, f"grade ~ {TERM} + z")
    default, ratio = (cf.compare(fit, cv=None, cov_type=own).tests for own in (None, "nonrobust"))
    assert set(default.test) == {"robust score"}
    assert_allclose(default.statistic, ratio.statistic, rtol=0.2)


def test_plain_multinomial_errors_are_those_of_shares():
    fit = fitted("mnlogit", f"I(2 * grade + 1) ~ {TERM}")
    means = cf.cluster_means(fit)
    assert list(means.index) == [(level, label) for level in range(3) for label in (1, 3, 5)]
    indicators = pd.get_dummies(DATA.grade, dtype=float).groupby(DATA.band)
    assert_allclose(means["mean"], indicators.mean().stack())
    assert_allclose(means["se"], indicators.sem().stack())
    binomial = np.sqrt(means["mean"] * (1 - means["mean"]) / means["n"])
    assert_allclose(cf.cluster_means(fit, cov_type="fit")["se"], binomial)


@pytest.mark.parametrize("kind", ["mnlogit", "logit", "probit"])
def test_two_outcomes_are_a_binary_model(kind):
    data = DATA.assign(high=(DATA.grade == 2).astype(int))
    options = {"cov_type": "cluster", "cov_kwds": {"groups": DATA.site.to_numpy()}}
    binary = smf.probit if kind == "probit" else smf.logit
    formula = f"high ~ {TERM} * z"
    expected = cf.cluster_means(binary(formula, data).fit(disp=False, **options), adjusted=True)
    found = cf.cluster_means(fitted(kind, formula, data, **options), adjusted=True)
    found = found.xs(1, level="outcome")
    assert_allclose(found["mean"], expected["mean"], atol=1e-6)
    assert_allclose(found["se"], expected["se"], rtol=0.05)


def test_ordered_errors_by_the_delta_method():
    fit = fitted("probit", f"rating ~ {TERM} + z")

    def averages(params):
        return pd.DataFrame(fit.model.predict(params)).groupby(DATA.band.to_numpy()).mean().stack()

    params = fit.params.to_numpy()
    steps = 1e-6 * np.eye(len(params))
    slopes = np.array([averages(params + step) - averages(params - step) for step in steps]) / 2e-6
    expected = np.sqrt(np.diag(slopes.T @ fit.cov_params().to_numpy() @ slopes))
    assert_allclose(cf.cluster_means(fit, cov_type="fit")["se"], expected, rtol=1e-5)


def test_labels_keep_their_order_and_an_unused_one_is_left_out(engine):
    data = DATA.assign(rating=DATA.rating.cat.set_categories(["low", "none", "middle", "high"]))
    with pytest.warns(Warning):  # noqa: PT030
        fit = fitted("logit", f"rating ~ {TERM} + z", data, method="nm", maxiter=5)
    means = cf.cluster_means(fit, adjusted=True)["mean"].unstack()
    assert list(means.columns) == LABELS
    assert_allclose(means.loc[0], R["logit"][2], atol=1e-6)
    contrasts = cf.cluster_contrasts(fit, adjusted=True, scale="ratio", reference=1)
    assert list(contrasts.outcome) == LABELS * 2
    assert_allclose(contrasts.ratio, (means.loc[[0, 2]] / means.loc[1]).stack())
    result = cf.compare(fit, cv=None, test=data)
    assert_allclose(result.table.test_log_loss, result.table.log_loss)
    saved = pickle.loads(pickle.dumps(result)).fits["cluster"]
    assert_allclose(saved.predict(data), result.fits["cluster"].predict(data))
    assert list(cf.cluster_means(saved)["mean"][0].index) == LABELS


def test_test_rows_are_matched_by_label(engine):
    fit = fitted("logit", f"rating ~ {TERM} + z")
    text = DATA.assign(rating=DATA.rating.astype(str))
    text.loc[text.index[:3], "rating"] = ["unheard of", None, None]
    expected = cf.compare(fit, cv=None, test=DATA.iloc[3:]).table.test_log_loss
    assert_allclose(cf.compare(fit, cv=None, test=text).table.test_log_loss, expected)


@pytest.mark.filterwarnings("ignore")  # Its own fit diverges, or overflows.
def test_an_outcome_that_a_cluster_never_has():
    data = DATA.assign(grade=DATA.grade.mask((DATA.band == 0) & (DATA.grade == 2), 1))
    fit = fitted("mnlogit", f"grade ~ {TERM}", data)
    never = cf.cluster_means(fit).loc[0, 2]
    assert never["mean"] == 0
    assert_allclose(never["ci_high"], stats.binomtest(0, int(never["n"])).proportion_ci().high)

    # The test rows do have it, and are scored at the probability of half a training row.
    result = cf.compare(fit, cv=None, test=DATA)
    shares = pd.crosstab(data.band, data.grade, normalize="index").clip(lower=0.5 / 241)
    shares = shares.div(shares.sum(axis=1), axis=0).to_numpy()
    expected = -np.log(shares[DATA.band, DATA.grade]).mean()
    assert_allclose(result.table.test_log_loss["cluster"], expected)
    assert "half a training row" in " ".join(result.notes)
    assert result.tests.p_value.notna().all()


@BOTH
def test_an_outcome_that_a_fold_never_has(kind):
    data = DATA.assign(grade=np.where(DATA.i.isin([2, 5, 8]), 1, 2 * DATA.grade))
    result = cf.compare(fitted(kind, f"grade ~ {TERM} + z", data), cv=[FOLD])
    expected = cf.compare(fitted(kind, f"grade ~ {TERM} + z"), cv=[(FOLD[0], FOLD[1][3:])])
    assert_allclose(result.table.cv_log_loss, expected.table.cv_log_loss)
    assert "3 of 80 held-out rows were left out" in " ".join(result.notes)


def test_a_fit_that_does_not_converge_is_not_scored(monkeypatch):
    monkeypatch.setattr(newton, "_MOST_STEPS", 2)
    result = cf.compare(fitted("mnlogit", f"grade ~ {TERM} + z"), cv=[FOLD])
    assert result.table.cv_log_loss.isna().all()
    assert "did not converge in 1 fold" in " ".join(result.notes)


@BOTH
def test_redundant_columns_and_large_units(kind):
    data = DATA.assign(kind=np.array(list("abcd"))[DATA.i % 4], large=1e9 + 1e6 * DATA.z)
    fit = fitted(kind, "grade ~ kcluster(kind, k=2) + z", data)
    result = cf.compare(fit, cv=None, cov_type="HC0", also={"large": "~ kind + large"})
    plain = fitted(kind, "grade ~ kind + z", data)
    assert_allclose(result.table.aic[["linear", "combined", "large"]], plain.aic)
    assert len(result.tests) == 3
    assert_allclose(result.tests.statistic, result.tests.statistic[0], rtol=1e-4)


@BOTH
def test_select_k(kind):
    selection = cf.select_k(fitted(kind, "grade ~ kcluster(x, k=2) + z"), k=[3], cv=[FOLD])
    assert_allclose([selection.linear_loss, *selection.table.cv_log_loss], R[kind][1][:2], 1e-6)
    assert_allclose(selection.fit.aic, R[kind][0][1], atol=1e-5)
    without = cf.select_k(fitted(kind, f"grade ~ {TERM}"), k=[1], cv=2).fit
    assert_allclose(without.predict(DATA.iloc[:1]).iloc[0], np.bincount(DATA.grade) / len(DATA))


@pytest.mark.parametrize("columns", ["x", "x, z"])
def test_the_plot_shows_each_outcome(columns):
    figure = pytest.importorskip("matplotlib.figure")
    fit = fitted("logit", f"rating ~ kcluster({columns}, k=3)")
    ax = cf.plot_fit(fit, figure.Figure().subplots())
    listed = [text.get_text() for text in ax.get_legend().get_texts()]
    assert [text for text in listed if text != "95% interval"] == [*LABELS, "observed"]
    drawn = np.concatenate([line.get_xydata().ravel() for line in ax.lines])
    assert np.isin(cf.cluster_means(fit)["mean"], drawn).all()
