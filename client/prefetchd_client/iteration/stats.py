"""What `stats()` reports."""

from __future__ import annotations

from dataclasses import asdict, dataclass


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
