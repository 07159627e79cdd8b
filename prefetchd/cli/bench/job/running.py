"""Runs the user's command once, with the probe in it, and leaves nothing of it running."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from prefetchd.cli.bench.job.measuring import JobRun, Measurer
from prefetchd.cli.bench.job.messages import FOLDER_VARIABLE
from prefetchd.integrations.environment import STARTUP
from prefetchd.system import linux
from prefetchd.system.process_tree import processes
from prefetchd.system.processes import read_proc
from prefetchd_client.errors import PrefetchError
from prefetchd_client.protocol.address import Address
from prefetchd_client.text import one_line, printable

# These remove a dead job's files from /dev/shm, and then end by themselves.
_CLEANERS = b"multiprocessing.resource_tracker", b"torch_shm_manager"
_CLEANING_TAKES = 3.0


def run_job(
    command: list[str], daemon: Mapping[str, str] | None, seconds: float, model: JobRun | None
) -> JobRun:
    """Run it as it is or, given a daemon's PREFETCHD_* variables, under `prefetchd run`."""
    linux.adopt_orphans()
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="prefetchd-bench-")))
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        with contextlib.closing(Address(scratch)) as address:
            listener.bind(address.control)
        listener.listen(socket.SOMAXCONN)
        stack.callback(_end_descendants)
        paths = os.pathsep.join(filter(None, [STARTUP, os.environ.get("PYTHONPATH")]))
        env = {"PYTHONHASHSEED": "0", **os.environ}
        env |= {"PYTHONPATH": paths, FOLDER_VARIABLE: str(scratch)}
        children = []
        if daemon is not None:
            prefetchd = [sys.executable, "-m", "prefetchd"]
            own = {**daemon, "PREFETCHD_SOCKET": str(scratch / "daemon"), "PREFETCHD_METRICS": ""}
            # With no seek points from earlier runs, a first epoch is a first epoch.
            fresh = os.environ | own | {"XDG_CACHE_HOME": str(scratch)}
            children.append(_Child("The daemon", prefetchd, fresh, scratch / "daemon.log"))
            command, env = [*prefetchd, "run", "--", *command], env | own
        name = f"{'Without' if daemon is None else 'Under'} prefetchd, the command"
        children.append(job := _Child(name, command, env, scratch / "job.log"))
        measurer = Measurer(listener, lambda: all(c.is_running() for c in children), seconds)
        try:
            return measurer.follow(model)
        except (EOFError, ConnectionError):
            raise job.failure("lost a rank while its loader was read") from None


class _Child:
    """A process out of the terminal's reach, so that Ctrl-C runs none of the job's handlers."""

    def __init__(self, name: str, command: list[str], env: Mapping[str, str], log: Path) -> None:
        self._name, self._log, parent = name, log, os.getpid()
        with log.open("wb") as output:
            try:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=env,
                    start_new_session=True,
                    preexec_fn=lambda: linux.die_with_parent(parent),
                )
            except OSError as error:
                raise PrefetchError(
                    f"Cannot run {one_line(command[0])}: {error.strerror}."
                ) from None

    def is_running(self) -> bool:
        """Raise if it has failed."""
        if code := self._process.poll():
            raise self.failure(f"failed with {'status' if code > 0 else 'signal'} {abs(code)}")
        return code is None

    def failure(self, what: str) -> PrefetchError:
        said = printable(self._log.read_text(errors="replace")[-4000:].strip())
        return PrefetchError(f"{self._name} {what}." + f" Its output ends:\n{said}" * bool(said))


def _end_descendants() -> None:
    """Stop them all before any is killed, or a launcher could tell a rank to save and leave."""
    deadline = time.monotonic() + _CLEANING_TAKES
    while below := processes.descendants(os.getpid()):
        if time.monotonic() < deadline:
            below = [p for p in below if not any(c in read_proc(p, "cmdline") for c in _CLEANERS)]
        elif time.monotonic() > deadline + _CLEANING_TAKES:
            return  # What is left is another user's, or held by the kernel.
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in below:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)
        time.sleep(0.02)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
