"""A score test of a nested pair that allows for any variances.

At the restricted fit the pair is a linear regression, `ScoreRows`, of the residuals on the added
columns. A model that is not a mean on one linear predictor gives its own scores instead.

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
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from scipy import linalg, special

from clusterformula.arrays import Floats, Ints
from clusterformula.chunks import Chunks
from clusterformula.inference.leverage import corrected_by_row, inflation
from clusterformula.solvers.algebra import RFactor, Span, r_factor, stacked
from clusterformula.solvers.cells import CellMatrix, Orthogonalised
from clusterformula.solvers.estimator import Linearised, MeanEstimator, RowScores, Whitener
from clusterformula.solvers.group_sums import group_sums
from clusterformula.solvers.rows import FactorRows, Layout

# A distribution with less skewness is taken to have this much, which is as good as normal.
_LEAST_SKEWNESS = 1e-3
# The statistic has a variance near 2 for each degree of freedom, unless signs cannot change it.
_NO_VARIANCE = 1e-9
# Of the statistic's variance. It takes very many observations, none of which stands out.
_NEGLIGIBLE_SHARE = 1e-4

# Of the largest eigenvalue. The columns are orthonormal, so less than this is a redundant one.
_NO_INFORMATION = 1e-10


class TestResult(NamedTuple):
    """If the test is undefined, `note` says why."""

    test: str
    statistic: float = np.nan
    df_resid: float = np.nan
    p_value: float = np.nan
    note: str = ""


class ScoreRows(NamedTuple):
    """Both bases are orthonormal over all chunks, and orthogonal to each other."""

    restricted: Floats
    """Shape (rank, rows)."""
    added: Floats
    """What the full model adds, shape (degrees of freedom, rows)."""
    residuals: Floats
    """Pearson's, of the restricted fit."""
    counts: Floats
    groups: Ints | None = None

    @property
    def columns(self) -> Floats:
        return np.concatenate([self.restricted, self.added])

    def rotated(self, rotation: "Rotation") -> "ScoreRows":
        added = rotation.added.T @ (self.added - rotation.overlap.T @ self.restricted)
        return self._replace(restricted=rotation.restricted.T @ self.restricted, added=added)

    def transformed(self, table: Floats) -> "ScoreRows":
        """The same regression on other rows. `table` has the columns, and last the residuals."""
        rank = len(self.restricted)
        rows = ScoreRows(table[:rank], table[rank:-1], table[-1], self.counts, self.groups)
        rows = rows.rotated(Rotation.of(r_factor(rows.columns), rank))
        fitted = (rows.restricted @ rows.residuals) @ rows.restricted
        return rows._replace(residuals=rows.residuals - fitted)


class Rotation(NamedTuple):
    """Makes reweighted columns orthonormal again."""

    restricted: Floats
    overlap: Floats
    added: Floats

    @classmethod
    def of(cls, r: Floats, rank: int) -> "Rotation":
        """From R of `rank` restricted columns, and then the added ones."""
        inner = Span.of(r[:, :rank])
        outer = Span.of(inner.residuals(r[:, rank:]))
        return cls(inner.coefficients, inner.solve(r[:, rank:]), outer.coefficients)


@dataclass(frozen=True, kw_only=True)
class NestedPair:
    estimator: MeanEstimator
    restricted: Layout
    coefficients: Floats
    """Of the restricted fit."""
    to_basis: Floats
    """Combines the restricted columns into a basis that is orthonormal under the rows' weights."""
    full: Layout
    to_added: Floats
    """Combines the full model's columns into the rest of such a basis."""
    whitener: Whitener | None = None
    """Of the restricted fit, whose rows are then one chunk."""
    rotation: Rotation | None = None

    def rows(self, chunk: FactorRows) -> ScoreRows:
        """With dense columns, for the tests that allow for dependence."""
        restricted = chunk.laid_out(self.restricted)
        root_weights, residuals = self.estimator.linearised(self.coefficients, restricted)
        rows = ScoreRows(
            restricted=self.to_basis.T @ restricted.columns * root_weights,
            added=self.to_added.T @ chunk.laid_out(self.full).columns * root_weights,
            residuals=residuals,
            counts=chunk.observations.counts,
            groups=chunk.observations.groups,
        )
        if self.whitener is not None:
            return rows.transformed(self.whitener(np.vstack([rows.columns, rows.residuals])))
        return rows if self.rotation is None else rows.rotated(self.rotation)

    def by_cells(self, chunk: FactorRows) -> tuple[Linearised, Orthogonalised]:
        """The restricted fit, and both designs side by side under its working weights."""
        linearised = self.estimator.linearised(self.coefficients, chunk.laid_out(self.restricted))
        both = chunk.laid_out([*self.restricted, *self.full])
        return linearised, both.orthogonalised(np.square(linearised.root_weights))

    def combinations(self) -> tuple[Floats, Floats]:
        """Of both designs' columns, into the restricted basis and the added one."""
        restricted = np.pad(self.to_basis, ((0, len(self.to_added)), (0, 0)))
        added = np.pad(self.to_added, ((len(self.to_basis), 0), (0, 0)))
        if self.rotation is None:
            return restricted, added
        added = (added - restricted @ self.rotation.overlap) @ self.rotation.added
        return restricted @ self.rotation.restricted, added

    def working_factor(self, chunk: FactorRows) -> RFactor:
        reduced = self.by_cells(chunk)[1].reduced()
        return RFactor(stacked([reduced @ np.hstack(self.combinations())]))


