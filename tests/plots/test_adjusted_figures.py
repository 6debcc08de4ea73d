"""Steps, line, points and survival curves stand on one footing."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from patsy import EvalEnvironment
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from clusterformula.inference.estimands import means_estimand
from clusterformula.inference.survival import Standardisation
from clusterformula.models.base import read_model

pytestmark = pytest.mark.filterwarnings("ignore:EvalEnvironment is deprecated")
EVAL_ENV = EvalEnvironment.capture()
TERM = "kcluster(x, breaks=[1, 2])"


@pytest.fixture
def rows():
    """Most of what x seems to do is done by z."""
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"x": rng.uniform(0, 3, 600), "sex": rng.choice(["f", "m"], 600)})
    frame["band"] = frame.x.astype(int)
    frame["z"] = frame.x + rng.normal(size=600)
    frame["w"] = rng.uniform(0.5, 3, 600)
    frame["site"] = (frame.z + rng.normal(size=600)).rank().astype(int) // 31
    signal = 0.2 * frame.band + 0.5 * frame.z + 0.3 * (frame.sex == "m") - 1
    frame["y"] = signal + rng.normal(size=600)
    frame["yes"] = (rng.logistic(size=600) < signal).astype(int)
    frame["claims"] = rng.poisson(np.exp(signal - 1) * frame.w)
    frame["time"] = rng.exponential(np.exp(-signal))
    frame["died"] = (rng.random(600) < 0.7).astype(int)
    return frame


MODELS = {
    "ols": lambda right, rows: smf.ols(f"y ~ {right} + z", rows).fit(),
    "interaction": lambda right, rows: smf.ols(f"y ~ {right} * (z + sex)", rows).fit(),
    "weights": lambda right, rows: smf.wls(f"y ~ {right} + z", rows, weights=rows.w).fit(),
    "logit": lambda right, rows: smf.logit(f"yes ~ {right} * sex + z", rows).fit(disp=False),
    "offset": lambda right, rows: smf.glm(
        f"yes ~ {right}", rows, family=sm.families.Binomial(), offset=rows.z / 2
    ).fit(),
    "exposure": lambda right, rows: smf.glm(
        f"claims ~ {right} + z", rows, family=sm.families.Poisson(), exposure=rows.w
    ).fit(),
    "quantile": lambda right, rows: smf.quantreg(f"y ~ {right} + z", rows).fit(q=0.75),
    "mixed": lambda right, rows: smf.mixedlm(
        f"y ~ {right} + sex", rows, groups="site", eval_env=EVAL_ENV
    ).fit(reml=False),
}


def steps(ax):
    return [own.get_ydata()[0] for own in ax.lines if own.get_solid_capstyle() == "butt"]


def straight_line(ax):
    return next(own for own in ax.lines if own.get_label().startswith("straight")).get_data()


def standardised(name, fit, rows):
    """statsmodels' own predictions, averaged."""
    if name == "exposure":
        return fit.predict(rows, exposure=rows.w).sum() / rows.w.sum()
    options = {"offset": rows.z / 2} if name == "offset" else {}
    return np.average(fit.predict(rows, **options), weights=rows.w if name == "weights" else None)


@pytest.mark.parametrize("name", MODELS)
def test_steps_and_line_are_standardised_alike(rows, name):
    fit = MODELS[name](TERM, rows)
    ax = cf.plot_fit(fit)
    assert "\nadjusted for " in ax.get_ylabel()
    expected = [standardised(name, fit, rows.assign(x=x)) for x in (0.5, 1.5, 2.5)]
    assert_allclose(steps(ax), expected)
    linear = MODELS[name]("x", rows)
    places, heights = straight_line(ax)
    expected = [standardised(name, linear, rows.assign(x=x)) for x in places[::50]]
    assert_allclose(heights[::50], expected, rtol=1e-4, atol=2e-3 * (name in ("quantile", "mixed")))


