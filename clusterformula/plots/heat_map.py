"""The figure of any number of columns: means with their intervals, beside the centres.

The centres are a table of coloured cells, a row for each cluster. Where a cluster has several
means, as with by= or several outcomes, they are dots side by side.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering.space import layout
from clusterformula.columns import Category
from clusterformula.columns.names import unquoted
from clusterformula.digits import number
from clusterformula.plots.canvas import (
    BLUE,
    GREY,
    LINE_HEIGHT,
    POINTS_PER_INCH,
    Style,
    axes,
    cluster_names,
    fit_tick_labels,
    largest_size,
    legend_above,
    legend_text,
    literal,
    plain_numbers,
    room,
    shortened,
    split_below,
    split_off,
    wrapped,
)
from clusterformula.plots.scene import Scene

_MOST_COLUMNS = 40
NAME_FONT = 9
_CELL_FONT = 8
_SMALLEST_CELL_FONT = 5.5
_LONGEST_NAME = 36
_MOST_NUMBERS = 400
_CELL_MARGIN = 6
_LEAST_BREADTH = 14
_TALLEST_BAR = 3  # In inches.

# Lengths are in points.
_PAGE_WIDTH = 600
_MEANS_LENGTH = 150
_COLOUR_BAR = 80
_LEAST_CELLS_WIDTH = 150
_MOST_SPACIOUS_ROWS = 12

OBSERVED = {"marker": "x", "linestyle": "none", "markersize": 7, "markeredgewidth": 0.8}

# In points.
_DOTS_WIDTH = 230
_MARGINS = 130
_TALLEST = 700


@dataclass(frozen=True)
class HeatMap:
    """Each field has an entry for each column that is shown. Lengths are in points."""

    names: list[str]
    scores: Floats
    """Shape (columns, clusters). NaN for levels without an order, which have no mean."""
    texts: list[list[str]]
    """By cluster. There are none for a number, where the cells are too many to read."""
    title: str

    @classmethod
    def of(cls, scene: Scene) -> "HeatMap":
        space = scene.partition.space
        centers = space.decode(scene.partition.rule.centers)
        shares = _commonest_shares(scene)
        shown = _telling_columns(scene)
        scores = np.full((len(shown), scene.partition.k), np.nan)
        texts = []
        for row, column in enumerate(shown):
            kind = space.column_kinds[column]
            own = [kind.cell_text(value) for value in centers[column].tolist()]
            if column in shares:
                own = list(map("{} {:.0%}".format, own, shares[column]))
            else:
                scores[row] = _scores(scene, column, centers[column])
            texts.append(own if column in shares or scores.size <= _MOST_NUMBERS else [])
        names = [shortened(unquoted(space.names[column]), _LONGEST_NAME) for column in shown]
        title = "centres"
        if len(shown) < len(centers):
            title += f": the {len(shown)} of {len(centers)} columns\nthat differ most"
        return cls(names, scores, texts, title)

    @property
    def lines(self) -> Ints:
        """How many each column's texts can take: a level's share may go under its name."""
        lines: Ints = np.where(np.isnan(self.scores).all(axis=1), 2, 1)
        return lines

    def breadths(self, is_stacked: bool = False) -> Floats:
        """How wide each column's cells need to be, with or without shares under their levels."""
        texts = list(map(self._stacked, range(len(self.names)))) if is_stacked else self.texts
        widths = [largest_size(own or [""], _CELL_FONT)[0] for own in texts]
        breadths: Floats = np.maximum(np.array(widths) + _CELL_MARGIN, _LEAST_BREADTH)
        return breadths

    def _stacked(self, column: int) -> list[str]:
        splits = self.lines[column] - 1
        return ["\n".join(text.rsplit(" ", splits)) for text in self.texts[column]]

    def draw_by_rows(self, ax: Any) -> None:
        """With cluster 0 as the top row, at height 0."""
        breadths = self.breadths()
        edges = np.concatenate([[0], np.cumsum(breadths)])
        middles = edges[:-1] + breadths / 2
        levels = np.arange(self.scores.shape[1])
        self._colour(ax, edges, np.append(levels, len(levels)) - 0.5, self.scores.T)
        slant = {"rotation": 60, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(middles, map(literal, self.names), fontsize=NAME_FONT, **slant)
        ax.set_yticks([])
        ax.set_title(self.title, fontsize="medium")
        width, height = room(ax)
        breadths *= width / edges[-1]
        fit_tick_labels(ax.xaxis, breadths.min(), NAME_FONT)
        for column, middle in enumerate(middles):
            cell = np.array([breadths[column], height / len(levels)])
            self._write(ax, column, [(middle, level) for level in levels], cell)

    def draw_by_columns(self, ax: Any, cluster_labels: list[str], above: Any) -> None:
        """With cluster 0 as the leftmost column, at 0, and in line with the axes `above`."""
        k = self.scores.shape[1]
        edges = np.concatenate([[0], np.cumsum(self.lines)])
        middles = edges[:-1] + self.lines / 2
        self._colour(ax, np.arange(k + 1) - 0.5, edges, self.scores, above)
        ax.set_yticks(middles, map(literal, self.names), fontsize=NAME_FONT)
        ax.set_xticks(range(k), map(literal, cluster_labels), fontsize=NAME_FONT)
        ax.set_ylabel(self.title.replace("\n", " "))
        if largest_size(cluster_labels, NAME_FONT)[0] > 0.95 * room(ax)[0] / k:
            ax.tick_params(axis="x", labelrotation=90)
            fit_tick_labels(ax.xaxis, room(ax)[0] / k, NAME_FONT)
        width, height = room(ax) / [k, edges[-1]]
        fit_tick_labels(ax.yaxis, height, NAME_FONT)
        for column, middle in enumerate(middles):
            cell = np.array([width, height * self.lines[column]])
            self._write(ax, column, [(level, middle) for level in range(k)], cell)

    @property
    def _farthest(self) -> float:
        return float(np.abs(np.nan_to_num(self.scores)).max())

    @property
    def _reach(self) -> float:
        """The score at either end of the colours."""
        return float(np.clip(self._farthest, 1, 3))

    def _colour(self, ax: Any, x: Floats, y: Floats, scores: Floats, *aligned: Any) -> None:
        """The `aligned` axes give up as much width to the colour bar as `ax` does."""
        style = {"cmap": "PuOr_r", "edgecolors": "white", "linewidth": 0.3}
        cells = ax.pcolormesh(x, y, scores, vmin=-self._reach, vmax=self._reach, **style)
        ax.set_ylim(y[-1], y[0])
        if np.isnan(scores).all():
            return
        # The bar stands at the foot of the cells, and no taller than they are.
        heights = [own.get_position().height for own in (ax, *aligned)]
        tallest = _TALLEST_BAR / ax.figure.bbox.height * ax.figure.dpi
        ax.figure.colorbar(
            cells,
            ax=[ax, *aligned],
            label="SDs from the mean",
            extend="both" if self._farthest > self._reach else "neither",
            shrink=min(heights[0], tallest) / sum(heights),
            anchor=(0, 0),
            pad=0.03,
        )

    def _write(self, ax: Any, column: int, places: list[Any], cell: Floats) -> None:
        """A column's texts, as large as fit in a cell of that size, if that is legible."""
        texts = self.texts[column]
        if not texts:
            return
        if cell[1] > 2 * LINE_HEIGHT * _CELL_FONT:
            texts = self._stacked(column)
        font_size = _CELL_FONT * min(1, *(cell - [2, 0]) / largest_size(texts, _CELL_FONT))
        if font_size < _SMALLEST_CELL_FONT:
            return
        style = {"ha": "center", "va": "center", "fontsize": font_size, "in_layout": False}
        for place, text, score in zip(places, texts, self.scores[column], strict=True):
            colour = "white" if abs(score) > 0.6 * self._reach else "black"
            ax.text(*place, literal(text), color=colour, **style)


def _telling_columns(scene: Scene) -> Ints:
    """All of them, or else those with the most variance between clusters, in their own order."""
    part = scene.partition
    centers = part.rule.centers / part.space.scales
    sizes = part.extents.sizes
    between = sizes @ np.square(centers - np.average(centers, axis=0, weights=sizes))
    by_column = np.empty(len(part.columns))
    for _, columns, coordinates in layout(part.space.kinds):
        by_column[columns] = between[coordinates].sum()
    return np.sort(np.argsort(-by_column, kind="stable")[:_MOST_COLUMNS])


def _commonest_shares(scene: Scene) -> dict[int, Floats]:
    """By unordered categorical column, the share of each cluster that has its commonest level."""
    centers = scene.partition.rule.centers
    return {
        columns.start: centers[:, coordinates].max(axis=1)
        for kind, columns, coordinates in layout(scene.partition.space.kinds)
        if type(kind) is Category
    }


def _scores(scene: Scene, column: int, centers: Floats) -> Floats:
    """Standard deviations from the mean, the short way round for a column that wraps."""
    values = scene.values[column]
    cycle = scene.partition.space.cycles[column]
    if cycle is not None:
        mean = cycle.direction(*np.mean(cycle.on_circle(values, 1.0), axis=1))
        values = cycle.unrolled(values, mean - cycle.period / 2)
        centers = cycle.unrolled(centers, mean - cycle.period / 2)
    scores: Floats = np.nan_to_num((centers - values.mean()) / (values.std() or np.inf))
    return scores


class _Plan(NamedTuple):
    """One way to arrange the figure."""

    has_cluster_rows: bool
    labels: list[str]
    """Of the clusters."""
    means_share: float
    width: float
    height: float


def draw_heat_map(ax: Any, scene: Scene) -> Any:
    """Clusters are rows. Where that is too wide and the other way is not as wide, columns are."""
    heat_map = HeatMap.of(scene)
    plan = _plan(scene, heat_map)
    ax = axes(ax, (plan.width / POINTS_PER_INCH, plan.height / POINTS_PER_INCH))
    if plan.has_cluster_rows:
        _draw_means_beside(ax, scene, plan.labels)
        heat_map.draw_by_rows(split_off(ax, plan.means_share))
        fit_tick_labels(ax.yaxis, room(ax)[1] / len(plan.labels), NAME_FONT)
    else:
        _draw_means_above(ax, scene)
        heat_map.draw_by_columns(split_below(ax, plan.means_share), plan.labels, above=ax)
        # In axes smaller than planned, the label would be taller than they are.
        length = largest_size([ax.get_ylabel()], NAME_FONT)[0]
        ax.yaxis.label.set_fontsize(NAME_FONT * np.clip(room(ax)[1] / length, 0.6, 1))
    return ax


def _plan(scene: Scene, heat_map: HeatMap) -> _Plan:
    by_rows = _plan_by_rows(scene, heat_map)
    if by_rows.width <= _PAGE_WIDTH:
        return by_rows
    return min(by_rows, _plan_by_columns(scene, heat_map), key=lambda plan: plan.width)


def _labels(scene: Scene, *, length: int, lines: int, separator: str) -> list[str]:
    sizes = scene.means["n"].fillna(0)
    return [
        f"{wrapped(name, length, lines)}{separator}(n={number(size)})"
        for name, size in zip(cluster_names(scene.partition), sizes, strict=True)
    ]


def _plan_by_rows(scene: Scene, heat_map: HeatMap) -> _Plan:
    k = scene.partition.k
    labels = _labels(scene, length=45, lines=1, separator=" ")
    row_height = 14.0
    if k <= _MOST_SPACIOUS_ROWS:
        labels = _labels(scene, length=24, lines=3, separator=" ")
        row_height = 26.0
    label_width, label_height = largest_size(labels, NAME_FONT)
    row_height = max(label_height + 3, row_height)
    cells_width = max(heat_map.breadths().sum(), _LEAST_CELLS_WIDTH) + _COLOUR_BAR
    below = max(largest_size(heat_map.names, NAME_FONT)[0], 60)
    return _Plan(
        has_cluster_rows=True,
        labels=labels,
        means_share=_MEANS_LENGTH / (_MEANS_LENGTH + cells_width - _COLOUR_BAR),
        width=label_width + _MEANS_LENGTH + cells_width + 50,
        height=max(k * row_height, 110) + below + 50,
    )


def _plan_by_columns(scene: Scene, heat_map: HeatMap) -> _Plan:
    k = scene.partition.k
    cells_width = max(k * heat_map.breadths(is_stacked=True).max(), 340)
    labels = _labels(scene, length=12, lines=6, separator="\n")
    label_width, below = largest_size(labels, NAME_FONT)
    if k * (label_width + 8) <= _PAGE_WIDTH - _MEANS_LENGTH:
        cells_width = max(cells_width, k * (label_width + 8))
    elif label_width > 0.9 * cells_width / k:
        labels = _labels(scene, length=45, lines=1, separator=" ")
        below = largest_size(labels, NAME_FONT)[0]
    cells_height = max(13 * heat_map.lines.sum(), 110)
    return _Plan(
        has_cluster_rows=False,
        labels=labels,
        means_share=_MEANS_LENGTH / (_MEANS_LENGTH + cells_height),
        width=largest_size(heat_map.names, NAME_FONT)[0] + cells_width + _COLOUR_BAR + 50,
        height=_MEANS_LENGTH + cells_height + below + 30,
    )


def _means_label(scene: Scene) -> str:
    """Narrow, since the means take only a part of the figure."""
    lines = [*scene.mean_label.split("\n"), "with 95% interval"]
    return "\n".join(wrapped(line, 30, lines=2) for line in lines)


def _draw_means_beside(ax: Any, scene: Scene, labels: list[str]) -> None:
    means = scene.means
    levels = np.arange(len(means))
    ax.hlines(levels, means["ci_low"], means["ci_high"], color=BLUE)
    ax.plot(means["mean"], levels, "o", color=BLUE, markersize=5)
    ax.set_yticks(levels, map(literal, labels), fontsize=NAME_FONT)
    ax.set_xlabel(_means_label(scene), fontsize=NAME_FONT)
    ax.set_ylim(len(means) - 0.5, -0.5)
    ax.locator_params(axis="x", nbins=3)
    plain_numbers(ax.xaxis)
    ax.tick_params(axis="x", labelsize=NAME_FONT)
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)


