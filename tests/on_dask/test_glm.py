"""Weights, groups and GLMs on Dask, against statsmodels and the reports in memory."""

import pickle
import warnings

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from statsmodels.genmod import families
from statsmodels.genmod.families import links
from statsmodels.tools.sm_exceptions import DomainWarning, SpecificationWarning

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from clusterformula.dask import glm, groups, ols
from clusterformula.dask.passes import FrameChunks
from clusterformula.inference import leverage
from clusterformula.solvers.glm import GeneralizedLinear

RIGHT = "C(kcluster(x, k=3)) + z + g"
POISSON = families.Poisson()
FIGURES = ["params", "bse", "pvalues", "scale", "llf", "aic", "nobs", "df_model", "df_resid"]
GLM_FIGURES = [*FIGURES, "deviance", "null_deviance", "pearson_chi2", "llnull", "bic_llf"]
with warnings.catch_warnings():
    warnings.simplefilter("ignore", DomainWarning)
    FAMILIES = {
        "logit": ("yes", families.Binomial()),
        "probit": ("yes", families.Binomial(links.Probit())),
        "cloglog": ("yes", families.Binomial(links.CLogLog())),
        "trials": ("count + misses", families.Binomial()),
        "boolean": ("I(yes > 0)", families.Binomial()),
        "poisson": ("count", POISSON),
        "root": ("count", families.Poisson(links.Sqrt())),
        "negative binomial": ("count", families.NegativeBinomial(alpha=0.5)),
        "gamma": ("cost", families.Gamma()),
        "gamma log": ("cost", families.Gamma(links.Log())),
        "inverse gaussian": ("cost", families.InverseGaussian(links.Log())),
        "tweedie": ("I(cost * yes)", families.Tweedie(var_power=1.5)),
        "gaussian": ("y", families.Gaussian()),
        "gaussian log": ("cost", families.Gaussian(links.Log())),
    }


@pytest.fixture(autouse=True)
def _local():
    with dask.config.set(scheduler="sync"), warnings.catch_warnings():
        warnings.simplefilter("ignore", SpecificationWarning)
        warnings.simplefilter("ignore", DomainWarning)
        yield


def policies(count=600, firms=40, seed=0):
    """Sorted by x, so that a block has only some clusters, and every firm spans the blocks."""
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": np.sort(rng.uniform(0, 10, count)), "z": rng.normal(size=count)})
    rows["g"] = rng.choice(["a", "b", "c"], count)
    rows["firm"] = rng.integers(firms, size=count) * 7
    rows["w"] = rng.uniform(0.5, 2, count)
    rows["years"] = rng.uniform(0.5, 3, count)
    rows["shift"] = rng.uniform(0, 0.1, count)
    rows["repeats"] = rng.integers(1, 4, count)
    signal = 0.15 * np.sin(rows.x) + 0.1 * rows.z + 0.2 * np.sin(rows.firm)
    rows["y"] = signal + rng.normal(size=count)
    rows["count"] = rng.poisson(rows.years * np.exp(signal))
    rows["misses"] = rng.integers(1, 5, count)
    rows["yes"] = (rng.random(count) < 0.4 + signal / 3).astype(int)
    rows["cost"] = rng.gamma(5, np.exp(signal) / 5)
    return rows


@pytest.fixture
def rows():
    return policies()


def spread(rows):
    return dd.from_pandas(rows, 3)


def pair(rows, formula, family=None, cov_type="nonrobust", groups=None, **named):
    """The fit on Dask, and statsmodels'."""
    given = {keyword: rows[name] for keyword, name in named.items()}
    options = {"cov_type": cov_type}
    if groups:
        options["cov_kwds"] = {"groups": np.asarray(rows[groups])}
    if family is None:
        fit = ols(formula, spread(rows), cov_type, groups=groups, **named)
        return fit, (smf.wls if named else smf.ols)(formula, rows, **given).fit(**options)
    if "weights" in given:
        given["var_weights"] = given.pop("weights")
    fit = glm(formula, spread(rows), family, cov_type=cov_type, groups=groups, **named)
    family = pickle.loads(pickle.dumps(family))
    return fit, smf.glm(formula, rows, family=family, **given).fit(tol=1e-13, **options)


