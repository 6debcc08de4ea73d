"""unit=, against the same work done by hand on a table of the units' means."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import clusterformula as cf
from clusterformula import ClusterFormulaError, hcluster, kcluster  # noqa: F401

FORMULA = "y ~ kcluster(x, z, k=3, unit=firm)"
SMALL = pd.DataFrame({"x": [0, 2, 1, 9, 11, 12], "firm": list("aabccd")})


@pytest.fixture
def panel():
    rng = np.random.default_rng(0)
    firm = np.repeat(np.arange(40), rng.integers(1, 9, 40))
    data = pd.DataFrame({"firm": [f"firm-{own:02}" for own in firm], "sector": firm % 10})
    data["year"] = data.groupby("firm").cumcount()
    for name in "xzy":
        data[name] = rng.normal(size=40)[firm] + rng.normal(size=len(firm))
    return data


def ready_made(fit, panel):
    """A formula's clusters as a term that knows nothing of units."""
    return panel.assign(label=cf.assign(fit, panel).cluster.astype(int))


@pytest.mark.parametrize("learn", [cf.kmeans, cf.hierarchical])
def test_the_means_of_complete_rows_are_clustered(learn, panel):
    panel.loc[::7, "x"] = np.nan
    means = panel.dropna().groupby("firm")[["x", "z"]].mean()
    expected = learn(means)
    part = learn(panel[["x", "z", "firm"]], unit="firm")
    assert_allclose(part.centers, expected.centers)
    assert_array_equal(part.sizes, expected.sizes)
    assert part.units.to_dict() == dict(zip(means.index, expected.assign(means), strict=True))
    assert_array_equal(part.assign(panel), panel.firm.map(part.units).fillna(-1))
    shuffled = panel.sample(frac=1, random_state=1)
    assert learn(shuffled.set_index("firm")[["x", "z"]], unit="firm") == part


def test_weights_are_repeats_within_a_unit(panel):
    weights = np.arange(len(panel)) % 4
    table = panel[["x", "z", "firm"]]
    weighted = cf.kmeans(table, unit="firm", weights=weights)
    repeated = cf.kmeans(table.loc[table.index.repeat(weights)], unit="firm")
    assert weighted.units.equals(repeated.units)
    assert_allclose(weighted.centers, repeated.centers)


def test_rounding_does_not_tell_equal_units_apart():
    data = pd.DataFrame({"x": 0.1, "firm": list("abbccc")})
    with pytest.raises(ClusterFormulaError, match=r"only 1 distinct.*each of the 3 unit"):
        cf.kmeans(data, k=2, unit="firm")


DAYS = pd.date_range("2020-01-01", periods=4)


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (pd.Series([4, 3, 2, 1]), pd.Series([4.0, 3.0, 2.0, 1.0])),
        (pd.Series([4, 3, 2, 1], dtype="UInt8"), pd.Series([4, 3, 2, 1], dtype="category")),
        (pd.Series(2**62 + np.arange(4)), pd.Series(2**62 + np.arange(4), dtype=object)),
        (pd.Series(list("dcba"), dtype="category"), pd.Series(list("dcba"), dtype="string")),
        (pd.Series(DAYS), pd.Series(DAYS.date)),
        (pd.Series([1, "2", 2.5, ("a", 1)]), pd.Series([1.0, "2", 2.5, ("a", 1.0)])),
    ],
)
def test_labels_are_matched_by_value(trained, given):
    part = cf.kmeans(np.array([0, 1, 9, 10]), k=2, unit=trained)
    part = cf.Partition.from_json(part.to_json())
    assert part.assign(np.array([10, 10, 0, 0]), unit=given).tolist() == [0, 0, 1, 1]


def test_known_and_new_units_at_predict(engine):
    data = SMALL.assign(y=[1, 1, 1, 5, 5, 5])
    fit = pickle.loads(pickle.dumps(smf.ols("y ~ kcluster(x, k=2, unit=firm)", data).fit()))
    new = pd.DataFrame(
        {"x": [99, None, 0, 20, None, None, 0], "firm": ["a", "c", "e", "e", "e", "f", None]}
    )
    assert_allclose(fit.predict(new), [1, 5, 5, 5, 5, np.nan, np.nan])
    assert_allclose(fit.predict(new[1:2]), [5])
    assert_allclose(cf.assign(fit, new).distance[2:5], 1)


def test_rows_with_gaps_are_fitted_in_their_units_cluster(engine, panel):
    panel.loc[panel.year == 1, "x"] = np.nan
    panel.loc[panel.year == 7, "firm"] = None
    fit = smf.ols(FORMULA + " + C(year)", panel[panel.year < 7]).fit()
    assert fit.nobs == (panel.year < 7).sum()
    fit = smf.ols(FORMULA, panel).fit()
    assert cf.cluster_means(fit).units.sum() == 40
    assert cf.stability(fit, resamples=2).n.sum() == fit.nobs == panel.firm.count()
    assert cf.compare(fit).table.cv_rmse.notna().all()