def rotated(pairs: Sequence[NestedPair], rows: Chunks[FactorRows]) -> Sequence[NestedPair]:
    """A GLM's working weights take a pass to allow for."""
    if all(pair.estimator.is_least_squares or pair.whitener for pair in pairs):
        return pairs
    factors = rows.total(lambda chunk: [pair.working_factor(chunk) for pair in pairs])
    return [
        replace(pair, rotation=Rotation.of(factor.r, pair.to_basis.shape[1]))
        for pair, factor in zip(pairs, factors, strict=True)
    ]


def score_rows(pairs: Sequence[NestedPair], rows: Chunks[FactorRows]) -> Chunks[list[ScoreRows]]:
    """Each chunk for all pairs."""
    return rows.map(partial(_each, rotated(pairs, rows)))


def _each(pairs: Sequence[NestedPair], chunk: FactorRows) -> list[ScoreRows]:
    return [pair.rows(chunk) for pair in pairs]


class _ScoreSource(Protocol):
    """Of independent units, for the added columns."""

    @property
    def total(self) -> Floats: ...

    @property
    def counts(self) -> Floats: ...

    def variance(self) -> Floats:
        """The sum of the outer products of all the observations' scores."""

    def quadratic_forms(self, symmetric: Floats) -> Floats:
        """Of the score of one observation in each unit."""


_Source = TypeVar("_Source", bound=_ScoreSource)


@dataclass(frozen=True)
class IndependentScores:
    """Independent observations or groups."""

    total: Floats
    """The sum of their scores."""
    scores: Floats
    """Of one observation in each, corrected for leverage: shape (df, units)."""
    counts: Floats
    """How many observations with that score each stands for."""

    @classmethod
    def of_rows(cls, rows: ScoreRows) -> "IndependentScores":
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
    def of(cls, pair: NestedPair, chunk: FactorRows) -> "CellScores":
        (root_weights, residuals), matrix = pair.by_cells(chunk)
        counts = chunk.observations.counts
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
    def of(cls, units: _ScoreSource) -> "_Moments":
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
) -> list[TestResult]:
    """One test for each pair, on rows that are independent."""
    pairs = rotated(pairs, rows)
    return score_tests(name, rows.map(lambda chunk: [CellScores.of(own, chunk) for own in pairs]))


def score_tests(name: str, chunks: Chunks[list[_Source]]) -> list[TestResult]:
    """One test for each item of the chunks."""
    moments = chunks.total(lambda chunk: [_Moments.of(units) for units in chunk])
    metrics = [np.linalg.pinv(shrunk(own.variance), hermitian=True) for own in moments]
    diagonals: list[Floats] = [np.zeros(3)] * len(moments)
    if not all(map(_Moments.has_negligible_diagonal, moments, metrics)):
        diagonals = chunks.total(lambda chunk: list(map(_diagonal_sums, chunk, moments, metrics)))
    outcomes = []
    for own, metric, diagonal in zip(moments, metrics, diagonals, strict=True):
        statistic = float(own.total @ metric @ own.total)
        p_value = _tail(statistic, *_cumulants(metric @ own.variance, diagonal))
        outcomes.append(TestResult(name, statistic, p_value=p_value))
    return outcomes


def _diagonal_sums(units: _ScoreSource, moments: _Moments, metric: Floats) -> Floats:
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


def efficient_units(found: RowScores, groups: Ints | None) -> IndependentScores:
    """The added parameters' scores, less what the restricted ones explain, at unit information.

    Fitting the restricted parameters shrinks the scores' spread by about their share of the rows,
    or by one group, which is put back.
    """
    own = slice(len(found.scores) - found.added)
    added = slice(own.stop, None)
    information = found.information
    inverse = np.linalg.pinv(information[own, own], _NO_INFORMATION, hermitian=True)
    explained = information[added, own] @ inverse
    variances, directions = np.linalg.eigh(
        information[added, added] - explained @ information[own, added]
    )
    is_informed = variances > _NO_INFORMATION * variances.max()
    whitener = (directions[:, is_informed] / np.sqrt(variances[is_informed])).T
    scores: Floats = whitener @ (found.scores[added] - explained @ found.scores[own])
    rows = scores.shape[1]
    inflation = rows / max(rows - own.stop / found.predictors, 1)
    if groups is not None:
        scores = group_sums(scores, np.unique(groups, return_inverse=True)[1])
        inflation *= scores.shape[1] / max(scores.shape[1] - 1, 1)
    return IndependentScores(
        scores.sum(axis=1), scores * np.sqrt(inflation), np.ones(scores.shape[1])
    )
