"""Objects are pickled as a tag, a version and plain state, so that their classes may move.

A pickle names one function of this package, `restore`. A released tag never changes, and a change
of state comes with an `upgrades` function. This package's classes subclass `Storable`; those of
other libraries get a reducer that returns `reduced`, and a function marked with `restores`.
"""

import copyreg
import importlib
import reprlib
from collections.abc import Callable
from types import FunctionType
from typing import Any, ClassVar, TypeVar

from clusterformula.errors import ClusterFormulaError

VERSION = 2

State = dict[str, Any]
_Self = TypeVar("_Self", bound="Storable")
_Function = TypeVar("_Function", bound=Callable[[Any], Any])

_CLASSES: dict[str, type["Storable"]] = {}
_RESTORERS: dict[str, Callable[[State], Any]] = {}
_UPGRADES: dict[tuple[str, int], Callable[[Any], State]] = {}
# Importing the package defines every other tag. These wait until a tag with their prefix is met.
_LAZY_MODULES = {
    "dask": "clusterformula.dask",
    "formulaic": "clusterformula.formula.formulaic_adapter",
}

_BY_BASE: dict[type, Callable[[Any], Any]] = {}


class Storable:
    """Subclass it with ``tag=``. A released tag must never change."""

    stored_tag: ClassVar[str]

    def __init_subclass__(cls, tag: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if tag is not None:
            cls.stored_tag = tag
            _CLASSES[tag] = cls
            _RESTORERS[tag] = cls.from_state

    def to_state(self) -> State:
        """Builtin values, arrays, frames and other storable objects."""
        raise NotImplementedError

    @classmethod
    def from_state(cls: type[_Self], state: State) -> _Self:
        return cls(**state)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return reduced(self.stored_tag, self.to_state())

    def __setstate__(self, state: Any) -> None:
        """Only version 1 made an empty object and then filled it."""
        vars(self).update(vars(restore(self.stored_tag, 1, state)))


def restores(tag: str) -> Callable[[_Function], _Function]:
    """Register the function that rebuilds an object whose class cannot be a `Storable`."""

    def register(function: _Function) -> _Function:
        _RESTORERS[tag] = function
        return function

    return register


def upgrades(tag: str, version: int) -> Callable[[_Function], _Function]:
    """Register the function from a tag's state in `version` to its state in the next."""

    def register(function: _Function) -> _Function:
        _UPGRADES[tag, version] = function
        return function

    return register


def reduced(tag: str, state: State) -> tuple[Any, ...]:
    """What a reducer returns to pickle."""
    return restore, (tag, VERSION, state)


def restore(tag: str, version: int, state: Any) -> Any:
    """Rebuild what `reduced` described, in this release or an earlier one."""
    version = check_version(version, VERSION, f"saved {tag}")
    _require_tag(tag)
    for step in range(version, VERSION):
        if (tag, step) in _UPGRADES:
            state = _UPGRADES[tag, step](state)
    return _RESTORERS[tag](state)


restore.__module__ = "clusterformula.storage"


def class_tagged(tag: str) -> type[Storable]:
    _require_tag(tag)
    return _CLASSES[tag]


def _require_tag(tag: str) -> None:
    prefix = tag.partition(".")[0]
    if prefix in _LAZY_MODULES:
        importlib.import_module(_LAZY_MODULES[prefix])
    if tag not in _RESTORERS:
        raise ClusterFormulaError(
            f"This file holds a {tag!r}, which this release does not know. Upgrade "
            "clusterformula, or import the module that defines it before loading."
        )


def check_version(found: object, supported: int, what: str) -> int:
    """The version, if this release reads it. JSON tools may have turned 1 into 1.0."""
    if isinstance(found, float) and found.is_integer():
        found = int(found)
    if not isinstance(found, int) or isinstance(found, bool) or found < 1:
        raise ClusterFormulaError(
            f"This {what} is damaged: its format version is {reprlib.repr(found)}."
        )
    if found > supported:
        raise ClusterFormulaError(
            f"This {what} has format version {found}, newer than this release reads "
            f"({supported}). Upgrade clusterformula."
        )
    return found


def reduced_attributes(kind: type, attributes: State) -> tuple[Any, ...]:
    """Store an object as its class and attributes, whatever its own reducer would do."""
    if issubclass(kind, Storable):
        return reduced(kind.stored_tag, attributes)
    return reduced("object", {"kind": kind, "attributes": attributes})


def with_attributes(kind: type, attributes: State) -> Any:
    """An object that has not been through `__init__`."""
    built: Any = object.__new__(kind)
    vars(built).update(attributes)
    return built


@restores("object")
def _restore_object(state: State) -> Any:
    return with_attributes(state["kind"], state["attributes"])


def reduced_public(value: object) -> tuple[Any, ...] | None:
    """Store a public function or class by its name alone. None for any other value."""
    if not isinstance(value, FunctionType | type):
        return None
    if public_named(value.__name__) is not value:
        return None
    return reduced("public", {"name": value.__name__})


def public_named(name: str) -> Any:
    """What ``from clusterformula import name`` gives, or None if it is not public."""
    package = importlib.import_module("clusterformula")
    if name not in package.__all__:
        return None
    return getattr(package, name)


@restores("public")
def _restore_public(state: State) -> Any:
    return getattr(importlib.import_module("clusterformula"), state["name"])


def register_hierarchy(base: type, reducer: Callable[[Any], Any]) -> None:
    _BY_BASE[base] = reducer
    register_new_subclasses()


def register_new_subclasses() -> list[type]:
    """Extend each reducer to the subclasses defined since the last call, and return those."""
    added = []
    for base, reducer in _BY_BASE.items():
        kinds = [base]
        while kinds:
            kind = kinds.pop()
            kinds += kind.__subclasses__()
            if kind not in copyreg.dispatch_table:
                copyreg.pickle(kind, reducer)
                added.append(kind)
    return added
