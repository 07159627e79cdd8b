"""Remembers folders for one visit, so that a slow storage is asked about each only once.

A folder's `Stat` is never newer than its listing. An index that stamps a folder and then lists it
so notices any change that the listing missed.
"""

from __future__ import annotations

import bisect
import contextlib
import errno
import os
import posixpath
import threading
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import cast

from msgspec.structs import replace

from prefetchd.data.storage import host_of
from prefetchd.data.storage.interface import (
    Child,
    FileType,
    Layer,
    Listed,
    Stat,
    Storage,
    folder_of,
)
from prefetchd.data.storage.local_disk import LocalDisk

_MOST_ENTRIES = 200_000
_PROBES_BEFORE_LISTING = 3
_FOLDER, _UNSTATED, _ABSENT, _UNKNOWN = -1, -2, -3, -4  # In place of a size.
_TYPES: dict[int, FileType] = {_FOLDER: "folder", _UNSTATED: "file"}


class Contents:
    """A bucket's folder in 24 bytes for each entry: the hash of its name, its size and version."""

    def __init__(self, children: Iterable[Child]) -> None:
        rows = sorted((hash(child.name), *_facts(child)) for child in children)
        self.columns = [array("q", [row[n] for row in rows]) for n in range(3)]

    def find(self, name: str) -> tuple[int, int]:
        hashes, sizes, versions = self.columns
        at = bisect.bisect_left(hashes, wanted := hash(name))
        found = at < len(hashes) and hashes[at] == wanted
        return (sizes[at], versions[at]) if found else (_ABSENT, 0)


def _facts(child: Child) -> tuple[int, int]:
    if child.stat:
        return child.stat.size, cast(int, child.stat.version)
    return _FOLDER if child.is_dir() else _UNSTATED, 0


class Listings(Layer):
    """`contents`, by folder, answer for the files in them. They may be from an earlier visit."""

    def __init__(self, inner: Storage, contents: dict[str, Contents]) -> None:
        super().__init__(inner)
        self._contents = contents
        self._folders: dict[str, Stat] = {}
        self._types: dict[str, FileType | None] = {}
        self._resolved: dict[str, str] = {}
        self._entries: dict[str, Sequence[Listed]] = {}
        self._held = 0
        self._probes: Counter[str] = Counter()
        self._lock = threading.Lock()

    def list(self, folder: str) -> Iterable[Listed]:
        if (found := self._entries.get(key := _plain(folder))) is not None:
            return _below(folder, found) if self.inner.flat else found
        if not self.inner.slow:
            return self.inner.list(folder)
        if not self.inner.flat:
            self.stat(folder)
        self._keep(key, found := [*self.inner.list(folder)])
        return found

    def stat(self, name: str) -> Stat:
        if found := self._folders.get(key := _plain(name)):
            return found
        size, version = self._listed(key)
        if size >= 0:
            return Stat("file", size, version)
        if size == _ABSENT:
            raise _absent(name)
        if size == _FOLDER:
            self.list(name)
            return self._folders[key]
        found = self.inner.stat(name)
        if found.children is not None:
            self._keep(key, found.children)
        elif found.type == "folder" and self.inner.slow:
            self._folders.setdefault(key, found)
        return self._folders.get(key, found)

    def type(self, name: str) -> FileType:
        if not self.inner.slow:
            return self.inner.type(name)
        if (key := _plain(name)) not in self._types:
            self._list_if_probed(key.rpartition("/")[0])
            size = self._listed(key)[0]
            try:
                self._types[key] = _TYPES.get(size) or self.stat(name).type
            except FileNotFoundError:
                self._types[key] = None
        if found := self._types[key]:
            return found
        raise _absent(name)

    def is_listed_folder(self, name: str) -> bool:
        return self._listed(_plain(name))[0] == _FOLDER

    def resolve(self, name: str) -> str:
        """Follow a name's links, remembering the folders above it so that each is asked once."""
        if not (self.inner.slow and isinstance(self.inner, LocalDisk)):
            return self.inner.resolve(name)
        if name not in self._resolved:
            above, base = posixpath.split(name)
            simple = above and base not in ("", ".", "..") and not os.path.islink(name)
            real = posixpath.join(self.resolve(above), base) if simple else self.inner.resolve(name)
            self._resolved[name] = real
        return self._resolved[name]

    def _listed(self, key: str) -> tuple[int, int]:
        """The size, or what stands for one, and the version, as far as listings have shown."""
        if not self.inner.flat or key == host_of(key):
            return _UNKNOWN, 0
        above, _, base = key.rpartition("/")
        if contents := self._contents.get(above):
            return contents.find(base)
        return _ABSENT if self._listed(above)[0] == _ABSENT else _UNKNOWN, 0

    def _list_if_probed(self, folder: str) -> None:
        """In a bucket, each guess at a name takes two requests, and a listing answers them all."""
        if self.inner.flat and host_of(folder) and folder not in self._contents:
            self._probes[folder] += 1
            if self._probes[folder] == _PROBES_BEFORE_LISTING:
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    self.stat(folder)

    def _keep(self, key: str, entries: Sequence[Listed]) -> None:
        if self.inner.flat:
            children = cast(list[Child], entries)
            self._contents.setdefault(key, Contents(children))
            self._folders.setdefault(key, replace(folder_of(children), children=None))
        with self._lock:
            self._held += len(entries) - len(self._entries.pop(key, ()))
            while self._held > _MOST_ENTRIES and self._entries:
                self._held -= len(self._entries.pop(next(iter(self._entries))))
            self._entries[key] = entries


def _plain(name: str) -> str:
    """A URL has no links, so all its spellings are one."""
    if not (host := host_of(name)):
        return name
    return host + posixpath.normpath("/" + name[len(host) :].lstrip("/")).rstrip("/")


def _below(folder: str, entries: Sequence[Listed]) -> Sequence[Listed]:
    """With their paths spelled as the folder's is."""
    top = folder.rstrip("/")
    if not entries or entries[0].path == f"{top}/{entries[0].name}":
        return entries
    return [replace(cast(Child, entry), path=f"{top}/{entry.name}") for entry in entries]


def _absent(name: str) -> FileNotFoundError:
    cause = "No such object" if host_of(name) else os.strerror(errno.ENOENT)
    return FileNotFoundError(errno.ENOENT, cause, name)
