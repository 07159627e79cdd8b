"""The daemon's side of a cluster: runs the bridge process, and treats it as more workers."""

from __future__ import annotations

import contextlib
import io
import math
import os
import sys
import tempfile
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from prefetchd.daemon.accounts import LoaderAccounts
from prefetchd.daemon.children import ChildProcesses, describe_exit
from prefetchd.daemon.clients import ClientSockets
from prefetchd.daemon.loop import EventLoop, LoopChannel
from prefetchd.daemon.telemetry.monitor import WINDOW
from prefetchd.daemon.templates import Templates
from prefetchd.scheduling.allocator import Block
from prefetchd.scheduling.remote import RemoteDispatcher, is_worth_sending
from prefetchd.scheduling.scheduler import Scheduler
from prefetchd.scheduling.state import Job, WorkerState
from prefetchd.system.memory import rss_anon
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.directories import cache_directory, child_environment
from prefetchd_client.protocol.encoding import Message
from prefetchd_client.protocol.messages import bridge
from prefetchd_client.protocol.status import ClusterStatus

_COMPARE_EVERY = 30.0
"""Seconds between the batches of a dataset that remote workers compute again, as a check."""

_RESTART_AFTER = 5.0


@dataclass
class _Comparison:
    """The task that a worker of the node was last asked to give a reference for."""

    worker: WorkerState
    job: Job
    task: m.Task
    export: io.BufferedRandom | None  # The file for the dataset, until the bridge has it.
    due: float = 0.0  # When to ask again. A task that gave no reference is followed at once.


