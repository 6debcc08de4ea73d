"""A GEE's working correlation: carrying it to other rows, and taking it out of them."""

import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from statsmodels.genmod import cov_struct

from clusterformula.arrays import Floats, Ints
from clusterformula.models.covariance import group_codes
from clusterformula.models.estimators.base import Whitener


def grouping_options(model: Any, rows: Ints) -> dict[str, Any]:
    """The keywords that give a GEE on some of `model`'s rows the same dependence."""
    # A structure holds its model and its estimates, and every fit overwrites them.
    its_model = getattr(model.cov_struct, "model", None)
    structure = copy.deepcopy(model.cov_struct, {id(its_model): None})
    structure.cov_adjust = []
    if isinstance(structure, cov_struct.Autoregressive):
        # It would keep the distances between the first model's rows.
        structure.designx = None
    options = {
        "groups": np.asarray(model.groups)[rows],
        "time": _in_row_order(model, np.concatenate(model.time_li))[rows],
        "cov_struct": structure,
        "update_dep": model.update_dep,
    }
    if model.dep_data is not None:
        options["dep_data"] = np.asarray(model.dep_data)[rows]
    return options


def _in_row_order(model: Any, by_group: Any) -> Any:
    """Without time=, even the model's own times are listed group by group."""
    order = np.concatenate([model.group_indices[label] for label in model.group_labels])
    return by_group[np.argsort(order)]


def fitted_whitener(model: Any) -> Whitener:
    """Of a fitted GEE. Where its estimate is not positive definite, of one that is."""
    structure = model.cov_struct
    groups = group_codes(model.groups)
    if type(structure) is cov_struct.Exchangeable:
        return Exchangeable(groups).whitener(structure.dep_params) or np.asarray
    if type(structure) is cov_struct.Autoregressive:
        return Autoregressive(groups).whitener(structure.dep_params) or np.asarray
    return _MatrixWhitener(model)


@dataclass(frozen=True)
class _MatrixWhitener:
    """For any structure, from the matrix that it gives each group. Folds never need them."""

    model: Any

    @cached_property
    def _inverse_root(self) -> Any:
        model = self.model
        blocks = []
        for index, (means, _) in enumerate(model.cached_means):
            matrix, is_correlation = model.cov_struct.covariance_matrix(means, index)
            if not is_correlation:
                deviations = np.sqrt(model.family.variance(means))
                matrix = matrix / np.outer(deviations, deviations)
            variances, directions = np.linalg.eigh(matrix)
            variances[variances <= 0] = 1.0
            blocks.append(directions / np.sqrt(variances) @ directions.T)
        back = _in_row_order(model, np.arange(len(model.endog)))
        return sparse.block_diag(blocks, format="csr")[back][:, back]

    def __call__(self, table: Floats) -> Floats:
        return np.asarray(self._inverse_root @ table.T).T


@dataclass(frozen=True)
class Exchangeable:
    """statsmodels' moment estimate for rows without weights, for all groups at once."""

    groups: Ints

    def estimate(self, residuals: Floats, ddof: float) -> float:
        sizes = np.bincount(self.groups)
        pairs = sizes @ (sizes - 1) / 2
        squares = residuals @ residuals
        products = (np.square(np.bincount(self.groups, residuals)).sum() - squares) / 2
        return float(products / (pairs - ddof) / (squares / (len(residuals) - ddof)))

    def whitener(self, correlation: float) -> Whitener | None:
        """None unless the matrices are positive definite."""
        sizes = np.bincount(self.groups)
        of_means = 1 + (sizes - 1) * correlation
        if not (correlation < 1 and of_means.min() > 0):
            return None
        removed = (1 - np.sqrt((1 - correlation) / of_means)) / sizes

        def whitened(table: Floats) -> Floats:
            shifts = np.array([np.bincount(self.groups, row) for row in table]) * removed
            return np.asarray((table - shifts[:, self.groups]) / np.sqrt(1 - correlation))

        return whitened


class Autoregressive:
    """The same for ``Autoregressive(grid=True)``, which takes each group's rows in their order."""

    def __init__(self, groups: Ints) -> None:
        order = np.argsort(groups, kind="stable")
        follows = np.diff(groups[order]) == 0
        self._earlier = order[:-1][follows]
        self._later = order[1:][follows]
        self._sizes = np.bincount(groups)[groups]

    def estimate(self, residuals: Floats, ddof: float) -> float:
        earlier = self._earlier
        later = self._later
        lagged = residuals[earlier] * residuals[later] / (self._sizes[later] - 1)
        squares = np.square(residuals) / self._sizes
        return float(lagged.sum() / squares[self._sizes > 1].sum())

    def whitener(self, correlation: float) -> Whitener | None:
        if not abs(correlation) < 1:
            return None

        def whitened(table: Floats) -> Floats:
            innovations = table.copy()
            innovations[:, self._later] -= correlation * table[:, self._earlier]
            innovations[:, self._later] /= np.sqrt(1 - correlation**2)
            return innovations

        return whitened


def direct_structure(model: Any, groups: Ints) -> Exchangeable | Autoregressive | None:
    """`model`'s structure for these `groups`, unless only statsmodels can estimate it."""
    structure = model.cov_struct
    if not model.update_dep or model.weights is not None:
        return None
    if type(structure) is cov_struct.Exchangeable:
        return Exchangeable(groups)
    if type(structure) is cov_struct.Autoregressive and structure.grid:
        return Autoregressive(groups)
    return None
