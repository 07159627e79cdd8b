"""The counters at the head of the decoded-image cache, which the daemon reads without NumPy."""

from __future__ import annotations

import io
import os
import struct
from typing import NamedTuple

LAYOUT = struct.Struct("4Q")


class CacheCounts(NamedTuple):
    """Workers count hits and misses without a lock, so a few may be lost."""

    hits: int = 0
    misses: int = 0
    images: int = 0
    used: int = 0  # Bytes.


def read_counts(cache: io.FileIO) -> CacheCounts:
    """With no cache the file is empty, and all are 0."""
    head = os.pread(cache.fileno(), LAYOUT.size, 0)
    return CacheCounts(*LAYOUT.unpack(head)) if head else CacheCounts()
