"""The iterator that `iter(loader)` returns."""

from __future__ import annotations

import dataclasses
import logging
import time
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from prefetchd_client.errors import SampleError
from prefetchd_client.iteration.ahead import AheadThread, PreparedParts
from prefetchd_client.iteration.parts import LoaderParts
from prefetchd_client.iteration.queue import PrefetchQueue
from prefetchd_client.order.ranks import current_world
from prefetchd_client.order.steps import Cursor, Step
from prefetchd_client.protocol.failure import Failure, summary_of
from prefetchd_client.protocol.layout import Parts

log = logging.getLogger("prefetchd")


class EpochIterator:
    """Yields one epoch's batches in order, and keeps the following ones requested.

    As with DataLoader, iteration may go on after an error, with the next batch. And as there, a
    loader with persistent workers has one epoch at a time: an older iterator continues the newest.
    """

    def __init__(self, parts: LoaderParts) -> None:
        self._parts, self._order = parts, parts.order
        self._session = parts.dataset.session
        self._timeout = parts.arguments.timeout or None
        self._thread: AheadThread | None = None
        self._stop_thread: Callable[[], object] | None = None  # None until `work_ahead`.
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

    def work_ahead(self) -> None:
        """Begin to pin or move batches. That starts CUDA, so by default it waits for `next()`."""
        if self._stop_thread is None:
            thread = self._thread = self._parts.start_courier()
            # This runs before the queue's finalizers, so they find the session unused.
            self._stop_thread = weakref.finalize(self, thread.stop) if thread else lambda: None
        self._wake_thread()

    def close(self) -> None:
        """End the epoch here. Workers that do not persist have ended when this returns."""
        with self._session.lock:
            if self._stop_thread:
                self._stop_thread()
            queue, self._queue, self._thread = self._queue, None, None
            if queue:
                self._parts.release(queue)
            self._session.epochs.discard(self)
            self._session.flush()

    def __iter__(self) -> EpochIterator:
        return self

    def __len__(self) -> int:
        return len(self._order)

    def __next__(self) -> Any:
        try:
            return self._next()
        finally:
            self._wake_thread()

    def _wake_thread(self) -> None:
        if thread := self._thread:
            thread.follow(self._queue, self._parts.next_queue)

    def _next(self) -> Any:
        with self._session.lock:
            if (queue := self._queue) is None:
                if self._successor:
                    return next(self._successor)
                raise StopIteration
            begun, stats = time.perf_counter(), self._parts.stats
            if not self._confirmed:
                queue = self._confirm(queue)
            self._fill(queue, due=1)
            if (step := queue.next_step(self._timeout)) is None:
                self._end(queue)
            try:
                batch = self._deliver(queue, self._wait_for(queue, step))
            finally:
                if queue.head is None or queue.head.after != step.after:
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
        epoch = self._order.replanned(queue.epoch, self._reached or queue.epoch.start)
        epoch = epoch or dataclasses.replace(queue.epoch, steps=queue.rest())
        self._start(PrefetchQueue(self._parts.dataset.opened(), epoch, self._parts.seeding(epoch)))
        self._wake_thread()

    def _start(self, queue: PrefetchQueue) -> None:
        self._queue = queue
        self._fill(queue, due=0)
        self._session.flush()

    def _confirm(self, queue: PrefetchQueue) -> PrefetchQueue:
        self.work_ahead()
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

    def _deliver(self, queue: PrefetchQueue, parts: Parts) -> Any:
        """Return the batch, pinned or moved here if the thread has not yet done that."""
        served, courier = queue.dataset.served, self._parts.courier
        if isinstance(parts, PreparedParts):
            return parts.receive()
        if courier and self._thread:
            return courier.prepare(served, parts)()
        return served.finish(served.unpack(parts))

    def _wait_for(self, queue: PrefetchQueue, asked: Step) -> Parts:
        """Wait for the step's bytes, with stand-ins for its bad samples if `on_error` allows."""
        step, replacements = asked, self._parts.replacements
        tries: dict[int, int] = {}  # By place in the batch.
        while isinstance(answer := queue.take(self._timeout), Failure):
            slot, error = answer.slot, answer.error(current_world()[0], step.indices)
            if answer.is_stop and self._order.obeys_stop:
                log.warning("%s That ends the loop, as under DataLoader.", summary_of(error))
                raise StopIteration
            if slot is None or not replacements.allowed or not isinstance(error, SampleError):
                raise error
            if not (pool := self._order.stand_ins(asked, slot)):
                raise error
            name = queue.dataset.served.culprit(error)
            step = replacements.replace(step, slot, error, name, pool, tries.setdefault(slot, 0))
            tries[slot] += 1
            queue.push(step)
        return answer
