"""Which rows to train on and which to hold out.

A `Plan` has the folds, and says which rows have dependent losses. Groups and units are held out
whole, a time series in stretches, and a frequency table observation by observation. Fixed effects
whose levels are only ever held out leave no row to score, which is noticed here.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering.options import is_integer
from clusterformula.comparison.source import Request, Scheme
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.design import Design, Values
from clusterformula.models.covariance import Groups, is_within
from clusterformula.solvers.rows import Observations

DEFAULT_FOLDS = 10
# Far below one observation's share of any real count.
_SHARE_ROUNDING = 1e-14


class Part(NamedTuple):
    """Some of the rows compared."""

    rows: Ints
    shares: Floats | None = None
    """Where rows stand for several observations, the share of each row's that is in this part."""

    def within(self, other: "Part") -> "Part":
        """For parts that hold whole rows."""
        return Part(np.intersect1d(self.rows, other.rows))

    def without(self, other: "Part") -> "Part":
        """`other` must lie within this part."""
        if self.shares is None or other.shares is None:
            return Part(self.rows[np.isin(self.rows, other.rows, invert=True, kind="table")])
        shares = self.shares.copy()
        shares[np.searchsorted(self.rows, other.rows)] -= other.shares
        is_left = shares > _SHARE_ROUNDING
        return Part(self.rows[is_left], shares[is_left])


class Fold(NamedTuple):
    train: Part
    test: Part


@dataclass(frozen=True)
class Plan:
    folds: list[Fold]
    counts: Floats
    """How many observations each row stands for."""
    scheme: Scheme
    groups: Ints | None
    """Rows with the same code are held out together."""
    units: Ints | None
    """Rows with the same code have dependent losses: a group, or one row that is held out twice."""


