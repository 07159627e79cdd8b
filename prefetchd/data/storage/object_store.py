"""The storage for URLs: S3, Google Cloud Storage, Azure and web servers."""

from __future__ import annotations

import contextlib
import errno
import functools
import importlib.util
from typing import Any

from prefetchd.data.storage.access import query_for
from prefetchd.data.storage.interface import Child, Stat, Storage, Unreachable, folder_of


class ObjectStorage(Storage):
    slow = flat = True

    def list(self, folder: str) -> list[Child]:
        found: list[Child] = _request("children", folder)
        return found

    def stat(self, name: str) -> Stat:
        try:
            found: Stat = _request("head", name)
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
        found: tuple[bytes, Stat] = _request("get", name, offset, size)
        return (b"", found[1]) if size == 0 else found


def _request(kind: str, name: str, *arguments: object) -> Any:
    if not _has_library():
        raise Unreachable(errno.ENOSYS, "URLs need obstore: pip install 'prefetchd[cloud]'", name)
    from prefetchd.data.storage import requests
    from prefetchd.data.storage.requester import REQUESTER

    return REQUESTER.call(getattr(requests, kind), requests.Url(name, query_for(name)), *arguments)


@functools.cache
def _has_library() -> bool:
    return importlib.util.find_spec("obstore") is not None
