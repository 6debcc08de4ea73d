"""Clusters in words: their default names, and the ranges and boundaries of one column.

`cluster_names` tries a range, a level, a centre and a few traits in turn, and falls back on
numbers. The names are distinct, and no longer than asked for if a number fits. A range is rounded
outwards, so that it holds its rows, with as few digits as keep it apart from the next.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering.extents import Extents, Tree
from clusterformula.clustering.rules import Rule
from clusterformula.clustering.space import Space, layout
from clusterformula.columns import Category, ColumnKind
from clusterformula.columns.cycle import Cycle

# A float has at most 17 significant digits.
_DIGITS = range(3, 18)
_FEWEST_DIGITS_IN_A_TABLE = 5

LONGEST_NAME = 45
"""Of a cluster's coefficient, tag included."""

SHORTEST_COLUMN_NAME = 6
_MOST_TRAITS = 3
# A cluster differs in a column if it does by this share of the widest spread of the centres.
_NOTABLE = 0.25


def as_counts(sizes: Floats) -> Floats | Ints:
    """Integers, unless the weights were fractional."""
    if (sizes == np.rint(sizes)).all():
        return sizes.astype(np.int64)
    return sizes.copy()


def has_ranges(rule: Rule) -> bool:
    """Whether the clusters are stretches of a single column, straight or circular."""
    return rule.column_breaks is not None or rule.space.circle is not None


def range_values(space: Space, ends: Floats) -> Floats:
    """The extents' `low` or `high` on one column, as its values. An empty cluster has NaN."""
    ends = np.where(np.isfinite(ends), ends, np.nan)
    if space.circle is not None:
        return space.circle.shown(ends[:, 0])
    return space.decode(ends)[0]


def _range_texts(space: Space, extents: Extents) -> list[str]:
    """Each cluster's range on one column, with as few digits as keep the ranges apart."""
    lower, upper = range_end_texts(space, extents, _DIGITS.start)
    return list(map(space.kinds[0].range_text, lower, upper))


def own_ranges(space: Space, extents: Extents) -> tuple[Floats, Floats]:
    """The `range_values` of both ends, in the units of the column's own variable."""
    ends = range_values(space, np.concatenate([extents.low, extents.high]))
    transform = space.kinds[0].transform
    if transform is not None:
        ends = transform.invert_observed(ends)
    return ends[: len(extents.low)], ends[len(extents.low) :]


def break_texts(space: Space, extents: Extents, breaks: Floats) -> list[str]:
    """Boundaries on a line, in own units. Rounded down, but never past a training row."""
    (kind,) = space.kinds
    breaks = kind.in_own_units(breaks)
    highest_below = np.fmin(own_ranges(space, extents)[1][:-1], breaks)
    for digits in range(_FEWEST_DIGITS_IN_A_TABLE, _DIGITS.stop):
        rounded = kind.rounded_outwards(breaks, digits, is_upper=False)
        if (rounded >= highest_below).all():
            break
    return kind.texts(rounded, digits)


def range_end_texts(
    space: Space, extents: Extents, fewest_digits: int = _FEWEST_DIGITS_IN_A_TABLE
) -> tuple[list[str], list[str]]:
    """The lower and the upper end of each cluster on one column. An empty cluster has none.

    Rounded outwards, so that a range holds its rows, and finely enough that no two meet.
    """
    (kind,) = space.kinds
    has_rows = extents.sizes > 0
    low, high = (ends[has_rows] for ends in own_ranges(space, extents))
    for digits in range(fewest_digits, _DIGITS.stop):
        lower = kind.rounded_outwards(low, digits, is_upper=False)
        upper = kind.rounded_outwards(high, digits, is_upper=True)
        ends = np.stack([lower, upper])
        if space.circle is None:
            are_apart = bool((upper[:-1] < lower[1:]).all())
        else:
            lengths = (extents.high[has_rows] - extents.low[has_rows])[:, 0]
            widened = lengths + (low - lower) + (upper - high)
            are_apart = arcs_overlap(space, extents) or _are_apart(space.circle, lower, widened)
        if are_apart and np.isfinite(ends).all():
            break
    texts = np.full((2, len(has_rows)), "", dtype=object)
    texts[:, has_rows] = np.reshape(kind.texts(ends.ravel(), digits), ends.shape)
    return texts[0].tolist(), texts[1].tolist()


def arcs_overlap(space: Space, extents: Extents) -> bool:
    """A very wide cluster can reach round both sides of a tight one."""
    if space.circle is None:
        return False
    low = extents.low[extents.sizes > 0, 0]
    high = extents.high[extents.sizes > 0, 0]
    return not _are_apart(space.circle, low, high - low)


def _are_apart(cycle: Cycle, starts: Floats, lengths: Floats) -> bool:
    starts = cycle.phases(starts)
    order = np.argsort(starts)
    room = np.diff(starts[order], append=starts.min() + cycle.period)
    return bool((cycle.rounded(lengths[order]) < cycle.rounded(room)).all())


class _Trait(NamedTuple):
    """Words on either side of a column's name, which may have to be shortened."""

    before: str
    column: str
    after: str


def tag(k: int, tree: Tree | None) -> str:
    """What tells a coefficient from those of other partitions of the same columns."""
    return f"k={k}, {tree.linkage}" if tree else f"k={k}"


def _numbered(k: int) -> list[str]:
    """With leading zeros, so that they sort as text."""
    return [f"cluster {level:0{len(str(k - 1))}}" for level in range(k)]