class RemotePool:
    """Sends jobs to the bridge, and reports back to the scheduler what becomes of them."""

    def __init__(
        self,
        address: str,
        loop: EventLoop,
        children: ChildProcesses,
        clients: ClientSockets,
        scheduler: Scheduler,
        templates: Templates,
        accounts: LoaderAccounts,
        ring: io.FileIO,
        clock: Callable[[], float],
    ) -> None:
        self._loop, self._children, self._clients = loop, children, clients
        self._scheduler, self._templates, self._accounts = scheduler, templates, accounts
        self._address, self._ring, self._clock = address, ring, clock
        self._dispatcher = RemoteDispatcher(self._scheduler)
        self._comparisons: dict[int, _Comparison] = {}  # By dataset.
        self._link: LoopChannel | None = None
        self._pid, self._start_at = 0, 0.0
        self._batches = self._bytes = 0
        self._recent: deque[tuple[float, int]] = deque()  # When each batch came, and its size.
        self._problem, self._lacked_lanes_at = "", -math.inf

    def memory(self) -> int:
        """Return the bridge's memory, which counts against the budget."""
        return rss_anon(self._pid) if self._pid else 0

    def status(self) -> ClusterStatus:
        recent = [size for when, size in self._recent if self._clock() - when < WINDOW]
        return ClusterStatus(
            address=self._address,
            threads=max(self._dispatcher.threads.values(), default=0),
            batches=self._batches,
            share=self._batches / max(1, self._scheduler.counters["batches"]),
            bytes=self._bytes,
            batches_per_second=len(recent) / WINDOW,
            bytes_per_second=sum(recent) / WINDOW,
            problem=self._problem,
            lacks_lanes=self._clock() - self._lacked_lanes_at < WINDOW,
        )

    def dispatch(self) -> None:
        now = self._clock()
        if not self._pid and now >= self._start_at:
            self._start()
        for worker in self._dispatcher.dispatch(now):
            assert worker.job is not None
            place = worker.job.place
            assert isinstance(place, Block)
            space, carried = m.Space(place.offset, place.size), worker.job.lane.carried
            task = m.Task(worker.job.work, space, carried or b"")
            self._send(bridge.Compute(worker.id, worker.dataset, task))
        if self._dispatcher.lacks_lanes():
            self._lacked_lanes_at = now

    def kill(self, worker: int) -> None:
        """Call a remote batch off. Its bytes stay reserved until the bridge has answered."""
        if (remote := self._dispatcher.workers.get(worker)) and remote.job:
            self._send(bridge.Recall(worker, self._dispatcher.is_late(remote.job, self._clock())))

    def forget_dataset(self, dataset: int) -> None:
        if (comparison := self._comparisons.pop(dataset, None)) and comparison.export:
            comparison.export.close()
        for worker in self._dispatcher.workers.values():
            if worker.dataset == dataset:
                self._scheduler.retire(worker.id)
        self._send(bridge.Forget(dataset))

    def with_reference(self, worker: int, task: m.Task, fds: list[int]) -> tuple[m.Task, list[int]]:
        """Return a local worker's task and descriptors, asking now and then for a `Reference`."""
        state = self._scheduler.workers.get(worker)
        if not (self._pid and state and (job := state.job)):
            return task, fds
        last = self._comparisons.get(job.dataset)
        is_due = not last or (last.worker.job is not last.job and self._clock() >= last.due)
        if not (is_due and job.lane.may_move and is_worth_sending(job.client)):
            return task, fds
        try:
            export = None if last and not last.export else _unnamed_file()
        except OSError as error:
            self._comparisons[job.dataset] = _Comparison(state, job, task, None, math.inf)
            self._say(
                f"A dataset is computed on this node alone: no file can be made for it "
                f"({error.strerror}). Set XDG_CACHE_HOME to a writable folder."
            )
            return task, fds
        self._comparisons[job.dataset] = _Comparison(state, job, task, export)
        if export:
            return replace(task, reference="export"), [*fds, export.fileno()]
        return replace(task, reference="digest"), fds

    def compare(self, dataset: int, reference: m.Reference) -> None:
        """Pass on what a local worker has made of the task that `with_reference` marked."""
        comparison, template = self._comparisons.get(dataset), self._templates.by_id.get(dataset)
        if not (comparison and template):
            return
        if reference.why:
            comparison.due = math.inf
            self._say(f"{template.name} is computed on this node alone: {reference.why}.")
        elif reference.digest:  # Otherwise that batch failed, and the next must do.
            comparison.due = self._clock() + _COMPARE_EVERY
            export, comparison.export = comparison.export, None
            with export or contextlib.nullcontext():
                message = bridge.Compare(dataset, template.name, comparison.task, reference)
                self._send(message, [export.fileno()] if export else [])

    def _start(self) -> None:
        self._start_at = self._clock() + _RESTART_AFTER
        command = [sys.executable, "-m", "prefetchd.cluster.bridge", str(os.getpid())]
        try:
            self._pid, sock = self._children.spawn(command, child_environment(), self._exited)
        except OSError as error:
            self._say(f"The cluster's bridge could not start: {error.strerror}.")
            return
        self._link = LoopChannel(
            self._loop,
            sock,
            bridge.from_bridge,
            lambda message, _: self._received(message),
            lambda: self._children.kill(self._pid),
            lambda _: self._children.kill(self._pid),
        )
        self._send(bridge.Connect(self._address), [self._ring.fileno()])

    def _send(self, message: Message, fds: list[int] | None = None) -> None:
        if self._link:
            self._link.send(message, fds or ())

    def _received(self, message: Message) -> None:
        match message:
            case bridge.Capacity(threads):
                if any(threads.values()) and not any(self._dispatcher.threads.values()):
                    self._problem = ""
                self._dispatcher.resize({int(dataset): count for dataset, count in threads.items()})
            case bridge.Computed(worker, size, samples, carried):
                now = self._clock()
                if not self._dispatcher.workers[worker].dying:
                    self._batches, self._bytes = self._batches + 1, self._bytes + size
                    self._accounts.computed_remotely(worker, size, now)
                    self._recent.append((now, size))
                    while now - self._recent[0][0] > WINDOW:
                        self._recent.popleft()
                self._scheduler.done(worker, size, now, samples, carried)
                self._dispatcher.exited(worker)
            case bridge.Declined(worker, size):
                self._dispatcher.exited(worker, size)
            case m.Notice(text):
                self._say(text)

    def _exited(self, status: int) -> None:
        if self._link:
            self._link.close()
        self._pid, self._link, self._start_at = 0, None, self._clock() + _RESTART_AFTER
        self._comparisons.clear()
        self._dispatcher.resize({})
        for worker in list(self._dispatcher.workers):
            self._dispatcher.exited(worker)
        self._say(f"The cluster's bridge {describe_exit(status)}. It will be started again.")

    def _say(self, text: str) -> None:
        self._problem = text
        self._clients.announce(text, text)


def _unnamed_file() -> io.BufferedRandom:
    """Open a scratch file in the cache folder, since the temporary one is often in memory."""
    with contextlib.suppress(OSError):
        cache_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=cache_directory())
    return tempfile.TemporaryFile()
