"""The storage for URLs: S3, Google Cloud Storage, Azure and web servers."""

from __future__ import annotations

import contextlib
import errno
import functools
import importlib.util
import posixpath
from collections.abc import Iterable
from typing import Any

from prefetchd.data.storage.interface import Child, Stat, Storage, Unreachable, folder_of


class ObjectStorage(Storage):
    slow = flat = True

    def __init__(self, queries: Iterable[tuple[str, str]] = ()) -> None:
        """`queries` are the signed queries that came with a dataset's URLs."""
        self._queries = [(name.split("/"), query) for name, query in queries]

    def list(self, folder: str) -> list[Child]:
        found: list[Child] = self._request("children", folder)
        return found

    def stat(self, name: str) -> Stat:
        try:
            found: Stat = self._request("head", name)
        except FileNotFoundError:
            return folder_of(self.list(name))
        except PermissionError:  # A policy may allow a folder's keys, and not its bare name.
            with contextlib.suppress(FileNotFoundError):
                return folder_of(self.list(name))
            raise
        if not found.size:  # It may only mark a folder.
            with contextlib.suppress(FileNotFoundError, PermissionError):
                return folder_of(self.list(name))
        return found

    def read(self, name: str, offset: int = 0, size: int | None = None) -> tuple[bytes, Stat]:
        found: tuple[bytes, Stat] = self._request("get", name, offset, size)
        return (b"", found[1]) if size == 0 else found

    def _request(self, kind: str, name: str, *arguments: object) -> Any:
        if not _has_library():
            why = "URLs need obstore: pip install 'prefetchd[cloud]'"
            raise Unreachable(errno.ENOSYS, why, name)
        from prefetchd.data.storage import requests
        from prefetchd.data.storage.requester import REQUESTER

        # A signature often covers a whole folder, so the nearest on the same host is sent.
        parts = name.split("/")
        shared = [
            (len(posixpath.commonprefix([url, parts])), query) for url, query in self._queries
        ]
        length, query = max(shared, default=(0, ""))
        url = requests.Url(name, query if length >= 3 else "")
        return REQUESTER.call(getattr(requests, kind), url, *arguments)


@functools.cache
def _has_library() -> bool:
    return importlib.util.find_spec("obstore") is not None
