"""A design matrix without its indicator columns, so that its cost hardly grows with their number.

Rows that share all their categorical levels form a cell. Each column of the design is then a
number for each cell, times one of a few variables: the constant, or a product of numeric factors.
Making the variables orthogonal within each cell is the first stage of a QR decomposition, by
modified Gram-Schmidt, and is as accurate (Bjorck, 1967). It takes O(rows * variables) for each
variable that interacts with a categorical factor, and leaves O(cells) rows for the second stage.

Each product with a `CellMatrix` is O(rows * variables**2).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints, is_uniform, totals_by
from clusterformula.formula.design import Block, Values
from clusterformula.solvers.algebra import Span, r_factor

# A variable that keeps less of its sum of squares has lost two digits, and is projected again.
_CANCELLATION = 1e-4
# The least eigenvalue of a correlation matrix whose Cholesky factor loses at most two digits.
_WELL_CONDITIONED = 1e-2
# Counting over this many possible cells takes about as long as one call to NumPy.
_FEW_CELLS = 4096


@dataclass(frozen=True, kw_only=True)
class CellMatrix:
    """A row is the sum of its variables, each times its row of a table."""

    cells: Ints
    within: Floats
    """The variables that have a row for each cell, apart from the constant: (variables, rows)."""
    tables: Floats
    """For the constant and then for those: (1 + variables, cells, columns)."""
    pooled: Floats
    """The variables that have one row for all cells."""
    pooled_table: Floats

    @property
    def has_variables(self) -> bool:
        return bool(len(self.within) or len(self.pooled))

    @property
    def width(self) -> int:
        return int(self.tables.shape[2])

    @property
    def cell_count(self) -> int:
        return int(self.tables.shape[1])

    def combined(self, combinations: Floats) -> "CellMatrix":
        """The matrix whose columns are these `combinations`, shape (columns, any), of its own."""
        return replace(
            self, tables=self.tables @ combinations, pooled_table=self.pooled_table @ combinations
        )

    def of_cells(self) -> "CellMatrix":
        """One row for each cell. That loses nothing if there are no variables."""
        nothing = np.empty((0, self.cell_count))
        return replace(self, cells=np.arange(self.cell_count), within=nothing, pooled=nothing)

    def times(self, coefficients: Floats) -> Floats:
        """A number for each row."""
        total = self._spread(self.tables @ coefficients)
        if len(self.pooled):
            total += np.dot(self.pooled_table @ coefficients, self.pooled)
        return total

    def sums(self, values: Floats) -> Floats:
        """Of each column, with each row times its value."""
        by_cell = self._by_cell(values, self.within)
        by_variable = np.tensordot([self.totals(values), *by_cell], self.tables, 2)
        sums: Floats = by_variable + (self.pooled @ values) @ self.pooled_table
        return sums

    def products(self, weights: Floats) -> Floats:
        """Of every two columns, with each row times its weight."""
        pooled = self.pooled_table
        # Half of the terms on the diagonal, and all of those above it.
        half = pooled.T @ ((self.pooled * weights) @ self.pooled.T) @ pooled / 2
        for step, table in enumerate(self.tables):
            weighted = weights * self.within[step - 1] if step else weights
            own = self.totals(weighted * self.within[step - 1] if step else weighted)
            right = own[:, None] / 2 * table + self._by_cell(weighted, self.pooled).T @ pooled
            later = self._by_cell(weighted, self.within[step:])
            for sums, other in zip(later, self.tables[step + 1 :], strict=True):
                right += sums[:, None] * other
            half += table.T @ right
        products: Floats = half + half.T
        return products

    def quadratic_forms(self, symmetric: Floats) -> Floats:
        """x' A x for each row x."""
        mapped = self.tables @ symmetric
        crossed = mapped @ self.pooled_table.T
        total = self._spread(np.einsum("cp,vcp->vc", mapped[0], self.tables))
        for variable, own in zip(self.within, mapped[1:], strict=True):
            total += variable * self._spread(np.einsum("cp,vcp->vc", own, self.tables))
        pooled = self.pooled_table @ symmetric @ self.pooled_table.T @ self.pooled
        for position, variable in enumerate(self.pooled):
            total += variable * (pooled[position] + self._spread(2 * crossed[:, :, position]))
        return total

    def totals(self, values: Floats) -> Floats:
        """By cell."""
        if self.cell_count == 1:
            return np.array([values.sum()])
        return totals_by(self.cells, values, self.cell_count)

    def _by_cell(self, values: Floats, variables: Floats) -> Floats:
        """The totals of `values` times each variable: (variables, cells)."""
        if self.cell_count == 1:
            return (variables @ values)[:, None]
        totals = [self.totals(values * variable) for variable in variables]
        return np.reshape(totals, (len(variables), self.cell_count))

    def _spread(self, by_cell: Floats) -> Floats:
        """For each row, the sum of its variables times their numbers: from (variables, cells)."""
        total: Floats = by_cell[0].take(self.cells)
        for variable, own in zip(self.within, by_cell[1:], strict=True):
            total += variable * own.take(self.cells)
        return total