def _draw_means_above(ax: Any, scene: Scene) -> None:
    means = scene.means
    levels = np.arange(len(means))
    ax.vlines(levels, means["ci_low"], means["ci_high"], color=BLUE)
    ax.plot(levels, means["mean"], "o", color=BLUE, markersize=5)
    ax.set_xticks(levels, [""] * len(levels))
    ax.set_ylabel(_means_label(scene), fontsize=NAME_FONT)
    ax.set_xlim(-0.5, len(means) - 0.5)
    ax.locator_params(axis="y", nbins=5)
    plain_numbers(ax.yaxis)
    ax.tick_params(axis="y", labelsize=NAME_FONT)
    ax.grid(axis="x", color="0.92")
    ax.set_axisbelow(True)


def draw_dots(ax: Any, scenes: list[Scene], label: str, has_observed: bool = False) -> Any:
    scene = scenes[0]
    heat_map = HeatMap.of(scene)
    names = cluster_names(scene.partition)
    cells_width = max(heat_map.breadths().sum(), 120)
    width = largest_size(_row_labels(names), NAME_FONT)[0] + _DOTS_WIDTH + cells_width + _MARGINS
    height = dots_height(scenes) + largest_size(heat_map.names, NAME_FONT)[0] + 90
    ax = axes(ax, (width / POINTS_PER_INCH, height / POINTS_PER_INCH))
    mark_dots(ax, scenes, names, label, has_observed)
    heat_map.draw_by_rows(split_off(ax, _DOTS_WIDTH / (_DOTS_WIDTH + cells_width)))
    legend_above(ax)
    fit_tick_labels(ax.yaxis, room(ax)[1] / scene.partition.k, NAME_FONT)
    return ax


