"""Reduce a table to its distinct rows, in an order that depends on the values alone.

Every algorithm starts here. That is why labels ignore row order, equal rows share a cluster,
and integer weights equal repeated rows.

Idea: give each row one integer key, its position on a space-filling curve, and sort by that.
Only different rows that share a key need a sort on all the columns. Equal rows end up adjacent.

Invariant: the result, to the last bit of its weights, is the same for any order of the rows.

Complexity: O(n d + n log n) for n rows, or O(d n log n) if most rows share keys.

Source: the Z-order curve of Morton (1966).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from clusterformula.arrays import BATCH_NUMBERS, Floats, Ints, batches

Table = Sequence[Floats] | Floats

# A position has this many bits for its box and within it. Their 42 fit a float's 53 exactly,
# and leave 21 of an int64's 63 for the row's number: up to two million rows lose no bit.
_BOX_BITS = 16
_FRACTION_BITS = 26
_KEY_BITS = 63
# Irrational, so that round numbers never sit on a box's edge, where a change of unit could tip
# them over. Both are small, and together they keep the largest value inside the last box.
_SHRINK = 1 - np.pi / 1e4
_NUDGE = np.e / 1e5
# Dividing by a range below this could overflow, so such a column counts as constant.
_SMALLEST_RANGE = 1e-300


class WeightedRows(NamedTuple):
    """Rows, shape (columns, rows), and a positive weight for each."""

    values: Floats
    weights: Floats

    @classmethod
    def of(cls, columns: Table, weights: Floats | None) -> "WeightedRows":
        if weights is None:
            weights = np.broadcast_to(1.0, len(columns[0]))
        return cls(np.asarray(columns, dtype=float), weights)

    def take(self, positions: Ints) -> "WeightedRows":
        return WeightedRows(self.values.take(positions, axis=1), self.weights[positions])


def tiles(table: Table, batch: slice) -> Iterator[tuple[slice, Floats]]:
    """A batch of rows, a few columns at a time: many if it is short, so that calls are few."""
    step = max(BATCH_NUMBERS // max(batch.stop - batch.start, 1) // 2, 1)
    for start in range(0, len(table), step):
        group = slice(start, start + step)
        if isinstance(table, np.ndarray):
            yield group, table[group, batch]
        elif step == 1:
            yield group, table[start][None, batch]
        else:
            yield group, np.array([column[batch] for column in table[group]])


def distinct_rows(columns: Table, weights: Floats | None = None) -> WeightedRows:
    """Collapse equal rows, adding up their weights."""
    if len(columns) == 1 and weights is None:
        values = np.sort(columns[0])[None].astype(float, copy=False)
    else:
        values, weights = _sorted_rows(columns, weights)
    rows = values.shape[1]
    is_new = np.ones(rows, dtype=bool)
    is_new[1:] = (values[:, 1:] != values[:, :-1]).any(axis=0)
    if is_new.all():
        return WeightedRows.of(values, weights)
    starts = np.flatnonzero(is_new)
    if weights is None:
        totals = np.diff(starts, append=rows).astype(float)
    else:
        totals = np.add.reduceat(weights, starts)
    return WeightedRows(values.take(starts, axis=1), totals)


def _sorted_rows(columns: Table, weights: Floats | None) -> tuple[Floats, Floats | None]:
    curve = None
    order: Ints
    key: Floats | Ints
    if len(columns) == 1:
        order = np.argsort(columns[0])
        key = columns[0][order]
    else:
        curve = _ZOrderCurve(columns)
        order, key = _sort_positions(curve.positions(columns))
    tied = np.flatnonzero(key[1:] == key[:-1])
    del key
    values = np.empty((len(columns), len(order)))
    for group, tile in tiles(columns, slice(0, len(order))):
        if tile.dtype == values.dtype:
            tile.take(order, axis=1, out=values[group], mode="clip")
        else:  # Indicators come as bytes.
            values[group] = tile.take(order, axis=1, mode="clip")
    # Weights break ties too, so that they are always added in the same order.
    tie_breakers = [*values]
    if weights is not None:
        weights = weights[order]
        tie_breakers.append(weights)
    if len(tied):
        _sort_tied_runs(tied, tie_breakers, curve)
    return values, weights


def _sort_positions(key: Ints) -> tuple[Ints, Ints]:
    """The order of positions on the curve, and their leading bits in that order. Reuses `key`.

    Sorting integers that end in the row's number is several times faster than `argsort`.
    """
    row_bits = len(key).bit_length()
    key >>= max(_BOX_BITS + _FRACTION_BITS + row_bits - _KEY_BITS, 0)
    key <<= row_bits
    for batch in batches(len(key)):
        key[batch] |= np.arange(batch.start, batch.stop)
    key.sort()
    order = key & ((1 << row_bits) - 1)
    key >>= row_bits
    return order, key


def _sort_tied_runs(tied: Ints, columns: list[Floats], curve: "_ZOrderCurve | None") -> None:
    """Order, in place, the runs of different rows that share a key.

    Each of `tied` shares its key with the next row.
    """
    differs = np.logical_or.reduce([column[tied] != column[tied + 1] for column in columns])
    if not differs.any():
        return
    run: Ints = np.cumsum(np.diff(tied, prepend=-2) > 1)
    unsorted = np.isin(run, run[differs], kind="table")
    tied = tied[unsorted]
    run = run[unsorted]
    # Add the last row of each run, which `tied` leaves out.
    last = np.flatnonzero(np.diff(run, append=run[-1] + 1))
    members = np.insert(tied, last + 1, tied[last] + 1)
    keys = [column[members] for column in columns]
    leading: Ints = np.insert(run, last + 1, run[last])
    if curve is not None:
        # A long table's key lacks the position's last bits, and length must not affect the order.
        leading = curve.positions(keys)
    order = members[np.lexsort([*reversed(keys), leading])]
    for column in columns:
        column[members] = column[order]


class _ZOrderCurve:
    """A Z-shaped curve through a table's bounding box.

    Neighbours on the curve are near in space, so evenly spaced rows make a stratified sample.
    A position's high bits number the box. Its low bits, an irrational mix of the columns, order
    the box's rows.
    """

    def __init__(self, columns: Table) -> None:
        interleaved = min(len(columns), _BOX_BITS)
        bits = _BOX_BITS // max(interleaved, 2)
        shares = np.exp(np.arange(len(columns)) / len(columns))
        shares /= shares.sum()
        low, high = np.empty((2, len(columns), 1))
        for group, tile in tiles(columns, slice(0, len(columns[0]))):
            low[group] = tile.min(axis=1, keepdims=True)
            high[group] = tile.max(axis=1, keepdims=True)
        half_range = high / 2 - low / 2  # Halves cannot overflow when subtracted.
        half_range = np.where(half_range > _SMALLEST_RANGE, half_range, np.inf)
        self._low = low
        self._stretch = _SHRINK * 2 ** (bits - 1) / half_range
        # By column and box: the box's part of the position, less what the mix would count twice.
        offsets = np.zeros((len(columns), 2**bits)) - np.outer(shares, np.arange(2**bits))
        box_numbers = np.outer(2.0 ** np.arange(interleaved), _spread_bits(bits, interleaved))
        offsets[:interleaved] += box_numbers
        self._shares = shares[:, None]
        self._offsets = offsets
        self._first_boxes = np.arange(0, offsets.size, 2**bits)[:, None]

    def positions(self, columns: Table) -> Ints:
        """Columns beyond the table's own, such as weights, are ignored."""
        positions = np.empty(len(columns[0]), dtype=np.int64)
        for batch in batches(len(positions), width=4):
            position = np.zeros(batch.stop - batch.start)
            for group, tile in tiles(columns[: len(self._low)], batch):
                places = tile - self._low[group]
                places *= self._stretch[group]
                places += _NUDGE
                boxes = places.astype(np.intp)
                boxes += self._first_boxes[group]
                places *= self._shares[group]
                places += self._offsets.take(boxes, mode="clip")
                # `sum` would add a lone row's terms in another order.
                for place in places:
                    position += place
            positions[batch] = position * 2.0**_FRACTION_BITS
        return positions


def _spread_bits(bits: int, stride: int) -> Ints:
    """For each number of `bits` bits, the number with those bits `stride` places apart."""
    places = np.arange(bits)
    digits = (np.arange(2**bits)[:, None] >> places) & 1
    spread: Ints = (digits << (places * stride)).sum(axis=1)
    return spread
