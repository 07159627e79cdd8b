"""The format of `state_dict()`. Every later release must read what this one writes."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from prefetchd_client.errors import DataError
from prefetchd_client.order.stream_migration import without_pickles
from prefetchd_client.protocol.lanes import LanePlace

log = logging.getLogger("prefetchd")

READERS = 1
"""Goes up with a release that finds other images or classes in some datasets' files."""

VERSION, STREAM_VERSION = 1, 2
_IMAGES = re.compile(r"(\d+) images \((\w+)\)$")  # How an ImageData's identity ends.
_START_ANEW = "Make the loader as it was, or call set_epoch() in place of load_state_dict()."


class SamplerState(Struct, frozen=True, kw_only=True):
    """What makes a user's sampler repeat the epoch, and the checksum that shows it did."""

    world: int
    trace: int | None
    epoch: int | None
    generator: str | None
    ended: int | None


class StreamPlace(Struct, frozen=True):
    """How far each lane of a stream has been yielded, in the epoch of this number."""

    epoch: int
    seed: int  # DataLoader's base seed.
    lanes: tuple[LanePlace, ...]

    def next_pass(self) -> StreamPlace:
        """Return the place at which the same workers begin a new `iter(dataset)`."""
        lanes = tuple(
            LanePlace(
                (*lane.earlier, lane.number + lane.ended),
                generators=lane.state if lane.ended else b"",
                dataset=lane.dataset if lane.ended else None,
            )
            for lane in self.lanes
        )
        return StreamPlace(self.epoch, self.seed, lanes)


class StreamState(Struct, frozen=True):
    """A stream's part of a checkpoint, which only the same rank with the same lanes resumes."""

    world: int
    lanes: int
    batch_size: int | None
    told: int | None  # The epoch that `set_epoch` named last.
    place: StreamPlace | None
    version: int = STREAM_VERSION


class State(Struct, frozen=True, kw_only=True):
    """A checkpoint. `sampler` is None for the client's own order, which any rank can resume."""

    version: int = VERSION
    data: str
    seed: int | None
    shuffle: bool
    rank: int
    shards: int  # Into how many parts `shard` split each epoch.
    epoch: int
    position: Annotated[int, Meta(ge=0)]
    last: bool
    sampler: SamplerState | None
    grouped: int = 0  # With `group_by_aspect`, the global batch, on which the order then depends.
    repeat_threshold: float = 0.0
    stream: StreamState | None = None
    readers: int = 0
    weights: int = 0  # Their checksum.
    split_sampler: bool = False  # Whether `shard` split what a sampler gave.

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(self)
        rare = "stream", "weights", "split_sampler"
        return {name: value for name, value in plain.items() if name not in rare or value}

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any]) -> State:
        version = plain.get("version") if isinstance(plain, Mapping) else None
        if not isinstance(version, int):
            raise DataError("This is not the state_dict() of a PrefetchClient: it has no version.")
        stream = plain.get("stream")
        inner = stream.get("version") if isinstance(stream, Mapping) else STREAM_VERSION
        for found, known in ((version, VERSION), (inner, STREAM_VERSION)):
            if found not in range(1, known + 1):
                raise DataError(
                    f"This state has version {found}, and this prefetchd reads version {known}. "
                    "Upgrade prefetchd."
                )
        try:
            state = msgspec.convert(plain, cls)
        except msgspec.ValidationError as error:
            raise DataError(f"This state is damaged: {error}.") from None
        if (
            state.stream
            and state.stream.place
            and len(state.stream.place.lanes) != state.stream.lanes
        ):
            raise DataError("This state is damaged: a lane is missing.")
        if state.stream and state.stream.place and inner == 1:
            lanes = tuple(map(without_pickles, state.stream.place.lanes))
            place = replace(state.stream.place, lanes=lanes)
            return replace(state, stream=replace(state.stream, place=place))
        return state

    def check_fits(self, present: State) -> None:
        """Raise DataError unless the client whose state is `present` can resume from this one."""
        if self.data != present.data:
            self._explain_other_data(present)
        midway = bool(self.position) and not self.last
        if (saved := self._order(midway)) != (now := present._order(midway)):
            raise DataError(
                f"This state was saved with {saved}, and cannot resume {now}. {_START_ANEW}"
            )

    def _explain_other_data(self, present: State) -> None:
        """Raise DataError, or only warn where a change of prefetchd's readers may be the cause."""
        text = f"This state is of other data: {self.data}, not {present.data}."
        then, now = _IMAGES.search(self.data), _IMAGES.search(present.data)
        if then and now and then[2] == now[2] and int(then[1]) < int(now[1]):
            raise DataError(
                f"{text} Its indices count only the images that have objects. To resume it, build "
                "the loader, and any Subset or sampler, on data.without_empty_images()."
            )
        if not (then and now and then[2] != now[2] and self.readers < present.readers):
            raise DataError(f"{text} {_START_ANEW}")
        log.warning(
            "%s It was saved by a release that read some files differently, so it is loaded all "
            "the same. The rest of this epoch may repeat or miss images. Check loader.classes.",
            text,
        )

    def _order(self, midway: bool) -> str:
        if stream := self.stream:
            return (
                f"a stream of {stream.lanes} lanes (num_workers) with batch_size="
                f"{stream.batch_size}, on rank {self.rank} of {stream.world}"
            )
        if self.sampler:
            return f"a sampler in a world of {self.sampler.world}"
        if self.split_sampler:
            return "a sampler that shard= splits"
        parts = [f"shuffle={self.shuffle}"]
        if midway and self.weights:
            parts.append(f"weights of checksum {self.weights:08x}")
        if midway and self.grouped:
            parts.append(f"group_by_aspect in global batches of {self.grouped}")
        if midway and self.repeat_threshold:
            parts.append(f"repeat_threshold={self.repeat_threshold}")
        return f"{', '.join(parts)} and no sampler"
