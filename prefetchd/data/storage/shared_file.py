"""A file in the cache folder, which other nodes may map, write or replace at the same moment.

Locks may be local to each node, or absent, so they only spare work. What keeps a file whole is that
each writer has a name of its own, and that a file never changes once it has the shared name.
"""

from __future__ import annotations

import contextlib
import fcntl
import mmap
import os
import secrets
import socket
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from prefetchd.data.storage.scratch import map_file, mapped_copy

_ABANDONED_SECONDS = 3600
_UNUSED_SECONDS = 30 * 24 * 3600


def map_shared(path: Path) -> bytes | mmap.mmap:
    """Return a map of the file that stays valid whoever replaces or deletes the file.

    An NFS server frees a file with its last name, and maps on other nodes then give SIGBUS. But a
    client keeps a name that it unlinks while that name is open, so the map is made through a link.
    """
    link = _private_name(path, "link")
    try:
        os.link(path, link)
    except OSError:  # A read-only folder, or a file system without links.
        with path.open("rb") as file:
            return mapped_copy(file)
    try:
        with link.open("rb") as file:
            return map_file(file)
    finally:
        with contextlib.suppress(OSError):
            link.unlink()


def publish(path: Path, write: Callable[[BinaryIO], None]) -> bytes | mmap.mmap:
    """Make the file appear whole or not at all. Returns this content, not a rival writer's."""
    partial = _private_name(path, "partial")
    try:
        with partial.open("xb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        content = map_shared(partial)
        partial.replace(path)
        return content
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def taking_turns(path: Path) -> Iterator[None]:
    """Wait for others who write the file, where locks allow, and clear what killed ones left."""
    with contextlib.ExitStack() as held:
        locked = False
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            fcntl.flock(held.enter_context(path.with_suffix(".lock").open("ab")), fcntl.LOCK_EX)
            locked = True
        with contextlib.suppress(OSError):
            for left in path.parent.glob(f"{path.name}.*"):
                ours = locked and left.match(f"*.{_node()}.*.partial")
                if ours or left.stat().st_ctime < time.time() - _ABANDONED_SECONDS:
                    left.unlink()
        yield


def delete_unused(folder: Path, pattern: str) -> None:
    """Delete the files that nobody has used for a month, with their locks. Maps stay valid."""
    with contextlib.suppress(OSError):
        for file in folder.glob(pattern):
            with contextlib.suppress(OSError):
                if file.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                    file.unlink()
                    file.with_suffix(".lock").unlink(missing_ok=True)


def _private_name(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}.{_node()}.{secrets.token_hex(8)}.{suffix}")


def _node() -> str:
    return f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}"
