"""What a client and the worker of one lane of a stream tell each other.

A lane is what DataLoader calls a worker of an `IterableDataset`: one live iterator, with its own
`get_worker_info()`. Each request names a batch by its number. A worker that is not at that batch
says so, and the client then has a new worker take the lane up from a `LanePlace`.
"""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from prefetchd_client.protocol.encoding import Decoder, Record

Method = Literal["state", "quick", "full"]
"""How to get back to a place, cheapest first. Each is checked against what was delivered.

- state: load the dataset's `state_dict()` from before the last batch, and compute that again.
- quick: replay this pass, after merely starting each earlier one.
- full: replay every pass of the worker's life.
"""


class LanePlace(Struct, frozen=True):
    """How far a lane has been delivered. Checkpoints hold it."""

    earlier: tuple[int, ...] = ()  # The batches of each earlier pass, if workers persist.
    number: int = 0  # Of the next batch.
    ended: bool = False
    trace: int = 0  # A checksum of this pass's samples.
    before: int = 0  # The same, without the last batch.
    generators: bytes = b""  # Their states as this pass began,
    epoch: int | None = None  # and what the dataset's `set_epoch` was told then.
    dataset: int | None = None  # A checksum of its attributes when a pass last ended.
    state: bytes = (
        b""  # Any `state_dict()` from before the last batch; once ended, the generators'.
    )


class StreamSetup(Record, frozen=True):
    """What all lanes of one rank have in common."""

    lanes: int
    batch_size: int | None
    drop_last: bool
    seed: int  # DataLoader's base seed.
    shared_seed: int  # The same on all ranks.
    rank: int
    world: int
    distributed: bool  # Whether the rank has a process group.
    epoch: int | None  # For the dataset's `set_epoch`, if the client's was called.


class LaneWork(Record, frozen=True):
    """Asks for one batch of one lane."""

    setup: StreamSetup
    lane: int
    passes: int  # That came before this one.
    number: int
    place: LanePlace | None = None  # Given for a new worker, with the method to get there.
    method: Method = "full"


class LaneNote(Record, frozen=True):
    """The last buffer of each answer. Only with "batch" do the others hold one."""

    kind: Literal["batch", "end", "lost", "differs"]
    samples: int = 0
    trace: int = 0
    began_with: bytes = b""  # At a pass's first answer: the generators' states.
    state: bytes = b""  # With "batch" as in `LanePlace`; with "end" the generators' states.
    dataset: int | None = None  # With "end".
    epoch: int | None = None  # That this pass began with.
    why: str = ""  # With "differs": an error that the replay met.


decode_lane_work: Decoder[LaneWork] = Decoder(LaneWork)
decode_lane_note: Decoder[LaneNote] = Decoder(LaneNote)
