"""The worker processes: asks templates for them, hears them, and ends those that are stuck."""

from __future__ import annotations

import contextlib
import errno
import io
import logging
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol

from prefetchd.daemon.children import ChildProcesses, describe_exit
from prefetchd.daemon.clients import ClientSockets
from prefetchd.daemon.loop import EventLoop, LoopChannel
from prefetchd.daemon.templates import Template
from prefetchd.scheduling.scheduler import Scheduler
from prefetchd.system.worker_status import STACK_SIGNAL, create_status_file, read_worker_status
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.encoding import Message
from prefetchd_client.protocol.failure import Failure

log = logging.getLogger("prefetchd")

_FORK_ADVICE = (
    " If it waits for a lock or a thread, note that no thread of the rank survives a fork: pass "
    'multiprocessing_context="spawn", or start that thread in worker_init_fn.'
)
_FORK_TIME = 5.0
"""The least that a worker is given to start, however short --sample-timeout is."""
_STACK_GRACE = 1.0
_LEAVING_TAKES = 2.0
_UNKILLABLE_AFTER = 10.0
"""A process stuck in the kernel with SIGKILL pending never runs again, so it counts as dead."""


@dataclass(eq=False)
class WorkerProcess:
    """The daemon's side of one worker."""

    id: int
    template: Template | None
    number: int  # What `get_worker_info()` calls its id.
    status_file: io.FileIO
    link: LoopChannel = field(init=False)
    pid: int | None = None  # Unknown until it has started. Its first task waits in its socket.
    busy: bool = False
    slot: int | None = None  # The sample that it was last seen on,
    since: float = 0.0  # and since when.
    stuck_at: float | None = None
    killed_at: float | None = None


class WorkerObserver(Protocol):
    """Is told of each step in a worker's life."""

    def spawned(self, worker: int, dataset: int) -> None: ...
    def started(self, worker: int, pid: int, inherited: int) -> None: ...
    def began(self, worker: int, now: float) -> None: ...
    def ended(self, worker: int, now: float) -> None: ...
    def gone(self, worker: int) -> None: ...
    def could_not_start(self, reason: str, living: int, now: float) -> None: ...


