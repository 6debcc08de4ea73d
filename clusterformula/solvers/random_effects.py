"""The random effects of a mixed model: their design, and the covariance that they give the rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from clusterformula.arrays import Floats, Ints
from clusterformula.solvers.group_sums import group_codes

# statsmodels inverts the covariance, so a variance of 0 is handed to it as this, in scaled units.
_LEAST_VARIANCE = 1e-8


class RandomEffects:
    """A `MixedLM`'s correlated effects, and then its variance components, in one table.

    Each group has its own effects for the same columns. Columns are rescaled, and correlated ones
    made orthogonal, so that the search does not depend on their units or origins.
    """

    def __init__(self, model: Any, are_correlated: bool) -> None:
        self._groups = group_codes(model.groups)
        count = len(self._groups)
        own = np.asarray(model.exog_re, dtype=float) if model.k_re else np.zeros((count, 0))
        self._to_scaled = _standardiser(own, are_correlated)
        components = [component_design(model, matrices) for matrices in model.exog_vc.mats]
        self._scales = np.array([_row_length(component) for component in components])
        scaled = [part / scale for part, scale in zip(components, self._scales, strict=True)]
        self._design = sparse.hstack([sparse.csr_array(own @ self._to_scaled), *scaled]).tocsr()
        # Each entry of the covariance's root that may be nonzero, and the parameter that it takes.
        width = model.k_re
        first, second = np.tril_indices(width) if are_correlated else np.diag_indices(width)
        diagonal = np.arange(width, self._design.shape[1])
        self._entries = np.append(first, diagonal), np.append(second, diagonal)
        self.parameters = len(first) + len(components)
        repeats = [1] * len(first) + [component.shape[1] for component in components]
        self._owners = np.repeat(np.arange(self.parameters), repeats)

    def on_rows(self, rows: Ints) -> "GroupedEffects":
        return GroupedEffects(self._design[rows], group_codes(self._groups[rows]))

    def root(self, roots: Floats) -> Floats:
        """Of the scaled effects' covariance, relative to the residual variance."""
        width = self._design.shape[1]
        root = np.zeros((width, width))
        root[self._entries] = roots[self._owners]
        return root

    def by_parameter(self, matrix: Floats) -> Floats:
        """For each parameter, the sum of the entries of `matrix` that it fills in `root`."""
        return np.bincount(self._owners, matrix[self._entries]).astype(float)

    @property
    def identity(self) -> Floats:
        """The parameters whose `root` is the identity."""
        return np.sign(self.by_parameter(np.eye(self._design.shape[1])))

    def packed(self, roots: Floats) -> Floats:
        """As they follow the fixed effects in statsmodels' ``params``."""
        width = len(self._to_scaled)
        root = self.root(roots)[:width, :width]
        scaled = root @ root.T + _LEAST_VARIANCE * np.eye(width)
        covariance = self._to_scaled @ scaled @ self._to_scaled.T
        variances = np.square(roots[self.parameters - len(self._scales) :]) + _LEAST_VARIANCE
        return np.append(covariance[np.tril_indices(width)], variances / self._scales**2)

    def fitted_root(self, result: Any) -> Floats:
        """`root`, at the estimates of a statsmodels fit."""
        width = len(self._to_scaled)
        deviations = np.sqrt(np.maximum(result.vcomp, 0.0) / result.scale) * self._scales
        root = self.root(np.pad(deviations, (self.parameters - len(deviations), 0)))
        to_own = np.linalg.inv(self._to_scaled)
        scaled = to_own @ np.asarray(result.cov_re) @ to_own.T / result.scale
        variances, directions = np.linalg.eigh(scaled)
        root[:width, :width] = directions * np.sqrt(np.maximum(variances, 0.0))
        return root


def _standardiser(columns: Floats, may_mix: bool) -> Floats:
    """Combines `columns`, shape (rows, effects), into some with a mean square of 1."""
    lengths = np.sqrt(np.square(columns).mean(axis=0))
    lengths[lengths == 0] = 1.0
    scaled = columns / lengths
    if not (may_mix and scaled.size) or np.linalg.matrix_rank(scaled) < len(lengths):
        return np.diag(1 / lengths)
    upper = np.linalg.qr(scaled / np.sqrt(len(scaled)), mode="r")
    standardiser: Floats = np.linalg.inv(upper) / lengths[:, None]
    return standardiser


def component_design(model: Any, matrices: list[Any]) -> Any:
    """From a matrix for each group to one for all rows, as wide as the widest."""
    parts = [sparse.coo_array(matrix) for matrix in matrices]
    members = [np.asarray(model.row_indices[label]) for label in model.group_labels]
    rows = np.concatenate([own[part.row] for own, part in zip(members, parts, strict=True)])
    columns = np.concatenate([part.col for part in parts])
    values = np.concatenate([part.data for part in parts]).astype(float)
    shape = len(model.endog), max(part.shape[1] for part in parts)
    return sparse.csr_array((values, (rows, columns)), shape)


def _row_length(matrix: Any) -> float:
    return float(np.sqrt(np.square(matrix.data).sum() / matrix.shape[0])) or 1.0


class GroupedEffects:
    """The effects' design on some rows, with columns of its own for each group."""

    def __init__(self, design: Any, groups: Ints) -> None:
        self.count = int(groups.max()) + 1
        self._width = design.shape[1]
        entries = design.tocoo()
        columns = groups[entries.row] * self._width + entries.col
        shape = len(groups), self.count * self._width
        self._design = sparse.csr_array((entries.data, (entries.row, columns)), shape)

    @cached_property
    def gram(self) -> Floats:
        """Each group's cross-products, shape (groups, effects, effects)."""
        products = (self._design.T @ self._design).tocoo()
        gram = np.zeros((self.count * self._width, self._width))
        gram[products.row, products.col % self._width] = products.data
        return gram.reshape(self.count, self._width, self._width)

    def sums(self, table: Floats) -> Floats:
        """The cross-products with `table`, from shape (any, rows) to (groups, effects, any)."""
        sums: Floats = self._design.T @ table.T
        return sums.reshape(self.count, self._width, len(table))

    def predicted(self, effects: Floats) -> Floats:
        """From shape (groups, effects, any) to (any, rows)."""
        predicted: Floats = self._design @ effects.reshape(self.count * self._width, -1)
        return predicted.T


@dataclass(frozen=True)
class MixedWhitener:
    """Multiplies by the inverse root of I + Z @ root @ root.T @ Z.T, without forming it."""

    grouped: GroupedEffects
    root: Floats

    @cached_property
    def _spectrum(self) -> tuple[Floats, Floats]:
        variances, directions = np.linalg.eigh(self.root.T @ self.grouped.gram @ self.root)
        return np.sqrt(1 + np.maximum(variances, 0.0)), self.root @ directions

    @property
    def log_determinant(self) -> float:
        return float(2 * np.log(self._spectrum[0]).sum())

    def __call__(self, table: Floats) -> Floats:
        deviations, directions = self._spectrum
        along = directions.transpose(0, 2, 1) @ self.grouped.sums(table)
        along /= (deviations * (deviations + 1))[..., None]
        return table - self.grouped.predicted(directions @ along)
