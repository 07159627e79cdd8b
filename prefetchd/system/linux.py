"""The libc calls that Python does not wrap, or that conda-forge's and uv's builds leave out."""

import contextlib
import ctypes
import fcntl
import io
import mmap
import os
import signal

_libc = ctypes.CDLL(None, use_errno=True)
_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SHRINK, _F_SEAL_GROW = 1033, 2, 4
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def _checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _prctl(option: int, argument: object) -> None:
    _checked(_libc.prctl(option, argument, *[ctypes.c_ulong(0)] * 3))


def memory_file(name: str) -> io.FileIO:
    """Create an empty file in memory, which is freed when its last holder closes it."""
    flags = _MFD_CLOEXEC | _MFD_ALLOW_SEALING
    return io.FileIO(_checked(_libc.memfd_create(name.encode(), flags)), "r+")


def create_memory(name: str, size: int) -> io.FileIO:
    """Create a memory file that is sealed at its size, so no holder can fault the others."""
    file = memory_file(name)
    file.truncate(size)
    fcntl.fcntl(file, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW)
    return file


def free_pages(file: io.FileIO, offset: int, size: int) -> None:
    """Give whole pages of a memory file back. gVisor cannot, so there they stay until reused."""
    with contextlib.suppress(OSError), mmap.mmap(file.fileno(), size, offset=offset) as pages:
        pages.madvise(mmap.MADV_REMOVE)


def die_with_parent(parent: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


def wake_with_parents_death() -> None:
    """Continue this process, if it is stopped, when its parent dies, so that it can clean up."""
    _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGCONT))


def wake_at_hangup(pid: int, descriptor: int) -> None:
    """Continue a process, if it is stopped, when this socket of its own has data or is hung up.

    A parent can arrange this for a child that is still starting, and cannot yet do so itself.
    """
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, pid)
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGCONT)
    fcntl.fcntl(descriptor, fcntl.F_SETFL, fcntl.fcntl(descriptor, fcntl.F_GETFL) | os.O_ASYNC)


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def set_process_name(name: str) -> None:
    """Set the name that `top` shows, of up to 15 bytes."""
    _prctl(_PR_SET_NAME, name.encode())


def trim_heap() -> None:
    """Return freed memory to the kernel. Only glibc needs or offers this."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


def keep_heap_warm() -> None:
    """Reuse freed image buffers, where glibc would unmap them and fault each page in again."""
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        _libc.mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
