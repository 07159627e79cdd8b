"""What a client and the worker of a lane tell each other.

A lane is what DataLoader calls a worker: a chain of states, with its own `get_worker_info()`. Each
request names a batch of a lane by its number. A worker that is not at that batch says that the lane
is lost, and the client then has another take the lane up: a stream's from a `LanePlace`, and a
map-style dataset's from a `Resume`.
"""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from prefetchd_client.protocol.encoding import Decoder, Record
from prefetchd_client.protocol.failure import Failure

Method = Literal["state", "quick", "full"]
"""How to get back to a place, cheapest first. Each is checked against what was delivered.

- state: load the dataset's `state_dict()` from before the last batch, and compute that again.
- quick: replay this pass, after merely starting each earlier one.
- full: replay every pass of the worker's life.
"""


class LanePlace(Struct, frozen=True):
    """How far a stream's lane has been delivered. Checkpoints hold it, so it is plain data."""

    earlier: tuple[int, ...] = ()  # The batches of each earlier pass, if workers persist.
    number: int = 0  # Of the next batch.
    ended: bool = False
    trace: int = 0  # A checksum of this pass's samples.
    before: int = 0  # The same, without the last batch.
    generators: bytes = b""  # Their states as this pass began,
    epoch: int | None = None  # and what the dataset's `set_epoch` was told then.
    dataset: int | None = None  # A checksum of its attributes when a pass last ended.
    state: bytes = b""  # Any `state_dict()` before the last batch; once ended, the generators'.


class LaneSetup(Record, frozen=True):
    """What all lanes of one loader have in common."""

    lanes: int
    seed: int  # DataLoader's base seed.
    rank: int
    world: int
    distributed: bool  # Whether the rank has a process group.
    needs_world: bool = False  # Whether the workers come from the daemon, and so know none of that.
    first_process: int = 0  # The number that multiprocessing would give DataLoader's first worker.


class Portion(Record, frozen=True):
    """The indices of one batch of a map-style lane. With None, the lane only starts."""

    indices: list[int] | bytes | None
    samples: int
    stand_ins: list[int] | bytes | None = None  # Further indices, if bad samples may be replaced.
    avoided: tuple[int, ...] = ()  # The places, among all those, of samples that kill their worker.
    file: tuple[str, str] | None = None  # If too large for a message, as `store_portion` gives it.


class Resume(Record, frozen=True):
    """How to get back to a map-style lane's place: start or load it, then replay its history."""

    born: int  # The number of the batch with which it started.
    carried: bytes
    history: list[Portion]


class IndexedWork(Record, frozen=True):
    """Asks for one batch of a map-style lane."""

    setup: LaneSetup
    lane: int
    number: int
    portion: Portion
    resume: Resume | None = None


class IndexedNote(Record, frozen=True):
    """The last buffer of each answer of a map-style lane."""

    is_lost: bool = False
    failure: Failure | None = None
    skipped: list[Failure] = field(default_factory=list)  # Of the samples that were replaced.
    carried: bytes = b""  # The lane's whole state,
    pinned: str = ""  # or why it has more than can be carried.
    seconds: float = 0.0
    marks: tuple[int, int] = (0, 0)  # Checksums of a pinned lane's generators and samples,
    replayed: tuple[int, int] | None = None  # and the same after a replay.
    short_of_memory: str = ""  # If the lane has just started afresh, the option that would do.
    counts: dict[str, int] = field(default_factory=dict)  # Of accelerated calls.


class StreamSetup(Record, frozen=True):
    """What all lanes of one rank's stream have in common."""

    common: LaneSetup
    batch_size: int | None
    drop_last: bool
    shared_seed: int  # The same on all ranks.
    epoch: int | None  # For the dataset's `set_epoch`, if the client's was called.


class StreamWork(Record, frozen=True):
    """Asks for one batch of one lane of a stream."""

    setup: StreamSetup
    lane: int
    passes: int  # That came before this one.
    number: int
    place: LanePlace | None = None  # Given for a new worker, with the method to get there.
    method: Method = "full"


class StreamNote(Record, frozen=True):
    """The last buffer of each answer of a stream. Only with "batch" do the others hold one."""

    kind: Literal["batch", "end", "lost", "differs"]
    samples: int = 0
    trace: int = 0
    began_with: bytes = b""  # At a pass's first answer: the generators' states.
    state: bytes = b""  # With "batch" as in `LanePlace`; with "end" the generators' states.
    dataset: int | None = None  # With "end".
    epoch: int | None = None  # That this pass began with.
    why: str = ""  # With "differs": an error that the replay met.
    counts: dict[str, int] = field(default_factory=dict)  # Of accelerated calls.


decode_indexed_work: Decoder[IndexedWork] = Decoder(IndexedWork)
decode_indexed_note: Decoder[IndexedNote] = Decoder(IndexedNote)
decode_stream_work: Decoder[StreamWork] = Decoder(StreamWork)
decode_stream_note: Decoder[StreamNote] = Decoder(StreamNote)
_decode_portion: Decoder[Portion] = Decoder(Portion)


def store_portion(encoded: bytes) -> tuple[io.FileIO, tuple[str, str]]:
    """Put a large portion in a file in memory. Return the file, and `Portion.file` for it."""
    file = io.FileIO(os.memfd_create(f"prefetchd-indices-{os.urandom(8).hex()}"), "r+")
    path = Path(f"/proc/{os.getpid()}/fd/{file.fileno()}")
    path.write_bytes(encoded)
    return file, (str(path), os.readlink(path))


def read_portion(file: tuple[str, str]) -> Portion:
    """Read what `store_portion` wrote. The path may by now, or on another machine, be another's."""
    path, target = file
    if os.readlink(path) != target:
        raise FileNotFoundError("The batch's indices are too large to reach this worker.")
    return _decode_portion(Path(path).read_bytes())
