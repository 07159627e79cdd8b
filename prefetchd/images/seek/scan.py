"""Reads how a baseline JPEG's one scan is laid out, and writes the header for a part of it."""

from __future__ import annotations

import functools
import struct
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from prefetchd.data.kernels.interface import FIRST_AC, MCU_BYTES, TABLES, Numbers

_MAX_BYTES = 2**27 - MCU_BYTES  # A point has 30 bits for its position.
_MAX_SIDE = 65500  # libjpeg refuses more, though it would take a part.
_MAX_BLOCKS, _DC_SIZES = 10, 12
_FRAMES, _HUFFMAN, _START_OF_SCAN, _INTERVAL = (0xC0, 0xC1), 0xC4, 0xDA, 0xDD
_PASSED_ON = frozenset((0xDB, 0xFE, *range(0xE0, 0xF0)))  # Quantisation, comments, applications.
_NO_RESTARTS = struct.pack(">BBHH", 0xFF, _INTERVAL, 4, 0)


@dataclass(slots=True)
class Scan:
    """An MCU is `mcu_width` by `mcu_height` pixels, and there are `columns` by `rows` of them."""

    data: bytes
    width: int
    height: int
    mcu_width: int
    mcu_height: int
    columns: int
    rows: int
    interval: int  # MCUs from one restart to the next.
    blocks: tuple[int, ...]  # For each block of an MCU: its component, DC table and AC table.
    offsets: list[int]  # By table: where `data` defines it, or 0 if no block uses it.
    spares: list[int]  # By DC table: see `_extended`.
    extended_tables: bytes
    size_at: int
    header_at: int
    start: int

    def plan(self, stride: int) -> Numbers:
        """What the kernels need, with a point every `stride` MCUs."""
        layout = self.start, self.columns, self.rows, self.interval, stride
        return np.array([*layout, *self.offsets, *self.blocks], np.int64)

    def header(self, width: int, height: int) -> bytes:
        """The file's own, so that libjpeg judges both alike, with later segments overriding it."""
        return b"".join(
            (
                self.data[: self.size_at],
                struct.pack(">HH", height, width),
                self.data[self.size_at + 4 : self.header_at],
                self.extended_tables,
                _NO_RESTARTS,
                self.data[self.header_at : self.start],
            )
        )


def read_scan(data: bytes) -> Scan | None:
    """None unless the file is 8-bit, sequential and Huffman-coded, with one scan for everything."""
    if not data.startswith(b"\xff\xd8") or len(data) > _MAX_BYTES:
        return None
    at, frame_at, interval = 2, 0, 0
    defined: dict[int, int] = {}
    while at + 4 <= len(data):
        opening, marker, length = struct.unpack_from(">BBH", data, at)
        end = at + 2 + length
        if opening != 0xFF or length < 2 or end > len(data):
            break
        if marker == _START_OF_SCAN and frame_at:
            return _scan(data, frame_at, at, end, interval, defined)
        if marker in _FRAMES and not frame_at and length in (11, 17):
            frame_at = at + 4
        elif marker == _INTERVAL and length == 4:
            interval = int.from_bytes(data[at + 4 : end], "big")
        elif marker == _HUFFMAN:
            if not _note_tables(data, at + 4, end, defined):
                break
        elif marker not in _PASSED_ON:
            break
        at = end
    return None


def _note_tables(data: bytes, at: int, end: int, defined: dict[int, int]) -> bool:
    """Add one segment's tables to `defined`. False unless they fill it exactly."""
    while at + 17 <= end and not data[at] & ~0x13:
        defined[(data[at] >> 4) * FIRST_AC + (data[at] & 3)] = at + 1
        at += 17 + sum(data[at + 1 : at + 17])
    return at == end


def _scan(
    data: bytes, frame_at: int, header_at: int, start: int, interval: int, defined: dict[int, int]
) -> Scan | None:
    precision, height, width, count = struct.unpack_from(">BHHB", data, frame_at)
    mcu = _mcu(data[frame_at + 6 : frame_at + 6 + 3 * count], data[header_at + 4 : start])
    if precision != 8 or not (0 < width <= _MAX_SIDE and 0 < height <= _MAX_SIDE) or not mcu:
        return None
    offsets, spares, tables = [0] * TABLES, [0] * FIRST_AC, b""
    for table in mcu.tables:
        if not (at := defined.get(table)):
            return None
        offsets[table] = at
        if table < FIRST_AC:
            if not (extended := _extended(table, data[at : at + 16 + sum(data[at : at + 16])])):
                return None
            spares[table], tables = extended[0], tables + extended[1]
    columns, rows = -(-width // mcu.width), -(-height // mcu.height)
    return Scan(
        data=data,
        width=width,
        height=height,
        mcu_width=mcu.width,
        mcu_height=mcu.height,
        columns=columns,
        rows=rows,
        interval=interval or columns * rows,
        blocks=mcu.blocks,
        offsets=offsets,
        spares=spares,
        extended_tables=tables,
        size_at=frame_at + 1,
        header_at=header_at,
        start=start,
    )


class _Mcu(NamedTuple):
    width: int
    height: int
    blocks: tuple[int, ...]
    tables: tuple[int, ...]


@functools.lru_cache(maxsize=64)
def _mcu(components: bytes, header: bytes) -> _Mcu | None:
    """From the frame's list of components, and the scan's header, which must name them all."""
    names = components[::3]
    count = len(set(names))
    if count not in (1, 3) or (len(components), len(header)) != (3 * count, 2 * count + 4):
        return None
    if header[0] != count or header[1:-3:2] != names:
        return None
    # A lone component is coded block by block, whatever sampling it declares.
    samplings = [divmod(byte, 16) for byte in components[1::3]] if count > 1 else [(1, 1)]
    blocks: list[int] = []
    for component, (across, down) in enumerate(samplings):
        dc, ac = divmod(header[2 + 2 * component], 16)
        if max(dc, ac) >= FIRST_AC or not across * down:
            return None
        blocks += [component, dc, FIRST_AC + ac] * (across * down)
    if len(blocks) > 3 * _MAX_BLOCKS:
        return None
    width, height = (8 * max(factors) for factors in zip(*samplings, strict=True))
    return _Mcu(width, height, tuple(blocks), tuple({*blocks[1::3], *blocks[2::3]}))


@functools.lru_cache(maxsize=1024)
def _extended(number: int, table: bytes) -> tuple[int, bytes] | None:
    """A DC table with a 16-bit code added for each size of value: the first, and the segment.

    An optimised table lacks the sizes that its file never needed, and a splice may need any. Codes
    are given out shortest first, so adding to the longest changes no other. No code may be all
    ones, so every table leaves a gap there, and a gap of 12 bits or fewer has room for these.
    """
    first = sum(count << 15 - shorter for shorter, count in enumerate(table[:16]))
    if first + _DC_SIZES >= 2**16 or len(table) - 16 + _DC_SIZES > 255:
        return None
    body = bytes((number, *table[:15], table[15] + _DC_SIZES, *table[16:], *range(_DC_SIZES)))
    return first, struct.pack(">BBH", 0xFF, _HUFFMAN, 2 + len(body)) + body
