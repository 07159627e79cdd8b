"""The memory that the kernel cannot reclaim from some trees of processes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from prefetchd.system.memory import pss_anon, rss_anon
from prefetchd.system.process_tree import processes

_TRIES = 10


def footprint(*roots: int) -> int:
    """Summed Pss_Anon, and each shared-memory file that any of them holds, once.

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
    """The processes of these trees that have memory."""
    members = (pid for root in roots for pid in (root, *processes.descendants(root)))
    return set(filter(rss_anon, members))


def _shared_files(pid: int) -> Iterator[os.stat_result]:
    with contextlib.suppress(OSError):
        for fd in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if os.readlink(fd).startswith(("/memfd:", "/dev/shm/")):
                    yield fd.stat()