class FoldPlanner:
    """`rows` are the positions in `frame` of the `observations`."""

    def __init__(
        self, frame: pd.DataFrame, rows: Ints, observations: Observations, groups: Groups | None
    ) -> None:
        self._frame = frame
        self._rows = rows
        self._observations = observations
        self._groups = groups
        self._codes = groups.codes if groups else None

    def plan(self, request: Request, is_serial: bool) -> Plan:
        """`is_serial` says that the rows, in their order, are a time series."""
        cv = request.cv
        repeats = request.repeats
        if repeats is not None and not (is_integer(repeats) and repeats >= 1 and is_integer(cv)):
            raise ClusterFormulaError(
                "repeats must be a positive integer, and needs cv to be a number of folds."
            )
        if is_integer(cv) and cv >= 2:
            if is_serial and self._groups is None:
                return self._in_order(cv)
            return self._shuffled(cv, repeats or 1, request.seed)
        if hasattr(cv, "split") and not isinstance(cv, str):
            folds = self._from_splitter(cv)
            return self._given(
                folds, f"cross-validation by {type(cv).__name__}, {len(folds)} folds"
            )
        if isinstance(cv, Iterable) and not isinstance(cv, str):
            folds = self._from_positions(cv)
            noun = "fold" if len(folds) == 1 else "folds"
            return self._given(folds, f"cross-validation on {len(folds)} given {noun}")
        raise ClusterFormulaError(
            "cv must be at least 2 folds, a splitter, a list of (train, test) positions or None, "
            f"not {cv!r}."
        )

    def _shuffled(self, count: int, repeats: int, seed: int) -> Plan:
        rng = np.random.default_rng(seed)
        everything = Part(np.arange(len(self._rows)))
        folds = []
        for _ in range(repeats):
            folds += shuffled_folds(everything, self._observations.counts, self._codes, count, rng)
        description = f"{len(folds) // repeats}-fold cross-validation"
        if repeats > 1:
            description += f" repeated {repeats} times"
        if self._groups:
            description += f", holding out {self._groups.description}"
        return self._plan(folds, description, is_shuffled=True)

    def _in_order(self, count: int) -> Plan:
        """A row's neighbours would give its error away, so it is held out with them."""
        everything = np.arange(len(self._rows))
        stretches = in_stretches(len(everything), count)
        folds = [
            Fold(Part(everything[stretches != own]), Part(everything[stretches == own]))
            for own in np.unique(stretches)
        ]
        scheme = Scheme(
            f"{len(folds)}-fold cross-validation, holding out stretches of adjacent rows"
        )
        return Plan(folds, self._observations.counts, scheme, stretches, stretches)

    def _from_splitter(self, splitter: Any) -> list[Fold]:
        arguments = [self._frame.iloc[self._rows], self._observations.response]
        # scikit-learn warns if a splitter is given groups that it ignores.
        if self._groups and (self._groups.is_given or "Group" in type(splitter).__name__):
            arguments.append(self._groups.labels)
        return [_checked(pair, len(self._rows)) for pair in splitter.split(*arguments)]

    def _from_positions(self, pairs: Iterable[Any]) -> list[Fold]:
        """Explicit positions count the frame's rows, including those dropped as incomplete."""
        position = np.full(len(self._frame), -1)
        position[self._rows] = np.arange(len(self._rows))
        folds = []
        for pair in pairs:
            train, test = (position[part.rows] for part in _checked(pair, len(position)))
            folds.append(Fold(Part(train[train >= 0]), Part(test[test >= 0])))
        return folds

    def _given(self, folds: list[Fold], description: str) -> Plan:
        if not folds:
            raise ClusterFormulaError(
                "cv has no folds. If it is a generator, it may be used up: pass a list."
            )
        if self._groups and any(
            self._groups.straddle(fold.train.rows, fold.test.rows) for fold in folds
        ):
            if self._groups.is_given:
                raise ClusterFormulaError(
                    "cv puts rows of one group on both sides of a fold. Use a number of folds or "
                    "a group splitter."
                )
            description += f", splitting {self._groups.name}"
        return self._plan(folds, description, is_shuffled=False)

    def _plan(self, folds: list[Fold], description: str, is_shuffled: bool) -> Plan:
        counts = self._observations.counts
        held_out = np.zeros(len(counts))
        for rows, shares in (fold.test for fold in folds):
            held_out += np.bincount(rows, shares, len(counts))
        appearances = max(round(held_out.sum() / max(np.count_nonzero(held_out), 1), 6), 1.0)
        scheme = Scheme(description, is_shuffled, appearances)
        units = self._codes
        # The user's own folds hold out all of a row's observations together.
        if units is None and (appearances > 1 or (counts.max() > 1 and not is_shuffled)):
            units = np.arange(len(counts))
            scheme = replace(scheme, group_sizes=counts if is_shuffled else None)
        return Plan(folds, counts, scheme, self._codes, units)


def in_stretches(rows: int, count: int) -> Ints:
    """For each row, which of `count` equal runs of adjacent rows it is in."""
    return np.arange(rows) * count // max(rows, 1)


def shuffled_folds(
    part: Part, counts: Floats, groups: Ints | None, folds: int, rng: np.random.Generator
) -> list[Fold]:
    """Deal the observations of `part`, or their groups, into at most so many `folds`."""
    if groups is None and counts.max() > 1:
        return _dealt_observations(part, counts, folds, rng)
    rows = part.rows
    units = np.arange(len(rows))
    if groups is not None:
        units = np.unique(groups[rows], return_inverse=True)[1]
    sizes = np.bincount(units, counts[rows])
    if len(sizes) < 2:
        raise ClusterFormulaError(
            f"Cross-validation needs at least 2 {'rows' if groups is None else 'groups'}. "
            "Pass cv=None to skip it."
        )
    folds = min(folds, len(sizes))
    order = rng.permutation(len(sizes))
    order = order[np.argsort(-sizes[order], kind="stable")]
    # Largest first, dealt there and back, so that no fold always gets the larger share.
    turn = np.arange(len(sizes)) % (2 * folds)
    fold_of = np.empty(len(sizes), dtype=np.intp)
    fold_of[order] = np.minimum(turn, 2 * folds - 1 - turn)
    dealt = fold_of[units]
    return [Fold(Part(rows[dealt != fold]), Part(rows[dealt == fold])) for fold in range(folds)]


