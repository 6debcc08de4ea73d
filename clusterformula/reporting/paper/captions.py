"""What a table of means, contrasts or effects is of. Its ``attrs["caption"]`` keeps that."""

from typing import TypedDict

import numpy as np
import pandas as pd

from clusterformula.clustering.tables import band_names
from clusterformula.columns.names import unquoted
from clusterformula.formula.syntax import label
from clusterformula.formula.term import ClusterTerm
from clusterformula.inference.outcome_means import has_outcomes
from clusterformula.markup import number
from clusterformula.models.fitted import Fitted
from clusterformula.models.local_fit import LocalFit
from clusterformula.models.terms import variables
from clusterformula.models.variables.base import ModelVariable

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
    table: pd.DataFrame, own: Caption, *, fitted: Fitted, term: ClusterTerm, alpha: float
) -> pd.DataFrame:
    """`own` is completed with what all three tables share."""
    part = term.partition
    needed = {*_NEEDED, own["column"], own.get("by", "")}
    table.attrs["caption"] = own | Caption(
        headings=[str(name) for name in [*table.index.names, *table] if name in needed],
        level=f"{number(100 * (1 - alpha))}%",
        errors=str(table.columns.name),
        clusters=list(part.names or band_names(part.rule, part.profile) or part.describe()),
        response=_response(fitted),
        has_outcomes=has_outcomes(fitted),
        has_weighted_exposure=fitted.has_exposure and fitted.has_sampling_weights,
    )
    return table


def of_means(fitted: Fitted, is_survival: bool) -> Caption:
    if is_survival:
        quantity = f"median of {_response(fitted)}"
        return Caption(column="median", measure="median survival", quantity=quantity)
    measure = fitted.statistic
    if has_outcomes(fitted) or fitted.outcome:
        measure = "probability"
    elif fitted.has_exposure:
        measure = "rate"
    return Caption(column="mean", measure=measure, quantity=f"fitted {_mean(fitted)}")


def of_comparisons(fitted: Fitted, scale: str, column: str) -> Caption:
    """What is compared, and how."""
    measure = scale.replace("_", " ")
    if scale == "difference":
        quantity = f"difference in {_mean(fitted)}"
    elif scale == "ratio":
        quantity = f"ratio of {_mean(fitted)}"
    else:
        quantity = f"{measure} for {_outcome(fitted)}"
    is_ratio = scale != "difference"
    return Caption(column=column, measure=measure, quantity=quantity, is_ratio=is_ratio)


def estimate_heading(caption: Caption) -> str:
    return f"{caption['measure']} ({caption['level']} CI)"


def intervals(caption: Caption) -> str:
    return f"{caption['level']} intervals, {caption['errors']}"


def p_heading(caption: Caption) -> str:
    return f"p ({caption['p_adjustment']})" if "p_adjustment" in caption else "p"


def _response(fitted: Fitted) -> str:
    """Two columns are successes and failures."""
    if len(fitted.response) == 2:
        return f"share of {unquoted(fitted.response[0])}"
    return unquoted(" + ".join(fitted.response))


def _outcome(fitted: Fitted) -> str:
    if has_outcomes(fitted):
        return f"each {_response(fitted)}"
    return unquoted(fitted.outcome) if fitted.outcome else _response(fitted)


def _mean(fitted: Fitted) -> str:
    if has_outcomes(fitted) or fitted.outcome:
        return f"probability of {_outcome(fitted)}"
    if fitted.has_exposure:
        return f"{_response(fitted)} per unit of exposure"
    return f"{fitted.statistic} of {_response(fitted)}"


def adjustment(
    fitted: Fitted, term: ClusterTerm, is_adjusted: bool, besides: ModelVariable | None = None
) -> str:
    if not is_adjusted:
        return "unadjusted"
    if not isinstance(fitted, LocalFit):
        return "adjusted for any other terms"
    others = other_terms(fitted, term, besides)
    return adjusted_for(others) if others else "unadjusted"


def other_terms(fitted: LocalFit, term: ClusterTerm, by: ModelVariable | None) -> list[str]:
    """By name, whatever moves a row's prediction besides its cluster, its exposure and `by`."""
    design = fitted.design
    sources = {other.factor: other.call.argument_list for other in design.clusters}
    names = []
    for code in dict.fromkeys(code for factors in design.terms for code in factors):
        if code != term.factor and not (by is not None and label(code) == by.name):
            used = variables(design, sources.get(code, code), fitted.data_columns)
            names += sorted(used) or [code]
    observations = fitted.design_rows.observations
    offset = fitted.adapter.row_arguments.get("offset")
    is_exposure = fitted.has_exposure and "exposure" not in fitted.adapter.row_arguments
    if offset is not None and np.ptp(offset) and not is_exposure:
        names.append("the offset")
    if "strata" in observations.extras:
        names.append("the strata")
    if fitted.adapter.random_effects is not None:
        names.append("random effects")
    return [name for name in dict.fromkeys(names) if by is None or name != by.name]


def adjusted_for(names: list[str]) -> str:
    return f"adjusted for {_listed(list(map(unquoted, names)))}"


def _listed(names: list[str]) -> str:
    if len(names) == 1:
        return names[0]
    text = f"{', '.join(names[:-1])} and {names[-1]}"
    return text if len(text) <= _MOST_LISTED_CHARACTERS else f"{len(names)} other variables"
