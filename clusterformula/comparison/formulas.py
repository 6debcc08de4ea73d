"""The formulas that a comparison fits, derived from the parsed terms of the user's.

``linear`` has each cluster term's columns in its place, and ``combined`` has both. `select_k` needs
the same formula with another k, and also= brings further ones. Terms are tuples of their factors'
source, and become text only at the end.
"""

import ast
from collections.abc import Hashable, Iterable, Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from clusterformula.columns import as_frame
from clusterformula.errors import ClusterFormulaError, own_errors
from clusterformula.formula.design import Design, Engine, Terms
from clusterformula.formula.engines import engine_named
from clusterformula.formula.keywords import PACKAGE_NAMES
from clusterformula.formula.linear import linear_factors
from clusterformula.formula.syntax import Call, as_factor, names_in, parse, rewrite_calls, tidy
from clusterformula.formula.term import ClusterTerm, with_k
from clusterformula.models.terms import (
    clustered_response,
    current_engine_name,
    require_whole_factor,
)
from clusterformula.solvers.algebra import Span
from clusterformula.solvers.factorization import Factorization

OWN_NAMES = ("linear", "cluster", "combined")

# The engines' parsers recurse once for each term of a sum, and overflow at a few hundred.
_TERMS_IN_BRACKETS = 50
_Term = tuple[str, ...]


def derived_terms(design: Design, frame: pd.DataFrame) -> dict[str, Terms]:
    """The terms of `linear`, `cluster` and `combined`.

    A cluster factor spans a constant, so it gives way to a constant and its columns: the line
    against `0 + kcluster(x)` keeps its intercept, and `kcluster(x):z` becomes `z + x:z`.
    """
    stand_ins = {}
    for term in design.clusters:
        require_whole_factor(term)
        stand_ins[term.factor] = linear_factors(term, design, frame)
    given = [_tidy(term) for term in design.terms]
    linear = _distinct(own for term in design.terms for own in _expanded(term, stand_ins))
    columns = {tidy(code) for codes in stand_ins.values() for code in codes}
    added = [term for term in linear if columns.intersection(term)]
    return {"linear": linear, "cluster": given, "combined": _distinct([*given, *added])}


def _expanded(term: _Term, stand_ins: Mapping[str, list[str]]) -> Terms:
    """Every way to replace each cluster factor by a constant, or by one of its columns."""
    options = [["", *stand_ins[code]] if code in stand_ins else [code] for code in term]
    return [_tidy(filter(None, choice)) for choice in product(*options)]


def redundant_pruned(
    designs: Mapping[str, Design], factorizations: Mapping[str, Factorization], given: Terms
) -> dict[str, Terms]:
    """New terms for each derived specification with a redundant one, as when x is a covariate."""
    pruned = {}
    for name in ("linear", "combined"):
        needed = _without_redundant(designs[name], factorizations[name], given)
        if needed != designs[name].terms:
            pruned[name] = needed
    return pruned


def _without_redundant(design: Design, factorization: Factorization, given: Terms) -> Terms:
    """The terms of `design`, less those that were added to `given` and widen nothing."""
    terms = list(design.terms)
    rank = factorization.span.rank
    if rank == len(design.column_names):
        return terms
    for term in reversed(design.terms):
        if not term or set(_tidy(term)) in map(set, given):
            continue
        others = [block for block in design.blocks if block.term in terms and block.term != term]
        columns = np.hstack([factorization.columns[:, block.columns] for block in others])
        if Span.of(columns).rank == rank:
            terms.remove(term)
    return terms


def right_side(terms: Terms) -> str:
    parts = [":".join(map(as_factor, term)) for term in terms if term]
    if len(parts) > 2 * _TERMS_IN_BRACKETS:
        starts = range(0, len(parts), _TERMS_IN_BRACKETS)
        parts = [f"({' + '.join(parts[start : start + _TERMS_IN_BRACKETS])})" for start in starts]
    if () not in terms:
        parts.insert(0, "0")
    return " + ".join(parts) or "1"


def formula_text(response: list[str], terms: Terms) -> str:
    return f"{' + '.join(response)} ~ {right_side(terms)}"