def _dealt_observations(
    part: Part, counts: Floats, folds: int, rng: np.random.Generator
) -> list[Fold]:
    """Each observation of a frequency table goes to a random fold, as a row of its own would.

    Dividing each count evenly instead would make every fold a copy of its training rows.
    """
    totals = counts[part.rows]
    shares = np.ones(len(totals)) if part.shares is None else part.shares
    whole = Part(part.rows, shares)
    left = np.rint(totals * shares).astype(np.int64)
    folds = min(folds, int(left.sum()))
    dealt = []
    for remaining in range(folds, 0, -1):
        drawn = rng.binomial(left, 1 / remaining)
        left -= drawn
        test = Part(part.rows[drawn > 0], (drawn / totals)[drawn > 0])
        train = whole.without(test)
        if len(test.rows) and len(train.rows):
            dealt.append(Fold(train, test))
    return dealt


def _checked(pair: Any, rows: int) -> Fold:
    parts = [_positions(part, rows) for part in pair] if isinstance(pair, Iterable) else []
    if len(parts) != 2 or not all(map(len, parts)):
        raise ClusterFormulaError(
            f"Each fold must be a pair (train, test) of row positions from 0 to {rows - 1}, "
            "not index labels."
        )
    if np.isin(parts[1], parts[0]).any():
        raise ClusterFormulaError(
            "A fold has the same row in train and test, so its error would not be held out."
        )
    return Fold(*map(Part, parts))


def _positions(part: Any, rows: int) -> Ints:
    """From positions or a mask; empty if it is neither."""
    part = np.asarray(part)
    if part.dtype == bool and part.shape == (rows,):
        return np.flatnonzero(part)
    is_valid = part.ndim == 1 and part.dtype.kind in "iu" and ((part >= 0) & (part < rows)).all()
    return part if is_valid else np.arange(0)


class FixedEffects(NamedTuple):
    factor: str
    units: Groups

    @property
    def note(self) -> str:
        return (
            f"{self.factor} gives {self.units.name} fixed effects. Clusters of whole units are "
            "collinear with those, and no row of a new or held-out unit can be scored."
        )

    def require_split_units(self, folds: Sequence[Fold]) -> None:
        """Folds that split units, such as by year, can still be scored."""
        if not any(self.units.straddle(fold.train.rows, fold.test.rows) for fold in folds):
            raise ClusterFormulaError(
                f"{self.note} Leave {self.factor} out. To test only what varies within units, "
                "such as a slope for each cluster, use compare with cv=None."
            )


def fixed_effects(
    designs: Iterable[Design], values: Values, units: Sequence[Groups]
) -> list[FixedEffects]:
    """The categorical covariates with no level that two units share."""
    return [
        FixedEffects(code, own)
        for code in _categorical_covariates(designs)
        for own in units
        if is_within(values[code], own.codes)
    ]


def unscorable_notes(designs: Iterable[Design], values: Values, folds: Sequence[Fold]) -> list[str]:
    """One for each categorical covariate whose held-out levels are never among those trained on."""
    return [
        f"{code} leaves no row to score: every held-out row has a level of it that its training "
        f"rows lack. Leave {code} out, or give cv= folds that share its levels, such as by year."
        for code in _categorical_covariates(designs)
        if not any(_shares_a_level(values[code], fold) for fold in folds)
    ]


def _shares_a_level(codes: Ints, fold: Fold) -> bool:
    return bool(np.isin(codes[fold.test.rows], codes[fold.train.rows], kind="table").any())


def _categorical_covariates(designs: Iterable[Design]) -> list[str]:
    found = []
    for design in designs:
        memberships = {term.factor for term in design.clusters}
        for code, factor in design.factors.items():
            if factor.levels is not None and code not in memberships and code not in found:
                found.append(code)
    return found
