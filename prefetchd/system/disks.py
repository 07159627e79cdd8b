"""How much of a file system caches may take, and what kind it is."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

LEFT_FREE = 2 * 2**30
"""The bytes that caches leave free for checkpoints, or a tenth of a small disk."""


def make_private_folder(folder: Path) -> None:
    """Create a folder that only this user can open, and its parent if need be."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)


def has_room(where: Path | int) -> bool:
    found = os.statvfs(where)
    return found.f_bavail * found.f_frsize >= min(LEFT_FREE, found.f_blocks * found.f_frsize // 10)


def is_memory(folder: Path) -> bool:
    """Return whether a folder's files lie in memory that the kernel cannot reclaim."""
    with contextlib.suppress(OSError):
        device = folder.stat().st_dev
        wanted = b"%d:%d" % (os.major(device), os.minor(device))
        for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
            mount, _, kind = line.partition(b" - ")
            if mount.split()[2] == wanted:
                return kind.startswith((b"tmpfs ", b"ramfs ", b"devtmpfs "))
    return False
