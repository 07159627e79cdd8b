"""Lists a folder of a web server from its index page, as nginx, Apache and Python write one.

fsspec's HTTP file system does this too, but needs aiohttp and an event loop, which forks break.
"""

from __future__ import annotations

import http.client
import urllib.request
from html.parser import HTMLParser
from urllib.parse import quote, unquote, urljoin, urlsplit

from prefetchd.data.storage import host_of
from prefetchd.data.storage.interface import Child, Unreachable
from prefetchd.data.storage.object_errors import status_of, translated

_TIMEOUT = 30
_LARGEST_PAGE = 2**28


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.targets: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.targets += [value for name, value in attrs if (tag, name) == ("a", "href") and value]


def linked_from(folder: str, query: str) -> list[Child] | None:
    """Return the entries that the folder's page links to, or None if it has no page."""
    host = host_of(folder)
    address = f"{host}{quote(folder[len(host) :])}/"
    try:
        with urllib.request.urlopen(f"{address}?{query}".rstrip("?"), timeout=_TIMEOUT) as reply:
            if reply.headers.get_content_type() != "text/html":
                return None
            page, address = reply.read(_LARGEST_PAGE), reply.url
            if reply.length:
                raise http.client.IncompleteRead(b"")
    except (OSError, ValueError, http.client.HTTPException) as error:
        failure = translated(error, folder)
        if isinstance(failure, Unreachable) and status_of(error) not in (400, 405, 501):
            raise failure from None
        return None
    links = _Links()
    links.feed(page.decode(errors="replace"))
    here, found = urlsplit(address), {}
    for target in (urlsplit(urljoin(address, link)) for link in links.targets):
        name, slash, deeper = unquote(target.path).removeprefix(unquote(here.path)).partition("/")
        if target.netloc == here.netloc and name and not deeper:
            found[name] = Child(f"{folder}/{name}", "folder" if slash else "file")
    return list(found.values())
