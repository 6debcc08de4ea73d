"""Least squares and questions of rank, answered from R of a tall matrix's QR decomposition.

R has the same column geometry as the matrix it came from, and the R factors of row chunks stack.
So folds and distributed chunks reduce to it once, in O(rows * columns**2), and all else is cheap.
This is the tall-skinny QR of Demmel, Grigori, Hoemmen and Langou (2012).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clusterformula.arrays import Bools, Floats, batches

# For columns of length 1: above the rounding error of a QR of 1e8 rows, 1e-16 * sqrt(rows).
_RANK_TOLERANCE = 1e-11
# Bases are accurate to about 1e-16 times the condition number, which formulas keep under 1e9.
_SPAN_TOLERANCE = 1e-7
# Wide tables get slices of a fixed height, so that a slice stays much taller than it is wide.
_WIDE = 64
_WIDE_SLICE_WIDTH = 16


def r_factor(
    columns: Floats, weights: Floats | None = None, further: Sequence[Floats] = ()
) -> Floats:
    """R of the QR decomposition of `columns`, shape (columns, rows), with each row weighted.

    `further` columns follow them, without a copy of all.
    """
    width = len(columns) + len(further)
    pieces: list[Floats] = [np.zeros((0, width))]
    for batch in batches(columns.shape[1], width if width < _WIDE else _WIDE_SLICE_WIDTH):
        part = np.vstack([columns[:, batch], *(own[batch] for own in further)])
        if weights is not None:
            part = part * np.sqrt(weights[batch])
        pieces.append(_upper(part.T))
    return stacked(pieces)


def stacked(factors: Iterable[Floats]) -> Floats:
    """R for the rows of all the chunks together."""
    stack = np.concatenate(list(factors))
    return _upper(stack) if len(stack) > stack.shape[1] else stack


def _upper(matrix: Floats) -> Floats:
    return np.asarray(np.linalg.qr(matrix, mode="r"))


@dataclass(frozen=True)
class RFactor:
    """R as a summary that adds up over chunks."""

    r: Floats

    @classmethod
    def of(cls, columns: Floats, weights: Floats | None = None) -> "RFactor":
        return cls(r_factor(columns, weights))

    def __add__(self, other: "RFactor") -> "RFactor":
        return RFactor(stacked([self.r, other.r]))


class Span(NamedTuple):
    """The space that some columns span, from the SVD of those columns scaled to length 1."""

    basis: Floats
    """Orthonormal, shape (rows of R, rank)."""
    coefficients: Floats
    """Shape (columns, rank): the columns combine by these into the basis."""
    null_space: Floats
    """Shape (columns, columns - rank): combinations that vanish."""

    @classmethod
    def of(cls, matrix: Floats) -> "Span":
        lengths = np.linalg.norm(matrix, axis=0)
        lengths[lengths == 0] = 1.0
        left, singular, right = np.linalg.svd(matrix / lengths)
        rank = int(np.count_nonzero(singular > _RANK_TOLERANCE))
        right = right.T / lengths[:, None]
        return cls(left[:, :rank], right[:, :rank] / singular[:rank], right[:, rank:])

    @property
    def rank(self) -> int:
        return int(self.basis.shape[1])

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.coefficients)

    def shortest(self) -> "Span":
        """The same span, giving collinear columns the shortest solution, as statsmodels does."""
        if not self.null_space.size:
            return self
        null = np.linalg.qr(self.null_space)[0]
        return self._replace(coefficients=self.coefficients - null @ (null.T @ self.coefficients))

    def solve(self, response: Floats) -> Floats:
        """Least-squares coefficients for a further column of the same R."""
        return self.coefficients @ (self.basis.T @ response)

    def residuals(self, columns: Floats) -> Floats:
        """The part of further columns of the same R that lies outside the span."""
        return columns - self.basis @ (self.basis.T @ columns)

    def contains(self, other: "Span") -> bool:
        return bool(np.abs(self.residuals(other.basis)).max(initial=0) < _SPAN_TOLERANCE)

    def determines(self, rows: Floats) -> Bools:
        """Which new `rows`, shape (columns, rows), have a prediction that the data pins down."""
        if not self.null_space.size:
            return np.ones(rows.shape[1], dtype=bool)
        size = np.abs(self.null_space).max(axis=1) + np.abs(self.coefficients[:, :1]).sum(axis=1)
        undetermined_part = np.abs(self.null_space.T @ rows).max(axis=0)
        determined: Bools = undetermined_part <= _SPAN_TOLERANCE * (size @ np.abs(rows))
        return determined
