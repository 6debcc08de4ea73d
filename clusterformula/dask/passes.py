"""A Dask frame as chunks of rows: one pass over them, reduced to a small summary on the workers.

Every pass goes through `FrameChunks.reduce`, which shows its progress, and lets each task's
temporary arrays reuse memory. Rows are held out by their values, since after a merge they come in a
new order on each pass.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import dask
import numpy as np
import pandas as pd
from dask.base import get_scheduler
from dask.callbacks import Callback
from distributed import Client, as_completed
from numpy.typing import NDArray

from clusterformula.arrays import Bools, batches, run_starts
from clusterformula.chunks import Chunks
from clusterformula.errors import ClusterFormulaError
from clusterformula.progress import pass_bar, shows_passes

# Below the mmap threshold, so that the pieces lie side by side on the heap.
_PIECE_BYTES = 120_000

_Bits = NDArray[np.uint64]

# 2**64 over the golden ratio, the multiplier of Fibonacci hashing.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)

_Chunk = TypeVar("_Chunk")
_Other = TypeVar("_Other")
_Summary = TypeVar("_Summary")
_Filter = Callable[[pd.DataFrame], Bools]

# Dask's own default for tree reductions.
_FAN_IN = 8
# Clustering has a few numbers for each row, and takes a sample of each chunk.
_CHUNK_ROWS = 500_000
# A design has dozens. Smaller chunks than this spend their time in evaluating the formula.
_DESIGN_CHUNK_ROWS = 125_000
# Room for the temporaries of a chunk.
_HEAP_BYTES_PER_ROW = 200


@contextmanager
def reserved_heap(size: int) -> Iterator[None]:
    """Inside, arrays of up to `size` bytes in all take the place of those freed before them.

    Dask starts its workers with MALLOC_TRIM_THRESHOLD_ set, which also fixes glibc's mmap threshold
    at 128 KB (see mallopt(3)). Each larger array then gets fresh pages from the kernel, and their
    faults take longer than the arithmetic. But malloc asks the kernel only if it has no free
    stretch that is long enough, and it gives back only the end of its heap. So a task makes such a
    stretch, and holds what lies after it. No setting of the process changes, and pages that are not
    used cost nothing.
    """
    pieces = [np.empty(_PIECE_BYTES, dtype=np.uint8) for _ in range(size // _PIECE_BYTES)]
    del pieces[:-1]
    yield


def is_drawn(one_in: int, seed: int, chunk: pd.DataFrame) -> Bools:
    """One row in `one_in`. Equal rows are told apart by their rank, so they fall on both sides."""
    hashes = np.full(len(chunk), np.random.default_rng(seed).integers(2**64, dtype=np.uint64))
    for _, column in chunk.items():
        _mix_in(hashes, _bits(column))
    # Sorting the values alone is several times faster than finding their order.
    starts = run_starts(np.sort(hashes))
    if len(starts) < len(hashes):
        ranks = np.arange(len(hashes)) - np.repeat(starts, np.diff(starts, append=len(hashes)))
        hashes[np.argsort(hashes)] += ranks.astype(np.uint64)
    drawn = np.empty(len(chunk), dtype=bool)
    for rows in batches(len(chunk), width=4):
        drawn[rows] = pd.util.hash_array(hashes[rows]) < np.uint64(2**64 // int(one_in))
    return drawn


def _bits(column: "pd.Series[Any]") -> _Bits:
    if column.dtype in (np.float64, np.int64):
        return column.to_numpy().view(np.uint64)
    return np.asarray(pd.util.hash_pandas_object(column, index=False), dtype=np.uint64)


def _mix_in(hashes: _Bits, bits: _Bits) -> None:
    """This only has to keep rows apart. pandas' hash is then needed once, not for each column."""
    for rows in batches(len(hashes), width=4):
        part = hashes[rows]
        part ^= bits[rows]
        part *= _MULTIPLIER
        part ^= part >> _HALF


