"""What runs in a Dask worker: it keeps datasets' files, and passes each task to a host process."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from prefetchd.system.cpus import ONE_THREAD
from prefetchd_client.protocol.messages import Task

IDLE_FOR = 600.0
"""Seconds until a host that has had no task leaves."""

HOST_DIED = "its process for the dataset died"

_MOST_FILES, _MOST_IDLE = 64, 16
_idle: list[_HostProcess] = []  # Longest idle first.
_lock = threading.Lock()


class Question(NamedTuple):
    """Asks for one batch. With `marks`, the node's code, it is a comparison."""

    dataset: str  # The digest of its exported file.
    numbers: list[int]
    task: Task
    marks: dict[str, str] | None = None


class Answer(NamedTuple):
    """One batch, as the bytes that a worker of the node would have written to the ring."""

    block: Any
    samples: int | None
    carried: bytes | None  # The lane's state after the batch.
    digest: bytes  # Only for a comparison, which gets no block.


def has_dataset(dataset: str, dask_worker: Any) -> bool:
    return _path(dataset, dask_worker).exists()


def keep_dataset(dataset: str, data: bytes, dask_worker: Any) -> None:
    """Store a dataset in the worker's own folder, which Dask removes when the worker ends."""
    path = _path(dataset, dask_worker)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-_MOST_FILES]:
        old.unlink()
    path.write_bytes(data)


def compute(question: Question) -> Answer | str:
    """Return the batch, or why this machine cannot compute it."""
    from distributed import get_worker

    path = _path(question.dataset, get_worker())
    with _lock:
        _idle[:] = [host for host in _idle if host.process.poll() is None]
        host = next((host for host in reversed(_idle) if host.path == path), None)
        if host:
            _idle.remove(host)
    host = host or _HostProcess(path)
    answer = host.ask(question)
    with _lock:
        _idle.append(host)
        surplus = [_idle.pop()] if isinstance(answer, str) else []
        surplus += [_idle.pop(0) for _ in _idle[: -max(_MOST_IDLE, os.cpu_count() or 1)]]
    for host in surplus:
        host.close()
    if isinstance(answer, Answer) and question.marks:
        return answer._replace(block=None)
    return answer


def _path(dataset: str, worker: Any) -> Path:
    return Path(worker.local_directory, "prefetchd", dataset)


class _HostProcess:
    """The Dask worker's side of one `DatasetHost`."""

    def __init__(self, path: Path) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "prefetchd.cluster.host", path, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                env=os.environ | ONE_THREAD,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.path, self._connection = path, Connection(ours.detach())

    def ask(self, question: Question) -> Answer | str:
        with contextlib.suppress(OSError):  # One that could not load has said why already.
            self._connection.send(question)
        try:
            answer: Answer | str = self._connection.recv()
        except (EOFError, OSError):
            return HOST_DIED
        return answer

    def close(self) -> None:
        self._connection.close()
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
