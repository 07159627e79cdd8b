"""Tells whether files and folders have changed, without reading them."""

from prefetchd.data.storage import Storages
from prefetchd.data.storage.interface import Unreachable


def stamp(path: str, storages: Storages) -> bytes:
    """Return a value that changes when the file does, or when a folder gains or loses an entry."""
    try:
        found = storages(path).stat(path)
    except Unreachable:
        raise
    except (OSError, ValueError):
        return f"{path}\0".encode(errors="surrogatepass")
    return f"{path}\0{found.size} {found.version}".encode(errors="surrogatepass")
