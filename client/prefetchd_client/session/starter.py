"""Starts a daemon for a job that finds none."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import threading
from pathlib import Path

from prefetchd_client.errors import DaemonUnavailable
from prefetchd_client.protocol.address import EXIT_ALREADY_SERVING, Address
from prefetchd_client.protocol.directories import child_environment
from prefetchd_client.session import limits

_STORAGE_SETTINGS = "AWS_", "GOOGLE_", "AZURE_"  # Each job sends its own with its dataset.
_LINGER = 5.0


class DaemonStarter:
    """Starts a daemon. Of the ranks that find none, only the one that gets the lock does."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._log = directory / "daemon.log"
        self._lock = contextlib.ExitStack()
        self._locked = False
        self._process: subprocess.Popen[bytes] | None = None

    def advance(self) -> None:
        """Take one step. The caller tries to connect after each, so no daemon starts in vain."""
        if not self._locked:
            with contextlib.closing(Address(self._directory)) as address:
                if lock := address.try_lock("start.lock"):
                    self._lock.enter_context(lock)
                    self._locked = True
            return
        status = self._process.poll() if self._process else 0
        if status is None:
            return
        if status > 0 and status != EXIT_ALREADY_SERVING:
            said = self._log.read_text(errors="replace")[-2000:].strip()
            raise DaemonUnavailable(f"The daemon could not start. It said:\n{said}")
        self._process = self._start()

    def close(self) -> None:
        self._lock.close()
        if self._process:
            threading.Thread(target=self._process.wait, name="prefetchd-reap", daemon=True).start()

    def _start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", "prefetchd", "--socket", str(self._directory)]
        with contextlib.suppress(FileNotFoundError):
            self._log.replace(self._log.with_suffix(".log.1"))
        env = {k: v for k, v in child_environment().items() if not k.startswith(_STORAGE_SETTINGS)}
        env |= {f"PREFETCHD_{name.upper()}": text for name, text in limits.asked_limits().items()}
        with self._log.open("ab") as output:
            return subprocess.Popen(
                [*command, "--exit-when-idle", str(_LINGER)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd="/",
                env=env,
                start_new_session=True,
            )
