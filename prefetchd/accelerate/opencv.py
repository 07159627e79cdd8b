"""OpenCV's `imread` and `imdecode`, from the node's cache or from seek points."""

from __future__ import annotations

import functools
import os
import re
import stat
import zlib
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import xxhash
from numpy.typing import NDArray

from prefetchd.accelerate.calls import PASS, FastCall, Left
from prefetchd.accelerate.decodes import (
    JPEG_START,
    TOO_SMALL,
    DecodeRequest,
    Decodes,
    FileBytes,
    bytes_in,
    is_compressed,
)
from prefetchd.images.seek.scan import Scan

_ORDERS = {cv2.IMREAD_COLOR: "BGR", getattr(cv2, "IMREAD_COLOR_RGB", None): "RGB"}
# In either byte order: EXIF's orientation tag, a type and count that OpenCV ignores, and a turn.
_TURNED = re.compile(rb"\x01\x12.{6}\x00[\x02-\x08]|\x12\x01.{6}[\x02-\x08]\x00", re.DOTALL)
_MOST_PIXELS = 2**30  # OpenCV refuses more, unless the variables below change its limits.
_LIMITS = [f"OPENCV_IO_MAX_IMAGE_{measure}" for measure in ("PIXELS", "WIDTH", "HEIGHT")]


def calls(decodes: Decodes) -> Iterator[FastCall]:
    def contents(result: NDArray[Any], _: Any) -> object:
        return result.dtype, result.shape, result.strides, xxhash.xxh3_64_digest(result.data)

    decoder = _Decoder(decodes)
    yield FastCall("OpenCV imread", cv2, "imread", decoder.imread, contents)
    yield FastCall("OpenCV imdecode", cv2, "imdecode", decoder.imdecode, contents)


class _Decoder:
    """Answers the usual forms of the two calls. Other forms, and wrong ones, are left to OpenCV."""

    def __init__(self, decodes: Decodes) -> None:
        self._decodes = decodes
        self._limits = [os.environ.get(name) for name in _LIMITS]

    @functools.cached_property
    def _build(self) -> tuple[int, bool]:
        """Return a digest of how OpenCV was built, and whether that was with libjpeg-turbo."""
        text = cv2.getBuildInformation()
        return zlib.crc32(text.encode()), "libjpeg-turbo" in text

    def imread(
        self, filename: Any = None, flags: Any = cv2.IMREAD_COLOR, *more: Any, **keywords: Any
    ) -> Any:
        if more or keywords or type(flags) is not int or not _is_path(filename):
            return PASS
        try:
            found = os.stat(filename)
            if not stat.S_ISREG(found.st_mode):  # A pipe cannot be read twice.
                return PASS
            if self._decodes.is_too_small(found.st_size):
                return TOO_SMALL
            with open(filename, "rb", buffering=0) as opened:
                file = self._decodes.read(opened, filename)
        except (OSError, ValueError):
            return PASS
        return self._decode("OpenCV imread", file, flags) if file else PASS

    def imdecode(self, buf: Any = None, flags: Any = None, *more: Any, **keywords: Any) -> Any:
        if more or keywords or type(flags) is not int or type(buf) is not np.ndarray:
            return PASS
        if self._decodes.is_too_small(buf.size):
            return TOO_SMALL
        if (
            buf.dtype != np.uint8
            or buf.size not in buf.shape[:2]
            or buf.ndim > 2
            or not buf.flags.c_contiguous
        ):
            return PASS
        if not is_compressed(buf.reshape(-1)[:12].tobytes()):
            return PASS
        return self._decode("OpenCV imdecode", FileBytes(buf.tobytes()), flags)

    def _decode(self, name: str, file: FileBytes, flags: int) -> NDArray[Any] | Left:
        if _is_cut_jpeg(file.data):
            return PASS

        def as_array(result: Any) -> Any:
            return result if result is not None and result.ndim <= 3 else None

        def order(scan: Scan) -> str | None:
            if not self._build[1] or any(self._limits) or scan.width * scan.height > _MOST_PIXELS:
                return None
            if flags == cv2.IMREAD_UNCHANGED:
                return "BGR" if scan.components == 3 else None
            if flags & cv2.IMREAD_IGNORE_ORIENTATION or not _may_be_turned(scan.data):
                return _ORDERS.get(flags & ~cv2.IMREAD_IGNORE_ORIENTATION)
            return None

        settings = name, self._build, self._limits, flags
        return self._decodes.decode(DecodeRequest(name, file, settings, as_array, bytes_in, order))


def _may_be_turned(data: bytes) -> bool:
    """Say whether any APP1 segment of a well-formed JPEG might give OpenCV an orientation."""
    at = 2
    while data[at + 1] != 0xDA:
        end = at + 2 + int.from_bytes(data[at + 2 : at + 4], "big")
        if data[at + 1] == 0xE1 and _TURNED.search(data, at, end):
            return True
        at = end
    return False


def _is_path(name: Any) -> bool:
    """Say whether OpenCV takes this as a file's name. Before 4.10, it refuses a `Path`."""
    if not isinstance(name, os.PathLike):
        return isinstance(name, str)
    return tuple(map(int, cv2.__version__.split(".")[:2])) >= (4, 10)


def _is_cut_jpeg(data: bytes) -> bool:
    """Say whether this is a JPEG without its end.

    OpenCV warns of one each time, and older versions fill its missing rows with stray memory.
    """
    return data.startswith(JPEG_START) and b"\xff\xd9" not in data[-4096:]
