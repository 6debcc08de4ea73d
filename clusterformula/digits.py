"""Numbers as text: how many digits to show, and when to use an exponent."""

from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats

# A number outside these bounds is written with an exponent.
_SMALLEST_PLAIN = 1e-4
LARGEST_PLAIN = 1e12
# A column whose largest number is below this has no common count of decimals.
_SMALLEST_ALIGNED = 1e-3


def number(value: float, digits: int = 5) -> str:
    """At least `digits` significant digits, with an exponent only for extremes."""
    if not _SMALLEST_PLAIN <= abs(value) < LARGEST_PLAIN:
        return f"{value + 0.0:.{digits}g}"  # Adding zero drops the sign of -0.0.
    whole_digits = len(f"{abs(value):.0f}")
    return np.format_float_positional(value, max(digits, whole_digits), fractional=False, trim="-")


def with_decimals(value: float, decimals: int) -> str:
    """What rounds to zero has no sign."""
    return f"{round(value, decimals) + 0.0:.{decimals}f}"


def rounded_outwards(value: float, digits: int, is_upper: bool) -> float:
    """The nearest number at or beyond `value` that `number` writes in full with `digits`."""
    # The shortest decimal, since the float for 0.1 is itself a little above 0.1.
    decimal = Decimal(repr(float(value)))
    if abs(value) < LARGEST_PLAIN:
        digits = max(digits, decimal.adjusted() + 1)
    rounding = ROUND_CEILING if is_upper else ROUND_FLOOR
    return float(Context(prec=digits, rounding=rounding).plus(decimal))


def formatted(table: pd.DataFrame, digits: int = 5, alike: Sequence[str] = ()) -> pd.DataFrame:
    """Cells as text, with the same decimals down a column and across the columns in `alike`.

    Rounding error beside real numbers shows as 0.
    """

    def format_column(column: "pd.Series[Any]") -> "pd.Series[str]":
        if column.dtype.kind not in "fi":
            return column.astype(str)
        peers = np.asarray(table[list(alike)] if column.name in alike else column, dtype=float)
        decimals = _common_decimals(peers, digits)
        return column.map(lambda value: _cell(value, decimals))

    cells: pd.DataFrame = table.apply(format_column)
    return cells


def _common_decimals(values: Floats, digits: int) -> int | None:
    """The decimals that give the largest value `digits` digits, or None if it is extreme."""
    sizes = np.abs(values[np.isfinite(values)])
    largest = sizes.max(initial=0)
    if not _SMALLEST_ALIGNED <= largest < LARGEST_PLAIN:
        return None
    if (sizes % 1 == 0).all():
        return 0
    magnitude = max(int(np.floor(np.log10(largest))), -2)
    return max(digits - 1 - magnitude, 0)


def _cell(value: float, decimals: int | None) -> str:
    if np.isnan(value):
        return ""
    if decimals is None:
        return number(value, digits=3)
    return with_decimals(value, decimals)
