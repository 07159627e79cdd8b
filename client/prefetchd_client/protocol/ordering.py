"""What a client's order needs to know of each image of built-in data."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefetchd_client.protocol.encoding import Record

REPEAT_UNIT = 1024
"""Repeat factors are whole numbers of these parts, so that every node sums them alike."""


class Asked(Record, frozen=True):
    """The client's options that need a fact about each image."""

    group_by_aspect: bool = False
    repeat_threshold: float = 0.0


class Ordering(Record, frozen=True):
    """Which images the client's own order visits, and the group and repeat factor of each.

    The arrays are compressed, and empty where they are not needed. Groups and repeats have one
    value for each visited image. Blocks have one for each index of the dataset: the images of a
    block, such as a Parquet row group, are read together, and workers keep `window` blocks at hand.
    """

    packed_groups: bytes = b""
    packed_repeats: bytes = b""
    size: int | None = None  # Of an epoch, if that is not the dataset's length.
    packed_visited: bytes = b""
    packed_blocks: bytes = b""
    window: int = 0

    @classmethod
    def of(
        cls,
        groups: NDArray[Any] | None,
        repeats: NDArray[Any] | None,
        visited: NDArray[np.bool_] | None = None,
        blocks: NDArray[Any] | None = None,
        window: int = 0,
    ) -> Ordering:
        """`visited` has a flag for each index of the dataset. None means all."""
        size = None if visited is None else int(visited.sum())
        if repeats is not None:
            size = int(repeats.sum()) // REPEAT_UNIT
        flags, packed_blocks = _pack(visited, "u1"), _pack(blocks, "<u4")
        return cls(_pack(groups, "u1"), _pack(repeats, "<u4"), size, flags, packed_blocks, window)

    def blocks(self) -> NDArray[np.uint32] | None:
        """Return each image's block, or None if images can be read in any order at full speed."""
        packed = self.packed_blocks
        return np.frombuffer(zlib.decompress(packed), "<u4") if packed else None

    def groups(self) -> NDArray[np.uint8]:
        """Return each image's group. Images of similar aspect have near numbers."""
        return np.frombuffer(zlib.decompress(self.packed_groups), np.uint8)

    def repeats(self) -> NDArray[np.uint32]:
        """Return each image's repeat factor, in parts of `REPEAT_UNIT`."""
        return np.frombuffer(zlib.decompress(self.packed_repeats), "<u4")

    def visited(self) -> NDArray[np.intp] | None:
        """Return the indices that the order visits, or None if it visits all."""
        if not self.packed_visited:
            return None
        return np.flatnonzero(np.frombuffer(zlib.decompress(self.packed_visited), np.uint8))


def _pack(values: NDArray[Any] | None, dtype: str) -> bytes:
    return b"" if values is None else zlib.compress(values.astype(dtype).tobytes(), 1)
