"""Figures with a categorical column on an axis."""

from typing import Any

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.columns import Category
from clusterformula.plots.canvas import (
    fit_tick_labels,
    largest_size,
    literal,
    make_room,
    room,
    shortened,
)
from clusterformula.plots.heat_map import NAME_FONT
from clusterformula.plots.regions import column_limits, shade_regions
from clusterformula.plots.scene import Scene
from clusterformula.plots.strip import Strip, jittered

# Each level has a band of width 1, around its position.
_HALF_BAND = 0.499
_MOST_TICKS = 30
_LONGEST_NAME = 28
# Of the room between two ticks, by an upright name.
_MOST_FILLED = 0.8


def level_strip(scene: Scene, kind: Category) -> Strip:
    """One column, with the levels of each cluster side by side."""
    rule = scene.partition.rule
    positions = np.arange(len(kind.levels), dtype=float)
    clusters = rule.label_coordinates(rule.space.encode([positions]))
    order = np.argsort(clusters, kind="stable")
    return Strip(
        places=np.argsort(order)[scene.values[0].astype(np.intp)].astype(float),
        edges=np.searchsorted(clusters[order], np.arange(rule.k + 1)) - 0.5,
        clusters=np.arange(rule.k),
        on_axis=np.asarray,
        has_levels=True,
        set_ticks=lambda ax: _name_levels(ax.xaxis, kind, positions[order]),
    )


def draw_bands(ax: Any, scene: Scene) -> Any:
    """Two columns: the map of regions, with a band for each level."""
    space = scene.partition.space
    limits = column_limits(scene)
    points = scene.values.copy()
    categories = {
        column: kind for column, kind in enumerate(space.kinds) if isinstance(kind, Category)
    }
    for column, kind in categories.items():
        limits[column] = [-_HALF_BAND, len(kind.levels) - 1 + _HALF_BAND]
        points[column] = jittered(points[column], seed=column)
    centers = np.array(space.decode(scene.partition.rule.centers))
    shade_regions(ax, scene, limits, points=points, centers=centers, across=0)
    for column, kind in categories.items():
        axis = (ax.xaxis, ax.yaxis)[column]
        _name_levels(axis, kind, np.arange(len(kind.levels), dtype=float))
    return ax


def _name_levels(axis: Any, kind: Category, positions: Floats) -> None:
    """`positions` are those of the levels that stand at 0, 1, 2 and so on."""
    places = np.arange(0, len(positions), (len(positions) - 1) // _MOST_TICKS + 1)
    names = [
        literal(shortened(str(kind.levels[int(position)]), _LONGEST_NAME))
        for position in positions[places]
    ]
    axis.set_ticks(places, names, fontsize=NAME_FONT)
    width, height = room(axis.axes) / len(names)
    if axis.axis_name == "y":
        fit_tick_labels(axis, height, NAME_FONT)
    elif largest_size(names, NAME_FONT)[0] > _MOST_FILLED * width:
        axis.set_ticks(places, names, rotation=45, ha="right", rotation_mode="anchor")
        make_room(axis.axes, largest_size(names, NAME_FONT)[0] * np.sin(np.radians(45)))
        fit_tick_labels(axis, width, NAME_FONT)
