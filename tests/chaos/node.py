"""One node: its ranks, the daemon that they start, and the checks that nothing hangs or is left.

This process forks the ranks, since new ones would spend the run importing torch. It adopts every
orphan, so all that it looks at or signals is its own descendant.
"""

import contextlib
import gc
import multiprocessing
import os
import pickle
import re
import signal
import socket
import sys
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from prefetchd.system import linux
from prefetchd.system.process_tree import processes
from prefetchd.system.processes import parent_of, read_proc
from prefetchd_client.protocol import messages as m
from prefetchd_client.session.connection import Connection
from prefetchd_client.session.launch import Target
from tests.chaos import jobs
from tests.chaos.bucket import FaultyBucket
from tests.chaos.cluster import Cluster
from tests.chaos.datasets import make_data
from tests.chaos.excuses import Excuses
from tests.chaos.features import FeatureWatch

HANG = 240.0
"""Seconds of one wait. It is far above any recovery, even on a loaded machine."""

_NAMES = {b"prefetchd-tmpl": "template", b"prefetchd-work": "worker"}
_MODULES = {
    b"prefetchd.data.storage.requester": "requester",
    b"prefetchd.cluster.bridge": "bridge",
    b"prefetchd.cluster.host": "Dask host",
}


@dataclass(eq=False)
class Rank:
    """A resident starts again from its checkpoint whenever it ends. A visitor has `steps`."""

    job: str
    steps: int | None = None
    checkpoint: jobs.Checkpoint = field(default_factory=jobs.Checkpoint)
    pid: int = 0
    link: socket.socket | None = None
    heard_at: float = field(default_factory=time.monotonic)
    batches: int = 0  # Of all its processes.
    failure: jobs.Failure | None = None
    killed: bool = False
    at_rest: bool = False
    warm: bool = False  # Whether this process of it has had a batch.


