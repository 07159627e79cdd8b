"""A template's or a worker's way to the daemon, which its prints and warnings take too."""

from __future__ import annotations

import contextlib
import io
import logging
import os
import sys
import threading
from typing import Any

from prefetchd_client.protocol import messages as m
from prefetchd_client.protocol.channel import Channel
from prefetchd_client.protocol.encoding import Message

_MOST_AT_ONCE = 2**16


class Uplink:
    """Sends for all threads of one process. A dataset's own subprocesses write as they would."""

    def __init__(self, channel: Channel) -> None:
        self.connect(channel)

    def connect(self, channel: Channel) -> None:
        self.channel, self._pid, self._lock = channel, os.getpid(), threading.RLock()

    def send(self, message: Message) -> None:
        with self._lock:
            self.channel.send(message)

    def offer(self, message: Message) -> bool:
        """Returns whether it could be sent."""
        if os.getpid() == self._pid:
            with contextlib.suppress(EOFError, OSError):
                self.send(message)
                return True
        return False

    def divert_warnings(self) -> None:
        """Our own go to the daemon, which knows the log's format and the rank to tell."""
        logging.getLogger("prefetchd").addFilter(
            lambda record: not self.offer(m.Notice(record.getMessage(), once=True))
        )

    def divert_output(self) -> None:
        """Send prints to the rank, since this process's own output is the daemon's log."""
        sys.stdout, sys.stderr = (
            io.TextIOWrapper(_Forwarded(self, fd), "utf-8", "backslashreplace", line_buffering=True)
            for fd in (1, 2)
        )


class _Forwarded(io.RawIOBase):
    name = "<prefetchd>"

    def __init__(self, uplink: Uplink, fd: int) -> None:
        self._uplink, self._fd = uplink, fd

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._fd

    def write(self, data: Any) -> int:
        data = bytes(data)
        for start in range(0, len(data), _MOST_AT_ONCE):
            part = data[start : start + _MOST_AT_ONCE]
            if not self._uplink.offer(m.Printed(part.decode(errors="replace"), self._fd == 2)):
                os.write(self._fd, part)
        return len(data)
