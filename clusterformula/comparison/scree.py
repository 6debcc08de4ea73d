"""How tight and how separate the clusters are for each k, without the response."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.model import Results
from statsmodels.base.wrapper import ResultsWrapper

from clusterformula.arrays import Floats
from clusterformula.clustering.algorithms.distinct import WeightedRows
from clusterformula.clustering.algorithms.silhouette import MOST_ROWS, mean_silhouette
from clusterformula.clustering.method import Method
from clusterformula.clustering.naming import as_counts
from clusterformula.clustering.options import checked_counts
from clusterformula.clustering.partition import Partition
from clusterformula.clustering.space import Space
from clusterformula.clustering.training import TooFewRowsError, is_usable, training_rows
from clusterformula.clustering.units import UnitMeans
from clusterformula.columns import Columns, read_table
from clusterformula.columns.table import is_dask
from clusterformula.digits import formatted
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.keywords import TERMS
from clusterformula.models.base import read_model
from clusterformula.models.fitted import Fitted
from clusterformula.models.terms import TermChoice
from clusterformula.plots.errors import plot_scree
from clusterformula.storage.tagged import State, Storable
from clusterformula.tables import Heading, Printable, Report, Table

_KEYWORDS = ("scale", "geo", "period", "weights", "unit", "min_size", "effort", "seed")


@dataclass(frozen=True, repr=False, eq=False)
class Scree(Printable, Storable, tag="scree"):
    """The result of `scree`.

    Attributes
    ----------
    table : DataFrame
        By k: ``within_ss``, the sum of squares in the scaled columns; ``explained``, the share of
        the total that lies between clusters; ``silhouette``, the mean width, from -1 to 1; and
        ``smallest``, the size of the smallest cluster.
    notes : list of str
        Values of k that were left out, and whether the silhouette comes from a sample.
    """

    table: pd.DataFrame
    notes: list[str]

    def plot(self, ax: Any = None) -> Any:
        """Draw the sum of squares and the silhouette side by side, and return the first Axes."""
        return plot_scree(self.table, ax)

    def _report(self) -> Report:
        shown = formatted(self.table, digits=4)
        return [
            Heading("Clusters by k"),
            Table.of(shown.set_axis([f"k={k}" for k in shown.index])),
            *(f"Note: {note}" for note in self.notes),
        ]

    def to_state(self) -> State:
        """:meta private:"""
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: State) -> "Scree":
        """:meta private:"""
        return cls(**state)


def scree(
    data_or_fit: Any,
    k: Iterable[int] = range(1, 11),
    *,
    term: TermChoice = None,
    **keywords: Any,
) -> Scree:
    """The sum of squares and the silhouette for each k, to choose k without the response.

    Parameters
    ----------
    data_or_fit : DataFrame, Series, array_like or results
        Columns to cluster by k-means, or a fit, whose term gives the method, options and rows.
    k : iterable of int, default range(1, 11)
        The numbers of clusters. Those that the rows cannot fill are left out, with a note.
    term : int or str, optional
        As in `partition`.
    **keywords
        Only with a table: ``scale``, ``geo``, ``period``, ``weights``, ``unit``, ``min_size``,
        ``effort`` and ``seed``, as for `kmeans`.

    Examples
    --------
    >>> cf.scree(pd.DataFrame({"x": [0, 1, 9, 10]}), k=[1, 2]).table["within_ss"].tolist()
    [82.0, 1.0]
    """
    if isinstance(data_or_fit, str | Partition):
        raise ClusterFormulaError(
            "scree takes the columns themselves, as in cf.scree(data[['a', 'b']]), or a fit."
        )
    unknown = [keyword for keyword in keywords if keyword not in _KEYWORDS]
    if unknown:
        raise ClusterFormulaError(
            f"scree takes {', '.join(_KEYWORDS)}, but not {unknown[0]}=. For a hierarchy, pass "
            "a fit with an hcluster term."
        )
    counts = checked_counts(k)
    if isinstance(data_or_fit, Fitted) or is_dask(data_or_fit):
        raise ClusterFormulaError(
            "scree needs its rows in memory, so it does not work on Dask. Pass it a sample, such "
            "as frame[columns].sample(frac=0.01).compute()."
        )
    if isinstance(data_or_fit, Results | ResultsWrapper):
        if keywords:
            raise ClusterFormulaError(
                f"With a fit, {next(iter(keywords))}= comes from its cluster term. Write it "
                "there, or pass a table of the columns."
            )
        fitted = read_model(data_or_fit)
        chosen = fitted.term(term)
        method = chosen.method
        columns, row_values = fitted.rows.term_inputs(chosen)
        weights = row_values.get("weights")
    else:
        method = TERMS["kcluster"].method(keywords)
        columns, weights = read_table(data_or_fit, keywords.get("weights"), keywords.get("unit"))
    if method.is_fixed:
        raise ClusterFormulaError(
            "These clusters are given, so their number cannot vary. Pass scree the columns."
        )
    return _scree(method, columns, weights, counts)


def _scree(method: Method, columns: Columns, weights: Floats | None, counts: list[int]) -> Scree:
    learner = method.learner(columns, weights)
    whole = learner.partition(1)
    total = float(whole.extents.within_ss.sum())
    rows = _clustered_rows(whole.rule.space, columns, weights)
    row_weight = _row_weight(columns, weights)
    figures = {}
    refusals = {}
    for k in counts:
        try:
            partition = learner.partition(k)
        except TooFewRowsError as error:
            refusals[k] = error
            continue
        rule = partition.rule
        within = float(partition.extents.within_ss.sum())
        labels = rule.label_coordinates(rows.values).astype(np.intp)
        figures[k] = {
            "within_ss": within,
            "explained": 1 - within / total if total else np.nan,
            "silhouette": mean_silhouette(rows, labels, rule.space.scales, row_weight),
            "smallest": partition.extents.sizes.min(),
        }
    if not figures:
        raise refusals[counts[0]]
    table = pd.DataFrame.from_dict(figures, orient="index").rename_axis("k")
    table["smallest"] = as_counts(table["smallest"].to_numpy())
    notes = []
    if refusals:
        notes.append(f"Left out: k={', '.join(map(str, refusals))}. {refusals[min(refusals)]}")
    if len(rows.weights) > MOST_ROWS:
        notes.append(f"The silhouette comes from a sample of about {MOST_ROWS:,} rows.")
    return Scree(table, notes)


def _row_weight(columns: Columns, weights: Floats | None) -> float:
    """Whole weights are repeats. Others have no unit, so the mean weight stands for one row."""
    if weights is None or columns.units is not None:
        return 1.0
    used = weights[is_usable(columns, weights)]
    return 1.0 if (used == np.rint(used)).all() else float(used.mean())


def _clustered_rows(space: Space, columns: Columns, weights: Floats | None) -> WeightedRows:
    columns = space.conform(space.without_unseen(columns))
    if columns.units is None:
        return training_rows(space.kinds, columns, weights)
    return UnitMeans.of_training(space.kinds, columns, weights).distinct()
