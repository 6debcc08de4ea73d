"""What each row of a table of means or effects is about."""

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering.naming import as_counts
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.term import ClusterTerm
from clusterformula.models.fitted import Fitted


def cluster_columns(
    fitted: Fitted, term: ClusterTerm, *, clusters: Ints, counts: Floats, exposures: Floats
) -> pd.DataFrame:
    """The sizes and position of each of `clusters`, and what the model estimates in it."""
    table = term.partition.geometry()
    if len(clusters) > len(table):
        table = table.iloc[clusters].copy()
    start = int("name" in table)
    table.insert(start, "n", as_counts(counts))
    if fitted.has_exposure:
        table.insert(start + 1, "exposure", exposures)
    return with_subject(table, fitted)


def insert_after_n(table: pd.DataFrame, heading: str, counts: Ints | None) -> None:
    if counts is not None:
        table.insert(list(table).index("n") + 1, heading, counts)


def with_subject(table: pd.DataFrame, fitted: Fitted) -> pd.DataFrame:
    if fitted.outcome:
        table = table.assign(outcome=fitted.outcome)
    if fitted.statistic != "mean":
        table = table.assign(statistic=fitted.statistic)
    return table


def with_level(index: pd.Index, rows: Ints, labels: pd.Index, codes: Ints) -> pd.MultiIndex:
    """`index` at `rows`, with a further level. from_arrays would sort the labels."""
    outer = index if isinstance(index, pd.MultiIndex) else pd.MultiIndex.from_arrays([index])
    return pd.MultiIndex(
        levels=[*outer.levels, labels],  # type: ignore[list-item]
        codes=[*(np.asarray(own)[rows] for own in outer.codes), codes],  # type: ignore[list-item]
        names=[*outer.names, labels.name],
    )


def level_text(level: object) -> str:
    """A float has no needless decimal, and enough digits to tell codes apart."""
    return f"{level:.10g}" if isinstance(level, float) else str(level)


def check_alpha(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise ClusterFormulaError(
            f"alpha must lie between 0 and 1, not {alpha!r}. For 95% intervals it is 0.05."
        )


def unmodelled_error(by: str) -> ClusterFormulaError:
    return ClusterFormulaError(
        f"by={by!r} is not in the model, except perhaps through clusters, so its levels' fitted "
        f"means would look alike whatever the data say. Multiply the cluster term by {by} in the "
        f"formula, or read the column 'observed' of cluster_means(fit, by={by!r})."
    )
