"""Rows as chunks, so that each statistic is written once for memory and for Dask.

A statistic is a function from one chunk to a small summary, and summaries add up. Rows in memory
are a single chunk; a Dask frame is many, and is read again on every pass. So a caller counts its
passes, and never keeps what grows with the rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any, Generic, TypeVar

from clusterformula.errors import ClusterFormulaError

_Chunk = TypeVar("_Chunk")
_Other = TypeVar("_Other")
_Summary = TypeVar("_Summary")


class Chunks(ABC, Generic[_Chunk]):
    """Functions passed to these methods may be pickled, and sent to other processes."""

    @abstractmethod
    def map(self, convert: Callable[[_Chunk], _Other]) -> "Chunks[_Other]":
        """The same rows in another form."""

    @abstractmethod
    def reduce(
        self,
        summarise: Callable[[_Chunk], _Summary | None],
        merge: Callable[[list[_Summary]], _Summary],
    ) -> _Summary:
        """One pass over the rows: summarise each chunk, and merge those that are not None."""

    def total(self, summarise: Callable[[_Chunk], _Summary]) -> _Summary:
        """One pass over the rows: the chunks' summaries, `added` together."""
        total: _Summary = self.reduce(summarise, partial(reduce, added))
        return total

    def in_whole_groups(self, width: float) -> Sequence["Chunks[_Chunk]"]:
        """The rows in parts that split no group, and have room for `width` sums for each group."""
        return [self]

    def gathered(self) -> _Chunk:
        """All rows at once, for a method that cannot go chunk by chunk."""
        raise ClusterFormulaError("This needs the rows in memory. Fit a sample of the Dask frame.")


class InMemory(Chunks[_Chunk]):
    """A single chunk. It is made when first needed, and then kept for later passes."""

    def __init__(self, make: Callable[[], _Chunk]) -> None:
        self._make = cache(make)

    @classmethod
    def of(cls, chunk: _Chunk) -> "InMemory[_Chunk]":
        return cls(lambda: chunk)

    def map(self, convert: Callable[[_Chunk], _Other]) -> "InMemory[_Other]":
        return InMemory(lambda: convert(self.gathered()))

    def reduce(
        self,
        summarise: Callable[[_Chunk], _Summary | None],
        merge: Callable[[list[_Summary]], _Summary],
    ) -> _Summary:
        summary = summarise(self.gathered())
        assert summary is not None
        return summary

    def gathered(self) -> _Chunk:
        return self._make()


class Additive:
    """Makes a dataclass add up field by field."""

    def __add__(self: _Summary, other: _Summary) -> _Summary:
        return type(self)(**added(vars(self), vars(other)))


def added(first: Any, second: Any) -> Any:
    """The sum of two summaries. Dicts, lists and tuples add up item by item."""
    if isinstance(first, dict):
        return {key: added(value, second[key]) for key, value in first.items()}
    if isinstance(first, list | tuple):
        return type(first)(map(added, first, second))
    return first + second
