"""Means, spreads and distances, computed so that offsets and extreme magnitudes do no harm.

Distances divide each column by its entry in `scales`. An infinite scale leaves the column out.
`Moments` and `pulls` can be merged over chunks of rows. `level_order` numbers the clusters of
every method.
"""

import math
from typing import NamedTuple

import numpy as np

from clusterformula.arrays import BATCH_NUMBERS, Bools, Floats, Ints, batches, is_uniform
from clusterformula.clustering.algorithms.distinct import Table, WeightedRows, tiles

# Floats span about 1e-308 to 1e308, so lengths within these bounds can be squared and summed.
_LONGEST = 1e150
_SHORTEST = 1e-150
# The largest coordinate in a frame. Its square leaves a factor of 1e28 for weights and sums.
_WIDEST = 1e140
# About nine times the machine epsilon: the rounding error allowed in a mean.
_MEAN_ROUNDING = 2e-15
# Enough rows for a rough median, which only has to lie among the usual rows.
_SAMPLED_ROWS = 100
# Weights with a smaller sum are shares, not counts: it lies between a sum of 1 and two rows.
_SMALLEST_COUNT = 1.5
# Neighbouring rows share a cluster, so each addition would wait for the last. Spreading them over
# lanes lets the processor overlap them. The number is empirical (section `kmeans`).
_LANES = 4
_LANE_OF = np.arange(BATCH_NUMBERS) % _LANES

# The widest ranges, as shares of the values' size, that count as rounding error. They allow for
# a short sum, and are no wider because real differences at a large offset look the same.
_DOUBLE_ROUNDING = 16 * float(np.finfo(np.float64).eps)
_SINGLE_ROUNDING = 4 * float(np.finfo(np.float32).eps)
# What is left of (a + b) - a - b is a few steps of the floats near a. These bounds are for terms
# from about 1e-4 to 1e7. A range that was measured fills all 53 bits, however small it is.
_RESIDUES = 2.0**-66, 2.0**-27
_RESIDUE_BITS = 10
_LARGEST_SINGLE = float(np.finfo(np.float32).max)
_LARGEST_EXACT_INTEGER = 2.0**53


