"""The figure of one column: the rows, a named step for each mean, and the straight line.

It takes scenes and their `Strip`. Several scenes are overlaid as series, or get a panel each.
"""

import textwrap
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats
from clusterformula.plots.canvas import (
    BLUE,
    GREY,
    POINTS_PER_INCH,
    RED,
    Style,
    cluster_names,
    concise_dates,
    in_points,
    legend_above,
    legend_text,
    literal,
    room,
)
from clusterformula.plots.scene import Scene
from clusterformula.plots.strip import (
    Points,
    Strip,
    area_per_weight,
    draw_points,
    mark_points_beyond,
    point_look,
    points_of,
    tick_own_units,
    usual_range,
)

_MOST_LINES = 3
# In points.
_GAP = 3

_LINE_PLACES = 101
_MARGIN = 0.05
_ROUNDING = 1e-12
# As shares of the axis.
_SHORT_STEP = 0.005
_BAR_SPACING = 0.025
_MARKS = {"markersize": 5.5, "markeredgecolor": "white", "markeredgewidth": 0.5}


def _name_steps(ax: Any, scene: Scene, strip: Strip) -> float:
    """Returns the height taken, in points. Names that do not fit go into the legend."""
    if scene.partition.k == 1:
        return 0
    # Positions on the page hold only once the figure is laid out.
    room(ax)
    names = scene.partition.names
    texts = [
        ax.annotate(
            str(level),
            (middle, 1),
            xycoords=ax.get_xaxis_transform(),
            xytext=(0, _GAP),
            textcoords="offset points",
            ha="center",
            va="bottom",
            fontsize="small",
        )
        for level, middle in zip(strip.clusters, _in_numbers(ax, strip, strip.middles), strict=True)
    ]
    wanted = cluster_names(scene.partition)
    most_lines = _MOST_LINES if names else 1
    if not _fit_names(texts, [wanted[own] for own in strip.clusters], ax, strip, most_lines):
        for text, level in zip(texts, strip.clusters, strict=True):
            text.set_text(str(level))
        _thin(texts)
        list_names(ax, names)
    height = max(text.get_window_extent().height for text in texts)
    return float(in_points(ax, height) + _GAP)


def list_names(ax: Any, names: tuple[str, ...] | None) -> None:
    """For the legend of a figure that shows only the clusters' numbers."""
    for level, name in enumerate(names or ()):
        ax.plot([], [], " ", label=literal(f"{level}: {name}"))


def _fit_names(texts: list[Any], names: list[str], ax: Any, strip: Strip, most_lines: int) -> bool:
    """Wrap each name to its step's width. Returns whether all can then be read."""
    for text, name, width in zip(texts, names, _pixel_widths(ax, strip), strict=True):
        text.set_text(literal(name))
        characters = len(name) * 0.85 * width / text.get_window_extent().width
        lines = textwrap.wrap(name, max(int(characters), 1), break_long_words=False)
        if len(lines) > most_lines:
            return False
        text.set_text(literal("\n".join(lines)))
    frame = ax.get_window_extent()
    is_inside = (
        texts[0].get_window_extent().x0 >= frame.x0 and texts[-1].get_window_extent().x1 <= frame.x1
    )
    return is_inside and all(_are_apart(*pair) for pair in pairwise(texts))


def _in_numbers(ax: Any, strip: Strip, places: Floats) -> Floats:
    """The axis's own, where it shows dates."""
    return np.asarray(ax.convert_xunits(strip.on_axis(places)), dtype=float)


def _pixel_widths(ax: Any, strip: Strip) -> Floats:
    edges = _in_numbers(ax, strip, strip.edges)
    places = np.column_stack([edges, np.zeros(len(edges))])
    return np.asarray(np.diff(ax.get_xaxis_transform().transform(places)[:, 0]))


def _thin(texts: list[Any]) -> None:
    """Hide the numbers that would overprint."""
    last = texts[0]
    for text in texts[1:]:
        if _are_apart(last, text):
            last = text
        else:
            text.set_visible(False)