@pytest.mark.parametrize("name", MODELS)
def test_the_points_centre_on_their_steps(rows, name):
    ax = cf.plot_fit(MODELS[name](TERM, rows))
    assert ax.get_legend().get_texts()[0].get_text().startswith("partial residuals")
    x, y = np.asarray(ax.collections[0].get_offsets()).T
    areas = ax.collections[0].get_sizes()
    for band, step in enumerate(steps(ax)):
        own = x.astype(int) == band
        if name == "quantile":
            assert np.mean(y[own] < step) == pytest.approx(0.75, abs=0.015)
        else:
            # A bin's area is its exposure, while its rate is against the claims expected.
            tolerance = 0.03 if name == "exposure" else 1e-5
            assert np.average(y[own], weights=areas[own]) == pytest.approx(step, abs=tolerance)


def test_unadjusted_everything_is_raw(rows):
    ax = cf.plot_fit(MODELS["ols"](TERM, rows), adjusted=False)
    assert ax.get_ylabel() == "y\nunadjusted"
    assert_allclose(steps(ax), rows.groupby("band").y.mean())
    assert_allclose(ax.collections[0].get_offsets(), rows[["x", "y"]])
    places, heights = straight_line(ax)
    assert_allclose(heights, np.polyval(np.polyfit(rows.x, rows.y, 1), places))


@pytest.mark.parametrize("other", ["x", "C(band)"])
@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_where_adjusting_is_undefined_the_default_is_plain(rows, other):
    fit = smf.ols(f"y ~ {TERM} + {other}", rows).fit()
    ax = cf.plot_fit(fit)
    assert ax.get_ylabel() == "y\nunadjusted"
    assert_allclose(steps(ax), rows.groupby("band").y.mean())
    with pytest.raises(cf.ClusterFormulaError, match="adjusted=False"):
        cf.plot_fit(fit, adjusted=True)
    with pytest.raises(cf.ClusterFormulaError, match="True, False or None"):
        cf.plot_fit(fit, adjusted="z")


def test_there_is_no_line_where_a_covariate_fixes_the_column(rows):
    ax = cf.plot_fit(smf.ols(f"y ~ {TERM} + born", rows.assign(born=2000 - rows.x)).fit())
    assert ax.get_ylabel().endswith("adjusted for born")
    assert "straight line" not in ax.get_legend_handles_labels()[1]


def test_outcomes_are_adjusted_and_leave_out_the_raw_shares(rows):
    rows["grade"] = pd.qcut(rows.y, 3, labels=["low", "fair", "high"])
    model = OrderedModel.from_formula(f"grade ~ {TERM} + z", rows, eval_env=EVAL_ENV)
    fit = model.fit(method="newton", disp=False)
    ax = cf.plot_fit(fit)
    assert ax.get_ylabel().endswith("adjusted for z")
    assert "observed" not in ax.get_legend_handles_labels()[1]
    expected = [np.asarray(fit.predict(rows.assign(x=x))).mean(axis=0) for x in (0.5, 1.5, 2.5)]
    assert_allclose(steps(ax), np.ravel(expected, order="F"), atol=1e-5)


@pytest.mark.parametrize("name", ["interaction", "logit", "mixed"])
def test_by_draws_each_levels_own_steps_in_its_own_dashes(rows, name):
    fit = MODELS[name](TERM, rows)
    ax = cf.plot_fit(fit, by="sex")
    expected = cf.cluster_means(fit, adjusted=True, by="sex")["mean"].unstack()
    assert_allclose(steps(ax), np.ravel(expected, order="F"))
    entries = {own.get_label(): own for own in ax.lines}
    women, men = entries["sex = f"], entries["sex = m"]
    assert women.get_linestyle() != men.get_linestyle()
    assert women.get_marker() != men.get_marker()