@pytest.mark.parametrize(
    ("own", "expected"),
    [(None, ["firm"]), ("sector", ["sector"]), ("row", ["firm"]), ("year", ["year", "firm"])],
)
def test_errors_treat_units_as_groups(panel, own, expected):
    panel["row"] = panel.index

    def fitted(formula, data, names):
        if not names:
            return smf.ols(formula, data).fit()
        groups = np.column_stack([pd.factorize(data[name])[0] for name in names]).squeeze()
        return smf.ols(formula, data).fit(cov_type="cluster", cov_kwds={"groups": groups})

    own = [own] if own else []
    fit = fitted(FORMULA, panel, own)
    labelled = ready_made(fit, panel)
    plain = "y ~ kcluster(label, k=3)"
    assert_allclose(
        cf.cluster_means(fit).se, cf.cluster_means(fitted(plain, labelled, expected)).se
    )
    assert_allclose(
        cf.cluster_means(fit, cov_type="fit").se,
        cf.cluster_means(fitted(plain, labelled, own), cov_type="fit").se,
    )


def test_comparisons_treat_units_as_groups(panel):
    train = panel[panel.sector < 7]
    test = panel[panel.sector >= 7]
    also = {"firms": FORMULA + " + x"}
    for formula in (FORMULA, "y ~ kcluster(x, k=2)"):
        silent = cf.compare(formula, train, test=test, also=also)
        told = cf.compare(formula, train, test=test, also=also, groups="firm")
        for part in ("table", "tests", "differences"):
            assert_frame_equal(getattr(silent, part), getattr(told, part))
    finer = cf.select_k(FORMULA, panel, k=[1, 2, 3], groups=np.arange(len(panel)))
    assert_frame_equal(finer.table, cf.select_k(FORMULA, panel, k=[1, 2, 3], groups="firm").table)
    assert "whole groups of sector" in str(cf.compare(FORMULA, panel, groups="sector"))


def test_a_held_out_unit_is_placed_by_its_mean(panel):
    is_test = (panel.sector < 3).to_numpy()
    found = cf.compare(FORMULA, panel, cv=[(~is_test, is_test)]).table.cv_rmse["cluster"]
    means = panel.groupby("firm")[["x", "z"]].transform("mean")
    labels = cf.kmeans(means[~is_test].drop_duplicates()).assign(means)
    predicted = panel.y[~is_test].groupby(labels[~is_test]).mean()[labels[is_test]].to_numpy()
    assert found == pytest.approx(np.sqrt(np.mean((panel.y[is_test] - predicted) ** 2)))


@pytest.mark.parametrize("groups", [None, "sector"])
def test_stability_resamples_units(panel, groups):
    means = panel.groupby("firm").mean()
    expected = smf.ols("y ~ kcluster(x, z, k=3)", means).fit()
    fit = smf.ols(FORMULA, panel).fit()
    found = cf.stability(fit, resamples=5, groups=groups)
    assert_allclose(found.jaccard, cf.stability(expected, resamples=5, groups=groups).jaccard)
    assert_frame_equal(
        found[["n", "units"]], cf.cluster_means(fit)[["n", "units"]], check_names=False
    )
    with pytest.raises(ClusterFormulaError, match="cuts across the units of firm"):
        cf.stability(fit, groups="year")


@pytest.mark.filterwarnings("ignore:.*rank-deficient")
def test_unit_fixed_effects_are_named(panel):
    fit = smf.ols(FORMULA + " + C(firm)", panel).fit()
    for function in (cf.compare, cf.select_k):
        with pytest.raises(ClusterFormulaError, match=r"C\(firm\) gives the units of firm fixed"):
            function(fit)
    assert "collinear" in " ".join(cf.compare(fit, cv=None).notes)
    with pytest.raises(ClusterFormulaError, match="collinear with unit fixed effects"):
        cf.cluster_means(fit, adjusted=True)


def test_a_covariance_that_ignores_units_is_not_the_default(panel):
    with pytest.raises(ClusterFormulaError, match="units of unit="):
        cf.cluster_means(smf.rlm(FORMULA, panel).fit())
    # In statsmodels 0.14, mixedlm does not look for names in its caller.
    names = {} if sm.__version__ >= "0.15" else {"eval_env": 2}
    mixed = smf.mixedlm(FORMULA, panel, groups="firm", **names).fit()
    assert cf.cluster_means(mixed).se.notna().all()


