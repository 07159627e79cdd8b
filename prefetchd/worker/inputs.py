"""Notes the code and files that a user's dataset was loaded from, to see later if they changed."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from prefetchd_client.protocol.sides import module_files

_MAX_PATHS = 10_000
_EVENTS = ("open", "os.listdir", "os.scandir", "sqlite3.connect")
_listening: list[Inputs] = []


class Inputs:
    """The files that Python opens inside the `with`, and whether they have changed since.

    Most files that C code opens escape it, which is why only one job's ranks share a dataset.
    """

    def __init__(self) -> None:
        self._paths: set[str] = set()
        self._stamps: dict[str, object] = {}

    def __enter__(self) -> Inputs:
        _install_hook()
        _listening.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _listening.remove(self)
        paths = self._paths | set(module_files())
        self._stamps = {
            p: _stamp(p) for p in paths if not p.startswith(("/proc/", "/sys/", "/dev/"))
        }

    def unchanged(self) -> bool:
        return all(_stamp(path) == stamp for path, stamp in self._stamps.items())


@functools.cache
def _install_hook() -> None:
    """Install the one audit hook. None can be removed, and each slows even `id()` down."""
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if not _listening or event not in _EVENTS or len(paths := _listening[-1]._paths) >= _MAX_PATHS:
        return
    writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    # Imports list the working directory, where a job keeps writing its checkpoints.
    importing = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
    if not (writing or importing) and isinstance(arguments[0], str | bytes | os.PathLike):
        paths.add(os.path.abspath(os.fsdecode(arguments[0])))


def _stamp(path: str) -> object:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns
