"""Which centre is nearest: the one kernel behind both fitting and prediction."""

from typing import NamedTuple

import numpy as np

from clusterformula.arrays import Floats, Ints, blocks
from clusterformula.clustering.geometry import Table

# Relative differences in squared distance: below the first, a matrix product cannot be trusted
# to rank two centres; below the second, they tie.
_DOUBT, TIE = 1e-10, 1e-12
_FEW_BREAKS = 48


class Nearest(NamedTuple):
    """Labels, and how much farther the runner-up is, in squared distance up to a common factor."""

    labels: Ints
    margins: Floats


def between_breaks(values: Floats, breaks: Floats) -> Ints:
    """Labels on one column. A value on a break goes to the lower level."""
    if len(breaks) > _FEW_BREAKS or len(values) < 2000:
        return np.searchsorted(breaks, values).astype(np.int16)
    # Counting the breaks passed has no unpredictable branch, and beats a binary search.
    labels = np.zeros(len(values), dtype=np.int8)
    for block in blocks(len(values), 2):
        part, counts = np.ascontiguousarray(values[block]), labels[block]
        for boundary in breaks:
            counts += (part > boundary).view(np.int8)
    return labels


def nearest_center(values: Table, centers: Floats, scales: Floats) -> Nearest:
    """Label rows by their nearest centre. A tie goes to the lower level."""
    (k, columns), rows = centers.shape, len(values[0])
    labels, margins = np.empty(rows, dtype=np.int16), np.empty(rows, dtype=np.float32)
    origin = np.sort(centers, axis=0)[k // 2]
    low_bits = (1 << (k - 1).bit_length()) - 1
    # Overflow only makes a row doubtful, and doubtful rows are decided without squares.
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = (centers - origin) / scales
        unit = np.sort(np.abs(offsets).max(axis=1))[k // 2] or 1.0
        offsets /= unit
        factors = np.concatenate([-2 * offsets, np.einsum("ij,ij->i", offsets, offsets)[:, None]], axis=1)
        shrink = 1 / (scales * unit)
        for block in blocks(rows, max(k, columns)):
            lifted = np.empty((columns + 1, block.stop - block.start))
            for column, middle, target in zip(values, origin, lifted, strict=False):
                np.subtract(column[block], middle, out=target)
            lifted[:-1] *= shrink[:, None]
            lifted[-1] = 1.0
            scores = factors @ lifted
            # With the level written into each score's last bits, `min` does the work of a slow `argmin`.
            bits = scores.view(np.int64)
            bits &= ~low_bits
            bits |= np.arange(k)[:, None]
            best = scores.min(axis=0)
            level = np.minimum(best.view(np.int64) & low_bits, k - 1)
            scores.put(level * len(best) + np.arange(len(best)), np.inf)
            margin = scores.min(axis=0) - best
            size = np.einsum("ij,ij->j", lifted[:-1], lifted[:-1]) + np.abs(best)
            doubtful = np.flatnonzero(~(margin > _DOUBT * size))
            if len(doubtful):
                level[doubtful] = _by_bisectors(
                    np.array([column[block][doubtful] for column in values]).T, centers, scales
                )
                margin[doubtful] = 0.0
            labels[block], margins[block] = level, margin
    return Nearest(labels, margins)


def _by_bisectors(rows: Floats, centers: Floats, scales: Floats) -> Ints:
    """Let each centre challenge the best so far, by the side of their bisector that a row is on."""
    best = np.zeros(len(rows), dtype=np.intp)
    for level in range(1, len(centers)):
        direction = (centers[level] / 2 - centers[:level] / 2) / scales
        direction /= np.abs(direction).max(axis=1, keepdims=True)
        from_holder, from_challenger = rows / 2 - centers[best] / 2, rows / 2 - centers[level] / 2
        pull = direction[best] / scales
        advantage = (pull * (from_holder + from_challenger)).sum(axis=1)
        best[advantage > TIE * (np.abs(pull) * (np.abs(from_holder) + np.abs(from_challenger))).sum(axis=1)] = level
    return best
