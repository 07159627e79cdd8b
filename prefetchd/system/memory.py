"""Measures the memory that the kernel cannot reclaim from a process. A dead one has none.

gVisor has no `smaps_rollup`, `RssAnon` or fault counts, and its `statm` counts files and the ring
with the rest. Where any of these is missing, every reading is a sum over `smaps`, which counts a
page that forks share in each of them, and so cannot see one being copied.
"""

from __future__ import annotations

import os
import re
import time
from functools import cache, lru_cache

from prefetchd.system.process_tree import processes
from prefetchd.system.processes import ProcFile, page_faults, read_proc, start_time
from prefetchd_client.system import PAGE

_LOOK_FOR_SUBPROCESSES = 0.1
_FIELD = re.compile(rb"(\w+):\s+(\d+) kB")
_MAPPING = re.compile(
    rb"\n([0-9a-f]+)-([0-9a-f]+)( .*)\n(?:.*\n)*?Rss: +(\d+).*\n(?:.*\n)*?Anonymous: +(\d+)"
)
_SHARED = re.compile(rb" rw-s .* /(?:dev/zero|dev/shm/|memfd:|SYSV)")


@cache
def missing_readings() -> list[str]:
    pid = os.getpid()
    found = {
        "smaps_rollup": _sizes(pid, "smaps_rollup"),
        "RssAnon": b"RssAnon" in _sizes(pid, "status"),
        "fault counts": page_faults(read_proc(pid, "stat")),
    }
    return [name for name, there in found.items() if not there]


def pss_anon(pid: int) -> int:
    """Return anonymous memory, with a shared page split among its forks from Linux 5.3 on.

    It is exact, but the kernel walks every page for it: 10 ms for each GiB.
    """
    if missing_readings():
        return rss_anon(pid)
    fields = _sizes(pid, "smaps_rollup")
    return fields.get(b"Pss_Anon", fields.get(b"Anonymous", 0))


def shared_out(pid: int) -> int:
    """Return the part of a process's anonymous memory that `pss_anon` counts in others."""
    fields = {} if missing_readings() else _sizes(pid, "smaps_rollup")
    return fields.get(b"Anonymous", 0) - fields.get(b"Pss_Anon", fields.get(b"Anonymous", 0))


def rss_anon(pid: int) -> int:
    """Return anonymous memory cheaply. A page that forks share counts in full."""
    return _rss_anon(pid, read_proc(pid, "statm"))


def rss_unreclaimable(pid: int) -> int:
    """Return anonymous and shared memory. It suits a template, which never touches the ring."""
    if missing_readings():
        return sum(_coarse(pid, read_proc(pid, "statm")))
    fields = _sizes(pid, "status")
    return fields.get(b"RssAnon", 0) + fields.get(b"RssShmem", 0)


def page_tables(resident: int) -> int:
    """Return the size of the page tables for this much memory. Each fork has its own."""
    return resident * 8 // PAGE


def _sizes(pid: int, name: str) -> dict[bytes, int]:
    return {field: int(kib) * 1024 for field, kib in _FIELD.findall(read_proc(pid, name))}


def _rss_anon(pid: int, statm: bytes) -> int:
    if missing_readings():
        return _coarse(pid, statm)[0]
    _, resident, shared, *_ = statm.split() or (b"0",) * 3
    return (int(resident) - int(shared)) * PAGE


def _coarse(pid: int, statm: bytes) -> tuple[int, int]:
    """Return anonymous and shared memory from `smaps`, which is long and so is seldom reread."""
    resident = sum(map(int, statm.split()[1:2])) * PAGE
    return _sum_smaps(pid, resident // 2**22, int(time.monotonic())) if resident else (0, 0)


@lru_cache(maxsize=1024)
def _sum_smaps(pid: int, *_version: int) -> tuple[int, int]:
    """Sum `smaps`. It is read in pieces, so a mapping that grows meanwhile is listed twice."""
    listed: list[tuple[int, int, int]] = []  # Each mapping's end, and its KiB of either kind.
    for start, end, kind, rss, anonymous in _MAPPING.findall(b"\n" + read_proc(pid, "smaps")):
        while listed and listed[-1][0] > int(start, 16):
            listed.pop()
        listed.append((int(end, 16), int(anonymous), int(rss) if _SHARED.match(kind) else 0))
    return sum(kib for _, kib, _ in listed) * 1024, sum(kib for _, _, kib in listed) * 1024


class MemoryGauge:
    """A worker's own memory, with that of the processes that it has started.

    Cheap readings see what it allocates, but not what it copies on write.
    Each such copy is a page fault, so the faults since the last exact reading bound what is unseen.
    That bound is `doubt`. `copied` is the part of `size` that exact readings found to be copies.
    """

    def __init__(self, pid: int, inherited: int) -> None:
        self._pid, self._at_fork = pid, inherited
        self._statm, self._stat = ProcFile(pid, "statm"), ProcFile(pid, "stat")
        self._faults, self._resident = 0, inherited
        self.inherited = inherited  # What it still shares with its template, as far as is known.
        self.size = self.doubt = self.copied = 0
        self._earlier_doubt = 0  # From before the faults that are being counted.
        self.subprocesses: dict[int, int] = {}  # Their start times,
        self._shared: dict[int, int] = {}  # and what each shares with others.
        self._looked_at = 0.0

    def _beside(self, resident: int) -> int:
        return page_tables(resident) + self._of_subprocesses()

    def _of_subprocesses(self) -> int:
        if time.monotonic() - self._looked_at > _LOOK_FOR_SUBPROCESSES:
            below = processes.descendants(self._pid, _LOOK_FOR_SUBPROCESSES)
            self.subprocesses = {pid: start_time(pid) for pid in below}
            self._shared = {pid: shared_out(pid) for pid in below}
            self._looked_at = time.monotonic()
        return sum(max(0, rss_anon(pid) - shared) for pid, shared in self._shared.items())

    def read(self) -> None:
        resident = _rss_anon(self._pid, self._statm.read())
        self.size = max(0, resident - self.inherited) + self._beside(resident)
        if not missing_readings():
            faulted = (page_faults(self._stat.read()) - self._faults) * PAGE
            unexplained = faulted - max(0, resident - self._resident)
            self.doubt = min(self._earlier_doubt + max(0, unexplained), self.inherited)

    def bound_copies(self, most: int) -> None:
        """Lower the doubt, given that it has copied at most this much since its fork."""
        self._faults = page_faults(self._stat.read())
        self._resident = _rss_anon(self._pid, self._statm.read())
        self.doubt = self._earlier_doubt = min(self.doubt, max(0, most - self.copied))

    def read_exactly(self, forks: int) -> None:
        """Settle any doubt. `forks` counts the template's workers, which share its pages."""
        self._faults = page_faults(self._stat.read())
        fields = _sizes(self._pid, "smaps_rollup")
        self._resident = fields.get(b"Anonymous", 0)
        pss = fields.get(b"Pss_Anon", self._resident)
        # Either may overstate: the first by pages that other forks have copied already, and the
        # second by pages of the ring that only this worker maps.
        self.size = min(pss - (self._resident - pss) // forks, fields.get(b"Private_Dirty", 0))
        # The first understates where more processes share, as ranks forked from one parent do.
        self.size = max(
            0, self.size, fields.get(b"Private_Dirty", 0) - fields.get(b"Pss_Shmem", pss)
        )
        self.inherited = self._resident - self.size
        self.doubt = self._earlier_doubt = 0
        self.copied = max(0, self._at_fork - self.inherited)
        self.size += self._beside(self._resident)
