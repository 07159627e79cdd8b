"""Starts, kills and sees the death of the daemon's processes.

Its own children are the templates that it starts, and `waitpid` tells of their deaths. Workers, and
templates that ranks fork, are others' children. They are watched through /proc, and known by their
start times, so a pid is never signalled after it could have been reused.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable, Mapping, Sequence

from prefetchd.system import linux
from prefetchd.system.process_tree import kill_group, processes
from prefetchd.system.processes import exit_status, is_stopped, start_time

OnExit = Callable[[int], None]

_LONGEST_WAIT = 5.0  # Seconds that a daemon which is stopping waits for its processes to die.


def describe_exit(status: int) -> str:
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


class ChildProcesses:
    """The living processes, each with what to call when it dies."""

    def __init__(self) -> None:
        linux.adopt_orphans()
        self.on_exit: dict[int, OnExit] = {}
        self.dying: set[int] = set()  # Watched ones that were killed, and not yet seen dead.
        self._watched: dict[int, int] = {}  # Their start times.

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

    def watch(self, pid: int, on_exit: OnExit) -> None:
        """Watch another's child. Call `kill` at its socket's EOF, or its death is missed."""
        self.on_exit[pid], self._watched[pid] = on_exit, start_time(pid)

    def forget(self, pid: int) -> None:
        self.on_exit.pop(pid, None)
        self._watched.pop(pid, None)
        self.dying.discard(pid)

    def kill(self, pid: int) -> None:
        """Kill a process and its group, which holds what it has started."""
        if pid in self._watched:
            self.dying.add(pid)
            if len({start_time(pid), self._watched[pid]} - {0}) > 1:  # 0 is unknown.
                return
        if pid in self.on_exit:
            kill_group(pid)

    def wake(self, pid: int) -> None:
        """Continue a watched process if it is stopped, since it would hold up its rank."""
        if pid in self._watched and is_stopped(pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    def look_at_dying(self) -> None:
        for pid in list(self.dying):
            if pid in self.dying and (status := exit_status(pid, self._watched[pid])) is not None:
                self._exited(pid, status)

    def reap(self) -> None:
        """Reap the children that have died, and end the orphans that they have left to us."""
        with contextlib.suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = found
                if os.WIFSTOPPED(status):
                    os.kill(pid, signal.SIGCONT)
                else:
                    self.kill(pid)  # Its group.
                    self._exited(pid, status)
        processes.kill_strays(self.on_exit)

    def kill_all(self) -> None:
        for pid in self.on_exit:
            self.kill(pid)
            self.on_exit[pid] = lambda _: None
        deadline = time.monotonic() + _LONGEST_WAIT
        while self.on_exit and time.monotonic() < deadline:
            time.sleep(0.005)
            self.reap()
            self.look_at_dying()

    def _exited(self, pid: int, status: int) -> None:
        on_exit = self.on_exit.get(pid)
        self.forget(pid)
        if on_exit:
            on_exit(status)
