"""What every figure is drawn on and with: axes, panels, colours, series' styles and text.

matplotlib is imported only when a figure is drawn. Users' text goes through `literal`, so that it
is never read as mathematics. Lengths are in points, and text is measured before it is given room.
Series stay apart in greyscale, and `Panels` share one scale, one legend and one colour bar.
"""

import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.clustering.partition import Partition
from clusterformula.errors import import_extra

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
YELLOW = "#B8A800"
GREY = "#666666"
CLUSTER_COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW)

_OWN_FIGURE = "clusterformula"
_MOST_LEGEND_COLUMNS = 6
_MOST_LARGE_ENTRIES = 16
# In points.
_CHARACTER_WIDTH = 5.2
_USUAL_LEGEND_HEIGHT = 30

POINTS_PER_INCH = 72
LINE_HEIGHT = 1.25
"""As a multiple of the font size."""
_SMALLEST_FONT = 5

# Their numbers have no factor in common with that of the colours, so combinations rarely repeat.
_DASHES = ("-", (0, (3, 1.2)), (0, (1, 1)), (0, (4, 1, 1, 1)))
_MARKERS = "os^Dv"

_PAGE_WIDTH = 8.0
_TITLE_CHARACTERS = 80
# In points.
_TITLE_PAD = 4
_TITLE_CHARACTER_WIDTH = 5.5


def axes(ax: Any, size: tuple[float, float] = (7.0, 4.4)) -> Any:
    """`ax`, or those of a new figure."""
    if ax is None:
        pyplot = import_extra("matplotlib.pyplot", "plot")
        figure, ax = pyplot.subplots(figsize=size, layout="constrained")
        figure.set_gid(_OWN_FIGURE)
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def cluster_colour(level: int) -> str:
    return CLUSTER_COLOURS[level % len(CLUSTER_COLOURS)]


def literal(text: Any) -> str:
    """matplotlib would read a pair of dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def legend_text(text: Any) -> str:
    """A legend would leave out a label that starts with an underscore."""
    label = literal(text)
    return f"\N{ZERO WIDTH SPACE}{label}" if label.startswith("_") else label


def legend_above(ax: Any, *, gap: float = 0, entries: dict[str, Any] | None = None) -> None:
    """Outside the data, `gap` points above the axes, and in as many columns as fit their width.

    `entries` has a handle for each label. By default they are those of the axes' artists.
    """
    handles, labels = ax.get_legend_handles_labels()
    if entries is not None:
        handles = list(entries.values())
        labels = list(entries)
    if not labels:
        return
    width = room(ax)[0]
    length = max(int(width / _CHARACTER_WIDTH) - 8, 12)
    labels = ["\n".join(wrapped(line, length, 3) for line in own.split("\n")) for own in labels]
    anchor = import_extra("matplotlib.transforms", "plot").offset_copy(
        ax.transAxes, ax.figure.figure, y=gap, units="points"
    )
    for columns in range(min(len(labels), _MOST_LEGEND_COLUMNS), 0, -1):
        legend = ax.legend(
            handles,
            labels,
            loc="lower left",
            bbox_to_anchor=(0, 1),
            bbox_transform=anchor,
            ncols=columns,
            frameon=False,
            fontsize="small" if len(labels) <= _MOST_LARGE_ENTRIES else "x-small",
            borderaxespad=0.1,
            columnspacing=1.2,
            handlelength=2.4,
            handletextpad=0.5,
            labelspacing=0.35,
        )
        size = in_points(ax, legend.get_window_extent().size)
        if size[0] <= width:
            break
    make_room(ax, size[1] - _USUAL_LEGEND_HEIGHT)


def make_room(ax: Any, height: float) -> None:
    """Make a figure of our own taller by so many points. A user's keeps its size."""
    figure = ax.figure
    if figure.get_gid() == _OWN_FIGURE and figure.get_constrained_layout() and height > 0:
        figure.set_figheight(figure.get_figheight() + height / POINTS_PER_INCH)


def split_off(ax: Any, kept: float) -> Any:
    """New axes in the right-hand part of the space of `ax`, which keeps the share `kept`."""
    if ax.get_subplotspec() is None:
        left, right = ax.get_position().splitx(kept)
        ax.set_position(left.shrunk(0.95, 1))
        return ax.figure.add_axes(right)
    halves = ax.get_subplotspec().subgridspec(1, 2, width_ratios=[kept, 1 - kept])
    ax.set_subplotspec(halves[0])
    return ax.figure.add_subplot(halves[1])


