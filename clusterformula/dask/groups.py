"""Groups of dependent rows, which may span the chunks of a Dask frame.

A group is known by a 64-bit key that each chunk works out from the label alone, so no table of
labels travels to the workers.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from clusterformula.arrays import Bools, Ints
from clusterformula.chunks import Chunks
from clusterformula.dask.passes import FrameChunks
from clusterformula.errors import ClusterFormulaError

_Chunk = TypeVar("_Chunk")
_Other = TypeVar("_Other")
_Summary = TypeVar("_Summary")

# Their keys take 40 MB. Two of so many text labels share a key with a chance under 1e-6.
MOST_GROUPS = 5_000_000
# Sums by group in one pass: 20 MB. A worker holds about a dozen such summaries while it merges.
_MOST_SUMS = 2_500_000
# A draw of fewer groups than this could be empty.
_FEWEST_IN_A_PART = 100
# One group shows nothing of the spread between groups.
_FEWEST_HELD_OUT = 2


class GroupColumn(NamedTuple):
    name: str
    is_text: bool = False
    """Whether the keys are hashes, which are unsigned and have no order of their own."""

    def keys(self, chunk: pd.DataFrame) -> Ints:
        keys = _Labels.of(chunk[self.name]).keys
        return keys.view(np.uint64) if self.is_text else keys


class _Labels(NamedTuple):
    distinct: Ints
    """The key of each label."""
    codes: Ints
    is_text: bool

    @classmethod
    def of(cls, column: "pd.Series[Any]") -> "_Labels":
        codes, labels = pd.factorize(column)
        if isinstance(labels, pd.CategoricalIndex):
            labels = labels.categories[labels.codes]
        if isinstance(labels, pd.DatetimeIndex | pd.TimedeltaIndex):
            return cls(labels.as_unit("us").asi8, codes, is_text=False)
        if labels.dtype.kind in "biu":
            return cls(labels.to_numpy().astype(np.int64), codes, is_text=False)
        if labels.dtype.kind == "f":
            # A column of integers has floats in just those chunks where one is missing.
            values = labels.to_numpy(dtype=float)
            is_whole = (values == np.rint(values)) & (np.abs(values) < 2.0**63)
            keys = values.view(np.int64).copy()
            keys[is_whole] = values[is_whole]
            return cls(keys, codes, is_text=False)
        hashes = pd.util.hash_array(labels.to_numpy(dtype=object), categorize=False)
        return cls(hashes.view(np.int64), codes, is_text=len(labels) > 0)

    @property
    def keys(self) -> Ints:
        """Of each row. Those without a label are not fitted, so any key will do for them."""
        return np.append(self.distinct, 0)[self.codes]


@dataclass(frozen=True)
class _Census:
    name: str
    keys: Ints
    is_text: bool

    @classmethod
    def of(cls, name: str, chunk: pd.DataFrame) -> "_Census":
        labels = _Labels.of(chunk[name])
        return cls(name, labels.distinct, labels.is_text)

    @classmethod
    def merged(cls, parts: list["_Census"]) -> "_Census":
        name = parts[0].name
        keys = np.sort(np.concatenate([part.keys for part in parts]))
        keys = np.delete(keys, np.flatnonzero(keys[1:] == keys[:-1]))
        if len(keys) > MOST_GROUPS:
            raise ClusterFormulaError(
                f"groups={name!r} has more than {MOST_GROUPS:,} groups, the limit on Dask. Name "
                "larger groups; or, if each has one row, leave groups= out and use cov_type='HC0'."
            )
        return cls(name, keys, any(part.is_text for part in parts))


@dataclass(frozen=True)
class FrameGroups:
    """What one pass over a column of labels finds."""

    column: GroupColumn
    keys: Ints

    @classmethod
    def of(cls, frame: Any, name: str) -> "FrameGroups":
        census = FrameChunks.of(frame, [name]).reduce(partial(_Census.of, name), _Census.merged)
        return cls(GroupColumn(name, census.is_text), census.keys)

    def read(self, table: FrameChunks, convert: Callable[[pd.DataFrame], _Chunk]) -> Chunks[_Chunk]:
        return _GroupedChunks(lambda part: part.map(convert), table, self.column, len(self.keys))

    def held_out_count(self, one_in: int) -> int:
        count = len(self.keys)
        return min(max(round(count / one_in), _FEWEST_HELD_OUT), count // 2)

    def split(self, table: FrameChunks, one_in: int, seed: int) -> tuple[FrameChunks, FrameChunks]:
        """Training rows, and the rows of one group in `one_in`."""
        count = len(self.keys)
        if count < 2:
            raise ClusterFormulaError(
                f"All rows are in one group of {self.column.name}, so none can be held out. Name "
                "another column as groups=, or pass cv=None."
            )
        held = self.held_out_count(one_in)
        salt = np.random.default_rng(seed).integers(2**64, dtype=np.uint64)
        cut = np.partition(_draws(self.keys, salt), held)[held]
        is_held = partial(_is_drawn_below, self.column, salt, cut)
        return table.where(lambda chunk: ~is_held(chunk)), table.where(is_held)


@dataclass(frozen=True)
class _GroupedChunks(Chunks[_Chunk]):
    """Sums that would crowd a worker's memory are gathered for some groups at a time."""

    reader: Callable[[FrameChunks], Chunks[_Chunk]]
    table: FrameChunks
    column: GroupColumn
    count: int

    def map(self, convert: Callable[[_Chunk], _Other]) -> Chunks[_Other]:
        def reader(table: FrameChunks) -> Chunks[_Other]:
            return self.reader(table).map(convert)

        return _GroupedChunks(reader, self.table, self.column, self.count)

    def reduce(
        self,
        summarise: Callable[[_Chunk], _Summary | None],
        merge: Callable[[list[_Summary]], _Summary],
    ) -> _Summary:
        return self.reader(self.table).reduce(summarise, merge)

    def in_whole_groups(self, width: float) -> Sequence[Chunks[_Chunk]]:
        parts = min(math.ceil(self.count * width / _MOST_SUMS), self.count // _FEWEST_IN_A_PART)
        if parts <= 1:
            return [self]
        return [
            replace(self, table=self.table.where(partial(_is_in, self.column, own, parts)))
            for own in range(parts)
        ]


def _draws(keys: Ints, salt: np.uint64) -> Ints:
    return pd.util.hash_array(keys.view(np.uint64) ^ salt)


def _is_drawn_below(
    column: GroupColumn, salt: np.uint64, cut: np.uint64, chunk: pd.DataFrame
) -> Bools:
    is_below: Bools = _draws(column.keys(chunk), salt) < cut
    return is_below


def _is_in(column: GroupColumn, part: int, parts: int, chunk: pd.DataFrame) -> Bools:
    is_in: Bools = _draws(column.keys(chunk), np.uint64(0)) % np.uint64(parts) == part
    return is_in
