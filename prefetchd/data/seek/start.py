"""Sets seek points up for a process, or tells the log why they cannot be had."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from prefetchd.data.seek import disk
from prefetchd.data.seek.seeker import Seeker
from prefetchd.data.seek.store import Store
from prefetchd.system.processes import start_time

log = logging.getLogger("prefetchd")

SWITCH = "PREFETCHD_SEEK_POINTS"
_ask_for_kernels: Callable[[], None] | None = None


def compile_elsewhere(ask: Callable[[], None]) -> None:
    """Have `ask` called when the kernels are missing, in place of starting a compiler here."""
    global _ask_for_kernels
    _ask_for_kernels = ask


def start_seeker() -> Seeker | None:
    if _switched_off():
        return None
    folder = disk.seek_folder()
    if not importlib.util.find_spec("numba"):
        _say_once(
            folder,
            "Numba is not installed, so each crop is cut from a whole decoded JPEG. With it (the "
            "extra `fast`), prefetchd decodes only the part that it needs, and random resized "
            "crops come about 1.5× as fast.",
        )
        return None
    try:
        from prefetchd.data.seek.compiled import Compiled

        compiled = Compiled(folder)
        if not compiled.load():
            disk.make_folder(folder)
            if not os.access(folder, os.W_OK) or not disk.has_room(folder):
                raise OSError(f"{folder} is read-only or nearly full")
            (_ask_for_kernels or compiled.compile_in_background)()
    except (ImportError, OSError, RuntimeError) as error:
        _say_once(
            folder,
            f"Seek points are off, so each crop is cut from a whole decoded JPEG: {error}. They "
            "need a working Numba, and XDG_CACHE_HOME set to a writable folder with free space.",
        )
        return None
    return Seeker(compiled.load, Store(folder))


def compile_ahead() -> None:
    """Wait for the kernels, if they will be used. A job would begin without them."""
    if not _switched_off() and importlib.util.find_spec("numba"):
        subprocess.run([sys.executable, "-m", "prefetchd.data.seek", str(os.getpid())])


def _switched_off() -> bool:
    return os.environ.get(SWITCH, "").strip().lower() in ("0", "off", "no", "false")


def _say_once(folder: Path, message: str) -> None:
    """A daemon's templates share only a parent and the disk, so a note there names the parent."""
    with contextlib.suppress(OSError):
        parent = os.getppid()
        note, text = folder / "said", f"{parent} {start_time(parent)} {message}".encode()
        if note.exists() and note.read_bytes() == text:
            return
        disk.make_folder(folder)
        note.write_bytes(text)
    log.warning("%s", message)
