"""Finds and ends the processes that others have started.

Not every kernel lists a process's children, so this reads each process's parent, once. psutil reads
every process on the machine again for each question, which the daemon asks ten times a second.
"""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections import defaultdict
from collections.abc import Collection

from prefetchd.system.processes import parent_of


class ProcessTree:
    """The parent of every process on the machine, as of the last look at /proc."""

    def __init__(self) -> None:
        self._parents: dict[tuple[int, int], int] = {}  # By pid and inode, since pids are reused.
        self._children: defaultdict[int, list[int]] = defaultdict(list)
        self._looked_at = float("-inf")
        self._newest = b""

    def descendants(self, pid: int, max_age: float = 0.0) -> list[int]:
        """Return all processes below this one. The answer may be `max_age` seconds old."""
        if time.monotonic() - self._looked_at >= max_age:
            newest, self._newest = self._newest, _newest_pid()
            if not (max_age and newest and newest == self._newest):
                self._look(())
        return self._below(pid)

    def own_children(self) -> list[int]:
        """Return this process's children, with the orphans that it has adopted."""
        self._look(set(self._below(os.getpid())))
        return self._children[os.getpid()][:]

    def kill_strays(self, keep: Collection[int]) -> list[int]:
        """Kill and return this process's other children. All that they started goes too."""
        strays = [child for child in self.own_children() if child not in keep]
        for pid in [pid for stray in strays for pid in (stray, *self._below(stray))]:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        return strays

    def _look(self, doubted: Collection[int]) -> None:
        living = {}  # Out of descriptors, it finds none this time.
        with contextlib.suppress(OSError), os.scandir("/proc") as entries:
            living = {int(entry.name): entry.inode() for entry in entries if entry.name.isdecimal()}
        known, self._parents, self._children = self._parents, {}, defaultdict(list)
        for pid, inode in living.items():
            parent = known.get((pid, inode), -1)
            if pid in doubted or (parent and parent not in living):
                parent = parent_of(pid)
            self._parents[pid, inode] = parent
            self._children[parent].append(pid)
        self._looked_at = time.monotonic()

    def _below(self, pid: int) -> list[int]:
        found = self._children[pid][:] if pid else []
        for child in found:  # It grows as more are found.
            found += self._children[child]
        return found


def _newest_pid() -> bytes:
    """Return the pid that was last given out, or nothing if the kernel does not say."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/ns_last_pid", "rb", 0) as file:
        return file.read()
    return b""


processes = ProcessTree()
"""This process's one tree, so that all callers share each look at /proc."""


def kill_group(pid: int) -> None:
    """Kill a process and the group that it leads."""
    for send in (os.kill, os.killpg):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            send(pid, signal.SIGKILL)
