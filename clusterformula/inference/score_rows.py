"""A nested pair of models as a linear regression at the restricted fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from clusterformula.arrays import Floats, Ints
from clusterformula.chunks import Chunks
from clusterformula.models.algebra import RFactor, Span, r_factor, stacked
from clusterformula.models.cells import Orthogonalised
from clusterformula.models.estimators.base import Linearised, MeanEstimator, Whitener
from clusterformula.models.observations import FactorRows, Layout


class ScoreRows(NamedTuple):
    """Both bases are orthonormal over all blocks, and orthogonal to each other."""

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
    """Of the restricted fit, whose rows are then one block."""
    rotation: Rotation | None = None

    def rows(self, block: FactorRows) -> ScoreRows:
        """With dense columns, for the tests that allow for dependence."""
        restricted = block.laid_out(self.restricted)
        root_weights, residuals = self.estimator.linearised(self.coefficients, restricted)
        rows = ScoreRows(
            restricted=self.to_basis.T @ restricted.columns * root_weights,
            added=self.to_added.T @ block.laid_out(self.full).columns * root_weights,
            residuals=residuals,
            counts=block.observations.counts,
            groups=block.observations.groups,
        )
        if self.whitener is not None:
            return rows.transformed(self.whitener(np.vstack([rows.columns, rows.residuals])))
        return rows if self.rotation is None else rows.rotated(self.rotation)

    def by_cells(self, block: FactorRows) -> tuple[Linearised, Orthogonalised]:
        """The restricted fit, and both designs side by side under its working weights."""
        linearised = self.estimator.linearised(self.coefficients, block.laid_out(self.restricted))
        both = block.laid_out([*self.restricted, *self.full])
        return linearised, both.orthogonalised(np.square(linearised.root_weights))

    def combinations(self) -> tuple[Floats, Floats]:
        """Of both designs' columns, into the restricted basis and the added one."""
        restricted = np.pad(self.to_basis, ((0, len(self.to_added)), (0, 0)))
        added = np.pad(self.to_added, ((len(self.to_basis), 0), (0, 0)))
        if self.rotation is None:
            return restricted, added
        added = (added - restricted @ self.rotation.overlap) @ self.rotation.added
        return restricted @ self.rotation.restricted, added

    def working_factor(self, block: FactorRows) -> RFactor:
        reduced = self.by_cells(block)[1].reduced()
        return RFactor(stacked([reduced @ np.hstack(self.combinations())]))


def rotated(pairs: Sequence[NestedPair], rows: Chunks[FactorRows]) -> Sequence[NestedPair]:
    """A GLM's working weights take a pass to allow for."""
    if all(pair.estimator.is_least_squares or pair.whitener for pair in pairs):
        return pairs
    factors = rows.total(lambda block: [pair.working_factor(block) for pair in pairs])
    return [
        replace(pair, rotation=Rotation.of(factor.r, pair.to_basis.shape[1]))
        for pair, factor in zip(pairs, factors, strict=True)
    ]


def score_rows(pairs: Sequence[NestedPair], rows: Chunks[FactorRows]) -> Chunks[list[ScoreRows]]:
    """Each block for all pairs."""
    return rows.map(partial(_each, rotated(pairs, rows)))


def _each(pairs: Sequence[NestedPair], block: FactorRows) -> list[ScoreRows]:
    return [pair.rows(block) for pair in pairs]
