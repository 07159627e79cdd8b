"""Runs a job, and kills it at a memory limit, as a cgroup would, or after a long silence."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.harness import MIB, sampled
from prefetchd.cli.bench.footprint import footprint
from prefetchd.system.process_tree import processes

_DUTY = 0.1  # The part of one core that readings may take.
_PROGRESS = re.compile(r"^epoch (\d+), step \d+ of \d+$", re.MULTILINE)


@dataclass
class Outcome:
    """What became of one job."""

    output: str = ""
    status: int | None = None
    killed: str | None = None  # Why the watcher did it.
    peaks: dict[int, int] = field(default_factory=dict)  # MiB, by epoch.

    @property
    def progress(self):
        """The last line of it that the job printed, as a match."""
        return ([None, *_PROGRESS.finditer(self.output)])[-1]


class SimulatedCgroup:
    """The files from which a daemon learns its limit, and how much of that is free.

    A real cgroup's usage is always current, but a reading of the job takes long. So between two
    readings, the usage follows the whole machine's.
    """

    def __init__(self, root, limit):
        self.limit, self._folder = limit, root / "sys/fs/cgroup"
        for folder in (self._folder, root / "proc/self"):
            folder.mkdir(parents=True)
        (root / "proc/self/cgroup").write_text("0::/\n")
        (self._folder / "memory.max").write_text(str(limit))
        self._writing = threading.Lock()
        self.set_usage(0)

    def set_usage(self, size):
        self._others = _machines_usage() - size
        self._write(size)

    def kept_current(self):
        return sampled(lambda: self._write(_machines_usage() - self._others), every=0.01)

    def _write(self, size):
        with self._writing:
            (self._folder / "next").write_text(str(max(0, size)))
            (self._folder / "next").replace(self._folder / "memory.current")


def _machines_usage():
    counts = re.findall(r"^(?:AnonPages|Shmem): +(\d+)", Path("/proc/meminfo").read_text(), re.M)
    return 1024 * sum(map(int, counts))


def watch(command, limit, patience):
    """`limit` is in MiB, for the job's whole tree of processes. `patience` is in seconds."""
    outcome = Outcome()
    with tempfile.TemporaryDirectory() as scratch, (log := Path(scratch, "log")).open("w") as file:
        variables = {n: value for n, value in os.environ.items() if not n.startswith("PREFETCHD_")}
        variables |= {"XDG_RUNTIME_DIR": scratch, "TMPDIR": scratch}  # A daemon of its own.
        variables["_PREFETCHD_SYSTEM_ROOT"] = scratch
        group = SimulatedCgroup(Path(scratch), limit * MIB)
        options = {"env": variables, "stdout": file, "stderr": file}
        with group.kept_current(), subprocess.Popen(command, **options) as job:
            try:
                outcome.killed = _follow(job, log, outcome, group, patience)
            finally:
                if job.poll() is None:
                    _kill_tree(job.pid)
        outcome.status, outcome.output = job.returncode, log.read_text()
    return outcome


def _follow(job, log, outcome, group, patience):
    while job.poll() is None:
        begun = time.thread_time()
        size, outcome.output = footprint(job.pid) // MIB, log.read_text()
        epoch = int(outcome.progress[1]) if outcome.progress else 1
        outcome.peaks[epoch] = max(size, outcome.peaks.get(epoch, 0))
        group.set_usage(size * MIB)
        if size * MIB > group.limit:
            return "out of memory"
        if outcome.progress and time.time() - log.stat().st_mtime > patience:
            return f"silent for {patience} s"
        time.sleep(max(0.1, (time.thread_time() - begun) / _DUTY))
    return None


def _kill_tree(root):
    """It stops them all first, so that none forks unseen or reports another's death."""
    members = set()
    while found := {root, *processes.descendants(root)} - members:
        _signal(found, signal.SIGSTOP)
        members |= found
    _signal(members, signal.SIGKILL)


def _signal(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
