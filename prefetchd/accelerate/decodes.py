"""The faster ways to decode, for all libraries: the node's cache, and a JPEG's seek points."""

from __future__ import annotations

import io
import os
import time
from collections import Counter
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from prefetchd.accelerate.calls import MOST_PIXELS_COMPARED, Left, Switchboard, is_due
from prefetchd.accelerate.summary import BUCKETS
from prefetchd.images.decoded_cache import open_decoded_cache
from prefetchd.images.seek.scan import Points, Scan, read_scan
from prefetchd.images.seek.seeker import SWITCH, Seeker, is_worth_decoding
from prefetchd.images.seek.store import Store, seek_folder
from prefetchd.kernels.build import PLAIN
from prefetchd.kernels.library import instruction_set, is_off

JPEG_START, PNG_START = b"\xff\xd8", b"\x89PNG"

TOO_SMALL = Left("a small image")

_SMALLEST_FILE = 6 * 2**10  # With no cache, a smaller one is not worth a look.
_LARGEST_FILE = 2**27  # A larger one is left to its library, which need not hold it whole.
_START_BYTES = 4096


class FileBytes(NamedTuple):
    """A file's bytes, and what tells whether the library then decoded the same bytes."""

    data: bytes
    path: Any = None
    stamp: object = None

    def is_unchanged(self) -> bool:
        return _stamp(self.path) == self.stamp


def is_compressed(start: bytes) -> bool:
    """Say whether a file that starts so is a JPEG, a PNG or a WebP, which a cache is good for."""
    return start.startswith((JPEG_START, PNG_START)) or start[8:12] == b"WEBP"


def bytes_in(result: Any) -> int:
    """Return the size of a decoder's array or tensor. OpenCV gives None for a damaged file."""
    return 0 if result is None else int(result.nbytes)


def _stamp(path: Any) -> object:
    try:
        found = None if path is None else os.stat(path)
    except OSError:
        return object()  # It equals no other.
    return found and (found.st_ino, found.st_size, found.st_ctime_ns)


class DecodeRequest(NamedTuple):
    """One call of a library's decoder."""

    name: str  # The call's.
    file: FileBytes
    settings: object  # All but the bytes that decides the result, the library's build included.
    as_array: Callable[[Any], NDArray[Any] | None]
    """It turns the library's result into the array to keep, or into None to keep nothing."""
    size_kept: Callable[[Any], int]
    """From the library's result, it gives that array's bytes without making it."""
    order: Callable[[Scan], str | None]
    """It gives "RGB" or "BGR" if this JPEG's result is libjpeg-turbo's pixels in that order."""
    may_keep: bool = True
    """False for an image too large to copy, of which `as_array` gives only the first rows."""


