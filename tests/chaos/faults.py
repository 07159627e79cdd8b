"""The faults, and how often each comes."""

import contextlib
import os
import random
import resource
import time
from collections import Counter
from itertools import count, islice

import psutil

from prefetchd.system.processes import parent_of
from tests.chaos.bucket import TROUBLES
from tests.chaos.excuses import Strike
from tests.chaos.jobs import JOBS, LOADED_BY_THE_DAEMON
from tests.chaos.node import HANG
from tests.support import is_gone

SHARES = {
    ("stop", "Dask host"): 5,
    ("stop", "Dask worker"): 4,
    ("stop", "Dask scheduler"): 4,
    ("stop", "bridge"): 5,
    ("kill", "Dask host"): 2,
    ("kill", "Dask worker"): 1,
    ("kill", "Dask scheduler"): 1,
    ("kill", "bridge"): 3,
    **{(trouble, "bucket"): 21 for trouble in TROUBLES},
    ("denied", "bucket"): 6,
    ("stop", "requester"): 3,
    ("kill", "requester"): 3,
    ("stop", "template"): 50,
    ("exhaust", "template"): 5,
    ("kill", "template"): 8,
    ("stop", "forked template"): 70,
    ("exhaust", "forked template"): 15,
    ("kill", "forked template"): 40,
    ("stop", "pinned worker"): 15,
    ("exhaust", "pinned worker"): 10,
    ("kill", "pinned worker"): 50,
    ("stop", "worker"): 100,
    ("exhaust", "worker"): 30,
    ("kill", "worker"): 190,
    ("stop", "rank"): 80,
    ("exhaust", "rank"): 25,
    ("kill", "rank"): 40,
    ("visit", "rank"): 60,
    ("fill", "disk"): 40,
    ("stop", "daemon"): 40,
    ("exhaust", "daemon"): 6,
    ("kill", "daemon"): 5,
}
"""In a thousand. Those that cost an import of torch, or a minute with a small pool, are rare.

The first of each kind comes in this order, so that a short run need not wait for new victims.
"""

_KEEPING_STATE = "stateful", "iterable", "stream"
_LATE = 2.5
_EVERY = 0.12


