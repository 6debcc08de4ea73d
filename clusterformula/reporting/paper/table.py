"""`paper_table`: means, contrasts or effects as a paper prints them."""

import numpy as np
import pandas as pd

from clusterformula.clustering.options import is_integer
from clusterformula.errors import ClusterFormulaError
from clusterformula.reporting.cells import unmodelled_error
from clusterformula.reporting.paper import captions, numbers
from clusterformula.reporting.paper.captions import Caption
from clusterformula.reporting.paper.sections import Part, parts_of
from clusterformula.reporting.profile.describing import amounts
from clusterformula.reporting.text_table import Row, TextTable

_SIZES = ("n", "units", "events", "exposure")


def paper_table(table: pd.DataFrame, digits: int | None = None) -> TextTable:
    """A table of means, contrasts or effects as text that can go into a paper.

    Each cluster has its name, or on one column its band; its size; the estimate with its interval;
    and any p-value. A note says what was estimated and how, and gives the test of equal effects.

    Parameters
    ----------
    table : DataFrame
        From `cluster_means`, `cluster_contrasts` or `cluster_effects`, with all its columns. Its
        rows may be filtered or sorted.
    digits : int, optional
        The decimals of estimates and limits. By default, enough for two digits of a half-width.

    Returns
    -------
    TextTable
        It prints, and has ``to_html()``, ``to_latex()`` and ``notes``.

    Examples
    --------
    >>> data = pd.DataFrame({"x": [0, 1, 2, 8, 9, 10], "y": [2, 3, 4, 6, 7, 8]})
    >>> fit = smf.ols("y ~ kcluster(x, k=2)", data).fit()
    >>> cf.paper_table(cf.cluster_means(fit))  # doctest: +NORMALIZE_WHITESPACE
               n     mean (95% CI)
    ------------------------------
    x up to 5  3  3.0 (0.5 to 5.5)
    x over 5   3  7.0 (4.5 to 9.5)
    ------------------------------
    Fitted mean of y, unadjusted. 95% intervals, robust SEs.
    """
    caption = _checked_caption(table)
    if digits is not None and not (is_integer(digits) and digits >= 0):
        raise ClusterFormulaError(f"digits must be a count of decimals or None, not {digits!r}.")
    parts = list(parts_of(table, caption, caption["clusters"]))
    estimates = [part.rows(caption, caption["clusters"]) for part in parts]
    every = [row for rows in estimates for row in rows]
    columns = _sizes(parts, caption) | _estimates(every, caption, digits, "ci_low" in table)
    cells = zip(*columns.values(), strict=True)
    lines = []
    for part, rows in zip(parts, estimates, strict=True):
        if part.heading:
            lines.append(Row(part.heading))
        lines += [Row(row.label, next(cells), bool(part.heading)) for row in rows]
    return TextTable(list(columns), lines, _notes(table, parts, caption))


def _checked_caption(table: pd.DataFrame) -> Caption:
    if not isinstance(table, pd.DataFrame) or "caption" not in table.attrs or table.empty:
        raise ClusterFormulaError(
            "paper_table takes rows of one table from cluster_means, cluster_contrasts or "
            "cluster_effects, as in cf.paper_table(cf.cluster_means(fit)). Merging tables, or "
            "saving one as CSV, loses the attrs that say what it holds."
        )
    caption: Caption = table.attrs["caption"]
    present = {*table.columns, *table.index.names}
    lacking = [name for name in caption["headings"] if name not in present]
    if lacking:
        raise ClusterFormulaError(
            f"The table has lost {', '.join(lacking)}. Pass it with all its columns: paper_table "
            "chooses those to show."
        )
    if not caption.get("is_by_modelled", True):
        raise unmodelled_error(caption["by"])
    return caption


def _sizes(parts: list[Part], caption: Caption) -> dict[str, tuple[str, ...]]:
    if "sizes" in caption:
        clusters = [cluster for part in parts for cluster in part.clusters]
        sizes = pd.DataFrame(caption["sizes"]).iloc[clusters]
    else:
        sizes = pd.concat([part.table for part in parts])
    before = "cluster " if caption.get("has_other_arms") else ""
    headings = {name: name for name in _SIZES if name in sizes}
    if "exposure" in headings and caption.get("has_weighted_exposure"):
        headings["exposure"] = "weighted exposure"
    return {before + heading: amounts(sizes[name]) for name, heading in headings.items()}


def _estimates(
    rows: list[numbers.Row], caption: Caption, digits: int | None, has_intervals: bool
) -> dict[str, tuple[str, ...]]:
    is_ratio = caption.get("is_ratio", False)
    decimals = numbers.common_decimals(rows, is_ratio) if digits is None else digits
    is_survival = caption["column"] == "median"

    def text(row: numbers.Row) -> str:
        if is_survival and np.isnan(row.estimate):
            return "not reached"
        own = numbers.estimate_text(row, decimals, is_ratio, "not reached" if is_survival else "?")
        return own if has_intervals else own.removesuffix(" (no interval)")

    heading = captions.estimate_heading(caption) if has_intervals else caption["measure"]
    columns = {heading: tuple(map(text, rows))}
    p_values = tuple(numbers.p_text(row.p_value) for row in rows)
    if any(p_values):
        columns[captions.p_heading(caption)] = p_values
    return columns


def _notes(table: pd.DataFrame, parts: list[Part], caption: Caption) -> list[str]:
    quantity = ": ".join(filter(None, [caption.get("subject"), caption["quantity"]]))
    notes = [
        f"{quantity}, {caption['adjustment']}",
        captions.intervals(caption) if "ci_low" in table else caption["errors"],
    ]
    if "p_equal" in table:
        for part in parts:
            notes.append(f"for {part.heading}, {part.equality}" if part.heading else part.equality)
    return [f"{note[0].upper()}{note[1:]}." for note in notes]
