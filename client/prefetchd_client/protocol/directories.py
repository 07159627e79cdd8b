"""Where prefetchd's directories are, who may use them, and how a child process finds its own."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import stat
import tempfile
from pathlib import Path

from prefetchd_client.errors import DaemonUnavailable

DAEMONS_CACHE = "_PREFETCHD_CACHE"
"""Gives a template its daemon's cache folder, though its environment may be a rank's."""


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


def child_environment() -> dict[str, str]:
    """Return this process's environment, for a child that starts in another directory."""
    env = dict(os.environ)
    if paths := env.get("PYTHONPATH"):
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    return env