class Faults:
    """Strikes at random, also during recovery, but not near a rank that has long had no batch.

    Another fault could end its wait, and so hide a hang.
    """

    def __init__(self, node, seed):
        self._node, self._rng = node, random.Random(seed)
        self.struck = Counter()
        self._ends = {}  # When each lasting fault ends, what ends it, and its `Strike`.
        self._starved = {}  # The processes that are short of descriptors, with their limits.
        self._limited, self._room = False, 0
        self._roles, self._late = {}, set()
        self._daemons = {}  # Those that should be alive, each with its open log.
        self._limits = {
            kind: resource.getrlimit(kind)
            for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_FSIZE)
        }

    def run(self, total, report=lambda: None):
        """Each kind comes at least once."""
        scale = total / sum(SHARES.values())
        due = Counter({fault: max(1, round(share * scale)) for fault, share in SHARES.items()})
        struck_at = time.monotonic()
        while due or self._ends:
            assert time.monotonic() - struck_at < HANG, f"these find no victim: {list(due)}"
            time.sleep(self._rng.uniform(0, 2 * _EVERY))
            self._tick()
            untried = due.copy()
            while untried:
                new = [fault for fault in untried if fault not in self.struck]
                fault, *_ = new or self._rng.choices(list(untried), list(untried.values()))
                del untried[fault]
                with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError):
                    if self._strike(*fault):
                        self.struck[fault] += 1
                        due -= Counter([fault])
                        struck_at = time.monotonic()
                        report()
                        break
        self._tick()

    def _tick(self):
        self._node.tick()
        now = time.monotonic()
        over = [key for key, (when, *_) in self._ends.items() if now >= when]
        ended = [self._ends.pop(key) for key in over]
        for _, end, _ in ended:
            with contextlib.suppress(psutil.NoSuchProcess):
                end()
        self._late = {rank for rank in self._node.ranks if now - rank.heard_at > _LATE}
        self._late -= {rank for rank in self._node.visitors if not rank.warm}
        self._roles = self._node.service()
        self._watch_daemons()
        self._impose_limits()
        for *_, strike in ended:
            strike.ended = time.monotonic()

    def _watch_daemons(self):
        """Ranks would start another, so a crash would pass unseen.

        There may be two: ranks that one refuses for want of descriptors start a spare one.
        """
        living = set(self._with_role("daemon"))
        for pid in self._daemons.keys() - living:
            with self._daemons.pop(pid) as log:
                said = log.read()
            assert said.rstrip().endswith("Stopped"), f"the daemon died by itself: {said[-3000:]}"
        for pid in filter(_has_ring, living - self._daemons.keys()):
            with contextlib.suppress(OSError):
                self._daemons[pid] = open(f"/proc/{pid}/fd/2")  # noqa: SIM115

    def _with_role(self, role):
        return [pid for pid, own in self._roles.items() if own == role]

    def _victims(self, kind):
        node = self._node
        if kind == "rank":
            return [rank.pid for rank in node.ranks if rank not in self._late]
        if kind == "daemon":
            return [] if self._late else list(self._daemons)
        if kind == "bridge" or kind.startswith("Dask"):
            return [] if self._late else self._with_role(kind)
        found, role = [], kind.split()[-1]
        for pid in self._with_role(role):
            if rank := node.rank_above(pid):
                # Once its rank has left by itself, nobody is there to wake a template.
                fits = kind != "template" and rank not in self._late and not rank.steps
                fits &= kind != "pinned worker" or rank.job in _KEEPING_STATE
            else:
                below = bool(self._daemons.keys() & {parent_of(pid), parent_of(parent_of(pid))})
                fits = kind == role and below and not self._late
            found += [pid] * (fits and not (rank and rank.killed))
        return found

    def _is_warm(self, pid):
        """A library that runs out of descriptors as it is imported fails in a way of its own."""
        if self._roles.get(pid) == "template":
            return pid in map(parent_of, self._with_role("worker"))
        return all(rank.warm for rank in self._node.ranks if rank.pid == pid)

    def _strike(self, harm, kind):
        """Returns whether it could."""
        if kind in ("disk", "bucket") or harm == "visit":
            return not self._late and kind not in self._ends and self._strike_node(harm, kind)
        # Killing a part of Dask waits for nothing, since the next such kill would take it away.
        anyway = harm == "kill" and kind.startswith("Dask")
        victims = [pid for pid in self._victims(kind) if anyway or pid not in self._ends]
        if not (victims := list(filter(self._is_warm, victims)) if harm == "exhaust" else victims):
            if kind == "requester" and not self._node.visitors and not self._late:
                self._node.visit("remote", 1)  # There is one only while a dataset is opened.
            return False
        victim = psutil.Process(self._rng.choice(victims))
        strike = Strike((harm, kind), self._reach(kind, victim.pid), time.monotonic())
        if harm == "exhaust":
            taken = {int(fd) for fd in os.listdir(f"/proc/{victim.pid}/fd")}
            free = (fd for fd in count() if fd not in taken)
            # The daemon keeps a reserve for ZeroMQ, which a limit lowered from outside could take.
            left = self._rng.randrange(4) + 16 * (kind == "daemon")
            self._starved[victim.pid] = next(islice(free, left, None))
            self._end_later(victim.pid, lambda: self._starved.pop(victim.pid), strike)
            self._impose_limits()
        elif harm == "stop":
            victim.suspend()
            if kind in ("rank", "daemon") or kind.startswith("Dask"):  # The service wakes the rest.
                self._end_later(victim.pid, victim.resume, strike)
        elif kind == "rank":
            self._node.kill(next(rank for rank in self._node.ranks if rank.pid == victim.pid))
        else:
            victim.kill()
            if kind == "daemon":
                self._node.run_until(lambda: is_gone(victim.pid))
                self._daemons.pop(victim.pid).close()
        if harm == "kill" or victim.pid not in self._ends:
            strike.ended = time.monotonic()
        self._node.excuses.strikes.append(strike)
        return True

    def _reach(self, kind, pid):
        """Return the ranks, or the kinds of job, whose errors a fault in this process may cause."""
        node = self._node
        if kind == "rank":
            return [rank for rank in node.ranks if rank.pid == pid]
        if kind == "daemon":
            return JOBS
        return [rank] if (rank := node.rank_above(pid)) else LOADED_BY_THE_DAEMON

    def _strike_node(self, harm, kind):
        node = self._node
        if harm == "visit":
            if len(node.visitors) >= 2:
                return False
            jobs = sorted({rank.job for rank in node.ranks})
            node.visit(self._rng.choice(jobs), self._rng.randint(1, 6))
            return True
        # A template that has yet to import torch cannot, on a full disk: dill probes /tmp.
        reach = {"remote"} if kind == "bucket" else LOADED_BY_THE_DAEMON
        strike = Strike((harm, kind), reach, time.monotonic())
        node.excuses.strikes.append(strike)
        if kind == "bucket":
            node.bucket.trouble = harm
            self._end_later(kind, lambda: setattr(node.bucket, "trouble", None), strike)
        else:  # The caches are emptied, since full ones write nothing.
            for cache in ("decoded", "prefetchd/files", "prefetchd/seek"):
                for file in node.folder.glob(f"{cache}/*"):
                    os.truncate(file, self._rng.choice([0, file.stat().st_size // 2]))
            self._room = self._rng.choice([0, 5_000, 100_000])
            self._end_later(kind, lambda: None, strike)
            self._impose_limits()
        return True

    def _end_later(self, key, end, strike):
        self._ends[key] = time.monotonic() + self._rng.uniform(0.1, 1.2), end, strike

    def _impose_limits(self):
        """On every process, since children inherit them. A limit on a file's size is a full disk.

        It would hold for shared memory too, so the daemon, which sizes that, is spared.
        """
        was, self._limited = self._limited, bool(self._starved or "disk" in self._ends)
        if not (was or self._limited):
            return
        seen = set()
        while roles := {p: r for p, r in self._everyone().items() if p not in seen}:
            seen.update(roles)
            for pid, role in roles.items():
                full = "disk" in self._ends and role in ("template", "worker")
                soft = self._starved.get(pid), self._room if full else None
                for (kind, (usual, hard)), own in zip(self._limits.items(), soft, strict=True):
                    with contextlib.suppress(ProcessLookupError):
                        resource.prlimit(pid, kind, (usual if own is None else own, hard))

    def _everyone(self):
        return self._node.service() | {rank.pid: "rank" for rank in self._node.ranks}


def _has_ring(daemon):
    """So it has the directory, and will not leave it to a rival."""
    with contextlib.suppress(OSError):
        return any("prefetchd-ring" in os.readlink(fd) for fd in os.scandir(f"/proc/{daemon}/fd"))
    return False
