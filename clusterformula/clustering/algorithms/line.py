"""Exact k-means on one column: branch and bound over brackets, then dynamic programming.

`optimal_cuts` solves one k, under a `Minimum` if there is one. `CutsForEveryK` comes close for
many k at once. Both take ascending distinct values, and position i is the cut with i values to
its left. A *bracket* is a range of adjacent positions in which a cut may fall.

Idea: a cut is a point (cumulative weight, cumulative sum) on a convex curve. The cluster between
two cuts gains sum**2 / weight, and the partition with the most gain has the least within-cluster
sum of squares. Each round bounds the gain of every partition whose j-th cut falls in a given
bracket, discards the brackets that cannot beat a partition already found, and splits the rest.
Once the surviving brackets hold few values, plain dynamic programming over those is exact.

Under a minimum size, a bound allows any cluster that some cuts in its two brackets would fill.

Invariant: each cut of an optimal partition lies in one of that cut's surviving brackets.

Complexity: O(n) for the cumulative sums, and again whenever gaps must be closed. A round takes
O(k m log m) for m surviving brackets a cut. Where pruning works, m is far below n; if nothing were
pruned, the last round would cost what plain dynamic programming does, O(k n log n).

Source: `_best_gains` gives that of the dynamic programme. `_SumCurve.outline` derives the bound.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from clusterformula.arrays import Floats, Ints, batches, is_uniform, weighted_sum

# Empirical, and for speed alone (section `line`): both trade NumPy's calls against their size.
# Up to this many pairs of cuts are all tried at once.
_DENSE_PAIRS = 12_000
# Each level of the recursion solves one end in this many.
_STRIDE = 8

# Floats' exponents end near 1023 either way, so both such a unit and its inverse are finite.
_LARGEST_EXPONENT = 1000
# A corner within this share of its bracket's end is moved onto the bracket's start. Such a
# sliver of a cluster would divide rounding error by next to nothing.
_SLIVER = 1e-9
# Too small to matter beside a real looseness, but lets a bracket whose area underflows be split.
_LOOSENESS_PER_VALUE = 1e-200

# Empirical, and for speed (sections `line` and `worst`). More brackets give tighter bounds and
# fewer rounds, but each round costs more.
_FIRST_BRACKETS_PER_CLUSTER = 6
_EXTRA_FIRST_BRACKETS = 12
_PIECES = 6
# With no more values than this left for any cut, solving is cheaper than another round.
_FEW_CANDIDATES = 100
# Splitting stops once no bracket is this many times looser than wanted, or there are this many
# times the brackets wanted.
_MOST_LOOSENESS = 2.5
_MOST_EXCESS_BRACKETS = 4

# Shares of the total gain, which is known to a few times the machine epsilon of 2e-16.
# Pruning allows ten times what counts as a tie, so that it discards no tied partition.
_ROUNDING = 1e-13
_TIE = 1e-14
# The share of the error by which a partition may miss the optimum and still count as tied.
_ERROR_TOLERANCE = 1e-9
# _TIE / _ERROR_TOLERANCE: with a smaller error, too few digits are left to tell partitions apart.
_SMALLEST_RESOLVED_ERROR = 1e-5
# Added to the error before a gap is judged too wide to span: far above any rounding in it.
_GAP_MARGIN = 1e-9


class _Cuts(NamedTuple):
    """Candidates for one cut, by ascending weight. `bonus` is earned once for cutting there."""

    weight: Floats
    total: Floats
    bonus: Floats
    opens: Floats | None = None
    closes: Floats | None = None
    """Under a minimum size, a cluster's end must close no earlier than its start opens."""

    def take(self, index: Ints | slice | tuple[slice, None]) -> "_Cuts":
        if self.opens is None or self.closes is None:
            return _Cuts(self.weight[index], self.total[index], self.bonus[index])
        return _Cuts(
            weight=self.weight[index],
            total=self.total[index],
            bonus=self.bonus[index],
            opens=self.opens[index],
            closes=self.closes[index],
        )

    def repeated(self, counts: Ints | int) -> "_Cuts":
        return _Cuts._make(None if field is None else field.repeat(counts) for field in self)

    def mirrored(self) -> "_Cuts":
        """The same cuts as met from the other end of the data."""
        cuts = _Cuts(-self.weight[::-1], self.total[::-1], self.bonus[::-1])
        if self.opens is None or self.closes is None:
            return cuts
        return cuts._replace(opens=-self.closes[::-1], closes=-self.opens[::-1])


