"""Categorical clustering columns, against indicators and ranks made by hand."""

import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import clusterformula as cf
import clusterformula.dask as cfd
from clusterformula import hcluster, kcluster  # noqa: F401

GRADES = ["low", "fair", "good", "top"]
GOLDEN = Path(__file__).parent / "golden" / "partition_v2_categories.json"


@pytest.fixture
def shops():
    rng = np.random.default_rng(0)
    stage = rng.integers(4, size=120)
    x = rng.normal(size=120) + stage
    return pd.DataFrame(
        {
            "x": x,
            "stage": stage * 10,
            "town": np.array(["Ayr", "Bath", "Cork", "Derby"])[stage],
            "grade": pd.Categorical(rng.choice(GRADES, 120), GRADES, ordered=True),
            "y": x + stage**2 + rng.normal(size=120),
        }
    )


def with_rare_town(shops):
    return shops.assign(town=shops.town.where(shops.index != 7, "Ely"))


def by_hand(shops):
    indicators = pd.get_dummies(shops.town).astype(float)
    return (shops[["x"]] / shops.x.std()).join(indicators / np.sqrt(indicators.var().sum()))


@pytest.mark.parametrize("cluster", [cf.kmeans, cf.hierarchical])
def test_a_category_is_its_scaled_indicators(shops, cluster):
    expected = cluster(by_hand(shops), k=3, scale=False)
    part = cluster(shops[["x", "town"]], k=3)
    labels = part.assign(shops)
    assert_array_equal(labels, expected.assign(by_hand(shops)))
    assert_allclose(part.within_ss, expected.within_ss)
    commonest = shops.town.groupby(labels).agg(lambda towns: towns.mode()[0])
    assert list(part.centers.town) == list(commonest)
    assert all(town in name for town, name in zip(commonest, part.describe(), strict=True))


def test_dtype_row_order_and_unused_categories_play_no_part(shops):
    pa = pytest.importorskip("pyarrow")
    table = shops[["x", "town"]]
    part = cf.kmeans(table)
    dtypes = [
        object,
        "string",
        pd.CategoricalDtype(["Derby", "unused", "Cork", "Ayr", "Bath"]),
        pd.ArrowDtype(pa.string()),
        pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string())),
    ]
    for dtype in dtypes:
        other = table.astype({"town": dtype})
        assert cf.kmeans(other[::-1]) == part
        assert_array_equal(part.assign(other.tail(2)), part.assign(table)[-2:])


def test_polars_categories_and_enums(shops):
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"town": list(shops.town), "grade": list(shops.grade)})
    frame = frame.cast({"town": pl.Categorical, "grade": pl.Enum(GRADES)})
    assert cf.kmeans(frame) == cf.kmeans(shops[["town", "grade"]])


@pytest.mark.parametrize("packaged", [False, True])
@pytest.mark.parametrize("marked", ["C(stage)", "C(stage.abs())", "C(town)"])
def test_either_c_marks_a_column(shops, engine, marked, packaged):
    if packaged:
        from clusterformula import C  # noqa: F401
    fit = smf.ols(f"y ~ C(kcluster(x, {marked}, k=3))", shops).fit()
    labels = cf.kmeans(shops[["x", "town"]]).assign(shops)
    assert_allclose(fit.fittedvalues, shops.y.groupby(labels).transform("mean"))
    last = shops.tail(1).astype({"stage": float})
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(last), fit.fittedvalues.tail(1))
    linear = smf.ols("y ~ x + town", shops).fit()
    assert cf.compare(fit, cv=3).table.sse["linear"] == pytest.approx(linear.ssr)
    with pytest.raises(Exception, match=r"has (55|'Ely'), which"):
        fit.predict(last.assign(stage=55, town="Ely"))


def test_an_ordered_category_is_its_rank_among_the_levels_in_use(shops):
    ranks = shops[["x"]].assign(grade=shops.grade.cat.codes)
    padded = shops[["x", "grade"]].assign(
        grade=shops.grade.cat.set_categories(["low", "unused", *GRADES[1:]])
    )
    part = cf.kmeans(padded, k=4)
    assert_array_equal(part.assign(shops.astype({"grade": str})), cf.kmeans(ranks, 4).assign(ranks))