class CellLayout(NamedTuple):
    """Column c of row i is ``table[cells[i], c] * variable``, for the one that `sources` picks."""

    cells: Ints
    table: Floats
    variables: list[Floats]
    sources: Ints
    """For each column, 0 for the constant, or else 1 plus a position in `variables`."""

    @classmethod
    def of(cls, layout: Sequence[Block], values: Values, rows: int) -> "CellLayout":
        levels = {
            code: len(coding)
            for block in layout
            for code, coding in block.parts.items()
            if coding is not None
        }
        cells, examples = _crossed({code: values[code] for code in levels}, levels, rows)
        by_cell = {code: values[code][examples] for code in levels}
        variables: list[Floats] = []
        starts: dict[tuple[str, ...], int] = {(): 0}
        tables: list[Floats] = [np.empty((0, len(examples)))]
        sources: list[Ints] = [np.empty(0, dtype=np.intp)]
        for block in layout:
            numeric = tuple(code for code, coding in block.parts.items() if coding is None)
            if numeric not in starts:
                starts[numeric] = 1 + len(variables)
                variables += list(_product(numeric, values, rows))
            ones = {code: np.ones((len(values[code]), len(examples))) for code in numeric}
            tables.append(block.build({**by_cell, **ones}, len(examples)))
            sources.append(starts[numeric] + _numeric_positions(block, values))
        return cls(cells, np.concatenate(tables).T, variables, np.concatenate(sources))

    @classmethod
    def of_dense(cls, columns: Floats) -> "CellLayout":
        width, rows = columns.shape
        cells = np.zeros(rows, dtype=np.intp)
        return cls(cells, np.ones((1, width)), list(columns), np.arange(1, width + 1))

    def with_constant_and(self, variable: Floats) -> "CellLayout":
        return CellLayout(
            cells=self.cells,
            table=np.hstack([self.table, np.ones((len(self.table), 2))]),
            variables=[*self.variables, variable],
            sources=np.append(self.sources, [0, len(self.variables) + 1]),
        )

    @property
    def interacting(self) -> Ints:
        """The sources whose columns differ between cells, after the constant."""
        return np.union1d([0], self.sources[(self.table != self.table[:1]).any(axis=0)])

    @property
    def reduced_rows(self) -> int:
        return len(self.table) * len(self.interacting)

    def orthogonalised(self, weights: Floats) -> "Orthogonalised":
        interacting = self.interacting
        order = np.append(interacting, np.setdiff1d(range(len(self.variables) + 1), interacting))
        variables = np.array([self.variables[source - 1] for source in order[1:]], dtype=float)
        variables = variables.reshape(len(order) - 1, len(self.cells))
        count = len(self.table)
        squares = np.empty((len(interacting), count))
        # How much of each orthogonal variable each original one has, by cell.
        loadings = np.tile(np.eye(len(interacting), len(order))[:, None], (1, count, 1))
        for step in range(len(interacting)):
            axis = _Axis(self.cells, count, weights, variables[step - 1] if step else None)
            squares[step] = axis.squares
            for later in range(step, len(variables)):
                loadings[step, :, later + 1] = axis.remove_from(variables[later])
        positions = np.argsort(order)[self.sources]
        selection = np.eye(len(order))[len(interacting) :, positions]
        matrix = CellMatrix(
            cells=self.cells,
            within=variables[: len(interacting) - 1],
            tables=loadings[:, :, positions] * self.table,
            pooled=variables[len(interacting) - 1 :],
            pooled_table=selection * self.table[0],
        )
        return Orthogonalised(matrix, squares, _pooled_factor(matrix.pooled, weights))


