"""Reads a JPEG's markers: its size and EXIF block, faster than Pillow does, and its scans."""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

_APP1 = 0xE1
_START_OF_SCAN = 0xDA
_BASELINE_EXTENDED_PROGRESSIVE = (0xC0, 0xC1, 0xC2)
_PROGRESSIVE = (0xC2, 0xCA)
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)

NOISES = [
    b"".join(bytes(range(first + n, 250, 3)) + bytes([0xFF, 0xD0 + n % 8]) for n in range(9))
    for first in (37, 182)
]
"""Scan data with each restart marker in turn, so that a decoder which wants more will use some.

There are two, since one may happen to open with the code that ends a block.
"""


class JpegHeader(NamedTuple):
    """What precedes a JPEG's first scan."""

    width: int
    height: int
    exif: bytes
    scan_start: int


def read_header(data: bytes) -> JpegHeader | None:
    """Return the header of an ordinary 8-bit grey or colour JPEG, if `data` has all of it."""
    if not data.startswith(b"\xff\xd8"):
        return None
    at, size, exif = 2, None, b""
    while at + 10 <= len(data) and data[at] == 0xFF:
        marker, length = struct.unpack_from(">BH", data, at + 1)
        if marker == _START_OF_SCAN:
            return size and JpegHeader(*size, exif, at)
        if marker in _BASELINE_EXTENDED_PROGRESSIVE:
            if size:  # Decoders would disagree on which of two sizes holds.
                return None
            bits, height, width, components = struct.unpack_from(">BHHB", data, at + 4)
            if bits == 8 and components in (1, 3) and width and height:
                size = width, height
        elif marker == _APP1 and not exif and data.startswith(b"Exif\0\0", at + 4):
            exif = data[at + 4 : at + 2 + length]
        at += 2 + length
    return None


def has_end(data: bytes, header: JpegHeader) -> bool:
    """Tell whether an end marker follows the header. A thumbnail's, inside it, does not count."""
    return data.rfind(b"\xff\xd9", header.scan_start) >= 0


def ended(data: bytes, padding: bytes = b"") -> bytes:
    return data.removesuffix(b"\xff") + padding + b"\xff\xd9"


def has_all_scans(data: bytes) -> bool:
    """Whether scans at least begin for the last bit of every coefficient of every component."""
    if not data.startswith(b"\xff\xd8"):
        return False
    at, progressive = 2, False
    wanted: set[tuple[int, int]] | None = None
    while segment := _SEGMENT.search(data, at):
        marker, at = segment[1][0], segment.start(2) + max(2, int.from_bytes(segment[2], "big"))
        body = data[segment.end() : at]
        if 0xC0 <= marker <= 0xCA and marker not in (0xC4, 0xC8):
            progressive = marker in _PROGRESSIVE
            wanted = {(component, n) for component in body[6:18:3] for n in range(64)}
        elif marker == _START_OF_SCAN and wanted and 6 <= len(body) <= 12 and at < len(data):
            first, last, bits = body[-3:] if progressive else (0, 63, 0)
            if not bits & 0x0F:
                wanted -= {(own, n) for own in body[1:-3:2] for n in range(first, last + 1)}
    return wanted == set()