def split_below(ax: Any, kept: float) -> Any:
    """New axes in the lower part of the space of `ax`, which keeps the share `kept`."""
    if ax.get_subplotspec() is None:
        lower, upper = ax.get_position().splity(1 - kept)
        ax.set_position(upper)
        return ax.figure.add_axes(lower.shrunk(1, 0.97))
    halves = ax.get_subplotspec().subgridspec(2, 1, height_ratios=[kept, 1 - kept])
    ax.set_subplotspec(halves[0])
    return ax.figure.add_subplot(halves[1])


def text_size(text: str, font_size: float) -> Floats:
    """Its width and height."""
    font = import_extra("matplotlib.font_manager", "plot").FontProperties(size=font_size)
    measure = import_extra("matplotlib.textpath", "plot").text_to_path
    lines = text.split("\n")
    width = max(measure.get_text_width_height_descent(line, font, False)[0] for line in lines)
    return np.array([width, len(lines) * font_size * LINE_HEIGHT])


def largest_size(texts: Iterable[str], font_size: float) -> Floats:
    """The width of the widest and the height of the tallest."""
    sizes: Floats = np.max([text_size(text, font_size) for text in set(texts)], axis=0)
    return sizes


def shortened(text: str, length: int) -> str:
    """Without its middle, since names that are alike tend to differ at one end."""
    text = " ".join(text.split())
    if len(text) <= length:
        return text
    tail = (length - 1) // 2
    return f"{text[: length - 1 - tail]}…{text[len(text) - tail :]}"


def wrapped(text: str, length: int, lines: int) -> str:
    """On at most so many lines of that length."""
    rows = textwrap.wrap(text, length)
    if len(rows) > lines:
        rows[lines - 1 :] = [shortened(" ".join(rows[lines - 1 :]), length)]
    return "\n".join(rows)


def in_points(ax: Any, pixels: Any) -> Any:
    """A length or a size that matplotlib measured."""
    return pixels * POINTS_PER_INCH / ax.figure.dpi


def room(ax: Any) -> Floats:
    """The width and height of the axes, once the figure has made way for what it now holds."""
    figure = ax.figure.figure
    engine = figure.get_layout_engine()
    if engine is not None:
        engine.execute(figure)
    ax.apply_aspect()
    size: Floats = in_points(ax, ax.bbox.size)
    return size


def keep_within(ax: Any, frame: Any) -> None:
    """Where no layout engine will, shrink the axes until their texts fit in a box of pixels."""
    if ax.figure.figure.get_layout_engine() is not None:
        return
    taken = ax.get_tightbbox()
    box = ax.bbox.frozen()
    box.p0 = box.p0 + np.maximum(frame.p0 - taken.p0, 0)
    box.p1 = box.p1 - np.maximum(taken.p1 - frame.p1, 0)
    if (box.size > ax.bbox.size / 5).all():
        ax.set_position(box.transformed(ax.figure.transSubfigure.inverted()))
        # Setting a position would otherwise hide the axes from bbox_inches="tight".
        ax.set_in_layout(True)


def fit_tick_labels(axis: Any, spacing: float, font_size: float) -> None:
    """Shrink labels that are stacked `spacing` apart. Below a legible size, hide some instead."""
    labels = axis.get_ticklabels()
    lines = 1 + max(label.get_text().count("\n") for label in labels)
    # Slanted labels are nearer to each other than their ticks are.
    slant = np.sin(np.radians(labels[0].get_rotation() or 90))
    fitting = spacing * slant / (lines * LINE_HEIGHT)
    step = int(np.ceil(_SMALLEST_FONT / fitting))
    axis.set_tick_params(labelsize=min(font_size, fitting * step))
    for position, label in enumerate(labels):
        label.set_visible(position % step == 0)


def plain_numbers(axis: Any) -> None:
    """Without a shared offset or power of ten in the corner, which readers overlook."""
    formatter = axis.get_major_formatter()
    formatter.set_useOffset(False)
    formatter.set_powerlimits((-6, 9))


def whole_ticks(axis: Any) -> None:
    """For a number of clusters, even if only one number is shown."""
    axis.get_major_locator().set_params(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])


def concise_dates(axis: Any) -> None:
    """On an axis of dates, write the year and month once, and not at every tick."""
    dates = import_extra("matplotlib.dates", "plot")
    locator = axis.get_major_locator()
    if isinstance(locator, dates.AutoDateLocator):
        locator = dates.AutoDateLocator(locator.tz, minticks=3, maxticks=8)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=locator.tz))