def dots_height(scenes: list[Scene]) -> float:
    return float(np.clip(scenes[0].partition.k * max(8 * len(scenes) + 6, 26), 130, _TALLEST))


def mark_dots(
    ax: Any, scenes: list[Scene], names: list[str], label: str, has_observed: bool
) -> None:
    """A row for each cluster, from the top, with a dot for each scene."""
    levels = np.arange(len(names))
    shifts = np.linspace(-0.5, 0.5, len(scenes) + 2)[1:-1]
    for position, (shift, scene) in enumerate(zip(shifts, scenes, strict=True)):
        colour, _, marker = Style.at(position)
        means = scene.means
        heights = levels + shift
        ax.hlines(heights, means["ci_low"], means["ci_high"], color=colour)
        ax.plot(
            means["mean"], heights, marker, color=colour, ms=4.5, label=legend_text(scene.title)
        )
        if has_observed:
            ax.plot(means["observed"], heights, color=colour, **OBSERVED)
    if has_observed:
        ax.plot([], [], color=GREY, label="observed", **OBSERVED)
    for level in levels[1:]:
        ax.axhline(level - 0.5, color=GREY, linewidth=0.6, linestyle=":")
    ax.set_yticks(levels, map(literal, _row_labels(names)), fontsize=NAME_FONT)
    ax.set_xlabel(f"{label}\nwith 95% interval", fontsize=NAME_FONT)
    ax.set_ylim(len(levels) - 0.5, -0.5)
    ax.locator_params(axis="x", nbins=4)
    ax.tick_params(axis="x", labelsize=NAME_FONT)


def _row_labels(names: list[str]) -> list[str]:
    return [wrapped(name, 26, lines=2 if len(names) <= 20 else 1) for name in names]
