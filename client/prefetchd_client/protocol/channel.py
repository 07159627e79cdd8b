"""Messages, each with any file descriptors, over a Unix stream socket.

A frame is:  body length (u32) | descriptor count (u8) | body
"""

from __future__ import annotations

import array
import io
import os
import socket
import struct
from collections import deque
from collections.abc import Sequence

from prefetchd_client.protocol.encoding import (
    MAX_MESSAGE_BYTES,
    Decoder,
    Message,
    ProtocolError,
    encode,
)

_HEADER = struct.Struct("<IB")
_MAX_FILES = 4
_CHUNK = 2**16
_RIGHTS_SPACE = socket.CMSG_SPACE(_MAX_FILES * array.array("i").itemsize)
_NO_SIGNAL, _CLOSE_ON_EXEC = int(socket.MSG_NOSIGNAL), int(socket.MSG_CMSG_CLOEXEC)
# A forwarded message is a little larger than the one that the client sent.
_MAX_FRAME = MAX_MESSAGE_BYTES + 1024

Files = list[io.FileIO]
"""Descriptors travel as file objects, so one that nobody takes is closed with its message."""


class Channel:
    """Sends and receives messages on one socket.

    On a blocking socket, `send` returns once all is sent. Otherwise the rest waits for `flush`.
    """

    def __init__(self, sock: socket.socket, decode: Decoder[Message]) -> None:
        self.socket = sock
        self._decode = decode
        self._bytes = bytearray()
        self._files: deque[io.FileIO] = deque()
        self._outbox: deque[tuple[memoryview, Files]] = deque()

    def fileno(self) -> int:
        return self.socket.fileno()

    @property
    def backlog(self) -> int:
        """The number of messages that the peer's socket had no room for."""
        return len(self._outbox)

    def send(self, message: Message, fds: Sequence[int] = ()) -> None:
        """Send a message, or raise EOFError if the peer is gone. The caller keeps `fds` open."""
        body = encode(message)
        frame = memoryview(_HEADER.pack(len(body), len(fds)) + body)
        if not self._outbox and (sent := self._write(frame, fds)):
            frame, fds = frame[sent:], ()
        if frame:  # Only a message that must wait needs descriptors of its own.
            self._outbox.append((frame, [io.FileIO(os.dup(fd)) for fd in fds]))
            self.flush()

    def flush(self) -> None:
        while self._outbox:
            frame, files = self._outbox[0]
            if not (sent := self._write(frame, [file.fileno() for file in files])):
                return
            _close(files)
            if sent == len(frame):
                self._outbox.popleft()
            else:
                self._outbox[0] = (frame[sent:], [])

    def _write(self, frame: memoryview, fds: Sequence[int]) -> int:
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))] if fds else ()
        try:
            return self.socket.sendmsg([frame], rights, _NO_SIGNAL)
        except BlockingIOError:
            return 0
        except (BrokenPipeError, ConnectionResetError):
            self._discard_outbox()
            raise EOFError from None

    def receive(self) -> tuple[Message, Files]:
        """Wait for the next message on a blocking socket. Raises EOFError at the end."""
        while (received := self.take()) is None:
            self.fill()
        return received

    def fill(self) -> None:
        """Read from the socket once. Raises EOFError at the end."""
        try:
            data, ancillary, _, _ = self.socket.recvmsg(_CHUNK, _RIGHTS_SPACE, _CLOSE_ON_EXEC)
        except BlockingIOError:
            return
        except ConnectionResetError:
            raise EOFError from None
        for _, _, rights in ancillary:
            for fd in array.array("i", rights):
                try:
                    self._files.append(io.FileIO(fd))
                except IsADirectoryError:
                    os.close(fd)
        if not data:
            raise EOFError
        self._bytes += data

    def take(self) -> tuple[Message, Files] | None:
        """Return the next message among the bytes read so far, if it is whole."""
        if len(self._files) > 2 * _MAX_FILES:
            raise ProtocolError("descriptors that belong to no message")
        if len(self._bytes) < _HEADER.size:
            return None
        length, count = _HEADER.unpack_from(self._bytes)
        if length > _MAX_FRAME:
            raise ProtocolError(f"a message of {length} bytes; the limit is {MAX_MESSAGE_BYTES}")
        end = _HEADER.size + length
        if len(self._bytes) < end:
            return None
        if count > len(self._files):
            raise ProtocolError("a message without its descriptors (is ulimit -n too low?)")
        message = self._decode(bytes(self._bytes[_HEADER.size : end]))
        del self._bytes[:end]
        return message, [self._files.popleft() for _ in range(count)] if count else []

    def discard_input(self) -> None:
        self._bytes.clear()
        _close(self._files)
        self._files.clear()

    def close(self) -> None:
        self.discard_input()
        self._discard_outbox()
        self.socket.close()

    def _discard_outbox(self) -> None:
        while self._outbox:
            _close(self._outbox.popleft()[1])


def _close(files: Sequence[io.FileIO]) -> None:
    for file in files:
        file.close()
