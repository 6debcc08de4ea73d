"""Pickling an engine's learned design, which patsy refuses and formulaic does only in part.

The design is a pickle within the pickle, holding only the caller's names that it uses. It cannot
predict without what it holds, so after remove_data any training rows in it cannot be left out:
`RemovedRows` recognises them, and saving is refused.
"""

import importlib
import io
import pickle
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy

from clusterformula.arrays import Floats
from clusterformula.clustering.partition import Partition
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.design import Design, Engine, Spec
from clusterformula.formula.engines import engine_of
from clusterformula.formula.syntax import names_in
from clusterformula.storage import State, Storable, version1
from clusterformula.storage.contents import COLLECTIONS, contents, shape_of
from clusterformula.storage.tagged import reduced_attributes, reduced_public

# A cubic spline has up to this many more knots than coefficients.
_SPARE_KNOTS = 5
_AFTERWARDS = (
    "No rows were written. To keep them, save without remove_data. cf.save leaves the fit and any "
    "earlier file as they were, and statsmodels' own save does not."
)

_LIBRARIES = ("patsy", "formulaic", "clusterformula")


@dataclass(frozen=True, eq=False)
class RemovedRows:
    """The rows of a fit that has been through remove_data."""

    frame: pd.DataFrame
    """statsmodels keeps it in memory. It is empty in a fit that was loaded."""
    counts: frozenset[int]
    """How many rows there were, with and without the incomplete ones."""
    coefficient_count: int

    def refuse_in_variable(self, name: str, value: object) -> None:
        for part in contents(value, skip=lambda part: isinstance(part, Partition)):
            if self._are_in(part):
                raise ClusterFormulaError(
                    f"The formula takes training rows from the variable {name!r}, so remove_data "
                    "cannot remove them. Put them in the data frame and name the columns in the "
                    f"formula, or compute what it needs from them beforehand. {_AFTERWARDS}"
                )

    def refuse_in_state(self, part: object) -> None:
        """`part` is one of the objects that the design is written as."""
        if isinstance(part, Partition) and part.membership is not None:
            raise ClusterFormulaError(
                f"With unit=, the clusters of {', '.join(part.columns)} hold the labels of "
                f"{len(part.membership.labels):,} training units, so remove_data cannot remove "
                "them. To share a fit that places every unit by its rows, keep unit= and fit with "
                f"partition=cf.partition(fit).without_units(). {_AFTERWARDS}"
            )
        if isinstance(part, Partition) and part.rule.stored_row_count:
            remedy = "Use kcluster, or hcluster on one column, which store no rows."
            if part.tree is None:
                remedy = "No other rule could meet min_size here: lower it, or lower k."
            raise ClusterFormulaError(
                f"The clusters of {', '.join(part.columns)} assign new rows by their "
                f"{part.rule.stored_row_count} distinct training rows, so remove_data cannot "
                f"remove them. {remedy} {_AFTERWARDS}"
            )
        length = _length(part)
        if length <= self.coefficient_count + _SPARE_KNOTS or isinstance(part, dict | bytes):
            return
        if length in self.counts or self._has_training_values(part):
            raise ClusterFormulaError(
                f"A stateful transform in the formula keeps {length} values of the training rows, "
                "so remove_data cannot remove them. Compute that column in the data frame, and "
                f"name it in the formula. {_AFTERWARDS}"
            )

    def _are_in(self, part: object) -> bool:
        if self._has_all_columns(part):
            return True
        length = _length(part)
        if isinstance(part, (dict, *COLLECTIONS)) and length <= self.coefficient_count:
            # Most likely levels, or the attributes of an object.
            return length in self.counts and len(_fractions(part)) >= length
        if length in self.counts:
            return True
        # subset= fits fewer rows than the variable has. A long dict is more likely a lookup table.
        if self.counts and length > min(self.counts) and not isinstance(part, dict | bytes):
            return True
        return self._has_training_values(part)

    def _has_all_columns(self, part: object) -> bool:
        if not isinstance(part, pd.DataFrame) or part.empty or self.frame.columns.empty:
            return False
        return bool(self.frame.columns.isin(part.columns).all())

    def _has_training_values(self, part: object) -> bool:
        """Whether it shares more values with the frame than knots at quantiles would."""
        values = _fractions(part)
        if len(values) <= self.coefficient_count:
            return False
        is_shared = np.zeros(len(values), dtype=bool)
        for column in _float_columns(self.frame):
            is_shared |= pd.Index(values).isin(column)
        return int(is_shared.sum()) > self.coefficient_count


def _length(part: Any) -> int:
    if isinstance(part, (dict, *COLLECTIONS)):
        return len(part)
    if isinstance(part, str | type):
        return 0
    return max(shape_of(part) or (0,))


