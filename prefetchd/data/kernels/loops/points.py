"""Records a scan's seek points, and splices a rectangle of its MCUs by means of them.

A point is all that a decoder knows between two MCUs, before any restart that is due there:

    | 0 | bit of the stream (30) | third DC (11) | second DC (11) | first DC (11) |

Each DC is its component's latest, plus 1024. A scan has a point at every `stride` MCUs along each
row, and one at its end.
"""

from __future__ import annotations

from typing import NamedTuple

from prefetchd.data.kernels.interface import LOOKUP_BITS, MCU_BYTES, TABLES, Bytes, Numbers, Shorts
from prefetchd.data.kernels.loops.bits import copy, highest, peek, put, stuff, unstuff
from prefetchd.data.kernels.loops.huffman import Tables, fill_leaps, fill_lookup, next_step, skip_ac
from prefetchd.data.kernels.loops.jit import helper, inline, kernel, wide
from prefetchd.data.kernels.loops.words import leading_zeros

_DC_BITS, _DC_MASK, _BIT = 11, 2**11 - 1, 33
_DCS = 2**_BIT - 1
_ZERO_DCS = 1024 | 1024 << 11 | 1024 << 22
_FIRST_RESTART, _END_OF_IMAGE = 0xD0, 0xD9


class _Scan(NamedTuple):
    """`Scan.plan`, taken apart."""

    start: int
    columns: int
    rows: int
    interval: int
    stride: int
    blocks: Numbers
    tables: Tables
    stream: Bytes


@inline
def _open(data: Bytes, plan: Numbers, lookup: Shorts, stream: Bytes) -> _Scan:
    """`lookup` is twice as long if it has room for leaps. If not, each leap is one step."""
    tables = Tables(data, plan[5 : 5 + TABLES], lookup, lookup[-(TABLES << LOOKUP_BITS) :])
    return _Scan(plan[0], plan[1], plan[2], plan[3], plan[4], plan[5 + TABLES :], tables, stream)


@inline
def _restarted(point: int) -> int:
    """A restart interval begins on a whole byte, and predicts zero."""
    return ((point >> _BIT) + 7 & ~7) << _BIT | _ZERO_DCS


@inline
def _dc(point: int, component: int) -> int:
    return point >> _DC_BITS * component & _DC_MASK


@inline
def _pass_block(scan: _Scan, block: int, point: int, size: int) -> tuple[int, int]:
    """The point after one block of a stream of `size` bytes, and the bit where its ACs begin.

    `block` is an index of `scan.blocks`.
    """
    component, bit = scan.blocks[block], point >> _BIT
    if not 0 <= bit <= 8 * size:
        return -1, 0
    word = peek(scan.stream, bit)
    step = next_step(scan.tables, scan.blocks[block + 1], word)
    length, width = step & 63, step >> 8
    change = highest(word << length - width, width)
    if 2 * change < 1 << width:
        change -= (1 << width) - 1
    end = skip_ac(scan.tables, scan.blocks[block + 2], scan.stream, bit + length)
    if not step or not 0 <= end <= 8 * size or not 0 <= _dc(point, component) + change <= _DC_MASK:
        return -1, 0
    return end << _BIT | (point & _DCS) + (change << _DC_BITS * component), bit + length


