"""Survival curves by cluster, above their numbers at risk."""

from typing import Any, NamedTuple

import numpy as np

from clusterformula.arrays import Floats, Ints
from clusterformula.columns.names import unquoted
from clusterformula.formula.term import ClusterTerm
from clusterformula.inference.estimands import means_estimand
from clusterformula.inference.survival import Standardisation, SurvivalCurve, survival_curves
from clusterformula.inference.variables import Variable
from clusterformula.models.base import Model
from clusterformula.models.cox import Cox
from clusterformula.plots.canvas import (
    POINTS_PER_INCH,
    Panels,
    Style,
    axes,
    legend_above,
    literal,
    make_room,
    wrapped,
)
from clusterformula.plots.scene import Cells, as_asked, axis_text
from clusterformula.reporting.captions import other_terms

_ALPHA = 0.05
# In points.
_LINE_HEIGHT = 12
_TABLE_TOP = 40
_NAME_GAP = 20
# Beyond these numbers, marks for censored rows, bands and the table would hide the curves.
_MOST_MARKS = 150
_MOST_BANDS = 6
_MOST_TABLE_LINES = 12
_MOST_TIMES = 300
# Longer names would narrow the curves. The legend then has them, beside their numbers.
_LONGEST_ROW_NAME = 14


class _Curve(NamedTuple):
    cluster: int
    own: SurvivalCurve
    """Kaplan and Meier's, from the cluster's own rows."""
    times: Floats
    heights: Floats
    """Just after each time: the curve, and its lower and upper limits."""


def plot_survival(
    ax: Any,
    fitted: Model,
    term: ClusterTerm,
    *,
    adjusted: bool | None,
    by: Variable | None,
    has_points: bool,
) -> Any:
    """Each level of `by` has a panel."""
    cells = Cells.of(fitted, term, by)

    def standardise(is_adjusted: bool) -> Standardisation | None:
        if not is_adjusted:
            return None
        assert isinstance(fitted, Cox)
        return Standardisation(fitted, means_estimand(fitted, term, is_adjusted=True, by=by))

    model, adjustment = as_asked(standardise, other_terms(fitted, term, by), adjusted)
    every_curve = _curves(fitted, cells, model)
    label = "survival (Kaplan-Meier, unadjusted)"
    if model is not None:
        label = f"survival, {adjustment.text or 'as the model fits it'}"
    k = term.partition.k
    label = axis_text(label, "with 95% interval" if k <= _MOST_BANDS else None)
    observations = fitted.design_rows.observations
    span = (float(np.min(observations.extras.get("entry", 0.0))), observations.response.max())
    panels = None
    if by is not None:
        panels = Panels(ax, cells.titles, 2.6 + _table_height(k) / POINTS_PER_INCH)
    frames = [axes(ax)] if panels is None else panels.axes
    names = term.partition.describe()
    for level, frame in enumerate(frames):
        curves = [every_curve[cell] for cell in np.flatnonzero(cells.levels == level)]
        for curve in curves:
            # An adjusted curve is everyone's, so it lasts as long as anyone is followed.
            end = span[1] if model else curve.own.observations.response.max()
            _draw_curve(frame, curve, (span[0], end), names[curve.cluster], k <= _MOST_BANDS)
            if has_points and model is None and k <= _MOST_BANDS:
                _mark_censored(frame, curve)
        frame.set(
            xlim=span, ylim=(0, 1.02), xlabel=literal(unquoted(fitted.response[0])), ylabel=label
        )
        if panels is not None:
            # The table fixes the ticks, so they are thinned first.
            frame.locator_params(axis="x", nbins=4)
        if k <= _MOST_TABLE_LINES:
            _write_numbers_at_risk(frame, curves, term.partition.names)
    if panels is not None:
        return panels.finish()
    make_room(frames[0], _table_height(k))
    legend_above(frames[0])
    return frames[0]


def _table_height(k: int) -> float:
    return (k + 1) * _LINE_HEIGHT if k <= _MOST_TABLE_LINES else 0


def _curves(fitted: Model, cells: Cells, model: Standardisation | None) -> list[_Curve]:
    """One for each cell."""
    curves = []
    plain = survival_curves(fitted, cells.row_cells, _ALPHA, cov_type=None)[0]
    for cluster, own in zip(cells.clusters.tolist(), plain, strict=True):
        kept = _thinned(own.times)
        heights = np.vstack([own.survival, own.low, own.high])
        curves.append(_Curve(cluster, own, own.times[kept], heights[:, kept]))
    if model is None:
        return curves
    times = model.times[_thinned(model.times)]
    return [
        curve._replace(times=times, heights=heights)
        for curve, heights in zip(curves, model.curves(times, _ALPHA), strict=True)
    ]


def _thinned(times: Floats) -> Ints:
    """Positions that lie close together both in time and in the number of events."""
    if len(times) <= _MOST_TIMES:
        return np.arange(len(times))
    count = _MOST_TIMES // 2
    in_time = np.searchsorted(times, np.linspace(times[0], times[-1], count), side="right") - 1
    return np.union1d(in_time, np.linspace(0, len(times) - 1, count).astype(int))


def _draw_curve(
    ax: Any, curve: _Curve, span: tuple[float, float], name: str, has_band: bool
) -> None:
    colour, dashes, _ = Style.at(curve.cluster)
    times = np.concatenate([span[:1], curve.times, span[1:]])
    steps = np.hstack([np.ones((3, 1)), curve.heights])
    survival, low, high = np.hstack([steps, steps[:, -1:]])
    if not name.startswith(f"cluster {curve.cluster}"):
        name = f"{curve.cluster}: {name}"
    label = literal(wrapped(name, 60, lines=2))
    ax.step(times, survival, where="post", color=colour, linestyle=dashes, label=label)
    if has_band:
        ax.fill_between(times, low, high, step="post", color=colour, alpha=0.15, linewidth=0)


def _mark_censored(ax: Any, curve: _Curve) -> None:
    observations = curve.own.observations
    censored = observations.response[observations.extras["status"] == 0]
    if len(censored) <= _MOST_MARKS:
        survival = np.append(1.0, curve.heights[0])
        heights = survival[np.searchsorted(curve.times, censored, side="right")]
        colour = Style.at(curve.cluster).colour
        ax.scatter(censored, heights, marker="|", s=20, linewidths=0.8, color=colour)


def _write_numbers_at_risk(ax: Any, curves: list[_Curve], names: tuple[str, ...] | None) -> None:
    """Under each tick, a line for each cluster."""
    if names is not None and max(map(len, names)) > _LONGEST_ROW_NAME:
        names = None
    left, right = ax.get_xlim()
    ticks = np.array([tick for tick in ax.get_xticks() if left <= tick <= right])
    ax.set_xticks(ticks)

    def write(text: str, time: float, line: int, shift: float = 0, **style: Any) -> None:
        ax.annotate(
            text,
            xy=(time, 0),
            xycoords=("data", "axes fraction"),
            xytext=(shift, -_TABLE_TOP - line * _LINE_HEIGHT),
            textcoords="offset points",
            va="center",
            fontsize="small",
            **style,
        )

    write("at risk", left, 0, -_NAME_GAP, ha="right")
    for line, curve in enumerate(curves, start=1):
        colour = Style.at(curve.cluster).colour
        name = literal(names[curve.cluster]) if names else f"cluster {curve.cluster}"
        write(name, left, line, -_NAME_GAP, ha="right", color=colour)
        for tick, count in zip(ticks, curve.own.at_risk(ticks), strict=True):
            write(f"{count:,}", tick, line, ha="center", color=colour)
