"""prefetchd's directories: where they are, what lies in the daemon's, and who may use it."""

from __future__ import annotations

import contextlib
import fcntl
import io
import os
import re
import socket
import stat
import tempfile
from pathlib import Path

from prefetchd_client.errors import DaemonUnavailable

DAEMONS_CACHE = "_PREFETCHD_CACHE"
"""Gives a template its daemon's cache folder, though its environment may be a rank's."""

EXIT_ALREADY_SERVING = 3
"""The exit status of a daemon whose directory another daemon holds."""


def default_directory() -> Path:
    """Return the directory for this user on this node, and under Slurm for this step of the job.

    A daemon stays in the cgroup that started it. Slurm confines that to the step's CPUs and
    memory, and kills it when the step ends. A job also inherits `XDG_RUNTIME_DIR` from a login,
    and may outlast it, so it uses the temporary folder. Nodes may share that one.
    """
    runtime, name = os.environ.get("XDG_RUNTIME_DIR", ""), f"prefetchd-{os.geteuid()}"
    job, step = (_word(os.environ.get(f"SLURM_{kind}_ID", "")) for kind in ("JOB", "STEP"))
    if not job and os.path.isdir(runtime) and os.stat(runtime).st_uid == os.geteuid():
        return Path(runtime).absolute() / name
    name += f"-{_word(socket.gethostname())}"
    if job:
        name += f"-job{job}.{step or 'batch'}"
    return Path(tempfile.gettempdir()).absolute() / name


def other_steps_directories() -> list[Path]:
    """Return where the other steps of this Slurm job have had a daemon here, the newest first."""
    ours, found = default_directory(), {}
    job, _, _ = ours.name.rpartition(".")
    for directory in ours.parent.glob(f"{job}.*") if os.environ.get("SLURM_JOB_ID") else ():
        with contextlib.suppress(OSError):
            if directory != ours and directory.lstat().st_uid == os.geteuid():
                found[directory] = (directory / "lifeline.sock").stat().st_mtime
    return sorted(found, key=found.__getitem__, reverse=True)


def _word(text: str) -> str:
    return re.sub(r"\W", "_", text)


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


def child_environment() -> dict[str, str]:
    """Return this process's environment, for a child that starts in another directory."""
    env = dict(os.environ)
    if paths := env.get("PYTHONPATH"):
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    return env
