"""The client's calls that differ between machines. The service's are in `prefetchd.system`."""

from __future__ import annotations

import ctypes
import mmap
import os
import socket
import struct
import sys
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


def map_private_pages(address: int, size: int, usable: bool = True) -> bool:
    """Put zeroed pages of this process's own in place of those that hold these bytes.

    `address` is the start of a page. Pages that are not `usable` only keep the addresses taken, and
    do not count when the kernel weighs a fork. Returns whether it was done.
    """
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
    mapped = _libc.mmap(address, size, (mmap.PROT_READ | mmap.PROT_WRITE) * usable, flags, -1, 0)
    return bool(mapped == address)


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
    """A fork would write a buffer's text again, and a worker's SIGKILL would lose it."""
    for stream in (sys.stdout, sys.stderr):
        try:  # noqa: SIM105 - contextlib.suppress is slow, and this runs for every batch
            stream.flush()
        except (AttributeError, OSError, ValueError):
            pass
