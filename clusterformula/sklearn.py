"""Cluster terms as a scikit-learn transformer."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from clusterformula.api import hierarchical, kmeans
from clusterformula.arrays import Floats, Ints
from clusterformula.clustering.partition import Partition
from clusterformula.clustering.training import TooFewRowsError
from clusterformula.columns import read_table
from clusterformula.errors import ClusterFormulaError, import_extra

import_extra("sklearn", "sklearn")

from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402

__all__ = ["ClusterEncoder"]

_METHODS: dict[str, Callable[..., Partition]] = {"kmeans": kmeans, "hierarchical": hierarchical}


class ClusterEncoder(TransformerMixin, BaseEstimator):
    """Cluster all the columns together, and give an indicator for each cluster but the first.

    These are the columns that ``C(kcluster(...))`` adds to a model with an intercept. A row with
    a missing value has no cluster, and is NaN in all of them.

    Parameters
    ----------
    k : int or "auto", default 3
        The number of clusters.
    method : {"kmeans", "hierarchical"}, default "kmeans"
        Whether to cluster as `kcluster` or as `hcluster` does.
    unit : str, optional
        The column, or index level, that says which unit each row belongs to. It is not clustered.
    names, scale, geo, period, partition
        As for `kcluster`.
    min_size, breaks, centers, effort, seed
        As for `kcluster`, and only for k-means.
    height, linkage
        As for `hcluster`, and only for that method.

    Attributes
    ----------
    partition_ : Partition
        The clusters.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray
        Their names, if all are strings.

    Examples
    --------
    >>> ages = pd.DataFrame({"age": [20, 22, 40, 44, 70]})
    >>> encoder = ClusterEncoder(k=3).set_output(transform="pandas").fit(ages)
    >>> encoder.transform(pd.DataFrame({"age": [25, 45, None]}))
       cluster_1  cluster_2
    0        0.0        0.0
    1        1.0        0.0
    2        NaN        NaN
    """

    def __init__(
        self,
        k: int | str | None = None,
        *,
        method: str = "kmeans",
        names: Sequence[str] | None = None,
        scale: bool | Sequence[float] = True,
        geo: bool = False,
        period: float | Sequence[float | None] | None = None,
        unit: str | None = None,
        partition: Partition | None = None,
        min_size: float | None = None,
        breaks: Any = None,
        centers: Any = None,
        effort: str = "standard",
        seed: int = 0,
        height: float | None = None,
        linkage: str = "ward",
    ) -> None:
        self.k = k
        self.method = method
        self.names = names
        self.scale = scale
        self.geo = geo
        self.period = period
        self.unit = unit
        self.partition = partition
        self.min_size = min_size
        self.breaks = breaks
        self.centers = centers
        self.effort = effort
        self.seed = seed
        self.height = height
        self.linkage = linkage

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> "ClusterEncoder":
        """Learn the clusters from the complete rows.

        Parameters
        ----------
        X : DataFrame or array_like
            The columns to cluster: numbers, times or categories.
        y : ignored
            Clusters are never learned from the response.
        sample_weight : array_like, optional
            Frequency weights, by position.
        """
        if self.method not in list(_METHODS):
            raise ClusterFormulaError(
                f'method must be "kmeans" or "hierarchical", not {self.method!r}.'
            )
        if not isinstance(self.unit, str | None):
            raise ClusterFormulaError(
                "unit= must name a column of X, so that new rows and folds bring their own units."
            )
        table = self._read(X, reset=True)
        keywords = self._given_keywords()
        if sample_weight is not None:
            sample_weight = _read_weights(sample_weight, len(table))
            if self.partition is None:
                keywords["weights"] = sample_weight
        try:
            partition = _METHODS[self.method](table, **keywords)
        except TooFewRowsError as error:
            raise ClusterFormulaError(f"X has n_samples={len(table)}. {error}") from None
        if keywords.keys() & {"partition", "breaks", "centers"}:
            _require_rows(partition, self._label(partition, table), sample_weight)
        self.partition_ = partition
        return self

    def transform(self, X: Any) -> Floats:
        """The k - 1 indicators of each row. All are 0 in cluster 0, and NaN without a cluster."""
        check_is_fitted(self, "partition_")
        labels = self._label(self.partition_, self._read(X, reset=False))
        k = self.partition_.k
        # The label -1 takes the last row.
        coding = np.vstack([np.eye(k), np.full(k, np.nan)])
        return coding[:, 1:].take(labels, axis=0)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The indicators' names: ``cluster_1``, ``cluster_2`` and so on, or by `names`."""
        check_is_fitted(self, "partition_")
        # scikit-learn's check of `input_features` is public only through this method.
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        suffixes = self.partition_.names or self.partition_.levels
        return np.array([f"cluster_{suffix}" for suffix in suffixes[1:]], dtype=object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _given_keywords(self) -> dict[str, Any]:
        """Those not at their defaults, so that one which the method cannot honour is refused."""
        keywords = {}
        for name, parameter in inspect.signature(ClusterEncoder).parameters.items():
            value = getattr(self, name)
            is_default = type(value) is type(parameter.default) and value == parameter.default
            if name != "method" and not is_default:
                keywords[name] = value
        return keywords

    def _read(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """`X` under its own names, or else those in `fit`. A frame keeps its columns' types."""
        if hasattr(X, "to_pandas"):
            X = X.to_pandas()
        if not isinstance(X, pd.DataFrame):
            # NumPy would turn the numbers of a mixed list into text.
            dtype = object if isinstance(X, list | tuple) else None
            X = check_array(X, dtype=dtype, ensure_all_finite=False, estimator=self)
            _require_scalars(X)
        validate_data(self, X, reset=reset, skip_check_array=True)
        table = pd.DataFrame(X, copy=False)
        if reset:
            self._labels = table.columns
            return table
        # An encoder that 0.2.0 saved has only the names that scikit-learn keeps: those of text.
        labels = getattr(self, "_labels", getattr(self, "feature_names_in_", table.columns))
        if isinstance(X, pd.DataFrame) and set(table.columns) == set(labels):
            return table.reindex(columns=labels)
        is_unnamed = table.columns.equals(pd.RangeIndex(table.shape[1]))
        return table.set_axis(labels, axis=1) if is_unnamed else table

    def _label(self, partition: Partition, table: pd.DataFrame) -> Ints:
        """Columns that have names are matched by them, and any others by position."""
        columns = read_table(table, None, self.unit)[0]
        partition.require_names(columns)
        return partition.label(columns).astype(np.intp)


class _CellTypeError(ClusterFormulaError, TypeError):
    """scikit-learn's estimators raise a TypeError for a cell that holds no single value."""


def _require_scalars(array: Any) -> None:
    if array.dtype != object:
        return
    for value in array.flat:
        if not pd.api.types.is_scalar(value):
            raise _CellTypeError(
                "Each value of the argument must be a string, a number or a time, but X holds "
                f"{value!r:.60}. Give each quantity a column of its own."
            )


def _read_weights(sample_weight: Any, row_count: int) -> Floats:
    weights: Floats = check_array(
        sample_weight, ensure_2d=False, ensure_non_negative=True, input_name="sample_weight"
    )
    if weights.shape != (row_count,):
        raise ClusterFormulaError(f"sample_weight needs one number for each of {row_count} rows.")
    if not weights.any():
        raise ClusterFormulaError("sample_weight is zero for every row.")
    return weights


def _require_rows(partition: Partition, labels: Ints, weights: Floats | None) -> None:
    """Given clusters may have no rows here, and the next step would give them another's mean."""
    if weights is not None:
        labels = labels[weights > 0]
    empty = np.setdiff1d(np.arange(partition.k), labels)
    if len(empty):
        raise ClusterFormulaError(
            f"Cluster {empty[0]} ({partition.describe()[empty[0]]}) has no rows to fit. Use "
            "clusters that all have rows in this data, or learn them from it."
        )
