"""What one timed run is asked to do."""

from __future__ import annotations

from typing import Literal

from prefetchd.data.origin import Origin
from prefetchd_client.protocol.encoding import Record


class Trial(Record, frozen=True):
    """Images with boxes are letterboxed. Others get a random resized crop, and half are flipped."""

    origin: Origin
    images: int
    boxes: bool
    size: int
    batch_size: int
    ranks: int
    workers: int  # For all ranks together.
    seconds: float
    loader: Literal["DataLoader", "prefetchd"] = "prefetchd"
    seed: int = 0

    def workers_of(self, rank: int) -> int:
        return len(range(rank, self.workers, self.ranks))