def checked_also(also: Mapping[str, str] | None) -> dict[str, str]:
    if also is None:
        return {}
    if not (isinstance(also, Mapping) and all(isinstance(text, str) for text in also.values())):
        raise ClusterFormulaError(
            'also= takes formulas by name, as in also={"spline": "y ~ bs(x, df=5)"}.'
        )
    for name in also:
        if name in OWN_NAMES:
            raise ClusterFormulaError(
                f"also= cannot use the name {name!r}, which is taken. Choose another."
            )
    return dict(also)


def also_terms(
    also: Mapping[str, str],
    *,
    engine: Engine,
    response: list[str],
    frame: pd.DataFrame,
    own_names: Mapping[str, Any],
    caller_names: Mapping[str, Any],
) -> tuple[dict[str, Terms], dict[str, Any]]:
    """The terms of each formula in also=, and the names that they and the fit's own terms use."""
    parsed = {}
    for name, formula in also.items():
        with own_errors():
            own_response, parsed[name] = engine.parse(formula, frame)
        if own_response and list(map(tidy, own_response)) != list(map(tidy, response)):
            raise ClusterFormulaError(
                f"also[{name!r}] models {' + '.join(own_response)}, not {' + '.join(response)}. "
                "Errors on different responses cannot be compared."
            )
    return merged_names(parsed, caller_names, own_names, frame.columns)


def merged_names(
    specifications: Mapping[str, Terms],
    their_names: Mapping[str, Any],
    taken: Mapping[str, Any],
    data_columns: Iterable[object],
) -> tuple[dict[str, Terms], dict[str, Any]]:
    """One namespace for `specifications` and the earlier ones, which hold the names `taken`.

    A name that has changed its value gets a new spelling. Equal text would be taken for the same
    factor, and reuse its clusters.
    """
    codes = [code for terms in specifications.values() for term in terms for code in term]
    used = {name for code in codes for name in names_in(code)}
    names = dict(taken)
    renamed = {}
    for name in (used & their_names.keys()) - set(data_columns):
        spelling = name
        while spelling in names and not _is_unchanged(name, names[spelling], their_names[name]):
            spelling += "_"
            renamed[name] = spelling
        names[spelling] = their_names[name]
    respelled = dict(specifications)
    for name, terms in specifications.items() if renamed else ():
        respelled[name] = [tuple(_renamed(code, renamed) for code in term) for term in terms]
    return respelled, names


def _is_unchanged(name: str, at_fit: object, now: object) -> bool:
    """A list or an array may have been edited in place. Either C does the same."""
    return name == "C" or (now is at_fit and isinstance(now, Hashable))


def _renamed(code: str, new_names: Mapping[str, str]) -> str:
    tree = parse(code)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = new_names.get(node.id, node.id)
    return ast.unparse(tree)


def refuse_clustered_response(
    design: Design, response: list[str], data_columns: Iterable[object]
) -> None:
    for term in design.clusters:
        code = clustered_response(design, term, response, data_columns)
        if code:
            raise ClusterFormulaError(
                f"{term.call} clusters on the response, {code}. That fits well by construction and "
                "cannot predict, since the response of a new row is unknown. Cluster on "
                "predictors only."
            )


def _tidy(codes: Iterable[str]) -> _Term:
    return tuple(dict.fromkeys(map(tidy, codes)))


def _distinct(terms: Iterable[_Term]) -> Terms:
    first: dict[frozenset[str], _Term] = {}
    for term in terms:
        first.setdefault(frozenset(term), term)
    return list(first.values())


def with_one_cluster(formula: str, data: Any, names: Mapping[str, Any]) -> str:
    known = {**PACKAGE_NAMES, **names}

    def rewrite(call: Call) -> Call | None:
        return with_k(call, 1) if hasattr(known.get(call.function), "cluster_term") else None

    response, terms = engine_named(current_engine_name()).parse(formula, as_frame(data))
    terms = [tuple(rewrite_calls(code, rewrite) for code in term) for term in terms]
    return formula_text(response, terms)


def with_count(design: Design, term: ClusterTerm, count: int) -> Terms:
    """The design's terms with another k. Contrasts that name clusters do not carry over."""
    call = term.with_k(count)
    factor = str(call) if Call.read(term.factor) == term.call else f"C({call})"
    replacements = {own.factor: factor for own in design.clusters if own.call == term.call}
    return [tuple(replacements.get(code, code) for code in codes) for codes in design.terms]