def _are_apart(left: Any, right: Any) -> bool:
    gap = _GAP * left.figure.dpi / POINTS_PER_INCH
    return bool(left.get_window_extent().x1 + gap <= right.get_window_extent().x0)


def draw_steps(panels: list[Any], scenes: list[Scene], strip: Strip) -> None:
    """Each scene in a panel of its own, on one scale."""
    point_sets = [points_of(scene, strip) for scene in scenes if scene.has_points]
    for ax, points in zip(panels, point_sets, strict=False):
        draw_points(ax, points, strip, area_per_weight(point_sets), None)
        _list_points(ax, point_sets)
    for ax, scene in zip(panels, scenes, strict=True):
        _draw_means(ax, scene, strip)
    limits = _limits(scenes, point_sets, _draw_lines(panels, scenes, strip))
    for position, (ax, scene) in enumerate(zip(panels, scenes, strict=True)):
        ax.set(ylim=limits, ylabel=scene.labelled(scene.response_name))
        mark_points_beyond(ax, point_sets[position : position + 1], strip)
        finish(ax, scene, strip)


def overlay_steps(ax: Any, scenes: list[Scene], strip: Strip) -> Any:
    """Without straight lines, which would bury the steps."""
    point_sets = [points_of(scene, strip) for scene in scenes if scene.has_points]
    for position, points in enumerate(point_sets):
        draw_points(ax, points, strip, area_per_weight(point_sets), Style.at(position))
    draw_series(ax, scenes, strip)
    if point_sets:
        _list_points(ax, point_sets)
    scene = scenes[0]
    ax.set(
        ylim=_limits(scenes, point_sets, np.empty(0)), ylabel=scene.labelled(scene.response_name)
    )
    mark_points_beyond(ax, point_sets, strip)
    return finish(ax, scene, strip)


def _draw_lines(panels: list[Any], scenes: list[Scene], strip: Strip) -> Floats:
    """Returns all their heights."""
    drawn: list[Floats] = [np.empty(0)]
    if strip.line is not None:
        line = scenes[0].line
        grid = np.linspace(strip.edges[0], strip.edges[-1], _LINE_PLACES)
        columns = strip.line.columns
        curves = line.heights(columns(strip.places), columns(grid))
        look = {"color": RED, "linestyle": "--", "label": line.label(strip.line.name)}
        for ax, heights in zip(panels, curves, strict=True):
            if not np.isnan(heights).all():
                ax.plot(strip.on_axis(grid), heights, **look)
                drawn.append(heights)
    return np.concatenate(drawn)


def draw_series(ax: Any, scenes: list[Scene], strip: Strip) -> list[Floats]:
    """Bands would hide each other, so intervals are bars side by side. Returns their places."""
    widths = np.diff(strip.edges)
    spacing = np.minimum(widths / (len(scenes) + 1), _BAR_SPACING * widths.sum())
    places = []
    for position, scene in enumerate(scenes):
        style = Style.at(position)
        means = scene.means.iloc[strip.clusters]
        places.append(strip.middles + spacing * (position - (len(scenes) - 1) / 2))
        look = {"color": style.colour, "linestyle": style.dashes, "linewidth": 2.0}
        _draw_each_step(ax, strip, means, look)
        _draw_bars(ax, strip.on_axis(places[-1]), means, style)
        ax.plot([], [], marker=style.marker, label=legend_text(scene.title), **look, **_MARKS)
    ax.plot([], [], "|", color=GREY, markersize=10, markeredgewidth=1.2, label="95% interval")
    _draw_boundaries(ax, strip)
    return places


def _list_points(ax: Any, point_sets: list[Points]) -> None:
    """One entry in the legend for all, at a size that can be seen."""
    label = point_sets[0].label
    if any(points.label != label for points in point_sets):
        # The note in brackets holds for one scene alone.
        label = label.split(" (")[0]
    ax.scatter([], [], s=22, label=label, **point_look(point_sets[0], GREY))


