"""Gets batches from the daemon, and asks again for all that is owed when a connection breaks."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import threading
import time
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator
from itertools import count
from typing import TypeVar

from prefetchd_client.errors import (
    DaemonUnavailable,
    DataError,
    PrefetchError,
    Stalled,
)
from prefetchd_client.order.ranks import current_world
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol import sides
from prefetchd_client.protocol.encoding import MAX_MESSAGE_BYTES, Message, too_large
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.protocol.figures import LoaderFigures
from prefetchd_client.protocol.layout import Parts
from prefetchd_client.session.connection import Connection, ConnectionLost
from prefetchd_client.session.handles import (
    BatchRequest,
    DatasetHandle,
    LaneHandle,
    Naming,
    Sendable,
)
from prefetchd_client.session.idle import rest_the_idlest
from prefetchd_client.session.launch import Target
from prefetchd_client.session.leases import MIN_VIEW_BYTES, Leases, read_spill
from prefetchd_client.session.progress import LoadingBar
from prefetchd_client.session.watchdog import WaitWatchdog
from prefetchd_client.text import printable

log = logging.getLogger("prefetchd")

MAX_LOSSES = 8
"""Connections that may break in a row, with no batch between them."""

T = TypeVar("T")
_POLL = 0.25
_PULL_BYTES = MAX_MESSAGE_BYTES // 4
_JOB_VARIABLES = (
    "MASTER_PORT",
    "TORCHELASTIC_RUN_ID",
    "TORCHELASTIC_RESTART_COUNT",
    "SLURM_STEP_ID",
)
_opened: Counter[str] = Counter()


class DaemonSession:
    """One client's open datasets and requested batches, which outlast any one connection.

    Callers hold `lock`. Finalizers, which may run on any thread, only call `abandon`.
    """

    def __init__(self, target: Target) -> None:
        self.lock = threading.RLock()
        self.abandoned: deque[BatchRequest | DatasetHandle | LaneHandle] = deque()
        self.depth = 1  # How many batches to keep requested, as the daemon advises.
        self.most_workers = 0  # That the pool should grow to for this client, or 0 for any.
        self.connections = 0  # So far.
        self.shard: tuple[int, int] | None = None  # Its rank and world, if it names them itself.
        self.epochs: weakref.WeakSet[object] = weakref.WeakSet()  # Iterators that are under way.
        self.figures: LoaderFigures | None = None  # As the daemon last sent them.
        self.used_at = 0.0
        self._lanes: set[LaneHandle] = set()
        self._leaving: list[Sendable] = []  # Closed, and not yet waited for.
        self._said: set[str] = set()
        self._target = target
        self._closed = False
        self._ids = count()
        self._handles: dict[int, DatasetHandle] = {}
        self._requests: dict[int, BatchRequest] = {}
        self._unsent: dict[int, BatchRequest] = {}
        self._link: tuple[Connection, Leases] | None = None
        self._losses = 0
        self._bar = LoadingBar()
        self._watchdog: WaitWatchdog | None = None
        _sessions.add(self)

    @property
    def is_empty(self) -> bool:
        return not self._handles

    @property
    def is_idle(self) -> bool:
        """Whether it has a connection that could be closed without changing any batch."""
        lasting = any(handle.spec.from_rank for handle in list(self._handles.values()))
        return bool(self._link) and not (self.epochs or self._lanes or lasting)

    def rest(self) -> None:
        with self.if_unused() as unused:
            if unused:
                self._disconnect()

    def can_fork(self) -> bool:
        """Whether the daemon can see and signal this process's children."""
        return self._persisting(lambda: self._connect()[0].sees_children)

    def open(self, spec: m.Spec, sent: Sendable | None) -> DatasetHandle:
        self.flush()
        _opened[spec.name] += 1
        tag = f"{os.environ.get('MASTER_PORT')} {spec.name} {_opened[spec.name]}"
        handle = DatasetHandle(next(self._ids), spec, sent, tag)
        self._handles[handle.id] = handle
        try:
            self._persisting(self._connect)
        except BaseException:
            self._forget(handle)
            raise
        self._losses = 0
        return handle

    def new_lane(self, can_restart: bool = True) -> LaneHandle:
        self._lanes.add(lane := LaneHandle(next(self._ids), can_restart))
        return lane

    def request(
        self,
        handle: DatasetHandle,
        work: bytes,
        samples: int,
        name: Naming,
        lane: LaneHandle | None = None,
    ) -> BatchRequest:
        """Queue a request for a batch. The next `flush` or `collect` sends it."""
        if len(work) > MAX_MESSAGE_BYTES - 1024:
            raise too_large(len(work))
        request = BatchRequest(next(self._ids), handle, work, samples, name, lane)
        self._requests[request.job] = self._unsent[request.job] = request
        return request

    def abandon(self, *items: BatchRequest | DatasetHandle | LaneHandle) -> None:
        """Give these back to the daemon: at once, or with the next message if the lock is taken."""
        self.abandoned.extend(items)
        with self.if_unused() as unused:
            if unused:
                self.flush()

    def flush(self) -> None:
        """Send what is owed, and wait for the processes of closed datasets, as DataLoader does."""
        self.used_at = time.monotonic()
        if self._link and not self._link[0].inherited:
            self._send(*self._link, None)
        else:
            self._sweep()
        while self._leaving:
            self._leaving.pop().join()

    @contextlib.contextmanager
    def if_unused(self) -> Iterator[bool]:
        """Take the lock, unless any thread has it, this one included."""
        taken = not self.lock._is_owned() and self.lock.acquire(blocking=False)  # type: ignore[attr-defined]
        try:
            yield taken
        finally:
            if taken:
                self.lock.release()

    def post(self, message: Message) -> None:
        """Send something that a new connection would have no need of."""
        if self._link and not self._link[0].inherited:
            self._link[0].post(message)

    def collect(self, request: BatchRequest, timeout: float | None) -> Parts | Failure:
        """Wait for a batch. After `Stalled`, the request still stands."""
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        if request.job not in self._requests:  # It was collected, but an interrupt lost the batch.
            request.job = next(self._ids)
            self._requests[request.job] = self._unsent[request.job] = request
        if (answer := self._persisting(lambda: self._collect(request, deadline))) is None:
            rank = current_world()[0]
            raise Stalled(
                f"Rank {rank} timed out after {timeout:g} s, waiting for {request.name(None)}. "
                "`prefetchd status` shows why. If that is as it should be, raise timeout=."
            )
        return answer

    def catch_up(self) -> list[int]:
        """Send what is owed and take in what has arrived, without waiting or connecting.

        Returns the descriptors that signal more. A broken connection has none, and is left for
        `collect` to find.
        """
        self.flush()
        if self._link is None:
            return []
        try:
            self._listen(self._link[0], 0)
        except (ConnectionLost, PrefetchError):
            return []
        return self._link[0].descriptors

    def read_early(self, request: BatchRequest) -> Parts | None:
        """Return a batch that has arrived. The request still stands, with this as its answer."""
        answer = request.answer
        if isinstance(answer, m.Ready) and self._link and request.job in self._requests:
            assert answer.offset is not None
            answer = request.answer = self._link[1].read(request.job, answer.offset, answer.size)
        return answer if isinstance(answer, tuple) else None

    def _persisting(self, action: Callable[[], T]) -> T:
        """Run the action, and again on a new connection each time that one breaks."""
        while True:
            try:
                return action()
            except ConnectionLost as loss:
                self._lost(loss)
            except BaseException:
                self._disconnect()  # A KeyboardInterrupt may have lost a message half-way.
                raise

    def close(self) -> None:
        self._closed = True  # A thread that waits for a batch sees this, and lets go of the lock.
        with self.lock:
            self._disconnect()
            for handle in list(self._handles.values()):
                self._forget(handle)
            self.flush()

    def _collect(self, request: BatchRequest, deadline: float) -> Parts | Failure | None:
        connection, leases = self._connect()
        if not isinstance(request.answer, tuple):  # Else the thread that read it early will send.
            self._listen(connection, 0)
            self._send(connection, leases, request.job if request.answer is None else None)
        if request.answer is None:
            watchdog = WaitWatchdog(lambda: request.name(None), request.job)
            if not self._await(connection, request, watchdog, deadline):
                return None
        self._losses = 0
        answer, request.answer = request.answer, None
        del self._requests[request.job]
        if not isinstance(answer, m.Ready):
            return answer
        assert answer.offset is not None
        parts = leases.read(request.job, answer.offset, answer.size)
        if answer.size >= MIN_VIEW_BYTES:
            self._send(connection, leases, None)  # If it was copied, the ring has it back now.
        return parts

    def _await(
        self,
        connection: Connection,
        owed: BatchRequest | DatasetHandle,
        watchdog: WaitWatchdog,
        deadline: float,
    ) -> bool:
        self._watchdog = watchdog
        try:
            while owed.answer is None:
                self._check_open()
                begun = time.monotonic()
                if begun >= deadline:
                    return False
                self._listen(connection, min(deadline - begun, _POLL))
                watchdog.waited(min(time.monotonic() - begun, 2 * _POLL), connection)
            return True
        finally:
            self._watchdog = None  # It refers to the dataset, which must go when its epoch does.

    def _check_open(self) -> None:
        if self._closed:
            if threading.current_thread().daemon and not threading.main_thread().is_alive():
                raise SystemExit  # Python is exiting, and this ends the thread without a traceback.
            raise PrefetchError("This PrefetchClient is closed. Make a new one to go on.")

    def _connect(self) -> tuple[Connection, Leases]:
        """Return a connection on which every handle is open."""
        self._check_open()
        if self._link and self._link[0].inherited:
            self._disconnect()
        if self._link is None:
            self._sweep()
            rest_the_idlest(list(_sessions))
            connection = Connection(self._target, current_world()[0])
            self._link = connection, Leases(connection.ring_file, connection.lifeline, self.abandon)
            self.depth, self.connections = connection.depth, self.connections + 1
        for handle in self._handles.values():
            if handle.answer is None:
                self._open(self._link[0], handle)
        return self._link

    def _open(self, connection: Connection, handle: DatasetHandle) -> None:
        try:
            rank, world = self.shard or current_world()
            job = repr([world, *map(os.environ.get, _JOB_VARIABLES)])
            message = m.Open(handle.id, handle.spec, handle.tag, self.most_workers, job, rank)
            fds = [handle.sent.descriptor()] if handle.sent else []
            try:
                connection.tell(message, fds)
            finally:
                for fd in fds:
                    os.close(fd)
            with LoadingBar() as self._bar:
                watchdog = WaitWatchdog(lambda: handle.spec.name, None)
                self._await(connection, handle, watchdog, float("inf"))
                if isinstance(handle.answer, m.NotOpened):
                    failure = handle.answer.failure
                    if connection.apart:
                        failure = sides.with_advice(failure, handle.spec)
                    raise failure.error(current_world()[0])
            assert handle.answer is not None
            if connection.apart:
                sides.check_same_code(handle.answer.code, handle.spec)
            if handle.info not in (None, handle.answer.info):
                raise DataError(
                    f"{handle.spec.name} changed on disk while it was in use, and the daemon lost "
                    "the old one. Make a new PrefetchClient to go on with the new data."
                )
            handle.info = handle.answer.info
        except BaseException:
            self._disconnect()  # So that no half-opened dataset is left behind.
            raise

    def _forget(self, handle: DatasetHandle) -> None:
        self._handles.pop(handle.id, None)
        if handle.sent:
            handle.sent.close()
            self._leaving.append(handle.sent)

    def _disconnect(self) -> None:
        if self._link:
            (connection, leases), self._link = self._link, None
            leases.ended()
            connection.close(keep=leases.viewed)
        self._unsent = dict(self._requests)
        for request in self._requests.values():
            request.answer = None
        for handle in self._handles.values():
            handle.answer = None

    def _lost(self, loss: ConnectionLost) -> None:
        self._disconnect()
        self._losses += 1
        rank = current_world()[0]
        if self._losses >= MAX_LOSSES:
            self._losses = 0
            raise DaemonUnavailable(
                f"Rank {rank} asked {MAX_LOSSES} times and got no batch. The last time, {loss}. "
                "The daemon's log may say why."
            ) from None
        log.warning("Rank %d is reconnecting: %s", rank, printable(str(loss)))

    def _sweep(self) -> tuple[list[int], list[Message]]:
        """Forget what was abandoned. Returns the jobs to give back, and what else to say."""
        jobs = []
        endings: list[Message] = []
        while self.abandoned:
            item = self.abandoned.popleft()
            if isinstance(item, DatasetHandle):
                self.abandoned.extend(t for t in self._requests.values() if t.handle is item)
                self._forget(item)
                endings.append(m.Close(item.id))
            elif isinstance(item, LaneHandle):
                self._lanes.discard(item)
                endings.append(m.EndLane(item.id))
            elif self._requests.pop(item.job, None) and not self._unsent.pop(item.job, None):
                jobs.append(item.job)
        return jobs, endings

    def _send(self, connection: Connection, leases: Leases, waiting: int | None) -> None:
        release, endings = self._sweep()
        release += leases.ended()
        requests: list[m.Request] = []
        size = 0
        for request in self._unsent.values():
            if (requests or release) and size + len(request.work) > _PULL_BYTES:
                connection.post(m.Pull(requests, release, None))
                requests, release, size = [], [], 0
            lane = (request.lane.id, request.lane.can_restart) if request.lane else (None, True)
            requests.append(
                m.Request(request.job, request.handle.id, request.work, request.samples, *lane)
            )
            size += len(request.work)
        self._unsent.clear()
        if requests or release or waiting is not None:
            connection.post(m.Pull(requests, release, waiting))
        for ending in endings:
            connection.post(ending)

    def _listen(self, connection: Connection, timeout: float) -> None:
        for message, files in connection.receive(timeout):
            match message:
                case m.Ready(job) if job in self._requests:
                    self.depth = message.depth
                    if message.offset is None:
                        self._requests[job].answer = read_spill(files[0], message.size)
                        connection.post(m.Pull([], [job], None))
                    else:
                        self._requests[job].answer = message
                case m.NotReady(job, failure) if job in self._requests:
                    self._requests[job].answer = failure
                case m.Overdue(job, slot, report) if job in self._requests:
                    what, rank = self._requests[job].name(slot), current_world()[0]
                    log.warning("%s", printable(f"Rank {rank} is still loading {what}: {report}"))
                case m.Opened(handle) | m.NotOpened(handle) if handle in self._handles:
                    self._handles[handle].answer = message
                case m.Measured(figures):
                    self.figures = figures
                case m.Progress(label, fraction):
                    self._bar.update(label, fraction)
                case m.Explained(reason) if self._watchdog:
                    self._watchdog.explained(reason)
                case m.Notice(text, once) if text not in self._said:
                    self._said |= {text} if once else set()
                    log.warning("%s", printable(text))
                case m.Printed(text, to_stderr):
                    stream = sys.stderr if to_stderr else sys.stdout
                    print(printable(text), end="", file=stream, flush=True)


_sessions: weakref.WeakSet[DaemonSession] = weakref.WeakSet()


def _unlock_in_child() -> None:
    """Give a fork new locks, since the threads that held the old ones are not in it."""
    for session in _sessions:
        session.lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_in_child)
