"""Reads and writes bits, and turns a scan's bytes into a plain stream of them and back.

In a file, 0xFF opens a marker, so a 0xFF of data is followed by a "stuffed" zero. A stream has
neither stuffing nor markers. Whoever indexes one keeps eight bytes clear of its end.
"""

from __future__ import annotations

from prefetchd.data.kernels.interface import Bytes
from prefetchd.data.kernels.loops.jit import helper, inline, wide
from prefetchd.data.kernels.loops.words import leading_zeros, load, store


@inline
def peek(stream: Bytes, bit: int) -> int:
    """A word whose highest 57 bits or more are those from `bit` on."""
    return load(stream, bit >> 3) << (bit & 7)


@inline
def highest(word: int, count: int) -> int:
    return (word >> (63 - count) >> 1) & ((1 << count) - 1)


@inline
def put(stream: Bytes, bit: int, value: int, count: int) -> int:
    """Write up to 56 bits, spoiling those after them. Returns the bit that follows."""
    used = bit & 7
    kept = wide(stream[bit >> 3]) >> (8 - used)
    store(stream, bit >> 3, (kept << count | value) << (63 - used - count) << 1)
    return bit + count


@helper
def copy(source: Bytes, start: int, stop: int, target: Bytes, bit: int) -> int:
    """As `put`, for the bits of `source` from `start` to `stop`."""
    odd = min(stop - start, -bit & 7)
    index = put(target, bit, highest(peek(source, start), odd), odd) >> 3
    at = start + odd
    while at < stop:
        store(target, index, peek(source, at))
        at, index = at + 56, index + 7
    return bit + stop - start


@inline
def _before_ff(word: int) -> int:
    """How many bytes precede the first 0xFF, or 8. Each byte is folded onto its lowest bit."""
    word &= word >> 4
    word &= word >> 2
    return leading_zeros(word & word >> 1 & 0x0101010101010101) >> 3


@helper
def unstuff(data: Bytes, at: int, stream: Bytes, size: int, enough: int) -> tuple[int, int, int]:
    """Append `data`, from `at`, to the `size` bytes of `stream`, up to a marker or `enough` bytes.

    Returns the marker (0 for none), the index after it, and the new size. `stream` is at least as
    long as `data`, and `size` never passes `at`.
    """
    while size < enough and at + 2 <= len(data):
        if at + 10 <= len(data):
            word = load(data, at)
            store(stream, size, word)
            plain = _before_ff(word)
            if plain == 8:  # As a branch, so that the next word does not wait for this one.
                at, size = at + 8, size + 8
                continue
            at, size = at + plain, size + plain
        stream[size] = data[at]
        if data[at] != 0xFF:
            at, size = at + 1, size + 1
        elif data[at + 1] == 0:
            at, size = at + 2, size + 1
        else:
            while at + 2 < len(data) and data[at + 1] == 0xFF:  # Any marker may be padded so.
                at += 1
            return wide(data[at + 1]), at + 2, size
    return 0, at, size


@helper
def stuff(stream: Bytes, size: int, data: Bytes) -> int:
    """Write `size` bytes into `data`, which has room for twice that. Returns how many it took."""
    index, at = wide(0), wide(0)
    while index < size:
        if index + 8 <= size:
            word = load(stream, index)
            store(data, at, word)
            plain = _before_ff(word)
            if plain == 8:
                index, at = index + 8, at + 8
                continue
            index, at = index + plain, at + plain
        data[at], data[at + 1] = stream[index], 0
        index, at = index + 1, at + 1 + (stream[index] == 0xFF)
    return at
