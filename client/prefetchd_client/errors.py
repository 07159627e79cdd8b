"""The errors that prefetchd raises."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from prefetchd_client.text import printable


class PrefetchError(RuntimeError):
    """The base of every error that prefetchd raises. Its text is safe to show in a terminal.

    Example:
        >>> try:
        ...     batch = next(iter(loader))
        ... except PrefetchError as error:
        ...     print(error)
    """

    def __str__(self) -> str:
        return printable(BaseException.__str__(self))


class SampleError(PrefetchError):
    """One sample could not be loaded. The iterator can go on with the next batch.

    It is also of the type that the worker raised, so `except FileNotFoundError` catches it too.

    Args:
        message: The rank, the sample and the cause.
        index: The sample's index, or None if the batch as a whole failed, as in `collate_fn`.
        file: The file that was being read, if that is known.
        traceback: The worker's traceback, as text.

    Example:
        >>> try:
        ...     batch = next(iter(loader))
        ... except SampleError as error:
        ...     print(error.index, error.file)
    """

    def __init__(
        self, message: str, index: object = None, file: str | None = None, traceback: str = ""
    ) -> None:
        RuntimeError.__init__(self, message)
        self.index = index
        self.file = file
        self.traceback = traceback

    def __reduce__(self) -> Any:
        return SampleError, (self.args[0], self.index, self.file, self.traceback)

    @classmethod
    def of_types(cls, kinds: list[type], *arguments: Any) -> SampleError:
        """Return a SampleError that is also an instance of the first of `kinds` that allows it."""
        for kind in kinds:
            with contextlib.suppress(TypeError):
                built_in: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
                error: SampleError = built_in.__new__(_sample_error_class(kind))
                SampleError.__init__(error, *arguments)
                return error
        return SampleError(*arguments)


@functools.cache
def _sample_error_class(kind: type) -> Any:
    """Return a subclass of both SampleError and `kind`, under the name of `kind`."""
    return type(kind.__name__, (SampleError, kind), {"__module__": kind.__module__})


class DataError(PrefetchError):
    """The dataset as a whole cannot be read or sent, or a checkpoint does not fit it.

    Example:
        >>> try:
        ...     loader.load_state_dict({})
        ... except DataError as error:
        ...     print(error)
    """


class BudgetError(PrefetchError):
    """A dataset or a batch does not fit in the daemon's `--memory`. The text says what would do.

    Example:
        >>> try:
        ...     batch = next(iter(loader))
        ... except BudgetError:
        ...     loader = PrefetchClient(dataset, batch_size=loader.batch_size // 2)
    """


class DaemonUnavailable(PrefetchError):
    """No daemon could be reached or started, or it turned this client away.

    Example:
        >>> try:
        ...     iter(PrefetchClient(dataset, socket="nowhere", connect_timeout=0))
        ... except DaemonUnavailable as error:
        ...     print(error)
    """


class Stalled(PrefetchError):
    """A batch did not arrive within `timeout`, or the daemon stopped answering.

    The batch is still requested, so another `next()` waits for it again.

    Example:
        >>> batches = iter(PrefetchClient(dataset, timeout=60))
        >>> try:
        ...     batch = next(batches)
        ... except Stalled:
        ...     batch = next(batches)
    """