def test_panels_share_a_scale_and_skip_empty_cells(rows):
    rows["town"] = np.where(rows.x < 0.5, "e", np.resize(list("abcd"), 600))
    fit = smf.ols(f"y ~ {TERM} + town + z", rows).fit()
    panels = cf.plot_fit(fit, by="town").figure.axes[:5]
    assert [ax.get_title() for ax in panels] == [f"town = {town}" for town in "abcde"]
    assert len({ax.get_ylim() for ax in panels}) == 1
    assert np.isnan(steps(panels[4])).tolist() == [False, True, True]
    for ax, (_, own) in zip(panels, rows.groupby("town"), strict=True):
        assert len(ax.collections[0].get_offsets()) == len(own)
    places, heights = straight_line(panels[0])
    linear = smf.ols("y ~ x + town + z", rows).fit()
    assert heights[0] == pytest.approx(linear.predict(rows.assign(x=places[0], town="a")).mean())


def test_by_is_refused_where_the_model_cannot_tell_the_levels_apart(rows):
    rows["region"] = np.resize(["north", None, "south"], 600)
    with pytest.raises(cf.ClusterFormulaError, match=r"'region' is not in the model.*Multiply"):
        cf.plot_fit(MODELS["ols"](TERM, rows), by="region")
    cox = smf.phreg("np.exp(z) ~ kcluster(x)", rows, eval_env=EvalEnvironment.capture()).fit()
    panels = cf.plot_fit(cox, by="region").figure.axes
    assert "region missing" in [panel.get_title() for panel in panels]


def test_by_refuses_too_many_levels(rows):
    with pytest.raises(cf.ClusterFormulaError, match="by='site' has 20 levels"):
        cf.plot_fit(MODELS["ols"](TERM, rows), by="site")


def cox(rows, **options):
    return smf.phreg(
        f"time ~ {TERM} + z", rows, status=rows.died.to_numpy(), eval_env=EVAL_ENV, **options
    ).fit()


def breslow_curve(fit, rows, band, time):
    """By brute force, within each sex."""
    effects = np.append(0, fit.params[:2])
    risks = np.exp(effects[rows.band] + fit.params[2] * rows.z.to_numpy())
    sexes = rows.sex.to_numpy()
    same = sexes[:, None] == sexes
    times = rows.time.to_numpy()
    jumps = rows.died.to_numpy() * (times <= time) / ((same & (times >= times[:, None])) @ risks)
    return np.exp(-(same @ jumps) * np.exp(effects[band] + fit.params[2] * rows.z)).mean()


def test_cox_curves_are_standardised_or_kaplan_meier(rows):
    fit = cox(rows, strata=rows.sex.to_numpy())
    ax = cf.plot_fit(fit)
    assert ax.get_ylabel().startswith("survival, adjusted for z and the strata")
    for band, curve in enumerate(ax.lines):
        times, heights = (own[10::70] for own in curve.get_data())
        assert_allclose(heights, [breslow_curve(fit, rows, band, time) for time in times])
    plain = cf.plot_fit(fit, adjusted=False)
    assert "Kaplan-Meier, unadjusted" in plain.get_ylabel()
    own = rows[rows.band == 0]
    assert_allclose(
        plain.lines[0].get_ydata()[1:-1], sm.SurvfuncRight(own.time, own.died).surv_prob
    )


@pytest.mark.slow
def test_the_limits_of_a_standardised_curve_are_the_jackknifes(rows):
    rows = rows[:200]
    fitted = read_model(cox(rows, strata=rows.sex.to_numpy()))
    model = Standardisation(fitted, means_estimand(fitted, fitted.term(None), is_adjusted=True))
    survival, low, _ = model.curves(np.array([0.8]), 0.05)[:, :, 0].T
    errors = np.log(np.log(low) / np.log(survival)) * survival * -np.log(survival)
    without_one = []
    for left_out in rows.index:
        rest = rows.drop(left_out).reset_index()
        fit = cox(rest, strata=rest.sex.to_numpy())
        without_one.append([breslow_curve(fit, rest, band, 0.8) for band in range(3)])
    jackknife = np.std(without_one, axis=0) * np.sqrt(199)
    assert_allclose(errors / stats.norm.ppf(0.975), jackknife, rtol=0.06)
