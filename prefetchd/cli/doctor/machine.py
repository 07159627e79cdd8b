"""The checks of `prefetchd doctor` that only look at the machine and the installed libraries."""

from __future__ import annotations

import contextlib
import importlib
import mmap
import os
import platform
import re
import resource
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import psutil

from prefetchd.accelerate.accelerator import Accelerator
from prefetchd.cli.doctor.facts import Check, Fact, advise
from prefetchd.kernels import library
from prefetchd.kernels.build import PLAIN
from prefetchd.system import disks, linux
from prefetchd.system.cache_counts import COUNTS_BYTES
from prefetchd.system.limits import FreeMemory, memory_limit, usable_cpus
from prefetchd.system.memory import missing_readings
from prefetchd_client.protocol.directories import cache_directory
from prefetchd_client.protocol.sides import release
from prefetchd_client.text import format_size, means_off

_PACKAGES = (
    *("torch", "torchvision", "numpy", "pillow", "pillow-simd", "opencv-python"),
    *("opencv-python-headless", "albumentations", "timm", "pyzmq"),
)
_ACCELERATED = {"Pillow": "PIL.Image", "torchvision": "torchvision.transforms.v2", "OpenCV": "cv2"}
_NETWORK_FILE_SYSTEMS = re.compile(
    r"nfs.*|cifs|smb.*|lustre|gpfs|ceph|beegfs|wekafs|panfs|afs|9p|virtiofs|fuse(\..*)?"
)
_HARMLESS_VALUE = re.compile(r"\d{1,12}(\.\d+)?\s?[KMGT]?i?B?|on|off|yes|no|true|false", re.I)
_ENOUGH_FILES = 1024
_ENOUGH_MEMORY = 2 * 2**30


def versions() -> Iterator[Fact]:
    system = f"Linux {platform.release()} on {platform.machine()}, {' '.join(platform.libc_ver())}"
    yield Fact(f"prefetchd {release()}, Python {platform.python_version()}, {system}")
    installed = []
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            installed.append(f"{name} {metadata.version(name)}")
    yield Fact(", ".join(installed))


def settings() -> Iterator[Fact]:
    """Show a variable's value only if it is a number, a size or a switch."""
    shown = [
        f"{name}={value}" if _HARMLESS_VALUE.fullmatch(value) else f"{name} is set"
        for name, value in sorted(os.environ.items())
        if name.startswith("PREFETCHD_") or name == "OMP_NUM_THREADS"
    ]
    yield Fact(", ".join(shown) or "the defaults")


def cpus() -> Iterator[Fact]:
    usable, present = usable_cpus(), os.cpu_count() or 1
    yield advise(
        f"{usable} usable of {present}",
        usable < min(4, present),
        "The ranks and the pool share these few. Raise the job's CPUs: Slurm's --cpus-per-task, "
        "Docker's --cpus, or the mask of taskset.",
    )


def memory() -> Iterator[Fact]:
    free, sizes = FreeMemory().read(), (memory_limit(), psutil.virtual_memory().total)
    yield advise(
        f"{' usable of '.join(map(format_size, sizes))}, {format_size(free)} free",
        free < _ENOUGH_MEMORY,
        "Workers get what the ranks leave of the free part, so few will run. End other jobs, or "
        "raise this one's memory: Slurm's --mem, or Docker's --memory.",
    )


def open_files() -> Iterator[Fact]:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    yield advise(
        f"up to {hard:,}",
        hard < _ENOUGH_FILES,
        f"Each worker takes four. Raise the hard limit (ulimit -Hn) to {_ENOUGH_FILES} or more.",
    )


def kernel() -> Iterator[Fact]:
    with linux.create_memory("prefetchd-doctor", mmap.PAGESIZE) as file:
        file.write(b"!")
        linux.free_pages(file, 0, mmap.PAGESIZE)
        keeps_pages = os.pread(file.fileno(), 1, 0) == b"!"
    yield advise(
        f"sealed shared memory, whose pages are {'never ' * keeps_pages}given back",
        keeps_pages,
        "The ring stays at its peak size, as under gVisor. Give a smaller --ring if that matters.",
    )
    missing = missing_readings()
    yield advise(
        f"/proc lacks {', '.join(missing)}" if missing else "exact readings of memory",
        missing,
        "Memory is overcounted, as under gVisor. If the pool shrinks, raise --memory.",
    )


def instructions() -> Iterator[Fact]:
    used, best = library.instruction_set(), library.instruction_sets()[-1]
    cure = f"Unset {library.SWITCH} to use {best}." if used != best else "Use a newer processor."
    yield advise(used, used == PLAIN, f"Plain C gives the same bytes, more slowly. {cure}")


def acceleration() -> Iterator[Fact]:
    """Compare the faster calls with the installed libraries, as a template does."""
    if means_off(os.environ.get("PREFETCHD_ACCELERATE", "")):
        yield Fact("off", "Unset PREFETCHD_ACCELERATE.", "amiss")
        return
    found = []
    for name, module in _ACCELERATED.items():
        try:
            importlib.import_module(module)
            found.append(name)
        except ModuleNotFoundError:
            yield Fact(f"{name}: not installed")
    with (
        linux.create_memory("prefetchd-doctor", COUNTS_BYTES) as cache,
        contextlib.closing(Accelerator(cache)) as accelerator,
    ):
        counts = accelerator.take_counts()
    dropped = [key.split("|", 2)[1:] for key in counts if key.startswith("dropped|")]
    for name in found:
        left = [f"{call} ({why})" for call, why in dropped if call.startswith(name)]
        yield advise(
            f"{name}: all but {'; '.join(left)}" if left else f"{name}: accelerated",
            left,
            f"Those give the same batches at {name}'s own speed. Upgrade {name} and prefetchd.",
        )


def cache_folder() -> Iterator[Fact]:
    folder, cure = cache_directory(), "Set XDG_CACHE_HOME to a folder of yours on a local disk."
    resolved = folder.resolve()
    nearest = next(path for path in (resolved, *resolved.parents) if os.path.exists(path))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        yield Fact(f"{folder} cannot be written: {error.strerror}", cure, "amiss")
        return
    kind = _file_system(nearest)
    text = f"{folder}, on {kind}, with {format_size(psutil.disk_usage(str(nearest)).free)} free"
    if _NETWORK_FILE_SYSTEMS.fullmatch(kind):
        yield Fact(f"{text}, is not local", f"Indexes are read at random. {cure}", "amiss")
    elif disks.is_memory(nearest):
        yield Fact(f"{text}, takes memory", cure, "amiss")
    else:
        cure = "Caches stop growing. Free some space, as with `prefetchd cache --clear`."
        yield advise(f"{text}, is local", not disks.has_room(nearest), cure)


def _file_system(path: Path) -> str:
    """Return the type of the innermost mount that holds the path."""
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((kinds[top] for top in (path, *path.parents) if top in kinds), "an unknown disk")


CHECKS: dict[str, Check] = {
    "Versions": versions,
    "Settings": settings,
    "CPUs": cpus,
    "Memory": memory,
    "Open files": open_files,
    "Kernel": kernel,
    "Instructions": instructions,
    "Acceleration": acceleration,
    "Cache folder": cache_folder,
}
