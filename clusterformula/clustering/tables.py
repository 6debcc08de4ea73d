"""The tables that a partition shows: of its clusters, and of where rows lie among them.

`centers`, `geometry` and `locations` hold values, and `report` is what is printed. They take a
partition's parts, and `Partition` calls them. On one column a cluster has both a range, which its
training rows cover, and `_boundaries`, which hold for any row that may come.
"""

from typing import Any

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering import naming
from clusterformula.clustering.extents import Extents
from clusterformula.clustering.rules import Rule
from clusterformula.clustering.units import Membership, placed_coordinates
from clusterformula.columns import Category, ColumnKind, Columns, Number
from clusterformula.digits import formatted, number
from clusterformula.tables import Report, Table

# Each round narrows a gap to one part in this many, and all of them to the last digits.
_PLACES = 1024
_ROUNDS = 5
_DIGITS = 9

# Lets the farthest training row count as inside, however its distance is rounded.
_RADIUS_TOLERANCE = 1e-9


def _boundaries(rule: Rule, extents: Extents) -> tuple[Floats, Floats]:
    """By cluster, the value that it lies above and the one that it goes up to. NaN if none."""
    breaks = rule.column_breaks
    if breaks is not None:
        return np.append(np.nan, breaks), np.append(breaks, np.nan)
    above = np.full(rule.k, np.nan)
    up_to = np.full(rule.k, np.nan)
    cycle = rule.space.circle
    assert cycle is not None
    if rule.k == 1 or not extents.sizes.all() or naming.arcs_overlap(rule.space, extents):
        return above, up_to
    order = np.argsort(cycle.phases(extents.low[:, 0]))
    following = np.roll(order, -1)
    last = extents.high[order, 0]
    gaps = cycle.phases(extents.low[following, 0] - last)
    ends = _last_places(rule, order, last, gaps)
    ends = cycle.shown(np.round(ends, _DIGITS - int(np.log10(cycle.period))))
    up_to[order] = ends
    above[following] = ends
    return above, up_to


def _last_places(rule: Rule, levels: Ints, starts: Floats, lengths: Floats) -> Floats:
    """How far each level reaches into the gap after it. Only the rule itself knows that."""
    for _ in range(_ROUNDS):
        lengths = lengths / _PLACES
        places = starts[:, None] + lengths[:, None] * np.arange(1, _PLACES)
        labels = rule.label_coordinates(rule.space.encode([places.ravel()]))
        is_own = labels.reshape(places.shape) == levels[:, None]
        starts = starts + lengths * is_own.cumprod(axis=1).sum(axis=1)
    return starts


def level_index(rule: Rule) -> pd.RangeIndex:
    return pd.RangeIndex(rule.k, name="cluster")


def centers(rule: Rule) -> pd.DataFrame:
    columns = zip(rule.space.column_kinds, rule.space.decode(rule.centers), strict=True)
    shown = [kind.show(values) for kind, values in columns]
    # Built by position, since two columns may share a name.
    table = pd.DataFrame(dict(enumerate(shown)), index=level_index(rule))
    return table.set_axis(rule.space.names, axis=1)


def geometry(rule: Rule, extents: Extents, names: tuple[str, ...] | None) -> pd.DataFrame:
    """A heading that has a variable's name is in its units. The others are as clustered."""
    if naming.has_ranges(rule):
        table = _bands(rule, extents)
    else:
        table = centers(rule).add_prefix("center_")
        own = _own_centers(rule)
        table = pd.concat([table, own.loc[:, ~own.columns.isin(table.columns)]], axis=1)
    if names is not None:
        table.insert(0, "name", list(names))
    return table


def _own_centers(rule: Rule) -> pd.DataFrame:
    table = centers(rule)
    for position, kind in enumerate(rule.space.column_kinds):
        if kind.transform is not None:
            table.iloc[:, position] = kind.in_own_units(table.iloc[:, position].to_numpy())
    return table.set_axis(rule.space.own_names, axis=1).add_prefix("center_")


def _bands(rule: Rule, extents: Extents) -> pd.DataFrame:
    space = rule.space
    (kind,) = space.kinds
    above, up_to = _boundaries(rule, extents)
    table = {
        "center": kind.show(space.decode(rule.centers)[0]),
        "lower": kind.show(naming.range_values(space, extents.low)),
        "upper": kind.show(naming.range_values(space, extents.high)),
        **_shown_boundaries(kind, above, up_to),
    }
    if kind.transform is not None:
        lower, upper = naming.own_ranges(space, extents)
        ends = _shown_boundaries(kind, kind.in_own_units(above), kind.in_own_units(up_to))
        own = {"lower": lower, "upper": upper, **ends}
        table |= {f"{kind.own_name}_{heading}": values for heading, values in own.items()}
    return pd.DataFrame(table, index=level_index(rule))