class Jpeg(NamedTuple):
    """A flawless JPEG, of which the kernels can decode any part."""

    scan: Scan
    points: Points
    bgr: bool
    board: Switchboard

    def decode(
        self, box: tuple[int, int, int, int] | None = None, out: NDArray[np.uint8] | None = None
    ) -> NDArray[np.uint8] | None:
        """Return the pixels of the box, or all, in `out` if given. None leaves them to others."""
        left, top, right, bottom = box or (0, 0, self.scan.width, self.scan.height)
        start = time.thread_time_ns()
        pixels = self.scan.decode(
            self.points, self.bgr, range(top, bottom), range(left, right), out
        )
        self.board.counts["images|nanoseconds"] += time.thread_time_ns() - start
        return pixels

    def begins_with(self, pixels: NDArray[Any]) -> bool:
        """Say whether the kernels agree with a library's first rows, which are usually all."""
        top = pixels[: max(1, MOST_PIXELS_COMPARED // self.scan.width)]
        ours = self.decode((0, 0, self.scan.width, min(len(top), self.scan.height)))
        return ours is None or np.array_equal(ours, top)


class Decodes:
    """Finds, makes and keeps decoded images, and counts what a cache would save."""

    def __init__(self, board: Switchboard, cache: io.FileIO) -> None:
        self._board = board
        self._cache = open_decoded_cache(cache)
        self._seeker = (
            None if is_off(SWITCH) or instruction_set() == PLAIN else Seeker(Store(seek_folder()))
        )
        self._jpegs_seen: Counter[tuple[object, ...]] = Counter()
        self._distrusted: set[str] = set()
        self._rarest = [-1] * BUCKETS

    @property
    def has_cache(self) -> bool:
        return self._cache is not None

    def is_too_small(self, file_size: int) -> bool:
        """Say whether looking at a file of this size would only slow its decoding."""
        return file_size < _SMALLEST_FILE and not self._cache

    def read(self, file: IO[bytes], path: Any) -> FileBytes | None:
        """Read a file, whose `path` is None if it lies in memory. None leaves it to its library.

        With no cache, only a JPEG is read whole. The start of any other is enough to count it by.
        """
        try:
            stamp = _stamp(path)
            file.seek(0)
            data = file.read(_START_BYTES)
            if not is_compressed(data) or file.seek(0, io.SEEK_END) > _LARGEST_FILE:
                return None
            if self._cache or data.startswith(JPEG_START):
                file.seek(0)
                data = file.read()
            return FileBytes(data, path, stamp)
        except Exception:  # The library will meet the same error, and raise it in its own way.
            return None

    def decode(self, request: DecodeRequest) -> NDArray[Any] | Left:
        """Return the library's pixels in an array of the caller's own, or leave the call."""
        found = self.find(request)
        if isinstance(found, Jpeg):
            return Left() if (pixels := found.decode()) is None else pixels
        return found if isinstance(found, Left) else self.private(found)

    def private(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Return whole rows of what `find` returned, copied out if they are the cache's."""
        return self._cache.copy(rows) if self._cache and not rows.flags.writeable else rows

    def find(self, request: DecodeRequest) -> NDArray[Any] | Jpeg | Left:
        """Return the library's pixels, read-only if they are the cache's, or else their JPEG.

        A `Left` keeps what the library then decodes. Some JPEGs of each kind are left too, so that
        the kernels are compared with this library before they are trusted.
        """
        key = xxhash.xxh3_128_digest(request.file.data) + ascii(request.settings).encode()
        self._note_distinct(xxhash.xxh3_64_intdigest(key))
        if self._cache and (cached := self._cache.get(key)) is not None:
            self._board.counts["images|cached"] += 1
            return cached
        self._board.counts["images|decoded"] += 1
        jpeg = self._open(request)
        if not jpeg:
            is_missed = self._seeker and request.file.data.startswith(JPEG_START)
            return self._leave(request, key, "a small or unusual JPEG" if is_missed else "")
        scan, seen = jpeg.scan, self._jpegs_seen
        kind = request.name, scan.components, scan.mcu_width, scan.mcu_height
        seen[kind] += 1
        if is_due(seen[kind]):
            return self._leave(request, key, "", jpeg, was_used=seen[kind] > 1)
        size = 3 * scan.width * scan.height
        self._board.counts["images|from seek points"] += 1
        if not request.may_keep:
            return jpeg
        self._board.counts["images|bytes"] += size
        if not (self._cache and self._cache.admits(size)) or (pixels := jpeg.decode()) is None:
            return jpeg
        self._keep(key, pixels)
        return pixels

    def _open(self, request: DecodeRequest) -> Jpeg | None:
        if not self._seeker or request.name in self._distrusted:
            return None
        scan = read_scan(request.file.data)
        if not (scan and is_worth_decoding(scan) and (order := request.order(scan))):
            return None
        points = self._seeker.points(scan)
        return points and Jpeg(scan, points, order == "BGR", self._board)

    def _leave(
        self,
        request: DecodeRequest,
        key: bytes,
        reason: str,
        jpeg: Jpeg | None = None,
        was_used: bool = False,
    ) -> Left:
        def keep(result: Any, nanoseconds: int) -> None:
            if request.may_keep:
                self._board.counts["images|bytes"] += request.size_kept(result)
                self._board.counts["images|nanoseconds"] += nanoseconds
            if not (jpeg or self._cache):
                return
            if (pixels := request.as_array(result)) is None or not request.file.is_unchanged():
                return
            if request.may_keep:
                self._keep(key, pixels)
            if jpeg and not jpeg.begins_with(pixels):
                self._distrusted.add(request.name)
                self._board.note_difference(f"{request.name} from seek points", was_used)

        return Left(reason, keep)

    def _keep(self, key: bytes, pixels: NDArray[Any]) -> None:
        if self._cache and self._cache.admits(pixels.nbytes):
            self._cache.put(key, pixels)
            self._board.counts["images|kept"] += 1

    def _note_distinct(self, number: int) -> None:
        """Feed the HyperLogLog sketch from which the summary estimates the number of images."""
        rest, bucket = divmod(number, BUCKETS)
        zeros = (rest & -rest).bit_length()
        if zeros > self._rarest[bucket]:
            self._rarest[bucket] = zeros
            self._board.counts[f"distinct|{bucket}|{zeros}"] = 1
