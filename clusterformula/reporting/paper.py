"""`paper_table`: means, contrasts or effects in words, as a paper prints them.

A table is divided into sections, runs of clusters under a heading. Each estimate is written with
its interval, and all have the same decimals. Forest plots use the same sections and words.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.clustering.options import is_integer
from clusterformula.errors import ClusterFormulaError
from clusterformula.reporting import captions
from clusterformula.reporting.captions import Caption, level_text, unmodelled_error
from clusterformula.reporting.profile.describing import amounts
from clusterformula.tables import Row, Table

_LARGEST_PLAIN = 1e9
_MOST_DECIMALS = 8

_FIGURES = ["ci_low", "ci_high", "p_value"]

_SIZES = ("n", "units", "events", "exposure")


class Estimate(NamedTuple):
    label: str
    estimate: float = np.nan
    low: float = np.nan
    high: float = np.nan
    p_value: float = np.nan
    is_reference: bool = False


def p_text(p_value: float) -> str:
    if np.isnan(p_value):
        return ""
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def common_decimals(rows: list[Estimate], is_ratio: bool) -> int:
    """Enough for two digits of the narrower intervals' half-widths."""
    sizes = [row.high - row.low for row in rows if -np.inf < row.low < row.high < np.inf]
    sizes = sizes or [abs(row.estimate) / 10 for row in rows if 0 < abs(row.estimate) < np.inf]
    decimals = 1 - int(np.floor(np.log10(np.quantile(sizes or [1], 0.25) / 2)))
    return max(decimals, 2 if is_ratio else 0)


def estimate_text(row: Estimate, decimals: int, is_ratio: bool, unknown: str = "?") -> str:
    """In ASCII. `unknown` stands for a missing limit."""

    def written(value: float) -> str:
        text = f"{value:,.{decimals}f}"
        is_tiny = decimals > _MOST_DECIMALS and abs(value) < 1e-4
        # A ratio that rounds to 0 would read as one with no events.
        is_tiny |= is_ratio and value < 10.0**-decimals
        if is_tiny or not abs(value) < _LARGEST_PLAIN:
            text = f"{value:.2g}".replace("nan", unknown)
        return text

    if row.is_reference:
        return "reference"
    if np.isnan(row.estimate):
        return "not estimable"
    if np.isnan(row.low) and np.isnan(row.high):
        return f"{written(row.estimate)} (no interval)"
    return f"{written(row.estimate)} ({written(row.low)} to {written(row.high)})"


class Section(NamedTuple):
    outcome: str
    """Empty for a model with one outcome."""
    within: str
    """A level of by=, one of several contrasts, or the cluster that others are compared with."""
    table: pd.DataFrame

    @property
    def heading(self) -> str:
        return ", ".join(filter(None, [self.outcome, self.within]))

    @property
    def clusters(self) -> list[int]:
        if "second" in self.table:
            return self.table["second"].tolist()
        return _key(self.table, "cluster", 0).tolist()

    def rows(self, caption: Caption, names: list[str]) -> list[Estimate]:
        """`names` are those of all clusters."""
        figures = self.table.reindex(columns=[caption["column"], *_FIGURES]).to_numpy(dtype=float)
        reference = self.table["first"].iloc[0] if "first" in self.table else None
        return [
            Estimate(names[cluster], *own)._replace(is_reference=cluster == reference)
            for cluster, own in zip(self.clusters, figures.tolist(), strict=True)
        ]

    @property
    def equality(self) -> str:
        """The test that all clusters share one effect."""
        p_equal = p_text(self.table["p_equal"].max())
        if not p_equal:
            return "equal effects: no test"
        return f"equal effects: p = {p_equal}".replace("= <", "< ")


def sections_of(table: pd.DataFrame, caption: Caption, names: list[str]) -> Iterator[Section]:
    for outcome, own in _by_outcome(table, caption):
        if "first" in own:
            for first, rows in _split(own, own["first"]):
                has_own_row = (rows["second"] == first).any()
                yield Section(outcome, "" if has_own_row else f"against {names[first]}", rows)
        elif caption.get("has_other_arms"):
            for contrast, rows in _split(own, own["contrast"]):
                yield Section(outcome, contrast, rows)
        elif "by" in caption:
            for level, rows in _split(own, _key(own, caption["by"], 1)):
                yield Section(outcome, level_title(caption["by"], level), rows)
        else:
            yield Section(outcome, "", own)


def _by_outcome(table: pd.DataFrame, caption: Caption) -> Iterator[tuple[str, pd.DataFrame]]:
    if not caption["has_outcomes"]:
        yield "", table
        return
    for outcome, rows in _split(table, _key(table, "outcome", -1)):
        yield f"{caption['response']} = {outcome}", rows


def _key(table: pd.DataFrame, name: str, position: int) -> "pd.Series[Any]":
    """A level of the index, or the column that reset_index made of it. by= may share its name."""
    if name not in table.index.names:
        return table[name]
    return pd.Series(table.index.get_level_values(position))


def _split(table: pd.DataFrame, keys: "pd.Series[Any]") -> Iterator[tuple[Any, pd.DataFrame]]:
    codes, values = pd.factorize(keys, use_na_sentinel=False)
    for code, value in enumerate(values):
        yield value, table.iloc[np.flatnonzero(codes == code)]


def level_title(name: str, value: object) -> str:
    if pd.isna([value])[0]:
        return f"{name} missing"
    return f"{name} = {level_text(value)}"


def paper_table(table: pd.DataFrame, digits: int | None = None) -> Table:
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
    Table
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
    parts = list(sections_of(table, caption, caption["clusters"]))
    estimates = [part.rows(caption, caption["clusters"]) for part in parts]
    every = [row for rows in estimates for row in rows]
    columns = _sizes(parts, caption) | _estimates(every, caption, digits, "ci_low" in table)
    cells = zip(*columns.values(), strict=True)
    lines = []
    for part, rows in zip(parts, estimates, strict=True):
        if part.heading:
            lines.append(Row(part.heading))
        lines += [Row(row.label, next(cells), bool(part.heading)) for row in rows]
    return Table(list(columns), lines, _notes(table, parts, caption))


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


def _sizes(parts: list[Section], caption: Caption) -> dict[str, tuple[str, ...]]:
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
    rows: list[Estimate], caption: Caption, digits: int | None, has_intervals: bool
) -> dict[str, tuple[str, ...]]:
    is_ratio = caption.get("is_ratio", False)
    decimals = common_decimals(rows, is_ratio) if digits is None else digits
    is_survival = caption["column"] == "median"

    def text(row: Estimate) -> str:
        if is_survival and np.isnan(row.estimate):
            return "not reached"
        own = estimate_text(row, decimals, is_ratio, "not reached" if is_survival else "?")
        return own if has_intervals else own.removesuffix(" (no interval)")

    heading = captions.estimate_heading(caption) if has_intervals else caption["measure"]
    columns = {heading: tuple(map(text, rows))}
    p_values = tuple(p_text(row.p_value) for row in rows)
    if any(p_values):
        columns[captions.p_heading(caption)] = p_values
    return columns


def _notes(table: pd.DataFrame, parts: list[Section], caption: Caption) -> list[str]:
    quantity = ": ".join(filter(None, [caption.get("subject"), caption["quantity"]]))
    notes = [
        f"{quantity}, {caption['adjustment']}",
        captions.intervals(caption) if "ci_low" in table else caption["errors"],
    ]
    if "p_equal" in table:
        for part in parts:
            notes.append(f"for {part.heading}, {part.equality}" if part.heading else part.equality)
    return [f"{note[0].upper()}{note[1:]}." for note in notes]
