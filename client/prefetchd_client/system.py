"""The client's calls that differ between machines. The service's are in `prefetchd.system`."""

from __future__ import annotations

import ctypes
import mmap
import os
import socket
import struct
import sys
import weakref
from typing import Literal

PAGE = mmap.PAGESIZE
"""4 KiB on most machines, 64 KiB on many Arm servers. Each batch in the ring has whole pages."""

LEAVING_TAKES = 5.0
"""Seconds that a worker has to end by itself before it is killed, as under DataLoader."""

_MAP_FIXED = 0x10
_CREDENTIALS = struct.Struct("iII")
_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
_libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
_MREMAP_TO_ADDRESS = 3  # MREMAP_MAYMOVE and MREMAP_FIXED.
_libc.mremap.restype = ctypes.c_void_p
_libc.mremap.argtypes = ctypes.c_void_p, *[ctypes.c_size_t] * 2, ctypes.c_int, ctypes.c_void_p


def unmap_but_reserve(address: int, size: int) -> None:
    """Drop the pages that hold these bytes, and keep their addresses taken."""
    _libc.mmap(address, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED, -1, 0)


class PrivateCopy:
    """A copy of some shared memory, which can take its place. `address` is the start of a page."""

    def __init__(self, address: int, size: int) -> None:
        self._address, self._size = address, size
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        self._start = _libc.mmap(None, size, access, flags, -1, 0)
        if self._start == ctypes.c_void_p(-1).value:
            raise MemoryError
        self._unmap = weakref.finalize(self, _libc.munmap, self._start, size)
        ctypes.memmove(self._start, address, size)

    def replace_original(self) -> bool:
        """Move the copy's pages to the original's address. Return whether that was done."""
        moved = _libc.mremap(self._start, self._size, self._size, _MREMAP_TO_ADDRESS, self._address)
        if moved == self._address:
            self._unmap.detach()
        return bool(moved == self._address)


def peer_pid(sock: socket.socket) -> int:
    """Return the process at the other end, or that made the pair. It is 0 if out of sight."""
    return _peer(sock)[0]


def peer_uid(sock: socket.socket) -> int:
    return _peer(sock)[1]


def _peer(sock: socket.socket) -> tuple[int, ...]:
    credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return _CREDENTIALS.unpack(credentials)


def namespace(kind: Literal["mnt", "pid"]) -> int:
    """Equal for processes that see the same files, or the same processes."""
    try:
        return os.stat(f"/proc/self/ns/{kind}").st_ino
    except OSError:
        return 0


def flush_output() -> None:
    """Flush stdout and stderr, whose text a fork would repeat and a SIGKILL would lose."""
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 - contextlib.suppress is slow, and this runs for every batch
            stream.flush()
        except (AttributeError, OSError, ValueError):
            pass
