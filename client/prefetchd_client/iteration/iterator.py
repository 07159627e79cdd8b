"""The iterator over one epoch: keeps its window full, and yields batches in order."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Protocol

from prefetchd_client.binding import Binding
from prefetchd_client.datasets.served import Served
from prefetchd_client.iteration.queue import Window
from prefetchd_client.iteration.replacement import Replacements
from prefetchd_client.order.plan import Cursor, Plan, Step
from prefetchd_client.order.ranks import current_world
from prefetchd_client.wire.errors import Failure, SampleError, Stalled
from prefetchd_client.wire.layout import Parts
from prefetchd_client.wire.text import some

if TYPE_CHECKING:
    from prefetchd_client.batches.device import Mover


@dataclass
class Record:
    """How far a client has come. Only what was yielded counts."""

    cursor: Cursor
    replacements: Replacements | None
    batches: int = 0
    samples: int = 0
    wait_seconds: float = 0.0  # Inside `next`, converting batches included.
    seconds: float = 0.0  # From each epoch's first `next` to its latest batch.

    def totals(self) -> dict[str, float]:
        seconds = self.seconds
        return {
            "batches": self.batches,
            "samples": self.samples,
            "seconds": seconds,
            "wait_seconds": self.wait_seconds,
            "samples_per_second": self.samples / seconds if seconds else 0.0,
            "waiting": self.wait_seconds / seconds if seconds else 0.0,
        }


class Course(Protocol):
    """What a stream asks of the client that it belongs to."""

    record: Record
    mover: Mover | None

    def __len__(self) -> int: ...

    def following(self, epoch: int) -> Window | None:
        """The window of that epoch, if it can be known ahead."""

    def stand_ins(self) -> range | None:
        """What may replace bad samples. With None, only indices drawn nearby may."""

    def pinned(self, batch: Any) -> Any: ...


class _Taken(NamedTuple):
    asked: Step
    finish: Callable[[], Any]


class Stream:
    """As with DataLoader, iteration may go on after an error, with the next batch."""

    def __init__(
        self,
        window: Window,
        course: Course,
        confirm: Callable[[Window], Window],
        timeout: float | None,
    ) -> None:
        """`confirm` may put another window in this one's place, at the first `next`."""
        self._window: Window | None = window
        self._feed = window.binding.feed
        self._course, self._record, self._timeout = course, course.record, timeout
        self._confirm: Callable[[Window], Window] | None = confirm
        self._early: _Taken | None = None  # The next batch, on its way to the device.
        self._reached: Cursor | None = None
        self._left_at = 0.0
        self._fill(window)
        self._feed.flush()

    def __iter__(self) -> Stream:
        return self

    def __len__(self) -> int:
        return len(self._course)

    def __next__(self) -> Any:
        with self._feed.lock:
            if (window := self._window) is None:
                raise StopIteration
            begun = time.perf_counter()
            if self._confirm:
                window = self._window = self._confirm(window)
                self._confirm = None
            self._fill(window)
            taken, self._early = self._early, None
            if taken is None and window.head is None:
                self._window = None
                self._record.cursor = Cursor(window.start.epoch + 1)
                self._feed.flush()
                raise StopIteration
            step = taken.asked if taken else window.head
            assert step is not None
            try:
                batch = (taken or self._begin(window)).finish()
                if self._course.mover and window.has_arrived:
                    self._early = self._look_ahead(window)
            finally:
                if taken or window.head is None or window.head.after != step.after:
                    self._reached = step.after  # A step that failed is over too.
                since, self._left_at = self._left_at or begun, time.perf_counter()
                self._record.seconds += self._left_at - since
                self._record.wait_seconds += self._left_at - begun
            self._record.cursor = step.after
            self._record.batches += 1
            self._record.samples += len(step.indices)
            return batch

    def switch(self, binding: Binding[Served], plan: Plan | None) -> None:
        """Ask for all that was not yet yielded from another dataset, in a new `plan` if given."""
        if (window := self._window) is None or window.broken:
            return
        steps: Iterator[Step] = chain([self._early.asked] if self._early else [], window.rest())
        if plan is not None and not (self._reached and self._reached.last):
            steps = plan.steps(self._reached or window.start)
        self._early, self._window = None, Window(binding, window.start, steps)
        self._fill(self._window)
        self._feed.flush()

    def _fill(self, window: Window) -> None:
        spare = window.fill(self._feed.depth)
        if spare and (following := self._course.following(window.start.epoch + 1)):
            following.fill(spare)

    def _look_ahead(self, window: Window) -> _Taken | None:
        """The batch in hand is good, whatever happens to the next."""
        step = window.head
        assert step is not None
        try:
            return self._begin(window)
        except Exception as error:
            return None if window.head is step else _Taken(step, functools.partial(_raise, error))

    def _begin(self, window: Window) -> _Taken:
        step, parts = self._take(window)
        served, mover = window.binding.served, self._course.mover
        if mover is None:
            return _Taken(step, lambda: self._course.pinned(served.finish(served.unpack(parts))))
        receive = mover.send(served.unpack(parts))
        return _Taken(step, lambda: served.finish(receive()))

    def _take(self, window: Window) -> tuple[Step, Parts]:
        asked = window.head
        assert asked is not None
        step = asked
        draws: dict[int, int] = {}
        while True:
            answer = window.take(self._timeout)
            if answer is None:
                raise Stalled(
                    f"Rank {current_world()[0]} timed out after {self._timeout:g} s, waiting for "
                    f"the batch of samples {some(step.indices)}."
                )
            if not isinstance(answer, Failure):
                return asked, answer
            slot, replacements = answer.slot, self._record.replacements
            error = answer.error(current_world()[0], step.indices)
            if slot is None or not replacements or not isinstance(error, SampleError):
                raise error
            nearby = [*asked.indices[:slot], *asked.indices[slot + 1 :], *(asked.nearby or ())]
            if not (pool := self._course.stand_ins() or nearby):
                raise error
            name = window.binding.served.culprit(error)
            step = replacements.replace(step, slot, error, name, pool, draws.setdefault(slot, 0))
            draws[slot] += 1
            window.push(step)


def _raise(error: Exception) -> NoReturn:
    raise error
