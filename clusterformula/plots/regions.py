"""The figure of two columns: a map of the clusters, shaded by their means.

Outlines come from labelling a grid, so they suit any rule. On the map stand the rows, and the
clusters' centres and names. Latitude and longitude are drawn north up, in one piece, and in true
proportions at the middle.
"""

import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering.partition import Partition
from clusterformula.columns.cycle import Cycle
from clusterformula.digits import number
from clusterformula.errors import import_extra
from clusterformula.plots.canvas import (
    POINTS_PER_INCH,
    axes,
    concise_dates,
    largest_size,
    legend_above,
    literal,
    plain_numbers,
    room,
    text_size,
    wrapped,
)
from clusterformula.plots.scene import MOST_POINTS, Scene

_HALVINGS = 16

Labeller = Callable[[Floats], Ints]
"""Gives the cluster of each point of an array of shape (2, points)."""

# Dots alone would hide too many rows if more than this share repeat an earlier one.
_MOST_HIDDEN = 0.05
_LARGEST_SINGLE_ROW = 16  # In square points.
# More text than this would cover the map.
_MOST_NAME_CHARACTERS = 120
_MOST_LARGE_LABELS = 15
_KEY_FONT = 7
_KEY_WIDTH = 420
_KEY_GAP = 12
_PLACES_TRIED = 2000

_EVEN_LINES = 360
_QUANTILE_LINES = 60
_LABEL_WIDTH = 45

# Of the map's height over its width.
_FLATTEST = 0.5
_TALLEST = 1.2


class Border(NamedTuple):
    """Closed curves round all of a cluster's parts and holes."""

    level: int
    vertices: Floats
    """Shape (2, vertices)."""
    codes: Ints
    """As in a matplotlib Path."""


def _trace_outlines(label: Labeller, x: Floats, y: Floats) -> list[Border]:
    """The clusters that hold a node of the grid of ascending `x` and `y`.

    Marching squares finds the edges of the grid that a border crosses, and bisection finds where.
    So every vertex lies on the true border, and only a corner can be off, by less than a cell.
    """
    contourpy = import_extra("contourpy", "plot")
    nodes = np.reshape(np.meshgrid(x, y), (2, -1))
    labels = label(nodes).reshape(len(y), len(x))
    outlines = []
    for level in np.unique(labels).tolist():
        is_member = labels == level
        generator = contourpy.contour_generator(z=is_member, fill_type="ChunkCombinedCode")
        (midpoints,), (codes,) = generator.filled(0.5, 1.5)
        # Each is halfway between two nodes, or else on a node of the frame.
        before = np.floor(midpoints.T + 0.25).astype(np.intp)
        after = np.ceil(midpoints.T - 0.25).astype(np.intp)
        starts_inside = is_member[before[1], before[0]]
        inner = np.where(starts_inside, before, after)
        outer = np.where(starts_inside, after, before)
        inside = np.array([x[inner[0]], y[inner[1]]])
        outside = np.array([x[outer[0]], y[outer[1]]])
        outlines.append(Border(level, _last_inside(label, level, inside, outside), codes))
    return outlines


def _last_inside(label: Labeller, level: int, inside: Floats, outside: Floats) -> Floats:
    for _ in range(_HALVINGS):
        middle = inside / 2 + outside / 2
        is_member = label(middle) == level
        inside = np.where(is_member, middle, inside)
        outside = np.where(is_member, outside, middle)
    return inside


def _draw_rows(ax: Any, scene: Scene, points: Floats) -> None:
    """`points` has shape (2, rows), in the axes' own numbers. Tied rows share one larger dot."""
    shown = pd.DataFrame(points[:, scene.shown].T)
    style = {**scene.point_style, "color": "black"}
    if shown.duplicated().mean() <= _MOST_HIDDEN:
        ax.scatter(shown[0], shown[1], **style)
        return
    dots = _counts(points[:, scene.rows])
    # The panels of by= share the scale of all the rows.
    overall = dots if len(scene.rows) == points.shape[1] else _counts(points)
    largest = np.clip(12_000 / len(overall), 40, 300)
    area = min(_LARGEST_SINGLE_ROW, largest / overall["count"].max())
    if len(dots) > MOST_POINTS:
        dots = dots.merge(shown.drop_duplicates())
    x, y, counts = dots.to_numpy().T
    notes = f"area shows count, up to {overall['count'].max():,}"
    if counts.sum() < len(scene.rows):
        notes += f"; {counts.sum():,.0f} of {len(scene.rows):,} rows"
    ax.scatter(x, y, **{**style, "s": np.maximum(area * counts, 2), "label": f"data ({notes})"})


def _counts(points: Floats) -> pd.DataFrame:
    """Each distinct point, and its ``count``."""
    return pd.DataFrame(points.T).value_counts(sort=False).reset_index()