def assert_same(fit, expected, names):
    assert list(fit.params.index) == list(expected.params.index)
    for name in names:
        own = getattr(fit, name)
        assert_allclose(own, getattr(expected, name), rtol=2e-5, atol=2e-6, err_msg=name)
    assert_allclose(fit.conf_int(), expected.conf_int(), rtol=2e-5, atol=2e-6)


def assert_same_means(fit, expected, **options):
    for adjusted in (False, True):
        for report in (cf.cluster_means, cf.cluster_contrasts):
            tables = [report(own, adjusted=adjusted, **options) for own in (fit, expected)]
            assert_frame_equal(*tables, rtol=1e-4, atol=1e-6)


def assert_same_comparison(found, expected):
    for name in ("table", "tests", "differences"):
        assert_frame_equal(getattr(found, name), getattr(expected, name), rtol=1e-4, atol=1e-7)
    assert (found.verdict, found.notes) == (expected.verdict, expected.notes)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("cov_type", ["nonrobust", "cluster"])
def test_each_family_equals_statsmodels(rows, name, cov_type):
    response, family = FAMILIES[name]
    groups = "firm" if cov_type == "cluster" else None
    fit, expected = pair(
        rows, f"{response} ~ {RIGHT}", family, cov_type, groups, weights="w", offset="shift"
    )
    assert_same(fit, expected, GLM_FIGURES)
    assert_allclose(fit.predict(rows, offset="shift"), expected.fittedvalues, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "HC3"])
def test_frequencies_and_exposure(rows, cov_type):
    named = {"freq_weights": "repeats", "weights": "w", "exposure": "years", "offset": "shift"}
    fit, expected = pair(rows, f"count ~ {RIGHT}", POISSON, cov_type, **named)
    assert_same(fit, expected, GLM_FIGURES)
    assert_same_means(fit, expected)
    assert fit.cox_snell == pytest.approx(expected.pseudo_rsquared())


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "HC3", "cluster"])
def test_weighted_least_squares(rows, cov_type):
    groups = "firm" if cov_type == "cluster" else None
    fit, expected = pair(rows, f"y ~ {RIGHT}", None, cov_type, groups, weights="w")
    assert_same(fit, expected, [*FIGURES, "rsquared", "rsquared_adj", "bic", "ssr"])
    assert_same_means(fit, expected)


@pytest.mark.parametrize("cov_type", [None, "fit", "HC0", "nonrobust"])
@pytest.mark.parametrize("name", ["poisson", "boolean"])
def test_grouped_means(rows, name, cov_type):
    response, family = FAMILIES[name]
    named = {"exposure": "years"} if name == "poisson" else {}
    fits = pair(rows, f"{response} ~ kcluster(x) * z + g", family, "cluster", "firm", **named)
    assert_same_means(*fits, cov_type=cov_type)


@pytest.mark.parametrize("cov_type", [None, "fit"])
@pytest.mark.parametrize("variable", ["g", "yes", "z", "repeats"])
def test_means_by_a_factor_and_its_effects(rows, variable, cov_type):
    formula = f"count ~ kcluster(x) * {variable} + w"
    fits = pair(rows, formula, POISSON, "cluster", "firm", exposure="years")
    effects = [cf.cluster_effects(fit, variable, cov_type=cov_type) for fit in fits]
    assert_frame_equal(*effects, rtol=1e-4)
    for adjusted in (False, True) if variable != "z" else ():
        means = [cf.cluster_means(fit, adjusted, by=variable, cov_type=cov_type) for fit in fits]
        assert_frame_equal(*means, rtol=1e-4)


def test_the_slope_of_a_skewed_column_under_a_logit(rows):
    rng = np.random.default_rng(0)
    rows["amount"] = rng.lognormal(0, 4, len(rows))
    rows["yes"] = (rng.logistic(size=len(rows)) < rows.amount - 1).astype(int)
    fits = pair(rows, "yes ~ kcluster(x, k=2) + amount", families.Binomial())
    chances = fits[1].fittedvalues
    slopes = chances * (1 - chances) * fits[1].params["amount"]
    expected = slopes.groupby(cf.assign(fits[1], rows)["cluster"]).mean()
    for fit in fits:
        effects = cf.cluster_effects(fit, "amount")
        assert_allclose(effects.effect, expected, rtol=1e-4)
        assert (effects.se > 0).all()
        assert (cf.cluster_means(fit).se > 0).all()
        assert (cf.cluster_means(fit, adjusted=True).se > 0).all()


