"""Decoded images in memory that all of a node's workers share. It only grows, until it is full.

    | counts | slots: the offset of a record, or 0 | record | pixels | record | pixels | ...

Readers take no lock. A writer fills in the slot last, so one that is killed leaves only a gap.
"""

from __future__ import annotations

import fcntl
import hashlib
import io
import mmap
import os
import struct
from functools import partial

import numpy as np

from prefetchd.images.image_file import Decode, ImageFile, Pixels, Read
from prefetchd.system.cache_counts import COUNTS_BYTES, LAYOUT

_HITS, _MISSES, _IMAGES, _USED = range(4)
_RECORD = struct.Struct("16sII")  # The key, the height and the width.
_ALIGN = 64
_BYTES_PER_SLOT = 2048


class MemoryCache:
    """Keeps decoded images in the shared `file`, and leaves to `read` those that do not fit."""

    def __init__(self, file: io.FileIO, read: Read) -> None:
        self._file, self._read = file, read
        self._memory = mmap.mmap(file.fileno(), 0)
        self._bytes = np.frombuffer(self._memory, np.uint8)
        self._bytes.flags.writeable = False
        count = len(self._memory) // _BYTES_PER_SLOT
        words = memoryview(self._memory)[: COUNTS_BYTES + 8 * count].cast("Q")
        self._counts, self._slots = words[: LAYOUT.size // 8], words[COUNTS_BYTES // 8 :]
        self._start = _aligned(words.nbytes)

    def read(
        self, image: ImageFile, reduction: int, bgr: bool, rows: slice, columns: slice
    ) -> Decode:
        return partial(self._pixels, image, reduction, bgr, rows, columns)

    def _pixels(
        self, image: ImageFile, reduction: int, bgr: bool, rows: slice, columns: slice
    ) -> Pixels:
        """Each reduction is kept by itself, since one made from another would differ."""
        key = hashlib.blake2b(image.key + bytes([reduction, bgr]), digest_size=16).digest()
        if offset := self._find(key)[1]:
            self._counts[_HITS] += 1
            _, height, width = _RECORD.unpack_from(self._memory, offset)
            pixels = self._bytes[offset + _ALIGN :][: height * width * 3]
            return pixels.reshape(height, width, 3)[rows, columns]
        self._counts[_MISSES] += 1
        if not self._has_room(-(-image.width // reduction) * -(-image.height // reduction) * 3):
            return self._read(image, reduction, bgr, rows, columns)()
        pixels = np.ascontiguousarray(image.decode(reduction, bgr))
        try:
            # The lock goes with its process. Nobody waits for it, since its holder may be stopped.
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return pixels[rows, columns]
        try:
            self._add(key, pixels)
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)
        return pixels[rows, columns]

    def _find(self, key: bytes) -> tuple[int, int]:
        """The key's slot, and its record's offset or 0."""
        slot = int.from_bytes(key[:8], "little") % len(self._slots)
        while (offset := self._slots[slot]) and self._memory[offset : offset + 16] != key:
            slot = (slot + 1) % len(self._slots)
        return slot, offset

    def _has_room(self, size: int) -> bool:
        end = self._start + self._counts[_USED] + _ALIGN + size
        return end <= len(self._memory) and self._counts[_IMAGES] < len(self._slots) * 3 // 4

    def _add(self, key: bytes, pixels: Pixels) -> None:
        slot, found = self._find(key)
        if found or not self._has_room(pixels.nbytes):
            return
        offset = self._start + self._counts[_USED]
        self._counts[_USED] += _aligned(_ALIGN + pixels.nbytes)
        self._counts[_IMAGES] += 1
        record = _RECORD.pack(key, *pixels.shape[:2]).ljust(_ALIGN, b"\0")
        if os.pwritev(self._file.fileno(), [record, pixels.data], offset) == _ALIGN + pixels.nbytes:
            # On weakly ordered CPUs too, the kernel's locking puts those bytes before this store.
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._slots[slot] = offset


def _aligned(size: int) -> int:
    return -(-size // _ALIGN) * _ALIGN
