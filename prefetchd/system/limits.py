"""What this process may really use, by its affinity, cgroups and limits, not by the host's size."""

from __future__ import annotations

import contextlib
import math
import os
import re
import resource
import sys
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path(os.environ.get("_PREFETCHD_SYSTEM_ROOT", "/"))  # Tests simulate a cgroup's memory.
_RECLAIMABLE = "active_file", "inactive_file", "slab_reclaimable"
_COUNT = re.compile(r"^(\w+):? +(?:\d+ +)?(\d+)", re.MULTILINE)


def usable_cpus(root: Path = Path("/")) -> int:
    cpus = len(os.sched_getaffinity(0))
    for group in _groups("cpu", root):
        v1 = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        match _words(group / "cpu.max") or v1:
            case [quota, period] if quota.isdigit():
                cpus = min(cpus, math.ceil(int(quota) / int(period)))
    return cpus


def memory_limit(root: Path = _ROOT) -> int:
    return min([_physical_memory(), *_memory_groups(root).values()])


class FreeMemory:
    """Reads how much more memory could be taken before the kernel would kill something."""

    def __init__(self, root: Path = _ROOT) -> None:
        self._root, self._groups = root, _memory_groups(root)

    def read(self) -> int:
        """Return the free bytes. Cached files count, as does ZFS's cache, which Linux omits."""
        machine = _counts(self._root / "proc/meminfo")
        zfs = _counts(self._root / "proc/spl/kstat/zfs/arcstats")
        kib = machine.get("MemAvailable", _physical_memory() // 1024) + machine.get("SwapFree", 0)
        free = 1024 * kib + max(0, zfs.get("size", 0) - zfs.get("c_min", 0))
        for group, limit in self._groups.items():
            used = _words(group / "memory.current") or _words(group / "memory.usage_in_bytes")
            counts = _counts(group / "memory.stat")
            cached = sum(counts.get(f"total_{kind}", counts.get(kind, 0)) for kind in _RECLAIMABLE)
            free = min(free, limit - sum(map(int, used)) + cached)
        return max(0, free)


def _physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _memory_groups(root: Path) -> dict[Path, int]:
    """Return the cgroups that allow less than the machine has, with their limits."""
    limits = {}
    for group in _groups("memory", root):
        names = "memory.max", "memory.high", "memory.limit_in_bytes"
        found = [int(word) for name in names for word in _words(group / name) if word.isdigit()]
        if found and min(found) < _physical_memory():
            limits[group] = min(found)
    return limits


def _counts(path: Path) -> dict[str, int]:
    return {name: int(count) for name, count in _COUNT.findall(_text(path))}


def raise_soft_limits() -> None:
    """Raise the limits on open files and on processes as far as the hard limits allow."""
    for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC):
        _, hard = resource.getrlimit(kind)
        with contextlib.suppress(ValueError, OSError):  # A sandbox may refuse.
            resource.setrlimit(kind, (hard, hard))


def address_space() -> int:
    """Return how many bytes a process may map. Batch systems often limit that (ulimit -v)."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit


def file_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def free_files() -> int:
    """Return how many more descriptors this process may open."""
    limit = file_limit()
    try:  # The listing's own is among them.
        return limit + 1 - sum(int(fd) < limit for fd in os.listdir("/proc/self/fd"))
    except OSError:
        return 0


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """Yield our cgroup's directories, v1 or v2, and their ancestors: any may set the limit.

    A container may see its own group at the top of the mount; paths that it lacks read as empty.
    """
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(path.lstrip("/"))
            yield from (mount / part for part in (group, *group.parents))


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
