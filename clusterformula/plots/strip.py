"""One column as a horizontal axis, and the rows along it.

A `Strip` says where the rows, the steps and the line lie. A circular column shows a whole turn,
with a cluster that crosses the cut drawn at both ends. A column such as np.log(income) has its
ticks in income's own units. Rows are points whose area shows their weight, or else means of bins.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints, run_starts, totals_by
from clusterformula.columns.cycle import Cycle
from clusterformula.columns.transform import Transform
from clusterformula.plots.canvas import GREY, Style, room
from clusterformula.plots.scene import MOST_POINTS, MOST_VECTOR_POINTS, Scene

_MOST_TICKS = 6
_ENOUGH_TICKS = 4
# In points.
_TICK_ROOM = 70

_PLACES = 2001

# With this share of the rows at 0, single rows show two stripes and nothing of the mean.
_SPARSE = 0.25
# With this share of the rows distinct, the legend does not mention ties.
_FEW_TIES = 0.9
_FEW_POINTS = 200
_MOST_BINS = 40
_EVENTS_IN_A_BIN = 12
# Areas, in square points.
_LARGEST = 220.0
_SMALLEST = 2.0
_BIN_AREA = 24.0
_JITTER = 0.3


def tick_own_units(axis: Any, scene: Scene, column: int) -> None:
    """The roundest number in each of a few equal stretches of the column's range."""
    transform = scene.partition.space.column_kinds[column].transform
    if transform is None:
        return
    values = scene.values[column]
    count = _MOST_TICKS
    if axis.axis_name == "x":
        count = int(np.clip(room(axis.axes)[0] / _TICK_ROOM, 2, _MOST_TICKS))
    ticks = _round_values(transform, values.min(), values.max(), count)
    axis.set_ticks(transform.apply(np.array(ticks)), [f"{tick:,.12g}" for tick in ticks])


def _round_values(transform: Transform, low: float, high: float, count: int) -> list[float]:
    least_gap = 0.7 * (high - low) / count
    stretches = pairwise(transform.invert(np.linspace(low, high, 2 * count + 1)))
    candidates = sorted(_roundest(*stretch) for stretch in stretches)
    ticks: list[float] = []
    last_rank = 0
    for rank, value in candidates:
        if rank > last_rank and len(ticks) >= _ENOUGH_TICKS:
            break
        last_rank = rank
        places = transform.apply(np.array([value, *ticks]))
        if (np.abs(places[1:] - places[0]) > least_gap).all():
            ticks.append(value)
    return sorted(ticks)


def _roundest(low: float, high: float) -> tuple[int, float]:
    """Its rank and itself: first 0 or a power of ten, then 5 or 2 times one, then few digits."""
    if low <= 0 <= high:
        return 0, 0.0
    power = np.copysign(10 ** np.floor(np.log10(max(abs(low), abs(high)))), high)
    middle = (low + high) / 2
    wanted = [
        power,
        power * 5,
        power / 2,
        power * 2,
        *(float(f"{middle:.{n}e}") for n in range(17)),
    ]
    return next((rank, float(own)) for rank, own in enumerate(wanted) if low <= own <= high)


class LineShape(NamedTuple):
    name: str
    columns: Callable[[Floats], Floats]
    """From places to the columns that the line is linear in."""


@dataclass(frozen=True, kw_only=True)
class Strip:
    places: Floats
    """Of the fitted rows."""
    edges: Floats
    clusters: Ints
    """The cluster between each edge and the next."""
    on_axis: Callable[[Floats], Any]
    line: LineShape | None = None
    has_levels: bool = False
    set_ticks: Callable[[Any], None] | None = None
    """Takes the Axes."""

    @property
    def middles(self) -> Floats:
        return self.edges[:-1] / 2 + self.edges[1:] / 2

    def steps_at(self, places: Floats) -> Ints:
        return np.searchsorted(self.edges[1:-1], places)


