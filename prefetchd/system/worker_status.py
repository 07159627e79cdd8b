"""A worker's note of what it is doing, which the daemon can read even after the worker's death.

| slot (i32) | notes (u32) | length (u32) | file name ... | stacks, from faulthandler ...
0            4             8              12              1024

`notes` counts the worker's steps, so that the daemon sees its progress.
The slot is -1 while it works on no one sample, and -2 while it waits for the daemon.
"""

from __future__ import annotations

import contextlib
import faulthandler
import io
import mmap
import os
import signal
import struct
from dataclasses import dataclass

from prefetchd.system.linux import memory_file

_STACK_SIGNAL = signal.SIGUSR2
_HEAD = struct.Struct("<iII")
_STACKS = 1024
_RESTING = -2


def create_status_file() -> io.FileIO:
    file = memory_file("prefetchd-status")
    file.write(_HEAD.pack(-1, 0, 0).ljust(_STACKS, b"\0"))
    return file


class WorkerStatus:
    """Lets a worker write its note."""

    def __init__(self, file: io.FileIO) -> None:
        self.slot: int | None = None
        self.file: str | None = None
        self._notes = 0
        self._page = mmap.mmap(file.fileno(), _STACKS)
        faulthandler.enable(file)
        faulthandler.register(_STACK_SIGNAL, file)

    def note(self, slot: int | None, file: str | None = None) -> None:
        self.slot, self.file = slot, file
        name = b""
        if file:
            name = os.fsencode(file)[_HEAD.size - _STACKS :]
            self._page[_HEAD.size : _HEAD.size + len(name)] = name
        self._notes = (self._notes + 1) % 2**32
        _HEAD.pack_into(self._page, 0, -1 if slot is None else slot, self._notes, len(name))

    def rest(self) -> None:
        _HEAD.pack_into(self._page, 0, _RESTING, self._notes, 0)


@dataclass(frozen=True)
class StatusSnapshot:
    """A worker's note, as the daemon has read it."""

    slot: int | None
    file: str | None
    stacks: str
    working: bool
    notes: int


def read_worker_status(file: io.FileIO) -> StatusSnapshot:
    data = os.pread(file.fileno(), 2**15, 0)
    slot, notes, length = _HEAD.unpack_from(data)
    name = os.fsdecode(data[_HEAD.size :][:length])
    stacks = data[_STACKS:].decode(errors="replace").partition("\nExtension modules:")[0]
    working = slot != _RESTING
    return StatusSnapshot(None if slot < 0 else slot, name or None, stacks, working, notes)


def ask_for_stacks(file: io.FileIO, pid: int) -> None:
    """Have a worker write its Python stacks in place of any earlier ones. It then goes on."""
    file.truncate(file.seek(_STACKS))
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, _STACK_SIGNAL)
