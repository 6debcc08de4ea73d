"""The functions that users write inside formulas, and the decorator that makes a cluster term.

`kcluster` and `hcluster` are signatures and help alone. `cluster_term` gives each its methods, and
the engines' adapters do the learning and the labelling.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np
import patsy

from clusterformula.arrays import Floats
from clusterformula.clustering.given import GivenBreaks, GivenCenters, ReusedPartition
from clusterformula.clustering.hierarchical import Hierarchical
from clusterformula.clustering.kmeans import KMeans, MinSizeKMeans
from clusterformula.clustering.method import Method
from clusterformula.clustering.partition import Partition
from clusterformula.columns import read_columns
from clusterformula.formula.callers import running, stateless_call_error
from clusterformula.formula.keywords import PACKAGE_NAMES, TERMS, TermKeywords
from clusterformula.formula.patsy_adapter import FastC, PatsyTerm

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _UnlessListingVariables:
    """True, except while formulaic lists a formula's variables.

    It would evaluate a stateful transform's arguments there without their context, which fails
    for Q("a b").
    """

    def __bool__(self) -> bool:
        return running("formulaic.utils.variables", "get_expression_variables") is None


def cluster_term(*methods: type[Method]) -> Callable[[_Function], _Function]:
    """Make a term for both engines out of a function, which gives its name, keywords and help.

    The function's body is never run. The first of `methods` is the usual one, and each of the
    others takes over when its `selected_by` keyword is given.
    """

    def decorate(declaration: _Function) -> _Function:
        name = declaration.__name__
        keywords = tuple(inspect.getfullargspec(declaration).kwonlyargs)
        TERMS[name] = TermKeywords(name, keywords, methods)

        @wraps(declaration)
        def term(*columns: Any, **options: Any) -> Any:
            # patsy never calls this, and formulaic passes its state. Any other call would forget.
            if "_state" not in options:
                raise stateless_call_error(name)
            from clusterformula.formula.formulaic_adapter import evaluate_term

            return evaluate_term(name, *columns, **options)

        vars(term).update(
            cluster_term=name,
            __patsy_stateful_transform__=partial(PatsyTerm, name),
            __is_stateful_transform__=_UnlessListingVariables(),
        )
        PACKAGE_NAMES[name] = term
        return cast(_Function, term)

    return decorate


@cluster_term(KMeans, MinSizeKMeans, GivenBreaks, GivenCenters, ReusedPartition)
def kcluster(
    *columns: Any,
    k: int | str | None = None,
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
) -> Any:
    """k-means membership as a categorical term in a formula.

    The scaling and centres are learned from the training predictors, never from the response,
    and reapplied at prediction. Levels run from 0 to k - 1 by ascending centre; 0 is the reference.

    Parameters
    ----------
    *columns : array_like
        Numbers, booleans, datetimes, timedeltas or categories: text, a category dtype or ``C(x)``.
        One column of numbers or ranks is clustered exactly.
    k : int or "auto", default 3
        The number of clusters, at most 500. "auto" counts the well-separated groups, and
        gives 3 where there are none.
    names : list of str, optional
        What tables and figures call the clusters, by ascending centre, or in the order of
        `centers`. Their count is k. The levels stay 0 to k - 1.
    scale : bool or list, default True
        Divide each of several columns by its training standard deviation. A list, or a dict by
        name, gives what each column is divided by instead.
    geo : bool, default False
        The first two columns are latitude and longitude in degrees. They are clustered on the
        sphere, and together count like one column. Alone, their distances are in km.
    period : float or list, optional
        Where a circular column wraps round, such as 24 for hours. One value is for every column;
        a list has one for each, with None for an ordinary column.
    weights : array_like, optional
        Frequency weights for the clustering. They are not needed at prediction.
    unit : array_like, optional
        Each row's state, firm or patient. The means of the units' complete rows are clustered,
        each unit counting once: sizes count units, and `weights` only weigh rows within one.
        A known unit keeps its cluster, even in rows with missing values; a new one is placed by
        the plain mean of its rows. Errors, tests, folds and bootstraps treat units as groups.
    min_size : float, optional
        The least rows, or weight, in a cluster; below 1, a share. Equal rows stay together.
        In folds it shrinks with the training rows. Not on Dask.
    breaks : array_like, optional
        Fixed, ascending cut points on one column of numbers or times. A value on one goes low.
    centers : array_like, optional
        Fixed centres in the columns' units, one row per cluster.
    partition : Partition, optional
        Clusters learned earlier, reused as they are.
    effort : {"standard", "thorough"}, default "standard"
        How long to search when there are several columns.
    seed : int, default 0
        Seeds that search. NumPy's global random state plays no part.

    Examples
    --------
    >>> data = pd.DataFrame({"x": [0, 1, 9, 10], "y": [2, 4, 5, 8]})
    >>> smf.ols("y ~ C(kcluster(x, k=2))", data).fit().params.round(1).tolist()
    [3.0, 3.5]
    """


@cluster_term(Hierarchical, ReusedPartition)
def hcluster(
    *columns: Any,
    k: int | str | None = None,
    names: Sequence[str] | None = None,
    height: float | None = None,
    linkage: str = "ward",
    scale: bool | Sequence[float] = True,
    geo: bool = False,
    period: float | Sequence[float | None] | None = None,
    weights: Any = None,
    unit: Any = None,
    partition: Partition | None = None,
) -> Any:
    """A cut of the dendrogram as a categorical term in a formula.

    Training rows keep their branch, and a new row joins the cluster of its nearest training row.
    With several columns, the fit therefore stores the distinct training values of those columns.

    Parameters
    ----------
    *columns : array_like
        Numbers, booleans, datetimes, timedeltas or categories: text, a category dtype or ``C(x)``.
    k : int or "auto", default 3
        The number of clusters, at most 500.
    height : float, optional
        Cut at this height instead: merges at or below it are made.
    linkage : {"ward", "complete", "average", "single"}, default "ward"
        Ward's is R's ``ward.D2``.
    names, scale, geo, period, weights, unit, partition
        As for `kcluster`.

    Examples
    --------
    >>> data = pd.DataFrame({"x": [0, 2, 4, 7], "y": [1, 2, 3, 9]})
    >>> smf.ols("y ~ hcluster(x, k=2, linkage='single')", data).fit().params.round(1).tolist()
    [2.0, 7.0]
    """


def C(data: Any, *args: Any, **kwargs: Any) -> Any:
    """A drop-in for the engine's ``C``: the same names and numbers, without patsy's loop over rows.

    Import it by name to speed up ordinary categorical covariates in large tables.
    Cluster terms are equally fast with either ``C``.

    Examples
    --------
    >>> from clusterformula import C
    >>> data = pd.DataFrame({"g": list("abab"), "y": [1, 3, 1, 5]})
    >>> list(smf.ols("y ~ C(g)", data).fit().params.index)
    ['Intercept', 'C(g)[T.b]']
    """
    if running("formulaic", "stateful_eval") is None:
        return patsy.builtins.C(data, *args, **kwargs)
    from formulaic.transforms import C as formulaic_C

    return formulaic_C(data, *args, **kwargs)


vars(C).update(__patsy_stateful_transform__=FastC, is_packaged_c=True)


def as_number(*arguments: Any) -> Floats:
    """Clustering columns as a straight line needs them: floats, with times in days.

    `compare` writes it in the ``linear`` formula. Import it by name to reuse that formula.
    """
    columns = read_columns(arguments, [None] * len(arguments))
    numbers: list[Floats] = []
    for kind, values in zip(columns.kinds, columns.values, strict=True):
        numbers += kind.as_numbers([values])
    if len(numbers) == 1:
        return numbers[0]
    return np.column_stack(numbers)


PACKAGE_NAMES["as_number"] = as_number
