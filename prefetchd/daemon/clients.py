"""The daemon's sockets: admits clients, and carries their messages in and out."""

from __future__ import annotations

import contextlib
import logging
import os
import socket
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Protocol

import zmq

from prefetchd.daemon.loop import EventLoop, LoopChannel
from prefetchd.system.limits import file_limit, free_files
from prefetchd_client.errors import DaemonUnavailable
from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.address import Address
from prefetchd_client.protocol.channel import Channel, Files
from prefetchd_client.protocol.directories import default_directory, make_private_directory
from prefetchd_client.protocol.encoding import MAX_MESSAGE_BYTES, Message, ProtocolError, encode
from prefetchd_client.protocol.sides import release
from prefetchd_client.system import peer_uid

log = logging.getLogger("prefetchd")

MAX_CLIENTS = 512
# As plain integers: arithmetic on the enums is slow.
_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)
_NOW, _NOW_AND_MORE = int(zmq.NOBLOCK), int(zmq.NOBLOCK | zmq.SNDMORE)
_ANNOUNCE_EVERY = 600.0
_RESERVED_FILES = 16
_FILES_TO_START = 2 * _RESERVED_FILES  # ZeroMQ aborts if it runs out while it starts its threads.
_MAX_BACKLOG = 256
_MESSAGES_PER_TURN = 64


class AlreadyServing(DaemonUnavailable):
    """Another daemon holds the directory."""


@dataclass(eq=False)
class ClientSession:
    """One client, from its Hello to its lifeline's EOF. A closed one only keeps its leases."""

    id: int
    link: LoopChannel = field(init=False)
    token: bytes = b""
    rank: int = 0
    pid: int = 0
    closed: bool = False


class SessionHandler(Protocol):
    """The part of the daemon that is told what clients do."""

    def joined(self, session: ClientSession, hello: m.Hello) -> None: ...
    def received(self, session: ClientSession, message: Message, files: Files) -> None: ...
    def closed(self, session: ClientSession, keep: list[int] | None) -> None: ...
    def left(self, session: ClientSession) -> None: ...
    def status(self) -> m.Status: ...


