"""What every template does once it holds its dataset: fork workers, and clear up after them."""

from __future__ import annotations

import contextlib
import io
import multiprocessing
import os
import signal
import socket
import time
from multiprocessing.process import BaseProcess

from prefetchd.producer import Producer
from prefetchd.system import linux
from prefetchd.system.inheritance import reopen_read_only_files
from prefetchd.system.memory import rss_anon
from prefetchd.system.process_tree import kill_group, processes
from prefetchd.worker.uplink import Uplink
from prefetchd.worker.worker import Worker, become_worker
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.channel import Channel, Files
from prefetchd_client.system import flush_output

_DYING_TAKES = 2.0


class WorkerForker:
    """The parent of one dataset's workers.

    A dead worker stays a zombie until the daemon says `Reap`. So the daemon can read how it died,
    and never signals a pid that another process has taken.
    """

    def __init__(self, producer: Producer, uplink: Uplink, *private: Channel) -> None:
        """`private` are further sockets that no worker may keep open."""
        self._producer, self._uplink, self._private = producer, uplink, private
        self._workers: dict[int, BaseProcess] = {}
        self._dying: set[int] = set()
        self._started_by_dataset = processes.own_children() if _has_children() else []
        _forget_children()
        multiprocessing.current_process()._config["daemon"] = False  # type: ignore[attr-defined]
        linux.adopt_orphans()
        linux.wake_with_parents_death()
        signal.signal(signal.SIGCHLD, lambda *_: self._wake_stopped())

    def serve(self, ring: io.FileIO, grace: float) -> None:
        """Fork workers until the daemon hangs up. Busy ones then have `grace` seconds to end."""
        try:
            while True:
                message, files = self._uplink.channel.receive()
                if isinstance(message, m.Verify):
                    self._uplink.send(m.Verified(self._producer.fresh()))
                elif isinstance(message, m.Fork):
                    self._fork(message, ring, files)
                elif isinstance(message, m.Reap) and message.worker in self._workers:
                    self._end([self._workers.pop(message.worker).pid or 0])
                for file in files:
                    file.close()
        except EOFError:
            pids, self._workers = self._pids(), {}
            self._dying.update(pids)
            self._wait_for_dying(grace)
            self._end(pids)
            self._wait_for_dying(_DYING_TAKES)

    def _fork(self, order: m.Fork, ring: io.FileIO, files: Files) -> None:
        channel = Channel(socket.socket(fileno=os.dup(files[0].fileno())), m.to_child)
        arguments = os.getpid(), order, ring, channel, files
        # Through multiprocessing, so that its hooks run after the fork and at the exit.
        process = multiprocessing.get_context("fork").Process(target=self._work, args=arguments)
        try:
            flush_output()
            process.start()
            self._workers[order.worker] = process
            _forget_children()
        except OSError as error:
            with contextlib.suppress(EOFError):
                channel.send(m.NotForked(os.strerror(error.errno or 0)))
        channel.close()

    def _work(
        self, template: int, order: m.Fork, ring: io.FileIO, channel: Channel, files: Files
    ) -> None:
        linux.die_with_parent(template)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        files[0].close()
        for inherited in (self._uplink.channel, *self._private):
            inherited.close()
        self._uplink.connect(channel)
        become_worker(channel)
        reopen_read_only_files()
        Worker(self._producer, ring, self._uplink, files[1]).serve(order, rss_anon(os.getpid()))

    def _pids(self) -> list[int]:
        return [process.pid or 0 for process in self._workers.values()]

    def _end(self, pids: list[int]) -> None:
        for pid in pids:
            kill_group(pid)
        self._dying.update(pids)
        self._wait_for_dying(0)

    def _wait_for_dying(self, seconds: float) -> None:
        """What a worker started comes to this process when the worker dies."""
        deadline = time.monotonic() + seconds
        while True:
            keep = {*self._pids(), *self._started_by_dataset, *self._dying}
            self._dying = {pid for pid in self._dying if not _reaped(pid)}
            self._dying.update(processes.kill_strays(keep))
            if time.monotonic() >= deadline or not self._dying:
                return
            time.sleep(0.002)

    def _wake_stopped(self) -> None:
        """Continue any stopped worker, which would hold up its rank."""
        with contextlib.suppress(ChildProcessError, ProcessLookupError):
            while found := os.waitid(os.P_ALL, 0, os.WSTOPPED | os.WNOHANG):
                os.kill(found.si_pid, signal.SIGCONT)


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _reaped(pid: int) -> bool:
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:
        return True


def _forget_children() -> None:
    """Keep multiprocessing from reaping a worker, or from asking after a child of the rank's."""
    vars(multiprocessing.process)["_children"].clear()
