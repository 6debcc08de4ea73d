"""The entry points that take either an in-memory table or a Dask one.

Each reads its arguments and picks where the rows are. The statistics are in the layers below.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

from clusterformula.clustering.method import Method
from clusterformula.clustering.partition import Partition
from clusterformula.clustering.units import dask_units_error
from clusterformula.columns import read_table
from clusterformula.columns.table import is_dask
from clusterformula.comparison.folds import DEFAULT_FOLDS
from clusterformula.comparison.formulas import checked_also
from clusterformula.comparison.given_fits import GivenFits, local_fit, refuse_data
from clusterformula.comparison.memory_source import MemorySource
from clusterformula.comparison.pipeline import compare_specifications
from clusterformula.comparison.result import Comparison
from clusterformula.comparison.source import Request
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.callers import caller_names
from clusterformula.formula.keywords import TERMS
from clusterformula.formula.transforms import hcluster, kcluster
from clusterformula.models.fitted import Fitted
from clusterformula.progress import counted_passes

_Parameters = ParamSpec("_Parameters")


def _checked_like(
    term: Callable[..., Any],
) -> Callable[[Callable[_Parameters, Partition]], Callable[_Parameters, Partition]]:
    """Refuse unknown and conflicting keywords as `term` does.

    Inside the function, a keyword that was left out looks like one given at its default.
    """
    keywords = TERMS[term.__name__]

    def decorate(function: Callable[_Parameters, Partition]) -> Callable[_Parameters, Partition]:
        positional = inspect.getfullargspec(function).args
        own = inspect.signature(function).parameters.keys() - keywords.names

        @wraps(function)
        def checked(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Partition:
            given = {**dict(zip(positional, args, strict=False)), **kwargs}
            keywords.check({name: given[name] for name in given if name not in own})
            return function(*args, **kwargs)

        return checked

    return decorate


@_checked_like(kcluster)
def kmeans(
    data: Any,
    k: int | str | None = None,
    *,
    names: Sequence[str] | None = None,
    scale: bool | Sequence[float] = True,
    geo: bool = False,
    period: float | Sequence[float | None] | None = None,
    weights: Any = None,
    unit: Any = None,
    min_size: float | None = None,
    breaks: Any = None,
    centers: Any = None,
    partition: Partition | None = None,
    effort: str = "standard",
    seed: int = 0,
    progress: bool = True,
) -> Partition:
    """Cluster all the columns of a table by k-means, without a formula.

    Parameters
    ----------
    data : DataFrame, Series, array_like or Dask DataFrame
        The columns to cluster: numbers, times or categories. Incomplete rows are left out.
    k : int or "auto", default 3
        The number of clusters.
    weights : str or array_like, optional
        Frequency weights. They may name a column of `data`, which is then not clustered.
    unit : str or array_like, optional
        As for `kcluster`. It may name a column, which is then not clustered, or an index level.
    names, scale, geo, period, min_size, breaks, centers, partition, effort, seed
        As for `kcluster`.
    progress : bool, default True
        On Dask, show a bar for each pass if the work takes more than two seconds.

    Examples
    --------
    >>> cf.kmeans(pd.DataFrame({"x": [0, 1, 9, 10]}), k=2).centers["x"].tolist()
    [0.5, 9.5]
    """
    options = {
        "k": k,
        "names": names,
        "scale": scale,
        "geo": geo,
        "period": period,
        "min_size": min_size,
        "breaks": breaks,
        "centers": centers,
        "partition": partition,
        "effort": effort,
        "seed": seed,
    }
    method = TERMS["kcluster"].method(options)
    if is_dask(data):
        from clusterformula.dask.regression import partition_of_frame

        if unit is not None:
            raise dask_units_error()
        with counted_passes(progress):
            return partition_of_frame(data, method, weights)
    return _learn(data, method, weights, unit)


@_checked_like(hcluster)
def hierarchical(
    data: Any,
    k: int | str | None = None,
    *,
    names: Sequence[str] | None = None,
    height: float | None = None,
    linkage: str = "ward",
    scale: bool | Sequence[float] = True,
    geo: bool = False,
    period: float | Sequence[float | None] | None = None,
    weights: Any = None,
    unit: Any = None,
    partition: Partition | None = None,
) -> Partition:
    """Cut the dendrogram of all the columns of a table, without a formula.

    Parameters
    ----------
    data : DataFrame, Series or array_like
        The columns to cluster: numbers, times or categories. Incomplete rows are left out.
    k : int or "auto", default 3
        The number of clusters.
    weights, unit : str or array_like, optional
        As for `kmeans`.
    names, height, linkage, scale, geo, period, partition
        As for `hcluster`.

    Examples
    --------
    >>> data = pd.DataFrame({"x": [0, 2, 4, 7]})
    >>> cf.hierarchical(data, height=2, linkage="single").sizes.tolist()
    [3, 1]
    """
    if is_dask(data):
        raise ClusterFormulaError(
            "Hierarchical clustering needs its rows in memory. Use cf.kmeans, or compute a sample."
        )
    options = {
        "k": k,
        "names": names,
        "height": height,
        "linkage": linkage,
        "scale": scale,
        "geo": geo,
        "period": period,
        "partition": partition,
    }
    return _learn(data, TERMS["hcluster"].method(options), weights, unit)


def compare(
    model: Any,
    data: Any = None,
    *,
    also: Mapping[str, str] | None = None,
    cv: Any = DEFAULT_FOLDS,
    repeats: int | None = None,
    groups: Any = None,
    test: Any = None,
    test_columns: Mapping[str, Any] | None = None,
    cov_type: str | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Comparison:
    """Ask whether clusters add anything over the straight line.

    Fits ``linear`` (cluster terms out, their columns in), ``cluster`` (as given) and ``combined``
    (both) to the same rows, tests the nested pairs, and scores each on held-out rows with the
    scaling and clusters learned inside each fold.

    Parameters
    ----------
    model : results, str or dict
        A fitted model, whose class, family, weights, offset and covariance carry over; a fit from
        `clusterformula.dask`; or a formula, for OLS. A dict of fits by name, with or without
        cluster terms, is compared as it is, and each is measured from the first.
    data : DataFrame, optional
        Only with a formula.
    also : dict, optional
        Further formulas by name, such as ``{"spline": "y ~ bs(x, df=5)"}``.
    cv : int, splitter, list or None, default 10
        A number of folds, a scikit-learn splitter, (train, test) pairs of row positions, or None.
        A HAC fit's folds are stretches of adjacent rows, and are not repeated.
        On Dask, one row or group in `cv` is held out once.
    repeats : int, default 1
        How many times to deal the folds.
    groups : str or array_like, optional
        Rows with the same label are dependent: they are held out and tested together. A fit with
        clustered errors supplies its own, and so does a term with ``unit=``. On Dask, `groups`
        and `test_columns` take only names of columns.
    test : DataFrame, optional
        Rows to score with the fitted models. They then decide the verdict.
    test_columns : dict, optional
        Where the test rows have the model's "weights", "exposure", "offset", "status", "strata",
        "entry" or "groups": for each, a column's name or the values. By default, each is the
        column that matches it in training.
    cov_type : {"fit", "nonrobust", "HC0", "HC1", "HC2", "HC3"}, optional
        By default the tests are robust score tests: by wild cluster bootstrap where groups are
        known, and on filtered rows for a HAC fit. "nonrobust" gives the classical F or the
        likelihood ratio, and the others a Wald test. "fit" is the fit's own covariance.
    seed : int, default 0
        Seeds the folds and the bootstrap.
    progress : bool, default True
        Show a bar if the work takes more than two seconds.

    Examples
    --------
    >>> data = pd.DataFrame({"x": [0, 0, 1, 1, 2, 2, 3, 3], "y": [0, 0, 0, 0, 4, 4, 4, 4]})
    >>> cf.compare("y ~ C(kcluster(x, k=2))", data).table["sse"].round(1).to_dict()
    {'linear': 6.4, 'cluster': 0.0, 'combined': 0.0}
    """
    also = checked_also(also)
    names = caller_names()
    request = Request(
        cv=cv,
        repeats=repeats,
        groups=groups,
        test=test,
        test_columns=test_columns,
        cov_type=cov_type,
        seed=seed,
        progress=progress,
    )
    if isinstance(model, Fitted) or is_dask(data):
        from clusterformula.dask.source import DaskSource, refuse_unsupported

        refuse_unsupported(request)
        with counted_passes(progress):
            return compare_specifications(DaskSource(model, data, also, names, request), request)
    if isinstance(model, Mapping):
        refuse_data(data)
        source = MemorySource(GivenFits.of_several(model, also, names), names)
    else:
        source = MemorySource(GivenFits.of_one(local_fit(model, data, names), also, names), names)
    return compare_specifications(source, request)


def _learn(data: Any, method: Method, weights: Any, unit: Any) -> Partition:
    columns, weights = read_table(data, weights, unit)
    return method.learner(columns, weights).partition()
