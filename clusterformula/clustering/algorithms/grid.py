"""What the k-means search runs on: rows rounded to a fine integer grid, and summaries of them.

A `Placement` puts rows on a `Grid`, and maps centres between it and the user's units. Where rows
are too many to search, a `Sampler` draws some, or `segmented` merges neighbours.

Idea: sums and products of these integers are exact in float64. So a matrix product gives the
same bits on any BLAS at any thread count, and a change of unit rounds to the same grid. It also
leaves room to pack a centre's number into the low bits of its squared distance: one `min` then
finds both the distance and the label, many times faster than `argmin`.

Invariant: points, centres and weights are whole numbers, small enough that every packed distance
and every cluster's weighted sum stays below 2**53.

Complexity: O(n d) memory, and O(n k d) to label the points of one run.

Source: the identity |x - c|**2 = |x|**2 - 2 x.c + |c|**2, and IEEE 754's 53-bit significand.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.sparse import csc_array

from clusterformula.arrays import (
    Floats,
    Ints,
    batches,
    is_uniform,
    run_starts,
    run_totals,
    totals_by,
    weighted_sum,
)
from clusterformula.clustering.algorithms.distinct import WeightedRows
from clusterformula.clustering.algorithms.geometry import center_distances, typical_row
from clusterformula.clustering.algorithms.nearest import nearest_center

# Coordinates below 2**23, times weights that sum to about 2**28, give sums of about 2**51.
_COORDINATE_BITS = 23
_WEIGHT_BITS = 28
# A squared distance is at most 4 times the squared radius. That takes 2 of the 53 bits, and 1
# more is kept spare, which leaves these for the squared radius and the label.
_PACKED_BITS = 50
# Empirical, and for speed alone (section `small`). Rows are added up by `bincount` if they hold so
# few numbers, else by a dense product of so few terms, and else by a sparse one, which is slow to
# set up. Clearing an entry of the dense matrix costs as much as so many terms.
_FEW_AMOUNTS = 4000
_FEW_TERMS = 1_500_000
_TERMS_TO_CLEAR = 12
# A batch's product has at most `BATCH_NUMBERS` times so many terms. OpenBLAS would copy the factors
# of a larger one and spread it over threads, at a loss.
_TERMS_PER_ENTRY = 14

# Empirical (section `worst`). Gaps are narrowed if a sample of so many points a cluster occupies
# fewer than so many boxes a cluster, of a coarse grid with so many boxes to the radius. A false
# alarm costs a sort of each column; a miss leaves the search too few distinct points.
_SAMPLED_PER_CLUSTER = 16
_FEWEST_BOXES_PER_CLUSTER = 4
_COARSE_BOXES = 1024
# Its root is about 3,000, so a narrowed gap leaves the clusters beside it some of the grid's 2**23
# steps. Above this ratio of weights, narrowing is no longer proven to keep the optimum.
_LARGEST_WEIGHT_RATIO = 1e7

# One array if each column has only its two ends.
_Knots = Floats | list[Floats]

# Empirical (sections `kmeans` and `seeds`). Draws by weight locate the centres of the bulk, and
# draws by error find rare groups. This many go by weight for each one by error.
_WEIGHT_PER_ERROR = 2.0
# Of the draws by weight, these shares follow the rows' weight and go equally to each cluster.
_SHARE_BY_ROW = 0.8
_SHARE_BY_CLUSTER = 0.2
# The cap on a row's share of the error. The total mass is about 3, so a row at the cap is in
# every sample of 300 or more, and the search's smallest has 500.
_LARGEST_SHARE = 1 / 100
# Capping stops at one row in this many: by then they are a heavy tail, not outliers.
_CAPPED_ONE_IN = 50

# A long jump makes one cut, however long. Each turn shares out what that leaves over.
_TURNS = 4


def grid_radius(k: int) -> float:
    """The largest norm for which packed squared distances stay below 2**53."""
    label_bits = (k - 1).bit_length()
    return float(2 ** min((_PACKED_BITS - label_bits) // 2, _COORDINATE_BITS))


def _whole_weights(weights: Floats) -> Floats:
    """Weights rescaled to integers, small enough for weighted sums of coordinates to be exact."""
    if is_uniform(weights):
        return np.broadcast_to(1.0, len(weights))
    whole: Floats = np.maximum(np.rint(weights / weights.sum() * 2**_WEIGHT_BITS), 1.0)
    return whole


class Grid:
    """Grid points with whole weights. Centres come in batches, shape (runs, k, columns)."""

    def __init__(self, points: Floats, weights: Floats, k: int) -> None:
        self.k = k
        self.columns, self.size = points.shape
        self.weights = np.ascontiguousarray(weights)
        self._packing = 1 << (k - 1).bit_length()
        self._levels = np.arange(k, dtype=float)[:, None]
        # Against (point, 1, |point|**2), one dot product gives a squared distance.
        self._augmented = np.empty((self.columns + 2, self.size))
        self.points = self._augmented[:-2]
        self.points[...] = points
        self._augmented[-2] = 1.0
        np.einsum("ij,ij->j", self.points, self.points, out=self._augmented[-1])
        self._sum_of_squares = weighted_sum(self._augmented[-1], self.weights)
        self._fields = np.arange(self.columns + 1)[:, None]
        self.extent = np.maximum(self.points.max(axis=1), -self.points.min(axis=1))

    def distances(self, centers: Floats) -> Floats:
        """Squared distances, shape (..., points), from grid centres, shape (..., columns)."""
        factors = self._factors(centers).reshape(-1, self.columns + 2)
        distances = np.empty((len(factors), self.size))
        for batch in self._batches(len(factors)):
            np.matmul(factors, self._augmented[:, batch], out=distances[:, batch])
        return distances.reshape(*centers.shape[:-1], self.size)

    def errors(self, totals: Floats) -> Floats:
        """Each run's k-means objective."""
        errors: Floats = np.maximum(self._sum_of_squares - gains(totals), 0.0)
        return errors

    def nearest(self, centers: Floats) -> Ints:
        """Each run's label for each point."""
        runs = len(centers)
        # Less the first centre's, the distances need no product for that one, nor |point|**2.
        factors = self._packed_factors(centers)[..., :-1]
        factors = (factors[1:] - factors[0]).reshape(-1, self.columns + 1)
        labels = np.empty((runs, self.size), dtype=np.int64)
        for batch in self._batches(len(factors)):
            scores = factors @ self._augmented[:-1, batch]
            scores = scores.reshape(self.k - 1, runs, batch.stop - batch.start)
            labels[:, batch] = np.minimum.reduce(scores, axis=0, initial=0.0)
        labels &= self._packing - 1
        return labels

    def nearest_two(self, centers: Floats) -> tuple[Ints, Floats, Floats]:
        """One run's labels, and the squared distances to the nearest and second nearest centre."""
        first = np.empty(self.size)
        second = np.empty(self.size)
        factors = self._packed_factors(centers[None])[:, 0]
        for batch in self._batches(self.k):
            scores = factors @ self._augmented[:, batch]
            np.minimum.reduce(scores, axis=0, out=first[batch])
            width = scores.shape[1]
            winners = self._labels(first[batch]) * width + np.arange(width)
            scores.ravel()[winners] = np.inf
            np.minimum.reduce(scores, axis=0, out=second[batch])
        return self._labels(first), first / self._packing, second / self._packing

    def totals(self, labels: Ints) -> Floats:
        """Each cluster's weighted sum and, last, its weight: shape (runs, k, columns + 1)."""
        runs = len(labels)
        slots = labels + self.k * np.arange(runs)[:, None]
        totals = _scattered(self.amounts, slots=slots, signs=np.ones(runs), count=runs * self.k)
        return totals.reshape(runs, self.k, -1)

    def transfers(self, runs: int, *, run: Ints, point: Ints, source: Ints, target: Ints) -> Floats:
        """The change in `totals` when each `point` of `run` moves from `source` to `target`."""
        amounts = self.amounts.take(point, axis=0)
        first = run * self.k
        count = runs * self.k
        if amounts.size > _FEW_AMOUNTS:
            slots = np.array([first + target, first + source])
            change = _scattered(amounts, slots=slots, signs=np.array([1.0, -1.0]), count=count)
            return change.reshape(runs, self.k, -1)
        slots = first + self._fields * count
        flat = amounts.T.ravel()
        size = count * (self.columns + 1)
        change = totals_by((slots + target).ravel(), flat, size)
        change -= totals_by((slots + source).ravel(), flat, size)
        return change.reshape(-1, runs, self.k).transpose(1, 2, 0)

    @cached_property
    def amounts(self) -> Floats:
        """What each point adds to its cluster's totals: shape (points, columns + 1)."""
        amounts = self._augmented[:-1].T.copy()
        amounts *= self.weights[:, None]
        return amounts

    def _factors(self, centers: Floats) -> Floats:
        """(-2 centre, |centre|**2, 1), to multiply with the augmented points."""
        factors = np.empty((*centers.shape[:-1], self.columns + 2))
        np.multiply(centers, -2.0, out=factors[..., :-2])
        factors[..., -2] = np.einsum("...j,...j->...", centers, centers)
        factors[..., -1] = 1.0
        return factors

    def _packed_factors(self, centers: Floats) -> Floats:
        """Shape (k, runs, columns + 2). With k first, a `min` over it has long loops."""
        factors = self._factors(centers.transpose(1, 0, 2))
        factors *= self._packing
        factors[..., -2] += self._levels
        return factors

    def _batches(self, centers: int) -> Iterator[slice]:
        return batches(self.size, max(centers, centers * (self.columns + 2) // _TERMS_PER_ENTRY))

    def _labels(self, packed: Floats) -> Ints:
        labels = packed.astype(np.int64)
        labels &= self._packing - 1
        return labels


def _scattered(amounts: Floats, *, slots: Ints, signs: Floats, count: int) -> Floats:
    """`count` sums. Row i of `amounts`, times `signs[j]`, goes into the sum `slots[j, i]`.

    The slots of one row differ.
    """
    rows, fields = amounts.shape
    if count * rows * (fields + _TERMS_TO_CLEAR) <= _FEW_TERMS:
        dense = np.zeros((count, rows))
        dense.ravel()[slots * rows + np.arange(rows)] = signs[:, None]
        return dense @ amounts
    entries = signs[None].repeat(rows, axis=0).ravel()
    starts = np.arange(0, slots.size + 1, len(signs))
    sums: Floats = csc_array((entries, slots.T.ravel(), starts), (count, rows)) @ amounts
    return sums


def cluster_weights(totals: Floats) -> Floats:
    return totals[..., -1]


def means(totals: Floats) -> Floats:
    """Centres on the grid. An empty cluster's goes to the origin, from where a swap can move it."""
    sums = totals[..., :-1]
    return np.rint(sums / np.maximum(cluster_weights(totals)[..., None], 1.0))


def gains(totals: Floats) -> Floats:
    """Each run's sum of squares explained: the more, the lower its k-means objective."""
    sums = totals[..., :-1]
    squared_norms = np.einsum("...j,...j->...", sums, sums)
    explained: Floats = (squared_norms / np.maximum(cluster_weights(totals), 1.0)).sum(axis=-1)
    return explained


class Placement:
    """Puts `rows` on a `grid`, and carries centres there and back.

    A sentinel value or a far-off group would squeeze the other rows into one grid box. Gaps that
    no good cluster could span are therefore narrowed first, which leaves the optimum as it is.
    """

    def __init__(self, rows: WeightedRows, scales: Floats, k: int) -> None:
        self._radius = grid_radius(k)
        self._low = rows.values.min(axis=1)
        self._high = rows.values.max(axis=1)
        half_ranges = (self._high / 2 - self._low / 2) / scales
        ends = self._stretched(half_ranges / 2, half_ranges)
        # Per column, the knots of a piecewise linear map: in the user's units, and on the grid.
        self._knots: _Knots = np.array([self._low, self._high]).T
        self._grid_knots: _Knots = np.array([-ends, ends]).T
        points = _interpolate(rows.values, self._knots, self._grid_knots)
        if _is_squeezed(points, self._radius, k):
            self._narrow_gaps(rows, scales, k)
            points = _interpolate(rows.values, self._knots, self._grid_knots)
        self.grid = Grid(np.rint(points, out=points), _whole_weights(rows.weights), k)

    def to_grid(self, centers: Floats) -> Floats:
        within = np.clip(centers, self._low, self._high)
        return np.rint(_interpolate(within.T, self._knots, self._grid_knots).T)

    def from_grid(self, centers: Floats) -> Floats:
        mapped = _interpolate(centers.T, self._grid_knots, self._knots).T
        return np.clip(mapped, self._low, self._high)

    def _stretched(self, places: Floats, widths: Floats) -> Floats:
        """`places` in a centred box of these `widths`, once it is as large as the grid allows."""
        diagonal = np.hypot.reduce(widths) or 1.0
        stretched: Floats = places / diagonal * (2 * self._radius)
        return stretched

    def _narrow_gaps(self, rows: WeightedRows, scales: Floats, k: int) -> None:
        # With every row within `radius` of one of k rows, the optimum costs at most
        # weight * columns * radius**2. A cluster across a gap costs at least lightest * gap**2 / 2.
        ratio = min(rows.weights.sum() / rows.weights.min() * len(scales), _LARGEST_WEIGHT_RATIO)
        widest = _covering_radius(rows.values, scales, k) * 2 * ratio**0.5
        if widest == 0:
            return
        self._knots = []
        lengths = []
        for column, scale in zip(np.sort(rows.values, axis=1), scales, strict=True):
            wide = np.flatnonzero(np.diff(column / 2) / scale > widest)
            knots = column[np.unique([0, *wide, *(wide + 1), len(column) - 1])]
            is_gap = np.isin(knots[:-1], column[wide])
            lengths.append(np.where(is_gap, widest, np.diff(knots / 2) / scale))
            self._knots.append(knots)
        widths = np.array([segments.sum() for segments in lengths])
        self._grid_knots = [
            self._stretched(np.append(0.0, segments.cumsum()) - width / 2, widths)
            for segments, width in zip(lengths, widths, strict=True)
        ]


def _interpolate(values: Floats, source: _Knots, target: _Knots) -> Floats:
    """Map each column from its `source` knots to its `target` knots."""
    if isinstance(source, list) or isinstance(target, list):
        return np.array([np.interp(*column) for column in zip(values, source, target, strict=True)])
    # Halves cannot overflow when subtracted. The share of the way comes first, since a slope could.
    low, high = source.T[..., None] / 2
    start, stop = target.T[..., None] / 2
    mapped: Floats = values.reshape(len(values), -1) / 2
    mapped -= low
    mapped /= np.where(high > low, high - low, 1.0)
    mapped *= stop - start
    mapped += start
    mapped *= 2
    return mapped.reshape(values.shape)


def _is_squeezed(points: Floats, radius: float, k: int) -> bool:
    """Whether k small boxes might hold nearly every point."""
    columns, count = points.shape
    sample = points[:, :: count // (_SAMPLED_PER_CLUSTER * k) + 1]
    boxes = np.floor(sample * (_COARSE_BOXES / radius))
    # An irrational mix of the coordinates gives each box a key of its own.
    mix = np.exp(np.arange(columns) / columns)
    keys = np.sort((boxes * mix[:, None]).sum(axis=0))
    return int(np.count_nonzero(keys[1:] != keys[:-1])) < _FEWEST_BOXES_PER_CLUSTER * k


def _covering_radius(values: Floats, scales: Floats, k: int) -> float:
    """Half the largest coordinate difference of any row from the nearest of k chosen rows.

    Each is the farthest from those before, as in Gonzalez (1985), "Clustering to minimize the
    maximum intercluster distance". That takes O(n k d).
    """
    halves = values / 2
    nearest = np.full(values.shape[1], np.inf)
    farthest = 0
    for _ in range(k):
        distances = (np.abs(halves - halves[:, farthest, None]) / scales[:, None]).max(axis=0)
        np.minimum(nearest, distances, out=nearest)
        farthest = int(nearest.argmax())
    return float(nearest[farthest])


class Sampler:
    """Draws small weighted samples, on which k-means behaves as it does on all the rows.

    Idea: importance sampling. A row's chance follows partly its weight and partly its error under
    the rough `centers`. A rare, distant group carries much of the error, so it is drawn however
    few its rows. The draws are evenly spaced along the rows' space-filling order, which stratifies
    them.

    Invariant: a drawn row's weight is divided by its chance, so any weighted sum over the sample,
    the k-means objective included, is unbiased.

    Complexity: O(n k d) to prepare, then O(d + log n) for each row drawn.

    Source: Bachem, Lucic and Krause (2017), "Practical coreset constructions for machine
    learning"; Madow (1949), "On the theory of systematic sampling, II".
    """

    def __init__(self, rows: WeightedRows, centers: Floats, scales: Floats) -> None:
        self._rows = rows
        labels: Ints = np.zeros(len(rows.weights), dtype=np.int16)
        if len(centers) > 1:
            labels = nearest_center(rows.values, centers, scales).labels
        distances = center_distances(rows.values, labels, centers, scales)
        self._running_mass = _running_mass(rows.weights, labels, distances, len(centers))

    @classmethod
    def around_middle(cls, rows: WeightedRows, scales: Floats) -> "Sampler":
        """For when no centres are known yet: favours the rows far from the middle of the table."""
        return cls(rows, typical_row(rows.values)[None], scales)

    def draw(self, size: int, rng: np.random.Generator) -> WeightedRows:
        """One row from each of `size` strata of equal mass, reweighted to stand for its stratum."""
        return _drawn(self._rows, self._running_mass, size, rng)


def sampled(grid: Grid, size: int, rng: np.random.Generator) -> Grid:
    """`Sampler.draw` for points on a grid. Evenly spaced points serve as the rough centres."""
    spaced = (2 * np.arange(grid.k) + 1) * grid.size // (2 * grid.k)
    labels, squared_distances, _ = grid.nearest_two(grid.points.T[spaced])
    running = _running_mass(grid.weights, labels, np.sqrt(np.floor(squared_distances)), grid.k)
    sample = _drawn(WeightedRows(grid.points, grid.weights), running, size, rng)
    return Grid(sample.values, _whole_weights(sample.weights), grid.k)


def _running_mass(row_weights: Floats, labels: Ints, distances: Floats, k: int) -> Floats:
    """The running sum of the rows' chances, up to a factor. Overwrites `distances`."""
    weights = None if is_uniform(row_weights) else row_weights
    mass = distances
    _to_error_shares(mass, weights)

    sizes = run_totals(labels, weights, k)
    by_row = _SHARE_BY_ROW / sizes.sum()
    # Small clusters get extra draws, or an outlier that is itself a centre would be missed.
    by_cluster = _SHARE_BY_CLUSTER / k / np.where(sizes > 0, sizes, np.inf)
    mass_per_weight = _WEIGHT_PER_ERROR * (by_row + by_cluster)
    for batch in batches(len(mass)):
        by_weight = mass_per_weight.take(labels[batch])
        if weights is not None:
            by_weight *= weights[batch]
        mass[batch] += by_weight
    return np.cumsum(mass, out=mass)


def _drawn(
    rows: WeightedRows, running: Floats, size: int, rng: np.random.Generator
) -> WeightedRows:
    step = running[-1] / size
    drawn = np.searchsorted(running, (np.arange(size) + rng.random()) * step)
    # A row that fills several strata is taken once.
    drawn = np.minimum(drawn[run_starts(drawn)], len(running) - 1)
    mass = running[drawn] - np.where(drawn > 0, running[drawn - 1], 0.0)
    chance = np.minimum(mass / step, 1.0)
    sample = rows.take(drawn)
    return WeightedRows(sample.values, sample.weights / chance)


def _to_error_shares(distances: Floats, weights: Floats | None) -> None:
    """Turn distances, in place, into shares of the squared error.

    A row with a large share is certain to be drawn. It is capped and left out of the total,
    or one wild outlier would hide every other distant group.
    """
    if weights is not None:
        distances *= np.sqrt(weights / weights.max())
    capped = np.zeros(0, dtype=np.intp)
    largest = distances.max()
    while largest > 0:
        distances /= largest
        total = weighted_sum(distances, distances)
        is_within_cap = total * _LARGEST_SHARE >= 1
        if is_within_cap or len(capped) > len(distances) // _CAPPED_ONE_IN:
            distances *= distances
            distances /= total
            break
        # At most a half, so that each turn at least halves the largest distance.
        limit = min(0.5, (total * _LARGEST_SHARE) ** 0.5)
        dominant = np.flatnonzero(distances > limit)
        capped = np.concatenate([capped, dominant])
        distances[dominant] = 0.0
        largest = distances.max()
    distances[capped] = min(_LARGEST_SHARE, 1 / max(len(capped), 1))


def segmented(grid: Grid, count: int) -> tuple[Grid, float]:
    """At most about `count` segments of neighbouring rows, and the squared error within them.

    It suits a table of few columns.

    Idea: rows come in the order of a space-filling curve. Cut the path through them into segments
    of equal length, and let each segment's weighted mean stand for its rows. Unlike a sample, that
    leaves out no row: an isolated one is a segment of its own.

    Invariant: for clusters made of whole segments, the objective on the rows is that on the
    segments plus the error within the segments, but for rounding to the grid.

    Complexity: O(n d).

    Source: Zhang, Ramakrishnan and Livny (1996), "BIRCH", which also clusters the sums of small
    groups.
    """
    steps = grid.points[:, 1:] - grid.points[:, :-1]
    gaps = np.sqrt(np.einsum("ij,ij->j", steps, steps))
    length = np.inf
    for _ in range(_TURNS + 1):
        length = max(np.minimum(gaps, length).sum() / count, 1.0)
    path = np.zeros(grid.size)
    np.cumsum(np.minimum(gaps / length, 1.0), out=path[1:])
    totals = np.add.reduceat(grid.amounts, run_starts(np.floor(path)))
    merged = Grid(means(totals).T, cluster_weights(totals), grid.k)
    return merged, float(grid.errors(totals))
