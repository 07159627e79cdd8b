"""Estimates how much of a template's memory another process still shares, at a fixed cost.

An exact reading walks every page, which takes 80 ms for a rank of 8 GiB. This reads the kernel's
page map at a thousand addresses, which takes 2 ms for any size.
"""

from __future__ import annotations

import contextlib
import math
import os
import random
import re
import sys
from collections.abc import Sequence

from prefetchd.system.memory import rss_anon
from prefetchd.system.processes import read_proc
from prefetchd_client.system import PAGE

_LOOKS = 1024
_WRITABLE = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) rw.p", re.MULTILINE)
# Bits of an entry in /proc/PID/pagemap.
_EXCLUSIVE, _FILE, _SWAPPED, _PRESENT = (1 << bit for bit in (56, 61, 62, 63))


class PageSample:
    """Some of a template's anonymous pages, spread evenly over all of them."""

    def __init__(self, template: int) -> None:
        self._size = rss_anon(template)
        found = _WRITABLE.findall(read_proc(template, "maps"))
        spans = [range(int(start, 16) // PAGE, int(end, 16) // PAGE) for start, end in found]
        total = sum(map(len, spans))
        # Much of the address space may be untouched, and then needs more looks for as many pages.
        stride = max(1, self._size // PAGE // _LOOKS, total // (16 * _LOOKS))
        pages = [
            page
            for span in spans
            for start in span[::stride]
            if (page := start + random.randrange(stride)) in span
        ]
        entries = zip(pages, _entries(template, pages), strict=False)
        self._pages = [page for page, entry in entries if entry & (_PRESENT | _FILE) == _PRESENT]

    def unshared(self, pid: int) -> tuple[int, int] | None:
        """Return the bytes that its rank or a worker has rewritten or freed since the fork.

        They come as an estimate and an upper bound, or as None if the kernel does not say.
        """
        if not (entries := _entries(pid, self._pages)):
            return None
        count = sum(bool(e & _EXCLUSIVE or not e & (_PRESENT | _SWAPPED)) for e in entries)
        each = self._size / len(entries)
        return int(count * each), int((count + 4 * math.sqrt(count + 1)) * each)


def _entries(pid: int, pages: Sequence[int]) -> list[int]:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/pagemap", "rb", buffering=0) as file:
        entries = [os.pread(file.fileno(), 8, 8 * page) for page in pages]
        if all(entries):
            return [int.from_bytes(entry, sys.byteorder) for entry in entries]
    return []
