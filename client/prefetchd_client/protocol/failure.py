"""Errors as plain data, for crossing a socket."""

from __future__ import annotations

import traceback
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from prefetchd_client.errors import (
    BudgetError,
    DaemonUnavailable,
    DataError,
    PrefetchError,
    SampleError,
)
from prefetchd_client.subclasses import all_subclasses
from prefetchd_client.text import brief, first_few, one_line

_MAX_TEXT = 32_768
TRACE_HEADING = "\n\nIn the worker:\n"


class Failure(Struct, frozen=True, array_like=True):
    """An error on its way to a client. `slot` is the failed sample's place in its batch."""

    kind: Literal["sample", "data", "budget", "daemon"]
    message: str
    slot: int | None = None
    file: str | None = None
    trace: str = ""
    types: tuple[str, ...] = ()  # The error's class and its bases, by name.
    is_stop: bool = False  # Whether it was a StopIteration.

    @classmethod
    def of(
        cls,
        error: BaseException,
        kind: Literal["sample", "data"],
        slot: int | None = None,
        file: str | None = None,
    ) -> Failure:
        """Describe an error. Unless it is one of prefetchd's own, the message names its type."""
        ours = isinstance(error, PrefetchError)
        message = str(error) if ours else f"{type(error).__name__}: {error}"
        trace = "" if ours and kind == "data" else "".join(traceback.format_exception(error))
        # A StopIteration would end the rank's loop without a word.
        bases = (k for k in type(error).__mro__ if not issubclass(k, StopIteration | PrefetchError))
        types = tuple(_name(k) for k in bases if issubclass(k, Exception) and k is not Exception)
        is_stop = isinstance(error, StopIteration)
        return cls(kind, message[:_MAX_TEXT], slot, file, trace[-_MAX_TEXT:], types, is_stop)

    def error(self, rank: int, indices: Sequence[object] = (), where: str = "") -> PrefetchError:
        """Return the error to raise. `where` names the place in a stream, which has no indices."""
        trace = f"{TRACE_HEADING}{self.trace.rstrip()}" if self.trace else ""
        if self.kind == "sample":
            index = self.slot if self.slot is None or where else indices[self.slot]
            batch = f"the batch {first_few(indices)}"
            what = batch if self.slot is None else f"sample {brief(index)}"
            what = (where or what) + (f" ({one_line(self.file)})" if self.file else "")
            message = f"Rank {rank} could not load {what}: {self.message}{trace}"
            # An earlier error's class has its original's name, and must not be taken for it.
            originals = (k for k in all_subclasses(Exception) if not issubclass(k, SampleError))
            loaded = {_name(kind): kind for kind in originals}
            kinds = [loaded[name] for name in self.types if name in loaded]
            return SampleError.of_types(kinds, message, index, self.file, self.trace)
        types = {"data": DataError, "budget": BudgetError, "daemon": DaemonUnavailable}
        where = f"samples {first_few(indices)}" if indices else where
        return types[self.kind](self.message + (where and f" (Rank {rank}, {where}.)") + trace)


def summary_of(error: BaseException) -> str:
    """Return an error's text on one line, whole but for the worker's traceback."""
    return one_line(str(error).partition(TRACE_HEADING)[0])


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"
