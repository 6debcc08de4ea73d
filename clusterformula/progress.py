"""Progress bars that stay hidden during short waits."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NoReturn, TypeVar

from tqdm import tqdm

_Item = TypeVar("_Item")
_QUIET_SECONDS = 2.0
_REDRAW_SECONDS = 0.5


def tracked(items: Sequence[_Item], description: str, show: bool) -> Iterable[_Item]:
    if not show:
        return items
    return tqdm(
        items, desc=description, delay=_QUIET_SECONDS, leave=False, mininterval=_REDRAW_SECONDS
    )


@dataclass
class _Call:
    shows_progress: bool
    start: float
    passes: int = 0


_CALL: ContextVar[_Call | None] = ContextVar("call", default=None)


@contextmanager
def counted_passes(show: bool) -> Iterator[None]:
    """Number the passes over the data that are made inside, and time them as one wait."""
    token = _CALL.set(_Call(show, time.monotonic()))
    try:
        yield
    finally:
        _CALL.reset(token)


def shows_passes() -> bool:
    """What the running call asked for."""
    call = _CALL.get()
    return call is None or call.shows_progress


def pass_bar(chunks: int, show: bool) -> "tqdm[NoReturn]":
    """A bar over the chunks of one pass, since the number of passes may not be known."""
    call = _CALL.get() or _Call(show, time.monotonic())
    call.passes += 1
    waited = time.monotonic() - call.start
    return tqdm(
        total=chunks,
        desc=f"Pass {call.passes} over the data",
        unit="chunk",
        delay=max(_QUIET_SECONDS - waited, 0),
        leave=False,
        mininterval=_REDRAW_SECONDS,
        disable=not show,
    )
