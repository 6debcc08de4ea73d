"""What a table of means, contrasts or effects is of, in words. Its ``attrs["caption"]`` keeps that.

A caption travels with its data frame, so `paper_table` and the forest plots need nothing else.
"""

from typing import TypedDict

import numpy as np
import pandas as pd

from clusterformula.clustering.tables import band_names
from clusterformula.columns.names import unquoted
from clusterformula.digits import number
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.syntax import label
from clusterformula.formula.term import ClusterTerm
from clusterformula.inference.variables import ModelVariable
from clusterformula.models.base import Model
from clusterformula.models.fitted import Fitted
from clusterformula.models.terms import variables
from clusterformula.reporting.responses import Response

_MOST_LISTED_CHARACTERS = 55
_NEEDED = ("cluster", "first", "second", "outcome", "contrast", "ci_low", "ci_high")


class Caption(TypedDict, total=False):
    """Plain values, since pandas copies and compares them, and writes them to Parquet as JSON."""

    headings: list[str]
    """Those of the columns and the index that a reader of the table needs."""
    column: str
    """The one that holds the estimates."""
    measure: str
    """A short heading for them."""
    is_ratio: bool
    subject: str
    """Of effects: whose they are."""
    quantity: str
    adjustment: str
    level: str
    errors: str
    clusters: list[str]
    """Their given names, or else their bands."""
    response: str
    has_outcomes: bool
    has_weighted_exposure: bool
    by: str
    is_by_modelled: bool
    has_other_arms: bool
    """Whether a cluster's size includes rows at levels that an effect does not compare."""
    p_adjustment: str
    sizes: dict[str, list[float]]
    """Of contrasts: by cluster."""


def captioned(
    table: pd.DataFrame, own: Caption, response: Response, term: ClusterTerm
) -> pd.DataFrame:
    """`own` is completed with what all three tables share."""
    fitted = response.fitted
    part = term.partition
    needed = {*_NEEDED, own["column"], own.get("by", "")}
    table.attrs["caption"] = own | Caption(
        headings=[str(name) for name in [*table.index.names, *table] if name in needed],
        level=f"{number(100 * (1 - response.alpha))}%",
        errors=str(table.columns.name),
        clusters=list(part.names or band_names(part.rule, part.extents) or part.describe()),
        response=response.name,
        has_outcomes=response.has_outcomes,
        has_weighted_exposure=fitted.has_exposure and fitted.has_sampling_weights,
    )
    return table


def of_means(response: Response) -> Caption:
    return Caption(column=response.column, measure=response.measure, quantity=response.quantity)


def of_comparisons(response: Response, scale: str, column: str) -> Caption:
    """What is compared, and how."""
    measure = scale.replace("_", " ")
    if scale == "difference":
        quantity = f"difference in {response.mean}"
    elif scale == "ratio":
        quantity = f"ratio of {response.mean}"
    else:
        quantity = f"{measure} for {response.outcome}"
    is_ratio = scale != "difference"
    return Caption(column=column, measure=measure, quantity=quantity, is_ratio=is_ratio)


def estimate_heading(caption: Caption) -> str:
    return f"{caption['measure']} ({caption['level']} CI)"


def intervals(caption: Caption) -> str:
    return f"{caption['level']} intervals, {caption['errors']}"


def p_heading(caption: Caption) -> str:
    return f"p ({caption['p_adjustment']})" if "p_adjustment" in caption else "p"


def adjustment(
    fitted: Fitted, term: ClusterTerm, is_adjusted: bool, besides: ModelVariable | None = None
) -> str:
    if not is_adjusted:
        return "unadjusted"
    if not isinstance(fitted, Model):
        return "adjusted for any other terms"
    others = other_terms(fitted, term, besides)
    return adjusted_for(others) if others else "unadjusted"


def other_terms(fitted: Model, term: ClusterTerm, by: ModelVariable | None) -> list[str]:
    """By name, whatever moves a row's prediction besides its cluster, its exposure and `by`."""
    design = fitted.design
    sources = {other.factor: other.call.argument_list for other in design.clusters}
    names = []
    for code in dict.fromkeys(code for factors in design.terms for code in factors):
        if code != term.factor and not (by is not None and label(code) == by.name):
            used = variables(design, sources.get(code, code), fitted.data_columns)
            names += sorted(used) or [code]
    observations = fitted.design_rows.observations
    offset = fitted.row_arguments.get("offset")
    is_exposure = fitted.has_exposure and "exposure" not in fitted.row_arguments
    if offset is not None and np.ptp(offset) and not is_exposure:
        names.append("the offset")
    if "strata" in observations.extras:
        names.append("the strata")
    if fitted.random_effects is not None:
        names.append("random effects")
    return [name for name in dict.fromkeys(names) if by is None or name != by.name]


def adjusted_for(names: list[str]) -> str:
    return f"adjusted for {_listed(list(map(unquoted, names)))}"


def _listed(names: list[str]) -> str:
    if len(names) == 1:
        return names[0]
    text = f"{', '.join(names[:-1])} and {names[-1]}"
    return text if len(text) <= _MOST_LISTED_CHARACTERS else f"{len(names)} other variables"


def level_text(level: object) -> str:
    """A float has no needless decimal, and enough digits to tell codes apart."""
    return f"{level:.10g}" if isinstance(level, float) else str(level)


def unmodelled_error(by: str) -> ClusterFormulaError:
    return ClusterFormulaError(
        f"by={by!r} is not in the model, except perhaps through clusters, so its levels' fitted "
        f"means would look alike whatever the data say. Multiply the cluster term by {by} in the "
        f"formula, or read the column 'observed' of cluster_means(fit, by={by!r})."
    )
