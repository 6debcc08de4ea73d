"""Learning the levels of a table's categorical columns, and applying them to other rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.columns.categories import Category
from clusterformula.columns.kind import ColumnKind
from clusterformula.columns.table import Columns


def has_levels(kinds: Sequence[ColumnKind]) -> bool:
    return any(isinstance(kind, Category) for kind in kinds)


def require_clusterable(kinds: Sequence[ColumnKind]) -> None:
    """A kind describes the whole column that was read, so a fold passes if the fit did."""
    for kind in kinds:
        kind.require_clusterable()


def narrowed(columns: Columns) -> Columns:
    """With only the levels that complete rows have."""
    if not has_levels(columns.kinds):
        return columns
    kinds = list(columns.kinds)
    for position, kind in enumerate(kinds):
        if isinstance(kind, Category):
            kinds[position] = kind.narrowed(_where_complete(columns, position))
    return conformed(columns, kinds)


def conformed(columns: Columns, kinds: Sequence[ColumnKind]) -> Columns:
    """The values as those of `kinds`, one to a column. Refuses a complete row's unseen level."""
    own_kinds = list(columns.kinds)
    values = []
    for position, (kind, given) in enumerate(zip(kinds, columns.kinds, strict=True)):
        if isinstance(kind, Category):
            values.append(kind.conform(given, _where_complete(columns, position)))
            own_kinds[position] = replace(kind, name=given.name, is_named=given.is_named)
        else:
            values.append(kind.conform(given, columns.values[position]))
    return replace(columns, kinds=tuple(own_kinds), values=tuple(values))


def unseen_as_missing(columns: Columns, kinds: Sequence[ColumnKind]) -> Columns:
    """A row with a level that `kinds` lack becomes incomplete."""
    incomplete = columns.incomplete
    for kind, given, values in zip(kinds, columns.kinds, columns.values, strict=True):
        if not isinstance(kind, Category):
            continue
        is_unknown = np.isnan(kind.match(given, values))
        if incomplete is not None:
            incomplete = incomplete | is_unknown
        elif is_unknown.any():
            incomplete = is_unknown
    return replace(columns, incomplete=incomplete)


def _where_complete(columns: Columns, position: int) -> Floats:
    if columns.incomplete is None:
        return columns.values[position]
    return np.where(columns.incomplete, np.nan, columns.values[position])