def _shown_boundaries(kind: ColumnKind, above: Floats, up_to: Floats) -> dict[str, Any]:
    """Only numbers have a value for an open end."""
    if type(kind) is Number:
        above = np.append(-np.inf, above[1:])
        up_to = np.append(up_to[:-1], np.inf)
    return {"above": kind.show_breaks(above), "up_to": kind.show_breaks(up_to)}


def locations(
    rule: Rule, extents: Extents, columns: Columns, labels: Ints, names: tuple[str, ...] | None
) -> pd.DataFrame:
    is_missing = labels < 0
    levels = np.maximum(labels, 0).astype(np.intp)
    coordinates = placed_coordinates(rule.space, columns)
    distances = rule.space.distances(coordinates, levels, rule.centers)
    is_outside = distances > extents.radii[levels] * (1 + _RADIUS_TOLERANCE)
    is_outside |= extents.is_beyond_ranges(rule, coordinates, levels)
    if rule.space.wraps and len(rule.space.kinds) == 1:
        distances = rule.space.surface_distances(coordinates, levels, rule.centers)
    table = {
        "cluster": pd.arrays.IntegerArray(levels.astype(np.int64), is_missing),
        "distance": distances,
        "outside": is_outside & ~is_missing,
    }
    if names is not None:
        table["name"] = pd.Categorical.from_codes(labels, dtype=name_dtype(names))
    return pd.DataFrame(table, index=columns.index)


def name_dtype(names: tuple[str, ...]) -> pd.CategoricalDtype:
    """It sorts in the clusters' order."""
    return pd.CategoricalDtype(list(names))


def report(
    rule: Rule,
    extents: Extents,
    *,
    method: str,
    membership: Membership | None,
    names: tuple[str, ...] | None,
) -> Report:
    """A partition as it is printed."""
    space = rule.space
    table = _printed_bands(rule, extents) if naming.has_ranges(rule) else _own_centers(rule)
    table.insert(0, "size" if membership is None else "units", naming.as_counts(extents.sizes))
    table["within_ss"] = extents.within_ss
    subject = ", ".join(space.names)
    if space.has_given_scales:
        subject += f" (divided by {', '.join(map(number, space.column_scales))})"
    elif space.is_standardised:
        subject += " (standardised)"
    if membership is not None:
        subject += f", as means of each {membership.name or 'unit'}"
        table.insert(0, "rows", membership.row_counts)
    if names is not None:
        table.insert(0, "name", list(names))
    notes = [
        f"{kind.name} is shown in the units of {kind.own_name}, except in within_ss."
        for kind in space.kinds
        if kind.transform is not None
    ]
    return [
        f"Partition of {subject}: k={rule.k}, by {method}",
        Table.of(formatted(table), corner="cluster"),
        *notes,
    ]


def band_names(rule: Rule, extents: Extents) -> list[str] | None:
    """Names that leave no gaps between the clusters of one column. None if it has no boundaries."""
    if not naming.has_ranges(rule) or rule.k == 1:
        return None
    table = _printed_bands(rule, extents)
    if "above" not in table:
        return None
    bands = [
        f"over {low} to {high}" for low, high in zip(table["above"], table["up_to"], strict=True)
    ]
    if rule.space.circle is None:
        bands[0] = f"up to {table['up_to'].iloc[0]}"
        bands[-1] = f"over {table['above'].iloc[-1]}"
    return [f"{rule.space.own_names[0]} {band}" for band in bands]


def _printed_bands(rule: Rule, extents: Extents) -> pd.DataFrame:
    table = _own_centers(rule).set_axis(["center"], axis=1)
    table["lower"], table["upper"] = naming.range_end_texts(rule.space, extents)
    (kind,) = rule.space.kinds
    above, up_to = _boundaries(rule, extents)
    if rule.space.circle is not None:
        if not np.isnan(above).any():
            table["above"] = list(map(number, above))
            table["up_to"] = list(map(number, up_to))
        return table
    if isinstance(kind, Category):
        texts = list(map(str, kind.show_breaks(above[1:])))
    else:
        texts = naming.break_texts(rule.space, extents, above[1:])
    has_infinite_ends = type(kind) is Number
    table["above"] = ["-inf" if has_infinite_ends else "", *texts]
    table["up_to"] = [*texts, "inf" if has_infinite_ends else ""]
    return table
