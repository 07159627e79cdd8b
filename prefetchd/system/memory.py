"""Measures the memory that the kernel cannot reclaim from a process. A dead one has none."""

from __future__ import annotations

import os
import re
import weakref

_PAGE = os.sysconf("SC_PAGE_SIZE")
_FIELD = re.compile(rb"(\w+):\s+(\d+) kB")


def _read(pid: int, name: str) -> bytes:
    try:
        fd = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
        try:
            return os.read(fd, 2**14)
        finally:
            os.close(fd)
    except OSError:
        return b""


def _rollup(pid: int) -> dict[bytes, int]:
    """Exact, but the kernel walks every page for it: 10 ms for each GiB."""
    return {name: int(kib) * 1024 for name, kib in _FIELD.findall(_read(pid, "smaps_rollup"))}


def pss_anon(pid: int) -> int:
    """A page shared by forks is split among them. Kernels before 5.3 do not split it."""
    fields = _rollup(pid)
    return fields.get(b"Pss_Anon", fields.get(b"Anonymous", 0))


def rss_anon(pid: int) -> int:
    """Cheap, and counts a page shared by forks in full."""
    return _rss_anon(_read(pid, "statm"))


def _rss_anon(statm: bytes) -> int:
    _, resident, shared, *_ = statm.split() or (b"0",) * 3
    return (int(resident) - int(shared)) * _PAGE


def rss_unreclaimable(pid: int) -> int:
    """With shared memory too: for a template, which never touches the ring."""
    fields = dict(_FIELD.findall(_read(pid, "status")))
    return sum(int(fields.get(name, 0)) for name in (b"RssAnon", b"RssShmem")) * 1024


def cpu_ticks(pid: int) -> int:
    return sum(map(int, _stat(pid)[11:15]))


def parent_of(pid: int) -> int:
    return sum(map(int, _stat(pid)[1:2]))


def children_named(pid: int, name: str) -> list[int]:
    """Those that its first thread started. None, on the rare kernel that does not list them."""
    children = map(int, _read(pid, f"task/{pid}/children").split())
    return [child for child in children if _read(child, "comm").rstrip() == name.encode()]


def is_runnable(pid: int) -> bool:
    """On a CPU or in line for one, and so not asleep on a read."""
    return _stat(pid)[:1] == [b"R"]


def _stat(pid: int) -> list[bytes]:
    return _fields(_read(pid, "stat"))


def _fields(stat: bytes) -> list[bytes]:
    """Those after the process's name, which may hold spaces."""
    return stat.rpartition(b")")[2].split()


class _OpenFile:
    """For a file that is read again and again: opening it costs more than reading it."""

    def __init__(self, pid: int, name: str) -> None:
        try:
            self._fd = os.open(f"/proc/{pid}/{name}", os.O_RDONLY)
            weakref.finalize(self, os.close, self._fd)
        except OSError:
            self._fd = -1

    def read(self) -> bytes:
        try:
            return os.pread(self._fd, 2**10, 0)
        except OSError:
            return b""


class Gauge:
    """A worker's own memory. Cheap readings see what it allocates, but not what it copies on write.

    Each such copy is a page fault, so the faults since the last exact reading bound what is unseen.
    """

    def __init__(self, pid: int, inherited: int) -> None:
        self._pid, self._inherited = pid, inherited
        self._statm, self._stat = _OpenFile(pid, "statm"), _OpenFile(pid, "stat")
        self._faults, self._resident = 0, inherited
        self.size = self.doubt = 0

    def read(self) -> None:
        resident = _rss_anon(self._statm.read())
        self.size = max(0, resident - self._inherited)
        unexplained = (self._fault_count() - self._faults) * _PAGE - max(
            0, resident - self._resident
        )
        self.doubt = min(max(0, unexplained), self._inherited)

    def read_exactly(self, forks: int) -> None:
        """`forks` counts the template's workers, among which its pages are shared."""
        self._faults = self._fault_count()
        fields = _rollup(self._pid)
        self._resident = fields.get(b"Anonymous", 0)
        pss = fields.get(b"Pss_Anon", self._resident)
        # Either may overstate: the first by pages that other forks have copied already, and the
        # second by pages of the ring that only this worker maps.
        self.size = min(pss - (self._resident - pss) // forks, fields.get(b"Private_Dirty", 0))
        self.size = max(0, self.size)
        self._inherited, self.doubt = self._resident - self.size, 0

    def _fault_count(self) -> int:
        return sum(map(int, _fields(self._stat.read())[7:8]))