def test_a_lone_column_is_named_by_its_levels():
    grades = pd.Categorical(["low"] * 5 + ["fair"] * 5 + ["good"] + ["top"] * 20, GRADES, True)
    part = cf.kmeans(pd.DataFrame({"grade": grades}), k=2)
    assert part.describe() == ["grade low to fair", "grade good to top"]
    assert list(part.breaks) == ["fair"]
    towns = cf.kmeans(pd.DataFrame({"town": ["Ayr"] * 9 + ["Bath", "Cork"]}), k=2)
    assert towns.describe() == ["town Bath or Cork", "town Ayr"]


def test_only_complete_rows_teach_levels(shops, engine):
    gappy = with_rare_town(shops)
    gappy.loc[7, "x"] = np.nan
    gappy.loc[9, "town"] = None
    fit = smf.ols("y ~ kcluster(x, town)", gappy).fit()
    assert cf.partition(fit) == cf.kmeans(gappy[["x", "town"]].dropna())
    assert cf.assign(fit, gappy).distance.isna().sum() == 2
    assert cf.stability(fit, resamples=2).n.sum() == 118
    assert cf.compare(fit, cv=3).table.cv_rmse.notna().all()


@pytest.mark.parametrize(
    "texts",
    [
        ["1,5", "2,5", "9"],
        ["$1,200", "$15", "?"],
        ["1", "n/a", "unknown"],
        [1, 2.5, "x"],
        ["2020-01-31", "2020-02-01", "soon"],
        ["5 Jan 2020", "Feb 7, 2021", "1/2/21"],
    ],
)
def test_mistyped_text_is_refused_with_both_remedies(texts):
    doses = pd.DataFrame({"dose": texts})
    with pytest.raises(cf.ClusterFormulaError, match=r"'dose'.*to_numeric.*C\(dose\)"):
        cf.kmeans(doses)
    assert cf.kmeans(doses.astype("category")).k == 3


@pytest.mark.parametrize(
    "texts",
    [
        ["1st", "2nd", "3rd"],
        ["18-24", "25-64", "65+"],
        ["<=20", "20-40", ">40"],
        ["1960-64", "1965-69", "1970-74"],
        list("4fr"),
    ],
)
def test_labels_with_digits_are_categories(texts):
    assert cf.kmeans(pd.DataFrame({"label": texts})).k == 3


@pytest.mark.parametrize(("levels", "rows"), [(30, 30), (101, 1010)])
def test_identifiers_are_pointed_to_unit(levels, rows):
    firms = pd.DataFrame({"firm": [f"f{row % levels}" for row in range(rows)]})
    for table in (firms, dd.from_pandas(firms, 3)):
        with pytest.raises(cf.ClusterFormulaError, match=f"'firm'.*{levels} levels.*unit="):
            cf.kmeans(table)


