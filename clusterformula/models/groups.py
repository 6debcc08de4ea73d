"""Which rows depend on each other."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Ints
from clusterformula.columns.mistyped import is_blank
from clusterformula.errors import ClusterFormulaError
from clusterformula.models.covariance import group_codes


def is_within(finer: Ints, coarser: Ints) -> bool:
    """Whether each of the `finer` groups lies in one of the `coarser`."""
    example = np.empty(finer.max() + 1, dtype=coarser.dtype)
    example[finer] = coarser
    return np.array_equal(example[finer], coarser)


def with_units(groupings: Sequence[Ints], units: Iterable[Ints]) -> list[Ints]:
    """The groupings and the units. Where one lies within another, the coarser serves for both."""
    merged = list(groupings)
    for codes in units:
        if not any(is_within(codes, groups) for groups in merged):
            merged = [groups for groups in merged if not is_within(groups, codes)]
            merged.append(codes)
    return merged


class Groups(NamedTuple):
    labels: Any
    """An array with the user's own label for each row."""
    codes: Ints
    description: str
    is_given: bool
    """Whether they came from groups=, rather than from the fit."""
    column: str | None = None
    name: str = "the groups of the clustered errors"
    read: Callable[[pd.DataFrame], Ints | None] | None = None
    """Gives the codes of other rows, where the formula says how."""

    @classmethod
    def of_fit(cls, codes: Ints, is_in_model: bool, column: str | None) -> "Groups":
        """The model itself has groups, or else only its covariance."""
        name = "the model's groups" if is_in_model else "the groups of the clustered errors"
        return cls(codes, codes, f"{name} whole", is_given=False, column=column, name=name)

    @classmethod
    def given(cls, groups: Any, frame: pd.DataFrame, rows: Ints) -> "Groups":
        """From a column's name, or from a label for each row of `frame`."""
        column = None
        if isinstance(groups, str):
            if groups not in frame:
                raise ClusterFormulaError(f"groups={groups!r} is not a column of the data.")
            column = groups
            groups = frame[column]
        if isinstance(groups, pd.Series) and not groups.index.equals(frame.index):
            if not (groups.index.is_unique and frame.index[rows].isin(groups.index).all()):
                raise ClusterFormulaError(
                    "The index of groups does not match the data's. Name a column, or pass an "
                    "array."
                )
            groups = groups.reindex(frame.index)
        labels = np.asarray(groups)
        if labels.shape != (len(frame),):
            raise ClusterFormulaError(
                f"groups needs one label for each of the data's {len(frame)} rows, not shape "
                f"{labels.shape}."
            )
        codes = group_codes(labels[rows])
        if codes.min() < 0 or (labels.dtype.kind in "OU" and any(map(is_blank, set(labels[rows])))):
            raise ClusterFormulaError(
                "groups has missing values or blank text. Drop those rows, or give them a group."
            )
        description = f"whole groups of {column}" if column else "whole groups"
        return cls(labels[rows], codes, description, is_given=True, column=column)

    def straddle(self, first: Ints, second: Ints) -> bool:
        """Whether some group has rows among both."""
        return bool(np.isin(self.codes[first], self.codes[second]).any())


def groups_in_each(labels: Ints, groups: Ints, count: int = 0) -> Ints:
    """How many groups have rows with each label, from 0 to at least `count` - 1."""
    count = max(count, int(labels.max()) + 1)
    return np.bincount(np.unique(groups.astype(np.int64) * count + labels) % count, minlength=count)
