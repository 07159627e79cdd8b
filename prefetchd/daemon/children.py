"""Starts, kills and reaps the daemon's children.

Workers are forked by templates and then adopted by the daemon, so `waitpid` here is the one word
on whether any of them is dead, and a pid is never signalled after it could have been reused.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable, Mapping, Sequence

from prefetchd.system import linux

OnExit = Callable[[int], None]


def describe_exit(status: int) -> str:
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


class ChildProcesses:
    """The daemon's living children, each with what to call when it dies."""

    def __init__(self) -> None:
        linux.adopt_orphans()
        self.on_exit: dict[int, OnExit] = {}
        self.on_stranger: Callable[[], None] = lambda: None

    def spawn(
        self, command: Sequence[str], env: Mapping[str, str], on_exit: OnExit
    ) -> tuple[int, socket.socket]:
        """Run a command with one end of a socket as its stdin. It must start its own session."""
        ours, theirs = socket.socketpair()
        with theirs:
            actions = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)]
            pid = os.posix_spawn(command[0], list(command), env, file_actions=actions)
        self.on_exit[pid] = on_exit
        return pid, ours

    def kill(self, pid: int) -> None:
        """Each child leads a process group, so what it started goes with it."""
        if pid in self.on_exit:
            for send in (os.kill, os.killpg):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    send(pid, signal.SIGKILL)

    def reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = found
                if os.WIFSTOPPED(status):
                    os.kill(pid, signal.SIGCONT)  # A stopped child would hold up every rank.
                    continue
                if pid not in self.on_exit:
                    self.on_stranger()
                if on_exit := self.on_exit.pop(pid, None):
                    on_exit(status)

    def kill_all(self, patience: float = 5.0) -> None:
        for pid in self.on_exit:
            self.kill(pid)
        deadline = time.monotonic() + patience
        while self.on_exit and time.monotonic() < deadline:
            pid, _ = os.waitpid(-1, os.WNOHANG)
            if pid:
                self.on_exit.pop(pid, None)
            else:
                time.sleep(0.005)
