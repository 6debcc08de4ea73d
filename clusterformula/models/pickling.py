"""Pickling models with what their formula learned, and without their rows once those are removed.

statsmodels leaves the design out of a pickle, and evaluates the formula again on loading. That
reclusters on whatever the frame then holds, or fails. So models with a cluster term get a reducer
that embeds the design; all others are pickled as statsmodels does it.

statsmodels' remove_data clears a list of attributes, and so keeps offsets, residuals, nested
models, and all the rows of mixedlm, gee and phreg. `RowRemover` inspects all that would be written
instead. What a fit needs has the size of its coefficients, so any longer array is left out,
wherever it is.
"""

import copy
import copyreg
import gc
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.data import ModelData, PandasData
from statsmodels.base.model import LikelihoodModelResults, Model, Results
from statsmodels.base.wrapper import ResultsWrapper
from statsmodels.genmod.cov_struct import CovStruct
from statsmodels.genmod.families import Binomial

from clusterformula.columns import as_frame
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.engines import engine_of
from clusterformula.formula.portable import RemovedRows, load_spec, spec_state
from clusterformula.models.fitted import in_fitted_order, with_own_data
from clusterformula.models.terms import SPEC_ATTRIBUTE, spec_of
from clusterformula.storage import State, reduced, restores
from clusterformula.storage.contents import COLLECTIONS, contents, is_atom, shape_of
from clusterformula.storage.tagged import (
    reduced_attributes,
    register_hierarchy,
    register_new_subclasses,
    with_attributes,
)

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

_OWNERS = (Model, Results, ResultsWrapper)
_TABLES = ("orig_endog", "orig_exog")
_CLUSTER_CALL = re.compile(r"\b[kh]cluster\(")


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


def register() -> None:
    copyreg.pickle(PandasData, _reduce_data)
    copyreg.pickle(ModelData, _reduce_array_data)
    for base in _OWNERS:
        register_hierarchy(base, _reduce_owner)


def keeping_design(fit: Any) -> Any:
    """A copy that these reducers write, even if it has no cluster term."""
    twin = with_own_data(fit)
    twin.model.data.keeps_design = True
    return twin


def without_rows(fit: Any) -> Any:
    """A copy that is written without its rows. The fit keeps them."""
    if _model_of(fit).exog is None:
        return keeping_design(fit)
    emptied = copy.deepcopy(keeping_design(fit))
    with warnings.catch_warnings(), suppress(Exception):
        # A summary caches its figures, which then outlive the rows. Not every fit has one.
        warnings.simplefilter("ignore")
        emptied.summary()
    # Some classes' own remove_data fails, or needs a cache. The reducers take what this leaves.
    result = getattr(emptied, "_results", emptied)
    vars(result).setdefault("_cache", {})
    LikelihoodModelResults.remove_data(result)
    if not _removes_own_rows(emptied):
        raise ClusterFormulaError(
            f"This {type(fit.model).__name__} keeps no record of a formula, so its rows cannot all "
            "be found and removed. Fit it from a formula, or save it without remove_data."
        )
    return emptied


def _keeps_design(data: PandasData) -> bool:
    spec = spec_of(data)
    if spec is None:
        return False
    return getattr(data, "keeps_design", False) or engine_of(spec).has_clusters(spec)


def _model_of(owner: Any) -> Any:
    if isinstance(owner, ResultsWrapper):
        owner = vars(owner).get("_results")
    if isinstance(owner, Results):
        return getattr(owner, "model", None)
    return owner


def _data_of(owner: Any) -> Any:
    model = _model_of(owner)
    if isinstance(model, Model):
        return getattr(model, "data", None)
    return model


def _removes_own_rows(value: object) -> bool:
    """Whether one of these reducers will write `value` without rows."""
    data = _data_of(value)
    if type(data) is not PandasData or data.exog is not None:
        return False
    return _keeps_design(data) or _names_cluster_term(_model_of(value))


def _names_cluster_term(model: object) -> bool:
    """statsmodels keeps no design for ordinal or nominal GEE, or for random effects."""
    if not isinstance(model, Model):
        return False
    names = [getattr(model, "formula", None), getattr(model.data, "exog_re_names", None)]
    for by_group in getattr(getattr(model, "exog_vc", None), "colnames", None) or ():
        names.append(by_group[:1])
    return _CLUSTER_CALL.search(str(names)) is not None


def _is_copying() -> bool:
    """Whether the reducer that asks was called by `copy`, which writes nothing."""
    return bool(sys._getframe(2).f_globals.get("__name__") == "copy")


