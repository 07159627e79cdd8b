"""What a template and its workers need of a dataset, of whatever kind."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from prefetchd_client.protocol.layout import Bytes
from prefetchd_client.protocol.messages import Fork, Task, Work

Report = Callable[[str, float], None]
"""Says what is being loaded, and the fraction that is done."""


class Sink(Protocol):
    """Where a producer puts one batch."""

    def note(self, slot: int | None, file: str | None = None) -> None:
        """Name the sample in hand, by its place in the batch: a failure is blamed on it."""

    def reserve(self, header: bytes, sizes: Sequence[int]) -> list[Bytes]:
        """Once per batch: buffers of these sizes, holding stale bytes."""


class TaskSink(Sink, Protocol):
    """A worker's sink, which also knows what the daemon said of the worker and of this batch."""

    order: Fork
    task: Task


class Outcome(NamedTuple):
    """What only the producer knows of a batch that it has written."""

    samples: int
    carried: bytes | None = None  # The lane's whole state, if any worker may go on from it.


class Producer(Protocol):
    """Holds a dataset in a template, and computes its batches in the workers."""

    info: bytes
    """What clients learn when they open the dataset."""

    def fresh(self) -> bool:
        """Whether loading it again would give the same dataset."""

    def start_worker(self) -> None:
        """Called in each new worker, before its first batch."""

    def produce(self, work: Work, sink: TaskSink) -> Outcome | None:
        """Write one batch."""