def _gain(start: _Cuts, end: _Cuts) -> Floats:
    """What the cluster from `start` to `end` adds: 0 if they coincide, -inf if out of order."""
    if start.opens is not None and end.closes is not None:
        unlimited = _gain(start._replace(opens=None), end)
        return np.where(end.closes >= start.opens, unlimited, -np.inf)
    weight = end.weight - start.weight
    result = end.total - start.total
    result *= result
    empty = weight <= 0
    if not empty.any():
        return result / weight + end.bonus
    result /= np.where(empty, 1.0, weight)
    result += end.bonus
    result[empty] = 0.0
    result[weight < 0] = -np.inf
    return result


def _best_gains(layers: list[_Cuts]) -> list[Floats]:
    """For every candidate of every cut, the most that the clusters before it can gain.

    Idea: the best gain up to a cut is the best, over the candidates for the cut before, of theirs
    plus that of the cluster between.

    Invariant: the best previous cut never moves left as a cut moves right, since gains obey the
    quadrangle inequality. That confines the search for it.

    Complexity: O(k m log m) time and O(k m) memory, for m candidates a cut.

    Source: Fisher (1958), "On grouping for maximum homogeneity"; Grønlund et al. (2017), "Fast
    exact k-means, k-medians and Bregman divergence clustering in 1D", for the monotone search.
    """
    gains: list[Floats] = [np.zeros(1)]
    for start, end in pairwise(layers):
        gains.append(_best_starts(start, gains[-1], end).gains)
    return gains


def _best_path(layers: list[_Cuts], gains: list[Floats], tolerance: float = 0.0) -> list[int]:
    """The candidate chosen for each cut. Of choices tied within `tolerance`, the last wins."""
    path = [0]
    for index in range(len(layers) - 2, -1, -1):
        end = layers[index + 1].take(slice(path[-1], path[-1] + 1))
        reached = gains[index] + _gain(layers[index], end)
        tied = np.flatnonzero(reached >= reached.max() - tolerance)
        path.append(int(tied[-1]))
    return path[::-1]


class _BestStarts(NamedTuple):
    """The best gain at each end, and which start gives it."""

    gains: Floats
    starts: Ints


def _best_starts(start: _Cuts, before: Floats, end: _Cuts) -> _BestStarts:
    """Solve evenly spaced ends, then search for the others only between those answers."""
    ends = len(end.weight)
    if ends * len(before) <= _DENSE_PAIRS or ends <= _STRIDE:
        end_by_row = end.take((slice(None), None))
        reached = _gain(start, end_by_row) + before
        choice = reached.argmax(axis=1)
        return _BestStarts(reached[np.arange(ends), choice], choice)

    solved = np.minimum(np.arange(0, ends + _STRIDE, _STRIDE), ends - 1)
    # Rounding error could put the answers out of order.
    anchors = np.maximum.accumulate(_best_starts(start, before, end.take(solved)).starts)
    # Each end tries `counts` starts from `first` on. All the trials lie in one flat array.
    first = np.repeat(anchors[:-1], _STRIDE)[:ends]
    counts = np.repeat(np.diff(anchors), _STRIDE)[:ends] + 1
    offsets = np.cumsum(counts) - counts
    tried = np.arange(offsets[-1] + counts[-1]) + np.repeat(first - offsets, counts)
    repeated_end = end.repeated(counts)
    reached = _gain(start.take(tried), repeated_end) + before[tried]
    best = np.maximum.reduceat(reached, offsets)
    winners = np.flatnonzero(reached == np.repeat(best, counts))
    first_winners = winners[np.searchsorted(winners, offsets)]
    return _BestStarts(best, tried[first_winners])