@helper
def _walk(scan: _Scan, point: int, mcu: int, goal: int, size: int) -> int:
    """The point before MCU `goal`, from that before `mcu`."""
    restart = -(-mcu // scan.interval) * scan.interval
    for number in range(mcu, goal):
        if number == restart and point >= 0:
            point, restart = _restarted(point), restart + scan.interval
        for block in range(0, len(scan.blocks), 3):
            point = _pass_block(scan, block, point, size)[0]
    return point


@kernel
def record(data: Bytes, plan: Numbers, lookup: Shorts, stream: Bytes, points: Numbers) -> int:
    """Fill `points`, unless the scan has any flaw: what libjpeg makes of one is not local."""
    scan = _open(data, plan, lookup, stream)
    if not fill_lookup(scan.tables):
        return -1
    fill_leaps(scan.tables)
    total, at = scan.rows * scan.columns, scan.start
    point, size, count, mcu = wide(_ZERO_DCS), wide(0), 0, wide(0)
    while mcu < total:
        end = min(mcu + scan.interval, total)
        due = _END_OF_IMAGE if end == total else _FIRST_RESTART + mcu // scan.interval % 8
        marker, at, size = unstuff(data, at, stream, size, len(data))
        while mcu < end:
            column = mcu % scan.columns
            if column % scan.stride == 0:
                points[count] = point
                count += 1
            goal = min(end, mcu + min(scan.stride - column % scan.stride, scan.columns - column))
            point, mcu = _walk(scan, point, mcu, goal, size), goal
            if point < 0:
                return -1
        # Spare bytes are harmless only after the last MCU, where some cameras leave them.
        if marker != due or (end < total and _restarted(point) >> _BIT != 8 * size):
            return -1
    points[count] = point
    return 0


@inline
def _index(scan: _Scan, row: int, column: int) -> int:
    """That of the first point at or after a column. A row's end is the next one's start."""
    return row * -(-scan.columns // scan.stride) + -(-column // scan.stride)


@helper
def _seek(scan: _Scan, points: Numbers, point: int, mcu: int, goal: int, size: int) -> int:
    """As `_walk`, but from the last recorded point on the way."""
    row, column = goal // scan.columns, goal % scan.columns
    behind = column % scan.stride
    if goal - behind >= mcu:
        point, mcu = points[_index(scan, row, column - behind)], goal - behind
    return _walk(scan, point, mcu, goal, size)


@helper
def _recode(
    scan: _Scan, spares: Numbers, point: int, size: int, dcs: int, out: Bytes, bit: int
) -> tuple[int, int]:
    """Copy one MCU for a decoder whose predictions are `dcs`. Returns the point and bit after it.

    `spares` has, by DC table, the first of its added 16-bit codes, one for each size of value.
    """
    for block in range(0, len(scan.blocks), 3):
        point, acs = _pass_block(scan, block, point, size)
        if point < 0:
            break
        component = scan.blocks[block]
        change = _dc(point, component) - _dc(dcs, component)
        dcs += change << _DC_BITS * component
        width = 64 - leading_zeros(abs(change))
        value = change if change >= 0 else change + (1 << width) - 1
        bit = put(out, bit, spares[scan.blocks[block + 1]] + width << width | value, 16 + width)
        bit = copy(scan.stream, acs, point >> _BIT, out, bit)
    return point, bit


@kernel
def splice(
    data: Bytes,
    plan: Numbers,
    lookup: Shorts,
    stream: Bytes,
    points: Numbers,
    cut: Numbers,
    joined: Bytes,
    out: Bytes,
) -> int:
    """Write the MCUs of `cut` into `out` as one scan with no restarts. Returns its length.

    `cut` is left, top, right and bottom, and then `_recode`'s spares. Wrong points give a wrong
    scan or a negative result, and nothing worse.
    """
    scan = _open(data, plan, lookup, stream)
    left, top, right, bottom = cut[0], cut[1], cut[2], cut[3]
    if not fill_lookup(scan.tables):
        return -1
    enough = (points[_index(scan, bottom - 1, right)] >> _BIT) // 8 + 1
    marker, at, size = _FIRST_RESTART, scan.start, wide(0)
    while marker & ~7 == _FIRST_RESTART:
        marker, at, size = unstuff(data, at, stream, size, enough)

    room, bit, dcs = 8 * (len(joined) - MCU_BYTES), wide(0), wide(_ZERO_DCS)
    for row in range(top, bottom):
        mcu, row_end = row * scan.columns + left, row * scan.columns + right
        point = _seek(scan, points, wide(-1), row * scan.columns, mcu, size)
        # Only the first MCU of a run has other predictions than it had in the file.
        while mcu < row_end:
            end = min(row_end, (mcu // scan.interval + 1) * scan.interval)
            if point < 0 or bit > room:
                return -1
            if mcu % scan.interval == 0:
                point = _restarted(point)
            point, bit = _recode(scan, cut[4:], point, size, dcs, joined, bit)
            start = point >> _BIT
            point, mcu = _seek(scan, points, point, mcu + 1, end, size), end
            stop = point >> _BIT
            if not 0 <= start <= stop <= 8 * size or bit + stop - start > room:
                return -1
            bit, dcs = copy(stream, start, stop, joined, bit), point & _DCS
    length = put(joined, bit, wide(127), wide(7)) >> 3  # Ones fill the last byte.
    return stuff(joined, length, out) if 2 * length <= len(out) else -1
