"""Undoes what a fork should not share with its parent."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import stat

from prefetchd.system.processes import read_proc
from prefetchd_client.system import unmap_but_reserve

_OURS = "/memfd:prefetchd-"
_SHARED_MAPPING = re.compile(rb" r..s (?!.* /dev/shm/sem\.)")


def reopen_read_only_files() -> None:
    """Give this fork its own offset in each file, or its `seek` would move another's `read`."""
    for fd, target in _open_files():
        with contextlib.suppress(OSError):
            flags = fcntl.fcntl(fd, fcntl.F_GETFL)
            readable = flags & (os.O_ACCMODE | os.O_PATH) == os.O_RDONLY
            if readable and stat.S_ISREG(os.fstat(fd).st_mode) and not target.startswith("/proc/"):
                offset = os.lseek(fd, 0, os.SEEK_CUR)
                _replace(fd, f"/proc/self/fd/{fd}", flags & ~os.O_NOFOLLOW)
                os.lseek(fd, offset, os.SEEK_SET)


def let_go_of_rings() -> None:
    """Unmap and close the rings, which a rank's fork would keep after their daemon has gone."""
    for line in read_proc(os.getpid(), "maps").decode(errors="replace").splitlines():
        if _OURS in line:
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            unmap_but_reserve(start, end - start)
    for fd, target in _open_files():
        if target.startswith(_OURS):
            _replace(fd, os.devnull, os.O_RDONLY)


def shares_memory() -> bool:
    """Return whether another process could change this one's memory, semaphores aside."""
    maps = read_proc(os.getpid(), "maps").splitlines()
    return any(_SHARED_MAPPING.search(line) and b"/gconv/" not in line for line in maps)


def detach_stdin() -> None:
    _replace(0, os.devnull, os.O_RDONLY)


def _open_files() -> list[tuple[int, str]]:
    found = []
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # The listing's own descriptor is closed by now.
            found.append((int(name), os.readlink(f"/proc/self/fd/{name}")))
    return found


def _replace(fd: int, path: str, flags: int) -> None:
    """Point a descriptor at another file. Its number stays, since some object still holds it."""
    if (new := os.open(path, flags)) != fd:
        os.dup2(new, fd, os.get_inheritable(fd))
        os.close(new)
