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
    group_by_aspect: bool = False
    repeat_threshold: float = 0.0


class Ordering(Record, frozen=True):
    """Compressed arrays, empty if not asked for."""

    packed_groups: bytes = b""
    packed_repeats: bytes = b""
    size: int | None = None  # Of an epoch, with its repeats.

    @classmethod
    def of(cls, groups: NDArray[Any] | None, repeats: NDArray[Any] | None) -> Ordering:
        size = None if repeats is None else int(repeats.sum()) // REPEAT_UNIT
        return cls(_pack(groups, "u1"), _pack(repeats, "<u4"), size)

    def groups(self) -> NDArray[np.uint8]:
        """Images of similar aspect have near numbers."""
        return np.frombuffer(zlib.decompress(self.packed_groups), np.uint8)

    def repeats(self) -> NDArray[np.uint32]:
        return np.frombuffer(zlib.decompress(self.packed_repeats), "<u4")


def _pack(values: NDArray[Any] | None, dtype: str) -> bytes:
    return b"" if values is None else zlib.compress(values.astype(dtype).tobytes(), 1)
