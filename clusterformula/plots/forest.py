"""Forest plots of `cluster_contrasts` and `cluster_effects`.

Each estimate has a row, with its interval drawn and written out. Every number is the table's, in
the words that `paper_table` gives it, so a figure and its table cannot disagree.
"""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.digits import number
from clusterformula.errors import ClusterFormulaError
from clusterformula.models.fitted import read_design
from clusterformula.models.terms import TermChoice, choose_term
from clusterformula.plots.canvas import (
    BLUE,
    GREY,
    POINTS_PER_INCH,
    axes,
    fit_tick_labels,
    in_points,
    keep_within,
    largest_size,
    literal,
    room,
    wrapped,
)
from clusterformula.reporting import captions
from clusterformula.reporting.estimates import cluster_contrasts, cluster_effects
from clusterformula.reporting.paper import (
    Estimate,
    common_decimals,
    estimate_text,
    p_text,
    sections_of,
)

_MOST_ROWS = 300
_MOST_SPACIOUS_ROWS = 20
_LOG_STEPS = ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))
# Lengths are in points.
_FONT = 9
_GAP = 12
_PLOT_WIDTH = 230
_NARROW = 400

_MOST_CLUSTERS_IN_PAIRS = 6
_LABEL_WIDTH = 52


class ForestSection(NamedTuple):
    """Rows under a heading, which may be empty, and above a note."""

    heading: str
    rows: list[Estimate]
    note: str = ""


class Forest(NamedTuple):
    sections: list[ForestSection]
    is_ratio: bool
    axis_label: str
    estimate_heading: str
    p_heading: str


def _draw_forest(ax: Any, forest: Forest) -> Any:
    rows = [row for section in forest.sections for row in section.rows]
    if len(rows) > _MOST_ROWS:
        raise ClusterFormulaError(
            f"A figure cannot show {len(rows):,} estimates. Fit fewer clusters or levels, or "
            "read them in the table from cluster_contrasts or cluster_effects."
        )
    is_narrow = ax is not None and in_points(ax, ax.bbox.width) < _NARROW
    lines = list(_lines(forest, rows, is_narrow))
    ax = axes(ax, _size(forest, lines))
    frame = ax.figure.bbox.padded(-4) if len(ax.figure.axes) == 1 else ax.get_tightbbox()
    places = np.array([place for place, line in enumerate(lines) if line.row is not None])
    ax.set_ylim(len(lines) - 0.4, -0.6)
    _draw_estimates(ax, rows, places, forest.is_ratio)
    ax.set_xlabel(literal(forest.axis_label), fontsize=_FONT)
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="x", labelsize=_FONT)
    _write_lines(ax, forest, lines)
    keep_within(ax, frame)
    _set_ticks(ax, forest.is_ratio)
    return ax


class _Line(NamedTuple):
    """One line of print: a row, a heading or a note."""

    label: str = ""
    estimate: str = ""
    p_value: str = ""
    row: Estimate | None = None


def _lines(forest: Forest, rows: list[Estimate], is_narrow: bool) -> Iterator[_Line]:
    decimals = common_decimals(rows, forest.is_ratio)
    length = 45
    lines = 2
    if len(rows) > _MOST_SPACIOUS_ROWS:
        length = 60
        lines = 1
    if is_narrow:
        length //= 2
        lines += 1
    for section in forest.sections:
        if section.heading:
            yield _Line(wrapped(section.heading, length, lines))
        for row in section.rows:
            label = wrapped(row.label, length, lines)
            estimate = estimate_text(row, decimals, forest.is_ratio)
            estimate = estimate.replace("inf", "∞").replace("-", "\N{MINUS SIGN}")
            yield _Line(label, estimate, p_text(row.p_value), row)
        if section.note:
            yield _Line(estimate=section.note)


def _estimate_width(forest: Forest, lines: list[_Line]) -> float:
    """A note may run on under the p-values."""
    texts = [forest.estimate_heading, *(line.estimate for line in lines if line.row is not None)]
    # Hinting widens text on a screen.
    return 1.05 * float(largest_size(texts, _FONT)[0])


def _size(forest: Forest, lines: list[_Line]) -> tuple[float, float]:
    label_width, label_height = largest_size([line.label for line in lines], _FONT)
    width = 1.1 * label_width + _PLOT_WIDTH + _estimate_width(forest, lines) + 90
    padding = 8 if len(lines) <= _MOST_SPACIOUS_ROWS else 3
    below = largest_size([forest.axis_label], _FONT)[1]
    height = len(lines) * (label_height + padding) + below + 60
    return width / POINTS_PER_INCH, height / POINTS_PER_INCH


