"""Which centre is nearest: the one kernel behind both fitting and prediction.

A row's label depends on that row alone, and a tie goes to the lower level. `between_breaks` serves
one column, `nearest_center` several, and `nearest_lifted` clusters with a minimum size.
"""

from typing import NamedTuple

import numpy as np

from clusterformula.arrays import Floats, Ints, batches
from clusterformula.clustering.algorithms.distinct import Table, tiles

TIE = 1e-12
"""The relative difference below which two distances count as equal."""
# Empirical, and for speed alone (section `line`). Counting takes a pass for each break, so many
# breaks or few rows favour a binary search. The counts are int8, so the breaks must be below 128.
_FEW_BREAKS = 48
_FEW_ROWS = 2000
# Single precision starts to lose digits at 1e-38, so a margin below this is not trusted.
_SMALLEST_MARGIN = 1e-30


class Nearest(NamedTuple):
    """Labels, and how much farther the runner-up is, in squared distance up to a common factor."""

    labels: Ints
    margins: Floats


def between_breaks(values: Floats, breaks: Floats) -> Ints:
    """Labels on one column. A value on a break goes to the lower level."""
    if len(breaks) > _FEW_BREAKS or len(values) < _FEW_ROWS:
        return np.searchsorted(breaks, values).astype(np.int16)
    # Counting the breaks passed has no unpredictable branch, and beats a binary search.
    labels = np.zeros(len(values), dtype=np.int8)
    for batch in batches(len(values), width=2):
        part = np.ascontiguousarray(values[batch])
        counts = labels[batch]
        for boundary in breaks:
            counts += (part > boundary).view(np.int8)
    return labels


def nearest_center(values: Table, centers: Floats, scales: Floats) -> Nearest:
    """Label rows by their nearest centre. A tie goes to the lower level.

    Idea: a single-precision matrix product decides nearly every row. Those that it leaves in
    doubt are decided again in double precision, and then, without squares, by bisectors.

    Invariant: a stage decides a row only if the margin exceeds its own rounding error. So a label
    depends neither on the BLAS nor on the other rows.

    Complexity: O(n k d) time, and O(n) memory beyond the rows in doubt.

    Source: a floating-point filter, as in Shewchuk (1997), "Adaptive precision floating-point
    arithmetic and fast robust geometric predicates".
    """
    labels, margins = _by_product(values, centers, scales, precision=np.float32)
    doubtful = np.flatnonzero(margins == 0)
    if len(doubtful):
        rows = np.array([column[doubtful] for column in values])
        second = _by_product(rows, centers, scales, precision=np.float64)
        labels[doubtful] = second.labels
        tied = np.flatnonzero(second.margins == 0)
        for batch in batches(len(tied), len(rows)):
            labels[doubtful[tied[batch]]] = _by_bisectors(rows.T[tied[batch]], centers, scales)
    return Nearest(labels, margins)


def nearest_lifted(values: Table, sites: Floats, lifts: Floats, scales: Floats) -> Ints:
    """Label rows by the nearest of `sites` that are lifted above them, along one more axis."""
    floor = np.broadcast_to(0.0, len(values[0]))
    lifted = np.column_stack([sites, lifts])
    return nearest_center([*values, floor], lifted, np.append(scales, 1.0)).labels


def _by_product(
    values: Table, centers: Floats, scales: Floats, *, precision: type[np.float32 | np.float64]
) -> Nearest:
    """Margins that rounding or overflow could have spoiled are given as 0."""
    k, columns = centers.shape
    rows = len(values[0])
    labels = np.empty(rows, dtype=np.int16)
    margins = np.empty(rows, dtype=np.float32)
    signed = f"i{np.dtype(precision).itemsize}"
    unsigned = f"u{np.dtype(precision).itemsize}"
    levels = np.arange(k, dtype=signed)[:, None]
    level_mask = (1 << (k - 1).bit_length()) - 1
    # An allowance, in units of the last place, for the bits that the level overwrites, the terms
    # of the dot product, and the rounding of its inputs. Whatever might tie is in doubt too.
    last_places = 4 * level_mask + 8 * columns + 32
    relative_error = max(float(np.finfo(precision).eps) * last_places, 100 * TIE)
    with np.errstate(all="ignore"):
        # Medians, so that one distant centre costs the others no precision.
        origin = np.sort(centers, axis=0)[k // 2]
        offsets = (centers - origin) / scales
        unit = np.sort(np.abs(offsets).max(axis=1))[k // 2] or 1.0
        offsets /= unit
        shrink = 1 / (scales * unit)
        # Against (row, 1), these give the squared distance less the row's own squared norm.
        squared_norms = np.einsum("ij,ij->i", offsets, offsets)
        factors = np.column_stack([-2 * offsets, squared_norms]).astype(precision)
        for batch in batches(rows, width=max(k, columns) // 2):
            augmented = np.empty((columns + 1, batch.stop - batch.start), dtype=precision)
            points = augmented[:-1]
            for group, tile in tiles(values, batch):
                centered = tile - origin[group, None]
                np.multiply(centered, shrink[group, None], out=points[group], casting="same_kind")
            augmented[-1] = 1.0
            scores = factors @ augmented

            # With the level in each score's last bits, `min` does the work of a slow `argmin`.
            bits = scores.view(signed)
            bits &= ~level_mask
            bits |= levels
            best = scores.min(axis=0)
            labels[batch] = best.view(signed) & level_mask

            # Read as unsigned, non-negative floats keep their order. Less one, the best's own 0
            # wraps round to last, which leaves the runner-up as the least.
            scores -= best
            bits -= 1
            margin = (bits.view(unsigned).min(axis=0) + 1).view(precision)

            error = np.einsum("ij,ij->j", points, points)
            error += np.abs(best, out=best)
            error *= relative_error
            is_certain = margin > error + _SMALLEST_MARGIN  # False for NaN too.
            margins[batch] = margin
            margins[batch][np.flatnonzero(~is_certain)] = 0.0
    return Nearest(labels, margins)


def _by_bisectors(rows: Floats, centers: Floats, scales: Floats) -> Ints:
    """Compare each centre with the best so far, by the side of their bisector that a row is on."""
    best = np.zeros(len(rows), dtype=np.intp)
    for level in range(1, len(centers)):
        direction = (centers[level] / 2 - centers[:level] / 2) / scales
        direction /= np.abs(direction).max(axis=1, keepdims=True)
        normal = direction[best] / scales
        from_best = rows / 2 - centers[best] / 2
        from_level = rows / 2 - centers[level] / 2
        advantage = (normal * (from_best + from_level)).sum(axis=1)
        magnitude = (np.abs(normal) * (np.abs(from_best) + np.abs(from_level))).sum(axis=1)
        best[advantage > TIE * magnitude] = level
    return best
