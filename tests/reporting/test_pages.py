"""Names and summaries fit a page, and other packages' tables keep the clusters in order."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from patsy import EvalEnvironment
from stargazer.stargazer import Stargazer
from statsmodels.iolib.summary2 import summary_col
from statsmodels.miscmodels.ordinal_model import OrderedModel

import clusterformula as cf
from clusterformula import hcluster, kcluster  # noqa: F401

LONG = "satisfaction_with_the_service_in_the_last_twelve_months"
EVAL_ENV = EvalEnvironment.capture()


@pytest.fixture
def wide():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"{LONG}_{letter}": rng.normal(size=300) for letter in "abcdef"})
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.random(300), "D")
    frame["town"] = rng.choice([f"{LONG} {letter}" for letter in "abcdefgh"], 300)
    frame["x"] = np.sinh(rng.uniform(-8, 14, 300))
    frame["y"] = rng.normal(size=300)
    return frame


@pytest.mark.parametrize("coding", ["", ", Treatment(2)", ", Sum", ", Diff", ", Poly"])
@pytest.mark.parametrize(
    "term",
    [
        f"kcluster({LONG}_a, k=50)",
        f"hcluster({LONG}_a, {LONG}_b, {LONG}_c, town, k=12, linkage='complete')",
        "kcluster(day)",
        "kcluster(town)",
    ],
)
def test_default_names_are_short_and_distinct(wide, term, coding):
    fits = [smf.ols(f"y ~ C({term}{coding})", rows).fit() for rows in (wide, wide[:250])]
    first, second = (list(fit.params.index[1:]) for fit in cf.relabel(fits))
    for names in (list(cf.coefficient_names(fits[0]).values()), first + second):
        assert len(set(names)) == len(names)
        assert max(map(len, names)) <= 45


def test_a_name_says_what_sets_the_cluster_apart():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 8)), columns=list("abcdefgh"))
    frame.loc[:29, ["a", "b"]] -= [90, 6]
    frame.loc[60:, "g"] += 90
    frame["town"] = ["Ayr"] * 60 + ["Bath"] * 30
    names = cf.kmeans(frame, k=3).describe()
    assert names[0].startswith("cluster 0, low a, low b")
    assert any("town Bath, high g" in name for name in names)


@pytest.mark.parametrize(
    "kind",
    ["ols", "glm", "rlm", "quantreg", "logit", "mnlogit", "gee", "mixedlm", "phreg", "order"],
)
@pytest.mark.filterwarnings("ignore")
def test_summaries_fit_a_page_and_lose_nothing(data, kind):
    response = f"{LONG}_{LONG}"
    data = data.assign(
        **{response: data.y if kind == "rlm" else data.yes, LONG: data.z.mask(data.index < 9)}
    )
    formula = f"{response} ~ C(kcluster(x)) * {LONG}"
    options = {"eval_env": EVAL_ENV, "missing": "drop"}
    if kind in ("gee", "mixedlm"):
        options["groups"] = "site"
    if kind == "phreg":
        options["status"] = np.ones(len(data))
    constructor = OrderedModel.from_formula if kind == "order" else getattr(smf, kind)
    fit = constructor(formula, data=data, **options).fit(
        **({"method": "bfgs"} if kind == "order" else {})
    )
    text = str(cf.summary(fit))
    assert max(map(len, text.splitlines())) <= 120
    # mixedlm drops them before the formula is evaluated, and keeps no trace of them.
    assert ("9 rows were dropped for missing values." in text) == (kind != "mixedlm")
    assert text.count(LONG[:40]) >= 3
    assert any(f"{np.ravel(fit.params)[4]:.{decimals}f}" in text for decimals in (3, 4))


def test_a_whole_summary_has_no_note_on_dropped_rows(data):
    fit = smf.ols("y ~ kcluster(x)", data, subset=data.z > 0).fit()
    assert "dropped" not in str(cf.summary(fit))


def render(tool, fits):
    if tool == "summary_col":
        return str(summary_col(fits))
    if tool == "stargazer":
        return Stargazer(fits).render_html()
    return "\n".join(map(str, pytest.importorskip("maketables").ETable(fits).df.index))


@pytest.mark.parametrize("tool", ["summary_col", "stargazer", "maketables"])
@pytest.mark.parametrize(
    "terms",
    [
        ["kcluster(x, k=12)"],
        ["kcluster(x, k=3)", "kcluster(x, k=13)", "kcluster(x, k=4)"],
        ["kcluster(x, names=['young', 'middle', 'elderly', 'aged'])"],
        ["kcluster(x, names=['a', 'c 10:30', 'b [1, 2]'])", "kcluster(day)"],
        [f"kcluster({LONG}_a, {LONG}_b, k=12)"],
    ],
)
def test_rows_come_in_cluster_order(wide, tool, terms):
    fits = cf.relabel([smf.ols(f"y ~ {term}", wide).fit() for term in terms])
    table = render(tool, fits)
    places = [table.index(name) for fit in fits for name in fit.params.index[1:]]
    assert places == sorted(set(places))


def test_rows_are_numbered_only_where_they_must_be(data):
    def rows(*terms):
        fits = cf.relabel([smf.ols(f"y ~ {term}", data).fit() for term in terms])
        return [name for fit in fits for name in fit.params.index[1:]]

    assert rows("kcluster(x, names=['a', 'b', 'c'])") == ["b", "c"]
    assert rows("kcluster(x, names=['c', 'b', 'a'])") == ["1. b", "2. a"]
    same = "names=['low', 'high']"
    assert rows(f"kcluster(x, {same}) + kcluster(z, {same})") == ["high (x)", "high (z)"]
    assert rows("kcluster(x, names=['a', 'z']) + z") == ["z (x)", "z"]


def test_names_stay_text_in_other_packages(data):
    data = data.rename(columns={"y": "y_1", "z": "z_1"})
    formulas = ["y_1 ~ z_1", "y_1 ~ z_1 + g + kcluster(x, names=['a', '<b>5% & up'])"]
    fits = [smf.ols(formula, data).fit() for formula in formulas]
    assert cf.relabel(fits)[0] is fits[0]
    assert "<b>" not in Stargazer(cf.relabel(fits)).render_html()
    assert "&lt;b&gt;5% &amp; up" in Stargazer(cf.relabel(fits, escape="html")).render_html()
    latex = Stargazer(cf.relabel(fits, escape="latex")).render_latex()
    assert r"\textless{}b\textgreater{}5\% \& up" in latex
    assert latex.count(r"z\_1") == 1
    assert "g[T.b]" in latex
    assert not re.search(r"[yz]_", latex)
    assert fits[0].model.endog_names == "y_1"
    with pytest.raises(cf.ClusterFormulaError, match="escape must be"):
        cf.relabel(fits, escape=True)


def test_a_cox_summary_has_the_same_decimals_in_every_format(data):
    fit = smf.phreg("wt ~ kcluster(x)", data, eval_env=EVAL_ENV).fit()
    summary = cf.summary(fit)
    for text in (str(summary), summary.as_html(), summary.as_latex(), summary.as_csv()):
        assert f"{fit.bse[0]:.4f}" in text


def test_a_long_note_leaves_statsmodels_layout(data):
    fit = smf.ols("y ~ kcluster(x)", data).fit(cov_type="HAC", cov_kwds={"maxlags": 5})
    lines = str(cf.summary(fit)).splitlines()
    assert set(lines[1]) == {"="}
    assert max(map(len, lines)) <= 120