def cluster_names(part: Partition) -> list[str]:
    """For a figure that itself shows what sets the clusters apart."""
    return list(part.names or (f"cluster {level}" for level in range(part.k)))


class Style(NamedTuple):
    colour: str
    dashes: Any
    marker: str

    @classmethod
    def at(cls, position: int) -> "Style":
        return cls(
            colour=cluster_colour(position),
            dashes=_DASHES[position % len(_DASHES)],
            marker=_MARKERS[position % len(_MARKERS)],
        )


class Panels:
    """Draw a whole figure in each of `axes`. `finish` then removes what is repeated."""

    def __init__(self, ax: Any, titles: list[str], height: float = 2.4) -> None:
        count = len(titles)
        self._columns = {1: 1, 2: 2, 4: 2}.get(count, 3)
        self._titles = titles
        rows = -(-count // self._columns)
        ax = axes(ax, (_PAGE_WIDTH, 1.2 + rows * height))
        figure = ax.figure
        if ax.get_subplotspec() is None:
            left, bottom, right, top = ax.get_position().extents
            ax.set_subplotspec(
                figure.add_gridspec(left=left, bottom=bottom, right=right, top=top)[0]
            )
        # The first row has no height of its own. It carries the legend across all panels.
        ratios = [1e-3, *[1] * rows]
        grid = ax.get_subplotspec().subgridspec(rows + 1, self._columns, height_ratios=ratios)
        ax.set_subplotspec(grid[1, 0])
        self.axes = [ax]
        for position in range(1, count):
            panel = figure.add_subplot(grid[self._columns + position])
            for side in ("top", "right"):
                panel.spines[side].set_visible(ax.spines[side].get_visible())
            self.axes.append(panel)
        self._header = figure.add_subplot(grid[0, :])
        self._header.set_axis_off()
        # Laying out all panels again, for the labels of each, would take quadratic time.
        room(ax)
        self._engine = figure.figure.get_layout_engine()
        figure.figure.set_layout_engine("none")

    def finish(self) -> Any:
        ticker = import_extra("matplotlib.ticker", "plot")
        self._share_colour_bar()
        if self._engine is not None:
            self._header.figure.figure.set_layout_engine(self._engine)
        for position, (ax, title) in enumerate(zip(self.axes, self._titles, strict=True)):
            if ax.get_legend() is not None:
                ax.get_legend().remove()
            text = literal(wrapped(title, _TITLE_CHARACTERS // self._columns, lines=3))
            ax.set_title(text, fontsize="medium", pad=_TITLE_PAD + _height_above(ax))
            if position % self._columns:
                ax.set_ylabel("")
                ax.tick_params(labelleft=False)
            else:
                _fit_y_label(ax)
            if position + self._columns < len(self.axes):
                ax.set_xlabel("")
            if isinstance(ax.xaxis.get_major_locator(), ticker.AutoLocator):
                ax.locator_params(axis="x", nbins=3 if ax.get_aspect() != "auto" else 4)
        self._share_legend()
        return self.axes[0]

    def _share_legend(self) -> None:
        entries: dict[str, tuple[str, Any]] = {}
        for ax in self.axes:
            for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
                # Notes on the rows drawn hold for one panel alone.
                key = "data" if handle in ax.collections and label.startswith("data") else label
                is_disputed = entries.get(key, (label,))[0] != label
                entries[key] = (key if is_disputed else label, handle)
        legend_above(self._header, entries=dict(entries.values()))

    def _share_colour_bar(self) -> None:
        shaded = [own for ax in self.axes for own in ax.collections if own.colorbar is not None]
        if shaded:
            label = shaded[0].colorbar.ax.get_ylabel()
            for own in shaded:
                place = own.axes.get_subplotspec()
                own.colorbar.remove()
                own.axes.set_subplotspec(place)
            self._header.figure.colorbar(
                shaded[0], ax=self.axes, label=label, aspect=30, panchor=False
            )


def _fit_y_label(ax: Any) -> None:
    height = in_points(ax, ax.bbox.height)
    length = max(int(height / _TITLE_CHARACTER_WIDTH), 12)
    lines = ax.get_ylabel().split("\n")
    ax.set_ylabel("\n".join(wrapped(line, length, lines=3) for line in lines), fontsize="small")


def _height_above(ax: Any) -> float:
    """Of the texts that stand on top of the axes, in points."""
    tops = [text.get_window_extent().y1 for text in ax.texts if text.get_visible()]
    return float(in_points(ax, np.max([ax.bbox.y1, *tops]) - ax.bbox.y1))
