"""What this process may really use, by its affinity, cgroups and limits, not by the host's size."""

from __future__ import annotations

import contextlib
import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    cpus = len(os.sched_getaffinity(0))
    for group in _groups("cpu", root):
        v1 = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        match _words(group / "cpu.max") or v1:
            case [quota, period] if quota.isdigit():
                cpus = min(cpus, math.ceil(int(quota) / int(period)))
    return cpus


def memory_limit(root: Path = Path("/")) -> int:
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for group in _groups("memory", root):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limit = min([limit, *(int(word) for word in _words(group / name) if word.isdigit())])
    return limit


def raise_soft_limits() -> None:
    """On open files and on processes, as far as the hard limits allow."""
    for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC):
        _, hard = resource.getrlimit(kind)
        with contextlib.suppress(ValueError, OSError):  # A sandbox may refuse.
            resource.setrlimit(kind, (hard, hard))


def file_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


def free_files() -> int:
    """How many more descriptors this process may open."""
    limit = file_limit()
    try:  # The listing's own is among them.
        return limit + 1 - sum(int(fd) < limit for fd in os.listdir("/proc/self/fd"))
    except OSError:
        return 0


def _groups(controller: str, root: Path) -> Iterator[Path]:
    """Our cgroup's directories, v1 or v2, and their ancestors', since any may set the limit.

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
