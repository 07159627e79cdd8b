"""Fetches what a slow storage will be asked for, in threads, so that the waits overlap."""

from __future__ import annotations

import contextlib
import io
import mmap
import threading
from collections import OrderedDict, deque
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import IO

from prefetchd.data.storage.interface import Layer, Listed, Stat, Storage, Unreachable, changed
from prefetchd.data.storage.kept_files import FIRST_BYTES
from prefetchd.data.storage.listings import Listings
from prefetchd.data.storage.local_disk import follow, is_visible_link
from prefetchd.images import HEAD_BYTES

MOST_HELD = 24 * 2**20
"""Bytes that are fetched and not yet used. Past that, only files' heads are fetched ahead."""

_WINDOW = 128  # How many hints are started, past the last one that was used.
_FORGOTTEN_AFTER = 4096
_BLOCK, _BLOCKS_AHEAD = 2**21, 8


@dataclass(slots=True, eq=False)
class _Hint:
    number: int
    name: str
    offset: int
    size: int | None
    source: Storage
    future: Future[tuple[bytes, Stat]] | None = None
    held: int = 0
    dropped: bool = False


class ReadAhead(Layer):
    """One thread's view of a storage. While the storage is quick, hints are only noted.

    The `Stat` of a file that was read ahead is that of the bytes that `read` will give.
    """

    def __init__(
        self, inner: Storage, listings: Listings, storage: Storage, threads: Executor
    ) -> None:
        """`inner` leads to `listings`, and that to the `storage` itself."""
        super().__init__(inner)
        self._listings, self._storage, self._threads = listings, storage, threads
        self._hints: OrderedDict[tuple[str, int], _Hint] = OrderedDict()
        self._unstarted: deque[_Hint] = deque()
        self._spent: deque[_Hint] = deque()
        self._count = self._reached = self._held = 0
        self._lock = threading.Lock()

    def expect(self, name: str, offset: int = 0, size: int | None = None) -> None:
        self._storage.expect(name, offset, size)
        self._note(name, offset, size, self.inner)

    def list(self, folder: str) -> list[Listed]:
        with contextlib.suppress(OSError):
            self._fetched(folder, 0)
        found = [*self.inner.list(folder)]
        if self._storage.slow and not self._storage.flat:
            with contextlib.suppress(RuntimeError):  # No thread can be started.
                deque(self._threads.map(follow, filter(is_visible_link, found)), 0)
        return found

    def stat(self, name: str) -> Stat:
        fetched = self._fetched(name, 0)
        return fetched[1] if fetched else self.inner.stat(name)

    def resolve(self, name: str) -> str:
        with contextlib.suppress(OSError):
            self._fetched(name, 0)
        return self.inner.resolve(name)

    def read(self, name: str, offset: int = 0, size: int | None = None) -> tuple[bytes, Stat]:
        return self._read(name, offset, size, self.inner)

    def open(self, name: str) -> IO[bytes]:
        fetched = self._fetched(name, 0)
        if fetched and fetched[1].type == "file" and len(fetched[0]) == fetched[1].size:
            return io.BytesIO(fetched[0])
        return _Blocks(self, name).open(name) if self._storage.flat else self._storage.open(name)

    def map(self, name: str) -> bytes | mmap.mmap:
        return super().map(name) if self._storage.flat else self._storage.map(name)

    def block(self, name: str, offset: int, end: int) -> tuple[bytes, Stat]:
        """Read one block of a stream, and start fetching the next few. No cache keeps them."""
        for later in range(offset, end, _BLOCK)[:_BLOCKS_AHEAD]:
            self._note(name, later, _BLOCK, self._listings)
        found = self._read(name, offset, _BLOCK, self._listings)
        if hint := self._hints.get((name, offset)):
            self._drop(hint)
        return found

    def close(self) -> None:
        for hint in [*self._hints.values()]:
            self._drop(hint)
        self._unstarted.clear()

    def _read(
        self, name: str, offset: int, size: int | None, source: Storage
    ) -> tuple[bytes, Stat]:
        if (fetched := self._fetched(name, offset)) and fetched[1].type == "file":
            data, found = fetched
            rest = found.size - offset
            wanted = rest if size is None else min(size, rest)
            if wanted >= len(data):  # A few are kept, since they may be asked for again.
                self._spent.append(self._hints[name, offset])
                if len(self._spent) > 2:
                    self._drop(self._spent.popleft())
            if wanted <= len(data):
                return data[:wanted], found
        return source.read(name, offset, size)

    def _note(self, name: str, offset: int, size: int | None, source: Storage) -> None:
        if (old := self._hints.get((name, offset))) and old in self._spent:
            self._drop(old)
        if (name, offset) not in self._hints:
            self._count += 1
            hint = self._hints[name, offset] = _Hint(self._count, name, offset, size, source)
            self._unstarted.append(hint)
            self._start()

    def _start(self) -> None:
        unstarted = self._unstarted
        while unstarted and unstarted[0].dropped:
            unstarted.popleft()
        while self._storage.slow and unstarted and unstarted[0].number <= self._reached + _WINDOW:
            if not (hint := unstarted.popleft()).dropped:
                folder = self._hints.get((hint.name.rpartition("/")[0], 0))
                before = folder.future if folder else None
                with contextlib.suppress(RuntimeError):  # No thread can be started.
                    hint.future = self._threads.submit(self._fetch, hint, before)

    def _fetched(self, name: str, offset: int) -> tuple[bytes, Stat] | None:
        """None if it was not fetched ahead, or failed in a way that is quick to meet again."""
        if not (hint := self._hints.get((name, offset))):
            return None
        self._reached = max(self._reached, hint.number)
        while (old := next(iter(self._hints.values()))).number < hint.number - _FORGOTTEN_AFTER:
            self._drop(old)
        self._start()
        try:
            if hint.future:
                return hint.future.result()
        except Unreachable:
            self._drop(hint)
            raise
        except (OSError, ValueError):
            pass
        self._drop(hint)
        return None

    def _drop(self, hint: _Hint) -> None:
        if not hint.dropped:
            del self._hints[hint.name, hint.offset]
            with self._lock:
                self._held -= hint.held
                hint.dropped = True
            if hint.future:
                hint.future.cancel()
                hint.future = None

    def _fetch(self, hint: _Hint, folder: Future[tuple[bytes, Stat]] | None) -> tuple[bytes, Stat]:
        """In a thread. The folder's listing, if that is on its way, may answer for the file."""
        if folder and self._storage.flat:
            with contextlib.suppress(Exception):
                folder.result()
        name = hint.name
        if hint.size == 0:
            return b"", self.inner.stat(name)
        if not self._listings.is_listed_folder(name):
            with contextlib.suppress(IsADirectoryError):
                return self._fetch_bytes(hint)
        self.inner.resolve(name)
        self.inner.list(name)
        return b"", self.inner.stat(name)

    def _fetch_bytes(self, hint: _Hint) -> tuple[bytes, Stat]:
        name, offset, size, read = hint.name, hint.offset, hint.size, hint.source.read
        first = size or FIRST_BYTES
        if not self._hold(hint, size or 0):
            first = min(first, HEAD_BYTES)
        data, found = read(name, offset, first)
        rest = found.size - offset - len(data)
        self._hold(hint, len(data) - hint.held, always=True)
        if size is None and first == FIRST_BYTES and rest > 0 and self._hold(hint, rest):
            more, later = read(name, offset + first)
            if later == found:
                data += more
        return data, found

    def _hold(self, hint: _Hint, size: int, always: bool = False) -> bool:
        with self._lock:
            if hint.dropped or not (always or self._held + size <= MOST_HELD):
                return False
            self._held += size
            hint.held += size
            return True


class _Blocks(Layer):
    """One file, which a stream reads from start to end, fetched in large blocks."""

    def __init__(self, ahead: ReadAhead, name: str) -> None:
        super().__init__(ahead)
        self._ahead, self._start = ahead, 0
        self._data, self._stat = ahead.read(name, 0, FIRST_BYTES)

    def stat(self, name: str) -> Stat:
        return self._stat

    def read(self, name: str, offset: int = 0, size: int | None = None) -> tuple[bytes, Stat]:
        end = self._stat.size if size is None else min(self._stat.size, offset + size)
        parts = []
        while offset < end:
            if not 0 <= offset - self._start < len(self._data):
                self._move(name, offset)
            parts.append(self._data[offset - self._start : end - self._start])
            offset += len(parts[-1])
        return b"".join(parts), self._stat

    def _move(self, name: str, offset: int) -> None:
        if offset < FIRST_BYTES:
            start, (data, found) = 0, self._ahead.read(name, 0, FIRST_BYTES)
        else:
            start = offset - (offset - FIRST_BYTES) % _BLOCK
            data, found = self._ahead.block(name, start, self._stat.size)
        if found != self._stat or start + len(data) <= offset:
            raise changed(name)
        self._start, self._data = start, data
