"""k-means on a circle, where each cluster is an arc.

The error is that of k-means in the plane, in which the points lie. Each arc may need a least
weight. `best_arcs` is exact, and serves up to `MOST_POINTS` distinct points. `ArcSearch` finds
good arcs among more.
"""

import numpy as np

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering.algorithms.distinct import WeightedRows
from clusterformula.clustering.algorithms.line import Minimum, optimal_cuts

MOST_POINTS = 64
"""Covers hours, months, weeks, minutes, and bearings in tens of degrees."""
# Gains that agree to so many decimals of the total sum of squares are tied.
_DECIMALS = 13

# For `ArcSearch`. These trade time against the objective.
_OPENINGS = 8
_FINALISTS = 3
_REACH = 12
_MOST_MOVES = 20
# Gains that agree to so many decimals of the total sum of squares are tied.
_SEARCH_DECIMALS = 12


def best_arcs(rows: WeightedRows, k: int, least: float = 0.0) -> Ints:
    """A label for each row, for the best `k` arcs. The rows lie on a circle round the origin.

    Each arc gets a weight of at least `least`, which some `k` arcs must allow.

    Idea: some point starts an arc. Open the circle at each in turn, and cut the line that results
    by dynamic programming.

    Invariant: no k arcs that meet the minimum have a smaller sum of squares, but for rounding
    error.

    Complexity: O(k m^3) time and O(m^3) memory for m points.
    """
    order = np.argsort(np.arctan2(rows.values[1], rows.values[0]))
    count = len(order)
    shares = rows.weights[order] / rows.weights.sum()
    points = rows.values[0, order] + 1j * rows.values[1, order]
    points -= (shares * points).sum()
    points /= np.abs(points).max() or 1.0
    total = (shares * np.abs(points) ** 2).sum() or 1.0
    # By first point and length less 1: the sum of squares that an arc's mean explains.
    members = (np.arange(count)[:, None] + np.arange(count)) % count
    sums = np.cumsum((shares * points)[members], axis=1)
    gains = np.abs(sums) ** 2 / np.cumsum(shares[members], axis=1) / total
    gains = np.rint(gains * 10.0**_DECIMALS)
    gains[np.cumsum(rows.weights[order][members], axis=1) < least] = -np.inf
    # By opening, and the first and last place of an arc on that line.
    lengths = np.arange(count) - np.arange(count)[:, None]
    arcs = np.where(lengths >= 0, gains[members[:, :, None], lengths], -np.inf)
    best = arcs[:, 0]
    choices = []
    for _ in range(k - 1):
        extended = best[:, :-1, None] + arcs[:, 1:]
        choices.append(extended.argmax(axis=1) + 1)
        best = extended.max(axis=1)
    opening = int(best[:, -1].argmax())
    labels = np.zeros(count, dtype=np.intp)
    stop = count
    for level, firsts in enumerate(reversed(choices), start=1):
        first = firsts[opening, stop - 1]
        labels[order[members[opening, first:stop]]] = level
        stop = first
    return labels


