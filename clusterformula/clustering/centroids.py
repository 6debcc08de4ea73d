"""k-means on training rows: the algorithm that suits their space, and the rule for what it finds.

`kmeans_clustering` gives `Breaks` on a line, and otherwise `NearestCenter`, or `Arcs` where that
would split a cluster on a circle. `SizedKMeans` does the same with a least size for every cluster.
Any method can use `count_separate_groups` and `turned`.

Invariant: where a column wraps, the clusters do not depend on where its scale starts.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clusterformula.arrays import Floats, Ints, totals_by
from clusterformula.clustering.algorithms.arcs import MOST_POINTS, ArcSearch, best_arcs
from clusterformula.clustering.algorithms.dips import separate_groups
from clusterformula.clustering.algorithms.distinct import WeightedRows, distinct_rows
from clusterformula.clustering.algorithms.geometry import balanced_frame, cluster_centers, in_frame
from clusterformula.clustering.algorithms.kmeans import EFFORTS, kmeans
from clusterformula.clustering.algorithms.line import Minimum, optimal_cuts
from clusterformula.clustering.algorithms.nearest import nearest_center
from clusterformula.clustering.algorithms.sized import (
    GaveUpError,
    Search,
    covering,
    exchanged,
    lifts_of,
    most_clusters,
)
from clusterformula.clustering.resampling import distinct_positions
from clusterformula.clustering.rules import (
    Arcs,
    Breaks,
    NearestCenter,
    NearestRow,
    NearestSite,
    midpoints,
)
from clusterformula.clustering.space import layout
from clusterformula.clustering.training import Clustering, TooFewRowsError, Training
from clusterformula.columns.cycle import Cycle

# Turned coordinates are rounded to this share of the radius, which hides the turn's own rounding.
_STEP = 2.0**-44

# A share of the rows, or a sum of fractional weights, may miss a size by its rounding error.
SIZE_ROUNDING = 1e-10


@dataclass(frozen=True)
class Turned:
    """Circles and spheres turned to a position that the rows decide, not the zero of their scale.

    A search draws its samples, and a tree breaks its ties, by the coordinates. On turned rows they
    do so alike wherever the user's hours or longitudes start.
    """

    rows: WeightedRows
    """Distinct, and in their own order."""
    values: Floats
    """The same rows, in the order of the training rows."""
    angles: Mapping[int, float]
    """By how many radians each plane was turned back, by its first coordinate."""

    @cached_property
    def positions(self) -> Ints | slice:
        """Where each of the training rows is among `rows`."""
        if not self.angles:
            return slice(None)
        return distinct_positions(self.values, self.rows.values)

    def applied_to(self, points: Floats) -> Floats:
        """Points of shape (points, coordinates), turned as the rows were."""
        return self._rotated(points, sign=-1)

    def undone_for(self, points: Floats) -> Floats:
        return self._rotated(points, sign=1)

    def _rotated(self, points: Floats, sign: int) -> Floats:
        points = points.copy()
        for axis, angle in self.angles.items():
            plane = (points[:, axis] + 1j * points[:, axis + 1]) * np.exp(1j * sign * angle)
            points[:, axis] = plane.real
            points[:, axis + 1] = plane.imag
        return points


def turned(training: Training) -> Turned:
    """The training rows themselves, if no column wraps."""
    rows, space = training
    unturned = Turned(rows, rows.values, angles={})
    if not space.wraps:
        return unturned
    values = rows.values.copy()
    angles = {}
    for kind, _, coordinates in layout(space.kinds):
        cycle = kind.cycle
        if cycle is None:
            continue
        plane = values[coordinates][:2]
        phases, cut = _from_sparsest_cut(cycle, plane, rows.weights)
        step = _STEP * cycle.radius
        lengths = np.rint(np.hypot(plane[0], plane[1]) / step) * step
        plane[:] = cycle.on_circle(phases, lengths)
        angles[coordinates.start] = 2 * np.pi * cut / cycle.period
    distinct = distinct_rows(values, rows.weights)
    if len(distinct.weights) < len(rows.weights):
        return unturned  # Rows that differ only by rounding must stay apart.
    return Turned(distinct, values, angles)


def _unrolled(training: Training) -> WeightedRows:
    """The rows with each circle cut open where it is sparsest, so that no group is bent."""
    rows, space = training
    if not space.wraps:
        return rows
    columns: list[Floats] = []
    for kind, _, coordinates in layout(space.kinds):
        own = rows.values[coordinates]
        if kind.cycle is None:
            columns += list(own)
        else:
            columns += kind.decode(list(own))[:-1]
            columns.append(_from_sparsest_cut(kind.cycle, own, rows.weights)[0])
    return distinct_rows(columns, rows.weights)


def _from_sparsest_cut(cycle: Cycle, coordinates: Floats, weights: Floats) -> tuple[Floats, float]:
    """The phases counted from that cut, and the cut."""
    phases = cycle.direction(coordinates[0], coordinates[1])
    cut = cycle.sparsest_cut(phases, weights)
    return cycle.phases(phases - cut), cut


def _lies_on_circle(training: Training) -> bool:
    """The means of units lie inside the circle, where clusters need not be arcs."""
    cycle = training.space.circle
    if cycle is None:
        return False
    return bool(np.allclose(np.hypot(*training.rows.values) / cycle.radius, 1))


@dataclass(frozen=True)
class _Circle:
    """Training rows that lie on one circle, whose k-means clusters are arcs."""

    training: Training
    cycle: Cycle
    phases: Floats
    """Distinct and ascending."""
    weights: Floats
    positions: Ints
    """Where each training row is among the `phases`."""

    @classmethod
    def of(cls, training: Training) -> "_Circle":
        cycle = training.space.circle
        assert cycle is not None
        phases, positions = np.unique(cycle.direction(*training.rows.values), return_inverse=True)
        weights = totals_by(positions, training.rows.weights)
        return cls(training, cycle, phases, weights, positions)

    def cuts(self, labels: Ints) -> Ints:
        """The phases at which the training rows' `labels` change. k arcs have k, unless k is 1."""
        by_phase = self._by_phase(labels)
        return np.flatnonzero(by_phase != np.roll(by_phase, 1))

    def most_arcs(self, k: int, least: float) -> int:
        """How many arcs, up to `k`, can each have a weight of `least`."""
        return int(ArcSearch(self._angles(0), self.weights, least).arc_counts(k).max())

    def arcs(self, k: int, plain: Ints, least: float = 0.0) -> Clustering:
        """Exact on a few values. `plain` labels the rows without constraints, and k arcs fit."""
        # Starting where the rows decide, ties fall alike wherever the user's scale starts.
        cut = self.cycle.sparsest_cut(self.phases, self.weights)
        first = int(np.abs(self.phases - cut).argmin())
        angles = self._angles(first)
        weights = np.roll(self.weights, -first)
        if len(angles) <= MOST_POINTS:
            points = np.array([np.cos(angles), np.sin(angles)])
            labels = best_arcs(WeightedRows(points, weights), k, least)
        else:
            hints = np.sort((self.cuts(plain) - first) % len(angles))
            labels = ArcSearch(angles, weights, least).labels(k, hints)
        return self._clustering(np.roll(labels, first)[self.positions], k)

    def _by_phase(self, labels: Ints) -> Ints:
        by_phase = np.empty(len(self.phases), dtype=np.intp)
        by_phase[self.positions] = labels
        return by_phase

    def _angles(self, first: int) -> Floats:
        phases = self.cycle.phases(np.roll(self.phases, -first) - self.phases[first])
        return phases * (2 * np.pi / self.cycle.period)

    def _clustering(self, labels: Ints, k: int) -> Clustering:
        """Each arc ends halfway across the gap to the next."""
        centers, _, labels = self.training.in_level_order(labels, k)
        cuts = self.cuts(labels)
        before = self.phases[cuts - 1]
        after = self.phases[cuts]
        halfway = self.cycle.phases(before + self.cycle.phases(after - before) / 2)
        ends = np.empty(k)
        # Rounding must not move an end onto the next arc's first value.
        ends[self._by_phase(labels)[cuts - 1]] = np.where(halfway == after, before, halfway)
        return Clustering(Arcs(self.training.space, centers, ends), labels)