def test_remove_data_writes_no_label(engine, panel):
    fit = smf.ols(FORMULA, panel).fit()
    expected = fit.predict(panel)
    file = io.BytesIO()
    with pytest.raises(ClusterFormulaError, match="labels of 40 training units"):
        fit.save(file, remove_data=True)
    assert b"firm-" not in file.getvalue()
    anonymous = cf.partition(fit).without_units()  # noqa: F841
    file = io.BytesIO()
    shared = smf.ols("y ~ kcluster(x, z, unit=firm, partition=anonymous)", panel).fit()
    shared.save(file, remove_data=True)
    assert b"firm-" not in file.getvalue()
    assert_allclose(pickle.loads(file.getvalue()).predict(panel), expected)


def test_a_reused_partition_needs_its_units():
    part = cf.kmeans(SMALL, k=2, unit="firm")
    later = pd.DataFrame({"x": [50, -50], "company": ["a", "d"], "y": [1, 2]})
    with pytest.raises(Exception, match="need unit=firm"):
        smf.ols("y ~ kcluster(x, partition=part)", later)
    with pytest.raises(Exception, match=r"partition\.rename"):
        smf.ols("y ~ kcluster(x, unit=company, partition=part)", later)
    with pytest.raises(ClusterFormulaError, match="no column 'firm'"):
        part.assign(later)
    with pytest.raises(ClusterFormulaError, match="labelled by text"):
        part.assign(later, unit=[1, 2])
    part = part.rename({"firm": "company"})
    fit = smf.ols("y ~ kcluster(x, unit=company, partition=part)", later).fit()
    assert_allclose(fit.params, [1, 1])


def test_the_stored_and_printed_forms():
    part = cf.kmeans(SMALL, k=2, unit="firm")
    text = (Path(__file__).parent / "golden" / "partition_v2_units.json").read_text()
    assert part.to_json() == text.strip()
    assert cf.Partition.from_json(text).units.to_dict() == {"a": 0, "b": 0, "c": 1, "d": 1}
    assert str(part).splitlines()[1].split()[:3] == ["cluster", "rows", "units"]


def test_a_categorical_column_gives_each_units_shares():
    data = pd.DataFrame({"plan": list("aaabaaababbbbbbb"), "firm": np.repeat(range(4), 4)})
    part = cf.kmeans(data, k=2, unit="firm")
    assert sorted(part.describe()) == ["plan a (75%)", "plan b (88%)"]
    new = pd.DataFrame({"plan": ["unseen", "b", "a", "a"], "firm": [3, 9, 9, 9]})
    assert cf.assign(part, new).cluster.tolist() == part.units[[3, 0, 0, 0]].tolist()


def test_hours_are_averaged_round_the_clock():
    data = pd.DataFrame({"hour": [23, 1, 22, 2, 11, 13, 12], "firm": list("aabbccd")})
    part = cf.kmeans(data, k=2, period=24, unit="firm")
    assert part.units["a"] == part.units["b"] != part.units["c"] == part.units["d"]
    assert_allclose(np.sort(np.cos(part.centers.hour * np.pi / 12)), [-1, 1])


def test_min_size_counts_units(panel):
    table = panel[["x", "z", "firm"]]
    expected = cf.kmeans(table.groupby("firm").mean(), min_size=13)
    assert_allclose(cf.kmeans(table, unit="firm", min_size=13).centers, expected.centers)
    with pytest.raises(ClusterFormulaError, match="each of the 40 unit"):
        cf.kmeans(table, unit="firm", min_size=14)


def test_rows_are_drawn_at_their_units_means():
    pytest.importorskip("matplotlib")
    data = SMALL.assign(x=[0, 2, 1, 9, np.nan, 12], y=range(6), w=[1, 3, 1, 1, 1, 0])
    ax = cf.plot_fit(smf.ols("y ~ kcluster(x, k=2, unit=firm, weights=w)", data).fit())
    assert_allclose(ax.collections[0].get_offsets()[:, 0], [1.5, 1.5, 1, 9, 9, 12])
    assert ax.get_xlabel() == "x, mean of each firm"


def test_dask_refuses_by_name(panel):
    frame = pytest.importorskip("dask.dataframe").from_pandas(panel, npartitions=2)
    from clusterformula.dask import ols

    fit = smf.ols(FORMULA, panel).fit()
    for call in (
        lambda: cf.kmeans(frame, unit="firm"),
        lambda: ols(FORMULA, frame),
        lambda: cf.assign(fit, frame),
        lambda: cf.partition(fit).assign(frame),
    ):
        with pytest.raises(ClusterFormulaError, match="unit= does not work on Dask"):
            call()


def test_a_summary_says_when_its_errors_ignore_the_units(data):
    model = smf.ols("y ~ kcluster(z, unit=site)", data)
    assert "one unit as independent" in cf.summary(model.fit()).notes[-1]
    by_site = model.fit(cov_type="cluster", cov_kwds={"groups": data.site})
    assert "independent" not in " ".join(cf.summary(by_site).notes)
