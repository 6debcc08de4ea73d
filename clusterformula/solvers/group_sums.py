"""Sums by group that add up over chunks, so that a group's rows may lie in any of them.

Within a chunk, groups are numbered as they appear. `ByGroup` keeps their own labels, by which the
chunks' sums are joined.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from clusterformula.arrays import Bools, Floats, Ints


def group_sums(values: Floats, groups: Ints, count: int | None = None) -> Floats:
    """From shape (any, rows) to (any, groups), for groups that are numbered from 0."""
    rows = len(groups)
    if count is None:
        count = int(groups.max()) + 1
    members = csc_array((np.ones(rows), groups, np.arange(rows + 1)), (count, rows))
    sums: Floats = (members @ values.T).T
    return sums


def numbered(groups: Ints) -> tuple[Ints, Ints]:
    """A number from 0 for each row, and the group that each number stands for."""
    return pd.factorize(groups)


@dataclass(frozen=True)
class ByGroup:
    """For the groups that have rows, in the order in which they first appear."""

    groups: Ints
    sums: Floats
    """Shape (any, groups)."""

    @classmethod
    def of(cls, groups: Ints, values: Floats) -> "ByGroup":
        """`values` has shape (any, rows)."""
        codes, present = numbered(groups)
        return cls(present, group_sums(values, codes, len(present)))

    @classmethod
    def joined(cls, parts: Sequence["ByGroup"]) -> "ByGroup":
        if len(parts) == 1:
            return parts[0]
        codes, present = numbered(np.concatenate([part.groups for part in parts]))
        sums = np.zeros((len(present), len(parts[0].sums)))
        ends = np.cumsum([len(part.groups) for part in parts])
        for part, own in zip(parts, np.split(codes, ends[:-1]), strict=True):
            sums[own] += part.sums.T
        return cls(present, sums.T)

    def __add__(self, other: "ByGroup") -> "ByGroup":
        return ByGroup.joined([self, other])

    def in_label_order(self) -> Floats:
        """The sums in the order of `group_codes`. Unsigned groups are hashes of text."""
        if self.groups.dtype.kind == "u":
            return self.sums
        return self.sums[:, np.argsort(self.groups)]


@dataclass(frozen=True)
class GroupRange:
    """For each label, the lowest and the highest group among its rows."""

    lowest: Ints
    highest: Ints

    @classmethod
    def of(cls, labels: Ints, groups: Ints, count: int) -> "GroupRange":
        limits = np.iinfo(groups.dtype)
        lowest = np.full(count, limits.max, dtype=groups.dtype)
        highest = np.full(count, limits.min, dtype=groups.dtype)
        np.minimum.at(lowest, labels, groups)
        np.maximum.at(highest, labels, groups)
        return cls(lowest, highest)

    def __add__(self, other: "GroupRange") -> "GroupRange":
        lowest = np.minimum(self.lowest, other.lowest)
        return GroupRange(lowest, np.maximum(self.highest, other.highest))

    @property
    def is_single(self) -> Bools:
        is_single: Bools = self.lowest == self.highest
        return is_single


def group_codes(labels: Any) -> Ints:
    """Numbers from 0, in the labels' own order where they have one, and -1 for a missing label."""
    labels = np.asarray(labels)
    codes: Ints = pd.factorize(labels, sort=labels.dtype.kind != "O")[0]
    return codes
