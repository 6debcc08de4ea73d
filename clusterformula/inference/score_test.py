"""A score test that allows for any variances.

With s the scores of the added columns at the restricted fit, and V the sum of the outer products
of each observation's score, the usual statistic is s' inv(V) s. In a small cluster V is so noisy
that this loses a quarter of the F test's power, and with skewed errors it also rejects too often.
So V is averaged with its mean eigenvalue, and the statistic is referred to its distribution under
random signs of the observations' scores, which does not need V to be right.

That is a quadratic form in signs, so its first three cumulants are sums over the observations.
A shifted chi-squared with those cumulants gives the p-value, as in Pearson (1959).
It takes two passes, or one if no observation counts for enough to change those cumulants.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
from scipy import linalg, special

from clusterformula.arrays import Floats
from clusterformula.chunks import Chunks
from clusterformula.inference.leverage import corrected_by_row, inflation
from clusterformula.inference.outcome import Outcome
from clusterformula.inference.score_rows import NestedPair, ScoreRows, rotated
from clusterformula.models.cell_matrix import CellMatrix
from clusterformula.models.observations import FactorRows

# A distribution with less skewness is taken to have this much, which is as good as normal.
_LEAST_SKEWNESS = 1e-3
# The statistic has a variance near 2 for each degree of freedom, unless signs cannot change it.
_NO_VARIANCE = 1e-9
# Of the statistic's variance. It takes very many observations, none of which stands out.
_NEGLIGIBLE_SHARE = 1e-4


class Scores(Protocol):
    """Of independent units, for the added columns."""

    @property
    def total(self) -> Floats: ...

    @property
    def counts(self) -> Floats: ...

    def variance(self) -> Floats:
        """The sum of the outer products of all the observations' scores."""

    def quadratic_forms(self, symmetric: Floats) -> Floats:
        """Of the score of one observation in each unit."""


_Scores = TypeVar("_Scores", bound=Scores)


@dataclass(frozen=True)
class Units:
    """Independent observations or groups."""

    total: Floats
    """The sum of their scores."""
    scores: Floats
    """Of one observation in each, corrected for leverage: shape (df, units)."""
    counts: Floats
    """How many observations with that score each stands for."""

    @classmethod
    def of_rows(cls, rows: ScoreRows) -> "Units":
        corrected = corrected_by_row(rows.restricted, rows.residuals, rows.counts)
        return cls(rows.added @ rows.residuals, rows.added * (corrected / rows.counts), rows.counts)

    def variance(self) -> Floats:
        return (self.scores * self.counts) @ self.scores.T

    def quadratic_forms(self, symmetric: Floats) -> Floats:
        forms: Floats = np.einsum("ij,ij->j", symmetric @ self.scores, self.scores)
        return forms


@dataclass(frozen=True)
class CellScores:
    """Independent observations, whose scores are a row of the added columns times a number."""

    total: Floats
    added: CellMatrix
    squared_multipliers: Floats
    counts: Floats

    @classmethod
    def of(cls, pair: NestedPair, block: FactorRows) -> "CellScores":
        (root_weights, residuals), matrix = pair.by_cells(block)
        counts = block.observations.counts
        restricted, added = map(matrix.conditioned().combined, pair.combinations())
        leverages = restricted.quadratic_forms(np.eye(restricted.width)) * root_weights**2
        multipliers = root_weights * residuals
        corrected = multipliers * inflation(leverages / counts) / counts
        return cls(added.sums(multipliers), added, np.square(corrected), counts)

    def variance(self) -> Floats:
        return self.added.products(self.squared_multipliers * self.counts)

    def quadratic_forms(self, symmetric: Floats) -> Floats:
        return self.squared_multipliers * self.added.quadratic_forms(symmetric)


@dataclass(frozen=True)
class _Moments:
    total: Floats
    variance: Floats
    diagonal_norm: float
    """Of the observations' squared lengths of score. Their fourth powers could overflow."""

    @classmethod
    def of(cls, units: Scores) -> "_Moments":
        diagonal = units.quadratic_forms(np.eye(len(units.total))) * np.sqrt(units.counts)
        return cls(units.total, units.variance(), float(linalg.norm(diagonal, check_finite=False)))

    def __add__(self, other: "_Moments") -> "_Moments":
        norm = float(np.hypot(self.diagonal_norm, other.diagonal_norm))
        return _Moments(self.total + other.total, self.variance + other.variance, norm)

    def has_negligible_diagonal(self, metric: Floats) -> bool:
        """Whether it is certain to make no difference to the statistic's variance."""
        product = metric @ self.variance
        # The metric is positive semidefinite, so its largest eigenvalue bounds each A_ii.
        bound = np.linalg.eigvalsh(metric).max(initial=0) * self.diagonal_norm
        return bool(bound**2 < _NEGLIGIBLE_SHARE * np.trace(product @ product))


def shrunk(variance: Floats) -> Floats:
    """Each matrix, on the last two axes, averaged with its mean eigenvalue."""
    size = variance.shape[-1]
    mean = np.einsum("...ii->...", variance) / size
    halfway: Floats = (variance + mean[..., None, None] * np.eye(size)) / 2
    return halfway


def independent_tests(
    name: str, pairs: Sequence[NestedPair], rows: Chunks[FactorRows]
) -> list[Outcome]:
    """One test for each pair, on rows that are independent."""
    pairs = rotated(pairs, rows)
    return score_tests(name, rows.map(lambda block: [CellScores.of(own, block) for own in pairs]))


def score_tests(name: str, blocks: Chunks[list[_Scores]]) -> list[Outcome]:
    """One test for each item of the blocks."""
    moments = blocks.total(lambda block: [_Moments.of(units) for units in block])
    metrics = [np.linalg.pinv(shrunk(own.variance), hermitian=True) for own in moments]
    diagonals: list[Floats] = [np.zeros(3)] * len(moments)
    if not all(map(_Moments.has_negligible_diagonal, moments, metrics)):
        diagonals = blocks.total(lambda block: list(map(_diagonal_sums, block, moments, metrics)))
    outcomes = []
    for own, metric, diagonal in zip(moments, metrics, diagonals, strict=True):
        statistic = float(own.total @ metric @ own.total)
        p_value = _tail(statistic, *_cumulants(metric @ own.variance, diagonal))
        outcomes.append(Outcome(name, statistic, p_value=p_value))
    return outcomes


def _diagonal_sums(units: Scores, moments: _Moments, metric: Floats) -> Floats:
    """For the form's matrix A: the sums of A_ii**2, of A_ii * (A @ A)_ii and of A_ii**3."""
    diagonal = units.quadratic_forms(metric)
    of_square = units.quadratic_forms(metric @ moments.variance @ metric)
    sums: Floats = np.array([diagonal, of_square, diagonal**2]) @ (diagonal * units.counts)
    return sums


def _cumulants(product: Floats, diagonal_sums: Floats) -> tuple[float, float, float]:
    """A sign squared is 1, so the form's diagonal adds to the mean and to nothing else."""
    squares, mixed, cubes = diagonal_sums
    square = product @ product
    variance = 2 * (np.trace(square) - squares)
    third = 8 * (np.trace(square @ product) - 3 * mixed + 2 * cubes)
    return float(np.trace(product)), float(variance), float(third)


def _tail(statistic: float, mean: float, variance: float, third: float) -> float:
    if variance < _NO_VARIANCE:
        return 1.0
    scale = max(third, _LEAST_SKEWNESS * variance**1.5) / (4 * variance)
    df = variance / (2 * scale**2)
    return float(special.chdtrc(df, max((statistic - mean) / scale + df, 0.0)))
