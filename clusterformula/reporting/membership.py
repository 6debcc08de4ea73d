"""Which clusters a fit uses, and where rows fall among them."""

from functools import partial
from typing import Any

import pandas as pd

from clusterformula.clustering.partition import Partition
from clusterformula.clustering.tables import name_dtype
from clusterformula.clustering.units import dask_units_error
from clusterformula.columns import as_frame
from clusterformula.columns.table import is_dask_frame
from clusterformula.errors import own_errors
from clusterformula.formula.design import Design
from clusterformula.formula.portable import PortableDesign
from clusterformula.models.fitted import portable_design, read_design
from clusterformula.models.terms import TermChoice, choose_term


def partition(fit: Any, *, term: TermChoice = None) -> Partition:
    """The `Partition` that a fit uses.

    Parameters
    ----------
    fit : results
        A model fitted from a formula with a cluster term.
    term : int or str, optional
        With several cluster terms, picks one by position, by its text or by one of its columns.
    """
    return choose_term(read_design(fit), term).partition


def assign(fit: Any, data: Any, *, term: TermChoice = None) -> Any:
    """Place rows in a fit's clusters.

    Parameters
    ----------
    fit : results or Partition
        A model fitted from a formula with a cluster term, or a partition.
    data : DataFrame
        Needs only the columns that the term uses. A Dask frame gives a lazy Dask frame.
    term : int or str, optional
        As in `partition`.

    Returns
    -------
    DataFrame
        On the index of `data`: ``cluster``, missing for an incomplete row; ``distance`` from its
        centre in the space clustered; and ``outside``, true for a row beyond the training range of
        a column, or farther out than any training row of its cluster. With ``unit=``, those two
        describe the mean of the unit's rows in `data`. With ``names=``, ``name`` follows.
        ``cluster`` is a nullable integer, which patsy cannot read: for a formula, convert it with
        ``.astype("category")``.

    Examples
    --------
    >>> data = pd.DataFrame({"x": [0, 1, 9, 10], "y": [2, 4, 5, 8]})
    >>> fit = smf.ols("y ~ C(kcluster(x, k=2))", data).fit()
    >>> cf.assign(fit, pd.DataFrame({"x": [1, 40]}))
       cluster  distance  outside
    0        0       0.5    False
    1        1      30.5     True
    """
    if is_dask_frame(data):
        return _assign_lazily(fit, data, term)
    if isinstance(fit, Partition):
        return fit.locate(fit.read(data))
    return _locate(read_design(fit), term, data)


def _locate(design: Design, term: TermChoice, data: Any) -> pd.DataFrame:
    frame = pd.DataFrame(as_frame(data), copy=False)
    chosen = choose_term(design, term)
    chosen.require_applicable(frame)
    with own_errors():
        return chosen.partition.locate(design.columns_of(chosen, frame)).set_axis(frame.index)


def _assign_lazily(fit: Any, frame: Any, term: TermChoice) -> Any:
    if isinstance(fit, Partition):
        return fit.select(frame).map_partitions(partial(assign, fit), meta=_dtypes(fit))
    # What is wrong with the whole frame is refused now, and not by a worker.
    chosen = choose_term(read_design(fit), term)
    if chosen.may_have_units:
        raise dask_units_error()
    chosen.require_applicable(frame._meta)
    portable = portable_design(fit)
    return frame.map_partitions(
        partial(_locate_chunk, portable, term), meta=_dtypes(chosen.partition)
    )


def _dtypes(part: Partition) -> pd.DataFrame:
    dtypes: dict[str, Any] = {"cluster": "Int64", "distance": float, "outside": bool}
    if part.names is not None:
        dtypes["name"] = name_dtype(part.names)
    return pd.DataFrame(columns=list(dtypes)).astype(dtypes)


def _locate_chunk(portable: PortableDesign, term: TermChoice, chunk: pd.DataFrame) -> pd.DataFrame:
    return _locate(portable.design, term, chunk)
