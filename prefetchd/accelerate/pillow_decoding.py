"""Pillow's decoding: from the node's cache, or put off until it is known which part is wanted.

A deferred image is a real `Image` with a `Deferred` where its pixels would be. Copying it, cropping
it and converting it to its own mode keep it so. All else reads `Image.im`, which decodes it.
"""

from __future__ import annotations

import io
import tarfile
from collections.abc import Iterator
from typing import Any

import PIL
from numpy.typing import NDArray
from PIL import Image, ImageFile

from prefetchd.accelerate import pillow_memory as memory
from prefetchd.accelerate.arguments import are_numbers
from prefetchd.accelerate.calls import PASS, FastCall, Left, Switchboard
from prefetchd.accelerate.decodes import TOO_SMALL, DecodeRequest, Decodes, Jpeg
from prefetchd.accelerate.pillow import FEWEST_PIXELS
from prefetchd.accelerate.pillow_checks import first_rows, image_contents
from prefetchd.accelerate.pillow_memory import Core, core
from prefetchd.images.seek.scan import Scan
from prefetchd.images.seek.seeker import LEAST_SPARED

Box = tuple[int, int, int, int]

_NAME = "Pillow decoding"
_LARGEST_KEPT = 2**24  # Pixels. Keeping an image takes a copy of it for a while.
_NO_DECODER = "prefetchd"
_TURBO = getattr(core, "libjpeg_turbo_version", None)
_BUILD = PIL.__version__, getattr(core, "jpeglib_version", None), _TURBO


def calls(board: Switchboard, decodes: Decodes) -> Iterator[FastCall]:
    loader = _Loader(board, decodes)
    plain = vars(Image.Image)["im"]

    def pixels(image: Any) -> Core:
        if isinstance(deferred := image._im, Deferred):
            whole = deferred.whole()
            if image._im is deferred:  # Another thread may have decoded it, and drawn on it.
                image._im = whole
        return plain.fget(image)

    Image.Image.im = plain.getter(pixels)  # type: ignore[method-assign]
    board.undo.callback(setattr, Image.Image, "im", plain)
    Image.register_decoder(_NO_DECODER, _NoDecoder)
    board.undo.callback(Image.DECODERS.pop, _NO_DECODER)
    yield FastCall(_NAME, ImageFile.ImageFile, "load", loader.load)
    yield FastCall(_NAME, Image.Image, "convert", _convert, before=loader.defer)
    yield FastCall(_NAME, Image.Image, "copy", _copy, before=loader.defer)
    yield FastCall(_NAME, Image.Image, "crop", _crop, image_contents, before=loader.defer_to_crop)


class Deferred:
    """Stands for pixels that are certain to decode. It never changes, so images may share it."""

    readonly = 0

    def __init__(self, mode: str, size: tuple[int, int]) -> None:
        self.mode, self.size = mode, size

    def whole(self) -> Core:
        """Return all the pixels, for the caller to keep and change."""
        raise NotImplementedError

    def part(self, box: Box) -> Core:
        """Return the pixels of a box that lies inside the image."""
        raise NotImplementedError


class _Decoded(Deferred):
    """Pixels that lie in an array, which is usually the node's cache."""

    def __init__(self, mode: str, pixels: NDArray[Any], decodes: Decodes) -> None:
        super().__init__(mode, (pixels.shape[1], pixels.shape[0]))
        self._pixels, self._decodes = pixels, decodes

    def whole(self) -> Core:
        return memory.from_array(self.mode, self._decodes.private(self._pixels))

    def part(self, box: Box) -> Core:
        left, top, right, bottom = box
        rows = self._decodes.private(self._pixels[top:bottom])
        return memory.from_array(self.mode, rows[:, left:right])


class _Encoded(Deferred):
    """A JPEG that has seek points."""

    def __init__(self, jpeg: Jpeg) -> None:
        super().__init__("RGB", (jpeg.scan.width, jpeg.scan.height))
        self._jpeg = jpeg
        self._spent = 0  # Pixels decoded so far.
        self._kept: Core | None = None

    def whole(self) -> Core:
        return self.part((0, 0, *self.size))

    def part(self, box: Box) -> Core:
        """Once its parts have cost as much as the whole, as many views do, the whole is kept."""
        if self._kept is None and self._spent >= self.size[0] * self.size[1]:
            self._kept = self._decode((0, 0, *self.size))
        if self._kept is not None:
            return self._kept.crop(box)
        self._spent += (box[2] - box[0]) * (box[3] - box[1])
        return self._decode(box)

    def _decode(self, box: Box) -> Core:
        part, pixels = memory.new_rgb(box[2] - box[0], box[3] - box[1])
        if self._jpeg.decode(box, pixels) is not None:
            return part
        whole, decoder = core.new("RGB", self.size), core.jpeg_decoder("RGB", "RGB", "")
        decoder.setimage(whole, (0, 0, *self.size))
        if decoder.decode(self._jpeg.scan.data)[1] < 0:
            raise MemoryError  # Nothing else makes a flawless JPEG fail.
        return whole.crop(box)


class _NoDecoder(ImageFile.PyDecoder):
    """Lets `ImageFile.load` do all that it does to an image and its file, but for the decoding."""

    _pulls_fd = True

    def setimage(self, *_: Any) -> None:
        pass

    def decode(self, _: Any) -> tuple[int, int]:
        return -1, 0


