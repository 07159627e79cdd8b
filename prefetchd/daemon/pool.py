"""The worker processes: asks templates for them, hears them, and sees them end."""

from __future__ import annotations

import errno
import io
import logging
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol

from msgspec.structs import replace

from prefetchd.daemon.accounts import LoaderAccounts
from prefetchd.daemon.children import ChildProcesses, describe_exit
from prefetchd.daemon.clients import ClientSockets
from prefetchd.daemon.loop import EventLoop, LoopChannel
from prefetchd.daemon.templates import Template
from prefetchd.scheduling.scheduler import Scheduler
from prefetchd.system.worker_status import create_status_file, read_worker_status
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.encoding import Message
from prefetchd_client.protocol.failure import Failure

log = logging.getLogger("prefetchd")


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
    notes: int = -1  # Its status's count of steps, as last seen,
    since: float = 0.0  # and since when.
    stacks_asked_at: float | None = None
    reported: bool = False  # Whether its rank has been told that it is overdue.
    stuck: str = ""  # If it was ended for making no progress, what to say of that.
    orphaned_at: float | None = None  # When its template was first seen gone.
    killed_at: float | None = None


def stuck_advice(process: WorkerProcess) -> str:
    advice = " Mend what the stack shows, or allow more time with --sample-timeout."
    if process.template and process.template.rank_pid and process.template.pid:
        advice += (
            " If it waits for a lock or a thread, note that no thread of the rank survives a fork: "
            'pass multiprocessing_context="spawn", or start that thread in worker_init_fn.'
        )
    return advice


class WorkerObserver(Protocol):
    """The part of the daemon that is told of each step in a worker's life."""

    def spawned(self, worker: int, dataset: int) -> None: ...
    def started(self, worker: int, pid: int, inherited: int) -> None: ...
    def began(self, worker: int, now: float) -> None: ...
    def ended(self, worker: int, now: float) -> None: ...
    def gone(self, worker: int) -> None: ...
    def could_not_start(self, reason: str, living: int, now: float) -> None: ...


class WorkerPool:
    """Carries out the scheduler's orders to workers, and reports back what becomes of them."""

    observer: WorkerObserver
    on_reference: Callable[[int, m.Reference], None]  # With its dataset. Only a cluster asks.

    def __init__(
        self,
        loop: EventLoop,
        children: ChildProcesses,
        clients: ClientSockets,
        scheduler: Scheduler,
        clock: Callable[[], float],
    ) -> None:
        self.processes: dict[int, WorkerProcess] = {}
        self._loop, self._children = loop, children
        self._scheduler, self._clock = scheduler, clock
        self._clients = clients
        self.accounts = LoaderAccounts(scheduler, clients)

    def spawn(self, worker: int, template: Template | None, most: int) -> None:
        """Ask a template to fork a worker. If the template is gone, the socket's EOF says so."""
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
                fork = m.Fork(worker, number, max(most, number + 1), template.forks[number])
                template.forks[number] += 1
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
        process.busy, process.since = True, self._clock()
        process.stacks_asked_at, process.reported = None, False
        process.link.send(replace(task, probing=self.accounts.begin(worker)), fds)
        self.observer.began(worker, process.since)

    def answer(self, worker: int, space: m.Space | None, fds: list[int]) -> None:
        if process := self.processes.get(worker):
            process.link.send(space or m.Drop(), fds)

    def kill(self, worker: int) -> None:
        if process := self.processes.get(worker):
            process.killed_at = self._clock()
            self.observer.gone(worker)
            if self._scheduler.workers[worker].stale and not (process.busy or process.link.closed):
                process.link.channel.socket.shutdown(socket.SHUT_WR)  # It ends by itself.
            else:
                self.kill_now(process)

    def kill_now(self, process: WorkerProcess) -> None:
        if process.pid:
            self._children.kill(process.pid)

    def kill_template(self, process: WorkerProcess) -> None:
        """End the template of a worker that has not started, since it has stopped forking."""
        if process.template:
            self._children.kill(process.template.pid)

    def write_off(self, process: WorkerProcess, how: str) -> None:
        """Count a worker as dead without having seen it die."""
        self._children.forget(process.pid or 0)
        self._exited(process, how)

    def _received(self, process: WorkerProcess, message: Message) -> None:
        match message:
            case m.Need(size):
                self._scheduler.need(process.id, size)
                if self._scheduler.workers[process.id].job is None:
                    self._ended(process)
            case m.Notice() | m.Printed():
                job = self._scheduler.workers[process.id].job
                self._clients.relay(message, [job.client.id] if job else [])
            case m.Done(size, samples, carried, cost):
                pid, template = process.pid or 0, process.template
                self.accounts.computed(process.id, pid, template, cost, self._clock())
                self._scheduler.done(process.id, size, self._clock(), samples, carried)
                self._ended(process)
            case m.Reference() if process.template:
                self.on_reference(process.template.id, message)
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
        """Let the job of a worker that the system refused wait for another, if there is any."""
        pooled = {state.id for state in self._scheduler.workers.values() if not state.pinned}
        others = [p for p in self.processes.values() if p.id in pooled - {worker}]
        if others:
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
        if process.stuck:
            how, advice = process.stuck, stuck_advice(process)
        blameless = template is not None and template.link.closed  # It went with its template.
        if not blameless and (process.killed_at is None or process.stuck):
            self.accounts.count_end(process.id, "lost workers", self._clock())
            who = f"Worker {process.pid}" if process.pid else "A new worker"
            log.warning("%s %s%s", who, how, f", on {entry.file}" if entry.file else "")
        message = f"it was tried again and again, and each time its worker {how}.{advice}"
        failure = Failure("sample", message, entry.slot, entry.file, entry.stacks)
        self.accounts.forget(process.id)
        self._scheduler.worker_exited(process.id, failure, entry.slot, blameless)
