import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from patsy import EvalEnvironment
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.stats.oneway import anova_oneway
from statsmodels.tools.numdiff import approx_fprime

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from clusterformula.inference.estimates import Estimates, equality_p_value

# On statsmodels 0.14, some classes look for names in their own module.
NAMES = {"eval_env": EvalEnvironment.capture()}


@pytest.fixture
def trial(data):
    rng = np.random.default_rng(1)
    data = data.assign(treat=rng.integers(2, size=150), dose=rng.lognormal(0, 2, 150))
    data["y"] += data.treat * data.truth * rng.normal(1, 1, 150)
    data["yes"] = (rng.random(150) < special.expit(data.z + data.treat - 0.5)).astype(float)
    data["time"] = rng.exponential(np.exp(-data.treat * data.truth / 2))
    data["died"] = (rng.random(150) < 0.8).astype(int)
    data["grade"] = pd.cut(
        data.z + data.treat + rng.logistic(size=150), [-99, 0, 1, 99], labels=False
    )
    return data.set_axis(np.arange(150)[::-1] // 2)


def by_cluster(values, trial, weights=None):
    weights = np.ones(len(trial)) if weights is None else np.asarray(weights)
    return np.bincount(trial.truth, np.asarray(values) * weights) / np.bincount(
        trial.truth, weights
    )


def test_a_plain_effect_gets_welchs_interval(trial, engine):
    effects = cf.cluster_effects(smf.ols("y ~ treat * kcluster(x)", trial).fit(), "treat")
    for cluster, rows in trial.groupby("truth"):
        welch = stats.ttest_ind(rows.y[rows.treat == 1], rows.y[rows.treat == 0], equal_var=False)
        assert_allclose(effects.loc[cluster, "p_value"], welch.pvalue)
        interval = effects.loc[cluster, ["ci_low", "ci_high"]].astype(float)
        assert_allclose(interval, welch.confidence_interval())
    assert set(effects.contrast) == {"1 - 0"}


def test_the_equality_test_is_welchs_analysis_of_variance():
    rng = np.random.default_rng(0)
    samples = [rng.normal(size / 50, size / 10, size) for size in (5, 9, 30, 12)]
    estimates = Estimates(
        values=np.array([own.mean() for own in samples]),
        covariance=np.diag([stats.sem(own) ** 2 for own in samples]),
        df=np.array([len(own) - 1 for own in samples]),
        most_df=np.inf,
        method="",
        limits=(-np.inf, np.inf),
    )
    expected = anova_oneway(samples, use_var="unequal").pvalue
    assert_allclose(equality_p_value(estimates, is_own_covariance=False), expected)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
def test_each_of_several_levels_is_tested_as_statsmodels_does(trial, engine, cov_type):
    expected = smf.ols("y ~ C(truth) / g + z", trial).fit(cov_type=cov_type)
    fit = smf.ols("y ~ kcluster(x) * g + z", trial).fit()
    effects = cf.cluster_effects(fit, "g", cov_type=cov_type)
    assert effects.index.tolist() == [(cluster, g) for cluster in range(3) for g in "bc"]
    for level in "bc":
        own = effects.xs(level, level="g")
        is_own = expected.params.index.str.contains(f"T.{level}]", regex=False)
        assert_allclose(own.effect, expected.params[is_own])
        assert_allclose(own.se, expected.bse[is_own])
        assert_allclose(own.p_value, expected.pvalues[is_own])
        restrictions = np.diff(np.eye(len(is_own))[is_own], axis=0)
        assert_allclose(own.p_equal, expected.wald_test(restrictions, scalar=True).pvalue)


def test_another_reference(trial):
    fit = smf.ols("y ~ kcluster(x) * g", trial).fit()
    effects = cf.cluster_effects(fit, "g", reference="c")
    means = trial.groupby(["truth", "g"]).y.mean().unstack()
    assert_allclose(effects.effect.unstack(), means[["a", "b"]].sub(means.c, axis=0))
    assert effects.contrast.tolist()[:2] == ["a - c", "b - c"]


@pytest.mark.parametrize(
    "terms",
    [
        "kcluster(x) * treat + z",
        "kcluster(x) * C(treat) + treat:z",
        "kcluster(x) * I(treat - treat.mean()) + I(treat * z)",
        "kcluster(x) * center(treat) + z",
    ],
)
def test_a_treatment_changes_wherever_it_enters(trial, engine, terms):
    written = terms.replace("treat.mean()", str(trial.treat.mean()))
    expected = smf.logit(f"yes ~ {written}", trial).fit(disp=False)
    change = expected.predict(trial.assign(treat=1)) - expected.predict(trial.assign(treat=0))
    effects = cf.cluster_effects(smf.logit(f"yes ~ {terms}", trial).fit(disp=False), "treat")
    assert_allclose(effects.effect, by_cluster(change, trial), rtol=1e-7)


@pytest.mark.parametrize("link", ["Logit", "Probit", "CLogLog"])
def test_slopes_and_their_errors_through_a_link(trial, link):
    family = sm.families.Binomial(getattr(sm.families.links, link)())
    fit = smf.glm("yes ~ kcluster(x) * np.log(dose) + z", trial, family=family).fit()
    exog = fit.model.exog

    def slopes(params):
        per_log = params[3] + np.append(0, params[4:6])[trial.truth]
        return by_cluster(family.link.inverse_deriv(exog @ params) * per_log / trial.dose, trial)

    gradients = approx_fprime(fit.params.to_numpy(), slopes, centered=True)
    effects = cf.cluster_effects(fit, "dose", cov_type="fit")
    assert_allclose(effects.effect, slopes(fit.params.to_numpy()), rtol=1e-5)
    errors = np.sqrt(np.diag(gradients @ fit.cov_params() @ gradients.T))
    assert_allclose(effects.se, errors, rtol=1e-4)


def test_a_slope_has_the_hc2_error(trial, engine):
    effects = cf.cluster_effects(smf.ols("y ~ kcluster(x) * x", trial).fit(), "x")
    lines = [smf.ols("y ~ x", rows).fit(cov_type="HC2") for _, rows in trial.groupby("truth")]
    assert_allclose(effects.effect, [line.params.x for line in lines], rtol=1e-8)
    assert_allclose(effects.se, [line.bse.x for line in lines], rtol=1e-8)


def test_a_spline_has_a_slope_up_to_its_ends(trial, engine):
    fit = smf.ols("I(z**3) ~ kcluster(x) * bs(z, df=3)", trial).fit()
    expected = by_cluster(3 * trial.z**2, trial)
    assert_allclose(cf.cluster_effects(fit, "z").effect, expected, rtol=1e-6)


def test_a_factor_is_named_by_its_text(trial, engine):
    expected = smf.ols("y ~ C(truth) / np.log(dose)", trial).fit().params.iloc[3:]
    fit = smf.ols("y ~ kcluster(x) * np.log(dose)", trial).fit()
    assert_allclose(cf.cluster_effects(fit, "np.log( dose )").effect, expected)


def test_rates_and_their_ratios(trial):
    model = smf.glm(
        "visits ~ kcluster(x) * treat", trial, family=sm.families.Poisson(), exposure=trial.wt
    )
    totals = trial.groupby(["truth", "treat"])[["visits", "wt"]].sum()
    rates = (totals.visits / totals.wt).unstack()
    assert_allclose(cf.cluster_effects(model.fit(), "treat").effect, rates[1] - rates[0], rtol=1e-6)
    ratios = cf.cluster_effects(model.fit(), "treat", scale="ratio", cov_type="fit")
    assert_allclose(ratios.effect, rates[1] / rates[0], rtol=1e-6)
    interaction = model.fit().wald_test(np.eye(6)[4:], scalar=True)
    assert_allclose(ratios.p_equal, interaction.pvalue, rtol=1e-4)
    assert_allclose(ratios.exposure, trial.groupby("truth").wt.sum())


@pytest.mark.parametrize("variable", ["treat", "z"])
def test_frequency_weights_are_repeats(trial, variable):
    trial = trial.reset_index(drop=True)
    counts = trial.site % 3
    formula = "yes ~ kcluster(x) * (treat + z)"
    family = sm.families.Binomial()
    weighted = smf.glm(formula, trial, family=family, freq_weights=counts).fit()
    repeated = smf.glm(formula, trial.loc[trial.index.repeat(counts)], family=family).fit()
    figures = ["n", "effect", "se", "ci_low", "p_value", "p_equal"]
    tables = [cf.cluster_effects(fit, variable)[figures] for fit in (weighted, repeated)]
    assert_allclose(*tables, rtol=1e-5)


def test_the_default_error_is_near_the_jackknifes(trial):
    """With the covariates sampled too, and rows left out by group."""
    formula = "y ~ C(truth) * treat + treat * z"
    trial["y"] += 5 * trial.treat * trial.z

    def effects(rows):
        fit = smf.ols(formula, rows).fit()
        change = fit.predict(rows.assign(treat=1)) - fit.predict(rows.assign(treat=0))
        return by_cluster(change, rows)

    left_out = np.array([effects(trial[trial.site != site]) for site in range(15)])
    fit = smf.ols(formula.replace("C(truth)", "kcluster(x)"), trial).fit(
        cov_type="cluster", cov_kwds={"groups": trial.site.to_numpy()}
    )
    assert_allclose(cf.cluster_effects(fit, "treat").se, left_out.std(axis=0) * 14**0.5, rtol=0.1)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_a_cluster_with_one_arm_has_no_effect(trial):
    trial.loc[(trial.truth == 1).to_numpy(), "treat"] = 0
    fit = smf.ols("y ~ kcluster(x) * treat", trial).fit()
    effects = cf.cluster_effects(fit, "treat")
    assert effects.loc[1, ["effect", "se", "ci_low", "p_value"]].isna().all()
    others = smf.ols("y ~ kcluster(x, k=2) * treat", trial[trial.truth != 1]).fit()
    assert_allclose(effects.p_equal, cf.cluster_effects(others, "treat").p_equal.iloc[0])


def test_without_an_interaction_there_is_no_test(trial):
    trial.loc[(trial.truth == 1).to_numpy(), "treat"] = 0
    fit = smf.ols("y ~ kcluster(x) + treat", trial).fit(cov_type="HC2")
    effects = cf.cluster_effects(fit, "treat")
    assert_allclose(effects[["effect", "se"]], [[fit.params.treat, fit.bse.treat]] * 3)
    assert (effects.ci_high - effects.effect < 2.1 * effects.se).all()
    assert effects.p_equal.isna().all()


def test_an_arm_of_one_row_shows_no_error(trial):
    trial = trial[
        (trial.truth != 1)
        | (trial.treat == 0)
        | (trial.z == trial.query("truth == 1 and treat == 1").z.max())
    ]
    for variable in ("treat", "I(treat * 2)"):
        fit = smf.ols(f"y ~ kcluster(x) * {variable} + dose", trial).fit()
        assert cf.cluster_effects(fit, variable).se.isna().tolist() == [False, True, False]


def test_an_arm_without_events_still_has_an_interval(trial):
    trial.loc[((trial.truth == 0) & (trial.treat == 1)).to_numpy(), "yes"] = 0
    fit = smf.glm("yes ~ kcluster(x) * treat", trial, family=sm.families.Binomial()).fit()
    first = cf.cluster_effects(fit, "treat").iloc[0]
    assert first.effect == pytest.approx(-trial.query("truth == 0 and treat == 0").yes.mean())
    assert -1 < first.ci_low < first.effect < first.ci_high < 0
    assert 0 < first.p_equal < 0.05


@pytest.mark.parametrize("variable", ["treat", "z"])
def test_hazard_ratios_in_each_cluster(trial, variable):
    trial = trial.reset_index(drop=True)
    columns = pd.get_dummies(trial.truth, dtype=float)
    exog = np.column_stack([columns.iloc[:, 1:], columns.mul(trial[variable], axis=0)])
    expected = sm.PHReg(trial.time, exog, status=trial.died).fit()
    fit = smf.phreg(f"time ~ kcluster(x) * {variable}", trial, status=trial.died, **NAMES).fit()
    effects = cf.cluster_effects(fit, variable, cov_type="fit")
    assert_allclose(np.log(effects.effect), expected.params[2:], rtol=1e-6)
    assert_allclose(np.log(effects[["ci_low", "ci_high"]]), expected.conf_int()[2:], rtol=1e-5)
    restrictions = np.diff(np.eye(5)[2:], axis=0)
    gaps = restrictions @ expected.params
    statistic = gaps @ np.linalg.solve(restrictions @ expected.cov_params() @ restrictions.T, gaps)
    assert_allclose(effects.p_equal, stats.chi2.sf(statistic, 2), rtol=1e-5)
    assert effects.events.tolist() == trial.groupby("truth").died.sum().tolist()
    assert (cf.cluster_effects(fit, variable).p_equal >= effects.p_equal - 1e-12).all()


@pytest.mark.parametrize("model", [sm.MNLogit, OrderedModel])
def test_each_outcome_has_an_effect(trial, model):
    fit = model.from_formula("grade ~ kcluster(x) * treat + z", trial, **NAMES).fit(
        method="newton", disp=0
    )

    def chances(rows):
        return np.asarray(fit.predict(rows)).T

    changes = chances(trial.assign(treat=1)) - chances(trial.assign(treat=0))
    slopes = (
        chances(trial.assign(z=trial.z + 1e-5)) - chances(trial.assign(z=trial.z - 1e-5))
    ) / 2e-5
    for variable, expected in {"treat": changes, "z": slopes}.items():
        effects = cf.cluster_effects(fit, variable)
        averages = np.column_stack([by_cluster(own, trial) for own in expected])
        assert_allclose(effects.effect.unstack(), averages, atol=1e-5)
        assert_allclose(effects.se, cf.cluster_effects(fit, variable, cov_type="fit").se, rtol=0.3)


@pytest.mark.parametrize(
    ("terms", "variable", "options", "message"),
    [
        ("kcluster(x) + z", "x", {}, "not in the model"),
        ("kcluster(x) + z", "zz", {}, "neither a column"),
        ("kcluster(x) + z", ["z"], {}, "by its name"),
        ("kcluster(x) * I(z > 0)", "z", {}, "jumps"),
        ("kcluster(x) * np.floor(z)", "z", {}, "jumps"),
        ("kcluster(x) * np.sqrt(site)", "site", {}, "infinitely steep"),
        ("kcluster(x) * z.rank()", "z", {}, "depends on other rows"),
        ("kcluster(x) * I(z**2) + z", "I(z**2)", {}, "stays fixed"),
        ("kcluster(x) * z", "z", {"scale": "ratio"}, "difference per unit"),
        ("kcluster(x) * z", "z", {"reference": 1}, "no reference level"),
        ("kcluster(x) * g", "g", {"reference": "d"}, "one of"),
        ("kcluster(x) + truth", "truth", {}, "cannot be estimated in any cluster"),
    ],
)
@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_refusals(trial, terms, variable, options, message):
    with pytest.raises(cf.ClusterFormulaError, match=message):
        cf.cluster_effects(smf.ols(f"y ~ {terms}", trial).fit(), variable, **options)


def test_means_by_a_column_get_the_t_interval(trial, engine):
    trial["g"] = pd.Categorical(trial.g, ["c", "a", "b"])
    means = cf.cluster_means(smf.ols("y ~ kcluster(x) * g", trial).fit(), by="g")
    assert means.index.tolist() == [(cluster, g) for cluster in range(3) for g in "cab"]
    cells = trial.groupby(["truth", "g"], observed=True).y
    expected = [stats.ttest_1samp(own, 0).confidence_interval() for _, own in cells]
    assert_allclose(means[["ci_low", "ci_high"]], expected)
    assert means.n.tolist() == cells.size().tolist()


def test_means_by_a_column_outside_the_model_keep_its_gaps(trial):
    trial["g"] = trial.g.where(trial.site > 0)
    trial = trial[(trial.truth != 0) | (trial.g != "a")]
    fit = smf.ols("y ~ kcluster(x) + z", trial).fit()
    cells = trial.assign(fitted=fit.fittedvalues.to_numpy()).groupby(["truth", "g"], dropna=False)
    means = cf.cluster_means(fit, by="g")
    assert_allclose(means[["observed", "mean"]], cells[["y", "fitted"]].mean())
    assert pd.isna(means.index[-1][1])
    with pytest.raises(cf.ClusterFormulaError, match="not in the model"):
        cf.cluster_means(fit, adjusted=True, by="g")


def test_adjusted_means_put_all_rows_at_the_level(trial, engine):
    fit = smf.logit("yes ~ kcluster(x) + g * z", trial).fit(disp=False)
    expected = [fit.predict(trial.assign(x=x, g=g)).mean() for x in (10, 20, 30) for g in "abc"]
    assert_allclose(cf.cluster_means(fit, adjusted=True, by="g")["mean"], expected)


def test_other_models_by_a_column(trial):
    trial = trial.reset_index(drop=True)
    cells = trial.groupby(["truth", "treat"])
    medians = cf.cluster_means(smf.quantreg("y ~ kcluster(x) * treat", trial).fit(), by="treat")
    assert_allclose(medians.observed, cells.y.median())
    survival = cf.cluster_means(
        smf.phreg("time ~ kcluster(x) + treat", trial, **NAMES).fit(), by="treat"
    )
    assert_allclose(survival["median"], cells.time.median())
    shares = smf.mnlogit("grade ~ kcluster(x) * treat", trial).fit(disp=False)
    expected = cells.grade.value_counts(normalize=True).sort_index()
    assert_allclose(cf.cluster_means(shares, by="treat")["mean"], expected, atol=1e-6)


def test_a_rating_table_has_its_reference(trial):
    fit = smf.ols("y ~ kcluster(x, names=['low', 'mid', 'high'])", trial).fit()
    table = cf.cluster_contrasts(fit, scale="ratio", reference="mid", include_reference=True)
    means = trial.groupby("truth").y.mean()
    assert_allclose(table.ratio, means / means[1])
    assert table.second_name.tolist() == ["low", "mid", "high"]
    assert table.n.tolist() == [50, 50, 50]
    without = cf.cluster_contrasts(fit, scale="ratio", reference=1)
    assert_allclose(table.p_value, np.insert(without.p_value, 1, np.nan))


def test_a_class_without_an_intercept_keeps_its_order_of_terms(trial, engine):
    trial = trial.reset_index(drop=True)
    tables = [
        cf.cluster_effects(smf.phreg(f"time ~ {terms}", trial, **NAMES).fit(), "treat")[
            ["effect", "se"]
        ]
        for terms in ("treat * kcluster(x) + z", "z + treat * kcluster(x)")
    ]
    assert_allclose(*tables)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_two_spellings_of_a_term_still_interact(trial):
    tables = [
        cf.cluster_effects(smf.ols(f"y ~ {terms}", trial).fit(), "treat")[["effect", "p_equal"]]
        for terms in ("treat * kcluster(x)", "C(kcluster(x)) + treat + treat:kcluster(x)")
    ]
    assert_allclose(*tables)
