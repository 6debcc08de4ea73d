"""Array types, and slicing into batches that stay in the processor's cache."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

# 512 KB of floats, the order of a core's level-2 cache.
BATCH_NUMBERS = 1 << 16
# However wide the table, a batch keeps enough rows to be worth a call to NumPy.
_FEWEST_ROWS = 256


def batches(rows: int, width: int = 1) -> Iterator[slice]:
    """Cover `rows` with slices whose temporaries, `width` numbers to a row, stay small."""
    step = max(_FEWEST_ROWS, BATCH_NUMBERS // max(width, 1))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def weighted_sum(values: Floats, weights: Floats) -> float:
    """A dot product that rounds the same way at every thread count, which BLAS's does not."""
    return float(np.einsum("i,i->", values, weights))


def is_uniform(weights: Floats) -> bool:
    """Whether all weights are equal. Unweighted rows carry a broadcast 1, which needs no scan."""
    if not len(weights):
        # Callers go on to take the first weight for all.
        return False
    return weights.strides == (0,) or bool(weights.min() == weights.max())


def totals_by(labels: Ints, values: Floats, count: int = 0) -> Floats:
    """The sum of `values` for each label from 0 to at least `count` - 1."""
    return np.bincount(labels, values, count).astype(float, copy=False)


def whole_numbers(listed: Any) -> Ints:
    """Stored numbers as integers. NumPy alone would drop a fraction without a word."""
    integers = np.array(listed, dtype=np.intp)
    if not np.array_equal(integers, listed):
        raise ValueError("a label is not a whole number")
    return integers


def run_starts(labels: Ints | Floats) -> Ints:
    """Where each run of equal labels begins."""
    return np.flatnonzero(np.concatenate([[True], labels[1:] != labels[:-1]]))


def run_totals(labels: Ints, values: Floats | None, count: int) -> Floats:
    """`totals_by`, or the counts, for labels in long runs, as rows in spatial order have."""
    starts = run_starts(labels)
    if values is None:
        sums = np.diff(starts, append=len(labels))
    else:
        sums = np.add.reduceat(values, starts)
    return totals_by(labels[starts], sums, count)
