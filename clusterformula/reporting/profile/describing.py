"""`cluster_profile`: a description of each cluster, the "Table 1" of a paper.

It picks the rows and columns, reads them as `columns=`, `categorical=` and `period=` ask, and
writes their statistics as the rows of text that a paper prints.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats
from clusterformula.clustering.partition import Partition
from clusterformula.columns import Columns, Datetime, Number, Timedelta, as_frame
from clusterformula.columns.circular import Circular
from clusterformula.columns.cycle import Cycle
from clusterformula.columns.table import is_dask_frame
from clusterformula.digits import LARGEST_PLAIN, number, with_decimals
from clusterformula.errors import ClusterFormulaError, own_errors
from clusterformula.models.base import Model, model_of, read_model
from clusterformula.models.fitted import Fitted, read_design
from clusterformula.models.terms import TermChoice, choose_term
from clusterformula.reporting.profile import samples
from clusterformula.reporting.profile.samples import Clusters, ColumnFinder, beside_training
from clusterformula.reporting.profile.statistics import (
    FIGURES,
    Description,
    Grouping,
    LevelFigures,
    Levels,
    NumberFigures,
    Numbers,
    describe,
    long_table,
    read_variable,
    refuse_identifier,
)
from clusterformula.solvers.rows import is_weight
from clusterformula.tables import Row, Table

_UNDEFINED = "-"
_QUANTILES = ["median", "q1", "q3"]
_MOST_DECIMALS = 7
_MICROSECONDS = {"days": 86_400e6, "hours": 3_600e6, "minutes": 60e6, "seconds": 1e6}
# By the unit of their SD, the `digits` that write dates to the day, the minute or the second.
_DATE_DIGITS = {"days": 3, "hours": 4, "minutes": 5, "seconds": 5}

_MOST_NAMED = 6


def _size_rows(sizes: pd.DataFrame) -> list[Row]:
    rows = [Row("n (%)", _counts_with_shares(sizes["n"], sizes["share"]))]
    if "training_n" in sizes:
        cells = _counts_with_shares(sizes["training_n"], sizes["training_share"])
        rows.append(Row("Training, n (%)", cells))
    if "units" in sizes:
        rows.append(Row("Units", _counts(sizes["units"])))
    if "exposure" in sizes:
        rows.append(Row("Exposure", amounts(sizes["exposure"])))
    return rows


def amounts(column: "pd.Series[float]") -> tuple[str, ...]:
    """Counts, or totals with the same decimals."""
    values = column.to_numpy(dtype=float)
    decimals = _decimals(values) if (values % 1 > 0).any() else 0
    return tuple(f"{own:,.{decimals}f}" for own in values)


def _variable_rows(description: Description, label: str) -> list[Row]:
    if description.levels is not None:
        rows = _level_rows(description.levels, label)
    else:
        assert description.numbers is not None
        rows = _number_rows(description.numbers, label)
    if description.missing.any():
        rows.append(Row("missing", _counts(description.missing), is_indented=True))
    return rows


def _level_rows(figures: LevelFigures, label: str) -> list[Row]:
    rows = [
        Row(str(level), _counts_with_shares(counts, shares), is_indented=True)
        for level, counts, shares in zip(*figures, strict=True)
    ]
    heading = f"{label}, n (%)"
    if figures.levels == [False, True]:
        return [Row(heading, rows[1].cells)]
    return [Row(heading), *rows]


def _number_rows(figures: NumberFigures, label: str) -> list[Row]:
    table = figures.table[FIGURES]
    if isinstance(figures.kind, Datetime):
        texts = _date_texts(table, figures.kind)
    elif isinstance(figures.kind, Timedelta):
        unit = _time_unit(table["mean"].abs().max())
        texts = _number_texts(table / _MICROSECONDS[unit])
        label = f"{label} ({unit})"
    else:
        texts = _number_texts(table)
    if figures.is_circular:
        label = f"{label} (circular)"
    texts = texts.mask(table.isna(), _UNDEFINED)
    is_defined = table["mean"].notna()
    sds = ("(" + texts["sd"] + ")").where(is_defined, "")
    quartiles = ("[" + texts["q1"] + ", " + texts["q3"] + "]").where(is_defined, "")
    means = Row("mean", tuple(texts["mean"]), True, Row("(SD)", tuple(sds), True))
    medians = Row("median", tuple(texts["median"]), True, Row("[q1, q3]", tuple(quartiles), True))
    if not isinstance(figures.kind, Datetime):
        means = means.joined()
    return [Row(label), means, medians]


def _number_texts(table: pd.DataFrame) -> pd.DataFrame:
    """Digits follow the spread within a typical cluster, so that clusters can be told apart."""
    sds = table["sd"].to_numpy()
    if not (sds > 0).any():
        return table.map(number)
    decimals = _decimals(sds)
    texts = table.map(lambda value: _fixed(value, decimals))
    quantiles = table[_QUANTILES]
    ranges = (table["q3"] - table["q1"]).abs().to_numpy()
    # A skewed column's quartiles may lie far closer together than its SD suggests.
    decimals = max(decimals, _decimals(ranges))
    if not (quantiles % 1 > 0).any(axis=None):
        decimals = 0
    texts[_QUANTILES] = quantiles.map(lambda value: _fixed(value, decimals))
    return texts


def _date_texts(table: pd.DataFrame, kind: Datetime) -> pd.DataFrame:
    sds = table["sd"].to_numpy()
    unit = _time_unit(_typical(sds) or np.inf)
    texts = pd.DataFrame(
        {name: kind.texts(table[name].to_numpy(), _DATE_DIGITS[unit]) for name in FIGURES}
    )
    sds = sds / _MICROSECONDS[unit]
    texts["sd"] = [f"{_fixed(sd, _decimals(sds))} {unit}" for sd in sds]
    return texts


def _time_unit(microseconds: float) -> str:
    fitting = (unit for unit, length in _MICROSECONDS.items() if microseconds >= 2 * length)
    return next(fitting, "seconds")


def _typical(sizes: Floats) -> float:
    positive = sizes[sizes > 0]
    return float(np.median(positive)) if len(positive) else 0.0


def _decimals(sizes: Floats) -> int:
    """Enough for two digits of a typical size, and at least one if that is below 100."""
    size = _typical(sizes)
    if not 0 < size < 100:
        return 0
    return max(1 - int(np.floor(np.log10(size))), 1)


def _fixed(value: float, decimals: int) -> str:
    if decimals > _MOST_DECIMALS or abs(value) >= LARGEST_PLAIN:
        return number(value, 3)
    return with_decimals(value, decimals)


def _counts(counts: Iterable[float]) -> tuple[str, ...]:
    return tuple(f"{count:,.0f}" for count in counts)


def _counts_with_shares(counts: Iterable[float], shares: Iterable[float]) -> tuple[str, ...]:
    return tuple(
        count if np.isnan(share) else f"{count} ({100 * share:.1f})"
        for count, share in zip(_counts(counts), shares, strict=True)
    )


class ClusterProfile(Table, tag="cluster_profile"):
    """A description of each cluster. It prints as a table, in a terminal or a notebook.

    Attributes
    ----------
    table : DataFrame
        A row for each ``variable``, ``level`` and ``cluster``. A number has no level, and has
        ``n`` values with their ``mean``, ``sd``, ``median``, ``q1`` and ``q3``; for dates and
        durations those are timestamps and timedeltas. A level has its count ``n``, and its
        ``share`` of the cluster's rows that have a value. ``missing`` counts those that have none.
    sizes : DataFrame
        By cluster: ``name``, ``n`` and ``share``, and where they apply ``units``, the total
        ``weight``, and ``exposure``. With ``data=``, also ``training_n`` and ``training_share``.
    unassigned : int
        How many observations of ``data=`` have no cluster. No other figure includes them.
    notes : list of str
        What is printed below the table.
    """

    __module__ = "clusterformula"

    def __init__(
        self,
        table: pd.DataFrame,
        sizes: pd.DataFrame,
        unassigned: int,
        notes: list[str],
        rows: Sequence[Row],
    ) -> None:
        self.table = table
        self.sizes = sizes
        self.unassigned = unassigned
        super().__init__([*sizes["name"], "All"], rows, notes)


def _listed(names: Any) -> list[Hashable]:
    if isinstance(names, pd.DataFrame):
        raise ClusterFormulaError("columns= takes names. Pass a data frame as data=.")
    return list(names) if pd.api.types.is_list_like(names) else [names]


def labelled(columns: Any) -> dict[Hashable, str]:
    if isinstance(columns, Mapping):
        return {name: str(label) for name, label in columns.items()}
    return {name: str(name) for name in _listed(columns)}


def described(
    finder: ColumnFinder,
    grouping: Grouping,
    names: Iterable[Hashable],
    categorical: Any,
    periods: Mapping[Hashable, float | None],
) -> list[Description]:
    categorical = [] if categorical is None else _listed(categorical)
    if not isinstance(periods, Mapping):
        raise ClusterFormulaError('period= takes a dict, such as {"hour": 24}.')
    for name in [*categorical, *periods]:
        if name not in names:
            raise ClusterFormulaError(f"{name!r} is not described. Add it to columns=.")
    descriptions = []
    for name in names:
        is_categorical = name in categorical or (name in finder.factors and name not in periods)
        variable = read_variable(name, finder.column(name), is_categorical)
        if name not in categorical and name not in finder.clustered_factors:
            refuse_identifier(name, variable, grouping.sizes[-1])
        cycle = _cycle(name, variable, finder, periods)
        descriptions.append(describe(name, variable, cycle, grouping))
    return descriptions


def _cycle(
    name: Hashable,
    variable: Numbers | Levels,
    finder: ColumnFinder,
    periods: Mapping[Hashable, float | None],
) -> Cycle | None:
    if isinstance(variable, Levels):
        return None
    if name in periods:
        if periods[name] is None:
            return None
        return Circular.declare([variable.kind], periods[name], [variable.values])[0].cycle
    is_number = isinstance(variable.kind, Number)
    if is_number and name in finder.behind_circles and name not in finder.cycles:
        raise ClusterFormulaError(
            f"{name!r} is part of the circular {finder.behind_circles[name]}, so its plain mean "
            f"may mislead. Give its own period, as in period={{{name!r}: 24}}, or None if it does "
            "not wrap round."
        )
    return finder.cycles.get(name)


def cluster_profile(
    fit: Any,
    columns: Any = None,
    data: Any = None,
    *,
    term: TermChoice = None,
    weights: Any = None,
    exposure: Any = None,
    categorical: Any = None,
    period: Mapping[Hashable, float | None] | None = None,
) -> ClusterProfile:
    """Describe each cluster, as the "Table 1" of a paper does.

    The rows are those that were fitted, weighted as in the model. There are no p-values: clusters
    are made to differ, so a test on their columns is invalid.

    Parameters
    ----------
    fit : results or Partition
        A model fitted from a formula with a cluster term. A partition, a Dask fit and a fit after
        ``remove_data`` need `data`.
    columns : str, list or dict, optional
        The columns to describe, or a dict from each to its printed label. By default, the variables
        behind the clustering columns: ``age`` for ``np.log(age)``.
    data : DataFrame, optional
        Another sample to describe under the same clusters. It needs no response.
    term : int or str, optional
        As in `partition`.
    weights : str, array_like, dict or False, optional
        The weights of `data`, by default the column that matches the model's. They are of the
        model's kind, or else frequencies; a dict says which, as in ``{"var_weights": "w"}``.
        False counts every row once, with or without `data`.
    exposure : str or array_like, optional
        The exposure of `data`, by default the column that matches the model's.
    categorical : str or list, optional
        Columns to count by level, beside text, categories and what the formula wraps in ``C()``.
    period : dict, optional
        The period of circular columns that no cluster term declares, as in ``{"hour": 24}``.

    Returns
    -------
    ClusterProfile

    Examples
    --------
    >>> data = pd.DataFrame({"x": [1, 2, 90, 100], "y": [2, 4, 5, 8]})
    >>> fit = smf.ols("y ~ C(kcluster(np.log(x), k=2))", data).fit()
    >>> cf.cluster_profile(fit).table[["variable", "cluster", "n", "mean"]]
      variable  cluster  n  mean
    0        x        0  2   1.5
    1        x        1  2  95.0
    """
    clusters = _clusters(fit, term)
    local = _local_fit(fit, clusters)
    is_weighted = weights is not False
    if data is None:
        has_own_weights = exposure is not None or (is_weighted and weights is not None)
        _require_fitted_rows(fit, local, has_own_weights)
        assert local is not None
        assert clusters.term is not None
        sample = samples.fitted_sample(local, clusters.term, is_weighted)
    else:
        frame, clustered = _read(clusters, data)
        reader = samples.WeightReader(local, frame, weights, exposure)
        sample = samples.other_sample(clusters.partition, frame, clustered, reader)
    finder = ColumnFinder(clusters, sample, is_training=data is None)
    labels = labelled(finder.defaults if columns is None else columns)
    if local is not None and data is None:
        local.rows.require_unedited(labels, local.endog)
    descriptions = described(finder, sample.grouping, labels, categorical, period or {})
    sizes = sample.sizes()
    notes = [_subject(finder.defaults, labels), *_weight_notes(sample)]
    if data is not None:
        shares, share_notes = beside_training(clusters, local, sample, reader)
        sizes = sizes.assign(**shares)
        notes += share_notes
    notes += sample.notes
    if local is None:
        notes.append("Training is the sample that the clusters were learned from.")
    if local is None and weights is None and _may_have_had_weights(fit):
        notes.append("This fit holds no rows, so any weights must be named in weights=.")
    rows = _size_rows(sizes)
    for description in descriptions:
        rows += _variable_rows(description, labels[description.name])
    if any(own.levels is not None and own.missing.any() for own in descriptions):
        notes.append("A level's percentage is of the rows that have a value.")
    sizes = sizes.iloc[:-1].set_axis(clusters.partition.levels)
    sizes.insert(0, "name", clusters.partition.describe())
    return ClusterProfile(long_table(descriptions), sizes, sample.unassigned, notes, rows)


def _clusters(fit: Any, term: TermChoice) -> Clusters:
    if isinstance(fit, Partition):
        return Clusters(fit)
    design = read_design(fit)
    chosen = choose_term(design, term)
    return Clusters(chosen.partition, design, chosen)


def _local_fit(fit: Any, clusters: Clusters) -> Model | None:
    """None if there are no fitted rows in memory."""
    if isinstance(fit, Partition | Fitted) or getattr(fit, "model", fit).exog is None:
        return None
    return read_model(fit, clusters.design)


def _may_have_had_weights(fit: Any) -> bool:
    if isinstance(fit, Partition | Fitted):
        return isinstance(fit, Fitted)
    return any(map(is_weight, model_of(fit).row_keywords))


def _require_fitted_rows(fit: Any, local: Model | None, has_own_weights: bool) -> None:
    if isinstance(fit, Fitted):
        raise _dask_error("A Dask fit holds no rows in memory")
    if local is None:
        cause = "A Partition" if isinstance(fit, Partition) else "After remove_data, a fit"
        raise ClusterFormulaError(f"{cause} holds no rows. Pass those to describe as data=.")
    if has_own_weights:
        raise ClusterFormulaError(
            "The fitted rows have the model's own weights and exposure. To give them others, pass "
            "them as data= too."
        )


def _dask_error(cause: str) -> ClusterFormulaError:
    return ClusterFormulaError(
        f"{cause}, and cluster_profile needs them there for its quantiles. Pass only the columns "
        "needed, as in data=frame[[...]].compute(), or data=frame.sample(frac=0.01).compute()."
    )


def _read(clusters: Clusters, data: Any) -> tuple[pd.DataFrame, Columns]:
    if is_dask_frame(data):
        raise _dask_error("The rows of a Dask frame are not in memory")
    data = as_frame(data)
    if not isinstance(data, pd.DataFrame | pd.Series | np.ndarray) or not len(data):
        raise ClusterFormulaError(
            "data= needs a data frame with rows, holding the clustering columns. Collect a lazy "
            "frame first."
        )
    frame = pd.DataFrame(data, copy=False)
    if clusters.design is None or clusters.term is None:
        return frame, clusters.partition.read(data)
    clusters.term.require_applicable(frame)
    with own_errors():
        return frame, clusters.design.columns_of(clusters.term, frame)


def _subject(variables: list[Hashable], labels: Mapping[Hashable, str]) -> str:
    names = [labels.get(name, str(name)) for name in variables]
    if len(names) > _MOST_NAMED:
        return f"Clusters of {len(names)} columns."
    return f"Clusters of {', '.join(names)}."


def _weight_notes(sample: samples.Sample) -> list[str]:
    has_repeats = bool((sample.grouping.weighting.counts != 1).any())
    notes = []
    if has_repeats:
        notes.append("n counts each row as often as its frequency weight says.")
    if not sample.grouping.is_by_repeats:
        notes.append("Means, SDs, quantiles and percentages are weighted.")
        if not has_repeats:
            notes.append("n and missing count rows, unweighted.")
    if sample.clustered.units is not None:
        notes.append("Whole units are clustered, and the figures describe their rows.")
    return notes
