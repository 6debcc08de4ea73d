"""What one pass over the rows leaves: enough to solve least squares, and to judge rank.

A `Factorization` is R of the weighted columns, a constant and the response. It adds up over chunks.
Every solver gets one, and works on its orthonormal basis, where redundant or badly scaled columns
do no harm.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.formula.design import Design
from clusterformula.solvers.algebra import Span, r_factor, stacked
from clusterformula.solvers.cells import CellLayout
from clusterformula.solvers.rows import DesignRows, FactorRows, Layout, Observations, width_of

# One row's share of a pass costs about as much as this many steps of a QR decomposition.
_ROW_COST = 50
# Of a column's length. `Span` takes a tenth of this, as a singular value, for a new direction.
_NEW_DIRECTION = 1e-10


@dataclass(frozen=True)
class Factorization:
    r: Floats
    """R of the weighted design columns, then a constant, then the response."""
    rows: int
    count: float
    """The number of observations that the rows stand for."""
    weight: float
    log_weight: float
    """The sum of the weights' logarithms, which is part of a weighted likelihood."""

    @classmethod
    def of(cls, rows: DesignRows) -> "Factorization":
        return cls._of_reduced(_reduced(rows.by_cells(), rows), rows.observations)

    @classmethod
    def of_each(cls, layouts: Sequence[Layout], rows: FactorRows) -> list["Factorization"]:
        """Designs share their pass over the rows, unless together they have too many cells."""
        widths = [width_of(layout, rows.values) for layout in layouts]
        joint = rows.laid_out([block for layout in layouts for block in layout])
        cells = joint.by_cells() if len(layouts) > 1 else None
        row_count = len(rows.observations)
        if cells is None or cells.reduced_rows * max(widths) ** 2 > _ROW_COST * row_count:
            return [cls.of(rows.laid_out(layout)) for layout in layouts]
        reduced = _reduced(cells, joint)
        first = cls._of_reduced(reduced[:, -2:], rows.observations)
        parts = np.split(reduced[:, :-2], np.cumsum(widths)[:-1], axis=1)
        return [replace(first, r=stacked([np.hstack([part, reduced[:, -2:]])])) for part in parts]

    @classmethod
    def _of_reduced(cls, reduced: Floats, observations: Observations) -> "Factorization":
        weights = observations.weights
        return cls(
            r=stacked([reduced]),
            rows=len(weights),
            count=float(observations.counts.sum()),
            weight=float(weights.sum()),
            log_weight=float(np.log(weights).sum()) if observations.is_weighted else 0.0,
        )

    @classmethod
    def side_by_side(cls, layouts: Iterable[Layout], rows: FactorRows) -> "Factorization":
        """Of several designs at once. `split` takes it apart."""
        return cls.of(rows.laid_out([block for layout in layouts for block in layout]))

    def __add__(self, other: "Factorization") -> "Factorization":
        return Factorization(
            r=stacked([self.r, other.r]),
            rows=self.rows + other.rows,
            count=self.count + other.count,
            weight=self.weight + other.weight,
            log_weight=self.log_weight + other.log_weight,
        )

    def independent(self) -> list[int]:
        """The positions of the columns that widen the span of those before them."""
        lengths = np.linalg.norm(self.columns, axis=0)
        remainders = self.columns / np.where(lengths > 0, lengths, 1.0)
        kept: list[int] = []
        for position, remainder in enumerate(remainders.T):
            length = np.linalg.norm(remainder)
            if length > _NEW_DIRECTION and len(kept) < self.span.rank:
                kept.append(position)
                later = remainders[:, position + 1 :]
                later -= np.outer(remainder, remainder @ later / length**2)
        return kept

    def split(self, designs: Mapping[str, Design]) -> dict[str, "Factorization"]:
        """One for each of the designs that stood side by side. Their spans stay comparable."""
        widths = [len(design.column_names) for design in designs.values()]
        parts = np.split(self.columns, np.cumsum(widths)[:-1], axis=1)
        return {
            name: replace(self, r=np.hstack([part, self.r[:, -2:]]))
            for name, part in zip(designs, parts, strict=True)
        }

    @property
    def columns(self) -> Floats:
        return self.r[:, :-2]

    @property
    def response(self) -> Floats:
        return self.r[:, -1]

    @property
    def mean_response(self) -> float:
        return float(self.r[:, -2] @ self.response / self.weight)

    @cached_property
    def span(self) -> Span:
        return Span.of(self.columns)

    @cached_property
    def constant(self) -> Span:
        return Span.of(self.r[:, -2:-1])

    @property
    def has_constant(self) -> bool:
        return self.span.contains(self.constant)

    def on_basis(self, coefficients: Floats) -> Floats:
        """The same linear predictor, as a combination of the span's basis."""
        return self.span.basis.T @ (self.columns @ coefficients)

    def gives_same_fit(self, first: Floats, second: Floats, share: float = 1e-5) -> bool:
        """Whether two sets of coefficients give the same linear predictor, but for this `share`."""
        difference = np.linalg.norm(self.columns @ (first - second))
        return bool(difference <= share * np.linalg.norm(self.columns @ second))

    @property
    def condition(self) -> float:
        """Of the columns in their own units, leaving out those that are redundant in any units."""
        if not self.span.rank:
            return 1.0
        singular = np.linalg.svd(self.columns, compute_uv=False)
        with np.errstate(divide="ignore"):
            return float(singular[0] / singular[self.span.rank - 1])


def _reduced(cells: CellLayout | None, rows: DesignRows) -> Floats:
    """A few rows with the geometry of the weighted columns, a constant and the response."""
    response = rows.observations.response
    weights = rows.observations.weights
    if cells is not None:
        return cells.with_constant_and(response).orthogonalised(weights).reduced()
    further = [np.broadcast_to(1.0, len(response)), response]
    return r_factor(rows.columns, weights if rows.observations.is_weighted else None, further)
