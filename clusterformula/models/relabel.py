"""A copy of a fit that differs only in the names of its columns."""

from collections.abc import Callable, Mapping
from typing import Any

from statsmodels.base.model import Model

from clusterformula.models.fitted import OwnResults


def with_column_names(fit: Any, names: Mapping[str, str]) -> Any:
    """The copy shares the fit's arrays, and nothing that renaming or reading it can change."""
    if isinstance(fit, OwnResults):
        return fit.with_column_names(names)
    original = fit.model.data
    renamed = with_own_data(fit)
    renamed.model.data.xnames = [names.get(name, name) for name in original.xnames]
    renamed.model.data.param_names = [names.get(name, name) for name in original.param_names]
    return renamed


def with_own_data(fit: Any) -> Any:
    """A copy whose ``model.data`` can be given other attributes. It shares the fit's arrays."""
    result = _twin(getattr(fit, "_results", fit))
    result.model = _twin(result.model)
    result.model.data = _twin(result.model.data)
    return type(fit)(result) if hasattr(fit, "_results") else result


def with_names_changed(fit: Any, change: Callable[[str], str]) -> Any:
    """With `change` made to the names of the coefficients and the response, if it alters any.

    Other packages' results are left as they are.
    """
    if isinstance(fit, OwnResults):
        return fit.with_column_names({name: change(name) for name in fit.params.index})
    if not isinstance(getattr(fit, "model", None), Model):
        return fit
    data = fit.model.data
    texts = [name for name in [*data.param_names, data.ynames] if isinstance(name, str)]
    names = {name: change(name) for name in texts}
    if list(names) == list(names.values()):
        return fit
    changed = with_column_names(fit, names)
    if isinstance(data.ynames, str):
        changed.model.data.ynames = names[data.ynames]
    return changed


def _twin(original: Any) -> Any:
    """Unlike copy.copy, this runs no __setstate__, which resets a negative binomial's state."""
    twin = object.__new__(type(original))
    vars(twin).update(vars(original))
    if "_cache" in vars(original):
        twin._cache = dict(original._cache)
    return twin
