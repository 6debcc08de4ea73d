"""A fit's clusters and their means, drawn as suits the number of columns."""

from dataclasses import replace
from typing import Any

import numpy as np

from clusterformula.columns import Category, Geo
from clusterformula.columns.levels import has_levels
from clusterformula.inference.outcome_means import has_outcomes
from clusterformula.models.local_fit import LocalFit
from clusterformula.models.terms import TermChoice
from clusterformula.models.variables import Variable
from clusterformula.plots.canvas import axes
from clusterformula.plots.circle import circle_strip
from clusterformula.plots.dots import draw_dots
from clusterformula.plots.levels import draw_bands, level_strip
from clusterformula.plots.map import draw_map
from clusterformula.plots.outcomes import draw_outcomes
from clusterformula.plots.own_units import tick_own_units
from clusterformula.plots.panels import Panels
from clusterformula.plots.profiles import draw_profiles
from clusterformula.plots.regions import draw_regions, regions_size
from clusterformula.plots.scene import Scene
from clusterformula.plots.staging import scenes_of
from clusterformula.plots.step_names import list_names
from clusterformula.plots.steps import draw_steps, overlay_steps
from clusterformula.plots.strip import Strip, interval_strip
from clusterformula.plots.survival import plot_survival
from clusterformula.reporting.survival import as_survival_fit

_MOST_OVERLAID = 3


def plot_fit(
    fit: Any,
    ax: Any = None,
    *,
    term: TermChoice = None,
    adjusted: bool | None = None,
    by: str | None = None,
    points: bool = True,
) -> Any:
    """Draw a fit's clusters and their means from `cluster_means`, and return the Axes.

    One column: the rows, the steps with 95% intervals, and the straight line that the model would
    fit in their place. Two: the regions shaded by mean. More: the means with intervals, beside a
    profile of the centres. A circular column shows a whole turn, with a sine wave for the line,
    and coordinates show a map. A Cox fit shows each cluster's survival curve, above its numbers
    at risk. For ``mnlogit`` and ``OrderedModel`` it draws each outcome's probability.

    Parameters
    ----------
    fit : results
        A model that `cluster_means` accepts, fitted in memory.
    ax : Axes, optional
        Where to draw. By default, a new figure. A figure of several panels divides the space of
        `ax`, and returns the first.
    term : int or str, optional
        As in `partition`.
    adjusted : bool, optional
        Whether to hold the model's other terms fixed. The line is then adjusted as the means are,
        and the points are partial residuals. By default it does so wherever that is defined, and
        the axis says which. True raises where it is not.
    by : str, optional
        A variable of the model with up to 12 levels. Each level has its own means. For a Cox fit's
        Kaplan-Meier curves it may be any column of the data.
    points : bool, default True
        Whether to draw the rows, up to 5,000 of them. Equal rows share one larger point. A 0/1
        response, or one with many zeros, is averaged in bins.
    """
    fitted = LocalFit(fit).for_means()
    chosen = fitted.term(term)
    variable = None if by is None else Variable(fitted, by)
    if as_survival_fit(fitted):
        return plot_survival(ax, fitted, chosen, adjusted=adjusted, by=variable, has_points=points)
    scenes = scenes_of(fitted, chosen, adjusted=adjusted, by=variable, has_points=points)
    strip = _strip(scenes[0])
    if has_outcomes(fitted):
        return draw_outcomes(ax, scenes, strip)
    if strip is not None:
        return _draw_along(ax, scenes, strip)
    if _is_plane(scenes[0]):
        return _draw_planes(ax, scenes)
    if by is None:
        return draw_profiles(ax, scenes[0])
    return draw_dots(ax, scenes, scenes[0].mean_label)


def _strip(scene: Scene) -> Strip | None:
    """If the clusters lie along one axis. A unit may mix levels, so has no place among them."""
    part = scene.partition
    kinds = part.space.column_kinds
    if has_levels(part.space.kinds):
        if scene.unit is None and len(kinds) == 1 and isinstance(kinds[0], Category):
            return level_strip(scene, kinds[0])
        return None
    if part.rule.column_breaks is not None:
        return interval_strip(scene, part.rule.column_breaks)
    if part.space.circle is not None:
        return circle_strip(scene, part.space.circle)
    return None


def _draw_along(ax: Any, scenes: list[Scene], strip: Strip) -> Any:
    if not scenes[0].title:
        ax = axes(ax)
        draw_steps([ax], scenes, strip)
        return ax
    if len(scenes) <= _MOST_OVERLAID:
        return overlay_steps(axes(ax), scenes, strip)
    panels = Panels(ax, [scene.title for scene in scenes])
    draw_steps(panels.axes, scenes, strip)
    return panels.finish()


def _is_plane(scene: Scene) -> bool:
    space = scene.partition.space
    mixes_levels = scene.unit is not None and has_levels(space.kinds)
    return len(space.column_kinds) == 2 and not mixes_levels


def _draw_planes(ax: Any, scenes: list[Scene]) -> Any:
    if not scenes[0].title:
        return _draw_plane(ax, scenes[0])
    means = np.concatenate([scene.means["mean"] for scene in scenes])
    limits = (float(np.nanmin(means)), float(np.nanmax(means)))
    numbered = scenes[0].partition.with_names(None)
    panels = Panels(ax, [scene.title for scene in scenes], height=3.2)
    for panel, scene in zip(panels.axes, scenes, strict=True):
        _draw_plane(panel, replace(scene, partition=numbered, mean_limits=limits))
    list_names(panels.axes[-1], scenes[0].partition.names)
    return panels.finish()


def _draw_plane(ax: Any, scene: Scene) -> Any:
    kinds = scene.partition.space.kinds
    if isinstance(kinds[0], Geo):
        return draw_map(ax, scene, kinds[0].cycle)
    if has_levels(kinds):
        ax = draw_bands(axes(ax, regions_size(scene)), scene)
    else:
        ax = draw_regions(ax, scene)
    for column, axis in enumerate((ax.xaxis, ax.yaxis)):
        tick_own_units(axis, scene, column)
    return ax