def _draw_estimates(ax: Any, rows: list[Estimate], places: Floats, is_ratio: bool) -> None:
    figures = np.array([[row.estimate, row.low, row.high] for row in rows]).T
    null = 1.0 if is_ratio else 0.0
    if is_ratio:
        with np.errstate(divide="ignore", invalid="ignore"):
            left, right = np.exp(_limits(np.log(figures)))
        ax.set_xscale("log")
    else:
        left, right = _limits(figures)
    ax.set_xlim(left, right)
    ax.axvline(null, color=GREY, linewidth=0.8, linestyle="--")
    estimates, low, high = figures.clip(left, right)
    ax.hlines(places, low, high, color=BLUE, label="interval")
    is_inside = estimates == figures[0]
    style = {"linestyle": "none", "color": BLUE, "markersize": 5, "clip_on": False}
    ax.plot(estimates[is_inside], places[is_inside], marker="s", label="estimate", **style)
    for edge, is_beyond, arrow in ((left, figures < left, "<"), (right, figures > right, ">")):
        cut = places[is_beyond.any(axis=0)]
        ax.plot(np.full(len(cut), edge), cut, marker=arrow, label="off the scale", **style)
    references = places[[row.is_reference for row in rows]]
    nulls = np.full(len(references), null)
    ax.plot(nulls, references, marker="s", markerfacecolor="white", label="reference", **style)
    # An empty line that is not clipped would claim room at the figure's origin.
    for line in ax.lines:
        line.set_in_layout(False)


def _limits(figures: Floats) -> Floats:
    """Around 0 and the estimates, and the intervals but for any that would dwarf the rest."""
    finite = np.where(np.isfinite(figures), figures, np.nan)
    estimates = np.append(finite[0], 0.0)
    lowest = np.nanmin(estimates)
    highest = np.nanmax(estimates)
    widths = finite[2] - finite[1]
    usual = np.nanmedian(widths) if np.isfinite(widths).any() else np.inf
    reach = max((highest - lowest) / 2, 2 * usual)
    left = max(np.nanmin(np.append(finite, 0.0)), lowest - reach)
    right = min(np.nanmax(np.append(finite, 0.0)), highest + reach)
    margin = 0.06 * (right - left) or 1.0
    return np.array([left - margin, right + margin])


def _write_lines(ax: Any, forest: Forest, lines: list[_Line]) -> None:
    ax.set_yticks(range(len(lines)), [literal(line.label) for line in lines], fontsize=_FONT)
    ax.tick_params(axis="y", length=0, pad=8)
    fit_tick_labels(ax.yaxis, room(ax)[1] / len(lines), _FONT)
    p_offset = _estimate_width(forest, lines) + 2 * _GAP

    def write(texts: tuple[str, str], place: float, **style: Any) -> None:
        for text, offset in zip(texts, (_GAP, p_offset), strict=True):
            at = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
            ax.annotate(text, (1, place), (offset, 0), annotation_clip=False, **at, **style)

    has_tests = any(line.p_value for line in lines)
    headings = (forest.estimate_heading, forest.p_heading if has_tests else "")
    write(headings, ax.get_ylim()[1], va="bottom", fontsize=_FONT, fontstyle="italic")
    for place, (line, label) in enumerate(zip(lines, ax.get_yticklabels(), strict=True)):
        style = {"va": "center", "fontsize": label.get_fontsize(), "visible": label.get_visible()}
        if line.row is None:
            label.set_fontweight("bold")
            style["fontstyle"] = "italic"
        write((line.estimate, line.p_value), place, **style)


def _set_ticks(ax: Any, is_ratio: bool) -> None:
    """The most ticks whose labels stay apart."""
    ax.minorticks_off()
    left, right = ax.get_xlim()
    width = room(ax)[0]
    for candidates in _tick_choices(left, right, is_ratio):
        ticks = candidates[(candidates >= left) & (candidates <= right)]
        labels = [number(tick, 12).replace("-", "\N{MINUS SIGN}") for tick in ticks]
        places = ax.transLimits.transform(ax.transScale.transform(np.outer(ticks, [1, 1])))[:, 0]
        if (np.diff(places) * width > largest_size(labels, _FONT)[0] + _GAP / 2).all():
            break
    ax.set_xticks(ticks, labels)


