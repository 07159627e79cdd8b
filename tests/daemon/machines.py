"""Makes this machine look like another to every Python that a test starts. It is a simulation."""

import builtins
import errno
import io
import mmap
import os
import re
from pathlib import Path


def simulate(monkeypatch, folder, call):
    """`call` names a function below, which each new Python runs before all else."""
    site = folder / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(f"{Path(__file__).read_text()}\n{call}\n")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)


def limit_processes(most):
    """Counts a template's workers. Root is exempt from the kernel's own limit."""
    fork, pid = os.fork, os.getpid()

    def limited_fork():
        if len(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()) >= most:
            raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
        return fork()

    os.fork = limited_fork


def large_pages():
    """As the kernel does, `madvise` refuses an offset within a page, and rounds a length up."""
    page = mmap.PAGESIZE = mmap.ALLOCATIONGRANULARITY = 2**16

    class Map(mmap.mmap):
        def __new__(cls, *arguments, offset=0, **options):
            if offset % page:
                raise SystemExit("an offset within a page")
            return super().__new__(cls, *arguments, offset=offset, **options)

        def madvise(self, option, start=0, length=None):
            if start % page or (length or len(self)) % page:
                raise SystemExit("advice for part of a page")
            super().madvise(option, start, length or len(self))

    mmap.mmap = Map


def gvisor(*missing):
    """Takes away any of MADV_REMOVE, smaps_rollup, RssAnon and fault counts."""
    real_open, real_pread = builtins.open, os.pread

    def edited(path, data):
        name = os.path.basename(path)
        if name == "status" and "RssAnon" in missing:
            return re.sub(rb"Rss\w+:.*\n", b"", data)
        if name == "statm" and "RssAnon" in missing:
            return b" ".join([*data.split()[:2], *[b"0"] * 5])
        if name == "stat" and "fault counts" in missing and data:
            head, _, rest = data.rpartition(b") ")
            fields = rest.split()
            return head + b") " + b" ".join([*fields[:7], *[b"0"] * 4, *fields[11:]])
        return data

    def open_(path, mode="r", *arguments, **options):
        if not (str(path).startswith("/proc/") and mode == "rb"):
            return real_open(path, mode, *arguments, **options)
        if os.path.basename(path) in missing:
            raise FileNotFoundError(path)
        with real_open(path, "rb") as file:
            return io.BytesIO(edited(path, file.read()))

    def pread(fd, size, offset):
        path, data = os.readlink(f"/proc/self/fd/{fd}"), real_pread(fd, size, offset)
        return edited(path, data) if path.startswith("/proc/") else data

    class Map(mmap.mmap):
        def madvise(self, option, *span):
            if option == mmap.MADV_REMOVE and "MADV_REMOVE" in missing:
                raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
            super().madvise(option, *span)

    builtins.open, os.pread, mmap.mmap = open_, pread, Map