class Orthogonalised(NamedTuple):
    matrix: CellMatrix
    squares: Floats
    """Weighted sums, of the constant and each variable within cells: (variables, cells)."""
    pooled_factor: Floats
    """R of the weighted pooled variables."""

    def reduced(self) -> Floats:
        """A few rows with the same column geometry as all the weighted rows."""
        matrix = self.matrix
        by_cell = np.sqrt(self.squares)[:, :, None] * matrix.tables
        return np.concatenate([*by_cell, self.pooled_factor @ matrix.pooled_table])

    def conditioned(self) -> CellMatrix:
        """With the pooled variables orthogonal too, so that their cross-products lose nothing."""
        matrix = self.matrix
        if len(matrix.pooled) < 2:
            return matrix
        span = Span.of(self.pooled_factor)
        return replace(
            matrix,
            pooled=span.coefficients.T @ matrix.pooled,
            pooled_table=span.basis.T @ self.pooled_factor @ matrix.pooled_table,
        )


class _Axis:
    """One variable, or else the constant, as a direction within each cell."""

    def __init__(self, cells: Ints, count: int, weights: Floats, variable: Floats | None) -> None:
        self._cells = cells
        self._count = count
        self._variable = variable
        self._weighted: Floats | None = None if is_uniform(weights) else weights
        if variable is not None:
            self._weighted = variable if self._weighted is None else weights * variable
        self._squares = self._sums(variable)
        self.squares = self._squares * weights[0] if is_uniform(weights) else self._squares

    def _sums(self, values: Floats | None) -> Floats:
        factors = [own for own in (self._weighted, values) if own is not None]
        products = factors[0] * factors[1] if len(factors) == 2 else next(iter(factors), None)
        return np.bincount(self._cells, products, self._count).astype(float, copy=False)

    def remove_from(self, values: Floats) -> Floats:
        """Changes `values`, and returns how much of this axis they had in each cell."""
        before = values @ values
        loadings = self._project(values)
        if values @ values < _CANCELLATION * before:
            loadings += self._project(values)
        return loadings

    def _project(self, values: Floats) -> Floats:
        loadings: Floats = self._sums(values) / np.where(self._squares > 0, self._squares, np.inf)
        part = loadings.take(self._cells)
        if self._variable is not None:
            part *= self._variable
        values -= part
        return loadings


def _pooled_factor(variables: Floats, weights: Floats) -> Floats:
    if not len(variables):
        return np.empty((0, 0))
    weighted = variables if is_uniform(weights) else variables * weights
    products = (weighted @ variables.T) * (weights[0] if is_uniform(weights) else 1.0)
    lengths = np.sqrt(np.diag(products))
    if ((lengths > 0) & np.isfinite(lengths)).all():
        correlations = products / np.outer(lengths, lengths)
        if np.linalg.eigvalsh(correlations)[0] > _WELL_CONDITIONED:
            factor: Floats = np.linalg.cholesky(correlations).T * lengths
            return factor
    return r_factor(variables, weights)


def _crossed(codes: dict[str, Ints], levels: dict[str, int], rows: int) -> tuple[Ints, Ints]:
    """Each row's cell, and one row of each cell."""
    cells: Ints = np.zeros(rows, dtype=np.intp)
    count = 1
    most = max(rows, _FEW_CELLS)
    for code, own in codes.items():
        if count * levels[code] > most:
            cells, examples = _renumbered(cells, count)
            count = len(examples)
        cells *= levels[code]
        cells += own
        count *= levels[code]
        if count > most:
            cells, distinct = pd.factorize(cells)
            count = len(distinct)
    return _renumbered(cells, count)


def _renumbered(cells: Ints, count: int) -> tuple[Ints, Ints]:
    examples = np.full(count, -1)
    examples[cells] = np.arange(len(cells))
    has_rows = examples >= 0
    if has_rows.all():
        return cells, examples
    return (np.cumsum(has_rows) - 1).take(cells), examples[has_rows]


def _product(numeric: tuple[str, ...], values: Values, rows: int) -> Floats:
    if len(numeric) == 1:
        columns: Floats = values[numeric[0]]
        return columns
    return Block(numeric, dict.fromkeys(numeric), slice(0)).build(values, rows)


def _numeric_positions(block: Block, values: Values) -> Ints:
    """For each of the block's columns, which column of its numeric factors' product it has."""
    positions = np.zeros(1, dtype=np.intp)
    stride = 1
    for code, coding in block.parts.items():
        if coding is None:
            steps = stride * np.arange(len(values[code]))
            stride *= len(steps)
        else:
            steps = np.zeros(coding.shape[1], dtype=np.intp)
        positions = np.add.outer(steps, positions).ravel()
    return positions