def _reduce_owner(owner: Model | Results | ResultsWrapper) -> Any:
    usual: Any = owner.__reduce_ex__(2)
    if isinstance(owner, Model) and SPEC_ATTRIBUTE in vars(owner) and _keeps_design(owner.data):
        # OrderedModel holds a second reference to its design, which only its constructor reads.
        attributes = {name: own for name, own in usual[2].items() if name != SPEC_ATTRIBUTE}
        usual = (*usual[:2], attributes, *usual[3:])
    if _is_copying() or not _removes_own_rows(owner):
        return usual
    data = _data_of(owner)
    _refuse_unregistered_owners(owner, data)
    if not _keeps_design(data):
        # The term is outside the design, so the data's own reducer could not tell.
        data.keeps_design = True
    coefficients = vars(getattr(owner, "_results", owner)).get("params", ())
    remover = RowRemover(_removed_rows(data, np.size(coefficients)), _removes_own_rows)
    constructor, arguments, *rest = usual
    arguments = tuple(remover.cleaned("", argument) for argument in arguments)
    if not rest:
        return constructor, arguments
    state, *rest = rest
    if isinstance(state, dict):
        return constructor, arguments, remover.attributes(state), *rest
    return constructor, arguments, remover.cleaned("", state), *rest


def _refuse_unregistered_owners(owner: object, data: PandasData) -> None:
    """A class defined after the model was built has no reducer, and may be half written by now."""
    added = set(register_new_subclasses())
    # A wrapper comes first, so what it wraps is still in time.
    if not added or isinstance(owner, ResultsWrapper):
        return
    for other in gc.get_objects():
        if type(other) in added and _data_of(other) is data:
            raise ClusterFormulaError(
                f"{type(other).__name__} was defined after the model was built, so remove_data "
                "could not reach the training rows in its attributes. Now it can: save again."
            )


def _removed_rows(data: PandasData, coefficient_count: int = 0) -> RemovedRows:
    frame = _frame_of(data)
    counts = {len(frame)}
    if data.orig_endog is not None:
        counts.add(len(data.orig_endog))
    return RemovedRows(
        frame=frame,
        counts=frozenset(counts - {0}),
        coefficient_count=max(coefficient_count, len(data.param_names or ())),
    )


def _frame_of(data: PandasData) -> pd.DataFrame:
    return pd.DataFrame(as_frame(getattr(data, "frame", None)), copy=False)


def _reduce_array_data(data: ModelData) -> Any:
    """The inner model of fit_constrained has a design but no frame, and would fail to load."""
    if SPEC_ATTRIBUTE not in vars(data) or hasattr(data, "frame"):
        return data.__reduce_ex__(2)
    attributes = {name: own for name, own in vars(data).items() if name != SPEC_ATTRIBUTE}
    return reduced_attributes(ModelData, attributes)


def _reduce_data(data: PandasData) -> Any:
    if not _keeps_design(data):
        return data.__reduce_ex__(2)
    attributes = dict(vars(data))
    spec = attributes.pop(SPEC_ATTRIBUTE)
    frame = _frame_of(data)
    tables = {}
    for name in _TABLES:
        if attributes[name] is not None:
            tables[name] = _without_spec(attributes[name])
    removed_rows = None
    if data.exog is None and not _is_copying():
        removed_rows = _removed_rows(data)
        tables["frame"] = frame
        tables = {name: _headings_of(table) for name, table in tables.items()}
        attributes = RowRemover(removed_rows, _removes_own_rows).attributes(attributes)
        attributes["missing_row_idx"] = []
        attributes["_cache"] = {"xnames": data.xnames, "ynames": data.ynames}
    state = spec_state(spec, frame.columns, removed_rows)
    return reduced("model_data", {"attributes": attributes | tables, **state})


@restores("model_data")
def _restore_data(state: State) -> PandasData:
    # Loading may have imported the model's class.
    register_new_subclasses()
    data: PandasData = with_attributes(PandasData, state["attributes"])
    # The design in a file of version 1 does not know the order in which it was built.
    setattr(data, SPEC_ATTRIBUTE, in_fitted_order(load_spec(state), data))
    return data


def _without_spec(table: Any) -> pd.DataFrame:
    """A fresh frame sheds the engine's own reference to the design."""
    return pd.DataFrame(getattr(table, "__wrapped__", table), copy=False)


def _headings_of(frame: pd.DataFrame) -> pd.DataFrame:
    """An empty slice would keep its categories and index levels."""
    return pd.DataFrame(columns=frame.columns, dtype=float)
