"""Groups that a dip in density sets apart, found without the response.

`separate_groups` counts them, for k="auto". It turns the rows into plain points, describes those
by a normal mixture (both in `mixture.py`), and joins its components wherever the points show no
dip. `touching_pairs` asks a simpler question, for `stability`: which of some given clusters have
no valley between them.

Invariant: the count depends on the distinct rows, their weights and the seed, and not on the
columns' units or scales.

Complexity of the count: that of `draw_points`; the rest works on a bounded number of points.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations, product
from math import sqrt

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.special import xlogy

from clusterformula.arrays import Bools, Floats, Ints
from clusterformula.clustering.algorithms.distinct import WeightedRows
from clusterformula.clustering.algorithms.geometry import cluster_centers
from clusterformula.clustering.algorithms.mixture import (
    Mixture,
    best_mixture,
    draw_points,
    unrounded,
)

# These are empirical (python -m tests.benchmarks.auto_k).
# A peak reaches so many standard deviations from its centre.
_PEAK_REACH = 0.8
# The valley is where the fitted density has risen less than this share of the way to the peak.
_VALLEY_LEVEL = 0.35
# The higher peak counts for no more than so many times the lower.
_HIGHER_PEAK = 1.5
# A dip must fall below this share of the peaks, however many points show it.
_SHALLOWEST = 0.8
# This log-likelihood ratio of two bells to a flat stretch is worth one standard error. It can
# take away and add no more than the limits.
_CLEAR_SHAPE = 6.0
_SHAPE_LIMITS = (-2, 1)
# The ends of an arc pile up when it is projected. So where groups may bend, the valley is
# compared with this share of the peaks.
_BEND = 0.65
_LINE = np.linspace(0, 1, 101)
_ENDS = np.array([[0.0], [1.0]])

# These are empirical (python -m tests.benchmarks.auto_k), in standard errors: what each dip
# needs, what a fit finds in each by chance, and what all need together beyond that.
_PLAUSIBLE = 0.4
_BY_CHANCE = 1.5
_CONVINCING = 1.0
# A freer fit finds deeper dips by chance. So much more is asked with a covariance for each
# component; with full covariances, per root of a column; and times the share of components that
# proved to be mere pieces of a group.
_FOR_OWN_COVARIANCES = 0.8
_PER_ROOT_COLUMN = 0.4
_FOR_PIECES = 5.5
# Too few points for a group, so many standard deviations from another, are outliers to it.
_OUTLYING = 6
# Components within so many standard deviations touch, unless they show this much of a dip.
_TOUCHING = 4.5
_SIGN_OF_A_DIP = 2.0

MOST_GROUPS = 12
_MOST_COLUMNS = 12
# A group has one point in so many, but never needs fewer or more than these.
_GROUP_ONE_IN = 15
_GROUP_SIZE_LIMITS = (3, 10)
# A gap of so many times the range on either side needs no test, and a point so many ranges beyond
# the bulk is an outlier. Irrational, so that a change of unit cannot tip round numbers over them.
_WIDE_GAP = 6 * np.pi
_FAR = np.pi / 3

_MOST_COUNTED = 5000
# Empirical. Rows are counted within this share of the way between two centres, at each centre
# and halfway. A valley falls below the second share of the lower peak.
_COUNTED_REACH = 0.18
_HIGHEST_VALLEY = 0.6
# It lies so many standard errors below that peak, and so many more per root of a column.
_VALLEY_DEPTH = 2.5
_DEPTH_PER_ROOT_COLUMN = 0.2
# Failing that, a gap must be so many times as wide as either cluster.
_CLEAR_GAP = 1.5
# Three rows, less the rounding error of rescaled weights.
_FEWEST_BESIDE_A_GAP = 3 - 1e-9


@dataclass(frozen=True, eq=False)
class _Group:
    """Points, shape (columns, points), and the normal distribution fitted to them."""

    points: Floats
    mean: Floats
    covariance: Floats
    parts: tuple["_Group", ...] = ()
    """The components that were joined to make it, if any."""

    @property
    def components(self) -> tuple["_Group", ...]:
        return self.parts or (self,)

    @property
    def size(self) -> int:
        return int(self.points.shape[1])

    def joined(self, other: "_Group") -> "_Group":
        share = other.size / (self.size + other.size)
        step = other.mean - self.mean
        within = (1 - share) * self.covariance + share * other.covariance
        between = share * (1 - share) * np.outer(step, step)
        points = np.hstack([self.points, other.points])
        return _Group(
            points, self.mean + share * step, within + between, self.components + other.components
        )

    def distance(self, other: "_Group") -> float:
        """Between the means, in pooled standard deviations."""
        step = other.mean - self.mean
        pooled = (self.covariance + other.covariance) / 2
        return float(np.sqrt(step @ np.linalg.solve(pooled, step)))


def _dip_evidence(first: _Group, second: _Group, among: list[_Group], may_bend: bool) -> float:
    """For a dip between two groups, roughly in standard errors, or 0. `among` is all the groups.

    Idea: project both groups on the direction that best tells them apart, and compare the count
    between them with the counts at their centres. A mixture fitted to flat data has dips that the
    data lack, so the fit only says where to look, and it is the points that are counted.

    Invariant: no linear change of the coordinates alters the evidence.

    Complexity: O(n K d) for a pair with n points, among K groups.
    """
    step = second.mean - first.mean
    precision = np.linalg.inv(first.covariance + second.covariance)
    squared_length = step @ precision @ step
    if squared_length < 2:
        return 0.0  # Two bells within two standard deviations have one peak.
    direction = precision @ step / squared_length
    offsets = np.hstack([first.points, second.points]) - first.mean[:, None]
    along = direction @ offsets
    others = [group for group in among if group not in (first, second)]
    if others:
        # Other groups take points from the sides of the valley, which would deepen it. So count
        # only the points that, slid to halfway, would still be nearest to these two.
        halfway = offsets - np.outer(step, along)
        centers = np.array([group.mean for group in others]) - first.mean - step / 2
        slopes = centers @ precision
        margins = ((slopes * centers).sum(axis=1) - squared_length / 4) / 2
        is_between = (slopes @ halfway < margins[:, None]).all(axis=0)
        if is_between.mean() > 0.5:  # Otherwise another group lies between them.
            along = along[is_between]
    variances = np.array([first.covariance, second.covariance]) @ direction @ direction
    sizes = np.array([first.size, second.size])
    allowance = 1.0
    if may_bend and len(step) > 1:
        allowance = _BEND
    return _evidence_on_line(along, np.sqrt(variances), sizes / sizes.sum(), allowance)


def _evidence_on_line(along: Floats, spreads: Floats, shares: Floats, allowance: float) -> float:
    """The centres are at 0 and 1. Without a dip, the valley is `allowance` times as dense."""
    fitted = np.exp(_log_density(_LINE, spreads, shares))
    lower_peak = min(fitted[0], fitted[-1])
    low = _LINE[fitted < fitted.min() + _VALLEY_LEVEL * (lower_peak - fitted.min())]
    if len(low) < 2:
        return 0.0
    valley_count = np.count_nonzero((along > low[0]) & (along < low[-1]))
    valley_width = low[-1] - low[0]

    reach = _PEAK_REACH * spreads
    heights = (np.abs(along - _ENDS) < reach[:, None]).sum(axis=1) / reach
    peak_count = np.minimum(heights, _HIGHER_PEAK * heights.min()) @ reach
    counts = np.array([valley_count, peak_count])
    widths = np.array([allowance * valley_width, 2 * reach.sum()])
    valley, peak = counts / widths
    if valley >= _SHALLOWEST * peak:
        return 0.0
    level = counts.sum() / widths.sum()
    deviance = 2 * xlogy(counts, counts / widths / level).sum()

    # Chance dips are commonest in flat data, which ends abruptly where real groups tail off.
    bells_to_flat = (_log_density(along, spreads, shares) + np.log(np.ptp(along))).sum()
    for_shape = np.clip(bells_to_flat / _CLEAR_SHAPE, *_SHAPE_LIMITS)
    return max(float(np.sqrt(deviance) + for_shape), 0.0)


def _log_density(along: Floats, spreads: Floats, shares: Floats) -> Floats:
    log_heights = np.log(shares / spreads / np.sqrt(2 * np.pi))
    first, second = log_heights[:, None] - np.square((along - _ENDS) / spreads[:, None]) / 2
    density: Floats = np.logaddexp(first, second)
    return density


_Pair = tuple[_Group, _Group]


def _count_groups(points: Floats, mixture: Mixture, smallest: int) -> int:
    """The number of groups of at least `smallest` points. It is 1 for smooth data.

    Idea: of the mixture's components, join the closest two that have no plausible dip, and look
    again, since a whole group shows a dip that its pieces do not. The dips that are left must
    convince together, so eight groups in a row need no more points apiece than two do.

    Complexity: O(K^2) tests of a pair, for K components.

    Source: Hennig (2010), "Methods for merging Gaussian mixture components", for the approach.
    """
    grouping = _Grouping(points, mixture, smallest)
    while True:
        pair = grouping.closest_without_dip() or grouping.weakest_if_unconvincing()
        if pair is None:
            return max(len(grouping.large_groups), 1)
        grouping.join(pair)


class _Grouping:
    def __init__(self, points: Floats, mixture: Mixture, smallest: int) -> None:
        self._components = _components(points, mixture)
        self._groups = self._components
        self._smallest = smallest
        self._form = mixture.form
        self._width = len(points)
        self._distance = cache(lambda pair: _Group.distance(*pair))
        self._dip = cache(self._measured_dip)

    @property
    def large_groups(self) -> list[_Group]:
        return [group for group in self._groups if group.size >= self._smallest]

    def join(self, pair: _Pair) -> None:
        others = [group for group in self._groups if group not in pair]
        self._groups = [*others, _Group.joined(*pair)]

    def closest_without_dip(self) -> _Pair | None:
        for pair in sorted(combinations(self._groups, 2), key=self._distance):
            if min(group.size for group in pair) < self._smallest:
                if self._distance(pair) < _OUTLYING:
                    return pair
            elif self._dip(pair) < _PLAUSIBLE + self._doubt():
                return pair
        return None

    def weakest_if_unconvincing(self) -> _Pair | None:
        pairs = list(combinations(self.large_groups, 2))
        if not pairs:
            return None
        # The weakest dips that connect all the groups are those between neighbours.
        dips = linkage([self._dip(pair) for pair in pairs], "single")[:, 2]
        excess = dips - _BY_CHANCE - self._doubt()
        if excess.sum() >= _CONVINCING * len(dips) ** 0.5:
            return None
        return min(pairs, key=self._dip)

    def _doubt(self) -> float:
        doubt = _FOR_PIECES * (1 - len(self._groups) / len(self._components))
        if not self._form.is_shared:
            doubt += _FOR_OWN_COVARIANCES
        if not self._form.is_diagonal:
            doubt += _PER_ROOT_COLUMN * sqrt(self._width - 1)
        return doubt

    def _measured_dip(self, pair: _Pair) -> float:
        """Between two groups as wholes or, if that is clearer, between their closest components."""
        first, second = pair
        closest = min(product(first.components, second.components), key=self._distance)
        may_bend = not (self._form.is_shared or self._form.is_diagonal)
        evidence = _dip_evidence(*closest, among=self._components, may_bend=may_bend)
        if closest == pair:
            return evidence
        if self._distance(closest) < _TOUCHING and evidence < _SIGN_OF_A_DIP:
            return evidence  # They meet, as the stretches of a winding band do.
        return max(evidence, _dip_evidence(*pair, among=self._groups, may_bend=True))


def _components(points: Floats, mixture: Mixture) -> list[_Group]:
    labels = mixture.memberships.argmax(axis=0)
    shape = (len(mixture.means), len(points), len(points))
    covariances = np.broadcast_to(mixture.covariances, shape)
    return [
        _Group(points[:, labels == level], mixture.means[level], covariances[level])
        for level in np.unique(labels)
    ]


def separate_groups(rows: WeightedRows, seed: int) -> int | None:
    """The number of separate groups, up to `MOST_GROUPS`, or None if there are not two."""
    points = draw_points(rows)
    smallest = int(np.clip(points.shape[1] // _GROUP_ONE_IN, *_GROUP_SIZE_LIMITS))
    count = _count(points, smallest, np.random.default_rng(seed))
    if count < 2:
        return None
    return min(count, MOST_GROUPS, len(rows.weights))


def _count(points: Floats, smallest: int, rng: np.random.Generator) -> int:
    if points.shape[1] < 2 * smallest:
        return 1
    points = _without_outliers(points, smallest)
    if not points.size:
        return 1
    is_binary = np.array([len(np.unique(column)) == 2 for column in points])
    if not is_binary.all():
        points = points[~is_binary]  # Two values cannot show a dip, and would blur the others'.
    is_low = _below_wide_gap(points, smallest)
    if is_low is not None:
        # Beside a code such as -9999, the other groups would be too close together to resolve.
        return sum(_count(points[:, side], smallest, rng) for side in (is_low, ~is_low))
    points = (points - points.min(axis=1, keepdims=True)) / np.ptp(points, axis=1, keepdims=True)
    points = _standardised(unrounded(points, rng))
    return _count_groups(points, best_mixture(points), smallest)


def _without_outliers(points: Floats, smallest: int) -> Floats:
    """Drop the far points that are too few to be a group, and then the constant columns."""
    ordered = np.sort(points, axis=1)
    low = ordered[:, smallest - 1, None]
    high = ordered[:, -smallest, None]
    is_far = np.maximum(low - points, points - high) / _FAR > high - low
    kept: Floats = points[:, ~is_far.any(axis=0)]
    varying: Floats = kept[(kept != kept[:, :1]).any(axis=1)]
    return varying


def _below_wide_gap(points: Floats, smallest: int) -> Bools | None:
    """The points on one side of a gap that dwarfs both sides, if there is one."""
    for column in points:
        values = np.unique(column)
        gaps = np.diff(values)
        last = gaps.argmax()
        wider_side = max(values[last] - values[0], values[-1] - values[last + 1])
        is_low: Bools = column <= values[last]
        fewer = min(is_low.sum(), (~is_low).sum())
        if 0 < wider_side < gaps[last] / _WIDE_GAP and fewer >= smallest:
            return is_low
    return None


def _standardised(points: Floats) -> Floats:
    """Centred and scaled; of a wide table, its leading principal components."""
    centered = points - points.mean(axis=1, keepdims=True)
    scaled: Floats = centered / centered.std(axis=1, keepdims=True)
    if len(scaled) <= _MOST_COLUMNS:
        return scaled
    axes = np.linalg.svd(scaled, full_matrices=False)[0]
    leading: Floats = axes[:, :_MOST_COLUMNS].T @ scaled
    return leading


def touching_pairs(
    rows: WeightedRows, scales: Floats, labels: Ints, k: int, count: float
) -> Iterator[tuple[int, int]]:
    """The pairs of clusters with no valley between them, if the rows are worth `count` in all."""
    # With very many rows the faintest dip is significant.
    counted = min(count, _MOST_COUNTED)
    rows = WeightedRows(rows.values, rows.weights * (counted / rows.weights.sum()))
    centers = cluster_centers(rows, labels, k)[0]
    members = [rows.take(np.flatnonzero(labels == level)) for level in range(k)]
    return (
        (a, b)
        for a, b in combinations(range(k), 2)
        if not _has_valley(members[a], members[b], centers[[a, b]], scales)
    )


def _has_valley(first: WeightedRows, second: WeightedRows, centers: Floats, scales: Floats) -> bool:
    """Count two clusters' rows along the line from one centre (0) to the other (1)."""
    direction = (centers[1] - centers[0]) / scales
    length = np.hypot.reduce(direction, initial=0.0)
    offsets = (np.hstack([first.values, second.values]).T - centers[0]) / scales
    along = (offsets / length * (direction / length)).sum(axis=1)
    counts = np.concatenate([first.weights, second.weights])
    start, middle, end = (
        counts[np.abs(along - spot) < _COUNTED_REACH].sum() for spot in (0.0, 0.5, 1.0)
    )
    peak = min(start, end)
    # With more columns to choose a direction from, k-means finds deeper dips by chance.
    depth = _VALLEY_DEPTH + _DEPTH_PER_ROOT_COLUMN * (len(scales) - 1) ** 0.5
    if middle < _HIGHEST_VALLEY * peak and peak - middle > depth * np.sqrt(peak + middle):
        return True
    # Too few rows for a count to convince: ask instead for a gap much wider than either cluster.
    if peak < _FEWEST_BESIDE_A_GAP:
        return False
    left, right = np.split(along, [len(first.weights)])
    return bool(right.min() - left.max() > _CLEAR_GAP * max(np.ptp(left), np.ptp(right)))
