"""The documented errors that a fault may cause, for the ranks that it hits and while it lasts."""

import math
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from prefetchd.scheduling.scheduler import MAX_DEATHS
from prefetchd_client.session.requests import MAX_LOSSES

_WORKERS, _TEMPLATES = {"worker", "pinned worker"}, {"template", "forked template"}
_EXHAUSTED = {("exhaust", kind) for kind in ("rank", "daemon", *_WORKERS, *_TEMPLATES)}

EXCUSES = (
    ("[Tt]oo many open files|ulimit -H?n", _EXHAUSTED, 1),
    ("Access is denied", {("denied", "bucket")}, 1),
    ("server answered", {("error", "bucket")}, 1),
    ("server reset", {("reset", "bucket")}, 1),
    ("cut short", {("short", "bucket")}, 1),
    ("Cannot (write an index|keep a row group)|No usable temporary", {("fill", "disk")}, 1),
    ("tried again and again", {("kill", kind) for kind in _WORKERS}, MAX_DEATHS),
    ("tried again and again", _EXHAUSTED, 1),
    (r"asked \d+ times", {("kill", kind) for kind in ("daemon", *_TEMPLATES)}, MAX_LOSSES),
    (r"asked \d+ times", _EXHAUSTED, 1),
)
"""An error's pattern, the faults that explain it, and how many of them it takes."""


@dataclass
class Strike:
    """One fault, the ranks or the kinds of job that it can reach, and when it was in force."""

    fault: tuple[str, str]
    reach: Collection
    began: float
    ended: float = math.inf


class Excuses:
    """The strikes so far, and a count of the errors that they have explained."""

    def __init__(self):
        self.strikes, self.used = [], Counter()

    def allow(self, rank, failure):
        """Return whether faults that explain the error hit this rank while its batch was owed."""
        in_force = [
            strike.fault
            for strike in self.strikes
            if (rank in strike.reach or rank.job in strike.reach)
            and strike.began <= failure.raised_at
            and strike.ended >= failure.asked_at
        ]
        for pattern, faults, needed in EXCUSES:
            if re.search(pattern, failure.text) and sum(f in faults for f in in_force) >= needed:
                self.used[pattern] += 1
                return True
        return False
