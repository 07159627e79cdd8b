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
from tests.support import is_gone

SHARES = {
    ("kill", "worker"): 250,
    ("stop", "worker"): 130,
    ("kill", "forked template"): 40,
    ("stop", "forked template"): 70,
    ("kill", "template"): 8,
    ("stop", "template"): 50,
    ("kill", "requester"): 3,
    ("stop", "requester"): 3,
    ("kill", "rank"): 40,
    ("stop", "rank"): 80,
    ("kill", "daemon"): 5,
    ("stop", "daemon"): 40,
    ("exhaust", "worker"): 40,
    ("exhaust", "forked template"): 15,
    ("exhaust", "template"): 5,
    ("exhaust", "rank"): 25,
    ("exhaust", "daemon"): 6,
    ("fill", "disk"): 40,
    ("visit", "rank"): 60,
    **{(trouble, "bucket"): 21 for trouble in TROUBLES},
    ("denied", "bucket"): 6,
}
"""In a thousand. Those that cost an import of torch, or a minute with a small pool, are rare."""

EXCUSES = (
    "[Tt]oo many open files|ulimit -H?n",
    "Access is denied",
    "server answered|server reset|cut short|keeps dying",
    "tried again and again",
    "asked 8 times",
    "Cannot write an index|No usable temporary directory",
    r"; rank 0 waited 30 s\.",
)
"""The documented errors of a fault that lasts or recurs. The rank then starts again."""

_LATE = 2.5
_EVERY = 0.12


class Faults:
    """Strikes at random, also during recovery, but not near a rank that has long had no batch.

    Another fault could end its wait, and so hide a hang.
    """

    def __init__(self, node, seed):
        self._node, self._rng = node, random.Random(seed)
        self.struck = Counter()
        self._ends = {}  # When each lasting fault ends, and what ends it.
        self._starved = {}  # The processes that are short of descriptors, with their limits.
        self._limited, self._room = False, 0
        self._roles, self._late = {}, set()
        self._daemon = None  # The one that should be alive.
        self._limits = {
            kind: resource.getrlimit(kind)
            for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_FSIZE)
        }

    def run(self, total, report=lambda: None):
        """Each kind comes at least once."""
        scale = total / sum(SHARES.values())
        due = Counter({fault: max(1, round(share * scale)) for fault, share in SHARES.items()})
        while due or self._ends:
            time.sleep(self._rng.uniform(0, 2 * _EVERY))
            self._tick()
            untried = due.copy()
            while untried:
                (fault,) = self._rng.choices(list(untried), list(untried.values()))
                del untried[fault]
                with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError):
                    if self._strike(*fault):
                        self.struck[fault] += 1
                        due -= Counter([fault])
                        report()
                        break
        self._tick()

    def _tick(self):
        self._node.tick()
        now = time.monotonic()
        for key, (when, end) in list(self._ends.items()):
            if now >= when:
                del self._ends[key]
                with contextlib.suppress(psutil.NoSuchProcess):
                    end()
        self._late = {rank for rank in self._node.ranks if now - rank.heard_at > _LATE}
        self._late -= {rank for rank in self._node.visitors if not rank.warm}
        self._roles = self._node.service()
        self._watch_daemon()
        self._impose_limits()

    def _watch_daemon(self):
        """Ranks would start another, so its crash would pass unseen."""
        if self._daemon:
            alive = self._roles.get(self._daemon) == "daemon"
            assert alive, "the daemon died by itself; daemon.log or daemon.log.1 may say why"
        else:
            self._daemon = next(filter(_has_ring, self._with_role("daemon")), None)

    def _with_role(self, role):
        return [pid for pid, own in self._roles.items() if own == role]

    def _victims(self, kind):
        node = self._node
        if kind == "rank":
            return [rank.pid for rank in node.ranks if rank not in self._late]
        if kind == "daemon":
            return [self._daemon] if self._daemon and not self._late else []
        found = []
        for pid in self._with_role(kind.removeprefix("forked ")):
            if rank := node.rank_above(pid):
                # Once its rank has left by itself, nobody is there to wake a template.
                fits = kind != "template" and rank not in self._late and not rank.steps
            else:
                below = self._daemon in (parent_of(pid), parent_of(parent_of(pid)))
                fits = kind != "forked template" and below and not self._late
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
        victims = [pid for pid in self._victims(kind) if pid not in self._ends]
        if not (victims := list(filter(self._is_warm, victims)) if harm == "exhaust" else victims):
            if kind == "requester" and not self._node.visitors and not self._late:
                self._node.visit("remote", 1)  # There is one only while a dataset is opened.
            return False
        victim = psutil.Process(self._rng.choice(victims))
        if harm == "exhaust":
            taken = {int(fd) for fd in os.listdir(f"/proc/{victim.pid}/fd")}
            free = (fd for fd in count() if fd not in taken)
            # The daemon keeps a reserve for ZeroMQ, which a limit lowered from outside could take.
            left = self._rng.randrange(4) + 16 * (kind == "daemon")
            self._starved[victim.pid] = next(islice(free, left, None))
            self._end_later(victim.pid, lambda: self._starved.pop(victim.pid))
            self._impose_limits()
        elif harm == "stop":
            victim.suspend()
            if kind in ("rank", "daemon"):  # The service must wake the others by itself.
                self._end_later(victim.pid, victim.resume)
        elif kind == "rank":
            self._node.kill(next(rank for rank in self._node.ranks if rank.pid == victim.pid))
        else:
            victim.kill()
            if kind == "daemon":
                self._node.run_until(lambda: is_gone(victim.pid))
                self._daemon = None
        return True

    def _strike_node(self, harm, kind):
        node = self._node
        if harm == "visit":
            if len(node.visitors) >= 2:
                return False
            jobs = sorted({rank.job for rank in node.ranks})
            node.visit(self._rng.choice(jobs), self._rng.randint(1, 6))
        elif kind == "bucket":
            node.bucket.trouble = harm
            self._end_later(kind, lambda: setattr(node.bucket, "trouble", None))
        else:  # The caches are emptied, since full ones write nothing.
            for file in (*node.folder.glob("decoded/*"), *node.folder.glob("prefetchd/files/*")):
                os.truncate(file, self._rng.choice([0, file.stat().st_size // 2]))
            self._room = self._rng.choice([0, 5_000, 100_000])
            self._end_later(kind, lambda: None)
            self._impose_limits()
        return True

    def _end_later(self, key, end):
        self._ends[key] = time.monotonic() + self._rng.uniform(0.1, 1.2), end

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