def kmeans_clustering(training: Training, k: int, effort: str, seed: int) -> Clustering:
    """Exact where one coordinate varies, and by a seeded search otherwise."""
    rows, space = training
    if space.is_line:
        return Clustering(breaks_at(training, optimal_cuts(training.line, rows.weights, k)))
    if _lies_on_circle(training):
        return _as_arcs(training, _around_circles(training, k, effort, seed))
    if space.wraps:
        return _around_circles(training, k, effort, seed)
    centers, labels = kmeans(rows, space.scales, k, EFFORTS[effort], seed)
    return Clustering(NearestCenter(space, centers), labels)


def count_separate_groups(training: Training, seed: int) -> int | None:
    """What k="auto" finds, or None for smooth data."""
    training.require_distinct(2)
    return separate_groups(_unrolled(training), seed)


def _around_circles(training: Training, k: int, effort: str, seed: int) -> Clustering:
    """The best arcs of one circular column with few values, or else a search on turned rows."""
    turn = turned(training)

    def clustering(turned_centers: Floats) -> tuple[NearestCenter, Ints]:
        labels = nearest_center(turn.values, turned_centers, training.space.scales).labels
        centers, _, _ = training.in_level_order(labels, k)
        rule = NearestCenter(training.space, centers)
        return rule, rule.label_coordinates(training.rows.values)

    if training.distinct_count <= MOST_POINTS and _lies_on_circle(training):
        rule, labels = clustering(cluster_centers(turn.rows, best_arcs(turn.rows, k), k)[0])
        # Arcs that differ only by rounding error may not all be nearest to their own rows.
        if len(np.unique(labels)) == k:
            return Clustering(rule, labels)
    centers, _ = kmeans(turn.rows, training.space.scales, k, EFFORTS[effort], seed)
    return Clustering(*clustering(centers))


