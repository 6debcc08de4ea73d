"""The border: whatever users pass as columns becomes named float arrays, or a clear error."""

from clusterformula.columns.categories import Category, OrderedCategory
from clusterformula.columns.circular import Circular, Geo
from clusterformula.columns.kind import ColumnKind, Number, RawColumn, Reading
from clusterformula.columns.reading import (
    UNIT,
    WEIGHTS,
    RowArgument,
    as_frame,
    by_name,
    read_columns,
    read_table,
    read_weights,
)
from clusterformula.columns.table import Columns, concatenated
from clusterformula.columns.times import Datetime, Timedelta

__all__ = [
    "UNIT",
    "WEIGHTS",
    "Category",
    "Circular",
    "ColumnKind",
    "Columns",
    "Datetime",
    "Geo",
    "Number",
    "OrderedCategory",
    "RawColumn",
    "Reading",
    "RowArgument",
    "Timedelta",
    "as_frame",
    "by_name",
    "concatenated",
    "read_columns",
    "read_table",
    "read_weights",
]
