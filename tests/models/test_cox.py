"""Cox fits, against R 4.5.3 with survival 3.8.12, statsmodels and brute force.

R's model is coxph(Surv(entry, time, status) ~ factor(band) + z + strata(site) + offset(shift)).
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from patsy import EvalEnvironment
from scipy import stats
from statsmodels.duration.hazard_regression import PHRegResults

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from clusterformula.inference.dependence import Grouped
from clusterformula.inference.survival import SurvivalCurve
from clusterformula.models.base import model_of
from clusterformula.solvers.survival import Ranges

pytestmark = pytest.mark.filterwarnings("ignore:EvalEnvironment is deprecated")
EVAL_ENV = EvalEnvironment.capture()
TERM = "kcluster(band, k=3)"
EVERYTHING = {"entry": "entry", "strata": "site", "offset": "shift"}
R = {
    "breslow": {
        "ratios": [1.788905088, 2.91791845],
        "nonrobust": [0.2008553701, 0.2164123494],
        "HC0": [0.1941857611, 0.2035459051],
        "by ward": [0.173507234, 0.1721787983],
        "training": [1186.412018, 1195.837009, 0.6462625074],
        "held out": [3.362630219, 0.6454668471],
    },
    "efron": {
        "ratios": [1.822038181, 3.04471051],
        "nonrobust": [0.2010955025, 0.2174769365],
        "HC0": [0.1995965265, 0.2113353143],
        "by ward": [0.1771120468, 0.1798082068],
        "training": [1174.246759, 1183.671749, 0.6468510889],
        "held out": [3.328416618, 0.6468200271],
    },
}
FOLD = np.arange(160), np.arange(160, 240)


@pytest.fixture
def patients():
    i = np.arange(240)
    frame = pd.DataFrame({"band": i % 3, "z": np.sin(i * 1.7), "shift": np.cos(i) / 4})
    frame["site"] = np.array(["north", "south"])[i * 7 % 11 % 2]
    frame["ward"] = i // 8
    frame["status"] = (i * 5 % 7 > 1).astype(int)
    frame["time"] = np.ceil((1 + i * 37 % 41) * np.exp(-frame.band / 3 - frame.z / 2))
    frame["entry"] = np.floor(frame.time * (i % 4) / 5) + 0.5
    return frame.set_axis(i[::-1] + 1000)


def cox(frame, right=f"{TERM} + z", **options):
    return smf.phreg(f"time ~ {right}", frame, status="status", eval_env=EVAL_ENV, **options)


@pytest.mark.parametrize("ties", R)
def test_hazard_ratios_match_r(patients, ties):
    fit = cox(patients, ties=ties, **EVERYTHING).fit()
    for cov_type in ("nonrobust", "HC0"):
        table = cf.cluster_contrasts(fit, reference=0, cov_type=cov_type)
        assert_allclose(table.hazard_ratio, R[ties]["ratios"])
        assert_allclose(table.se / table.hazard_ratio, R[ties][cov_type])
    last = cf.cluster_contrasts(fit, reference=2, scale="hazard_ratio")
    assert last.hazard_ratio[0] == pytest.approx(1 / R[ties]["ratios"][1])


@pytest.mark.parametrize("ties", R)
def test_comparison_matches_r(engine, patients, ties):
    held_out = R[ties]["held out"]
    fit = cox(patients, ties=ties, **EVERYTHING).fit()
    row = cf.compare(fit, cv=[FOLD]).table.loc["cluster"]
    assert_allclose(row[["aic", "bic", "concordance"]].astype(float), R[ties]["training"])
    assert_allclose([row.cv_deviance, row.cv_concordance], held_out)
    fit = cox(patients.iloc[FOLD[0]], ties=ties, **EVERYTHING).fit()
    row = cf.compare(fit, cv=None, test=patients.iloc[FOLD[1]]).table.loc["cluster"]
    assert_allclose([row.test_deviance, row.test_concordance], held_out)


@pytest.mark.parametrize("ties", R)
def test_refits_keep_the_groups(patients, ties):
    fit = cox(patients, "z", ties=ties, **EVERYTHING).fit(groups=patients.ward)
    result = cf.compare({"z": fit}, also={"bands": f"time ~ {TERM} + z"}, cv=3)
    assert_allclose(result.fits["bands"].bse[:2], R[ties]["by ward"])
    assert list(result.tests.test) == ["cluster-robust score"]


def test_refits_are_those_of_statsmodels(engine, patients):
    """Its rows are at risk at the very time of their entry, where R's are not."""
    patients["entry"] = patients.entry.round().clip(upper=patients.time)
    patients["z"] = patients.z.mask(patients.ward == 3)
    own = cf.compare(cox(patients, **EVERYTHING).fit(), cv=None).fits["linear"]
    expected = cox(patients, "band + z", **EVERYTHING).fit()
    assert_allclose(own.params, expected.params)
    assert_allclose(own.bse, expected.bse)
    new = {"exog": patients[:4], "endog": np.full(4, 9), "strata": patients.site[:4].to_numpy()}
    survival = [fit.predict(pred_type="surv", **new).predicted_values for fit in (own, expected)]
    assert_allclose(*survival)


def test_the_default_test_is_no_bolder_than_the_classical_score_test(patients):
    smaller = cox(patients, "z").fit()
    model = cox(patients)
    at_null = np.array([0, 0, *smaller.params])
    score = model.score(at_null)
    classical = score @ np.linalg.solve(-model.hessian(at_null), score)
    tests = cf.compare({"z": smaller, "bands": model.fit()}, cv=None).tests
    assert stats.chi2.sf(classical, 2) * (1 - 1e-6) <= tests.p_value[0] < 0.001