class ClientSockets:
    """Listens in the daemon's directory, and keeps a session for each client."""

    def __init__(self, loop: EventLoop, directory: Path, handler: SessionHandler) -> None:
        self.sessions: dict[int, ClientSession] = {}
        self._by_token: dict[bytes, ClientSession] = {}
        self._ids = count()
        self._may_have_mail = True
        self._quiet_until: dict[str, float] = {}
        self._loop, self._handler = loop, handler
        if free_files() < _FILES_TO_START:
            raise DaemonUnavailable(
                f"The daemon may have only {file_limit()} open files, which is too few to start. "
                "Raise the hard limit (ulimit -Hn) to 1024 or more."
            )
        try:
            self._bind(directory)
        except (OSError, zmq.ZMQError) as error:
            raise DaemonUnavailable(f"Cannot serve in {directory}: {error.strerror}.") from None
        loop.watch(self._listener.fileno(), self._accept)
        loop.watch(self._router.fileno(), self._expect_mail)

    @property
    def open_sessions(self) -> Collection[ClientSession]:
        return self._by_token.values()

    def has_spare_files(self) -> bool:
        """Return whether every client could still connect to ZeroMQ, which aborts if not."""
        return free_files() >= _RESERVED_FILES + len(self.sessions)

    def _bind(self, directory: Path) -> None:
        if directory == default_directory():
            make_private_directory(directory)
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._address = Address(directory)
        # A second bind would take the path from the first daemon without a word.
        lock = self._address.try_lock("daemon.lock")
        if lock is None:
            raise AlreadyServing(
                f"Another prefetchd already serves {directory}. "
                "Use that one, stop it, or give this one its own --socket directory."
            )
        self._lock = lock
        self._unlink()
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._router = self._context.socket(zmq.ROUTER)
        self._router.setsockopt(zmq.LINGER, 0)
        self._router.setsockopt(zmq.ROUTER_MANDATORY, 1)
        self._router.setsockopt(zmq.SNDHWM, 4 * m.MAX_JOBS)
        self._router.setsockopt(zmq.RCVHWM, 16)
        self._router.setsockopt(zmq.MAXMSGSIZE, MAX_MESSAGE_BYTES)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        umask = os.umask(0o177)
        try:
            self._router.bind(f"ipc://{self._address.control}")
            self._listener.bind(self._address.lifeline)
        finally:
            os.umask(umask)
        self._listener.listen(MAX_CLIENTS)

    def close(self) -> None:
        self._unlink()
        self._listener.close()
        self._context.destroy()
        self._lock.close()
        for session in self.sessions.values():
            session.link.close()

    def _unlink(self) -> None:
        for path in (self._address.lifeline, self._address.control):
            Path(path).unlink(missing_ok=True)

    def has_mail(self) -> bool:
        """Return whether a message waits. Ask before sleeping: ZeroMQ signals only changes."""
        if self._may_have_mail:  # Asking costs system calls.
            self._may_have_mail = bool(int(self._router.get(_EVENTS)) & _POLLIN)
        return self._may_have_mail

    def _expect_mail(self) -> None:
        self._may_have_mail = True

    def read_mail(self) -> None:
        for _ in range(_MESSAGES_PER_TURN):
            if not self.has_mail():
                return
            token, *frames = self._router.recv_multipart()
            if session := self._by_token.get(token):
                try:
                    message = m.from_client(frames[0] if len(frames) == 1 else b"")
                    self._receive(session, message, [])
                except ProtocolError as error:
                    self._garbage(session, error)

    def post(self, session: ClientSession, message: Message) -> None:
        """Send over ZeroMQ."""
        if session.closed:
            return
        self._expect_mail()  # A send may take the descriptor's signal.
        try:
            self._router.send(session.token, _NOW_AND_MORE)
            self._router.send(encode(message), _NOW)
        except zmq.ZMQError:
            self.dismiss(session, m.Reset("its ZeroMQ connection broke"))

    def tell(self, session: ClientSession, message: Message, fds: Sequence[int] = ()) -> None:
        """Send over the lifeline."""
        if session.link.channel.backlog > _MAX_BACKLOG:
            self.dismiss(session, m.Reset("it stopped reading its messages"))
        if not session.closed:
            session.link.send(message, fds)

    def relay(self, message: m.Notice | m.Printed, clients: Collection[int]) -> None:
        """Pass on what a user's code said. The log takes what no rank is there to read."""
        sessions = [s for client in clients if (s := self.sessions.get(client)) and not s.closed]
        reader = next((s for s in sessions if not s.link.channel.backlog), None)
        if reader:
            self.tell(reader, message)
        if not reader or isinstance(message, m.Notice):
            log.warning("%s", message.text.rstrip())

    def announce(self, topic: str, text: str, every: float = _ANNOUNCE_EVERY) -> None:
        """Warn in the log and in one rank's, at most once in a while for each topic."""
        if time.monotonic() < self._quiet_until.get(topic, 0):
            return
        self._quiet_until[topic] = time.monotonic() + every
        log.warning("%s", text)
        if self._by_token:
            self.tell(min(self._by_token.values(), key=lambda s: s.rank), m.Notice(text))

    def dismiss(self, session: ClientSession, last_word: m.Refused | m.Reset | m.Status) -> None:
        """Stop serving a client. It may be alive, so its leases last until its lifeline's EOF."""
        if not session.closed:
            session.link.send(last_word)
            self._close(session, None)

    def _accept(self) -> None:
        try:
            sock, _ = self._listener.accept()
        except OSError:
            return
        if reason := self._objection(sock):
            log.warning("Refused a client: %s", reason)
            with sock, contextlib.suppress(EOFError):
                Channel(sock, m.from_client).send(m.Refused(reason))
            return
        session = ClientSession(next(self._ids))
        session.link = LoopChannel(
            self._loop,
            sock,
            m.from_client,
            lambda message, files: self._receive(session, message, files),
            lambda: self._end(session),
            lambda error: self._garbage(session, error),
        )
        self.sessions[session.id] = session

    def _objection(self, sock: socket.socket) -> str | None:
        """Return why a client that has just connected must be refused, or None."""
        if (uid := peer_uid(sock)) not in (0, os.geteuid()):
            return f"it serves only uid {os.geteuid()} and root, and this client is uid {uid}"
        if sum(not session.closed for session in self.sessions.values()) >= MAX_CLIENTS:
            return f"it already has {MAX_CLIENTS} clients, which is its limit; close some loaders"
        if not self.has_spare_files():
            return f"it has nearly all of the {file_limit()} open files that it may (ulimit -Hn)"
        return None

    def _receive(self, session: ClientSession, message: Message, files: Files) -> None:
        if isinstance(message, m.Bye) and session.token:
            self._close(session, message.keep)
        elif session.closed:
            return
        elif session.token:
            self._handler.received(session, message, files)
        elif not isinstance(message, m.Hello | m.AskStatus):
            raise ProtocolError("a message before its greeting")
        elif (message.version, message.release) != (m.VERSION, release()):
            raise ProtocolError(
                f"the greeting of prefetchd {message.release[:40]} (protocol {message.version}), "
                f"and the daemon is {release()} (protocol {m.VERSION}). "
                "Install the same prefetchd on both sides, and restart the daemon"
            )
        elif isinstance(message, m.AskStatus):
            self.dismiss(session, self._handler.status())
        else:
            # ZeroMQ keeps names that start with a zero byte for itself.
            session.token = b"c" + os.urandom(16)
            session.rank, session.pid = message.rank, message.pid
            self._by_token[session.token] = session
            self._handler.joined(session, message)

    def _garbage(self, session: ClientSession, error: ProtocolError) -> None:
        if not session.closed:
            log.warning("Refused rank %d, which sent %s", session.rank, error)
            self.dismiss(session, m.Refused(f"the client sent {error}"))
        if not session.token:
            session.link.close()
            del self.sessions[session.id]

    def _close(self, session: ClientSession, keep: list[int] | None) -> None:
        session.closed = True
        if session.token:
            self._by_token.pop(session.token, None)
            self._handler.closed(session, keep)

    def _end(self, session: ClientSession) -> None:
        self._close(session, [])
        del self.sessions[session.id]
        if session.token:
            self._handler.left(session)