def test_reports_leave_out_and_count_a_level_that_training_lacks(shops, engine):
    rare = with_rare_town(shops)
    fit = smf.ols("y ~ kcluster(x, town)", rare).fit()
    assert "1 of 120" in str(cf.compare(fit, cv=4))
    assert "1 of 120" in str(cf.select_k(fit, k=[2, 3], cv=4))
    assert cf.stability(fit, resamples=5).jaccard.notna().all()
    fit = smf.ols("y ~ kcluster(x, town)", shops).fit()
    report = cf.compare(fit, cv=None, test=rare)
    known = shops.drop(index=7)
    assert "1 of 120" in str(report)
    errors = known.y - fit.predict(known)
    assert report.table.test_rmse["cluster"] == pytest.approx(np.sqrt(np.mean(errors**2)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", [smf.ols, smf.logit, smf.poisson])
def test_clusters_of_whole_levels_add_nothing_to_the_factor(shops, model):
    shops["sold"] = (shops.index % 5 < 1 + shops.stage // 10).astype(int)
    options = {} if model is smf.ols else {"disp": False}
    report = cf.compare(model("sold ~ kcluster(town, k=2)", shops).fit(**options), cv=2)
    means = shops.sold.groupby(shops.town).transform("mean")
    assert_allclose(report.fits["combined"].predict(shops), means, rtol=1e-6)
    assert report.table.aic["combined"] == pytest.approx(report.table.aic["linear"])


@pytest.mark.parametrize("dtype", ["string", pd.CategoricalDtype(["Z", "Ayr", "Bath", "Cork"])])
def test_linear_has_only_the_levels_in_use(shops, engine, dtype):
    gappy = shops.assign(town=shops.town.where(shops.town != "Derby").astype(dtype))
    report = cf.compare(smf.ols("y ~ kcluster(x, town)", gappy).fit(), cv=None)
    expected = smf.ols("y ~ x + town", shops[shops.town != "Derby"]).fit()
    assert_allclose(np.sort(report.fits["linear"].params), np.sort(expected.params))


def test_units_are_placed_by_their_shares_of_each_level(shops):
    shops["firm"] = shops.index % 30
    shares = pd.get_dummies(shops.town).groupby(shops.firm).mean()
    expected = cf.kmeans(shares, scale=False).assign(shares)[shops.firm]
    assert_array_equal(cf.kmeans(shops[["town", "firm"]], unit="firm").assign(shops), expected)


def test_given_centres_name_levels(shops, engine):
    centers = pd.DataFrame({"x": [0.0, 3.0], "town": ["Ayr", "Ely"]})
    fit = smf.ols("y ~ kcluster(x, town, centers=centers)", with_rare_town(shops)).fit()
    assert list(cf.partition(fit).centers.town) == list(centers.town)
    assert cf.compare(fit, cv=3).table.cv_rmse.notna().all()


def test_chunks_may_have_different_levels(shops):
    rows = shops.sort_values("town")
    design = patsy.incr_dbuilder("kcluster(x, town)", lambda: iter([rows[:40], rows[40:]]))
    assert_allclose(patsy.dmatrix(design, rows), patsy.dmatrix("kcluster(x, town)", rows))


@pytest.mark.parametrize("column", ["town", "C(stage)", "grade"])
def test_dask_blocks_may_have_different_levels(shops, column):
    rows = with_rare_town(shops).sort_values(["grade" if column == "grade" else "town"])
    frame = dd.from_pandas(rows.reset_index(drop=True), 5)
    formula = f"y ~ kcluster(x, {column}, k=3)"
    local = smf.ols(formula, rows).fit()
    fit = cfd.ols(formula, frame)
    assert_allclose(fit.params, local.params)
    assert_allclose(cf.compare(fit, cv=2).table.sse, cf.compare(local, cv=None).table.sse)
    with pytest.raises(cf.ClusterFormulaError, match="not learned on"):
        fit.predict(rows.head(1).assign(town="Hull", stage=55, grade="best"))


def test_dask_refuses_a_level_that_a_reused_partition_lacks(shops):
    part = cf.kmeans(dd.from_pandas(shops[["x", "town"]], 3))
    assert_array_equal(part.assign(shops), cf.kmeans(shops[["x", "town"]]).assign(shops))
    with pytest.raises(cf.ClusterFormulaError, match="Ely"):
        cfd.ols("y ~ kcluster(x, town, partition=part)", dd.from_pandas(with_rare_town(shops), 3))


def test_byte_indicators_give_the_same_clusters(shops, monkeypatch):
    tables = [shops[["x", "town"]], shops[["town"]]]
    expected = [cf.assign(cf.kmeans(table), table) for table in tables]
    monkeypatch.setattr("clusterformula.columns.categories._MOST_FLOATS", 20)
    for table, located in zip(tables, expected, strict=True):
        pd.testing.assert_frame_equal(cf.assign(cf.kmeans(table), table), located)


def test_figures_name_the_levels(shops):
    figures = pytest.importorskip("matplotlib.figure")

    def drawn(term):
        return cf.plot_fit(smf.ols(f"y ~ {term}", shops).fit(), figures.Figure().subplots())

    assert [tick.get_text() for tick in drawn("kcluster(grade, k=2)").get_xticklabels()] == GRADES
    towns = [tick.get_text() for tick in drawn("kcluster(x, town)").get_yticklabels()]
    assert towns == ["Ayr", "Bath", "Cork", "Derby"]
    cells = drawn("kcluster(x, town, C(stage), k=4)").figure.axes[1].texts
    assert "Derby\n100%" in [cell.get_text() for cell in cells]


def test_the_golden_file_opens():
    """Written from the rows of `table`, with k=2."""
    table = pd.DataFrame(
        {
            "town": ["Ayr", "Ayr", "Bath", "Bath"],
            "stage": pd.Categorical([1, 1, 2, 2]),
            "grade": pd.Categorical(["low", "low", "good", "top"], GRADES, ordered=True),
        }
    )
    part = cf.Partition.from_json(GOLDEN.read_text())
    assert part == cf.kmeans(table, k=2)
    assert_array_equal(part.assign(table.astype(object)), [1, 1, 0, 0])


def test_many_ordered_levels_are_pointed_to_their_codes():
    grade = pd.Series(pd.Categorical(np.arange(600) % 150, ordered=True), name="grade")
    with pytest.raises(cf.ClusterFormulaError, match=r"150 levels.*grade\.cat\.codes"):
        cf.kmeans(grade)
