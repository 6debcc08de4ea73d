"""From the keywords of a term to the method that they ask for."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from clusterformula.clustering.method import Method
from clusterformula.clustering.options import conflict_error, is_integer
from clusterformula.columns.kind import kind_keywords
from clusterformula.columns.per_column import listed
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.syntax import Call
from clusterformula.registry import Registry

TERMS: Registry["TermKeywords"] = Registry("cluster term")


@dataclass(frozen=True)
class TermKeywords:
    """The keywords that a term takes. A value of None stands for the default."""

    term: str
    names: tuple[str, ...]
    methods: tuple[type[Method], ...]
    """The usual method, then those that a keyword selects. The last one selected wins."""

    def __post_init__(self) -> None:
        for name in self.names:
            if not any(name in method.keywords() for method in self.methods):
                raise TypeError(f"{self.term} takes {name}=, but none of its methods does.")

    def check(self, keywords: Mapping[str, Any]) -> None:
        """Refuse a keyword that is unknown, or that the selected method could not honour."""
        for name in keywords:
            if name not in self.names:
                raise ClusterFormulaError(
                    f"Unknown keyword {name}=.{self._hint(name)} "
                    f"{self.term} takes {', '.join(self.names)}."
                )
        method = self._selected(keywords)
        honoured = method.keywords()
        for name, value in keywords.items():
            if value is not None and name not in honoured:
                raise conflict_error(method.selected_by or self.term, name)

    def method(self, keywords: Mapping[str, Any]) -> Method:
        """The selected method, with those of the keywords that are its options."""
        method = self._selected(keywords)
        given = {name: _builtin(value) for name, value in keywords.items() if value is not None}
        options = {name: given[name] for name in method.option_names() if name in given}
        column_options = {name: _unshared(given[name]) for name in kind_keywords() if name in given}
        return method(**options, column_options=column_options)

    def _selected(self, keywords: Mapping[str, Any]) -> type[Method]:
        for method in reversed(self.methods):
            if method.selected_by is not None and keywords.get(method.selected_by) is not None:
                return method
        return self.methods[0]

    def _hint(self, name: str) -> str:
        for other in TERMS:
            if name in other.names:
                return f" That is for {other.term}."
        close = difflib.get_close_matches(name, self.names, n=1)
        if close:
            return f" Did you mean {close[0]}=?"
        if "cluster" in name:
            return " Did you mean k=?"
        return ""


def read_method(term: str, keywords: Mapping[str, Any]) -> Method:
    """The method that a call of the term with this name asks for."""
    TERMS[term].check(keywords)
    return TERMS[term].method(keywords)


def _unshared(value: Any) -> Any:
    """A list is copied, since folds read it later. A column is left for its kind to refuse."""
    if isinstance(value, pd.Series):
        return value.copy()
    return listed(value) or value


def _builtin(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def refuse_scalar_arguments(call: Call, arguments: Sequence[Any]) -> None:
    for argument in arguments:
        if isinstance(argument, str):
            remedy = f'Q("{argument}") for a column'
        elif is_integer(argument) or isinstance(argument, float):
            remedy = f"k={argument} by name"
        else:
            continue
        raise ClusterFormulaError(f"In {call}, {argument!r} is not a column. Write {remedy}.")


PACKAGE_NAMES: dict[str, Any] = {"np": np}
"""What the formulas that this package evaluates can use without an import. It has every term."""