def _draw_means(ax: Any, scene: Scene, strip: Strip) -> None:
    means = scene.means.iloc[strip.clusters]
    steps = _draw_each_step(ax, strip, means, {"color": BLUE, "linewidth": 2.2})
    steps[0].set_label(f"cluster {scene.statistic}")
    edges = strip.on_axis(strip.edges)
    for position, row in enumerate(means.itertuples()):
        span = edges[position : position + 2]
        band = ax.fill_between(span, row.ci_low, row.ci_high, color=BLUE, alpha=0.22, linewidth=0)
    band.set_label("95% interval")
    _draw_boundaries(ax, strip)
    # A very short step, such as that of a cluster of one value, could not be seen.
    is_short = np.diff(strip.edges) <= _SHORT_STEP * np.ptp(strip.edges)
    if is_short.any():
        _draw_bars(ax, strip.on_axis(strip.middles[is_short]), means[is_short], Style.at(0))


def _draw_boundaries(ax: Any, strip: Strip) -> None:
    for edge in strip.on_axis(strip.edges[1:-1]):
        ax.axvline(edge, color=GREY, linewidth=0.6, linestyle=":", alpha=0.8, zorder=0.5)


def _draw_each_step(ax: Any, strip: Strip, means: pd.DataFrame, look: dict[str, Any]) -> list[Any]:
    edges = strip.on_axis(strip.edges)
    steps = []
    for position, mean in enumerate(means["mean"]):
        span = edges[position : position + 2]
        steps += ax.plot(span, [mean, mean], solid_capstyle="butt", zorder=3, **look)
    return steps


def _draw_bars(ax: Any, places: Any, means: pd.DataFrame, style: Style) -> None:
    low, mean, high = means[["ci_low", "mean", "ci_high"]].to_numpy().T
    ax.vlines(places, low, high, color=style.colour, linewidth=1.2, zorder=3)
    ax.plot(places, mean, style.marker, color=style.colour, zorder=3.5, **_MARKS)


def finish(ax: Any, scene: Scene, strip: Strip) -> Any:
    """The horizontal axis, the clusters' names and the legend."""
    ax.set_xlabel(scene.axis_label(0))
    concise_dates(ax.xaxis)
    tick_own_units(ax.xaxis, scene, 0)
    if hasattr(ax.yaxis.get_major_formatter(), "set_useOffset"):
        # An offset or a power of ten would stand in the corner, among the names.
        ax.ticklabel_format(axis="y", useOffset=False, scilimits=(-6, 10))
    if strip.set_ticks is not None:
        strip.set_ticks(ax)
    legend_above(ax, gap=_name_steps(ax, scene, strip))
    return ax


def _limits(scenes: list[Scene], point_sets: list[Points], line: Floats) -> tuple[float, float]:
    """A few wild rows, a tiny cluster's interval or a line that soars would flatten the steps."""
    means, lows, highs = np.hstack([own.means[["mean", "ci_low", "ci_high"]].T for own in scenes])
    widths = (highs - lows)[np.isfinite(highs - lows)]
    reach = max(2 * np.median(widths) if len(widths) else 0, np.nanmax(means) - np.nanmin(means))
    needed = np.concatenate(
        [
            means,
            np.maximum(lows, means - reach),
            np.minimum(highs, means + reach),
            *map(usual_range, point_sets),
        ]
    )
    low = np.nanmin(needed)
    high = np.nanmax(needed)
    # Whatever lies only a little further out is shown too.
    others = np.concatenate([lows, highs, line, *(points.heights for points in point_sets)])
    slack = 0.3 * (high - low)
    near = others[(others >= low - slack) & (others <= high + slack)]
    low = near.min(initial=low)
    high = near.max(initial=high)
    margin = _MARGIN * (high - low)
    if high - low <= _ROUNDING * abs(high):
        margin = _MARGIN * abs(high) or 0.5
    return float(low - margin), float(high + margin)
