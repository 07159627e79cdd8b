"""The worker process: computes one batch after another into shared memory."""

from __future__ import annotations

import contextlib
import io
import mmap
import os
import select
import time
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from prefetchd.producer import Producer
from prefetchd.profiling.meter import BatchMeter
from prefetchd.system import linux
from prefetchd.system.cpus import share_cpus
from prefetchd.system.worker_status import WorkerStatus
from prefetchd.worker.arena import Arena, on_the_heap
from prefetchd.worker.failures import failure_of
from prefetchd.worker.uplink import Uplink
from prefetchd_client.protocol import layout
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.channel import Channel, Files
from prefetchd_client.protocol.encoding import Message
from prefetchd_client.protocol.ring import map_memory
from prefetchd_client.system import flush_output

_IDLE_AFTER = 0.25
"""A worker that waits these seconds for a task gives its heap back, as it has time to refill it."""


class _Dropped(BaseException):
    """The batch has nowhere to go. The daemon will ask for it again."""


@runtime_checkable
class Closing(Protocol):
    """A producer that has something to end with its worker."""

    def close(self) -> None: ...


class Worker:
    """Computes the tasks that the daemon sends. It is the `Sink` of the batch in hand."""

    order: m.Fork
    task: m.Task

    def __init__(
        self, producer: Producer, ring: io.FileIO, uplink: Uplink, status_file: io.FileIO
    ) -> None:
        self._uplink, self._channel = uplink, uplink.channel
        self._producer, self._ring_file = producer, ring
        self._ring = mmap.mmap(ring.fileno(), 0)
        self._arena = Arena.active = Arena(self._get_block, self._remap)
        self._is_dropped = False  # Whether the daemon has taken the task in hand back.
        self._status = WorkerStatus(status_file)
        self._meter = BatchMeter(producer)
        self._space: layout.Bytes | None = None
        self._size = 0
        self._was_idle = False
        self._arrivals = select.poll()
        self._arrivals.register(self._channel.fileno(), select.POLLIN)

    def serve(self, fork: m.Fork, inherited: int) -> None:
        """Compute tasks until the daemon hangs up. `inherited` is what it shares with others."""
        self.order = fork
        with contextlib.suppress(EOFError):
            self._uplink.send(m.Started(os.getpid(), inherited))
            self._producer.start_worker()
            self._take_tasks()
        if isinstance(self._producer, Closing):
            self._producer.close()

    def _take_tasks(self) -> None:
        while True:
            task, files = self._next_task()
            assert isinstance(task, m.Task)
            self.task, self._is_dropped = task, False
            self._space = self._map(task.space, files) if task.space else None
            self.note(None)
            # A reference is compared with another machine's batch, which has the plain layout.
            with on_the_heap() if task.reference else contextlib.nullcontext():
                result = self._compute(task)
            if task.reference and isinstance(result, m.Done) and self._space is not None:
                from prefetchd.worker.exporting import reference_of

                export = files[-1] if task.reference == "export" else None
                self._uplink.send(reference_of(self._producer, self._space, export))
            if self._arena.is_transient and isinstance(result, m.Done):
                assert self._space is not None
                layout.mark_transient(self._space)
            self._space = None
            self._arena.end_batch(self._size)
            flush_output()
            self._status.rest()
            if result and not self._is_dropped:
                self._uplink.send(result)

    def _next_task(self) -> tuple[Message, Files]:
        """Wait for a task. After one long wait, the heap goes back before the next begins."""
        begun, patience = time.monotonic(), 0 if self._was_idle else 1000 * _IDLE_AFTER
        if not (arrived := self._channel.take()) and not self._arrivals.poll(patience):
            linux.trim_heap()
        arrived = arrived or self._channel.receive()
        self._was_idle = time.monotonic() - begun > _IDLE_AFTER
        return arrived

    def note(self, slot: int | None, file: str | None = None) -> None:
        self._status.note(slot, file)
        self._meter.note(slot, file)

    def reserve(self, header: bytes, sizes: Sequence[int]) -> list[layout.Bytes]:
        sizes = self._arena.fitted(header, sizes)
        self._size = layout.block_size(header, sizes)
        if (block := self._get_block(self._size)) is None:
            raise _Dropped
        return layout.lay_out(block, header, sizes)

    def _get_block(self, size: int) -> layout.Bytes | None:
        """Return the task's block, after asking for another if it is too small."""
        if not self._is_dropped and (self._space is None or len(self._space) < size):
            slot, file = self._status.slot, self._status.file
            self._status.rest()
            self._uplink.send(m.Need(size))
            answer, files = self._channel.receive()
            self.note(slot, file)
            self._space = self._map(answer, files) if isinstance(answer, m.Space) else None
            self._is_dropped = self._space is None
        return self._space

    def _remap(self) -> None:
        """Leave the old mapping to the arena's private pages. The next block is asked for anew."""
        self._ring, self._space = mmap.mmap(self._ring_file.fileno(), 0), None

    def _compute(self, task: m.Task) -> Message | None:
        try:
            outcome = self._meter.produce(m.decode_work(task.work), self)
        except _Dropped:
            return None
        except (Exception, SystemExit) as error:
            return m.Failed(failure_of(error, self._status.slot, self._status.file, self._producer))
        samples, carried = outcome or (None, None)
        return m.Done(self._size, samples, carried, self._meter.cost)

    def _map(self, space: m.Space, files: Files) -> layout.Bytes:
        memory = map_memory(files[0]) if space.offset is None else self._ring
        return np.ndarray(space.size, np.uint8, memory, space.offset or 0)


def become_worker(channel: Channel) -> None:
    """Set a new process up so that the daemon can see and end it, with all that it starts."""
    share_cpus(channel.socket)
    os.setpgid(0, 0)
    os.register_at_fork(after_in_child=channel.close)  # Or a child would hide this one's death.
    linux.adopt_orphans()
    linux.set_process_name("prefetchd-work")
    linux.keep_heap_warm()
