"""The worker process: computes one batch after another into shared memory."""

from __future__ import annotations

import contextlib
import io
import mmap
import os
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from prefetchd.producer import Producer
from prefetchd.system import linux
from prefetchd.system.worker_status import WorkerStatus
from prefetchd.worker.failures import failure_of
from prefetchd.worker.uplink import Uplink
from prefetchd_client.protocol import layout
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.channel import Channel, Files
from prefetchd_client.protocol.encoding import Message
from prefetchd_client.protocol.ring import map_memory
from prefetchd_client.system import flush_output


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
        self, producer: Producer, ring: mmap.mmap, uplink: Uplink, status_file: io.FileIO
    ) -> None:
        self._uplink, self._channel = uplink, uplink.channel
        self._producer, self._ring = producer, ring
        self._status = WorkerStatus(status_file)
        self._space: layout.Bytes | None = None
        self._size = 0

    def serve(self, fork: m.Fork, inherited: int) -> None:
        """Compute tasks until the daemon hangs up. `inherited` is what it shares with others."""
        self.order = fork
        with contextlib.suppress(EOFError):
            self._uplink.send(m.Started(os.getpid(), inherited))
            self._producer.start_worker(fork.number, fork.count)
            self._take_tasks()
        if isinstance(self._producer, Closing):
            self._producer.close()

    def _take_tasks(self) -> None:
        while True:
            task, files = self._channel.receive()
            assert isinstance(task, m.Task)
            self.task = task
            self._space = self._map(task.space, files) if task.space else None
            self.note(None)
            result = self._compute(task)
            if task.reference and isinstance(result, m.Done) and self._space is not None:
                from prefetchd.worker.exporting import reference_of

                export = files[-1] if task.reference == "export" else None
                self._uplink.send(reference_of(self._producer, self._space, export))
            self._space = None
            flush_output()
            self._status.rest()
            if result:
                self._uplink.send(result)

    def note(self, slot: int | None, file: str | None = None) -> None:
        self._status.note(slot, file)

    def reserve(self, header: bytes, sizes: Sequence[int]) -> list[layout.Bytes]:
        self._size = layout.block_size(header, sizes)
        if self._space is None or len(self._space) < self._size:
            slot, file = self._status.slot, self._status.file
            self._status.rest()
            self._uplink.send(m.Need(self._size))
            answer, files = self._channel.receive()
            self.note(slot, file)
            if not isinstance(answer, m.Space):
                raise _Dropped
            self._space = self._map(answer, files)
        return layout.lay_out(self._space, header, sizes)

    def _compute(self, task: m.Task) -> Message | None:
        try:
            outcome = self._producer.produce(m.decode_work(task.work), self)
        except _Dropped:
            return None
        except (Exception, SystemExit) as error:
            return m.Failed(failure_of(error, self._status.slot, self._status.file, self._producer))
        return m.Done(self._size, *(outcome or ()))

    def _map(self, space: m.Space, files: Files) -> layout.Bytes:
        memory = map_memory(files[0]) if space.offset is None else self._ring
        return np.ndarray(space.size, np.uint8, memory, space.offset or 0)


def become_worker(channel: Channel) -> None:
    """Set a new process up so that the daemon can see and end it, with all that it starts."""
    os.setpgid(0, 0)
    os.register_at_fork(after_in_child=channel.close)  # Or a child would hide this one's death.
    linux.adopt_orphans()
    linux.set_process_name("prefetchd-work")
    linux.keep_heap_warm()