class WorkerPool:
    """Carries out the scheduler's orders to workers, and reports back what becomes of them."""

    observer: WorkerObserver

    def __init__(
        self,
        loop: EventLoop,
        children: ChildProcesses,
        clients: ClientSockets,
        scheduler: Scheduler,
        clock: Callable[[], float],
        sample_timeout: float,
    ) -> None:
        self.processes: dict[int, WorkerProcess] = {}
        self._loop, self._children = loop, children
        self._scheduler, self._clock, self._timeout = scheduler, clock, sample_timeout
        self._clients = clients

    def spawn(self, worker: int, template: Template | None, most: int) -> None:
        """If the template is gone, so is the worker's end of the socket, and EOF follows."""
        siblings = (p for p in self.processes.values() if p.template is template)
        taken = {process.number for process in siblings if process.killed_at is None}
        number = next(number for number in count() if number not in taken)
        try:
            if not self._clients.has_spare_files():
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            status_file, (ours, theirs) = create_status_file(), socket.socketpair()
        except OSError as error:
            how = f"could not be given its files ({error.strerror}; see ulimit -n)"
            self._spare_its_job(worker, how)
            self._scheduler.worker_exited(worker, Failure("daemon", f"A worker {how}."))
            return
        process = self.processes[worker] = WorkerProcess(worker, template, number, status_file)
        with theirs:
            if template:
                fork = m.Fork(worker, number, max(most, number + 1))
                template.link.send(fork, [theirs.fileno(), process.status_file.fileno()])
                self.observer.spawned(worker, template.id)
        process.link = LoopChannel(
            self._loop,
            ours,
            m.from_child,
            lambda message, _: self._received(process, message),
            lambda: self._hung_up(process),
            lambda _: self._hung_up(process),
        )

    def run(self, worker: int, task: m.Task, fds: list[int]) -> None:
        if not (process := self.processes.get(worker)):
            return
        process.busy, process.slot, process.since = True, None, self._clock()
        process.link.send(task, fds)
        self.observer.began(worker, process.since)

    def answer(self, worker: int, space: m.Space | None, fds: list[int]) -> None:
        if process := self.processes.get(worker):
            process.link.send(space or m.Drop(), fds)

    def kill(self, worker: int) -> None:
        if process := self.processes.get(worker):
            process.killed_at = self._clock()
            self.observer.gone(worker)
            state = self._scheduler.workers[worker]
            if state.lane and state.stale and not (process.busy or process.link.closed):
                process.link.channel.socket.shutdown(socket.SHUT_WR)  # It closes its iterator.
            elif process.pid:
                self._children.kill(process.pid)

    def check_deadlines(self) -> None:
        now = self._clock()
        for process in list(self.processes.values()):
            if process.killed_at is not None and process.pid:
                if now - process.killed_at > _LEAVING_TAKES:
                    self._children.kill(process.pid)
                if now - process.killed_at > _UNKILLABLE_AFTER:
                    self._children.forget(process.pid)
                    self._exited(process, "could not be killed")
            elif process.stuck_at is not None:
                if now - process.stuck_at > _STACK_GRACE:
                    self.kill(process.id)
            elif process.busy:
                slot = read_worker_status(process.status_file).slot
                if slot != process.slot:
                    process.slot, process.since = slot, now
                elif now - process.since > max(self._timeout, 0 if process.pid else _FORK_TIME):
                    self._give_up_on(process)

    def _give_up_on(self, process: WorkerProcess) -> None:
        process.stuck_at = self._clock()
        if process.pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, STACK_SIGNAL)  # It writes its stacks, and dies.
        elif process.template:
            self._children.kill(process.template.pid)  # It has stopped forking.

    def _received(self, process: WorkerProcess, message: Message) -> None:
        match message:
            case m.Need(size):
                self._scheduler.need(process.id, size)
                if self._scheduler.workers[process.id].job is None:
                    self._ended(process)
            case m.Notice() | m.Printed():
                job = self._scheduler.workers[process.id].job
                self._clients.relay(message, [job.client.id] if job else [])
            case m.Done(size, samples):
                self._scheduler.done(process.id, size, self._clock(), samples)
                self._ended(process)
            case m.Failed(failure):
                self._scheduler.failed(process.id, failure)
                self._ended(process)
            case m.NotForked(reason):
                how = f"could not be forked ({reason}; see ulimit -u and the cgroup's pids.max)"
                process.killed_at = self._clock()  # It is no lost worker.
                self._spare_its_job(process.id, how)
                self._exited(process, how)
            case m.Started(pid, inherited):
                process.pid = pid
                self._children.watch(
                    pid, lambda status: self._exited(process, describe_exit(status))
                )
                if process.killed_at is not None:
                    self._children.kill(pid)
                elif process.template:
                    self.observer.started(process.id, pid, inherited)

    def _spare_its_job(self, worker: int, how: str) -> None:
        """The system refused a worker. Its job waits, if any other worker can make way for it."""
        pooled = {own.id for own in self._scheduler.workers.values() if not own.lane}
        others = [p for p in self.processes.values() if p.id in pooled - {worker}]
        if others and worker in pooled:
            self._scheduler.evict(worker, None)
        self.observer.could_not_start(how, sum(bool(p.pid) for p in others), self._clock())

    def _ended(self, process: WorkerProcess) -> None:
        process.busy = False
        self.observer.ended(process.id, self._clock())

    def _hung_up(self, process: WorkerProcess) -> None:
        if process.pid:
            self._children.kill(process.pid)
        else:
            self._exited(process, "could not start")

    def _exited(self, process: WorkerProcess, how: str) -> None:
        process.link.close()
        del self.processes[process.id]
        self.observer.gone(process.id)
        with process.status_file:
            entry = read_worker_status(process.status_file)
        template, advice = process.template, " Pass in_process=True to debug it in the rank."
        if template:
            template.link.send(m.Reap(process.id))
        if process.stuck_at is not None:
            how = f"made no progress in {self._timeout:g} s (--sample-timeout) and was ended"
            advice = " Mend what the stack shows, or raise --sample-timeout."
            advice += _FORK_ADVICE if template and template.rank else ""
        blameless = template is not None and template.link.closed  # It went with its template.
        if not blameless and (process.killed_at is None or process.stuck_at is not None):
            self._scheduler.count("lost workers")
            who = f"Worker {process.pid}" if process.pid else "A new worker"
            log.warning("%s %s%s", who, how, f", on {entry.file}" if entry.file else "")
        message = f"it was tried again and again, and each time its worker {how}.{advice}"
        failure = Failure("sample", message, entry.slot, entry.file, entry.stacks)
        self._scheduler.worker_exited(process.id, failure, entry.slot, blameless)
