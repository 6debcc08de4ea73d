"""A design that can travel."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from clusterformula.formula.patsy_engine import engine
from clusterformula.model.saving import dump_design, load_design


class PortableDesign:
    """A patsy design that survives pickling, on its way to the workers or in a saved result, which names this class."""

    def __init__(self, spec: Any, data_columns: Sequence[str]) -> None:
        self._spec, self._data_columns = spec, list(data_columns)

    @cached_property
    def design(self) -> Any:
        return engine.read(self._spec)

    def __getstate__(self) -> Any:
        return dump_design(self._spec, self._data_columns), self._data_columns

    def __setstate__(self, state: Any) -> None:
        self._spec, self._data_columns = load_design(*state[0]), state[1]