class Moments(NamedTuple):
    """Per column. `spread` is the root mean squared deviation."""

    weight: float
    low: Floats
    high: Floats
    mean: Floats
    spread: Floats

    @classmethod
    def of(cls, rows: WeightedRows) -> "Moments":
        values, weights = rows
        low = values.min(axis=1)
        high = values.max(axis=1)
        weight = float(weights.sum())
        # Deviations from one of the rows, in half ranges, lose nothing to an offset or to overflow.
        origin = values[:, values.shape[1] // 2]
        unit = np.where(high > low, high / 2 - low / 2, 1.0)
        mean = np.zeros(len(values))
        mean_square = np.zeros(len(values))
        for batch in batches(values.shape[1], len(values)):
            deviations = values[:, batch] - origin[:, None]
            deviations /= unit[:, None]
            weighted = deviations * (weights[batch] / weight)
            mean += weighted.sum(axis=1)
            mean_square += np.einsum("ij,ij->i", weighted, deviations)
        return cls(
            weight=weight,
            low=low,
            high=high,
            mean=origin + mean * unit,
            spread=np.sqrt(np.maximum(mean_square - mean**2, 0)) * unit,
        )

    def merged(self, other: "Moments") -> "Moments":
        """The moments of both tables together: the variance within them, plus that between."""
        weight = self.weight + other.weight
        own_share = self.weight / weight
        other_share = other.weight / weight
        shift = other.mean - self.mean
        within = np.hypot(self.spread * own_share**0.5, other.spread * other_share**0.5)
        between = shift * (own_share * other_share) ** 0.5
        return Moments(
            weight=weight,
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
            mean=self.mean + shift * other_share,
            spread=np.hypot(within, between),
        )

    def scales(self, standardize: bool) -> Floats:
        """Standard deviations (n - 1), or ones.

        A single column is never scaled, and constant columns drop out.
        """
        if len(self.mean) == 1:
            return np.ones(1)
        varies = self.high > self.low
        if not standardize:
            return np.where(varies, 1.0, np.inf)
        correction = 1.0
        if self.weight > _SMALLEST_COUNT:
            correction = (self.weight / (self.weight - 1)) ** 0.5
        return np.where(varies, self.spread * correction, np.inf)


def cluster_centers(rows: WeightedRows, labels: Ints, k: int) -> tuple[Floats, Floats]:
    """Each cluster's mean, shape (k, columns), and weight. Sums start from one of its members."""
    member = np.zeros(k, dtype=np.intp)
    for batch in batches(len(labels)):
        member[labels[batch]] = np.arange(batch.start, batch.stop)
    origins = rows.values.T[member]
    return shifted_centers(origins, pulls(rows, labels, origins))


def pulls(rows: WeightedRows, labels: Ints, centers: Floats) -> Floats:
    """Per cluster, the weighted sum of its rows' offsets from `centers` and, last, their weight."""
    k, columns = centers.shape
    totals = np.zeros((columns + 1, k * _LANES))
    uniform = is_uniform(rows.weights)
    for batch in batches(len(labels), width=2):
        owner = labels[batch].astype(np.intp)
        weights = None if uniform else rows.weights[batch]
        slot = owner * _LANES + _LANE_OF[: len(owner)]
        for group, tile in tiles(rows.values, batch):
            offsets = tile - centers.T[group].take(owner, axis=1, mode="clip")
            if weights is not None:
                offsets *= weights
            for total, column in zip(totals[group], offsets, strict=False):
                total += np.bincount(slot, column, k * _LANES)
        totals[-1] += np.bincount(slot, weights, k * _LANES)
    summed: Floats = totals.reshape(-1, k, _LANES).sum(axis=2).T
    if uniform:
        summed *= rows.weights[0]
    return summed


def shifted_centers(centers: Floats, totals: Floats) -> tuple[Floats, Floats]:
    """The means and weights that `pulls` describes. An empty cluster's centre stays."""
    sizes = totals[:, -1]
    shifts = totals[:, :-1] / np.where(sizes > 0, sizes, np.inf)[:, None]
    return centers + shifts, sizes


def center_distances(values: Table, labels: Ints, centers: Floats, scales: Floats) -> Floats:
    """Each row's distance from its own centre."""
    distances = np.empty(len(labels))
    shrink = 1 / scales[:, None]
    for batch in batches(len(labels), len(scales)):
        offsets = centers.T.take(labels[batch].astype(np.intp), axis=1, mode="clip")
        for group, tile in tiles(values, batch):
            offsets[group] -= tile
        offsets *= shrink
        with np.errstate(over="ignore"):
            lengths = np.sqrt(np.einsum("ij,ij->j", offsets, offsets), out=distances[batch])
        # Squares leave the range of floats long before the distances do.
        extreme = np.flatnonzero((lengths > _LONGEST) | (lengths < _SHORTEST))
        if len(extreme):
            lengths[extreme] = np.hypot.reduce(offsets[:, extreme], axis=0, initial=0.0)
    return distances


def level_order(centers: Floats, values: Floats) -> Ints:
    """Ascending by the first column, then the second, and so on.

    Means of `values` that are equal but for rounding error tie.
    """
    ordered = np.sort(centers, axis=0) / 2
    # A mean near zero still carries the rounding error of the values that it came from.
    usual_size = _lower_median(np.abs(_spaced_sample(values)))
    tolerance = _MEAN_ROUNDING * np.abs(ordered[1:]) + _MEAN_ROUNDING * usual_size
    is_step = np.diff(ordered, axis=0) > tolerance
    if is_step[:, 0].all():
        return np.argsort(centers[:, 0])
    ranks = [
        np.searchsorted(halves[1:][steps], column / 2, "right")
        for halves, steps, column in zip(ordered.T, is_step.T, centers.T, strict=True)
    ]
    return np.lexsort([*centers.T[::-1], *ranks[::-1]])


def typical_row(values: Floats) -> Floats:
    """Roughly the median of each column."""
    return _lower_median(_spaced_sample(values))


def balanced_frame(values: Floats, scales: Floats) -> tuple[Floats, Floats]:
    """An origin and units in which neither the usual rows' squares nor an outlier's leave range.

    The unit is the geometric mean of the usual distance from the origin and the largest.
    """
    origin = typical_row(values)
    distances = (np.abs(values.T / 2 - origin / 2) / scales).max(axis=1)
    if not distances.any():
        return origin, scales
    usual = float(np.median(distances[distances > 0]))
    ratio = min(float(distances.max()) / usual, _WIDEST**2)
    return origin, scales * (usual * ratio**0.5)


def in_frame(values: Floats, origin: Floats, units: Floats) -> Floats:
    """Shape (rows, columns). A row too far out even for a balanced frame is clipped."""
    limit = 4 * _WIDEST  # Units come from halved distances, so rows that fit reach 2 * _WIDEST.
    return np.ascontiguousarray(np.clip((values.T - origin) / units, -limit, limit))


def _spaced_sample(values: Floats) -> Floats:
    return values[:, :: values.shape[1] // _SAMPLED_ROWS + 1]


def _lower_median(values: Floats) -> Floats:
    return np.sort(values, axis=1)[:, (values.shape[1] - 1) // 2]


def is_noise(low: Floats, high: Floats) -> Bools:
    """For each column, whether its least and greatest values differ, but only by rounding.

    That tells a constant with rounding error, such as 0.3 beside 0.1 + 0.2, from a column that
    varies. Standardising would stretch the error until it counted as much as any other column.
    Only the two ends are needed, so the answer is the same however the rows are split into chunks.
    """
    return np.array(list(map(_differ_by_rounding, low.tolist(), high.tolist())), dtype=bool)


def _differ_by_rounding(low: float, high: float) -> bool:
    if _is_residue(high - low):
        return True
    size = max(abs(low), abs(high))
    if not 0 < high - low <= _SINGLE_ROUNDING * size:
        return False
    if low.is_integer() and high.is_integer() and size <= _LARGEST_EXACT_INTEGER:
        return False  # Counts and timestamps are exact.
    return high - low <= _DOUBLE_ROUNDING * size or _was_single(low) or _was_single(high)


def _is_residue(difference: float) -> bool:
    """Whether it is tiny, and a small multiple of a power of two."""
    steps = math.frexp(difference)[0] * 2**_RESIDUE_BITS
    return _RESIDUES[0] <= difference <= _RESIDUES[1] and steps.is_integer()


def _was_single(value: float) -> bool:
    """Whether it fits a float32 exactly, and not merely by being a round number such as 1e9."""
    if value.is_integer() or abs(value) > _LARGEST_SINGLE:
        return False
    return float(np.float32(value)) == value and float(f"{value:.12g}") != value
