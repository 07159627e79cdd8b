"""What lies in a daemon's directory: its sockets and its locks."""

from __future__ import annotations

import fcntl
import io
import os
from pathlib import Path

EXIT_ALREADY_SERVING = 3
"""The exit status of a daemon whose directory another daemon holds."""


class Address:
    """A daemon's open directory, with the paths of its sockets.

    A socket's path may have only 107 bytes, so those paths go through the directory's descriptor.
    """

    def __init__(self, directory: Path) -> None:
        self._fd = os.open(directory, os.O_PATH | os.O_DIRECTORY)
        self.directory = directory
        self.lifeline = f"/proc/self/fd/{self._fd}/lifeline.sock"
        self.control = f"/proc/self/fd/{self._fd}/control.sock"

    def try_lock(self, name: str) -> io.FileIO | None:
        """Lock a file until it is closed, and return it. Return None if another process has it."""
        fd = os.open(name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600, dir_fd=self._fd)
        file = io.FileIO(fd, "r+")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return None
        return file

    def close(self) -> None:
        os.close(self._fd)