@dataclass(frozen=True)
class _SumCurve:
    """Sorted values as a convex curve of cumulative sums, kept free of cancellation."""

    values: Floats
    origin: float
    unit: float
    """The curve is that of (values - origin) / unit, which is not stored."""
    running_weight: Floats | None
    """None if the weights are equal, when a position is its own cumulative weight."""
    total: Floats
    forced: Ints
    """Positions where every optimal partition cuts."""
    sum_of_squares: float

    @classmethod
    def of(cls, values: Floats, weights: Floats, forced: Ints) -> "_SumCurve":
        """Trace ascending distinct `values`."""
        if len(forced):
            # A forced gap's width no longer matters, and would drown the rest in rounding error.
            gaps = np.diff(values / 2)
            gaps[forced - 1] = 0.0
            values = np.concatenate([[0.0], np.cumsum(gaps)])
        running_weight = None
        middle = len(values) // 2
        if not is_uniform(weights):
            weights = weights / weights.max()
            running_weight = np.concatenate([[0.0], np.cumsum(weights)])
            median = int(np.searchsorted(running_weight, running_weight[-1] / 2))
            middle = min(median, len(values) - 1)
        # A power of two rescales without rounding.
        _, exponent = np.frexp(max(-values[0], values[-1]))
        unit = 2.0 ** np.clip(exponent, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
        total = np.zeros(len(values) + 1)
        sum_of_squares = 0.0
        for batch in batches(len(values)):
            offsets = values[batch] * (1 / unit) - values[middle] / unit
            weighted = offsets if running_weight is None else offsets * weights[batch]
            total[1:][batch] = weighted
            sum_of_squares += weighted_sum(weighted, offsets)
        # From the median outwards, the sums stay small.
        np.negative(total[1 : middle + 1], out=total[:middle])
        total[middle] = 0.0
        np.cumsum(total[middle:], out=total[middle:])
        np.cumsum(total[middle::-1], out=total[middle::-1])
        return cls(
            values=values,
            origin=values[middle],
            unit=unit,
            running_weight=running_weight,
            total=total,
            forced=forced,
            sum_of_squares=sum_of_squares,
        )

    def value(self, positions: Ints) -> Floats:
        scaled: Floats = self.values[positions] / self.unit - self.origin / self.unit
        return scaled

    def weight(self, positions: Ints) -> Floats:
        if self.running_weight is None:
            return positions.astype(float)
        return self.running_weight[positions]

    def position(self, weights: Floats) -> Ints:
        """The first positions with at least these cumulative weights."""
        if self.running_weight is None:
            return np.ceil(weights).astype(np.intp)
        return np.searchsorted(self.running_weight, weights)

    @property
    def perfect_gain(self) -> float:
        """The gain of a partition that leaves no error."""
        return self.sum_of_squares * (1 + 2 * len(self.forced))

    def at(self, positions: Ints) -> _Cuts:
        """Real cuts. A forced one pays more than any partition without it could gain."""
        bonus = np.zeros(len(positions))
        if len(self.forced):
            bonus[np.isin(positions, self.forced)] = 2 * self.sum_of_squares
        return _Cuts(self.weight(positions), self.total[positions], bonus)

    def outline(self, edges: Ints) -> _Cuts:
        """The edges, and between each two the corner where the curve's tangents meet.

        A corner is the cut that would exist if the bracket's weight sat on its two extreme values.
        Spreading weight outwards can only raise the gain, so a corner bounds its bracket's cuts.
        """
        real = self.at(edges)
        low = self.value(edges[:-1])
        high = self.value(edges[1:] - 1)
        weight = real.weight[1:] - real.weight[:-1]
        excess = high * weight - (real.total[1:] - real.total[:-1])
        on_low = np.divide(excess, high - low, out=np.zeros(len(low)), where=high > low)
        on_low[(on_low < _SLIVER * weight) | (on_low > (1 - _SLIVER) * weight)] = 0.0
        # Edges are at the even places, and corners at the odd ones.
        outline = real.repeated(2).take(slice(-1))
        outline.weight[1::2] += on_low
        outline.total[1::2] += low * on_low
        outline.bonus[1::2][on_low != 0] = 0.0
        return outline

    def looseness(self, starts: Ints, stops: Ints) -> Floats:
        """How far each bracket's corner may overstate a gain: the root of width times weight."""
        width = self.value(stops - 1) - self.value(starts)
        weight = self.weight(stops) - self.weight(starts)
        return np.sqrt(width * weight) + (stops - starts - 1) * _LOOSENESS_PER_VALUE

    def gaps_costlier_than(self, error: float) -> Ints:
        """Positions that a cluster cannot span without a sum of squares above `error`."""
        weights = np.diff(self.weight(np.arange(len(self.total))))
        lighter = np.minimum(weights[:-1], weights[1:])
        least_cost = np.diff(self.values / self.unit) ** 2 * lighter / 2
        return np.flatnonzero(least_cost > error) + 1


class Minimum(NamedTuple):
    """A least weight for every cluster of sorted values."""

    least: float
    running: Floats
    """The weight to the left of each position."""

    @classmethod
    def of(cls, least: float, weights: Floats) -> "Minimum":
        if is_uniform(weights):
            return cls(least, np.arange(len(weights) + 1) * weights[0])
        return cls(least, np.concatenate([[0.0], np.cumsum(weights)]))

    def most_clusters(self, k: int) -> int:
        """How many clusters, up to `k`, the values can fill. Each closes as early as it can."""
        position = 0
        for count in range(k):
            position = self._first_after(position)
            if position == len(self.running):
                return count
        return k

    def imposed(self, cuts: _Cuts, first: Ints, last: Ints) -> _Cuts:
        """`cuts`, each of which stands for the positions from `first` to `last`."""
        return cuts._replace(opens=self.running[first] + self.least, closes=self.running[last])

    def repaired(self, cuts: Ints) -> Ints:
        """Nearby cuts that meet the minimum, given that some do."""
        cuts = cuts.copy()
        cuts[-1] = len(self.running) - 1
        inner = range(1, len(cuts) - 1)
        for index in inner:
            cuts[index] = min(max(cuts[index], self._first_after(cuts[index - 1])), cuts[-1])
        for index in reversed(inner):
            latest = self.running[cuts[index + 1]] - self.least
            cuts[index] = min(cuts[index], np.searchsorted(self.running, latest, "right") - 1)
        return cuts

    def _first_after(self, position: int) -> int:
        return int(np.searchsorted(self.running, self.running[position] + self.least))


class _Corners(NamedTuple):
    """The outline's points that some brackets touch, and where each one's three begin in them."""

    points: Ints
    first: Ints


def optimal_cuts(values: Floats, weights: Floats, k: int, minimum: Minimum | None = None) -> Ints:
    """The k + 1 positions that bound the best clusters of ascending distinct `values`.

    Some k clusters must meet the `minimum`.
    """
    if k in (1, len(values)):
        return np.arange(k + 1) * (len(values) // k)
    forced: Ints = np.zeros(0, dtype=np.intp)
    while len(forced) < k - 1:
        cuts, newly_forced = _search(_SumCurve.of(values, weights, forced), k, minimum)
        if cuts is not None:
            return cuts
        forced = np.union1d(forced, newly_forced)
    return np.concatenate([[0], forced, [len(values)]])


def _search(curve: _SumCurve, k: int, minimum: Minimum | None) -> tuple[Ints | None, Ints]:
    """The optimal cuts; or else gaps so wide that they must be closed to resolve the rest."""
    edges = np.concatenate([[0], curve.forced, [len(curve.values)]])
    count = _FIRST_BRACKETS_PER_CLUSTER * k + _EXTRA_FIRST_BRACKETS
    added = _split_brackets(curve, starts=edges[:-1], stops=edges[1:], count=count)
    edges = np.union1d(edges, added)
    # For each cut, the brackets where it may still fall. Bracket b is edges[b] to edges[b + 1].
    alive: list[Ints] = [np.arange(len(edges) - 1)] * (k - 1)
    cuts = None
    best_found = -np.inf
    wide_gaps: Ints = np.zeros(0, dtype=np.intp)
    while cuts is None:
        widths = edges[1:] - edges[:-1]
        if all(widths[own].sum() <= max(_FEW_CANDIDATES, 2 * len(own)) for own in alive):
            cuts, best_found = _best_real_cuts(curve, edges, alive, minimum)
        else:
            alive, best_found = _prune(
                curve, edges=edges, alive=alive, best_found=best_found, minimum=minimum
            )
            edges, alive = _refine(curve, edges, alive, minimum)
        if not _is_resolved(curve, best_found):
            error = curve.perfect_gain - best_found
            wide_gaps = curve.gaps_costlier_than(max(error, 0.0) + _GAP_MARGIN * curve.perfect_gain)
            if len(wide_gaps):
                return None, wide_gaps
    return cuts, wide_gaps


def _is_resolved(curve: _SumCurve, reached: float) -> bool:
    """Whether the error that this gain leaves has enough digits to tell partitions apart."""
    return not curve.perfect_gain - reached < _SMALLEST_RESOLVED_ERROR * curve.sum_of_squares


def _prune(
    curve: _SumCurve, *, edges: Ints, alive: list[Ints], best_found: float, minimum: Minimum | None
) -> tuple[list[Ints], float]:
    """The brackets whose bound reaches the best real gain, and that gain, perhaps improved."""
    outline = curve.outline(edges)
    corners = [_corners(brackets) for brackets in alive]
    layers = [
        outline.take(slice(1)),
        *(outline.take(corner.points) for corner in corners),
        outline.take(slice(-1, None)),
    ]
    if minimum is not None:
        spans = [_span(edges, *own) for own in zip(alive, corners, strict=True)]
        spans = [(edges[:1], edges[:1]), *spans, (edges[-1:], edges[-1:])]
        layers = [minimum.imposed(layer, *span) for layer, span in zip(layers, spans, strict=True)]
    before = _best_gains(layers)
    after = _best_gains([layer.mirrored() for layer in reversed(layers)])[::-1]
    path = _best_path(layers, before)
    best_found = max(best_found, _nearby_real_gain(curve, layers, path, minimum))
    enough = best_found - _ROUNDING * before[-1][0]
    survivors = []
    for cut, (own, corner) in enumerate(zip(alive, corners, strict=True), start=1):
        # Both directions count the cut's bonus.
        bound = before[cut] + after[cut][::-1] - layers[cut].bonus
        promising = bound >= enough
        first = corner.first
        survivors.append(own[promising[first] | promising[first + 1] | promising[first + 2]])
    return survivors, best_found


def _corners(brackets: Ints) -> _Corners:
    """Bracket b has the outline's points 2b to 2b + 2, so adjacent brackets share one."""
    is_adjacent = brackets[1:] == brackets[:-1] + 1
    first = np.zeros(len(brackets), dtype=np.intp)
    np.cumsum(np.where(is_adjacent, 2, 3), out=first[1:])
    points = np.empty(first[-1] + 3, dtype=np.intp)
    for offset in range(3):
        points[first + offset] = 2 * brackets + offset
    return _Corners(points, first)


def _span(edges: Ints, brackets: Ints, corners: _Corners) -> tuple[Ints, Ints]:
    """The first and the last position in the brackets that touch each corner."""
    first = edges[corners.points // 2]
    last = first.copy()
    # A bracket of one value has no position but its corners.
    is_wide = edges[brackets + 1] - edges[brackets] > 1
    brackets = brackets[is_wide]
    starts = corners.first[is_wide]
    # A shared corner is written twice, and keeps the wider end.
    for offset in range(3):
        first[starts + offset] = edges[brackets]
        last[starts + 2 - offset] = edges[brackets + 1]
    return first, last


def _nearby_real_gain(
    curve: _SumCurve, layers: list[_Cuts], path: list[int], minimum: Minimum | None
) -> float:
    """The gain of the real partition next to a path through the outline."""
    weights = np.array([layer.weight[choice] for layer, choice in zip(layers, path, strict=True)])
    positions = curve.position(weights)
    if minimum is not None:
        positions = minimum.repaired(positions)
    cuts = curve.at(positions)
    return float(_gain(cuts.take(slice(-1)), cuts.take(slice(1, None))).sum())


def _refine(
    curve: _SumCurve, edges: Ints, alive: list[Ints], minimum: Minimum | None
) -> tuple[Ints, list[Ints]]:
    """Split the surviving brackets. Returns the new edges, and each cut's brackets among them."""
    in_use = np.zeros(len(edges) - 1, dtype=bool)
    in_use[np.concatenate(alive)] = True
    starts = edges[:-1][in_use]
    stops = edges[1:][in_use]
    added = _split_brackets(curve, starts=starts, stops=stops, count=_PIECES * len(starts))
    if minimum is not None:
        # A cut that the minimum pins has few brackets, and their width loosens every other bound.
        added = np.concatenate([added, *(_even_pieces(edges, brackets) for brackets in alive)])
    finer = np.unique(np.concatenate([edges[[0, -1]], starts, stops, added]))
    first_child = np.searchsorted(finer, edges)
    return finer, [_ranges(first_child[brackets], first_child[brackets + 1]) for brackets in alive]


def _even_pieces(edges: Ints, brackets: Ints) -> Ints:
    """Edges that leave a cut with at least about `_FEW_CANDIDATES` brackets."""
    pieces = _FEW_CANDIDATES // len(brackets) + 1
    starts = edges[brackets, None]
    widths = edges[brackets + 1, None] - starts
    added: Ints = starts + widths * np.arange(pieces) // pieces
    return added.ravel()


def _split_brackets(curve: _SumCurve, *, starts: Ints, stops: Ints, count: int) -> Ints:
    """Edges that make about `count` equally loose brackets, which isolates outliers and gaps."""
    while True:
        looseness = curve.looseness(starts, stops)
        wanted = looseness / (looseness.sum() / count or 1.0)
        if wanted.max() < _MOST_LOOSENESS:
            return starts
        widths = stops - starts
        pieces = np.minimum(np.clip(wanted.astype(int), 1, 2 * _PIECES), widths)
        # From here on, the arrays have an entry for each piece.
        piece = _ranges(np.zeros_like(pieces), pieces)
        widths = widths.repeat(pieces)
        starts = starts.repeat(pieces)
        pieces = pieces.repeat(pieces)
        stops = starts + widths * (piece + 1) // pieces
        starts += widths * piece // pieces
        are_single_values = len(starts) == (stops - starts).sum()
        if are_single_values or len(starts) > _MOST_EXCESS_BRACKETS * count:
            return starts


def _best_real_cuts(
    curve: _SumCurve, edges: Ints, alive: list[Ints], minimum: Minimum | None
) -> tuple[Ints, float]:
    """The best partition among all positions in the surviving brackets, and its gain."""
    inner = [np.unique(_ranges(edges[brackets], edges[brackets + 1] + 1)) for brackets in alive]
    positions = [edges[:1], *inner, edges[-1:]]
    layers = [curve.at(candidates) for candidates in positions]
    if minimum is not None:
        layers = list(map(minimum.imposed, layers, positions, positions))
    gains = _best_gains(layers)
    cuts = _best_positions(curve, positions=positions, layers=layers, gains=gains)
    return cuts, float(gains[-1][0])


def _best_positions(
    curve: _SumCurve, *, positions: list[Ints], layers: list[_Cuts], gains: list[Floats]
) -> Ints:
    """The best of each cut's `positions`, given the `_best_gains` of their `layers`."""
    best = float(gains[-1][0])
    tolerance = min(_TIE * best, _ERROR_TOLERANCE * abs(curve.perfect_gain - best))
    path = _best_path(layers, gains, tolerance)
    cuts = np.array([layer[choice] for layer, choice in zip(positions, path, strict=True)])
    # Cuts coincide only where a split gains less than rounding error; any split will then do.
    rank = np.arange(len(cuts))
    slack = np.minimum(np.maximum.accumulate(cuts - rank), cuts[-1] - rank[-1])
    distinct: Ints = slack + rank
    return distinct


def _ranges(starts: Ints, stops: Ints) -> Ints:
    """Every integer of each half-open range, end to end."""
    lengths = stops - starts
    ends = np.cumsum(lengths)
    return np.arange(ends[-1]) + np.repeat(stops - ends, lengths)


class CutsForEveryK:
    """Nearly optimal cuts for every k up to `most_clusters`, from one dynamic programme.

    Idea: the best gain of j clusters up to a cut is the same whatever number of clusters follows.
    So if every cut has the same candidates, the gains for the largest k hold those for all the
    smaller. The candidates are the edges of about `count` equally loose brackets.

    Invariant: the cuts are the best among the candidates, so they are optimal if every position
    is one.

    Complexity: O(n) for the cumulative sums, and O(k m log m) for m candidates.
    """

    def __init__(self, values: Floats, weights: Floats, *, most_clusters: int, count: int) -> None:
        self._values = values
        self._weights = weights
        self._curve = _SumCurve.of(values, weights, forced=np.zeros(0, dtype=np.intp))
        ends = np.array([0, len(values)])
        candidates: Ints = np.arange(len(values) + 1)
        if len(values) > count:
            starts = _split_brackets(self._curve, starts=ends[:1], stops=ends[1:], count=count)
            candidates = np.union1d(ends, starts)
        self._positions = [ends[:1], *[candidates] * most_clusters]
        self._layers = [self._curve.at(ends[:1]), *[self._curve.at(candidates)] * most_clusters]
        self._gains = _best_gains(self._layers)

    def cuts(self, k: int) -> Ints:
        """As `optimal_cuts`."""
        end = slice(-1, None)
        gains = [*self._gains[:k], self._gains[k][end]]
        if not _is_resolved(self._curve, gains[-1][0]):
            return optimal_cuts(self._values, self._weights, k)
        return _best_positions(
            self._curve,
            positions=[*self._positions[:k], self._positions[k][end]],
            layers=[*self._layers[:k], self._layers[k].take(end)],
            gains=gains,
        )
