"""Workers for a DataLoader that asks for "spawn" or "forkserver", which are never forked.

The rank starts them through the loader's own multiprocessing context, so they get the pickle, the
variables and the GPUs that torch's would. A thread of the rank then answers the daemon as a
template does, by handing each new worker's descriptors to a process that is waiting for them.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections import deque
from multiprocessing.process import BaseProcess
from typing import Any

from prefetchd.worker.producers import producer_for
from prefetchd.worker.uplink import Uplink
from prefetchd.worker.user_code import describe_dataset
from prefetchd.worker.worker import Worker, become_worker
from prefetchd_client.pickling.objects import ObjectCodec
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.channel import Channel, Files
from prefetchd_client.protocol.datasets import UserCode


class WorkerSpawner:
    """Spawns one iterator's workers. A replacement gets the dataset as it is by then."""

    def __init__(self, code: UserCode, context: Any) -> None:
        self._code, self._context, self._info = code, context, describe_dataset(code)
        self._processes: list[BaseProcess] = []
        self._waiting = deque(self._start() for _ in range(code.num_workers))

    def descriptor(self) -> int:
        daemons, ours = socket.socketpair()
        arguments = [Channel(ours, m.to_child)]
        threading.Thread(target=self._serve, args=arguments, name="prefetchd", daemon=True).start()
        return daemons.detach()

    def close(self) -> None:
        while self._waiting:
            channel = self._waiting.pop()
            channel.socket.shutdown(socket.SHUT_WR)  # A fork of the rank may hold it too.
            channel.close()

    def join(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for process in self._processes:
            process.join(max(0.0, deadline - time.monotonic()))
            process.kill()

    def _start(self) -> Channel:
        ours, theirs = socket.socketpair()
        with theirs:
            process = self._context.Process(target=_work, args=(self._code, theirs), daemon=True)
            process.start()
        self._processes = [*filter(BaseProcess.is_alive, self._processes), process]
        return Channel(ours, m.from_child)

    def _serve(self, daemon: Channel) -> None:
        with contextlib.closing(daemon), contextlib.suppress(EOFError):
            _, (ring, cache) = daemon.receive()
            with ring, cache:
                daemon.send(m.Loaded(self._info))
                while True:
                    order, files = daemon.receive()
                    if isinstance(order, m.Fork):
                        self._hand_over(order, [*files, ring, cache])
                    for file in files:
                        file.close()

    def _hand_over(self, order: m.Fork, files: Files) -> None:
        """Give a process its descriptors. If that fails, the daemon counts the worker as lost."""
        with contextlib.suppress(Exception):
            worker = self._waiting.popleft() if self._waiting else self._start()
            with contextlib.closing(worker):
                worker.send(order, [file.fileno() for file in files])


def _work(code: UserCode, rank: socket.socket) -> None:
    try:
        with rank:
            order, (daemon, status, ring, cache) = Channel(rank, m.to_child).receive()
    except (EOFError, KeyboardInterrupt):
        return
    assert isinstance(order, m.Fork)
    with daemon:
        channel = Channel(socket.socket(fileno=os.dup(daemon.fileno())), m.to_child)
    become_worker(channel)
    threading.Thread(target=_end_with_the_rank, daemon=True).start()
    uplink = Uplink(channel)
    uplink.divert_warnings()
    producer = producer_for(code, ObjectCodec())
    producer.prepare(cache)
    Worker(producer, ring, uplink, status).serve(order, inherited=0)


def _end_with_the_rank() -> None:
    """Die with the rank. The kernel's signal for that would come when its thread ends."""
    if rank := multiprocessing.parent_process():
        rank.join()
        os.killpg(0, signal.SIGKILL)
