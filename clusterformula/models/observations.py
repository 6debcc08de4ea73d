"""One block of rows as a model sees it: the response's side, and the predictors'."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints, is_uniform
from clusterformula.chunks import Chunks
from clusterformula.errors import ClusterFormulaError, own_errors
from clusterformula.formula.design import Block, Design, Values, assemble, complete_rows, take_rows
from clusterformula.models.cells import CellLayout, Orthogonalised

Layout = Sequence[Block]
"""How the values of factors become the columns of one design matrix."""

# Numbers in a design whose dense QR takes about as long as finding its cells.
_SMALL_DESIGN = 20_000


@dataclass(frozen=True)
class Observations:
    """Everything about each row but its predictors."""

    response: Floats
    weights: Floats
    """What each row counts for in the fit, its `counts` included."""
    counts: Floats
    """How many independent observations each row stands for."""
    offset: Floats
    """Added to the linear predictor; includes the log of the exposure."""
    groups: Ints | None = None
    """Rows with the same code are not independent of each other."""
    extras: dict[str, Floats] = field(default_factory=dict)
    """Further parts of the response that only one model class knows, such as a censoring status."""

    @classmethod
    def plain(cls, response: Floats) -> "Observations":
        """Rows that all count once, without an offset."""
        ones = np.broadcast_to(1.0, len(response))
        return cls(response, weights=ones, counts=ones, offset=np.broadcast_to(0.0, len(response)))

    def __len__(self) -> int:
        return len(self.response)

    @cached_property
    def is_weighted(self) -> bool:
        return len(self) > 0 and not (is_uniform(self.weights) and self.weights[0] == 1)

    @property
    def required_groups(self) -> Ints:
        assert self.groups is not None
        return self.groups

    def take(self, rows: Ints | slice) -> "Observations":
        response = self.response[rows]

        def taken(values: Floats) -> Floats:
            """A constant stays one number, which also shows that it is constant."""
            if values.strides == (0,) and len(values):
                return np.broadcast_to(values[0], len(response))
            return values[rows]

        return Observations(
            response=response,
            weights=taken(self.weights),
            counts=taken(self.counts),
            offset=taken(self.offset),
            groups=None if self.groups is None else self.groups[rows],
            extras={name: values[rows] for name, values in self.extras.items()},
        )

    def thinned(self, shares: Floats) -> "Observations":
        """With only a share of the observations that each row stands for."""
        return replace(self, weights=self.weights * shares, counts=self.counts * shares)


class DesignRows:
    """Rows with one design matrix."""

    def __init__(self, observations: Observations, columns: Floats) -> None:
        self.observations = observations
        self._columns = columns

    @property
    def columns(self) -> Floats:
        """Shape (columns, rows)."""
        return self._columns

    def with_columns(self, columns: Floats) -> "DesignRows":
        return DesignRows(self.observations, columns)

    def take(self, rows: Ints | slice) -> "DesignRows":
        return DesignRows(self.observations.take(rows), self.columns[:, rows])

    def linear(self, coefficients: Floats) -> Floats:
        """The linear predictor, without the offset."""
        return coefficients @ self.columns

    def by_cells(self) -> CellLayout | None:
        """None where the dense columns are as cheap."""
        return None

    def orthogonalised(self, weights: Floats) -> Orthogonalised:
        return (self.by_cells() or CellLayout.of_dense(self.columns)).orthogonalised(weights)


class _LaidOutRows(DesignRows):
    """Its dense columns are built only if they are asked for."""

    def __init__(self, observations: Observations, layout: Layout, values: Values) -> None:
        self.observations = observations
        self._layout = layout
        self._values = values
        self._ends = np.cumsum([0, *(prod(block.widths(values)) for block in layout)])

    @cached_property
    def columns(self) -> Floats:
        return assemble(self._layout, self._values, len(self.observations))

    def take(self, rows: Ints | slice) -> DesignRows:
        if isinstance(rows, slice) or "columns" in vars(self):
            return super().take(rows)
        return _LaidOutRows(
            self.observations.take(rows), self._layout, take_rows(self._values, rows)
        )

    @property
    def _is_small(self) -> bool:
        return bool(len(self.observations) * self._ends[-1] < _SMALL_DESIGN)

    def linear(self, coefficients: Floats) -> Floats:
        total = np.zeros(len(self.observations))
        for block, (start, stop) in zip(self._layout, pairwise(self._ends), strict=True):
            total += block.times(coefficients[start:stop], self._values, len(total))
        return total

    def by_cells(self) -> CellLayout | None:
        if self._is_small:
            return None
        rows = len(self.observations)
        layout = CellLayout.of(self._layout, self._values, rows)
        return layout if layout.reduced_rows < rows else None


class FactorRows(NamedTuple):
    """Complete rows with the values of their factors, from which several designs can be built."""

    observations: Observations
    values: Values
    dropped: float = 0
    """How many further observations were incomplete."""

    @classmethod
    def complete(cls, observations: Observations, values: Values) -> "FactorRows":
        """Leave out the rows with a missing value or an unknown level."""
        is_complete = complete_rows(values, len(observations))
        for part in (
            observations.response,
            observations.weights,
            observations.offset,
            *observations.extras.values(),
        ):
            is_complete &= ~np.isnan(part)
        rows = cls(observations, values)
        if not is_complete.all():
            dropped = np.nan_to_num(observations.counts[~is_complete], nan=1.0).sum()
            rows = rows.take(np.flatnonzero(is_complete))._replace(dropped=float(dropped))
        for code, value in rows.values.items():
            if value.ndim == 2 and not np.isfinite(value).all():
                raise ClusterFormulaError(
                    f"{code} has infinite values. Replace them with NaN to drop those rows."
                )
        return rows

    def take(self, rows: Ints) -> "FactorRows":
        return FactorRows(self.observations.take(rows), take_rows(self.values, rows))

    def laid_out(self, layout: Layout) -> DesignRows:
        return _LaidOutRows(self.observations, layout, self.values)


def width_of(layout: Layout, values: Values) -> int:
    return sum(prod(block.widths(values)) for block in layout)


def laid_out(rows: Chunks[FactorRows], layout: Layout) -> Chunks[DesignRows]:
    return rows.map(lambda block: block.laid_out(layout))


def factor_values(designs: Iterable[Design], frame: pd.DataFrame) -> Values:
    """Every factor of `designs` on `frame`, evaluated once however many of them have it."""
    values: Values = {}
    with own_errors():
        for design in designs:
            new = [code for code in design.factors if code not in values]
            values.update(design.evaluate(frame, new, allow_unseen=True))
    if any(value.shape[-1] != len(frame) for value in values.values()):
        raise ClusterFormulaError(
            "The formula takes a variable from outside the data, so it cannot be applied to other "
            "rows. Make it a column of the data."
        )
    return values
