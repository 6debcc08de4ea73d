"""A copy of a fit that differs only in the names of its columns."""

import copy
from collections.abc import Mapping
from typing import Any


def with_column_names(fit: Any, names: Mapping[str, str]) -> Any:
    """The copy shares the fit's arrays, and nothing that renaming touches."""
    if hasattr(type(fit), "with_column_names"):
        return fit.with_column_names(names)
    result = copy.copy(getattr(fit, "_results", fit))
    result.model = copy.copy(result.model)
    original = result.model.data
    data = result.model.data = object.__new__(type(original))
    vars(data).update(vars(original), _cache=dict(original._cache))
    data.xnames = [names.get(name, name) for name in original.xnames]
    data.param_names = [names.get(name, name) for name in original.param_names]
    return type(fit)(result) if hasattr(fit, "_results") else result
