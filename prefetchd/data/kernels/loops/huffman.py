"""Shorts over Huffman codes (ITU-T T.81, annex C and F.2.2) without computing what they code.

A step is what one code does. Its low byte is the bits to move on by: the code's own, and those of
the value after it. Its high byte is the value's size for a DC code, and for an AC code the number
of coefficients that it accounts for. Zero is no step. A leap is the sum of several steps.
"""

from __future__ import annotations

from typing import NamedTuple

from prefetchd.data.kernels.interface import FIRST_AC, LOOKUP_BITS, TABLES, Bytes, Numbers, Shorts
from prefetchd.data.kernels.loops.bits import highest, peek
from prefetchd.data.kernels.loops.jit import helper, index, inline, wide


class Tables(NamedTuple):
    data: Bytes
    offsets: Numbers  # By table: where `data` has its 16 counts and then its symbols, or 0.
    lookup: Shorts  # By table and the next LOOKUP_BITS bits: the step, unless its code is longer.
    leaps: Shorts  # The same for AC tables, with as many steps as those bits settle.


@inline
def _step(table: int, length: int, symbol: int) -> int:
    zeros, size = symbol >> 4, symbol & 15
    if table < FIRST_AC:
        return size << 8 | length + size
    ends_block = size == 0 and zeros != 15
    return (64 if ends_block else zeros + 1) << 8 | length + size


@helper
def fill_lookup(tables: Tables) -> bool:
    """False if a table has more codes of some length than there is room for."""
    for table in range(TABLES):
        counts = tables.offsets[table]
        if not counts:
            continue
        symbol, code, slot = counts + 16, 0, table << LOOKUP_BITS
        for length in range(1, 17):
            count = wide(tables.data[counts + length - 1])
            code = 2 * code + count
            if code >= 1 << length:
                return False
            for _ in range(count if length <= LOOKUP_BITS else 0):
                step = _step(table, length, wide(tables.data[symbol]))
                for _ in range(1 << (LOOKUP_BITS - length)):
                    tables.lookup[slot] = step
                    slot += 1
                symbol += 1
        for rest in range(slot, (table + 1) << LOOKUP_BITS):
            tables.lookup[rest] = 0
    return True


@helper
def fill_leaps(tables: Tables) -> None:
    """A leap stops at the end of a block, and accounts for fewer than 64 coefficients before it."""
    for table in range(FIRST_AC, TABLES):
        counts, start = tables.offsets[table], table << LOOKUP_BITS
        if not counts:
            continue
        ends = tables.leaps  # In the DC tables' place: where the codes of each length end.
        ends[0] = 0
        for length in range(1, LOOKUP_BITS + 1):
            count = wide(tables.data[counts + length - 1])
            ends[length] = ends[length - 1] + (count << LOOKUP_BITS - length)
        for bits in range(1 << LOOKUP_BITS):
            leap = wide(tables.lookup[start | bits])
            while 0 < leap < 48 << 8 and leap & 63 < LOOKUP_BITS:
                rest = bits << (leap & 63) & (1 << LOOKUP_BITS) - 1
                if rest >= ends[LOOKUP_BITS - (leap & 63)]:  # The next code is longer than that.
                    break
                leap += wide(tables.lookup[start | rest])
            tables.leaps[start | bits] = leap


@inline
def next_step(tables: Tables, table: int, word: int) -> int:
    """The step of the code in the highest bits of `word`."""
    step = wide(tables.lookup[(table & TABLES - 1) << LOOKUP_BITS | highest(word, LOOKUP_BITS)])
    if step:
        return step
    # The codes of one length are consecutive numbers, which follow on from the shorter ones.
    counts = tables.offsets[table]
    symbol, first = counts + 16, 0
    for length in range(1, 17):
        count, place = wide(tables.data[counts + length - 1]), highest(word, length) - first
        if place < count:
            return _step(table, length, wide(tables.data[symbol + place]))
        symbol, first = symbol + count, 2 * (first + count)
    return 0


@inline
def skip_ac(tables: Tables, table: int, stream: Bytes, bit: int) -> int:
    """The bit after the AC codes of one block, which take under 256 bytes."""
    word, coefficient, start = peek(stream, bit), 1, (table & TABLES - 1) << LOOKUP_BITS
    while True:
        leap = wide(tables.leaps[index(start | highest(word, LOOKUP_BITS))])
        leap = leap or next_step(tables, table, word)
        if not leap:
            return -1
        if coefficient + (leap >> 8) >= 64:
            if coefficient + (leap >> 8 & 63) < 64:  # Its last code ends the block, and no other.
                return bit + (leap & 63)
            break
        # Reading from before the leap lets the processor do it during the lookup. A leap is 31
        # bits at most, so a whole code is left.
        word = peek(stream, bit) << (leap & 63)
        bit, coefficient = bit + (leap & 63), coefficient + (leap >> 8)
    while coefficient < 64:
        step = next_step(tables, table, word)
        if not step:
            return -1
        word = peek(stream, bit) << (step & 63)
        bit += step & 63
        coefficient += step >> 8
    return bit
