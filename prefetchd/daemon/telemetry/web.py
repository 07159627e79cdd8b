"""Answers HTTP GETs from the daemon's loop. It never waits for a peer, so none holds it up."""

from __future__ import annotations

import socket
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple

from prefetchd.daemon.loop import EventLoop
from prefetchd.daemon.settings import Endpoint
from prefetchd_client.errors import DaemonUnavailable

MAX_PEERS = 32
"""Past this the oldest is dropped, which is also how a silent one ends."""

_MAX_REQUEST = 2**14
TEXT = "text/plain; charset=utf-8"


class Page(NamedTuple):
    content_type: str
    body: bytes


class HttpServer:
    """Serves a few fixed paths, for metrics and health checks."""

    def __init__(
        self, loop: EventLoop, endpoint: Endpoint, routes: Mapping[str, Callable[[], Page]]
    ) -> None:
        self._loop, self._routes = loop, routes
        self._requests: dict[socket.socket, bytes] = {}  # Oldest first.
        self._answers: dict[socket.socket, bytes] = {}  # What is still to be sent.
        family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
        try:
            self._listener = socket.create_server((endpoint.host, endpoint.port), family=family)
        except (OSError, TypeError) as error:  # TypeError is for a host that cannot be encoded.
            reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
            raise DaemonUnavailable(
                f"Cannot serve metrics on {endpoint}: {reason}. Give --metrics another address."
            ) from None
        self._listener.setblocking(False)
        self.endpoint = Endpoint(*self._listener.getsockname()[:2])
        loop.watch(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        try:
            peer, _ = self._listener.accept()
        except OSError:
            return
        if len(self._requests) >= MAX_PEERS:
            self._drop(next(iter(self._requests)))
        peer.setblocking(False)
        self._requests[peer] = b""
        self._loop.watch(peer.fileno(), lambda: self._serve(peer))

    def _serve(self, peer: socket.socket) -> None:
        try:
            finished = self._write(peer) if peer in self._answers else self._read(peer)
        except BlockingIOError:
            return
        except OSError:
            finished = True
        if finished:
            self._drop(peer)

    def _read(self, peer: socket.socket) -> bool:
        data = peer.recv(_MAX_REQUEST)
        request = self._requests[peer] = self._requests[peer] + data
        if b"\n\r\n" in request or b"\n\n" in request:
            self._answers[peer] = self._answer(request)
            self._loop.watch_writes(peer.fileno(), True, reads=False)
            return False
        return not data or len(request) > _MAX_REQUEST

    def _write(self, peer: socket.socket) -> bool:
        rest = self._answers[peer]
        self._answers[peer] = rest[peer.send(rest, socket.MSG_NOSIGNAL) :]
        return not self._answers[peer]

    def _drop(self, peer: socket.socket) -> None:
        del self._requests[peer]
        self._answers.pop(peer, None)
        self._loop.unwatch(peer.fileno())
        peer.close()

    def _answer(self, request: bytes) -> bytes:
        method, target, *_ = *request.decode("latin-1").split(maxsplit=2), "", ""
        route = self._routes.get(target.partition("?")[0])
        page = Page(TEXT, f"GET one of: {' '.join(self._routes)}\n".encode())
        if method not in ("GET", "HEAD"):
            status = HTTPStatus.NOT_IMPLEMENTED
        elif route is None:
            status = HTTPStatus.NOT_FOUND
        else:
            status, page = HTTPStatus.OK, route()
        head = (
            f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {page.content_type}\r\n"
            f"Content-Length: {len(page.body)}\r\nConnection: close\r\n\r\n"
        )
        return head.encode() + (b"" if method == "HEAD" else page.body)
