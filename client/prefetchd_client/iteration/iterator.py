"""The iterator that `iter(loader)` returns."""

from __future__ import annotations

import dataclasses
import functools
import time
import weakref
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple, NoReturn

from prefetchd_client.errors import SampleError
from prefetchd_client.iteration.parts import LoaderParts
from prefetchd_client.iteration.queue import PrefetchQueue
from prefetchd_client.order.ranks import current_world
from prefetchd_client.order.steps import Cursor, Step
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.protocol.layout import Parts


class _Taken(NamedTuple):
    """A batch that has left the queue. With `device=`, its copy is under way."""

    step: Step
    finish: Callable[[], Any]


class EpochIterator:
    """Yields one epoch's batches in order, and keeps the following ones requested.

    As with DataLoader, iteration may go on after an error, with the next batch. And as there, a
    loader with persistent workers has one epoch at a time: an older iterator continues the newest.
    """

    def __init__(self, parts: LoaderParts) -> None:
        self._parts, self._order = parts, parts.order
        self._session = parts.dataset.session
        self._timeout = parts.arguments.timeout or None
        self._early: _Taken | None = None  # The next batch, on its way to the device.
        self._reached: Cursor | None = None  # After the latest step, even one that failed.
        self._left_at = 0.0  # When `next` last returned.
        self._confirmed = False
        self._queue: PrefetchQueue | None = None  # None once the epoch is over.
        self._successor: EpochIterator | None = None
        with self._session.lock:
            self._start(parts.begin())
            self._session.epochs.add(self)
            if parts.arguments.persistent_workers:
                if earlier := parts.latest and parts.latest():
                    earlier.close()
                    earlier._successor = self
                parts.latest = weakref.ref(self)

    def __bool__(self) -> bool:
        return True

    def close(self) -> None:
        """End the epoch here. Workers that do not persist have ended when this returns."""
        with self._session.lock:
            queue, self._queue, self._early = self._queue, None, None
            if queue:
                self._parts.release(queue)
            self._session.epochs.discard(self)
            self._session.flush()

    def __iter__(self) -> EpochIterator:
        return self

    def __len__(self) -> int:
        return len(self._order)

    def __next__(self) -> Any:
        with self._session.lock:
            if (queue := self._queue) is None:
                if self._successor:
                    return next(self._successor)
                raise StopIteration
            begun, stats = time.perf_counter(), self._parts.stats
            if not self._confirmed:
                queue = self._confirm(queue)
            self._fill(queue, due=1)
            taken, self._early = self._early, None
            if (step := taken.step if taken else queue.next_step(self._timeout)) is None:
                self._end(queue)
            try:
                batch = (taken or self._take(queue, step)).finish()
                if self._parts.mover and queue.has_arrived:
                    self._early = self._take_early(queue)
            finally:
                if taken or queue.head is None or queue.head.after != step.after:
                    self._reached = step.after
                since, self._left_at = self._left_at or begun, time.perf_counter()
                stats.seconds += self._left_at - since
                stats.wait_seconds += self._left_at - begun
            self._order.cursor = step.after
            stats.batches += 1
            stats.samples += len(step.indices)
            return batch

    def follow_new_dataset(self) -> None:
        """After `set_dataset`: request anew all that has not been yielded."""
        if (queue := self._queue) is None or queue.broken:
            return
        steps = chain([self._early.step] if self._early else [], queue.rest())
        epoch = self._order.replanned(queue.epoch, self._reached or queue.epoch.start)
        self._early = None
        epoch = epoch or dataclasses.replace(queue.epoch, steps=steps)
        self._start(PrefetchQueue(self._parts.dataset.opened(), epoch, self._parts.seeding(epoch)))

    def _start(self, queue: PrefetchQueue) -> None:
        self._queue = queue
        self._fill(queue, due=0)
        self._session.flush()

    def _confirm(self, queue: PrefetchQueue) -> PrefetchQueue:
        if (epoch := self._order.confirm(queue.epoch)) is not queue.epoch:
            queue = self._queue = self._parts.queue_for(epoch)
        self._confirmed = True
        return queue

    def _fill(self, queue: PrefetchQueue, due: int) -> None:
        ahead = self._order.lookahead
        if spare := queue.fill(self._session.depth if ahead is None else ahead + due):
            self._parts.prefetch_after(queue.epoch, spare)

    def _end(self, queue: PrefetchQueue) -> NoReturn:
        self._order.cursor = queue.end()
        self.close()
        raise StopIteration

    def _take(self, queue: PrefetchQueue, step: Step) -> _Taken:
        served, mover = queue.dataset.served, self._parts.mover
        unpacked = served.unpack(self._wait_for(queue, step))
        if mover is None:
            return _Taken(step, lambda: self._pinned(served.finish(unpacked)))
        receive = mover.send(unpacked)
        return _Taken(step, lambda: served.finish(receive()))

    def _take_early(self, queue: PrefetchQueue) -> _Taken | None:
        """The batch in hand is good, so an error in the next one waits for its turn."""
        step = Step([], [], self._order.cursor)  # For an error that comes before its step is known.
        try:
            if (found := queue.next_step(self._timeout)) is None:
                return None
            return self._take(queue, step := found)
        except Exception as error:
            return None if queue.head is step else _Taken(step, functools.partial(_raise, error))

    def _wait_for(self, queue: PrefetchQueue, asked: Step) -> Parts:
        """The step's bytes, with stand-ins for its bad samples if `on_error` allows."""
        step, replacements = asked, self._parts.replacements
        tries: dict[int, int] = {}  # By place in the batch.
        while isinstance(answer := queue.take(self._timeout), Failure):
            slot, error = answer.slot, answer.error(current_world()[0], step.indices)
            if slot is None or not replacements.allowed or not isinstance(error, SampleError):
                raise error
            if not (pool := self._order.stand_ins(asked, slot)):
                raise error
            name = queue.dataset.served.culprit(error)
            step = replacements.replace(step, slot, error, name, pool, tries.setdefault(slot, 0))
            tries[slot] += 1
            queue.push(step)
        return answer

    def _pinned(self, batch: Any) -> Any:
        if not self._parts.arguments.pin_memory:
            return batch
        from prefetchd_client.batches.device import pinned

        return pinned(batch)


def _raise(error: Exception) -> NoReturn:
    raise error