@dataclass(frozen=True)
class FrameChunks(Chunks[pd.DataFrame]):
    """Some rows of a Dask frame, as delayed pandas frames."""

    frame: Any
    shows_progress: bool
    """As the call that made the table asked. It holds for later passes of its result too."""
    filters: tuple[_Filter, ...] = ()

    @classmethod
    def of(cls, frame: Any, wanted: Iterable[str] | None = None) -> "FrameChunks":
        """Selecting the `wanted` columns first lets Dask skip the others in a Parquet file."""
        if not hasattr(frame, "to_delayed") or not hasattr(frame, "_meta"):
            raise ClusterFormulaError(
                f"Expected a Dask DataFrame, not {type(frame).__name__}. For pandas, use smf.ols."
            )
        if frame.ndim == 1:
            frame = frame.to_frame()
        if wanted is not None:
            frame = frame[[name for name in frame.columns if name in wanted]]
        return cls(frame, shows_passes())

    @property
    def empty(self) -> pd.DataFrame:
        empty: pd.DataFrame = self.frame._meta
        return empty

    @cached_property
    def chunks(self) -> list[Any]:
        chunks: list[Any] = self.frame.to_delayed()
        for is_kept in self.filters:
            chunks = list(map(dask.delayed(partial(_kept, is_kept)), chunks))
        return chunks

    def reading(self, wanted: Iterable[str]) -> "FrameChunks":
        """For passes that use only the `wanted` columns. A filter may need the others too."""
        if self.filters:
            return self
        return replace(self, frame=FrameChunks.of(self.frame, wanted).frame)

    def split(self, one_in: int, seed: int) -> tuple["FrameChunks", "FrameChunks"]:
        """Training rows and held-out rows. The draw does not depend on the order of the rows."""
        is_held = partial(is_drawn, one_in, seed)
        return self.where(lambda chunk: ~is_held(chunk)), self.where(is_held)

    def where(self, is_kept: _Filter) -> "FrameChunks":
        """The rows that `is_kept` picks from each whole chunk."""
        return replace(self, filters=(*self.filters, is_kept))

    def map(self, convert: Callable[[pd.DataFrame], _Chunk]) -> Chunks[_Chunk]:
        return _Converted(self, convert)

    def reduce(
        self,
        summarise: Callable[[pd.DataFrame], _Summary | None],
        merge: Callable[[list[_Summary]], _Summary],
        chunk_rows: int = _CHUNK_ROWS,
    ) -> _Summary:
        """Summaries merge in a fixed tree, so the result does not depend on the workers' timing."""
        merging = dask.delayed(partial(_merged, merge))
        summarising = dask.delayed(partial(_summarised, summarise, merge, chunk_rows))
        by_chunk = [summarising(chunk) for chunk in self.chunks]
        summaries = by_chunk
        while len(summaries) > 1:
            starts = range(0, len(summaries), _FAN_IN)
            summaries = [merging(summaries[start : start + _FAN_IN]) for start in starts]
        with pass_bar(len(by_chunk), self.shows_progress) as bar:
            summary: _Summary | None = _computed(summaries[0], by_chunk, bar.update)
        if summary is None:
            raise ClusterFormulaError(
                "There are no complete rows: the data is empty, or each row has a missing value."
            )
        return summary


@dataclass(frozen=True)
class _Converted(Chunks[_Chunk]):
    """Each pass reads and converts the chunks again, so that memory does not grow with the rows."""

    table: FrameChunks
    convert: Callable[[pd.DataFrame], _Chunk]

    def map(self, convert: Callable[[_Chunk], _Other]) -> Chunks[_Other]:
        return _Converted(self.table, partial(_composed, self.convert, convert))

    def reduce(
        self,
        summarise: Callable[[_Chunk], _Summary | None],
        merge: Callable[[list[_Summary]], _Summary],
    ) -> _Summary:
        on_frame = partial(_composed, self.convert, summarise)
        return self.table.reduce(on_frame, merge, _DESIGN_CHUNK_ROWS)


def _computed(result: Any, steps: list[Any], on_step: Callable[[], object]) -> Any:
    """Compute `result`, and report each of the `steps` that it depends on as that is finished."""
    client = getattr(get_scheduler(), "__self__", None)
    if not isinstance(client, Client):
        keys = {step.key for step in steps}
        with Callback(posttask=lambda key, *_: key in keys and on_step()):
            return result.compute()
    # A future for a step itself would keep its summary on a worker.
    future, *signals = client.compute([result, *map(dask.delayed(_nothing), steps)])
    try:
        for signal in as_completed(signals, loop=client.loop):
            if signal.status == "error":
                break
            signal.release()
            on_step()
        return future.result()
    finally:
        # After an error or an interrupt, the workers need not go on.
        client.cancel([future, *signals])


def _nothing(_: object) -> None:
    pass


def _composed(first: Callable[[Any], Any], second: Callable[[Any], Any], chunk: Any) -> Any:
    return second(first(chunk))


def _summarised(
    summarise: Callable[[pd.DataFrame], _Summary | None],
    merge: Callable[[list[_Summary]], _Summary],
    chunk_rows: int,
    chunk: pd.DataFrame,
) -> _Summary | None:
    """A large chunk is cut into pieces, which bounds the temporaries whatever the partitioning."""
    summaries = []
    with _room_for(chunk):
        for start in range(0, len(chunk), chunk_rows):
            piece = chunk.iloc[start : start + chunk_rows]
            summaries.append(summarise(piece.reset_index(drop=True)))
        return _merged(merge, summaries)


def _merged(
    merge: Callable[[list[_Summary]], _Summary], summaries: list[_Summary | None]
) -> _Summary | None:
    present = [summary for summary in summaries if summary is not None]
    if len(present) > 1:
        return merge(present)
    return next(iter(present), None)


def _kept(is_kept: _Filter, chunk: pd.DataFrame) -> pd.DataFrame:
    with _room_for(chunk):
        return chunk.take(np.flatnonzero(is_kept(chunk)))


def _room_for(chunk: pd.DataFrame) -> AbstractContextManager[None]:
    return reserved_heap(_HEAP_BYTES_PER_ROW * min(len(chunk), _CHUNK_ROWS))


def merge_by_key(
    merge: Callable[[list[_Summary]], _Summary], summaries: list[dict[str, _Summary | None]]
) -> dict[str, _Summary | None]:
    """Merge several summaries that were gathered in the same pass."""
    return {key: _merged(merge, [summary[key] for summary in summaries]) for key in summaries[0]}
