"""What a job's ranks and `prefetchd bench` say to each other, on one connection for each loader.

    rank   Arrival          Reading          Reading
    bench           Extent           Extent           None

A rank that has nothing more to measure sends an Arrival without a loader, and gets no answer.
"""

from __future__ import annotations

from dataclasses import dataclass, field

FOLDER_VARIABLE = "_PREFETCHD_BENCH"
"""Names the folder of bench's socket. The start-up hook attaches the probe where it is set."""

PASSES = "first epoch", "read again"
"""Each loader's first batches are read twice, since prefetchd gains from having seen a file."""


@dataclass(frozen=True)
class LoaderFacts:
    """What the report says of a DataLoader."""

    dataset: str
    workers: int
    batch_size: int | None
    length: int | None = field(compare=False)  # Of the dataset. Ranks may each hold a part.


@dataclass(frozen=True)
class Arrival:
    """A rank waits to measure a loader or, if there is none, to be ended."""

    rank: int
    local_ranks: int
    loader: LoaderFacts | None
    ended_at: str = ""


@dataclass(frozen=True)
class Extent:
    """How much of a loader to read: as many batches as an earlier pass, or else for this long."""

    batches: int | None
    seconds: float


@dataclass
class Reading:
    """The batches that one rank took in one pass. Each list has an item for each batch."""

    served: bool = False
    error: str = ""
    digests: list[bytes] = field(default_factory=list)
    times: list[float] = field(default_factory=list)  # By the monotonic clock, which all share.
    samples: list[int] = field(default_factory=list)
