"""Pins or moves the next batches on a thread, while the loop trains on the last one.

The thread takes nothing from a queue. It only swaps the answer of a request that has arrived for a
`PreparedParts`. So samplers, lanes, errors and checkpoints are all dealt with in `next()`, on the
calling thread, at the same moments as without it.
"""

from __future__ import annotations

import contextlib
import os
import select
import socket
import threading
from collections.abc import Callable
from itertools import islice
from queue import SimpleQueue
from typing import Any, Protocol

from prefetchd_client.datasets.served import Served
from prefetchd_client.iteration.queue import PrefetchQueue
from prefetchd_client.protocol.layout import Bytes, Parts
from prefetchd_client.session.requests import DaemonSession
from prefetchd_client.system import LEAVING_TAKES

Receive = Callable[[], Any]
"""Gives a prepared batch to the thread that calls it."""

_LOOK_AGAIN_MS = 50  # ZeroMQ signals only changes, and another thread may have taken the signal.


class Courier(Protocol):
    """Takes a loader's batches to where the loop wants them: pinned memory, or a device."""

    def start(self) -> bool:
        """Note the loop's current device. Return whether there is anything to do ahead."""

    def enter_thread(self) -> None:
        """Set up the thread that calls `prepare`."""

    def prepare(self, served: Served, parts: Parts) -> Receive:
        """Do all that need not wait for `next()`. Two threads may be in this at once."""


class PreparedParts(tuple[bytes, list[Bytes]]):
    """Stands for a batch that the thread has begun on. It holds only a lane's note, if any."""

    outcome: SimpleQueue[Receive | BaseException]

    def receive(self) -> Any:
        """Wait for the batch, or raise what preparing it raised."""
        outcome = self.outcome.get()
        if not isinstance(outcome, BaseException):
            return outcome()
        try:
            raise outcome
        finally:
            del outcome  # Or a cycle would keep the iterator, and so its workers.


class AheadThread:
    """Keeps the next `depth` batches of one iterator prepared, from when they arrive."""

    def __init__(self, session: DaemonSession, courier: Courier, depth: int) -> None:
        self._session, self._courier, self._depth = session, courier, depth
        self._queues: list[PrefetchQueue] = []
        self._stopping, self._pid = False, os.getpid()
        self._alarm, self._bell = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        self._thread = threading.Thread(target=self._run, name="prefetchd-ahead", daemon=True)
        self._thread.start()

    def follow(self, *queues: PrefetchQueue | None) -> None:
        """Look at these queues from now on. Call it without the session's lock, after a change."""
        self._queues = [queue for queue in dict.fromkeys(queues) if queue]
        if os.getpid() == self._pid:
            with contextlib.suppress(OSError):  # It has been rung already, or has ended.
                self._bell.send(b"!", socket.MSG_NOSIGNAL)

    def stop(self) -> None:
        """End the thread, which first finishes the batch that it has in hand."""
        self._stopping = True
        self.follow()
        if self._thread is not threading.current_thread():  # A collection may run on it.
            self._thread.join(LEAVING_TAKES)
        self._bell.close()

    def _run(self) -> None:
        with self._alarm:
            self._courier.enter_thread()
            while not self._stopping:
                self._turn()

    def _turn(self) -> None:
        """Prepare one batch, or wait until there may be one.

        It never waits for the lock, since whoever has that may be waiting for this thread.
        """
        work, descriptors, is_owed = None, [], True
        with self._session.if_unused() as unused:
            if unused:
                descriptors = self._session.catch_up()
                work, is_owed = self._claim() if descriptors else (None, False)
        if work:
            self._prepare(*work)
            work = None  # As in `_prepare`.
        elif not (unused and self._session.abandoned):  # Its finalizer found the lock taken.
            self._sleep(descriptors if is_owed else [], _LOOK_AGAIN_MS if is_owed else None)

    def _claim(self) -> tuple[tuple[Served, Parts, PreparedParts] | None, bool]:
        """Return the first batch that can be prepared, and whether any is still to arrive."""
        upcoming = ((q.dataset.served, r) for q in self._queues for r in q.upcoming())
        is_owed = False
        for served, request in islice(upcoming, self._depth):
            is_owed |= request.answer is None
            if isinstance(request.answer, PreparedParts):
                continue
            if parts := self._session.read_early(request):
                notes = [parts[1].pop().copy()] if request.lane else []
                request.answer = prepared = PreparedParts((b"", notes))
                prepared.outcome = SimpleQueue()
                return (served, parts, prepared), is_owed
        return None, is_owed

    def _prepare(self, served: Served, parts: Parts, prepared: PreparedParts) -> None:
        """Prepare one batch, and hand its result or its error to whoever calls `receive`."""
        try:
            prepared.outcome.put(self._courier.prepare(served, parts))
        except BaseException as error:
            prepared.outcome.put(error)
        finally:
            del prepared  # An error's traceback holds this frame, and would close a cycle.

    def _sleep(self, descriptors: list[int], milliseconds: int | None) -> None:
        poller = select.poll()
        for fd in (self._alarm.fileno(), *descriptors):
            poller.register(fd, select.POLLIN)
        poller.poll(milliseconds)
        with contextlib.suppress(BlockingIOError):
            self._alarm.recv(4096)