def test_medians_match_r(patients):
    """survfit by band; adjusted, the mean of survfit's curves for all rows."""
    columns = ["events", "median", "ci_low", "ci_high"]
    fit = cox(patients).fit()
    expected = [[56, 26, 20, 37], [57, 17, 14, 22], [58, 15, 11, 18]]
    assert_array_equal(cf.cluster_means(fit)[columns], expected)
    assert_array_equal(cf.cluster_means(fit, adjusted=True)["median"], [26, 18, 13])
    expected = [[56, 16, 8, 26], [57, 12, 8, 17], [58, 10, 7, 15]]
    assert_array_equal(cf.cluster_means(cox(patients, **EVERYTHING).fit())[columns], expected)


def test_grouped_survival_errors_match_r(patients):
    """survfit with cluster=band, of the log at time 15."""
    observations = model_of(cox(patients).fit()).observations
    curve = SurvivalCurve.of(observations, Grouped([patients.band.to_numpy()]), 0.05)
    reach = np.log(curve.survival / curve.low)[curve.times == 15]
    assert_allclose(reach, 0.08812858429 * np.sqrt(3 / 2) * stats.t.ppf(0.975, 2))


def test_the_plot_counts_those_at_risk(patients):
    ax = cf.plot_fit(cox(patients, entry="entry").fit())
    at_ten = [text.get_text() for text in ax.texts if text.xy[0] == 10]
    plt.close(ax.figure)
    assert at_ten == ["40", "43", "39"]
    assert len(ax.lines) == 3


def test_an_interaction_averages_the_log_ratios(patients):
    fit = cox(patients, f"{TERM} * z").fit()
    expected = np.exp(fit.params[:2] + fit.params[3:] * patients.z.mean())
    assert_allclose(cf.cluster_contrasts(fit, reference=0).hazard_ratio, expected)


@pytest.mark.filterwarnings("ignore:Maximum Likelihood optimization failed")
def test_a_cluster_without_events_has_an_exact_limit():
    """All 12 events fall in one of two clusters that stay nearly equal in size."""
    frame = pd.DataFrame({"band": np.arange(2000) % 2, "time": 99.0, "status": 0})
    frame.loc[0:22:2, ["time", "status"]] = np.column_stack([np.arange(1, 13), np.ones(12)])
    fit = cox(frame, "kcluster(band, k=2)").fit()
    row = cf.cluster_contrasts(fit).iloc[0]
    share = stats.binomtest(0, 12).proportion_ci().high
    assert row.hazard_ratio == 0
    assert row.ci_high == pytest.approx(share / (1 - share), rel=0.01)
    assert cf.cluster_contrasts(fit, reference=1).ci_low[0] == pytest.approx(1 / row.ci_high)


def test_unscored_rows_leave_the_risk_sets(patients):
    patients["kind"] = np.where(np.arange(240) >= 230, "new", patients.site)
    whole = cf.compare(cox(patients, f"{TERM} + kind").fit(), cv=[FOLD])
    known = cf.compare(cox(patients[:230], f"{TERM} + kind").fit(), cv=[(FOLD[0], FOLD[1][:70])])
    columns = ["cv_deviance", "cv_concordance"]
    assert_allclose(whole.table[columns], known.table[columns])
    assert "10 of 80" in whole.notes[0]


def test_select_k_finds_steps_and_not_noise():
    rng = np.random.default_rng(0)
    band = np.arange(300) % 3
    frame = pd.DataFrame({"band": band + rng.normal(0, 0.05, 300), "status": 1})
    for hazards, k in [([1, 3, 1], 3), ([1, 1, 1], 1)]:
        frame["time"] = rng.exponential(size=300) / np.array(hazards)[band]
        selection = cf.select_k(cox(frame, TERM).fit(), k=range(1, 5), cv=4)
        assert selection.k == k
        assert len(selection.fit.params) == k - 1


def test_refusals(patients):
    fit = cox(patients).fit()
    with pytest.raises(cf.ClusterFormulaError, match="must be 'hazard_ratio'"):
        cf.cluster_contrasts(fit, scale="difference")
    with pytest.raises(cf.ClusterFormulaError, match="Hold out more rows"):
        cf.compare(fit, cv=[(FOLD[0], [200]), (FOLD[0], [201])])
    with pytest.raises(cf.ClusterFormulaError, match="status must be 1"):
        cf.compare(fit, cv=None, test=patients.assign(status=patients.status + 1))


def test_clusters_that_are_strata_have_no_ratios(patients):
    fit = PHRegResults(cox(patients, strata="band"), np.zeros(3), np.eye(3))
    with pytest.raises(cf.ClusterFormulaError, match="coincides with the strata"):
        cf.cluster_contrasts(fit)


@pytest.mark.parametrize("positions", [1, 7, 8, 33])
def test_range_sums_keep_small_terms(positions):
    rng = np.random.default_rng(positions)
    starts, stops = np.sort(rng.integers(0, positions + 1, (2, 50)), axis=0)
    for own in (starts, 0 * starts):
        holds = (own[:, None] <= np.arange(positions)) & (np.arange(positions) < stops[:, None])
        ranges = Ranges(own, stops, positions)
        by_range = np.exp(rng.normal(0, 30, 50))
        by_position = np.exp(rng.normal(0, 30, positions))
        assert_allclose(ranges.sums_covering(by_range), by_range @ holds, rtol=1e-12)
        assert_allclose(ranges.sums_within(by_position), holds @ by_position, rtol=1e-12)