def _as_arcs(training: Training, nearest: Clustering) -> Clustering:
    """The rows nearest to a wide cluster's centre can lie on both sides of a tight cluster."""
    assert nearest.labels is not None
    circle = _Circle.of(training)
    k = nearest.rule.k
    if len(circle.cuts(nearest.labels)) <= k:
        return nearest
    return circle.arcs(k, plain=nearest.labels)


def breaks_at(training: Training, cuts: Ints) -> Breaks:
    """The rule for the runs of the training line that start at one cut and stop at the next."""
    line = training.line
    centers = training.interval_centers(cuts)
    halfway = Breaks.between(training.space, centers).breaks
    # Rounding must not move a break past a training value.
    last_below = line[cuts[1:-1] - 1]
    first_above = line[cuts[1:-1]]
    breaks = np.clip(halfway, last_below, np.nextafter(first_above, -np.inf))
    return Breaks(training.space, centers, breaks)


class MinSizeError(TooFewRowsError):
    """No clusters that meet `min_size` were found."""


class SizedKMeans(NamedTuple):
    """k-means with a least size for every cluster. Plain clusters that meet it are kept."""

    training: Training
    min_size: float
    """As the user wrote it."""
    size: float
    """The weight that each cluster needs."""
    effort: str
    seed: int

    def cluster(self, k: int) -> Clustering:
        self._require_enough(k)
        plain = self._plain(k)
        if self._count_large(plain) == k:
            return plain
        if self.training.space.is_line:
            return Clustering(self._breaks(k))
        if _lies_on_circle(self.training):
            assert plain.labels is not None
            return _Circle.of(self.training).arcs(k, plain=plain.labels, least=self._least)
        return self._by_sites(plain.rule.centers) or self._by_rows(k)

    def count_large_groups(self, k: int) -> int:
        """How many of the `k` clusters of plain k-means meet the minimum."""
        return self._count_large(self._plain(k))

    @property
    def _least(self) -> float:
        return self.size * (1 - SIZE_ROUNDING)

    def _plain(self, k: int) -> Clustering:
        return kmeans_clustering(self.training, k, effort=self.effort, seed=self.seed)

    def _count_large(self, clustering: Clustering) -> int:
        values, weights = self.training.rows
        labels = clustering.labels
        if labels is None:
            labels = clustering.rule.label_coordinates(values)
        return int(np.count_nonzero(totals_by(labels, weights) >= self._least))

    def _require_enough(self, k: int) -> None:
        weights = self.training.rows.weights
        total = weights.sum()
        if k * self._least > total:
            raise self._impossible(k, f"there are only {total:,.10g} to share out")
        if self.training.space.is_line:
            most = Minimum.of(self._least, weights).most_clusters(k)
            cause = f"a cluster is a range of whole rows, and at most {most} can reach that size"
        elif _lies_on_circle(self.training):
            most = _Circle.of(self.training).most_arcs(k, self._least)
            cause = f"a cluster is an arc of whole rows, and at most {most} can reach that size"
        else:
            most = most_clusters(weights, self._least)
            cause = f"rows are never split, and can fill at most {most}"
        if most < k:
            raise self._impossible(k, cause + self._ties())

    def _ties(self) -> str:
        weights = self.training.rows.weights
        if weights.max() == 1:
            return ""
        return (
            f" (equal rows share a cluster, and the largest such set is {weights.max():,.10g} of "
            f"{weights.sum():,.10g})"
        )

    def _request(self, k: int) -> str:
        names = ", ".join(map(repr, self.training.space.names))
        return f"k={k} clusters of {names} with at least {self.size:,.10g} each"

    def _impossible(self, k: int, cause: str) -> MinSizeError:
        return MinSizeError(
            f"min_size={self.min_size} cannot be met. There are no {self._request(k)}: {cause}. "
            "Lower min_size or k."
        )

    def _breaks(self, k: int) -> Breaks:
        rows, space = self.training
        line = self.training.line
        cuts = optimal_cuts(line, rows.weights, k, Minimum.of(self._least, rows.weights))
        centers = self.training.interval_centers(cuts)
        below = line[cuts[1:-1] - 1]
        above = line[cuts[1:-1]]
        halfway = Breaks.between(space, centers).breaks
        # Where the minimum has moved a cut, halfway between the centres lies outside its gap.
        is_in_gap = (below <= halfway) & (halfway < above)
        return Breaks(space, centers, np.where(is_in_gap, halfway, midpoints(below, above)))

    def _framed(self, rows: WeightedRows) -> tuple[WeightedRows, Floats, Floats]:
        """The rows on coordinates whose squares are in range, with their origin and units."""
        space = self.training.space
        origin, units = balanced_frame(rows.values, space.scales)
        values = np.ascontiguousarray(in_frame(rows.values, origin, units).T)
        return WeightedRows(values, np.ascontiguousarray(rows.weights)), origin, units

    def _by_sites(self, plain: Floats) -> Clustering | None:
        rows, space = self.training
        turn = turned(self.training)
        framed, origin, units = self._framed(turn.rows)
        start = in_frame(turn.applied_to(plain).T, origin, units)
        effort = EFFORTS[self.effort]
        found = Search(framed, self._least, plain=start, effort=effort, seed=self.seed).best()
        if found is None:
            return None
        labels = found.labels[turn.positions]
        centers, order, labels = self.training.in_level_order(labels, len(plain))
        sites = turn.undone_for(origin + found.sites * np.where(np.isfinite(units), units, 0.0))
        lifts = lifts_of(found.offsets) * (units[space.line_axis] / space.scales[space.line_axis])
        rule = NearestSite(space, centers, sites=sites[order], lifts=lifts[order])
        # In the user's units, rounding could carry a row over a boundary.
        if not np.array_equal(rule.label_coordinates(rows.values), labels):
            return None
        return Clustering(rule, labels)

    def _by_rows(self, k: int) -> Clustering:
        """Where ties leave no flat boundaries that work, the rule has to list the rows."""
        rows, space = self.training
        turn = turned(self.training)
        try:
            labels = covering(turn.rows.weights, self._least, k)
        except GaveUpError:
            raise MinSizeError(
                f"The search for {self._request(k)} found none, though some may exist. "
                f"min_size={self.min_size} leaves little room{self._ties()}. Lower min_size or k."
            ) from None
        if labels is None:
            raise self._impossible(k, f"no way of dealing whole rows fills them all{self._ties()}")
        labels = exchanged(self._framed(turn.rows)[0], labels, self._least, k)[turn.positions]
        centers, _, labels = self.training.in_level_order(labels, k)
        return Clustering(NearestRow(space, centers, rows=rows.values, row_labels=labels), labels)