def test_only_a_plain_factor_can_be_changed(rows):
    fit = ols("y ~ kcluster(x) + z + I(z**2) + np.log(w) + C(g)", spread(rows))
    expected = smf.ols(fit.formula, rows).fit()
    for name in ("g", "np.log(w)"):
        assert_frame_equal(cf.cluster_effects(fit, name), cf.cluster_effects(expected, name))
    refusals = {"z": "cannot change within", "w": "must be a factor", "np.log(w)": "over 100"}
    for name, message in refusals.items():
        with pytest.raises(cf.ClusterFormulaError, match=message):
            cf.cluster_means(fit, by=name)
    with pytest.raises(cf.ClusterFormulaError, match="by g needs the rows"):
        cf.cluster_means(pickle.loads(pickle.dumps(fit)), by="g")


def test_the_sample_saves_passes_and_changes_no_figure(monkeypatch):
    rows = policies(20_000)
    rows["count"] *= np.random.default_rng(0).random(len(rows)) < 0.02
    rows.loc[:7, ["g", "count"]] = "rare", 0
    rows.loc[3, "count"] = 1
    passes = []
    reduce = FrameChunks.reduce
    monkeypatch.setattr(FrameChunks, "reduce", lambda *given: passes.append(1) or reduce(*given))
    monkeypatch.setattr("clusterformula.solvers.glm._SAMPLE_ROWS", 4000)
    assert_same(*pair(rows, f"count ~ {RIGHT}", POISSON, exposure="years"), GLM_FIGURES)
    with_sample = len(passes)
    monkeypatch.setattr("clusterformula.dask.model.SampledStart", GeneralizedLinear)
    glm(f"count ~ {RIGHT}", spread(rows), POISSON, exposure="years")
    assert with_sample < len(passes) - with_sample


def test_predictions_line_up_with_parquet_files(rows, tmp_path):
    """Dask merges the files of a narrow selection of columns, and not those of a wide one."""
    fit, expected = pair(rows, f"count ~ {RIGHT}", POISSON, exposure="years")
    wide = rows.assign(**{f"unused{number}": rows.years * number for number in range(30)})
    dd.from_pandas(wide, npartitions=4).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    for exposure in ("years", frame.years):
        residuals = frame["count"] - fit.predict(frame, exposure=exposure)
        assert_allclose(residuals.compute(), expected.resid_response, atol=1e-5)


def test_predictions(rows):
    fit, expected = pair(rows, f"count ~ {RIGHT}", POISSON, exposure="years")
    frame = spread(rows)
    counts = expected.predict(rows, exposure=rows.years)
    assert_allclose(fit.predict(rows), expected.predict(rows))
    assert_allclose(fit.predict(rows, exposure=rows.years), counts)
    assert_allclose(fit.predict(rows, exposure=rows.years.to_numpy()), counts)
    assert_allclose(fit.predict(frame, exposure="years").compute(), counts)
    assert_allclose(fit.predict(frame, offset=np.log(frame.years)).compute(), counts)
    linear = fit.predict(frame, exposure=2, which="linear").compute()
    assert_allclose(linear, np.log(2 * expected.predict(rows)))
    with pytest.raises(cf.ClusterFormulaError, match="index of exposure"):
        fit.predict(rows, exposure=rows.years[::-1])


@pytest.mark.parametrize("cov_type", [None, "fit", "nonrobust"])
@pytest.mark.parametrize("family", [None, POISSON, families.Gamma(links.Log())])
def test_grouped_comparison(rows, family, cov_type):
    response = "count" if family is POISSON else "cost"
    fits = pair(rows, f"{response} ~ {RIGHT}", family, "cluster", "firm", weights="w")
    options = {"test": policies(seed=1), "cv": None, "cov_type": cov_type}
    assert_same_comparison(*(cf.compare(fit, **options) for fit in fits))


def test_groups_given_to_compare_join_the_fits_own(rows):
    rows["town"] = [f"town {own}" for own in np.random.default_rng(0).integers(15, size=len(rows))]
    test = rows.rename(columns={"years": "time"})
    fits = pair(rows, f"count ~ {RIGHT}", POISSON, "cluster", "firm", exposure="years")
    options = {"groups": "town", "cv": None, "test_columns": {"exposure": "time"}}
    found = cf.compare(fits[0], test=spread(test), **options)
    assert_same_comparison(found, cf.compare(fits[1], test=test, **options))
    with pytest.raises(cf.ClusterFormulaError, match="need their exposure"):
        cf.compare(fits[0], test=test, cv=None)


