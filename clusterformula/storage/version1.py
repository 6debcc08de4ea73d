"""Opens pickles that name classes by their import paths: all of version 1, and version 2's tables.

This is the only module that knows those paths. `_NAMES` says what each stands for now, and a
function marked with `upgrades` turns an object's old state into its tagged state.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.storage.tagged import (
    State,
    Storable,
    class_tagged,
    public_named,
    restore,
    upgrades,
    with_attributes,
)


def _restore_model_data(version: int, state: State, design: bytes, functions: list[Any]) -> Any:
    stored = {"attributes": state, "design": design, "functions": functions}
    return restore("model_data", version, stored)


def _restore_object(kind: type, attributes: State) -> Any:
    if issubclass(kind, Storable):
        return restore(kind.stored_tag, 1, attributes)
    return with_attributes(kind, attributes)


def _restore_term(version: int, *parts: Any) -> Any:
    """One record held every keyword. For centers= and partition= it noted only their presence."""
    call, factor, is_whole_factor, keywords, partition = parts
    if keywords["partition"]:
        method = "reused partition"
        options = ["k"]
    elif keywords["centers"]:
        method = "given centres"
        options = ["k", "scale"]
    elif keywords["term"] == "kcluster":
        method = "k-means"
        options = ["k", "scale", "effort", "seed"]
    else:
        method = "hierarchical"
        options = ["k", "scale", "height", "linkage"]
    state = {
        "call": call,
        "factor": factor,
        "is_whole_factor": is_whole_factor,
        "method": method,
        "options": {name: keywords[name] for name in options},
        "partition": partition,
        "fingerprint": None,
    }
    return restore("term", version, state)


def _restore_contrast_matrix(matrix: Any, owner: Any, levels: tuple[int, ...]) -> Any:
    return restore("patsy.contrast", 1, {"matrix": matrix, "owner": owner, "levels": levels})


@upgrades("design", 1)
def _upgrade_design(state: tuple[tuple[bytes, list[Any]], list[str]]) -> State:
    (design, functions), data_columns = state
    return {"design": design, "functions": functions, "data_columns": data_columns}


@upgrades("patsy.term", 1)
def _upgrade_patsy_term(attributes: State) -> State:
    return {
        "name": attributes["_name"],
        "term": attributes["term"],
        "argument_list": attributes["argument_list"],
        "unchecked": attributes.get("unchecked"),
    }


@upgrades("patsy.C", 1)
def _upgrade_packaged_c(attributes: State) -> State:
    return {"levels": attributes["_levels"]}


class _Loss(NamedTuple):
    name: str
    column: str
    per_deviance: float


class _ClusterSums(NamedTuple):
    own: Floats
    """Over each cluster's rows: the sums of the design's columns, of 1 and of the response."""
    moved: Floats


class _Span(NamedTuple):
    basis: Floats
    coefficients: Floats
    null_space: Floats


class _Row(NamedTuple):
    label: str
    cells: tuple[str, ...]
    is_indented: bool
    second_halves: "_Row | None"


_LOSS_DETAILS: dict[str, State] = {
    "rmse": {"training_column": "rmse", "is_shown_as_root": True},
    "deviance": {"training_column": "mean_deviance"},
    "log_loss": {"training_column": "log_loss", "raw_column": "deviance"},
}


@upgrades("comparison", 1)
@upgrades("selection", 1)
def _upgrade_report(attributes: State) -> State:
    name, column, factor = attributes["_loss"]
    loss = {"name": name, "column": column, "factor": factor, **_LOSS_DETAILS[column]}
    return {**attributes, "_loss": loss}


@upgrades("dask.results", 1)
def _upgrade_dask_results(stored: tuple[int, State]) -> State:
    attributes = dict(stored[1])
    del attributes["source"]
    state = {
        "formula": attributes.pop("formula"),
        "portable": attributes.pop("_portable"),
        "coefficients": attributes.pop("_params"),
        "span": attributes.pop("_span")._asdict(),
        "covariance": attributes.pop("_covariance"),
        "cov_type": attributes.pop("cov_type"),
        "data_columns": attributes.pop("_data_columns"),
        "names": attributes.pop("_names"),
        "averages": {},
    }
    for factor, (own, moved) in attributes.pop("_clusters").items():
        counts = own[:, -2]
        shared = {"counts": counts, "exposures": counts, "responses": own[:, -1]}
        shared["predictions"] = np.zeros(len(counts))
        everyone = np.full(len(counts), counts.sum())
        state["averages"][factor, False] = dict(shared, denominators=counts, gradients=own[:, :-2])
        state["averages"][factor, True] = dict(shared, denominators=everyone, gradients=moved)
    return {**state, "figures": attributes}


# By module and name: the tag of the `Storable` that took its place, or else a stand-in for it.
_NAMES: dict[str, dict[str, Any]] = {
    "clusterformula.model.saving": {
        "restore_model_data": _restore_model_data,
        "restore_object": _restore_object,
    },
    "clusterformula.model.algebra": {"Span": _Span},
    "clusterformula.comparison.report": {"Comparison": "comparison", "Loss": _Loss},
    "clusterformula.comparison.selection": {"Selection": "selection"},
    "clusterformula.reporting.text_table": {"TextTable": "table", "Row": _Row},
    "clusterformula.dask.sums": {"ClusterSums": _ClusterSums},
    "clusterformula.dask.portable": {"PortableDesign": "design"},
    "clusterformula.formula.term": {"restore_term": _restore_term},
    "clusterformula.formula.patsy_engine.categorical": {"FastC": "patsy.C"},
    "clusterformula.formula.patsy_engine.transform": {
        "PatsyTerm": "patsy.term",
        "WatchedMatrix": _restore_contrast_matrix,
    },
    "clusterformula.formula.formulaic_engine.bridge": {"SavedSpec": "formulaic.spec"},
    "clusterformula.formula.formulaic_engine.materializer": {"Luggage": "formulaic.context"},
}
_REMOVED_PACKAGES = (
    "clusterformula.model",
    "clusterformula.formula.patsy_engine",
    "clusterformula.formula.formulaic_engine",
)


def find(module: str, name: str) -> Any:
    """What version 1 meant by this path, or None if it is not one of its own."""
    found = _NAMES.get(module, {}).get(name)
    if isinstance(found, str):
        return class_tagged(found)
    if found is None and module.startswith("clusterformula."):
        return public_named(name)  # A formula may have captured any public function.
    return found


def install() -> None:
    """Let `pickle.load`, which knows nothing of `find`, import the old paths."""
    sys.meta_path.append(_RemovedModules())
    for name in _NAMES:
        if name in sys.modules:
            _serve_old_names(sys.modules[name])


def _serve_old_names(module: ModuleType) -> None:
    vars(module)["__getattr__"] = partial(_old_attribute, module.__name__)


def _old_attribute(module: str, name: str) -> Any:
    if name not in _NAMES.get(module, {}):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return find(module, name)


class _RemovedModules(MetaPathFinder, Loader):
    """Python asks it last, so it never hides a module that exists."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_package = fullname in _REMOVED_PACKAGES
        if is_package or fullname in _NAMES:
            return ModuleSpec(fullname, self, is_package=is_package)
        return None

    def exec_module(self, module: ModuleType) -> None:
        _serve_old_names(module)
