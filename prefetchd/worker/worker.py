"""The worker process: computes one batch after another into shared memory."""

from __future__ import annotations

import io
import mmap
import os
import socket
from collections.abc import Sequence

import numpy as np

from prefetchd.producer import Producer
from prefetchd.system.memory import rss_anon
from prefetchd.system.worker_status import WorkerStatus
from prefetchd_client.wire import layout
from prefetchd_client.wire import messages as m
from prefetchd_client.wire.channel import Channel, Files
from prefetchd_client.wire.errors import Failure
from prefetchd_client.wire.ring import map_memory


class _Dropped(BaseException):
    """The batch has nowhere to go. The daemon will ask for it again."""


class Worker:
    """Computes the tasks that the daemon sends. It is the `Sink` of the batch in hand."""

    def __init__(
        self, producer: Producer, ring: mmap.mmap, sock: io.FileIO, status_file: io.FileIO
    ) -> None:
        with sock:
            self._channel = Channel(socket.socket(fileno=os.dup(sock.fileno())), m.to_child)
        self._producer, self._ring = producer, ring
        self._status = WorkerStatus(status_file)
        self._space: layout.Bytes | None = None
        self._size = 0

    def serve(self, fork: m.Fork) -> None:
        self._channel.send(m.Started(os.getpid(), rss_anon(os.getpid())))
        unfit = None
        try:
            self._producer.start_worker(fork.number, fork.count)
        except Exception as error:
            unfit = m.Failed(Failure.of(error, "sample"))
        while True:
            task, files = self._channel.receive()
            assert isinstance(task, m.Task)
            self._space = self._map(task.space, files) if task.space else None
            self.note(None)
            result = unfit or self._compute(task)
            self._space = None
            self._status.rest()
            if result:
                self._channel.send(result)

    def note(self, slot: int | None, file: str | None = None) -> None:
        self._status.note(slot, file)

    def reserve(self, header: bytes, sizes: Sequence[int]) -> list[layout.Bytes]:
        self._size = layout.block_size(header, sizes)
        if self._space is None or len(self._space) < self._size:
            slot, file = self._status.slot, self._status.file
            self._status.rest()
            self._channel.send(m.Need(self._size))
            answer, files = self._channel.receive()
            self.note(slot, file)
            if not isinstance(answer, m.Space):
                raise _Dropped
            self._space = self._map(answer, files)
        return layout.lay_out(self._space, header, sizes)

    def _compute(self, task: m.Task) -> m.Message | None:
        try:
            self._producer.produce(m.decode_work(task.work), self)
        except _Dropped:
            return None
        except (Exception, SystemExit) as error:
            named = getattr(error, "filename", None)
            file = os.fsdecode(named) if isinstance(named, str | bytes | os.PathLike) else None
            slot, file = self._status.slot, self._status.file or file
            return m.Failed(Failure.of(error, "sample", slot, file))
        return m.Done(self._size)

    def _map(self, space: m.Space, files: Files) -> layout.Bytes:
        memory = map_memory(files[0]) if space.offset is None else self._ring
        return np.ndarray(space.size, np.uint8, memory, space.offset or 0)
