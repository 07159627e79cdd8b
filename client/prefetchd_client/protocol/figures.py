"""What batches cost: as a worker measures one, and as the daemon sums them up for a loader."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from prefetchd_client.protocol.encoding import Record
from prefetchd_client.protocol.status import ClusterStatus

RUN_VARIABLE = "_PREFETCHD_RUN"
"""Names the `prefetchd run` that a process is under, and the abstract Unix socket that it reads."""

FED = 0.05
"""A rank that waits less of its time than this is kept fed."""

Probing = Literal["", "files", "stacks", "allocations"]
"""What a worker looks at while it computes a batch. All but the first note slow samples' files."""


class SlowSample(Struct, frozen=True):
    """The sample that took longest in its batch."""

    index: str
    seconds: float
    file: str = ""


class StepTime(Struct, frozen=True):
    """The seconds that one step of a pipeline spent at one line."""

    name: str
    file: str
    line: int
    computing: float
    waiting: float
    decoding: float  # The part of `computing` that went to decoding images.
    is_call: bool = False  # Whether `name` is a library's function that this line calls.


class Allocation(Struct, frozen=True):
    """The line whose allocations outlive their batch."""

    file: str
    line: int


class BatchCost(Record, frozen=True):
    """What one batch took in its worker. Its text is printable already."""

    samples: int
    seconds: float
    computing: float  # On a CPU.
    blocked: float  # Asleep, as on a read. The rest of `seconds` was spent in line for a CPU.
    median: float  # The seconds of a sample, or 0 if they were not measured one by one.
    slowest: SlowSample | None
    resident: int  # The worker's anonymous memory, with what it shares.
    growth: float  # The bytes by which that rises with each sample, if it does so steadily.
    age: int  # The samples that the worker has computed so far.
    steps: tuple[StepTime, ...] = ()
    leak: Allocation | None = None


class LoaderTotals(Struct):
    """One loader's running sums. Times are in seconds."""

    batches: int = 0
    samples: int = 0
    seconds: float = 0.0  # Since its first request.
    wait_seconds: float = 0.0
    starts: int = 0  # Epochs whose first batch was waited for,
    start_seconds: float = 0.0  # and those waits.
    no_room_seconds: float = 0.0  # Waits during which a full ring kept workers unused.
    no_memory_seconds: float = 0.0  # The same, for want of memory.
    worker_seconds: float = 0.0
    computing_seconds: float = 0.0
    blocked_seconds: float = 0.0
    others_seconds: float = 0.0  # That the pool computed for other loaders meanwhile.
    remote_batches: int = 0  # That a cluster computed. They are in none of the other sums.
    remote_bytes: int = 0


class NodeUse(Struct, frozen=True):
    """What the daemon has, and uses, for all its jobs together."""

    cpus: int = 1
    fixed_workers: int = 0  # --workers, if it was given.
    follows_free: bool = False  # Whether the budget is what the node has free.
    budget: int = 0
    ring: int = 0
    cache: int = 0
    memory: int = 0
    old_pages: int = 0
    cluster: ClusterStatus | None = None


class LoaderFigures(Struct):
    """How one loader of one rank has fared since it connected to the daemon."""

    client: int
    rank: int
    pid: int
    totals: LoaderTotals
    run: str = ""
    dataset: str = ""
    variant: int = 0  # It tells datasets of one name apart.
    lanes: int = 0  # Its `num_workers`, if that limits it.
    templates: int = 0  # More than one means that its workers do not persist.
    median_seconds: float = 0.0  # Of a sample.
    slowest: tuple[SlowSample, ...] = ()
    worker_growth: float = 0.0  # Bytes for each sample.
    rank_growth: float = 0.0  # Bytes for each batch.
    leak: Allocation | None = None
    replaced_workers: int = 0
    lost_workers: int = 0
    evicted_workers: int = 0
    node: NodeUse = NodeUse()  # With the highest readings of memory so far.

    @property
    def sample_seconds(self) -> float:
        """A sample's mean time in a worker, without any spent in line for a CPU."""
        totals = self.totals
        return (totals.computing_seconds + totals.blocked_seconds) / max(1, totals.samples)

    def for_loggers(self) -> dict[str, float]:
        """Return the figures that `stats()` and the status show, as flat numbers."""
        return {
            "sample_seconds": self.sample_seconds,
            "blocked_seconds": self.totals.blocked_seconds / max(1, self.totals.samples),
            "median_seconds": self.median_seconds,
            "slowest_seconds": self.slowest[0].seconds if self.slowest else 0.0,
            "worker_growth": self.worker_growth,
            "rank_growth": self.rank_growth,
            "replaced_workers": self.replaced_workers,
            "lost_workers": self.lost_workers,
            "evicted_workers": self.evicted_workers,
        }


def no_figures(dataset: str = "") -> LoaderFigures:
    """Return the figures of a loader that has had no batch from a daemon."""
    return LoaderFigures(client=-1, rank=0, pid=0, totals=LoaderTotals(), dataset=dataset)
