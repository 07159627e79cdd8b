"""Makes requests in a child process, for a process that may fork: obstore would hang its forks.

Workers never fork, and make their own until obstore panics in them. Each thread that asks has a
socket to the child, which ends when its parent does, or when it has been idle for a while.
"""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from prefetchd.data.storage.access import PROVIDERS, variables_for
from prefetchd.data.storage.interface import PassingFault, Unreachable, with_retries
from prefetchd.data.storage.object_errors import NO_FILES, Panicked
from prefetchd.data.storage.requests import Url
from prefetchd.system import linux
from prefetchd.system.processes import is_stopped
from prefetchd_client.protocol.directories import child_environment

T = TypeVar("T")

_IDLE_SECONDS = 10
_THREADS = {"TOKIO_WORKER_THREADS": "1"}  # The default is one for each CPU, in every worker.


class _RequestProcess:
    def __init__(self, variables: dict[str, str]) -> None:
        self.variables = variables
        self._idle: list[Connection] = []
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", f"import {__name__} as module; module.serve()"],
                stdin=theirs.fileno(),
                env=_THREADS | child_environment(),
                start_new_session=True,
            )
            linux.wake_at_hangup(self._process.pid, theirs.fileno())

    def call(self, *request: object) -> Any:
        """Return the result, or the error. Raises if the child is gone."""
        try:
            link = self._idle.pop()
        except IndexError:
            ours, theirs = socket.socketpair()
            link = Connection(ours.detach())
            with theirs:
                socket.send_fds(self._control, [b"+"], [theirs.fileno()])
        link.send(request)
        while not link.poll(1):
            if is_stopped(self._process.pid):
                self._process.send_signal(signal.SIGCONT)
        answer = link.recv()
        self._idle.append(link)
        return answer

    def disown(self) -> None:
        self._control.close()
        self._idle.clear()

    def stop(self) -> None:
        self.disown()
        self._process.kill()
        self._process.wait()


class Requester:
    """Runs the functions of `requests`, here or in the child."""

    def __init__(self) -> None:
        self._here = False
        self._child: _RequestProcess | None = None
        self._lock = threading.Lock()
        # The children of the processes that this one was forked from. A dropped Popen would warn.
        self._inherited: list[_RequestProcess] = []
        os.register_at_fork(after_in_child=self._forked)

    def work_here(self) -> None:
        """Make requests in this process from now on.

        Call it only in a process that will not fork. It does nothing if obstore was inherited.
        """
        self._here = self._here or "obstore" not in sys.modules
        for name, value in _THREADS.items():
            os.environ.setdefault(name, value)

    def call(self, request: Callable[..., T], url: Url, *arguments: object) -> T:
        return with_retries(lambda: self._attempt(request, url, *arguments))

    def _attempt(self, request: Callable[..., T], url: Url, *arguments: object) -> T:
        if self._here:
            try:
                return request(url, *arguments)
            except Panicked:
                self._here = False
        child = None
        try:
            child = self._running()
            answer: T | OSError = child.call(request, url, *arguments)
        except (EOFError, OSError) as error:
            if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):
                raise Unreachable(errno.EIO, NO_FILES, url.name) from None
            self.rest(child)
            raise PassingFault(
                errno.EIO, "The process that makes requests died", url.name
            ) from None
        if isinstance(answer, Panicked):
            self.rest(child)
        if isinstance(answer, OSError):
            raise answer
        return answer

    def rest(self, only: _RequestProcess | None = None) -> None:
        """End the child. The next request starts another."""
        with self._lock:
            if self._child and only in (None, self._child):
                self._child.stop()
                self._child = None

    def _running(self) -> _RequestProcess:
        variables = variables_for(f"{scheme}://" for scheme in PROVIDERS)
        if (child := self._child) and child.variables != variables:
            self.rest(child)
        with self._lock:
            self._child = self._child or _RequestProcess(variables)
            return self._child

    def _forked(self) -> None:
        if self._child:
            self._child.disown()
            self._inherited.append(self._child)
        self._here, self._child, self._lock = False, None, threading.Lock()


REQUESTER = Requester()


def serve() -> None:
    """Answer the parent's requests, until it ends or has none for a while."""
    linux.set_process_name("prefetchd-fetch")
    control = socket.socket(fileno=0)
    control.settimeout(1)
    busy: set[Connection] = set()
    used = time.monotonic()

    def answer(link: Connection) -> None:
        nonlocal used
        with link, contextlib.suppress(EOFError, OSError):
            while True:
                request, *arguments = link.recv()
                busy.add(link)
                try:
                    result = request(*arguments)
                except OSError as error:
                    result = error
                finally:
                    used = time.monotonic()
                    busy.remove(link)
                link.send(result)
                del result

    while busy or time.monotonic() < used + _IDLE_SECONDS:
        with contextlib.suppress(TimeoutError):
            if not (files := socket.recv_fds(control, 1, 1)[1]):
                break
            threading.Thread(target=answer, args=[Connection(files[0])], daemon=True).start()
    os._exit(0)