def _fractions(part: Any) -> Floats:
    """The distinct values that are not whole numbers. Whole ones would match by chance."""
    if isinstance(part, dict):
        part = [*part, *part.values()]
    if isinstance(part, COLLECTIONS):
        part = np.array([item for item in part if isinstance(item, float)])
    if isinstance(part, pd.DataFrame):
        part = np.array(_float_columns(part))
    if isinstance(part, pd.Series | pd.Index):
        part = part.to_numpy()
    if not isinstance(part, np.ndarray) or part.dtype.kind != "f":
        return np.empty(0)
    values = np.asarray(part, dtype=float).ravel()
    values = values[np.isfinite(values)]
    return np.unique(values[values != np.round(values)])


def _float_columns(frame: pd.DataFrame) -> list[Floats]:
    columns = [column for _, column in frame.items() if column.dtype.kind == "f"]
    return [column.to_numpy(float, na_value=np.nan) for column in columns]


class PortableDesign(Storable, tag="design"):
    """A design that survives pickling, on its way to the workers or in a saved result."""

    def __init__(self, spec: Spec, data_columns: Sequence[str]) -> None:
        self._spec = spec
        self._data_columns = list(data_columns)

    @cached_property
    def design(self) -> Design:
        return engine_of(self._spec).read(self._spec)

    def to_state(self) -> State:
        state = spec_state(self._spec, self._data_columns)
        return {**state, "data_columns": self._data_columns}

    @classmethod
    def from_state(cls, state: State) -> "PortableDesign":
        return cls(load_spec(state), state["data_columns"])


def spec_state(
    spec: Spec, data_columns: Iterable[Hashable], removed_rows: RemovedRows | None = None
) -> State:
    """The pickled design, and beside it the user's functions and classes that it calls.

    Those are left to whoever is pickling or copying, so that a local function can be deep-copied,
    or sent by cloudpickle. `removed_rows` is given if no training rows may be saved.
    """
    stream = io.BytesIO()
    pickler = _DesignPickler(
        stream,
        engine=engine_of(spec),
        data_columns=set(data_columns),
        removed_rows=removed_rows,
    )
    try:
        pickler.dump(spec)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise ClusterFormulaError(
            f"The formula uses an object that cannot be saved ({error}). "
            "Define it in an importable module."
        ) from error
    return {"design": stream.getvalue(), "functions": pickler.functions}


def load_spec(state: State) -> Spec:
    """Read what `spec_state` wrote, in this release or an earlier one."""
    return _DesignUnpickler(state["design"], state["functions"]).load()


def _is_unimportable_class(obj: object) -> bool:
    """Another process cannot import a class from a notebook, or from inside a function."""
    if not isinstance(obj, type):
        return False
    return obj.__module__ == "__main__" or "<locals>" in obj.__qualname__


class _DesignUnpickler(pickle.Unpickler):
    def __init__(self, design: bytes, functions: list[FunctionType]) -> None:
        super().__init__(io.BytesIO(design))
        self._functions = functions

    def persistent_load(self, position: int) -> FunctionType:
        return self._functions[position]

    def find_class(self, module: str, name: str) -> Any:
        return version1.find(module, name) or super().find_class(module, name)


class _DesignPickler(pickle.Pickler):
    """Pickles what the engines cannot: patsy's objects, modules, and only the names in use."""

    def __init__(
        self,
        stream: io.BytesIO,
        *,
        engine: Engine,
        data_columns: set[Hashable],
        removed_rows: RemovedRows | None,
    ) -> None:
        super().__init__(stream, protocol=4)
        self._engine = engine
        self._data_columns = data_columns
        self._removed_rows = removed_rows
        self.functions: list[object] = []

    def persistent_id(self, obj: object) -> int | None:
        if self._removed_rows is not None:
            self._removed_rows.refuse_in_state(obj)
        if not (isinstance(obj, FunctionType) or _is_unimportable_class(obj)):
            return None
        library = str(obj.__module__).partition(".")[0]
        if library in _LIBRARIES or hasattr(obj, "__patsy_stateful_transform__"):
            return None
        self.functions.append(obj)
        return len(self.functions) - 1

    def reducer_override(self, obj: object) -> Any:
        if isinstance(obj, ModuleType):
            return importlib.import_module, (obj.__name__,)
        public = reduced_public(obj)
        if public is not None:
            return public
        # patsy.stateful_transform returns a function that bears the name of the class it wraps.
        if isinstance(obj, FunctionType) and isinstance(vars(obj).get("__wrapped__"), type):
            return patsy.stateful_transform, (vars(obj)["__wrapped__"],)
        saved = self._engine.saved_form(obj, self._worth_keeping)
        if saved is None:
            return NotImplemented
        return reduced_attributes(*saved)

    def _worth_keeping(self, names: Mapping[str, Any], codes: list[str]) -> dict[str, Any]:
        """Engines capture every name in a factor, even one that the data shadows."""
        kept = {name: value for name, value in names.items() if name not in self._data_columns}
        if self._removed_rows is None:
            return kept
        # What only learning needed, such as weights, may hold rows.
        used = set().union(*map(names_in, codes))
        kept = {name: value for name, value in kept.items() if name in used}
        for name, value in kept.items():
            self._removed_rows.refuse_in_variable(name, value)
        return kept
