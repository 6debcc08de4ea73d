"""The boundaries of one column's clusters, and columns that are shown in a variable's own units."""

import numpy as np
import numpy as xp  # noqa: F401
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy import log as ln  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401

INCOMES = pd.DataFrame({"income": [2000, 3000, 20000, 30000, 200000, 300000], "y": range(6)})


def test_bands_have_no_gaps():
    part = cf.kmeans(pd.Series([1, 2, 10, 11, 30], name="x"), breaks=[2, 12.345678])
    table = part.geometry()
    assert table["above"].tolist() == [-np.inf, 2, 12.345678]
    assert table["up_to"].tolist() == [2, 12.345678, np.inf]
    assert str(part).splitlines()[4].split()[5:7] == ["2", "12.345"]
    assert "-inf" in str(cf.kmeans([1, 2], k=1))


def test_a_printed_break_never_passes_a_row():
    part = cf.kmeans([0, 1.0000011, 1.0000019, 2], breaks=[1.0000015])
    printed = float(str(part).splitlines()[3].split()[6])
    assert 1.0000011 <= printed <= 1.0000015


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_dates_have_missing_ends(zone):
    dates = pd.to_datetime(["2020-01-01", "2020-01-02", "2020-03-01", "2020-03-02"])
    for times in (dates.tz_localize(zone), dates - dates[0]):
        part = cf.kmeans(pd.Series(times, name="day"), k=2)
        table = part.geometry()
        assert table["up_to"][0] == table["above"][1] == part.breaks[0]
        assert pd.isna([table["above"][0], table["up_to"][1]]).all()
        assert max(map(len, str(part).splitlines())) <= 80


def test_ordered_levels():
    grades = pd.Categorical(list("ddccbbaa"), list("dcba"), ordered=True)
    part = cf.kmeans(pd.Series(grades, name="grade"), k=2)
    assert part.geometry()["up_to"][0] == part.geometry()["above"][1] == "c"
    assert "above" in str(part)


@pytest.mark.parametrize(
    ("function", "options"), [(cf.kmeans, {}), (cf.kmeans, {"min_size": 13}), (cf.hierarchical, {})]
)
def test_arcs_go_all_the_way_round(function, options):
    rng = np.random.default_rng(0)
    hours = np.concatenate([rng.normal(0, 1.5, 20), rng.normal(8, 0.3, 10), rng.normal(15, 1, 10)])
    part = function(hours % 24, k=3, period=24, **options)
    table = part.geometry()
    assert sorted(table["above"]) == sorted(table["up_to"])
    assert_array_equal(part.assign(table["above"].to_numpy() + 1e-6), [0, 1, 2])
    assert_array_equal(part.assign(table["up_to"].to_numpy() - 1e-6), [0, 1, 2])
    assert "up_to" in str(part)


@pytest.mark.parametrize("dtype", ["int64", "float32"])
@pytest.mark.parametrize(
    "column",
    [
        "np.log(income)",
        "xp.log10(income)",
        "ln(Q('income'))",
        "np.log1p(income)",
        "I(np.log2(income + 1))",
        "np.arcsinh(income)",
    ],
)
def test_logarithms_are_named_in_own_units(engine, column, dtype):
    fit = smf.ols(f"y ~ kcluster({column})", INCOMES.astype(dtype)).fit()
    part = cf.Partition.from_json(cf.partition(fit).to_json())
    assert part.describe()[:2] == ["income 2000 to 3000", "income 20000 to 30000"]
    assert part.geometry()["income_upper"].tolist() == [3000, 30000, 300000]


def test_the_logarithm_of_an_expression_is_named_in_its_units(engine):
    data = INCOMES.rename(columns={"income": "net pay"})
    part = cf.partition(smf.ols("y ~ kcluster(np.log(Q('net pay') / 1000))", data).fit())
    assert part.describe()[:2] == ["(net pay / 1000) 2 to 3", "(net pay / 1000) 20 to 30"]


def test_small_integers_have_rough_roots():
    data = pd.DataFrame({"age": np.array([21, 37, 93, 101], dtype=np.int8), "y": range(4)})
    fit = smf.ols("y ~ kcluster(np.sqrt(age), k=2)", data).fit()
    assert cf.partition(fit).describe() == ["age 21 to 37", "age 93 to 101"]


def test_each_heading_has_one_scale():
    fit = smf.ols("y ~ kcluster(np.log(income))", INCOMES).fit()
    means = cf.cluster_means(fit)
    assert_allclose(means["lower"], np.log([2e3, 2e4, 2e5]))
    assert_allclose(means["up_to"][:2], cf.partition(fit).breaks)
    assert_allclose(means["income_up_to"], [60e6**0.5, 60e8**0.5, np.inf])
    assert "7745.9" in str(cf.partition(fit))
    both = cf.partition(smf.ols("y ~ kcluster(np.log(income), y)", INCOMES).fit())
    assert_allclose(both.geometry()["center_income"], np.exp(both.centers["np.log(income)"]))
    assert both.describe()[0] == "cluster 0 near income 2449, y 0.5"


@pytest.mark.parametrize("column", ["log(income)", "np.log(income) * 2"])
def test_other_expressions_keep_their_scale(engine, column):
    def log(values):
        return -np.log(values)

    fit = smf.ols(f"y ~ kcluster({column})", INCOMES.assign(y=INCOMES.y + 1)).fit()
    assert cf.partition(fit).describe()[0].startswith(column)