def _key_columns(part: Partition) -> list[str]:
    """The clusters' numbers and names, where the names are too much to write on the map."""
    if part.names is None or len("".join(part.names)) <= _MOST_NAME_CHARACTERS:
        return []
    entries = [
        f"{level}: {wrapped(name, 50, lines=3)}".replace("\n", "\n    ")
        for level, name in enumerate(part.names)
    ]
    count = np.clip(_KEY_WIDTH // (largest_size(entries, _KEY_FONT)[0] + _KEY_GAP), 1, part.k)
    return ["\n".join(column) for column in np.array_split(entries, int(count))]


def _key_height(part: Partition) -> float:
    return float(largest_size(_key_columns(part) or [""], _KEY_FONT)[1])


def _draw_key(ax: Any, columns: list[str]) -> None:
    width = largest_size(columns, _KEY_FONT)[0] + _KEY_GAP
    for position, column in enumerate(columns):
        ax.annotate(
            literal(column),
            xy=(0, 0),
            xycoords=(ax.transAxes, ax.xaxis.label),
            xytext=(position * width - 20, -6),
            textcoords="offset points",
            va="top",
            fontsize=_KEY_FONT,
        )


def _draw_center_labels(ax: Any, part: Partition, centers: Floats) -> None:
    """Call it last: labels that would meet are moved apart, in the room that is then left."""
    key = _key_columns(part)
    texts = [str(level) for level in range(part.k)]
    if key:
        _draw_key(ax, key)
    elif part.names is not None:
        texts = [wrapped(name, 18, lines=4) for name in part.names]
    font_size = 9 if part.k <= _MOST_LARGE_LABELS else 7
    sizes = np.array([text_size(text, font_size) for text in texts]) + font_size
    size = room(ax)
    wanted = ax.transLimits.transform(centers.T) * size
    places = _moved_apart(wanted, sizes, size)
    box = {"boxstyle": "round,pad=0.25", "facecolor": "white", "linewidth": 0.6}
    for text, center, place in zip(texts, centers.T, places / size, strict=True):
        x, y = ax.transLimits.inverted().transform(place)
        # The line and its dot lie hidden under a label that did not have to move.
        ax.plot([center[0], x], [center[1], y], "o-", color="black", mfc="white", ms=3, lw=0.6)
        style = {"ha": "center", "va": "center", "fontsize": font_size, "in_layout": False}
        ax.text(x, y, literal(text), bbox=box, zorder=4, **style)


def _moved_apart(wanted: Floats, sizes: Floats, frame: Floats) -> Floats:
    """Each box takes the first free place in the frame, along a spiral from where it is wanted."""
    steps = np.arange(_PLACES_TRIED)
    golden_angle = np.pi * (3 - np.sqrt(5))
    spiral = 4 * np.sqrt(steps) * np.exp(1j * golden_angle * steps)
    shifts = np.column_stack([spiral.real, spiral.imag])
    places = np.empty_like(wanted)
    for position, size in enumerate(sizes):
        tried = np.clip(wanted[position] + shifts, size / 2, frame - size / 2)
        gaps = np.abs(tried[:, None] - places[:position]) - (size + sizes[:position]) / 2
        clashes = (gaps < 0).all(axis=2).sum(axis=1)
        places[position] = tried[clashes.argmin()]
    return places


def draw_regions(ax: Any, scene: Scene) -> Any:
    rule = scene.partition.rule
    limits = column_limits(scene)
    centers = np.array(rule.space.decode(rule.centers))
    ax = axes(ax, regions_size(scene))
    return shade_regions(ax, scene, limits, points=scene.values, centers=centers, across=0)


def regions_size(scene: Scene, height: float = 4.8) -> tuple[float, float]:
    """In inches. A key to the clusters' names adds to the `height`."""
    return 7.0, height + _key_height(scene.partition) / POINTS_PER_INCH


def column_limits(scene: Scene) -> Floats:
    """Around the data, or one whole turn of a column that wraps."""
    limits = _padded_limits(scene.values)
    for column, cycle in enumerate(scene.partition.space.cycles):
        if cycle is not None:
            limits[column] = [cycle.start, cycle.start + cycle.period]
    return limits


def _padded_limits(values: Floats) -> Floats:
    """Shape (columns, 2)."""
    low = values.min(axis=1)
    high = values.max(axis=1)
    margin = np.where(high > low, (high - low) * 0.04, 0.5)
    return np.column_stack([low - margin, high + margin])


def shade_regions(
    ax: Any, scene: Scene, limits: Floats, *, points: Floats, centers: Floats, across: int
) -> Any:
    """The arrays have a row for each column. The column `across` goes on the horizontal axis."""
    order = [across, 1 - across]
    placed = list(zip((ax.xaxis, ax.yaxis), order, strict=True))
    for axis, column in placed:
        axis.update_units(scene.on_axis(column, limits[column]))
        axis.set_label_text(textwrap.fill(scene.axis_label(column), _LABEL_WIDTH))
        concise_dates(axis)

    def on_axes(values: Floats) -> Floats:
        return np.array([axis.convert_units(scene.on_axis(at, values[at])) for axis, at in placed])

    x_limits, y_limits = on_axes(limits)
    ax.set(xlim=x_limits, ylim=y_limits)
    outlines = _outlines(scene, limits, points[:, scene.shown], centers)
    _fill(ax, scene, [own._replace(vertices=on_axes(own.vertices)) for own in outlines])
    if scene.has_points:
        _draw_rows(ax, scene, on_axes(points))
    ax.plot([], [], "s", color="black", mfc="white", mew=0.6, ms=9, label="cluster, at its centre")
    legend_above(ax)
    _draw_center_labels(ax, scene.partition, on_axes(centers))
    return ax


def _outlines(scene: Scene, limits: Floats, points: Floats, centers: Floats) -> list[Border]:
    rule = scene.partition.rule

    def label(places: Floats) -> Ints:
        # A map's margin may pass the last longitude.
        values = [
            own if cycle is None else cycle.shown(own)
            for own, cycle in zip(places, rule.space.cycles, strict=True)
        ]
        return rule.label_coordinates(rule.space.encode(values))

    lines = []
    for (low, high), values, own_centers in zip(limits, points, centers, strict=True):
        # In a skewed column, whole clusters can lie between two evenly spaced lines.
        dense = np.quantile(values, np.linspace(0, 1, _QUANTILE_LINES))
        every = np.concatenate([np.linspace(low, high, _EVEN_LINES), dense, own_centers])
        lines.append(np.unique(every[(every >= low) & (every <= high)]))
    return _trace_outlines(label, *lines)


def _fill(ax: Any, scene: Scene, outlines: list[Border]) -> None:
    path = import_extra("matplotlib.path", "plot").Path
    regions = import_extra("matplotlib.collections", "plot").PathCollection(
        [path(outline.vertices.T, outline.codes) for outline in outlines],
        array=scene.means["mean"].to_numpy()[[outline.level for outline in outlines]],
        cmap=_colour_map(),
        # Neighbours with similar means have similar colours, so the borders are drawn too.
        edgecolors="white",
        linewidths=1.0,
        joinstyle="round",
    )
    if scene.mean_limits is not None:
        regions.set_clim(scene.mean_limits)
    ax.add_collection(regions, autolim=False)
    bar = ax.figure.colorbar(regions, ax=ax, label=scene.mean_label, panchor=False)
    plain_numbers(bar.ax.yaxis)


def _colour_map() -> Any:
    """Viridis, paled so that black dots show on all of it. A cluster with no mean is grey."""
    matplotlib = import_extra("matplotlib", "plot")
    colours = 0.4 + 0.6 * matplotlib.colormaps["viridis"](np.linspace(0, 1, 256))[:, :3]
    return matplotlib.colors.ListedColormap(colours).with_extremes(bad="0.9")


def draw_map(ax: Any, scene: Scene, longitudes: Cycle) -> Any:
    rule = scene.partition.rule
    points = scene.values.copy()
    cut = longitudes.sparsest_cut(points[1], np.ones(points.shape[1]))
    (west,) = longitudes.shown(np.array([cut]))
    points[1] = longitudes.unrolled(points[1], west)
    limits = _widened(_padded_limits(points))
    centers = np.array(rule.space.decode(rule.centers))
    centers[1] = longitudes.unrolled(centers[1], limits[1].mean() - 180)
    stretch = _stretch(limits[0])
    height, width = np.ptp(limits, axis=1)
    ax = axes(ax, regions_size(scene, height=0.9 + 5.0 * min(stretch * height / width, _TALLEST)))
    # Held to the left, where the layout has made room for the labels.
    ax.set_aspect(stretch, anchor="W")
    if width > 90:
        # These steps divide 360, so that ticks stay round beyond the last longitude.
        ax.locator_params(axis="x", steps=[1, 2, 3, 6, 10])
    ax.xaxis.set_major_formatter(lambda place, _: number(longitudes.shown(np.array([place]))[0], 9))
    return shade_regions(ax, scene, limits, points=points, centers=centers, across=1)


def _stretch(latitudes: Floats) -> float:
    """A degree of longitude shrinks with the cosine of the latitude."""
    return float(1 / np.cos(np.radians(latitudes.clip(-90, 90).mean())))


def _widened(limits: Floats) -> Floats:
    """A narrow strip of a map would have no room for its ticks and labels."""
    height, width = np.ptp(limits, axis=1)
    stretch = _stretch(limits[0])
    least_height = _FLATTEST * width / stretch
    least_width = min(height * stretch / _TALLEST, 360)
    spans = np.maximum([height, width], [least_height, least_width])
    widened: Floats = limits.mean(axis=1, keepdims=True) + np.outer(spans, [-0.5, 0.5])
    widened[0] = widened[0].clip(-90, 90)
    return widened
