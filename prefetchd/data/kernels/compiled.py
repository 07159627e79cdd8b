"""Keeps the compiled kernels on disk, and has them made by another process when they are missing.

Numba takes 50 MiB to load code from its own cache and 90 MiB to compile, and gives none back. So
it runs once for each kind of processor, in a process that then ends, and no batch waits for it.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import time
from pathlib import Path

from prefetchd.data.kernels import machine
from prefetchd.data.kernels.interface import Kernels

_LOOK_EVERY = 0.25
_CHECK_BYTES = 32


class Compiled:
    """The kernels in `folder`. Forks share those loaded before them, or else load their own."""

    def __init__(self, folder: Path) -> None:
        name = hashlib.sha256(repr((machine.describe(), machine.OBJECT_HEAD)).encode())
        for source in sorted(Path(__file__).parent.rglob("*.py")):
            name.update(source.read_bytes())
        self.path = folder / f"{name.hexdigest()[:32]}.kernels"
        self._kernels: Kernels | None = None
        self._due = 0.0

    def load(self) -> Kernels | None:
        """None until they have been compiled. Cheap enough to ask for every image."""
        if self._kernels is None and time.monotonic() >= self._due:
            self._due = time.monotonic() + _LOOK_EVERY
            if code := self._read():
                self._kernels = machine.link(code)
        return self._kernels

    def compile(self) -> None:
        """Unless another process does so first. The file appears whole or not at all."""
        with (self.path.parent / "compiler.lock").open("ab") as lock:
            with contextlib.suppress(OSError):  # It only saves work; some mounts have no locks.
                fcntl.flock(lock, fcntl.LOCK_EX)
            if self._read():
                return
            from prefetchd.data.kernels.loops.export import object_code

            code = object_code()
            machine.link(code)  # If it cannot be loaded, this is the process to find out.
            # Another node that shares the folder may not see the lock.
            partial = self.path.with_suffix(f".{os.urandom(8).hex()}.partial")
            try:
                partial.write_bytes(hashlib.sha256(code).digest() + code)
                partial.chmod(0o644)
                partial.replace(self.path)
            finally:
                partial.unlink(missing_ok=True)

    def _read(self) -> bytes | None:
        """It will be run, so it must be whole, and out of other users' reach."""
        try:
            with self.path.open("rb") as file:
                found, check, code = os.fstat(file.fileno()), file.read(_CHECK_BYTES), file.read()
        except OSError:
            return None
        trusted = found.st_uid in (0, os.geteuid()) and not found.st_mode & 0o022
        return code if trusted and hashlib.sha256(code).digest() == check else None
