"""Gets the kernels into a process, or tells the log why they cannot be had."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import logging
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from prefetchd.data.kernels.interface import Kernels, Rows
from prefetchd.system import disks
from prefetchd.system.processes import start_time
from prefetchd_client.protocol.address import cache_directory, child_environment

if TYPE_CHECKING:
    from prefetchd.data.kernels.compiled import Compiled

log = logging.getLogger("prefetchd")

SWITCH = "PREFETCHD_KERNELS"
_ask_for_kernels: Callable[[], None] | None = None


def kernels_folder() -> Path:
    return cache_directory() / "kernels"


def kernels(*images: Rows) -> Kernels | None:
    """None until they have been compiled, or if they cannot read one of these RGB images."""
    for image in images:
        if image.strides[1:] != (3, 1):
            return None
    compiled = _found()[0]
    return compiled.load() if compiled else None


def compile_elsewhere(ask: Callable[[], None]) -> None:
    """Have `ask` called when the kernels are missing, in place of starting a compiler here."""
    global _ask_for_kernels
    _ask_for_kernels = ask


def prepare_kernels() -> None:
    """Load them now, so that forks share them, or else have them compiled in the background."""
    _found.cache_clear()
    (compiled, problem), folder = _found(), kernels_folder()
    if problem:
        _say_once(folder, problem)
    elif compiled and not compiled.load():
        with contextlib.suppress(OSError):
            disks.make_private_folder(folder)
        if folder.is_dir() and os.access(folder, os.W_OK) and disks.has_room(folder):
            (_ask_for_kernels or _compile_in_background)()
        else:
            _say_once(
                folder,
                f"Images load more slowly, since the kernels cannot be kept in {folder}. Set "
                "XDG_CACHE_HOME to a writable folder with free space.",
            )


def compile_ahead() -> None:
    """Wait for the kernels, if they will be used. A job would begin without them."""
    if not is_off(SWITCH) and importlib.util.find_spec("numba"):
        subprocess.run(_compiler_command())


def is_off(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() in ("0", "off", "no", "false")


@functools.cache
def _found() -> tuple[Compiled | None, str]:
    """Where they will appear, or else why not, unless the user has switched them off."""
    if is_off(SWITCH):
        return None, ""
    if not importlib.util.find_spec("numba"):
        return None, (
            "Numba is not installed. With it (the extra `fast`), prefetchd gives the same images "
            "about twice as fast."
        )
    try:
        from prefetchd.data.kernels.compiled import Compiled

        (compiled := Compiled(kernels_folder())).load()
    except (ImportError, OSError, RuntimeError) as error:
        return None, f"Images load more slowly until Numba is installed again: {error}."
    return compiled, ""


def _compiler_command() -> list[str]:
    return [sys.executable, "-m", "prefetchd.data.kernels", str(os.getpid())]


def _compile_in_background() -> None:
    """For use outside a daemon. The compiler dies with this process, and shares its stderr."""
    command, environment = _compiler_command(), child_environment()
    compiler = subprocess.Popen(command, stdin=subprocess.DEVNULL, cwd="/", env=environment)
    os.register_at_fork(before=compiler.poll)  # There is no other time to reap it.


def _say_once(folder: Path, message: str) -> None:
    """A daemon's templates share only a parent and the disk, so a note there names the parent."""
    with contextlib.suppress(OSError):
        parent = os.getppid()
        note, text = folder / "said", f"{parent} {start_time(parent)} {message}".encode()
        if note.exists() and note.read_bytes() == text:
            return
        disks.make_private_folder(folder)
        note.write_bytes(text)
    log.warning("%s", message)
