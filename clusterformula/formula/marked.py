"""The forms in which the engines hand values over, undone.

Either engine's C() wraps a column to mark it as categorical. formulaic also gives several columns
as a dict, with its own notes under names like __kind__.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from patsy.categorical import _CategoricalBox

from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.syntax import Call, tidy


def marked_values(value: Any) -> Any:
    """What C() was given, or None if `value` did not come from C()."""
    if isinstance(value, _CategoricalBox):
        return value.data
    if hasattr(type(value), "marked_values"):
        return value.marked_values
    metadata = getattr(value, "__formulaic_metadata__", None)
    if metadata is not None and metadata.kind.value == "categorical":
        return value.__wrapped__
    return None


def unmarked(value: Any) -> Any:
    """A value of C() as a pandas categorical, and any other as it is.

    Contrasts and levels= say how to code a factor, which distances do not depend on.
    """
    values = marked_values(value)
    if values is None:
        return value
    values = unmarked(values)
    if np.ndim(values) != 1:
        raise ClusterFormulaError("C() in a cluster term takes one column. Give each its own C().")
    series = pd.Series(values, copy=False)
    if str(series.dtype).startswith("dictionary"):
        return series
    if isinstance(values, pd.Series):
        return series.astype("category")
    # A bare array has no index to disagree with those of the other columns.
    return series.astype("category").array


def level_source(source: str, value: Any) -> str:
    """Source for a categorical argument that either engine's C() codes by the levels in use."""
    call = Call.read(source)
    values = marked_values(value)
    if values is None:
        values = value
    elif call is not None and call.arguments:
        source = call.arguments[0]
    if not isinstance(values, pd.Series):
        return source
    # An unused category would get a column of zeros. Unparsing drops needless brackets.
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        if values.nunique() == len(dtype.categories):
            return source
        dtype = dtype.categories.dtype
        if not _has_pandas_na(dtype):
            return tidy(f"({source}).astype(object)")
    if _has_pandas_na(dtype):
        return tidy(f"({source}).astype(object).where(({source}).notna(), None)")
    return source


def _has_pandas_na(dtype: Any) -> bool:
    """patsy cannot read pd.NA or Arrow."""
    return getattr(dtype, "na_value", None) is pd.NA


def is_note(name: object) -> bool:
    return str(name).startswith("__")


def without_notes(columns: Mapping[Any, Any]) -> list[Any]:
    return [column for name, column in columns.items() if not is_note(name)]
