"""Tells whether files and folders have changed, without reading them."""

import hashlib
from collections.abc import Iterable

from prefetchd.data.storage import storage_of
from prefetchd.data.storage.interface import Unreachable

Stamp = tuple[str, int, object]


def stamp(path: str) -> Stamp:
    """Changes when the file does, or when a folder gains or loses an entry."""
    try:
        found = storage_of(path).stat(path)
    except Unreachable:
        raise
    except (OSError, ValueError):
        return path, -1, None
    return path, found.size, found.version


def all_unchanged(stamps: Iterable[Stamp]) -> bool:
    return all(stamp(old[0]) == old for old in stamps)


class StampDigest:
    """The stamps of any number of paths, in a few bytes."""

    def __init__(self) -> None:
        self._digest = hashlib.sha256()

    def add(self, path: str) -> None:
        _, size, version = stamp(path)
        self._digest.update(f"{path}\0{size} {version}\0".encode(errors="surrogatepass"))

    def value(self) -> bytes:
        return self._digest.digest()