def test_whole_groups_are_held_out(rows):
    frame = spread(rows)
    train, held = groups.FrameGroups.of(frame, "firm").split(FrameChunks.of(frame), 4, seed=3)
    train, held = (rows.loc[pd.concat(dask.compute(*side.chunks)).index] for side in (train, held))
    assert (len(train) + len(held), held.firm.nunique()) == (len(rows), 10)
    assert not held.firm.isin(train.firm).any()
    found = cf.compare(f"y ~ {RIGHT}", frame, groups="firm", cv=4, seed=3)
    expected = cf.compare(f"y ~ {RIGHT}", train, groups="firm", test=held, cv=None)
    assert_allclose(found.table["cv_rmse"], expected.table["test_rmse"])
    assert "10 of the 40 groups of firm" in " ".join(str(found).split())


@pytest.mark.parametrize(
    "relabel",
    [
        lambda firm: firm.map("firm {}".format),
        lambda firm: firm.map("firm {}".format).astype("category"),
        lambda firm: firm.astype("category"),
        lambda firm: firm.astype("Int64") + 2**60,
        lambda firm: firm / 2 - 9,
        lambda firm: pd.to_datetime(firm, unit="D"),
    ],
)
def test_labels_of_any_type(rows, relabel):
    expected = pair(rows, f"y ~ {RIGHT}", None, "cluster", "firm")[1]
    fit = ols(f"y ~ {RIGHT}", spread(rows.assign(firm=relabel(rows.firm))), groups="firm")
    assert_allclose(fit.bse, expected.bse)
    assert_frame_equal(cf.cluster_means(fit, True), cf.cluster_means(expected, True))


def test_many_groups_are_summed_some_at_a_time(monkeypatch):
    rows = policies(3000, firms=900)
    rows.loc[::10, "firm"] = 1
    monkeypatch.setattr(groups, "_MOST_SUMS", 2000)
    fit, expected = pair(rows, f"y ~ {RIGHT}", None, "cluster", "firm")
    assert len(fit.live.rows.in_whole_groups(6)) == 3
    assert_allclose(fit.bse, expected.bse)
    assert_same_means(fit, expected)
    statistics = [cf.compare(own, cv=None).tests["statistic"] for own in (fit, expected)]
    assert_allclose(*statistics)


def test_the_slightest_of_very_many_groups_need_no_shift(monkeypatch):
    rows = policies(20_000, firms=8000)
    fit = smf.ols(f"y ~ {RIGHT}", rows).fit(cov_type="cluster", cov_kwds={"groups": rows.firm})
    exact = cf.cluster_means(fit, adjusted=True)["se"]
    monkeypatch.setattr(leverage, "_MOST_SHIFTS", 20_000)
    shortened = cf.cluster_means(fit, adjusted=True)["se"]
    assert 0 < np.abs(shortened / exact - 1).max() < 1e-4


def test_too_many_groups_are_refused(rows, monkeypatch):
    monkeypatch.setattr(groups, "MOST_GROUPS", 39)
    with pytest.raises(cf.ClusterFormulaError, match="'firm' has more than 39 groups"):
        ols(f"y ~ {RIGHT}", spread(rows), groups="firm")


def test_rows_without_weight_are_dropped(rows):
    part = cf.kmeans(rows[["x"]])  # noqa: F841
    rows.loc[::7, "w"] = 0
    rows.loc[3::50, "w"] = np.nan
    rows["firm"] = rows.firm.where(rows.w > 0)
    formula = "y ~ kcluster(x, partition=part) + z"
    fit = ols(formula, spread(rows), weights="w", groups="firm")
    kept = rows[rows.w > 0]
    expected = smf.wls(formula, kept, weights=kept.w).fit(
        cov_type="cluster", cov_kwds={"groups": kept.firm}
    )
    assert_same(fit, expected, FIGURES)
    assert fit.dropped_row_count == rows.w.isna().sum()


