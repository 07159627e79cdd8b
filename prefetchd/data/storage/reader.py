"""Puts read-ahead, listings and the disk cache in front of every storage, for one visit.

A visit is one piece of work in one thread, such as opening a dataset or making a batch. What it
learnt is forgotten when it ends, so the next one sees every change.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from prefetchd.data.storage import storage_of
from prefetchd.data.storage.counted import Counted
from prefetchd.data.storage.interface import Storage
from prefetchd.data.storage.kept_files import KeptFiles
from prefetchd.data.storage.listings import Contents, Listings
from prefetchd.data.storage.object_store import ObjectStorage
from prefetchd.data.storage.read_ahead import ReadAhead
from prefetchd.images.disk_cache import DiskCache
from prefetchd.system.cache_counts import Counters

THREADS = 64


class Reader:
    """One dataset's way to its files. Called with a name, it gives the storage to read it from.

    It holds what outlasts a visit: threads, the disk cache, and the versions to look up in that.
    """

    def __init__(self, cache: DiskCache | None = None, counters: Counters | None = None) -> None:
        self._cache, self._counters = cache, counters or Counters()
        self._contents: dict[str, Contents] = {}
        self._threads: dict[int, ThreadPoolExecutor] = {}  # By pid, since a fork has none of them.
        self._visits: dict[int, tuple[dict[Storage, ReadAhead], dict[str, Contents]]] = {}
        self.urls = ObjectStorage()  # The dataset replaces it, to add its signed queries.

    def __call__(self, name: str) -> Storage:
        storage = self.urls if isinstance(found := storage_of(name), ObjectStorage) else found
        if not (visit := self._visits.get(threading.get_ident())):
            return storage
        fronts, contents = visit
        return fronts.get(storage) or fronts.setdefault(storage, self._layers(storage, contents))

    @contextlib.contextmanager
    def visit(self, rest: bool = False) -> Iterator[None]:
        """Within another visit, it is a part of that one. With `rest`, it leaves no thread behind.

        With a disk cache, a bucket's files keep the versions that were first listed.
        """
        if (thread := threading.get_ident()) in self._visits:
            yield
            return
        self._visits[thread] = {}, self._contents if self._cache else {}
        try:
            yield
        finally:
            for front in self._visits.pop(thread)[0].values():
                front.close()
            if rest:
                self.rest()

    def agrees_with(self, other: Reader) -> bool:
        """Tell whether the folders that both have listed held the same versions of their files."""
        ours, theirs = self._contents, other._contents
        return all(ours[key].columns == theirs[key].columns for key in ours.keys() & theirs.keys())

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