class Node:
    """A context manager. Call `tick` often: it raises if a rank is wrong, fails or hangs.

    `kinds` are the jobs that may run, each step of which takes `pace` seconds. `options` are the
    daemon's.
    """

    def __init__(self, folder, kinds, pace, options):
        self.folder, self._kinds, self._pace = folder, kinds, pace
        self._options = options | {"workers": 4, "disk_cache": "1M", "cache": "4M"}
        self.ranks, self.batches, self.visits = [], Counter(), 0
        self.excuses, self._features = Excuses(), FeatureWatch()
        self._exits, self._roles, self._bucket_pid = {}, {}, 0
        self._resting = multiprocessing.RawValue("b")

    def __enter__(self):
        linux.adopt_orphans()
        try:
            self._prepare()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        while processes.kill_strays(()):
            self._reap()
            time.sleep(0.05)

    def _prepare(self):
        for name in list(os.environ):
            if name.startswith(("PREFETCHD_", "AWS_", "DASK_", "SLURM_")):
                del os.environ[name]
        os.environ.update(XDG_RUNTIME_DIR=str(self.folder), XDG_CACHE_HOME=str(self.folder))
        # Under a limit on file size, older Pythons leave truncated .pyc files.
        os.environ["PYTHONDONTWRITEBYTECODE"], sys.dont_write_bytecode = "1", True
        self.data = self.folder / "data"
        make_data(self.data)
        self.bucket = FaultyBucket(self.data)
        self._bucket_pid = self._fork(self.bucket.serve_forever)
        self._cluster = Cluster(self.folder, self._fork)
        options = self._options | {"cluster": self._cluster.address}
        os.environ.update({f"PREFETCHD_{k.upper()}": str(v) for k, v in options.items()})
        os.environ.update(self.bucket.variables() | self._features.variables)
        self._right, self._idle = self._in_fork(self._references)
        self._await_none(self.describe, "these outlived an idle client:")

    def _references(self):
        with self._idle_client():
            idle = self._holdings()
        # In this order, torch's workers are forked before any of prefetchd has run here.
        local = [job for job in jobs.JOBS if job in {*self._kinds, "local"} - {"remote"}]
        right = {job: jobs.right_fingerprints(job, self.data) for job in local}
        return right | {"remote": right["local"]}, idle

    # Ranks

    def start(self, rank):
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        ours.setblocking(False)

        def train():
            ours.close()
            arguments = self._right[rank.job], rank.checkpoint, rank.steps, self._pace
            jobs.train(rank.job, self.data, *arguments, self._resting, theirs)

        with theirs:
            rank.pid, rank.link = self._fork(train), ours
        rank.failure, rank.killed, rank.warm = None, False, False
        self.ranks.append(rank)

    def settle(self, residents):
        """Start these jobs' ranks, and wait until each feature that they test is in use.

        The accelerated job goes first, or the others would fill the cache and occupy Dask.
        """
        self.start(Rank("accelerated"))
        self._run_while(lambda: {"Dask host"} - {*self.service().values()}, "there is still no")
        for job in (Counter(residents) - Counter(["accelerated"])).elements():
            self.start(Rank(job))
        self._run_while(lambda: self._features.unseen, "no job has used")
        self.await_batches(1)

    def visit(self, job, steps):
        self.visits += 1
        self.start(Rank(job, steps))

    @property
    def visitors(self):
        return [rank for rank in self.ranks if rank.steps]

    def kill(self, rank):
        rank.killed = True
        if rank.pid not in self._exits:
            os.kill(rank.pid, signal.SIGKILL)

    def tick(self):
        self._reap()
        for rank in self.ranks[:]:
            self._hear(rank)
            if rank.pid in self._exits:
                self._ended(rank, self._exits[rank.pid])
            waited = time.monotonic() - rank.heard_at
            assert waited < HANG, f"a {rank.job} rank has hung: {self.describe()}"
        self._cluster.keep_running(self._exits)
        self._features.read_reports()
        self._exits.clear()

    def run_until(self, condition):
        while not condition():
            time.sleep(0.05)
            self.tick()

    def await_batches(self, count):
        """Until each resident has had that many more, and the visitors have gone."""
        goals = {rank: rank.batches + count for rank in self.ranks if not rank.steps}
        self.run_until(lambda: not self.visitors and all(r.batches >= n for r, n in goals.items()))

    def _run_while(self, missing, complaint):
        self._await_none(lambda: self.tick() or missing(), complaint)

    @contextlib.contextmanager
    def at_rest(self):
        """Each rank is between two epochs, so that the same processes live each time."""
        self.await_batches(1)
        self._resting.value = True
        self.run_until(lambda: all(rank.at_rest for rank in self.ranks))
        yield
        self._resting.value = False

    def _hear(self, rank):
        with contextlib.suppress(BlockingIOError):
            while data := rank.link.recv(2**17):
                said = pickle.loads(data)
                rank.at_rest = said is None
                if rank.at_rest:
                    rank.heard_at = time.monotonic()
                elif isinstance(said, jobs.Failure):
                    rank.failure = said
                else:
                    rank.checkpoint, rank.heard_at, rank.warm = said, time.monotonic(), True
                    rank.batches += 1
                    self.batches[rank.job] += 1

    def _ended(self, rank, code):
        self.ranks.remove(rank)
        rank.link.close()
        if failure := rank.failure:
            assert self.excuses.allow(rank, failure), f"a {rank.job} rank failed: {failure.text}"
        else:
            assert rank.killed or (rank.steps and not code), f"a {rank.job} rank ended with {code}"
        if not rank.steps:
            self.start(rank)

    # Processes

    def service(self):
        """The pids of all but the ranks and the bucket, each with its role."""
        others = {self._bucket_pid, *(rank.pid for rank in self.ranks)}
        pids = (pid for pid in processes.descendants(os.getpid()) if pid not in others)
        self._roles = {pid: self._role(pid) for pid in pids}
        return self._roles

    def rank_above(self, pid):
        """The rank that forked this template, or this worker's."""
        parents = parent_of(pid), parent_of(parent_of(pid))
        if self._roles.get(parents[0]) == "daemon":
            return None
        return next((rank for rank in self.ranks if rank.pid in parents), None)

    def describe(self):
        def state(pid):
            return read_proc(pid, "stat").rpartition(b")")[2][1:2].decode()

        roles = self.service() | {rank.pid: f"{rank.job} rank" for rank in self.ranks}
        return [f"{role} {p} of {parent_of(p)} ({state(p)})" for p, role in roles.items()]

    def _role(self, pid):
        if role := self._cluster.roles.get(pid) or _NAMES.get(read_proc(pid, "comm").strip()):
            return role
        for word in read_proc(pid, "cmdline").replace(b"\0", b" ").split():
            if word in _MODULES:
                return _MODULES[word]
        # A child that the daemon spawns has its command until the exec.
        own, parents = (b"--socket" in read_proc(p, "cmdline") for p in (pid, parent_of(pid)))
        return "daemon" if own and not parents else "starting or ending"

    def _fork(self, function):
        sys.stdout.flush()
        gc.freeze()
        parent = os.getpid()
        if pid := os.fork():
            return pid
        try:
            linux.die_with_parent(parent)
            os.setpgid(0, 0)  # A stopped member can bring a SIGHUP on its whole group.
            for rank in self.ranks:
                rank.link.close()
            log = os.open(self.folder / "ranks.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            for fd in (1, 2):
                os.dup2(log, fd)
            function()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _in_fork(self, function):
        """ZeroMQ and the loaders leave threads, which this process must not have when it forks."""
        result = self.folder / "result"
        pid = self._fork(lambda: result.write_bytes(pickle.dumps(function())))
        while pid not in self._exits:
            time.sleep(0.05)
            self._reap()
        assert not self._exits.pop(pid), (self.folder / "ranks.log").read_text()[-3000:]
        return pickle.loads(result.read_bytes())

    def _reap(self):
        with contextlib.suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                self._exits[found[0]] = os.waitstatus_to_exitcode(found[1])

    # What is left

    def check_that_nothing_is_left(self):
        """Once the ranks and Dask are killed, the daemon is as new. Then it leaves nothing."""
        with self._idle_client():
            for rank in self.ranks:
                self.kill(rank)
            self.ranks.clear()
            for pid in self._cluster.roles.keys() - self._exits.keys():
                os.kill(pid, signal.SIGKILL)
            self._await_none(lambda: self._holdings() - self._idle, "the daemon still holds")
        self._await_none(self.describe, "these outlived the ranks")

    def _await_none(self, leftovers, complaint):
        deadline = time.monotonic() + HANG
        while left := leftovers():
            assert time.monotonic() < deadline, f"{complaint} {left}"
            time.sleep(0.1)
            self._reap()

    @contextlib.contextmanager
    def _idle_client(self):
        """Keeps the daemon from leaving. After one answer, both its sockets are connected."""
        connection = Connection(Target.of(None, HANG), 0)
        with contextlib.closing(connection):
            connection.post(m.Explain(None))
            while not any(isinstance(said, m.Explained) for said, _ in connection.receive(1)):
                pass
            yield
            connection.tell(m.NoLinger())

    def _holdings(self):
        """The service's processes and the daemon's descriptors, counted by kind."""
        roles = self.service()
        held = Counter(roles.values())
        for pid in (pid for pid, role in roles.items() if role == "daemon"):
            with contextlib.suppress(OSError):
                for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                    # The daemon that is left may be a spare one, whose directory has a suffix.
                    name = re.sub(r"-[0-9a-f]{8}$", "", Path(os.readlink(descriptor)).name)
                    link = re.sub(r"\d+", "N", name)
                    held["log" if "daemon.log" in link else link] += 1
        return held
