"""Runs the compiler of the kernels as the daemon's child, so that it outlasts a short job."""

from __future__ import annotations

import logging
import os
import sys

from prefetchd.daemon.children import ChildProcesses
from prefetchd.system.memory import rss_anon
from prefetchd_client.protocol.address import child_environment

log = logging.getLogger("prefetchd")


class KernelCompiler:
    """At most one compiler, which dies with the daemon and logs to the same stderr."""

    def __init__(self, children: ChildProcesses) -> None:
        self.pid: int | None = None
        self._children = children
        self._environment = child_environment()

    def start(self) -> None:
        if self.pid:
            return
        command = [sys.executable, "-m", "prefetchd.data.kernels", str(os.getpid())]
        try:
            self.pid, stdin = self._children.spawn(command, self._environment, self._exited)
            stdin.close()
        except OSError as error:
            log.warning("Cannot compile the kernels: %s", error)

    def stop(self) -> None:
        if self.pid:
            self._children.kill(self.pid)

    def memory(self) -> int:
        return rss_anon(self.pid) if self.pid else 0

    def _exited(self, status: int) -> None:
        self.pid = None
