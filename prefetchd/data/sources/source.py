"""What a source is, and how it shows its progress."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

from prefetchd.data.index.builder import Builder
from prefetchd.data.storage import ahead
from prefetchd.producer import Report

T = TypeVar("T")


class Source(Protocol):
    """One dataset in one format. A frozen dataclass: its repr names its index."""

    def read(self, builder: Builder, report: Report) -> None: ...


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Records hold no cycles, and searching their lists for some takes a tenth of the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def reporting(
    items: Sequence[T],
    label: str,
    report: Report,
    needs: Callable[[T], Iterable[object]] = lambda _: (),
) -> Iterator[T]:
    """The items, with a progress bar. `needs` gives the paths that an item's turn will read."""
    step = len(items) // 1000 + 1
    for done, item in enumerate(ahead(items, needs)):
        if done % step == 0:
            report(label, done / len(items))
        yield item
