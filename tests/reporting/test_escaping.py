"""Names stay text in every form of output."""

import csv
import html
import io

import numpy as np
import pytest
import statsmodels
import statsmodels.formula.api as smf

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from clusterformula.tables import latex_text

NAMES = ["P>|<i>", "TEXT1END", "=SUM(A1,B1)", "@cmd", "-a+b", "+1 & $2_x$"]


def summary_with(kind, data, name):
    """`name` is the clustered column, a level, the response and the title."""
    data = data.assign(g=np.where(data.z > 0, name, " ")).rename(columns={"x": name})
    formula = f'y ~ C(kcluster(Q("{name}"))) + g'
    options = {}
    if kind == "mixedlm":
        options["groups"] = np.arange(len(data)) % 5
        if statsmodels.__version__.startswith("0.14"):
            options["eval_env"] = 2  # It would look for names in its own module.
    fit = getattr(smf, kind)(formula, data, **options).fit()
    return cf.summary(fit, yname=name, title=name)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", ["ols", "mixedlm"])
@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:Random effects covariance is singular")
def test_summaries(data, kind, name):
    summary = summary_with(kind, data, name)
    # Two coefficients, the note, the level and the response; the title too, where it is shown.
    assert summary.as_html().count(html.escape(name)) >= 5
    assert summary.as_latex().count(latex_text(name)) >= 5
    if name != html.escape(name):
        assert name not in summary.as_html()
        assert name not in summary.as_latex()
    cells = [cell for row in csv.reader(io.StringIO(summary.as_csv())) for cell in row]
    ignores_title = kind == "mixedlm" and statsmodels.__version__.startswith("0.14")
    assert sum(name in cell for cell in cells) == (5 if ignores_title else 6)
    for cell in cells:
        if cell.startswith(("=", "+", "-", "@")):
            float(cell)


def test_comparisons_and_selections(data):
    data = data.rename(columns={"x": "<i>_%"})
    formula = 'y ~ kcluster(Q("<i>_%"))'
    comparison = cf.compare(formula, data, also={"<i>_%": "y ~ z"}, cv=2, groups="<i>_%")
    for report in (comparison, cf.select_k(formula, data, k=[2, 3], cv=2, groups="<i>_%")):
        assert "<i>" not in report._repr_html_()
        assert "&lt;i&gt;_%" in report._repr_html_()
        assert "_%" not in report.to_latex()
