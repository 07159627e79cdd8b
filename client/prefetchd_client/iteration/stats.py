"""What `stats()` and the summary of `prefetchd run` report of a loader."""

from __future__ import annotations

import logging
from collections import Counter
from dataclasses import asdict, dataclass, field

from prefetchd_client.text import printable

log = logging.getLogger("prefetchd")


@dataclass
class Stats:
    """One client's running totals. Only what was yielded counts."""

    batches: int = 0
    samples: int = 0
    seconds: float = 0.0  # From each epoch's first `next` to its latest batch.
    wait_seconds: float = 0.0  # Inside `next`, converting batches included.

    def totals(self) -> dict[str, float]:
        seconds = self.seconds or float("inf")
        rates = {
            "samples_per_second": self.samples / seconds,
            "waiting": self.wait_seconds / seconds,
        }
        return asdict(self) | rates


@dataclass
class LaneEvents:
    """What has happened to one loader's lanes."""

    losses: Counter[str] = field(default_factory=Counter)  # Of a lane's state, by their cause.
    memory_advice: str = ""  # The option that would have avoided the last such loss.
    pinned: str = ""  # Why a lane first kept a process to itself.
    counts: Counter[str] = field(default_factory=Counter)  # Of accelerated calls.

    def lost_state(self, who: str, why: str) -> None:
        if not self.losses[why]:
            text = f"{who} no longer gives DataLoader's own batches, since {why}."
            log.warning("%s", printable(text))
        self.losses[why] += 1
