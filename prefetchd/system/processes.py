"""What /proc says of a process.

Every file of a dead one reads as empty. So does any file while this process is out of descriptors.
psutil opens the file anew for each reading, and has no page faults or zombie's exit status.
"""

from __future__ import annotations

import os
import signal
import weakref

_TICKS = os.sysconf("SC_CLK_TCK")


class ProcFile:
    """Reads one file again and again, since opening it costs more than reading it."""

    def __init__(self, pid: int, name: str) -> None:
        self._path, self._fd = f"/proc/{pid}/{name}", -1

    def read(self) -> bytes:
        try:
            if self._fd < 0:
                self._fd = os.open(self._path, os.O_RDONLY)
                weakref.finalize(self, os.close, self._fd).atexit = False
            return os.pread(self._fd, 2**10, 0)
        except OSError:
            return b""


def read_proc(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def cpu_seconds(pid: int) -> float:
    """Return a process's CPU time, with that of its threads and its reaped children."""
    return sum(map(int, _stat(pid)[11:15])) / _TICKS


def parent_of(pid: int) -> int:
    return sum(map(int, _stat(pid)[1:2]))


def start_time(pid: int) -> int:
    """Return when a process started, which tells it from an earlier one of the same pid."""
    return sum(map(int, _stat(pid)[19:20]))


def is_runnable(pid: int) -> bool:
    """Return whether a process is on a CPU or in line for one, and so not asleep."""
    return _stat(pid)[:1] == [b"R"]


def is_stopped(pid: int) -> bool:
    return _stat(pid)[:1] == [b"T"]


def exit_status(pid: int, started: int) -> int | None:
    """Return a wait status, or None while any thread may live. A reaped one counts as killed.

    `started` is 0 if its start time could not be read.
    """
    fields = _stat(pid)
    if not fields and os.path.exists(f"/proc/{pid}"):
        return None
    if not fields or started not in (0, int(fields[19])):
        return int(signal.SIGKILL)
    ended = fields[0] in b"ZX" and int(fields[17]) <= 1
    return sum(map(int, fields[49:50])) if ended else None


def page_faults(stat: bytes) -> int:
    return sum(map(int, _fields(stat)[7:8]))


def _stat(pid: int) -> list[bytes]:
    return _fields(read_proc(pid, "stat"))


def _fields(stat: bytes) -> list[bytes]:
    """Return the fields that follow the process's name, which may hold spaces."""
    return stat.rpartition(b")")[2].split()