class _Loader:
    """Loads JPEGs and PNGs from the cache, and defers JPEGs."""

    def __init__(self, board: Switchboard, decodes: Decodes) -> None:
        self._decodes = decodes
        self._fewest_pixels = FEWEST_PIXELS if decodes.has_cache else LEAST_SPARED
        self._patched_load: Any = ImageFile.ImageFile.load
        self._load_lazily = board.connect(FastCall(_NAME, None, "", self._load), self._library_load)

    def defer(self, image: Any, *_: Any, **__: Any) -> None:
        """Do what `image.load()` does, errors included, but perhaps without decoding yet."""
        unloaded = memory.file_format(image) == "JPEG" and image._im is None
        if unloaded and getattr(image.load, "__func__", None) is self._patched_load:
            self._load_lazily(image)

    def defer_to_crop(self, image: Any, box: Any = None, *_: Any, **__: Any) -> None:
        if _is_box(box):  # Pillow refuses a wrong box before it loads.
            self.defer(image)

    def load(self, image: Any) -> Any:
        if image._im is not None or not image.tile:
            return PASS
        return self._load(image) or Image.Image.load(image)

    def _library_load(self, image: Any) -> Any:
        return self._patched_load.__wrapped__(image)

    def _load(self, image: Any) -> Left | None:
        mode, size = image.mode, image.size
        if size[0] * size[1] < self._fewest_pixels:
            return TOO_SMALL
        if not memory.file_format(image) or mode not in memory.ARRAY_MODES:
            return Left(f"{image.format} in mode {mode}")
        if len(image.tile) != 1:
            return PASS
        if (source := _source(image.fp)) is None:
            return Left("from neither a local file nor bytes")
        file = self._decodes.read(image.fp, getattr(source, "name", None))
        if not file or getattr(image, "is_animated", False):
            return PASS
        tile, config = tuple(image.tile[0]), image.decoderconfig

        def order(scan: Scan) -> str | None:
            as_stored = tile[3] == ("RGB", "") and not config  # `draft` changes these.
            return "RGB" if _TURBO and as_stored and size == (scan.width, scan.height) else None

        settings = _BUILD, ImageFile.LOAD_TRUNCATED_IMAGES, mode, tile, config
        may_keep = size[0] * size[1] <= _LARGEST_KEPT

        def as_array(_: Any) -> NDArray[Any] | None:
            if memory.ends_unwritten(image.im):
                return None
            return memory.to_array(image.im if may_keep else first_rows(image.im))

        def size_kept(_: Any) -> int:
            return memory.array_size(image.im)

        request = DecodeRequest(_NAME, file, settings, as_array, size_kept, order, may_keep)
        found = self._decodes.find(request)
        if isinstance(found, Left):
            return found
        pixels = (
            _Encoded(found) if isinstance(found, Jpeg) else _Decoded(mode, found, self._decodes)
        )
        try:
            self._load_as(image, pixels)
        except OSError:  # A PNG that is cut just after its pixels can be decoded, but not skipped.
            return PASS
        return None

    def _load_as(self, image: Any, pixels: Deferred) -> None:
        """Leave the image and its file as Pillow's `load` does, with these pixels."""
        tile, file, config = image.tile, image.fp, image.decoderconfig
        is_jpeg = image.format == "JPEG"
        # A PNG's own `load` may give the pixels a palette, so they have to be there.
        image._im = core.new(image.mode, (1, 1)) if is_jpeg else pixels.whole()
        image.tile = [tile[0]._replace(codec_name=_NO_DECODER)]
        try:
            self._library_load(image)
        except BaseException:
            image._im, image.tile, image.decoderconfig = None, tile, config
            raise
        if is_jpeg:
            image._im = pixels
            if not file.closed:
                file.seek(0, io.SEEK_END)


def _convert(
    image: Any,
    mode: Any = None,
    matrix: Any = None,
    dither: Any = None,
    palette: Any = None,
    colors: Any = None,
) -> Any:
    return _copy(image) if matrix is None and mode in (None, image.mode) else PASS


def _copy(image: Any) -> Any:
    return image._new(deferred) if isinstance(deferred := image._im, Deferred) else PASS


def _crop(image: Any, box: Any = None) -> Any:
    if not (isinstance(deferred := image._im, Deferred) and _is_box(box)):
        return PASS
    left, top, right, bottom = (int(round(edge)) for edge in box)  # noqa: RUF046
    inside = 0 <= left < right <= image.width and 0 <= top < bottom <= image.height
    limit = Image.MAX_IMAGE_PIXELS
    if not inside or (limit is not None and (right - left) * (bottom - top) > limit):
        return PASS
    return image._new(deferred.part((left, top, right, bottom)))


def _is_box(box: Any) -> bool:
    return are_numbers((int, float), box, 4, 0, 2**30) and box[0] < box[2] and box[1] < box[3]


def _source(file: Any) -> io.BytesIO | io.FileIO | None:
    """Return what a file reads from, if that is cheap and harmless to read twice."""
    source = vars(file.raw)["fileobj"] if type(file) is tarfile.ExFileObject else file
    if type(source) in (io.BufferedReader, io.BufferedRandom):
        source = source.raw
    return source if type(source) in (io.BytesIO, io.FileIO) else None
