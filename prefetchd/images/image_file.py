"""Image files: their size and orientation first, their pixels only when asked for.

Ordinary JPEGs go to OpenCV, which can decode them at a reduced scale. All else goes to Pillow.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import io
import struct
import warnings
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError, features

from prefetchd.images import HEAD_BYTES, jpeg
from prefetchd.images.to_rgb import eight_bits, on_visible_ground, three_channels
from prefetchd_client.errors import PrefetchError

Pixels = NDArray[np.uint8]
Decode = Callable[[], Pixels]
Read = Callable[["ImageFile", int, bool, slice, slice], Decode]
"""Any way to `image.decode(reduction, bgr)[rows, columns]`, given those five.

It may do some of the work at once, but makes no pixels until its result is called.
"""

Turn = tuple[float, float, float, float, float, float]
"""The matrix that takes (x, y) to (a x + b y + c, d x + e y + f)."""

MAX_PIXELS = 2**27
UNMEASURED = (-1, -1)
"""The annotated size of an image whose header could not be read for the index."""
_UNTURNED = 1.0, 0.0, 0.0, 0.0, 1.0, 0.0
_FORMATS: tuple[str, ...] = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
if "avif" in features.modules and features.check_module("avif"):  # From Pillow 11.3.
    _FORMATS += ("AVIF",)
# The GRAYSCALE flags only set the scale; the COLOR ones add BGR, which cannot be mixed with RGB.
_REDUCTIONS = {
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    1: 0,
}
# Older OpenCVs decode only to BGR. Swapping afterwards gives the same bytes, about 4% slower.
_RGB_IF_POSSIBLE: int = getattr(cv2, "IMREAD_COLOR_RGB", cv2.IMREAD_COLOR)


class BadImage(PrefetchError):
    """The file is not an image that can be used."""


class Member(NamedTuple):
    """Where in an archive a file's bytes lie."""

    archive: str
    offset: int
    size: int


class ByteSource(Protocol):
    """Where an image's bytes come from, such as a bucket."""

    def read(self, name: str, offset: int = 0, size: int | None = None) -> tuple[bytes, object]:
        """Return a range of the file, and a value that changes when the file does."""

    def open(self, name: str) -> IO[bytes]: ...