class ArcSearch:
    """Good arcs of a circle with too many distinct points to try every way of cutting it.

    Position i is the cut before point i. Positions go on counting into further turns.

    Idea: open the circle at a few places from which k arcs can meet the minimum, and cut each line
    that results exactly. That measures distance along the circle, so the best of them are then
    improved in the plane: all cuts move at once, by dynamic programming over places near them.

    Invariant: every arc meets the minimum, and arcs are found whenever some exist.

    Complexity: O(n log n + k n) to find the openings, then a bounded number of line problems.
    """

    def __init__(self, angles: Floats, weights: Floats, least: float) -> None:
        """`angles` ascend within one turn, in radians. Each arc needs a weight of `least`."""
        self._angles = angles
        self._weights = weights
        self._least = least
        self._count = len(angles)
        self._running = np.concatenate([[0.0], np.cumsum(np.tile(weights, 2))])
        shares = weights / weights.sum()
        points = np.exp(1j * angles)
        points -= (shares * points).sum()
        points /= np.sqrt((shares * np.abs(points) ** 2).sum()) or 1.0
        # The points are centred, so their sums repeat with every turn.
        self._sums = np.concatenate([[0.0], np.cumsum(shares * points)[:-1]])

    def arc_counts(self, k: int) -> Ints:
        """How many arcs, up to `k`, fit in the turn from each position. Each closes early."""
        positions = np.arange(len(self._running))
        closings = np.searchsorted(self._running, self._running + self._least)
        closings = np.clip(closings, positions + 1, positions[-1])
        reached = positions[: self._count]
        limits = reached + self._count
        counts = np.zeros(self._count, dtype=np.intp)
        for _ in range(k):
            reached = closings[reached]
            counts += reached <= limits
        return counts

    def labels(self, k: int, hints: Ints) -> Ints:
        """A label for each point, given that k arcs fit. `hints` are promising positions."""
        starts = [self._line_cuts(opening, k) for opening in self._openings(k, hints)]
        distinct = {tuple(np.sort(cuts % self._count)): cuts for cuts in starts}
        ranked = sorted(distinct.values(), key=self._gain, reverse=True)
        best = max(map(self._improved, ranked[:_FINALISTS]), key=self._gain)
        cuts = np.sort(best % self._count)
        return np.searchsorted(cuts, np.arange(self._count), "right") % k

    def _openings(self, k: int, hints: Ints) -> Ints:
        possible = np.flatnonzero(self.arc_counts(k) == k)
        hints = hints[:: len(hints) // _OPENINGS + 1]
        near_hints = np.searchsorted(possible, hints) % len(possible)
        # An irregular stride, since k evenly spaced openings would all give the same arcs.
        shares = np.arange(_OPENINGS) * np.sqrt(0.5) % 1
        spread = (shares * len(possible)).astype(np.intp)
        return possible[np.union1d(near_hints, spread)]

    def _line_cuts(self, opening: int, k: int) -> Ints:
        line = np.concatenate([self._angles[opening:], self._angles[:opening] + 2 * np.pi])
        weights = np.roll(self._weights, -opening)
        minimum = Minimum.of(self._least, weights)
        return opening + optimal_cuts(line, weights, k, minimum)[:-1]

    def _improved(self, cuts: Ints) -> Ints:
        """Moves in ever smaller steps, down to single points."""
        step = self._count // (len(cuts) * _REACH) + 1
        while step:
            for _ in range(_MOST_MOVES):
                moved = self._best_near(cuts, step)
                if self._gain(moved) <= self._gain(cuts):
                    break
                cuts = moved
            step = (step + 2) // 4
        return cuts

    def _best_near(self, cuts: Ints, step: int) -> Ints:
        places = cuts[:, None] + step * np.arange(-_REACH, _REACH + 1)
        stops = np.vstack([places[1:], places[0] + self._count])
        gains = self._arc_gains(places[:, :, None], stops[:, None, :])
        # By the place of the first cut, and that of the latest.
        best = gains[0]
        choices = []
        for arc in gains[1:]:
            extended = best[:, :, None] + arc
            choices.append(extended.argmax(axis=1))
            best = extended.max(axis=1)
        first = best.diagonal().argmax()
        path = [first]
        for choice in reversed(choices):
            path.append(choice[first, path[-1]])
        moved: Ints = places[np.arange(len(cuts)), np.roll(path[::-1], 1)]
        return moved

    def _gain(self, cuts: Ints) -> float:
        stops = np.append(cuts[1:], cuts[0] + self._count)
        return float(self._arc_gains(cuts, stops).sum())

    def _arc_gains(self, starts: Ints, stops: Ints) -> Floats:
        """The sum of squares that each arc's mean explains, or -inf if the arc is barred."""
        lengths = np.clip(stops - starts, 0, self._count)
        starts = starts % self._count
        weights = self._running[starts + lengths] - self._running[starts]
        is_allowed = (weights > 0) & (weights >= self._least)
        shares = np.where(is_allowed, weights / self._running[self._count], 1.0)
        gains = np.abs(self._sums[stops % self._count] - self._sums[starts]) ** 2 / shares
        return np.where(is_allowed, np.rint(gains * 10.0**_SEARCH_DECIMALS), -np.inf)