def _tick_choices(left: float, right: float, is_ratio: bool) -> Iterator[Floats]:
    """From many to few. Each holds the value of no difference."""
    if not is_ratio or right / left < 3:
        null = 1.0 if is_ratio else 0.0
        power = 10 ** np.floor(np.log10((right - left) / 2.5))
        for step in power * np.array([0.5, 1, 2, 5, 10, 20, 50]):
            if (right - left) / step <= 8:
                yield null + step * np.arange(-8, 9)
        return
    exponents = np.arange(np.floor(np.log10(left)), np.ceil(np.log10(right)) + 1)
    for steps in _LOG_STEPS:
        yield np.outer(10**exponents, steps).ravel()
    for stride in range(2, len(exponents) + 1):
        yield 10 ** exponents[exponents % stride == 0]


def plot_contrasts(
    fit: Any,
    ax: Any = None,
    *,
    adjust: str | None = "holm",
    adjusted: bool = False,
    alpha: float = 0.05,
    scale: str | None = None,
    reference: int | str | None = None,
    include_reference: bool = True,
    term: TermChoice = None,
    cov_type: str | None = None,
) -> Any:
    """Draw `cluster_contrasts` as a forest plot, and return the Axes.

    Ratios are on a log axis. An arrow marks an interval or estimate that goes off the scale.

    Parameters
    ----------
    fit, adjust, adjusted, alpha, scale, term, cov_type
        As in `cluster_contrasts`.
    ax : Axes, optional
        Where to draw. By default, a new figure.
    reference : int, str or "largest", optional
        The cluster that the others are compared with, by number or by name. By default every pair
        is drawn, or with more than six clusters, those of the largest.
    include_reference : bool, default True
        Whether a single reference has a row of its own. If not, a heading names it.
    """
    k = choose_term(read_design(fit), term).partition.k
    if k == 1:
        raise ClusterFormulaError("There is only one cluster, so nothing to contrast. Raise k.")
    if reference is None and k > _MOST_CLUSTERS_IN_PAIRS:
        reference = "largest"
    table = cluster_contrasts(
        fit, adjust, adjusted, alpha, scale=scale, reference=reference, term=term, cov_type=cov_type
    )
    caption = table.attrs["caption"]
    names = caption["clusters"]
    has_reference_row = include_reference and table["first"].nunique() == 1
    sections = []
    for part in sections_of(table, caption, names):
        rows = part.rows(caption, names)
        if has_reference_row:
            first = table["first"].iloc[0]
            rows.insert(first, Estimate(names[first], is_reference=True))
        sections.append(ForestSection(part.outcome if has_reference_row else part.heading, rows))
    return _draw_forest(ax, _forest(sections, caption))


def plot_effects(
    fit: Any,
    variable: str,
    ax: Any = None,
    *,
    alpha: float = 0.05,
    scale: str | None = None,
    reference: Hashable | None = None,
    term: TermChoice = None,
    cov_type: str | None = None,
) -> Any:
    """Draw `cluster_effects` as a forest plot, with the test of equal effects. Return the Axes.

    Ratios are on a log axis. An arrow marks an interval or estimate that goes off the scale.

    Parameters
    ----------
    fit, variable, alpha, scale, reference, term, cov_type
        As in `cluster_effects`.
    ax : Axes, optional
        Where to draw. By default, a new figure.
    """
    table = cluster_effects(
        fit, variable, alpha, scale=scale, reference=reference, term=term, cov_type=cov_type
    )
    caption = table.attrs["caption"]
    names = caption["clusters"]
    size = "cluster n" if caption["has_other_arms"] else "n"
    sections = []
    for part in sections_of(table, caption, names):
        rows = [
            row._replace(label=f"{row.label} ({size}={number(count)})")
            for row, count in zip(part.rows(caption, names), part.table["n"], strict=True)
        ]
        sections.append(ForestSection(part.heading, rows, part.equality))
    return _draw_forest(ax, _forest(sections, caption))


def _forest(sections: list[ForestSection], caption: captions.Caption) -> Forest:
    quantity = caption["quantity"]
    if caption["is_ratio"]:
        quantity += " (log scale)"
    lines = [caption.get("subject"), quantity, caption["adjustment"], captions.intervals(caption)]
    return Forest(
        sections,
        is_ratio=caption["is_ratio"],
        axis_label="\n".join(wrapped(line, _LABEL_WIDTH, lines=3) for line in lines if line),
        estimate_heading=captions.estimate_heading(caption),
        p_heading=captions.p_heading(caption),
    )
