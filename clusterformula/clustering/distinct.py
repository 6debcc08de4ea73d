"""Reduce a table to its distinct rows, in an order that depends on the values alone.

Every algorithm starts here. That is why labels ignore row order, equal rows share a cluster,
and integer weights equal repeated rows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clusterformula.arrays import Floats, Ints, blocks

_CURVE_BITS = 16
# Irrational, so that round numbers never sit on a cell's edge, where a change of unit could tip them over.
_SHRINK, _NUDGE = 1 - np.pi / 1e4, np.e / 1e5


class WeightedRows(NamedTuple):
    """Rows, shape (columns, rows), and a positive weight for each."""

    values: Floats
    weights: Floats

    @classmethod
    def of(cls, columns: Sequence[Floats] | Floats, weights: Floats | None) -> "WeightedRows":
        return cls(np.asarray(columns), np.broadcast_to(1.0, len(columns[0])) if weights is None else weights)

    def take(self, positions: Ints) -> "WeightedRows":
        return WeightedRows(self.values.take(positions, axis=1), self.weights[positions])


def distinct_rows(columns: Sequence[Floats] | Floats, weights: Floats | None = None) -> WeightedRows:
    """Collapse equal rows, adding up their weights."""
    if len(columns) == 1 and weights is None:
        values = np.sort(columns[0])[None]
    else:
        values, weights = _sorted_rows(columns, weights)
    rows = values.shape[1]
    is_new = np.ones(rows, dtype=bool)
    is_new[1:] = (values[:, 1:] != values[:, :-1]).any(axis=0)
    if is_new.all():
        return WeightedRows.of(values, weights)
    starts = np.flatnonzero(is_new)
    totals = np.diff(starts, append=rows).astype(float) if weights is None else np.add.reduceat(weights, starts)
    return WeightedRows(values.take(starts, axis=1), totals)


def _sorted_rows(columns: Sequence[Floats] | Floats, weights: Floats | None) -> tuple[Floats, Floats | None]:
    key = columns[0] if len(columns) == 1 else _curve_position(columns)
    order = np.argsort(key)
    key = key[order]
    tied = key[1:] == key[:-1]
    del key
    values = np.empty((len(columns), len(order)))
    for column, target in zip(columns, values, strict=True):
        column.take(order, out=target, mode="clip")
    # Weights break ties too, so that they are always added in the same order.
    tie_breakers = [*values]
    if weights is not None:
        weights = weights[order]
        tie_breakers.append(weights)
    if tied.any():
        _sort_tied_runs(tied, tie_breakers)
    return values, weights


def _sort_tied_runs(tied: np.ndarray, columns: list[Floats]) -> None:
    """Order, in place, the runs of different rows that happen to share a key."""
    clashes = tied & np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    if clashes.any():
        run = np.concatenate([[0], np.cumsum(~tied)])
        members = np.flatnonzero(np.isin(run, run[1:][clashes], kind="table"))
        order = members[np.lexsort([*(column[members] for column in reversed(columns)), run[members]])]
        for column in columns:
            column[members] = column[order]


def _curve_position(columns: Sequence[Floats] | Floats) -> Floats:
    """Place each row along a Z-shaped curve through the table's bounding box.

    Neighbours on the curve are neighbours in space, so evenly spaced rows make a stratified sample.
    The whole part numbers the cell; the fraction, an irrational mix of the columns, orders rows within it.
    """
    traced = min(len(columns), _CURVE_BITS)
    bits = min(_CURVE_BITS // traced, 8)
    spread_bits = _spread_bits(bits, traced)
    shares = np.exp(np.arange(len(columns)) / len(columns))
    shares /= shares.sum() * 2**bits
    position = np.zeros(len(columns[0]))
    for index, column in enumerate(columns):
        low, high = column.min() / 2, column.max() / 2  # Halves cannot overflow when subtracted.
        if low == high:
            continue
        cell_numbers = spread_bits * 2.0**index
        for block in blocks(len(position), 4):
            place = (column[block] / 2 - low) / (high - low) * (_SHRINK * 2**bits) + _NUDGE
            if index < traced:
                position[block] += cell_numbers.take(place.astype(np.intp))
            position[block] += place * shares[index]
    return position


def _spread_bits(bits: int, stride: int) -> Ints:
    """For each number of `bits` bits, the number with those bits `stride` places apart."""
    places = np.arange(bits)
    spread: Ints = (((np.arange(2**bits)[:, None] >> places) & 1) << (places * stride)).sum(axis=1)
    return spread
