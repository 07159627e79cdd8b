"""What a source is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from prefetchd.data.index.builder import Builder
from prefetchd.data.storage import expect
from prefetchd.producer import Report

T = TypeVar("T")

_AHEAD = 64


class Source(Protocol):
    """One dataset in one format. A frozen dataclass: its repr names its index."""

    def read(self, builder: Builder, report: Report) -> None: ...


def reporting(
    items: Sequence[T],
    label: str,
    report: Report,
    needs: Callable[[T], Iterable[str | None]] = lambda _: (),
) -> Iterator[T]:
    """The items, with a progress bar. What the next ones `need` may be fetched meanwhile.

    That is the listing of each folder that is named, and the start of each file.
    """
    step = len(items) // 1000 + 1
    for done, item in enumerate(items):
        if done % step == 0:
            report(label, done / len(items))
        if done % _AHEAD == 0:
            for later in items[done and done + _AHEAD : done + 2 * _AHEAD]:
                for name in filter(None, needs(later)):
                    expect(name)
        yield item