def interval_strip(scene: Scene, breaks: Floats) -> Strip:
    (x,) = scene.values
    low = x.min()
    width = np.ptp(x)
    # On a scale from 0 to 1, no offset or unit can spoil the fit.
    line = LineShape("straight line", lambda places: (places[None] - low) / width)
    return Strip(
        places=x,
        edges=np.concatenate([[low], breaks, [x.max()]]),
        clusters=np.arange(len(breaks) + 1),
        on_axis=lambda places: scene.on_axis(0, places),
        line=line if width else None,
    )


def circle_strip(scene: Scene, cycle: Cycle) -> Strip:
    rule = scene.partition.rule
    (x,) = scene.values
    turn = np.linspace(cycle.start, cycle.start + cycle.period, _PLACES)
    places = np.union1d(turn, x)
    levels = rule.label_coordinates(rule.space.encode([places]))
    starts = run_starts(levels)
    boundaries = (places[starts[1:] - 1] + places[starts[1:]]) / 2
    wave = LineShape("sine wave", lambda values: np.array(cycle.on_circle(values, 1.0)))
    return Strip(
        places=x,
        edges=np.concatenate([places[:1], boundaries, places[-1:]]),
        clusters=levels[starts],
        on_axis=lambda values: scene.on_axis(0, values),
        line=wave if len(np.unique(x)) > 2 else None,
        set_ticks=lambda ax: ax.set_xticks(turn[:: _PLACES // 4]),
    )


class Points(NamedTuple):
    places: Floats
    heights: Floats
    weights: Floats
    label: str
    are_bins: bool = False


def points_of(scene: Scene, strip: Strip) -> Points:
    response = scene.observations.response
    is_binary = bool(np.isin(response, (0, 1)).all())
    is_sparse = response.min() == 0 and np.mean(response == 0) >= _SPARSE
    if scene.statistic == "mean" and (is_binary or is_sparse):
        return _binned(scene, strip, is_binary)
    return _merged(scene, strip)


def _merged(scene: Scene, strip: Strip) -> Points:
    """Equal rows are one point. Where too many points are left, they are those of a sample."""
    label = "partial residuals" if scene.responses.are_residuals else "data"
    notes = []
    rows = scene.rows
    codes = _tie_codes(strip.places[rows], scene.responses.heights[rows])
    if codes.max() >= MOST_POINTS:
        notes.append(f"{len(scene.shown):,} of {len(rows):,}")
        rows = scene.shown
        codes = _tie_codes(strip.places[rows], scene.responses.heights[rows])
    weights = totals_by(codes, scene.row_weights[rows])
    if np.ptp(scene.row_weights):
        notes.append(f"area shows {scene.weight_name}")
    elif codes.max() + 1 < _FEW_TIES * len(rows):
        notes.append(f"largest: {np.bincount(codes).max():,} rows")
    firsts = rows[np.unique(codes, return_index=True)[1]]
    places = strip.places[firsts]
    if strip.has_levels and len(firsts) > len(rows) / 2:
        places = jittered(places)
    if notes:
        label += f" ({'; '.join(notes)})"
    return Points(places, scene.responses.heights[firsts], weights, label)


def _tie_codes(places: Floats, heights: Floats) -> Ints:
    """In order of appearance. The residuals of equal rows may differ by rounding."""
    rounded = np.round((heights - heights.min()) / (np.ptp(heights) or 1.0), 12)
    codes: Ints = pd.factorize(pd.factorize(places)[0] * len(places) + pd.factorize(rounded)[0])[0]
    return codes


def _binned(scene: Scene, strip: Strip, is_binary: bool) -> Points:
    """Bins of about equal weight. None crosses a boundary, or parts equal values."""
    rows = scene.rows
    values, codes = np.unique(strip.places[rows], return_inverse=True)
    weights = totals_by(codes, scene.responses.weights[rows])
    totals = totals_by(codes, (scene.responses.weights * scene.responses.heights)[rows])
    bins: Ints = np.arange(len(values))
    if not strip.has_levels:
        bins = _bins(weights, strip.steps_at(values), _bin_count(scene, is_binary))
    bin_weights = totals_by(bins, weights)
    heights = np.clip(totals_by(bins, totals) / bin_weights, 0, 1 if is_binary else np.inf)
    label = "partial residuals" if scene.responses.are_residuals else "data"
    return Points(
        places=totals_by(bins, weights * values) / bin_weights,
        heights=heights,
        weights=totals_by(bins[codes], scene.row_weights[rows]),
        label=f"{label}, averaged {'by level' if strip.has_levels else 'in bins'}",
        are_bins=True,
    )


def _bin_count(scene: Scene, is_binary: bool) -> float:
    observations = scene.observations.take(scene.rows)
    events = observations.counts[observations.response > 0].sum()
    if is_binary:
        events = min(events, observations.counts.sum() - events)
    return float(min(events / _EVENTS_IN_A_BIN, np.sqrt(events), _MOST_BINS))


def _bins(weights: Floats, steps: Ints, count: float) -> Ints:
    """For sorted values: about `count` bins in all, and at least one for each step."""
    step_weights = totals_by(steps, weights)
    counts = np.maximum(np.round(count * step_weights / weights.sum()), 1)
    before = np.cumsum(step_weights) - step_weights
    shares = (np.cumsum(weights) - weights / 2 - before[steps]) / step_weights[steps]
    within = np.clip(np.floor(shares * counts[steps]), 0, counts[steps] - 1)
    return np.unique(steps * counts.max() + within, return_inverse=True)[1]


def jittered(places: Floats, seed: int = 0) -> Floats:
    return places + np.random.default_rng(seed).uniform(-_JITTER, _JITTER, len(places))


def area_per_weight(point_sets: list[Points]) -> float:
    """One scale for all the points of a figure."""
    weights = np.concatenate([points.weights for points in point_sets])
    usual = _BIN_AREA if point_sets[0].are_bins else float(np.clip(5000 / len(weights), 3, 60))
    if not point_sets[0].are_bins and not np.ptp(weights):
        usual = min(usual, 18)
    return float(min(usual / weights.mean(), _LARGEST / weights.max()))


def point_look(points: Points, colour: str) -> dict[str, Any]:
    if points.are_bins:
        return {"facecolors": "none", "edgecolors": colour, "linewidths": 0.9, "zorder": 2.5}
    return {"color": colour, "alpha": 0.35 if colour == GREY else 0.22, "linewidths": 0}


def draw_points(ax: Any, points: Points, strip: Strip, scale: float, style: Style | None) -> None:
    ax.scatter(
        strip.on_axis(points.places),
        points.heights,
        s=np.maximum(points.weights * scale, _SMALLEST),
        marker="o" if style is None else style.marker,
        rasterized=len(strip.places) > MOST_VECTOR_POINTS and len(points.heights) > _FEW_POINTS,
        **point_look(points, GREY if style is None else style.colour),
    )


def usual_range(points: Points) -> tuple[float, float]:
    """Of the heights, without those beyond Tukey's outer fences, unless they are many."""
    heights = points.heights
    if points.are_bins:
        # Only a small bin is far out by chance.
        large = heights[points.weights >= np.median(points.weights) / 4]
        return float(large.min()), float(large.max())
    order = np.argsort(heights)
    shares = np.cumsum(points.weights[order]) / points.weights.sum()
    least, low, high, most = heights[order][np.searchsorted(shares, [0.1, 0.25, 0.75, 0.9])]
    reach = 3 * (high - low)
    inside = heights[(heights >= min(least, low - reach)) & (heights <= max(most, high + reach))]
    return float(inside.min()), float(inside.max())


def mark_points_beyond(ax: Any, point_sets: list[Points], strip: Strip) -> None:
    """At the edge of the axes, so that none goes unseen."""
    if not point_sets:
        return
    low, high = ax.get_ylim()
    places = np.concatenate([points.places for points in point_sets])
    heights = np.concatenate([points.heights for points in point_sets])
    label = "off the scale"
    for is_beyond, edge, marker in ((heights > high, 0.99, "^"), (heights < low, 0.01, "v")):
        if is_beyond.any():
            ax.scatter(
                strip.on_axis(places[is_beyond]),
                np.full(is_beyond.sum(), low + edge * (high - low)),
                s=14,
                marker=marker,
                color="black",
                alpha=0.5,
                linewidths=0,
                label=label,
            )
            label = "_in the legend already"
