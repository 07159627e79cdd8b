"""The memory that the kernel cannot reclaim from some trees of processes."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from prefetchd.system.memory import pss_anon, rss_anon
from prefetchd.system.process_tree import processes

_TRIES = 10
_DUTY = 0.02  # Of one CPU, for readings: more would slow what they measure.
READ_EVERY = 0.2


class PeakMemory:
    """The largest footprint that was seen of the trees that `roots` names."""

    def __init__(self, roots: Callable[[], Iterable[int]]) -> None:
        self._roots, self._due = roots, 0.0
        self.peak = 0

    def read(self) -> None:
        begun, cpu = time.monotonic(), time.process_time()
        self.peak = max(self.peak, footprint(*self._roots()))
        self._due = begun + max(READ_EVERY, (time.process_time() - cpu) / _DUTY)

    def read_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.read()


def footprint(*roots: int) -> int:
    """Return the trees' summed Pss_Anon, and each shared-memory file that they hold, once.

    A fork or an exit between two processes' readings counts their shared pages twice, so a sum
    during which the processes changed is taken again.
    """
    members = _members(roots)
    for _ in range(_TRIES):
        files = (file for pid in members for file in _shared_files(pid))
        shared = {(file.st_dev, file.st_ino): file.st_blocks * 512 for file in files}
        total = sum(map(pss_anon, members)) + sum(shared.values())
        before, members = members, _members(roots)
        if members == before:
            break
    return total


def _members(roots: Iterable[int]) -> set[int]:
    """Return the processes of these trees that have memory."""
    members = (pid for root in roots for pid in (root, *processes.descendants(root)))
    return set(filter(rss_anon, members))


def _shared_files(pid: int) -> Iterator[os.stat_result]:
    with contextlib.suppress(OSError):
        for fd in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if os.readlink(fd).startswith(("/memfd:", "/dev/shm/")):
                    yield fd.stat()
