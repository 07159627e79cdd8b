"""Puts read-ahead, listings and the disk cache in front of every storage, for one visit.

A visit is one piece of work in one thread, such as opening a dataset or making a batch. What it
learnt is forgotten when it ends, so the next one sees every change.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from prefetchd.data.storage import IN_FRONT
from prefetchd.data.storage.disk_cache import DiskCache
from prefetchd.data.storage.interface import Storage
from prefetchd.data.storage.kept_files import Counted, KeptFiles
from prefetchd.data.storage.listings import Contents, Listings
from prefetchd.data.storage.read_ahead import ReadAhead
from prefetchd.system.cache_counts import Counters

THREADS = 64


class Reader:
    """What outlasts a visit: the threads, the disk cache, and the versions to look up in that."""

    def __init__(self, cache: DiskCache | None = None, counters: Counters | None = None) -> None:
        self._cache, self._counters = cache, counters or Counters()
        self._contents: dict[str, Contents] = {}
        self._threads: dict[int, ThreadPoolExecutor] = {}  # By pid, since a fork has none of them.

    @contextlib.contextmanager
    def visit(self) -> Iterator[None]:
        """With a disk cache, a bucket's files keep the versions that were first listed."""
        fronts: dict[Storage, ReadAhead] = {}
        contents = self._contents if self._cache else {}

        def in_front(storage: Storage) -> Storage:
            if storage not in fronts:
                fronts[storage] = self._layers(storage, contents)
            return fronts[storage]

        token = IN_FRONT.set(in_front)
        try:
            yield
        finally:
            IN_FRONT.reset(token)
            for front in fronts.values():
                front.close()

    def agrees_with(self, other: Reader) -> bool:
        """Whether the folders that both have listed held the same versions of the same files."""
        ours, theirs = self._contents, other._contents
        return all(ours[own].columns == theirs[own].columns for own in ours.keys() & theirs.keys())

    def rest(self) -> None:
        """End the threads, as before a fork. After an error, they are not waited for."""
        if threads := self._threads.pop(os.getpid(), None):
            threads.shutdown(wait=sys.exc_info()[0] is None, cancel_futures=True)

    def _layers(self, storage: Storage, contents: dict[str, Contents]) -> ReadAhead:
        if (pid := os.getpid()) not in self._threads:
            self._threads[pid] = ThreadPoolExecutor(THREADS, "prefetchd-read")
        listings = Listings(storage, contents)
        inner: Storage = Counted(listings, self._counters)
        if self._cache:
            inner = KeptFiles(inner, storage, self._cache, self._counters)
        return ReadAhead(inner, listings, storage, self._threads[pid])


@contextlib.contextmanager
def visiting(reader: Reader | None = None) -> Iterator[None]:
    """A visit that leaves no thread behind. Within another, it is a part of that one."""
    if IN_FRONT.get():
        yield
        return
    reader = reader or Reader()
    try:
        with reader.visit():
            yield
    finally:
        reader.rest()
