"""A fit's formula and its cluster terms: where they are kept, which is meant, and what it allows.

statsmodels' versions keep the design under different names. `choose_term` reads term=. The rest
says which variables a piece of a formula uses, and refuses what has no meaning for a term, such as
moving rows between clusters whose column is also a covariate.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.formula

from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.design import Design
from clusterformula.formula.syntax import Call, mentions
from clusterformula.formula.term import ClusterTerm

# statsmodels 0.15 added a choice of engine, and renamed the stored design.
_HAS_ENGINES = hasattr(statsmodels.formula, "options")
SPEC_ATTRIBUTE = "model_spec" if _HAS_ENGINES else "design_info"

WEIGHTLESS_CAUSE = "each of its rows has a weight of 0 or a missing value"
"""Why a cluster has no rows in a weighted fit."""

TermChoice = int | str | None

# Shorter text, such as "k" or "cluster", would be found in every term.
_SHORTEST_FRAGMENT = len("kcluster")


def current_engine_name() -> str:
    if not _HAS_ENGINES:
        return "patsy"
    return str(statsmodels.formula.options.formula_engine)


def spec_of(model_data: Any) -> Any:
    """The engine's learned design, or None for a model without a formula."""
    return getattr(model_data, SPEC_ATTRIBUTE, None)


def formula_of(model: Any) -> str:
    formula = model.formula
    return formula if isinstance(formula, str) else str(formula.describe())


def choose_term(design: Design, choice: TermChoice) -> ClusterTerm:
    """The only cluster term, or the one picked by position, by its text or by a column's name."""
    terms = list(design.clusters)
    matches = _matching(terms, choice)
    if len({str(term.call) for term in matches}) == 1:
        return matches[0]
    listed = "; ".join(f"{position}: {term.call}" for position, term in enumerate(terms))
    problem = f"term={choice!r} does not pick one cluster term"
    if choice is None:
        problem = "The model has several cluster terms"
    raise ClusterFormulaError(
        f"{problem}. Give term= a position, a term's text or one of its columns ({listed})."
    )


def _matching(terms: list[ClusterTerm], choice: TermChoice) -> list[ClusterTerm]:
    if choice is None:
        return terms
    if isinstance(choice, int | np.integer):
        return [terms[choice]] if -len(terms) <= choice < len(terms) else []
    text = unspaced(choice)
    by_text = [term for term in terms if text in (unspaced(term.factor), unspaced(term.call))]
    by_column = [term for term in terms if choice in term.partition.columns]
    if by_text or by_column or len(text) < _SHORTEST_FRAGMENT:
        return by_text or by_column
    return [term for term in terms if text in unspaced(term.factor) + unspaced(term.call)]


def unspaced(source: object) -> str:
    return "".join(str(source).split())


def variables(design: Design, code: str, data_columns: Iterable[object]) -> set[str]:
    """The per-row variables in `code`: columns of the data, and the caller's own arrays."""
    arrays = {
        name for name, value in design.names.items() if isinstance(value, np.ndarray | pd.Series)
    }
    return mentions(code) & {*data_columns, *arrays}


def clustered_response(
    design: Design, term: ClusterTerm, response: list[str], data_columns: Iterable[object]
) -> str | None:
    """The part of the response, if any, that is made of nothing but what `term` clusters on.

    A response such as I(after - before) may share some variables with the clusters.
    """
    inputs = f"[{term.call.argument_list}, {term.call.keywords.get('weights')}]"
    used = variables(design, inputs, data_columns)
    for code in response:
        own = variables(design, code, data_columns)
        if own and own <= used:
            return code
    return None


def require_whole_factor(term: ClusterTerm) -> None:
    if not term.is_whole_factor:
        raise ClusterFormulaError(
            f"{term.factor} computes something from the clusters, which cannot be taken apart. "
            f"Write the term as {term.call} or {Call('C', (str(term.call),), {})}."
        )


def require_adjustable(design: Design, term: ClusterTerm, data_columns: Iterable[object]) -> None:
    """Refuse to move rows between clusters where that has no meaning."""
    require_whole_factor(term)
    own = variables(design, term.call.argument_list, data_columns)
    inputs = {code: code for code in design.factors if code != term.factor}
    for other in design.clusters:
        if other.is_whole_factor and other.factor in inputs:
            inputs[other.factor] = other.call.argument_list
    for code, source in inputs.items():
        shared = own & variables(design, source, data_columns)
        if shared:
            raise ClusterFormulaError(
                f"Adjusted means are not defined here: {', '.join(sorted(shared))} decides the "
                f"cluster and also enters the model in {code}, so a row cannot change cluster "
                "with all else fixed. Use adjusted=False."
            )


def no_clusters_error() -> ClusterFormulaError:
    return ClusterFormulaError(
        "The model has no cluster term. Put kcluster(...) or hcluster(...) on the right of its "
        "formula."
    )
