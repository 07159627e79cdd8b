"""prefetchd's directories: where they are, what lies in the daemon's, and who may use it."""

from __future__ import annotations

import fcntl
import io
import os
import re
import stat
import tempfile
from pathlib import Path

from prefetchd_client.errors import DaemonUnavailable

DAEMONS_CACHE = "_PREFETCHD_CACHE"
"""Gives a template its daemon's cache folder, though its environment may be a rank's."""

EXIT_ALREADY_SERVING = 3
"""The exit status of a daemon whose directory another daemon holds."""


def default_directory() -> Path:
    """One for each user and Slurm job, since a daemon stays in the cgroup that started it.

    A Slurm job inherits `XDG_RUNTIME_DIR` from a login, and may outlast it: it goes at logout.
    """
    runtime = os.environ.get("XDG_RUNTIME_DIR", "")
    job = re.sub(r"\W", "_", os.environ.get("SLURM_JOB_ID", ""))
    usable = not job and os.path.isdir(runtime) and os.stat(runtime).st_uid == os.geteuid()
    name = f"prefetchd-{os.geteuid()}" + (f"-job{job}" if job else "")
    return Path(runtime if usable else tempfile.gettempdir()).absolute() / name


def cache_directory() -> Path:
    if imposed := os.environ.get(DAEMONS_CACHE):
        return Path(imposed)
    home = os.environ.get("XDG_CACHE_HOME", "")
    return Path(home if os.path.isabs(home) else os.path.expanduser("~/.cache")) / "prefetchd"


def make_private_directory(path: Path) -> None:
    """Create a default directory, or check the one that is there: its name is easy to guess."""
    try:
        path.mkdir(mode=0o700, exist_ok=True)
        found = path.lstat()
    except OSError as error:
        raise DaemonUnavailable(f"Cannot create {path}: {error.strerror}.") from None
    if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode):
        raise DaemonUnavailable(
            f"{path} is a link or belongs to another user (uid {found.st_uid}), so a daemon there "
            "cannot be trusted. Remove it, or set XDG_RUNTIME_DIR (under Slurm, TMPDIR) to a "
            "directory of your own."
        )
    if found.st_mode & 0o077:
        path.chmod(0o700)


class Address:
    """An open directory. A socket's path ends at 107 bytes, so paths go by its descriptor."""

    def __init__(self, directory: Path) -> None:
        self._fd = os.open(directory, os.O_PATH | os.O_DIRECTORY)
        self.directory = directory
        self.lifeline = f"/proc/self/fd/{self._fd}/lifeline.sock"
        self.control = f"/proc/self/fd/{self._fd}/control.sock"

    def try_lock(self, name: str) -> io.FileIO | None:
        """Held until the file is closed or its process dies. None if someone else holds it."""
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


def child_environment() -> dict[str, str]:
    """Ours, for a process that starts in another directory."""
    env = dict(os.environ)
    if paths := env.get("PYTHONPATH"):
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    return env
