"""What stands for a cluster term's columns in the ``linear`` formula."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats
from clusterformula.clustering.algorithms.geometry import is_noise
from clusterformula.clustering.space import layout
from clusterformula.columns import Category, Columns, read_columns
from clusterformula.columns.circular import Wrapping
from clusterformula.columns.table import has_levels
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.design import Design
from clusterformula.formula.marked import level_source, unmarked
from clusterformula.formula.syntax import as_factor, as_new_factor, label
from clusterformula.formula.term import ClusterTerm
from clusterformula.formula.transforms import as_number

# Leaves statsmodels' pseudo-inverse, which gives up at 1e15, six digits of a slope.
_WORST_CONDITION = 1e9
# Below this a product of 64-bit integers is exact, and has room for larger values in new data.
_LARGEST_PRODUCT = 2.0**53
# The sine of pi comes out as 1e-16, and a column of such values would count as a tiny predictor.
_SINE_DECIMALS = 10
# With fewer zeros than this share, as for hours and months, the plain sine is easier to read.
_FEW_ZEROS = 0.25


class _Multiplier(NamedTuple):
    """A numeric factor that a cluster term interacts with."""

    dtype: Any
    """None unless the factor is a column of the data."""
    size: float
    """Its largest absolute value, or 1 if that is less."""


def linear_factors(term: ClusterTerm, design: Design, frame: pd.DataFrame) -> list[str]:
    """The source of each factor."""
    marked = design.clusters[term](frame)
    arguments = [unmarked(argument) for argument in marked]
    sources = term.prediction_call.arguments[: len(term.call.arguments)]
    columns = term.read(arguments)
    is_starred = any(source.startswith("*") for source in sources)
    if term.partition.space.wraps and (is_starred or len(sources) != len(columns.kinds)):
        return _factors_of_table(term, design, columns, f"as_number({', '.join(sources)})")
    if is_starred:
        extra = len(term.prediction_call.arguments) - len(sources)
        values = as_number(*arguments[: len(arguments) - extra])
        return [_conditioned(f"as_number({', '.join(sources)})", values, term)]
    factors = {}
    # An argument that is a table has no source for each of its columns, so it can only be numbers.
    if len(sources) == len(columns.kinds):
        factors = _factors_of_kinds(term, design, columns, _kind_sources(term, columns, marked))
    listed: list[str] = []
    for position, source in enumerate(sources):
        if position in factors:
            listed += map(as_factor, factors[position])
        else:
            argument = arguments[position]
            is_plain = _is_numeric(argument) and not _may_overflow(argument, term, design, frame)
            written = source if is_plain else f"as_number({source})"
            listed.append(_conditioned(written, as_number(argument), term))
    return listed


def _factors_of_table(term: ClusterTerm, design: Design, given: Columns, table: str) -> list[str]:
    """For columns that have no source of their own, of which some wrap round."""
    if has_levels(given.kinds):
        raise ClusterFormulaError(
            f"In {term.call}, a table mixes categories with columns that wrap round, so the linear "
            "formula cannot be written. List the columns one by one."
        )
    sources = [table]
    if len(given.kinds) > 1:
        sources = [f"{table}[:, {position}]" for position in range(len(given.kinds))]
    factors = _factors_of_kinds(term, design, given, sources)
    listed: list[str] = []
    for position, source in enumerate(sources):
        if position in factors:
            listed += map(as_factor, factors[position])
        else:
            (values,) = given.kinds[position].as_numbers([given.values[position]])
            listed.append(_conditioned(source, values, term))
    return listed


def _kind_sources(term: ClusterTerm, given: Columns, arguments: Sequence[Any]) -> list[str]:
    """NumPy would take the sine of a small or nullable type in that type."""
    sources = list(term.prediction_call.arguments)
    space = term.partition.space
    for kind, position in zip(space.column_kinds, space.positions_in(given), strict=True):
        argument = arguments[position]
        if isinstance(kind, Category):
            sources[position] = level_source(sources[position], argument)
            continue
        is_plain = _is_numeric(argument) and argument.dtype.itemsize == np.dtype(float).itemsize
        if kind.cycle is not None and not is_plain:
            sources[position] = f"as_number({sources[position]})"
    return sources


def _factors_of_kinds(
    term: ClusterTerm, design: Design, given: Columns, sources: list[str]
) -> dict[int, list[str]]:
    """By argument, for the kinds that write their own factors. The first column gets them all."""
    space = term.partition.space
    positions = space.positions_in(given)
    factors: dict[int, list[str]] = {}
    for kind, columns, _ in layout(space.kinds):
        own = positions[columns]
        written = kind.linear_factors([sources[position] for position in own])
        if written is None:
            continue
        if isinstance(kind, Wrapping):
            shares = kind.shares_of_zeros([given.values[position] for position in own])
            written = _with_exact_zeros(written, shares, term, design)
        factors.update({position: [] for position in own})
        factors[own[0]] = written
    return factors


def _with_exact_zeros(
    factors: list[str], shares: list[float], term: ClusterTerm, design: Design
) -> list[str]:
    """Round a factor that may be 0 throughout the data, a fold, or a level that it is crossed with.

    One that is exactly 0 throughout the data is then left out as redundant.
    """
    is_crossed = any(term.factor in own and len(own) > 1 for own in design.terms)
    harmless = 0.0 if is_crossed else _FEW_ZEROS
    return [
        f"np.round({factor}, {_SINE_DECIMALS})" if share > harmless else factor
        for factor, share in zip(factors, shares, strict=True)
    ]


def _is_numeric(argument: Any) -> bool:
    """Engines would take booleans and objects for categories, and refuse times."""
    dtype = getattr(argument, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "fiu"


def _may_overflow(argument: Any, term: ClusterTerm, design: Design, frame: pd.DataFrame) -> bool:
    """formulaic multiplies the factors of an interaction in their own types, such as int8."""
    if argument.dtype == np.float64:
        return False
    codes = [code for own in design.terms if term.factor in own for code in own]
    others = [code for code in dict.fromkeys(codes) if code != term.factor]
    largest = _size(as_number(argument))
    has_integer_product = False
    for multiplier in _multipliers(others, design, frame):
        product = argument.dtype
        if isinstance(multiplier.dtype, np.dtype) and multiplier.dtype.kind in "fiu":
            product = np.result_type(product, multiplier.dtype)
        if product.itemsize < np.dtype(float).itemsize:
            return True
        has_integer_product |= product.kind in "iu"
        largest *= multiplier.size
    return has_integer_product and largest > _LARGEST_PRODUCT


def _multipliers(codes: list[str], design: Design, frame: pd.DataFrame) -> list[_Multiplier]:
    """The numeric factors among `codes`. Another cluster term stands for its columns."""
    clusters = {term.factor: term for term in design.clusters}
    dtypes = dict(frame.dtypes)
    multipliers = []
    for code in codes:
        if code in clusters:
            for argument in map(unmarked, design.clusters[clusters[code]](frame)):
                if has_levels(read_columns([argument], [None]).kinds):
                    continue
                dtype = getattr(argument, "dtype", None)
                multipliers.append(_Multiplier(dtype, _size(as_number(argument))))
            continue
        values = design.evaluate(frame, [code])[code]
        if values.ndim == 2:  # A categorical factor has one code to a row.
            multipliers.append(_Multiplier(dtypes.get(label(code)), _size(values)))
    return multipliers


def _size(values: Any) -> float:
    return float(np.nanmax(np.abs(values), initial=1.0))


def _conditioned(source: str, values: Floats, term: ClusterTerm) -> str:
    """Shift and rescale a column whose size or offset would make statsmodels lose its slope."""
    low = np.nanmin(values, axis=0)
    high = np.nanmax(values, axis=0)
    varies = high > low
    if np.isinf(term.partition.space.scales).any():
        # Rescaling would give a slope to the rounding noise that the clusters ignored.
        varies &= ~is_noise(np.ravel(low), np.ravel(high)).reshape(np.shape(low))
        if not varies.any() and np.any(high > low):
            return f"I(0 * {_as_numbers(source)})"
    span = np.where(varies, high - low, 1.0)
    size = np.hypot(1.0, np.maximum(-low, high))
    if (size / span < _WORST_CONDITION / size).all():
        return as_new_factor(source)
    unit = 10.0 ** np.floor(np.log10(span))
    return f"I(({_as_numbers(source)} - {np.asarray(low).tolist()}) / {unit.tolist()})"


def _as_numbers(source: str) -> str:
    return source if source.startswith("as_number(") else f"as_number({source})"