def shortened(text: str, width: int, others: Sequence[str] = ()) -> str:
    """Without its middle, or else without a part in which it does not differ from `others`."""
    if len(text) <= width:
        return text

    def cut(whole: str, head: int) -> str:
        return whole[:head] + "…" + whole[len(whole) - (width - 1 - head) :]

    def clashes(head: int) -> int:
        return sum(cut(other, head) == cut(text, head) for other in others)

    heads = sorted(range(width), key=lambda head: abs(head - width * 0.6))
    return cut(text, min(heads, key=clashes))


def cluster_names(rule: Rule, extents: Extents, width: int) -> list[str]:
    """The most telling kind of name that fits for every cluster."""
    for names in _candidates(rule, extents, width):
        if len(set(names)) == rule.k and max(map(len, names)) <= width:
            return names
    return _numbered(rule.k)


def _candidates(rule: Rule, extents: Extents, width: int) -> Iterator[list[str]]:
    space = rule.space
    (kind, *others) = space.kinds
    is_full = extents.sizes.all()
    numbers = _numbered(rule.k)
    if has_ranges(rule) and is_full and not arcs_overlap(space, extents):
        ranges = _range_texts(space, extents)
        yield _after_column(kind, ranges, width)
        yield ranges
    elif not others and type(kind) is Category and is_full:
        texts = _level_texts(kind, rule.centers, extents)
        yield _after_column(kind, _told_apart(texts), width)
        yield texts
    centers = _center_texts(space, rule.centers)
    if len(space.names) == 1:
        yield [f"near {text}" for text in _after_column(kind, centers[0], width - len("near "))]
    else:
        columns = [f"{name} " for name in space.own_names]
        yield [
            f"{number} near " + ", ".join(map(str.__add__, columns, own))
            for number, *own in zip(numbers, *centers, strict=True)
        ]
    traits = _traits(rule, extents.sizes)
    yield [
        _with_traits(number, own, space.own_names, width)
        for number, own in zip(numbers, traits, strict=True)
    ]


def _after_column(kind: ColumnKind, texts: list[str], width: int) -> list[str]:
    room = max(width - max(map(len, texts)) - 1, SHORTEST_COLUMN_NAME)
    return [f"{shortened(kind.own_name, room)} {text}" for text in texts]


def _level_texts(kind: Category, centers: Floats, extents: Extents) -> list[str]:
    if np.isin([extents.low, extents.high], (0, 1)).all():
        return [kind.phrase(is_present) for is_present in extents.high > 0]
    # Units that move between levels can give every cluster all of them.
    return [f"{kind.levels[shares.argmax()]} ({shares.max():.0%})" for shares in centers]


def _told_apart(texts: list[str]) -> list[str]:
    """Clusters of a categorical column can share their commonest level."""
    return [
        text if texts.count(text) == 1 else f"{text} (cluster {level})"
        for level, text in enumerate(texts)
    ]


def _center_texts(space: Space, centers: Floats) -> list[list[str]]:
    """By column, with as few digits as tell the clusters apart."""
    columns = list(zip(space.column_kinds, space.decode(centers), strict=True))
    best: list[list[str]] = []
    most = 0
    for digits in _DIGITS:
        texts = [kind.texts(kind.in_own_units(values), digits) for kind, values in columns]
        count = len(set(zip(*texts, strict=True)))
        if count > most:
            best = texts
            most = count
        if count == len(centers):
            break
    return best


def _traits(rule: Rule, sizes: Floats) -> list[list[_Trait]]:
    """For each cluster, the columns in which it is furthest from the rest, furthest first."""
    shares = sizes / sizes.sum()
    deviations = rule.centers / rule.space.scales
    deviations = deviations - shares @ deviations
    rest = np.where(shares < 1, 1 - shares, 1.0)
    parts = list(layout(rule.space.kinds))
    lengths = np.column_stack(
        [np.hypot.reduce(deviations[:, own], 1, initial=0) for *_, own in parts]
    )
    spread = np.hypot.reduce(np.sqrt(shares)[:, None] * lengths, axis=0).max()
    traits = []
    for level, distances in enumerate(lengths / rest[:, None]):
        own_traits = []
        for position in np.argsort(-distances.round(9), kind="stable")[:_MOST_TRAITS]:
            kind, _, own = parts[position]
            if distances[position] > _NOTABLE * spread:
                own_traits += _traits_in(kind, rule.centers[level, own], deviations[level, own])
        traits.append(own_traits)
    return traits


def _traits_in(kind: ColumnKind, center: Floats, deviation: Floats) -> list[_Trait]:
    if type(kind) is Category:
        level = deviation.argmax()
        before = "" if center[level] > 0.5 else "more "
        return [_Trait(before, kind.name, f" {kind.levels[level]}")]
    if kind.width > 1:
        values = kind.decode(list(center[:, None]))
        texts = [kind.texts(own, _DIGITS.start)[0] for own in values]
        return [_Trait("", name, f" {text}") for name, text in zip(kind.names, texts, strict=True)]
    low, high = kind.end_words
    word = high if deviation[0] > 0 else low
    return [_Trait(f"{word} ", kind.own_name, "")]


def _with_traits(number: str, traits: list[_Trait], columns: list[str], width: int) -> str:
    """As many as fit in full. Only the first is worth shortening."""
    if not traits:
        return f"{number}, average"
    first, *others = traits
    room = width - len(f"{number}, {first.before}{first.after}")
    column = shortened(first.column, max(room, SHORTEST_COLUMN_NAME), columns)
    words = shortened(first.before + column + first.after, max(width - len(f"{number}, "), 1))
    name = f"{number}, {words}"
    for trait in others:
        longer = f"{name}, {''.join(trait)}"
        if len(longer) > width:
            break
        name = longer
    return name
