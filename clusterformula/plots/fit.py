"""`plot_fit`: a fit's clusters and their means.

The model's kind of response picks the figure: means, each outcome's probability, or survival
curves. For the first two, the clustering columns then pick steps, regions or a heat map.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from clusterformula.columns import Category, Geo
from clusterformula.columns.table import has_levels
from clusterformula.formula.term import ClusterTerm
from clusterformula.inference.variables import Variable
from clusterformula.models.base import Model, read_model
from clusterformula.models.terms import TermChoice
from clusterformula.plots.canvas import GREY, POINTS_PER_INCH, Panels, Style, axes
from clusterformula.plots.heat_map import OBSERVED, dots_height, draw_dots, draw_heat_map, mark_dots
from clusterformula.plots.levels import draw_bands, level_strip
from clusterformula.plots.regions import draw_map, draw_regions, regions_size
from clusterformula.plots.scene import Scene, scenes_of
from clusterformula.plots.steps import draw_series, draw_steps, finish, list_names, overlay_steps
from clusterformula.plots.strip import Strip, circle_strip, interval_strip, tick_own_units
from clusterformula.plots.survival import plot_survival
from clusterformula.registry import Registry

_MOST_OVERLAID = 3

FIGURES: Registry[Callable[..., Any]] = Registry("figure for the kind of response")


def _draw_outcomes(ax: Any, scenes: list[Scene], strip: Strip | None) -> Any:
    """Steps along one column, or else dots. Each level of by= has a panel."""
    first = scenes[0]
    label = first.labelled(f"probability of each {first.response_name}")
    # Beside adjusted probabilities, the raw shares would seem to show a poor fit.
    has_observed = first.has_points and not first.is_adjusted
    shown = ["mean", "ci_high", "observed"] if has_observed else ["mean", "ci_high"]
    highest = np.nanmax([scene.means[shown].max() for scene in scenes])
    limits = (-0.02 * highest, 1.05 * highest)

    def draw(panel: Any, scene: Scene) -> Any:
        if strip is None:
            mark_dots(panel, _each_outcome(scene), scene.partition.describe(), label, has_observed)
            panel.set_xlim(limits)
            return panel
        _mark_steps(panel, _each_outcome(scene), strip, has_observed)
        panel.set(ylim=limits, ylabel=label)
        return finish(panel, scene, strip)

    if not first.title and strip is None:
        return draw_dots(ax, _each_outcome(first), label, has_observed)
    if not first.title:
        return draw(axes(ax), first)
    height = 2.8 if strip else dots_height(_each_outcome(first)) / POINTS_PER_INCH
    panels = Panels(ax, [scene.title for scene in scenes], height)
    for panel, scene in zip(panels.axes, scenes, strict=True):
        draw(panel, scene)
    return panels.finish()


def _each_outcome(scene: Scene) -> list[Scene]:
    outcomes = scene.means.groupby(level="outcome", sort=False)
    return [replace(scene, means=means, title=str(outcome)) for outcome, means in outcomes]


def _mark_steps(ax: Any, outcomes: list[Scene], strip: Strip, has_observed: bool) -> None:
    places = draw_series(ax, outcomes, strip)
    if has_observed:
        for position, (scene, own) in enumerate(zip(outcomes, places, strict=True)):
            shares = scene.means["observed"].to_numpy()[strip.clusters]
            ax.plot(strip.on_axis(own), shares, color=Style.at(position).colour, **OBSERVED)
        ax.plot([], [], color=GREY, label="observed", **OBSERVED)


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
    heat map of the centres. A circular column shows a whole turn, with a sine wave for the line,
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
    fitted = read_model(fit).at_optimum()
    chosen = fitted.term(term)
    variable = None if by is None else Variable(fitted, by)
    draw = FIGURES[fitted.response_kind]
    return draw(ax, fitted, chosen, adjusted=adjusted, by=variable, has_points=points)


def _plot_means(
    ax: Any,
    fitted: Model,
    term: ClusterTerm,
    *,
    adjusted: bool | None,
    by: Variable | None,
    has_points: bool,
) -> Any:
    scenes = scenes_of(fitted, term, adjusted=adjusted, by=by, has_points=has_points)
    strip = _strip(scenes[0])
    if fitted.response_kind == "outcomes":
        return _draw_outcomes(ax, scenes, strip)
    if strip is not None:
        return _draw_along(ax, scenes, strip)
    if _is_plane(scenes[0]):
        return _draw_planes(ax, scenes)
    if by is None:
        return draw_heat_map(ax, scenes[0])
    return draw_dots(ax, scenes, scenes[0].mean_label)


FIGURES["mean"] = FIGURES["outcomes"] = _plot_means
FIGURES["survival"] = plot_survival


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
