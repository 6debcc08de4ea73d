"""Leaving out of a pickle the rows that statsmodels' remove_data leaves behind.

It clears a list of attributes, and so keeps offsets, residuals, nested models, and all the rows of
mixedlm, gee and phreg. Here everything that would be written is inspected instead. What a fit
needs has the size of its coefficients, so any longer array is left out, wherever it is.
"""

import re
from collections.abc import Callable, Mapping
from types import FunctionType, MethodType
from typing import Any

import numpy as np
from statsmodels.base.data import ModelData
from statsmodels.genmod.cov_struct import CovStruct
from statsmodels.genmod.families import Binomial

from clusterformula.formula.portable import RemovedRows
from clusterformula.models.internals import SPEC_ATTRIBUTE
from clusterformula.storage.contents import COLLECTIONS, contents, is_atom, shape_of
from clusterformula.storage.tagged import with_attributes

# Names settle what sizes cannot. There may be fewer groups than coefficients:
_BY_GROUP = re.compile(
    r".*(_li|_indices|_aex_r2?|group_labels|random_effects(_cov)?)"
    r"|cached_means|surv|mats|colnames|cpp|ibd|designx|pairs|baseline_cumulative_hazard.*"
)
# There may be as many rows as coefficients:
_BY_COEFFICIENT = re.compile(r"(.*_)?(params|cov|bse|[ptz]values|vcomp|eigenvals|[xy]?names)(_.*)?")
# These have lengths of their own:
_NEVER_ROWS = re.compile(r"_data_attr(_model)?|_data_in_cache|_init_keys|_cov_names|knots")
_BY_ITERATION = {"params", "deviance", "scale", "mse", "score"}
_RECORDS = {"_cache", "mle_settings", "mle_retvals", "fit_history", "history", "cov_kwds"}
# More entries than this are taken for labels of rows or groups, and fewer for settings.
_MOST_SETTINGS = 50
# A tuple this short is taken for the figures of a test, which summary() reads.
_MOST_FIGURES = 4


class RowRemover:
    """Copies state with None in place of rows. The originals are never changed."""

    def __init__(self, rows: RemovedRows, removes_own_rows: Callable[[Any], bool]) -> None:
        self._rows = rows
        self._removes_own_rows = removes_own_rows
        self._copies: dict[int, object] = {}

    def attributes(self, attributes: Mapping[Any, Any]) -> dict[Any, Any]:
        return {name: self.cleaned(str(name), value) for name, value in attributes.items()}

    def cleaned(self, name: str, value: Any) -> Any:
        if is_atom(value) or self._removes_own_rows(value) or _NEVER_ROWS.fullmatch(name):
            return value
        if _BY_GROUP.fullmatch(name) or name == SPEC_ATTRIBUTE:
            return None
        if name == "dep_params" and isinstance(value, np.ndarray):
            return value  # By lag or by pair of times.
        if isinstance(value, dict) and name in _RECORDS:
            return self.attributes(value)
        is_history = isinstance(value, list) and name in _BY_ITERATION
        if is_history and len(value) not in self._rows.counts:
            return [self.cleaned(name, item) for item in value]
        if self._is_rows(value, name):
            return None
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, dict):
            return self._dict(value)
        if type(value) in COLLECTIONS:
            return type(value)(self.cleaned(name, item) for item in value)
        if not self._holds_rows(value, name):
            return value
        return self._object(value)

    def _dict(self, value: dict[Any, Any]) -> dict[Any, Any]:
        if not self._holds_rows(value, ""):
            return value
        cleaned: dict[Any, Any] = {}
        self._copies[id(value)] = cleaned
        cleaned.update(self.attributes(value))
        return cleaned

    def _object(self, value: Any) -> Any:
        """A copy without its rows, or None where they cannot be taken out."""
        if isinstance(value, MethodType):
            owner = self.cleaned("", value.__self__)
            return None if owner is None else MethodType(value.__func__, owner)
        if isinstance(value, FunctionType) or shape_of(value) is not None:
            return None
        try:
            attributes = vars(value)
            cleaned = with_attributes(type(value), {})
        except TypeError:
            return None
        self._copies[id(value)] = cleaned
        vars(cleaned).update(self.attributes(attributes))
        if isinstance(value, Binomial):
            cleaned.n = 1  # Each row's number of trials.
        if isinstance(value, ModelData):
            # Or statsmodels would evaluate the formula again on loading.
            vars(cleaned).pop(SPEC_ATTRIBUTE, None)
        return cleaned

    def _holds_rows(self, value: object, name: str) -> bool:
        if isinstance(value, ModelData):
            return True
        for part in contents(value, skip=self._removes_own_rows):
            if self._is_rows(part, name) or _is_local_to_cov_struct(part):
                return True
            if isinstance(part, dict) and any(map(_BY_GROUP.fullmatch, map(str, part))):
                return True
        return False

    def _is_rows(self, value: Any, name: str) -> bool:
        longest = self._rows.coefficient_count
        lengths = shape_of(value)
        if isinstance(value, (dict, *COLLECTIONS)):
            items = list(value.values() if isinstance(value, dict) else value)
            lengths = (len(items), _joint_length(items))
            if isinstance(value, dict) or not all(map(_is_numeric, items)):
                longest = max(longest, _MOST_SETTINGS)
            elif isinstance(value, tuple):
                longest = max(longest, _MOST_FIGURES)
        if not lengths:
            return False
        if max(lengths) > longest:
            return True
        return not self._rows.counts.isdisjoint(lengths) and not _BY_COEFFICIENT.fullmatch(name)


def _joint_length(items: list[Any]) -> int:
    """Rows may be split among arrays, each short enough to pass for coefficients."""
    total = 0
    for item in items:
        if isinstance(item, list):
            total += len(item)
        elif not is_atom(item) and shape_of(item):
            total += item.shape[0] if hasattr(item, "shape") else len(item)
        else:
            return 0
    return total


def _is_local_to_cov_struct(value: object) -> bool:
    """Such a function serves only the fitting, and would make pickle fail."""
    if not isinstance(value, FunctionType):
        return False
    return value.__module__ == CovStruct.__module__ and "<locals>" in value.__qualname__


def _is_numeric(item: object) -> bool:
    return isinstance(item, float | np.number | np.ndarray)