class ImageFile:
    """One image in any storage, with its header read and its pixels not yet decoded.

    `width` and `height` are as stored. `turn` maps that to the annotated frame, of `size`.

    With a `member`, `path` is only its name. `lacks_end` is known once it has been decoded.
    `value_range` is black and white in a 16-bit image.
    """

    def __init__(
        self,
        path: str,
        storage: ByteSource,
        annotated: tuple[int, int] | None = None,
        exif: bool = True,
        member: Member | None = None,
        value_range: tuple[int, int] | None = None,
    ) -> None:
        self.path, self.lacks_end, self.value_range = path, False, value_range
        name, offset, length = self._range = member or (path, 0, None)
        self._storage = storage
        first = HEAD_BYTES if length is None else min(length, HEAD_BYTES)
        self._head, self._stat = self._storage.read(name, offset, first)
        if not self._head:
            raise BadImage("the file is empty.")
        header = self._header = jpeg.read_header(self._head)
        self.is_ordinary_jpeg = header is not None
        if header:
            self.width, self.height, tags, _ = header
        else:
            partial = not member and len(self._head) == HEAD_BYTES
            with _opened(self._storage.open(path) if partial else self.data()) as image:
                (self.width, self.height), tags = image.size, image.info.get("exif", b"")
        if self.width * self.height > MAX_PIXELS:
            raise _too_large(f"{self.width} × {self.height}")
        self._orientation = _orientation(tags)
        self.turn, *size = self._frame(annotated, exif)
        self.size = size[0], size[1]

    @property
    def key(self) -> bytes:
        """Names the file's present content, on this node, by whichever path it is reached."""
        (name, offset, _), found = self._range, self._stat
        facts = getattr(found, "inode", None) or name, found, offset, self.value_range
        return ascii(facts).encode()

    def _frame(self, annotated: tuple[int, int] | None, exif: bool) -> tuple[Turn, int, int]:
        """Return the map from stored pixels to those that were annotated, and that frame's size.

        The annotated size tells the upright picture from the stored one. If it cannot, `exif` does.
        """
        w, h = self.width, self.height
        upright = (h, w) if self._orientation > 4 else (w, h)
        if annotated in (None, upright) and (exif or annotated not in (None, (w, h))):
            if self._orientation == 1:
                return _UNTURNED, w, h
            turns = {
                2: (-1, 0, w, 0, 1, 0),
                3: (-1, 0, w, 0, -1, h),
                4: (1, 0, 0, 0, -1, h),
                5: (0, 1, 0, 1, 0, 0),
                6: (0, -1, h, 1, 0, 0),
                7: (0, -1, h, -1, 0, w),
                8: (0, 1, 0, -1, 0, w),
            }
            return turns[self._orientation], *upright
        if annotated in (None, (w, h)):
            return _UNTURNED, w, h
        if annotated == UNMEASURED:
            raise BadImage("it could not be read for the index. Touch it, and start again.")
        assert annotated is not None
        raise BadImage(
            f"the image is {upright[0]} × {upright[1]}, but its annotations are for "
            f"{annotated[0]} × {annotated[1]}, so its boxes would be misplaced. Restore the "
            "image's size, or scale the annotations."
        )

    def reduced_size(self, reduction: int) -> tuple[int, int]:
        """Return the (w, h) of what `decode` gives at that reduction."""
        return -(-self.width // reduction), -(-self.height // reduction)

    @property
    def is_in_memory(self) -> bool:
        return len(self._head) < HEAD_BYTES

    def data(self) -> bytes:
        """Return the encoded image."""
        if self.is_in_memory:
            return self._head
        data, found = self._storage.read(*self._range)
        if found != self._stat and not data.startswith(self._head):
            raise BadImage("it changed while it was read.")
        self._stat = found  # So that no cache keeps these pixels for the version before.
        return data

    def decode(self, reduction: int, bgr: bool, data: bytes | None = None) -> Pixels:
        """Return pixels [h, w, 3] as stored, each side divided by `reduction` and rounded up.

        Only an ordinary JPEG takes a `reduction` other than 1. `data` spares a caller that has
        just read the file a second reading.
        """
        data = data or self.data()
        try:
            return self._decode(data, reduction, bgr)
        except BadImage:
            if not _lacks_only_its_end(data):
                raise
        self.lacks_end = True
        return self._decode(jpeg.ended(data), reduction, bgr)

    def _decode(self, data: bytes, reduction: int, bgr: bool) -> Pixels:
        if self._header and not jpeg.has_end(data, self._header):
            # Older OpenCVs would fill the missing rows with whatever was in memory.
            raise BadImage("it is damaged: image file is truncated.")
        if self.is_ordinary_jpeg and (decoded := decode_jpeg(data, reduction, bgr)) is not None:
            return decoded
        # Pillow also gets the JPEGs that OpenCV refuses, since it says why.
        with _opened(data) as image:
            if image.size != (self.width, self.height):
                raise BadImage("it is damaged, or it changed while it was read.")
            if image.mode == "F" or (image.mode == "I" and image.format != "PPM"):
                raise BadImage(
                    "its pixels are 32-bit numbers, with no known range to scale from. Save it "
                    "with 8 or 16 bits."
                )
            if image.mode.startswith("I"):
                image = eight_bits(image, self.value_range)
            elif image.has_transparency_data:
                image = on_visible_ground(image)
            image.info.pop("transparency", None)  # It changes no colour, and Pillow would warn.
            if reduction > 1:
                image = image.convert("RGB").reduce(reduction)
            return three_channels(image, bgr)


def read_whole(image: ImageFile, reduction: int, bgr: bool, rows: slice, columns: slice) -> Decode:
    """Decode all of the image and keep nothing anywhere, which is the plainest `Read`."""
    return lambda: image.decode(reduction, bgr)[rows, columns]


@contextlib.contextmanager
def _opened(source: IO[bytes] | bytes) -> Iterator[Image.Image]:
    """Pillow has many kinds of error for damaged content. Here they are all BadImage."""
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else source as file:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", Image.DecompressionBombWarning)
                image = Image.open(file, formats=_FORMATS)
            with image:
                yield image
    except UnidentifiedImageError:
        raise BadImage(
            f"it is damaged, or none of {', '.join(_FORMATS)}. A JPEG must be 8-bit."
        ) from None
    except Image.DecompressionBombError:
        raise _too_large("too many") from None
    except (BadImage, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # The storage's fault, which may pass.
        raise BadImage(f"it is damaged: {error}.") from None


def _lacks_only_its_end(data: bytes) -> bool:
    """Given an end marker, any cut JPEG decodes. Only a whole one ignores what precedes it."""
    if not jpeg.has_all_scans(data):
        return False
    digests = set()
    try:
        for padding in (b"", *jpeg.NOISES):
            with _opened(jpeg.ended(data, padding)) as image:
                digests.add(hashlib.sha256(image.tobytes()).digest())
    except BadImage:
        return False
    return len(digests) == 1


def decode_jpeg(data: bytes, reduction: int, bgr: bool) -> Pixels | None:
    """Decode a JPEG with OpenCV, or return None if that refuses it."""
    colour = cv2.IMREAD_COLOR if bgr else _RGB_IF_POSSIBLE
    flags = _REDUCTIONS[reduction] | colour | cv2.IMREAD_IGNORE_ORIENTATION
    try:
        decoded = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        return None
    if decoded is not None and colour == cv2.IMREAD_COLOR and not bgr:
        decoded = cv2.cvtColor(decoded, cv2.COLOR_BGR2RGB)
    return None if decoded is None else np.asarray(decoded, np.uint8)


def _too_large(pixels: str) -> BadImage:
    return BadImage(f"the image has {pixels} pixels, and the limit is {MAX_PIXELS:,}.")


def _orientation(exif: bytes) -> int:
    """EXIF's 1 to 8. Viewers show a picture with a damaged or invalid one as it is stored."""
    if not exif:
        return 1
    tags = Image.Exif()
    try:
        tags.load(exif)
        value = tags.get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, OSError, struct.error):
        return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1
