"""Waits on descriptors and signals, and calls whoever asked about them. Nothing here blocks."""

from __future__ import annotations

import select
import signal
import socket
from collections.abc import Callable, Mapping, Sequence

from prefetchd_client.protocol.channel import Channel, Files
from prefetchd_client.protocol.encoding import Decoder, Message, ProtocolError

Callback = Callable[[], None]


class EventLoop:
    """The daemon's one wait: calls back for each descriptor or signal that is ready."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._callbacks: dict[int, Callback] = {}

    def watch(self, fd: int, callback: Callback) -> None:
        self._callbacks[fd] = callback
        self._epoll.register(fd, select.EPOLLIN)

    def watch_writes(self, fd: int, wanted: bool, reads: bool = True) -> None:
        events = (select.EPOLLIN if reads else 0) | (select.EPOLLOUT if wanted else 0)
        self._epoll.modify(fd, events)

    def unwatch(self, fd: int) -> None:
        del self._callbacks[fd]
        self._epoll.unregister(fd)

    def on_signals(self, callbacks: Mapping[int, Callback]) -> None:
        """Have the loop call these callbacks for their signals. The handlers only wake it."""
        reader, self._wakeup = socket.socketpair(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        signal.set_wakeup_fd(self._wakeup.fileno(), warn_on_full_buffer=False)
        for number in callbacks:
            signal.signal(number, lambda *_: None)

        def dispatch() -> None:
            for number in set(reader.recv(4096)):
                callbacks[number]()

        self.watch(reader.fileno(), dispatch)

    def poll(self, timeout: float, on_waking: Callback) -> None:
        events = self._epoll.poll(timeout)
        on_waking()
        for fd, _ in events:
            if callback := self._callbacks.get(fd):
                callback()


class LoopChannel:
    """Hands a peer's messages to a callback. At EOF it closes itself and calls `on_end`."""

    def __init__(
        self,
        loop: EventLoop,
        sock: socket.socket,
        decode: Decoder[Message],
        on_message: Callable[[Message, Files], None],
        on_end: Callback,
        on_garbage: Callable[[ProtocolError], None],
    ) -> None:
        sock.setblocking(False)
        self.channel = Channel(sock, decode)
        self.closed = False
        self._loop = loop
        self._callbacks = on_message, on_end, on_garbage
        self._deaf = False
        self._writing = False
        loop.watch(sock.fileno(), self.pump)

    def send(self, message: Message, fds: Sequence[int] = ()) -> None:
        if not self.closed:
            self._write(lambda: self.channel.send(message, fds))

    def pump(self) -> None:
        on_message, on_end, on_garbage = self._callbacks
        if self._writing:
            self._write(self.channel.flush)
        try:
            self.channel.fill()
        except EOFError:
            self.close()
            on_end()
            return
        try:
            while not (self.closed or self._deaf) and (received := self.channel.take()):
                on_message(*received)
        except ProtocolError as error:
            self._deaf = True
            on_garbage(error)
        if self._deaf:
            self.channel.discard_input()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._loop.unwatch(self.channel.fileno())
            self.channel.close()
            # They refer to this channel's owner, which only a rare full collection would then free.
            del self._callbacks

    def _write(self, write: Callback) -> None:
        try:
            write()
        except EOFError:
            pass  # The reading side reports it.
        except OSError:  # Out of descriptors. The peer must not wait for what it will never get.
            self.channel.socket.shutdown(socket.SHUT_WR)
        if self._writing != bool(self.channel.backlog):
            self._writing = not self._writing
            self._loop.watch_writes(self.channel.fileno(), self._writing)
