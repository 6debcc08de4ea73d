"""Recognising training rows in a design, which cannot predict without what it holds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats
from clusterformula.clustering.partition import Partition
from clusterformula.errors import ClusterFormulaError
from clusterformula.storage.contents import COLLECTIONS, contents, shape_of

# A cubic spline has up to this many more knots than coefficients.
_SPARE_KNOTS = 5
_AFTERWARDS = (
    "No rows were written. To keep them, save without remove_data. cf.save leaves the fit and any "
    "earlier file as they were, and statsmodels' own save does not."
)


@dataclass(frozen=True, eq=False)
class RemovedRows:
    """The rows of a fit that has been through remove_data."""

    frame: pd.DataFrame
    """statsmodels keeps it in memory. It is empty in a fit that was loaded."""
    counts: frozenset[int]
    """How many rows there were, with and without the incomplete ones."""
    coefficient_count: int

    def refuse_in_variable(self, name: str, value: object) -> None:
        for part in contents(value, skip=lambda part: isinstance(part, Partition)):
            if self._are_in(part):
                raise ClusterFormulaError(
                    f"The formula takes training rows from the variable {name!r}, so remove_data "
                    "cannot remove them. Put them in the data frame and name the columns in the "
                    f"formula, or compute what it needs from them beforehand. {_AFTERWARDS}"
                )

    def refuse_in_state(self, part: object) -> None:
        """`part` is one of the objects that the design is written as."""
        if isinstance(part, Partition) and part.membership is not None:
            raise ClusterFormulaError(
                f"With unit=, the clusters of {', '.join(part.columns)} hold the labels of "
                f"{len(part.membership.labels):,} training units, so remove_data cannot remove "
                "them. To share a fit that places every unit by its rows, keep unit= and fit with "
                f"partition=cf.partition(fit).without_units(). {_AFTERWARDS}"
            )
        if isinstance(part, Partition) and part.rule.stored_row_count:
            remedy = "Use kcluster, or hcluster on one column, which store no rows."
            if part.tree is None:
                remedy = "No other rule could meet min_size here: lower it, or lower k."
            raise ClusterFormulaError(
                f"The clusters of {', '.join(part.columns)} assign new rows by their "
                f"{part.rule.stored_row_count} distinct training rows, so remove_data cannot "
                f"remove them. {remedy} {_AFTERWARDS}"
            )
        length = _length(part)
        if length <= self.coefficient_count + _SPARE_KNOTS or isinstance(part, dict | bytes):
            return
        if length in self.counts or self._has_training_values(part):
            raise ClusterFormulaError(
                f"A stateful transform in the formula keeps {length} values of the training rows, "
                "so remove_data cannot remove them. Compute that column in the data frame, and "
                f"name it in the formula. {_AFTERWARDS}"
            )

    def _are_in(self, part: object) -> bool:
        if self._has_all_columns(part):
            return True
        length = _length(part)
        if isinstance(part, (dict, *COLLECTIONS)) and length <= self.coefficient_count:
            # Most likely levels, or the attributes of an object.
            return length in self.counts and len(_fractions(part)) >= length
        if length in self.counts:
            return True
        # subset= fits fewer rows than the variable has. A long dict is more likely a lookup table.
        if self.counts and length > min(self.counts) and not isinstance(part, dict | bytes):
            return True
        return self._has_training_values(part)

    def _has_all_columns(self, part: object) -> bool:
        if not isinstance(part, pd.DataFrame) or part.empty or self.frame.columns.empty:
            return False
        return bool(self.frame.columns.isin(part.columns).all())

    def _has_training_values(self, part: object) -> bool:
        """Whether it shares more values with the frame than knots at quantiles would."""
        values = _fractions(part)
        if len(values) <= self.coefficient_count:
            return False
        is_shared = np.zeros(len(values), dtype=bool)
        for column in _float_columns(self.frame):
            is_shared |= pd.Index(values).isin(column)
        return int(is_shared.sum()) > self.coefficient_count


def _length(part: Any) -> int:
    if isinstance(part, (dict, *COLLECTIONS)):
        return len(part)
    if isinstance(part, str | type):
        return 0
    return max(shape_of(part) or (0,))


def _fractions(part: Any) -> Floats:
    """The distinct values that are not whole numbers. Whole ones would match by chance."""
    if isinstance(part, dict):
        part = [*part, *part.values()]
    if isinstance(part, COLLECTIONS):
        part = np.array([item for item in part if isinstance(item, float)])
    if isinstance(part, pd.DataFrame):
        part = np.array(_float_columns(part))
    if isinstance(part, pd.Series | pd.Index):
        part = part.to_numpy()
    if not isinstance(part, np.ndarray) or part.dtype.kind != "f":
        return np.empty(0)
    values = np.asarray(part, dtype=float).ravel()
    values = values[np.isfinite(values)]
    return np.unique(values[values != np.round(values)])


def _float_columns(frame: pd.DataFrame) -> list[Floats]:
    columns = [column for _, column in frame.items() if column.dtype.kind == "f"]
    return [column.to_numpy(float, na_value=np.nan) for column in columns]
