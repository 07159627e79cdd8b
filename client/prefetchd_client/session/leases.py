"""Turns leases on the ring into arrays, and knows when the last view of each has gone."""

from __future__ import annotations

import contextlib
import io
import mmap
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable

import numpy as np

from prefetchd_client.protocol import layout
from prefetchd_client.protocol.layout import Parts
from prefetchd_client.protocol.ring import map_memory
from prefetchd_client.session.connection import Lifeline
from prefetchd_client.system import PrivateCopy

MAX_VIEWED = 2
"""A loop holds two batches, the last and the next. One that keeps more is handed copies."""

MIN_VIEW_BYTES = 64 * 1024
"""Smaller buffers are copied, so that a kept label does not pin its whole batch."""

_RETURNED_AT_ONCE = 8 * 2**20
"""A smaller batch's lease ends with the next request, which saves a message."""


class Leases:
    """Reads delivered batches from the ring, and tells which may be given back.

    `on_end` is called, on any thread, when the last view of a large batch has gone.
    """

    def __init__(self, ring: io.FileIO, lifeline: Lifeline, on_end: Callable[[], None]) -> None:
        self._ring = map_memory(ring)
        self._lifeline = lifeline  # Each view keeps these leases, and so this socket, alive.
        self._on_end, self._pid = on_end, os.getpid()
        self._viewed: set[int] = set()
        self._ended: deque[int] = deque()

    @property
    def viewed(self) -> list[int]:
        """The jobs whose bytes may still be looked at."""
        return list(self._viewed)

    def ended(self) -> list[int]:
        """The jobs whose last view has gone since the last call."""
        jobs = [self._ended.popleft() for _ in range(len(self._ended))]
        self._viewed.difference_update(jobs)
        return jobs

    def read(self, job: int, offset: int, size: int) -> Parts:
        # The finalizer hangs on an array made directly on the map. NumPy makes that array the base
        # of all its slices, and tensors hold their array, so it outlives every kind of view.
        block = np.ndarray(size, np.uint8, self._ring, offset)
        header, buffers = layout.read(block)
        few = len(self._viewed) - len(self._ended) < MAX_VIEWED
        self._viewed.add(job)
        lease = job, offset, size, layout.is_transient(block)
        if not (few and MIN_VIEW_BYTES <= size <= len(self._ring) / MAX_VIEWED):
            copies = [layout.aligned_copy(buffer) for buffer in buffers]
            self._end(*lease)
            return header, copies
        weakref.finalize(block, self._end, *lease).atexit = False
        with _forking:
            _blocks[id(block)] = block
        return header, [b if len(b) >= MIN_VIEW_BYTES else layout.aligned_copy(b) for b in buffers]

    def _end(self, job: int, offset: int, size: int, is_transient: bool) -> None:
        """End a lease. It runs on any thread at any moment, and in forks, which hold no lease."""
        if os.getpid() != self._pid:
            return
        if is_transient:
            with contextlib.suppress(OSError):  # gVisor cannot free part of a file.
                self._ring.madvise(mmap.MADV_REMOVE, offset, size)
        self._ended.append(job)
        if size >= _RETURNED_AT_ONCE:
            self._on_end()


def read_spill(file: io.FileIO, size: int) -> Parts:
    """Copy a batch out of a spill file, so that the room for spills comes straight back."""
    header, buffers = layout.read(np.ndarray(size, np.uint8, map_memory(file)))
    return header, [layout.aligned_copy(buffer) for buffer in buffers]


# A forked child holds no lease, so the batches that it inherits become its private copies.

_blocks: weakref.WeakValueDictionary[int, layout.Bytes] = weakref.WeakValueDictionary()
_copies: list[tuple[layout.Bytes, PrivateCopy]] = []
_forking = threading.RLock()  # Held across a fork, so that no other thread adds a block or forks.


def _copy_before_fork() -> None:
    _forking.acquire()
    _copies.extend(
        (block, PrivateCopy(block.ctypes.data, len(block))) for block in _blocks.values()
    )


def _make_private() -> None:
    for _, copy in _copies:
        copy.replace_original()
    _blocks.clear()
    _end_fork()


def _end_fork() -> None:
    _copies.clear()
    _forking.release()


os.register_at_fork(
    before=_copy_before_fork, after_in_parent=_end_fork, after_in_child=_make_private
)
