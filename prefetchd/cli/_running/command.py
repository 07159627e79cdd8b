"""Runs the user's command so that signals and its exit status pass through.

    run ── guardian ── command ── whatever that starts

The guardian adopts every orphan below it. If `run` is killed while the command runs, it ends them
all. Once the command has ended, what it left, such as an upload, runs on as it would without us.
If the guardian is killed, the command goes with it.
"""

from __future__ import annotations

import contextlib
import errno
import gc
import os
import resource
import select
import signal
import socket
import sys
import time
from collections.abc import Mapping
from typing import NoReturn

from prefetchd.system import linux
from prefetchd.system.process_tree import processes
from prefetchd_client.text import one_line

_FROM_KEYS = signal.SIGINT, signal.SIGQUIT
_FORWARDED = *_FROM_KEYS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2
_TO_OBEY = 3.0  # Seconds between SIGTERM and SIGKILL.


class GuardedCommand:
    """The user's command, running under a guardian.

    In a terminal it shares our process group, and so gets the keys' signals itself. Elsewhere it
    has a group of its own, so that a signal to ours reaches it once, through us.
    """

    def __init__(self, command: list[str], environment: Mapping[str, str]) -> None:
        self._shares_group = _foreground_group() is not None
        group = os.getpgrp() if self._shares_group else 0
        caught = [number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN]
        signal.pthread_sigmask(signal.SIG_BLOCK, caught)
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        gc.freeze()  # A collection in either process would copy the pages that they share.
        if not (guardian := os.fork()):
            ours.close()
            _guard(command, environment, group, theirs)
        theirs.close()
        self._guardian, self._socket = guardian, ours
        self._pid = int(ours.recv(32) or 0)
        self.started = bool(self._pid)
        for number in caught:
            signal.signal(number, self._forward)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, caught)

    def fileno(self) -> int:
        """Return a descriptor that becomes readable when the command ends."""
        return self._socket.fileno()

    def has_ended(self) -> bool:
        return bool(select.select([self], [], [], 0)[0])

    def wait(self) -> int:
        """Wait for the command to end. Return its exit code, or minus its signal."""
        code, self._pid = int(self._socket.recv(32) or -signal.SIGKILL), 0
        os.waitpid(self._guardian, 0)
        return code

    def _forward(self, number: int, _: object) -> None:
        typed = number in _FROM_KEYS and _foreground_group() == os.getpgrp()
        if self._pid and not typed:
            with contextlib.suppress(ProcessLookupError):
                (os.kill if self._shares_group else os.killpg)(self._pid, number)


def exit_like(code: int) -> NoReturn:
    """Exit as the command did. Its signal is raised again, so a shell's loop stops at Ctrl-C."""
    if code < 0:
        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code if code >= 0 else 128 - code)


def _foreground_group() -> int | None:
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno())
    return None


def _guard(
    command: list[str], environment: Mapping[str, str], group: int, run: socket.socket
) -> NoReturn:
    """Be the guardian, in a process group of its own and with the forwarded signals blocked."""
    try:
        os.setpgid(0, 0)
        linux.adopt_orphans()
        linux.set_process_name("prefetchd-guard")
        failed, report = os.pipe()
        guardian = os.getpid()
        if not (pid := os.fork()):
            linux.die_with_parent(guardian)
            _execute(command, environment, group, report)
        os.close(report)
        with contextlib.suppress(OSError):
            run.send(b"0" if os.read(failed, 1) else b"%d" % pid)
        code = _wait_for_either(pid, run)
        if code is None:
            _end_the_job()
        else:
            run.send(b"%d" % code)
    finally:
        os._exit(0)


def _wait_for_either(command: int, run: socket.socket) -> int | None:
    """Sleep until the command ends, and return its exit code, or until `run` does."""
    woken, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
    while (code := _reap(command)) is None:
        if run.fileno() in select.select([run.fileno(), woken], [], [])[0]:
            break
        os.read(woken, 4096)
    return code


def _execute(command: list[str], environment: Mapping[str, str], group: int, report: int) -> None:
    try:
        os.setpgid(0, group)
        for number in (*_FORWARDED, signal.SIGPIPE, signal.SIGXFSZ):
            if number not in _FORWARDED or callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _FORWARDED)
        os.execvpe(command[0], command, environment)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        print(f"prefetchd: cannot run {one_line(command[0])}: {why}", file=sys.stderr, flush=True)
        os.write(report, b"!")
        os._exit(127 if getattr(error, "errno", errno.ENOENT) == errno.ENOENT else 126)


def _reap(command: int) -> int | None:
    """Reap what has ended. Return the command's exit code, if it was among that."""
    with contextlib.suppress(ChildProcessError):
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            if found[0] == command:
                return os.waitstatus_to_exitcode(found[1])
    return None


def _end_the_job() -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        deadline, told = time.monotonic() + _TO_OBEY, set[int]()
        while time.monotonic() < deadline:
            _reap(0)
            if not processes.own_children():
                return
            for pid in set(processes.descendants(os.getpid())) - told:
                told.add(pid)
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)
            time.sleep(0.01)