@pytest.mark.parametrize("cov_type", ["nonrobust", "cluster"])
@pytest.mark.parametrize("empty", [0, 2])
def test_a_cluster_without_events(rows, cov_type, empty):
    rows["count"] *= np.asarray(cf.kmeans(rows[["x"]]).assign(rows)) != empty
    groups = "firm" if cov_type == "cluster" else None
    fit, expected = pair(rows, f"count ~ {RIGHT}", POISSON, cov_type, groups, exposure="years")
    assert_allclose(fit.params["z"], expected.params["z"], rtol=1e-6)
    assert_frame_equal(cf.cluster_means(fit), cf.cluster_means(expected), rtol=1e-4)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_collinear_columns_get_the_shortest_solution(rows):
    fit, expected = pair(rows, f"count ~ {RIGHT} + I(2 * z)", POISSON)
    assert_same(fit, expected, GLM_FIGURES)


def test_a_saved_result_uses_its_own_covariance(rows):
    rows.loc[np.asarray(cf.kmeans(rows[["x"]]).assign(rows)) == 1, "firm"] = 1
    fit, expected = pair(rows, f"count ~ {RIGHT}", POISSON, "cluster", "firm", exposure="years")
    saved = pickle.dumps(fit)
    assert len(saved) < 12_000
    loaded = pickle.loads(saved)
    for adjusted in (False, True):
        means = cf.cluster_means(loaded, adjusted)
        assert_frame_equal(means, cf.cluster_means(expected, adjusted, cov_type="fit"), rtol=1e-4)
        assert means["se"].isna().tolist() == [False, True, False]
    assert_allclose(loaded.predict(rows, exposure="years"), expected.fittedvalues)
    assert str(cf.summary(loaded)) == str(cf.summary(fit))
    assert f"{expected.deviance:#.5g}" in str(loaded.summary())
    tests = cf.compare(loaded, spread(rows), cv=None).tests
    assert_frame_equal(tests, cf.compare(expected, cv=None).tests, rtol=1e-4)


@pytest.mark.parametrize(
    ("response", "options", "message"),
    [
        ("count", {"weights": "z"}, "weights='z' has negative"),
        ("count", {"weights": "g"}, "weights='g' is not numeric"),
        ("count", {"weights": "nope"}, "weights='nope' is not a column"),
        ("count", {"weights": np.ones(600)}, "weights must name a column"),
        ("count", {"freq_weights": "w"}, "fractions"),
        ("count", {"exposure": "yes"}, "exposure='yes' is 0"),
        ("count", {"offset": "endless"}, "offset='endless' has infinite"),
        ("count", {"groups": "gappy"}, "groups='gappy' has missing"),
        ("count", {"groups": "one"}, "in one group"),
        ("count", {"groups": ["firm", "g"]}, "groups must name a column"),
        ("count", {"cov_type": "cluster"}, "need a column of labels"),
        ("count", {"cov_type": "HAC"}, "cov_type must be"),
        ("count", {"family": families.Poisson}, "must be an instance"),
        ("yes", {"family": families.Binomial(), "exposure": "years"}, "needs a log link"),
        ("count", {"family": families.Binomial()}, "count has values outside 0 to 1"),
        ("y", {}, "y has values outside 0"),
        ("g", {"family": families.Binomial()}, "g is text, boolean or categorical, with 3"),
        ("count + misses", {}, "one numeric response"),
    ],
)
def test_refusals(rows, response, options, message):
    rows = rows.assign(endless=np.inf, gappy=rows.firm.mask(rows.index == 9), one=1)
    with pytest.raises(cf.ClusterFormulaError, match=message):
        glm(f"{response} ~ kcluster(x) + z", spread(rows), **{"family": POISSON, **options})


def test_a_separated_response_is_refused(rows):
    rows["yes"] = (rows.g == "a").astype(int)
    with pytest.raises(cf.ClusterFormulaError, match="separate the response"):
        glm("yes ~ g", dd.from_pandas(rows, 1), families.Binomial())


@pytest.mark.slow
def test_a_fit_that_does_not_converge_is_refused(rows):
    """The best line has negative means."""
    rows["count"] = np.random.default_rng(0).poisson(np.exp(2 * rows.z - 1))
    with pytest.raises(cf.ClusterFormulaError, match="did not converge"):
        glm("count ~ z", dd.from_pandas(rows, 1), families.Poisson(links.Identity()))


def test_no_events_at_all(rows):
    fit = glm("count ~ kcluster(x)", spread(rows.assign(count=0)), POISSON, exposure="years")
    means = cf.cluster_means(fit)
    assert_allclose(means["ci_high"], -np.log(0.025) / means["exposure"])
