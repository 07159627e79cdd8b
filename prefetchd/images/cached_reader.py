"""Reads `ImageData`'s pixels through the node's cache of decoded images."""

from __future__ import annotations

import zlib
from functools import partial

import cv2
import PIL

from prefetchd.images.decoded_cache import DecodedCache
from prefetchd.images.image_file import Decode, ImageFile, Pixels, Read

VERSION = 2
"""Part of every key: raise it when `ImageFile.decode` gives other pixels for some file."""


class CachedReader:
    """Keeps whole decoded images in `cache`, and leaves to `read` those that do not fit."""

    def __init__(self, cache: DecodedCache, read: Read) -> None:
        self._cache, self._read = cache, read
        # Another build of a decoder may round differently, so it has entries of its own.
        self._decoders = VERSION, zlib.crc32(cv2.getBuildInformation().encode()), PIL.__version__

    def read(
        self, image: ImageFile, reduction: int, bgr: bool, rows: slice, columns: slice
    ) -> Decode:
        return partial(self._pixels, image, reduction, bgr, rows, columns)

    def _pixels(
        self, image: ImageFile, reduction: int, bgr: bool, rows: slice, columns: slice
    ) -> Pixels:
        """Return a region. Each reduction is kept apart, since one made from another differs."""
        form = ascii((self._decoders, reduction, bgr)).encode()
        whole: Pixels | None = self._cache.get(image.key + form)
        if whole is None:
            width, height = image.reduced_size(reduction)
            if not self._cache.admits(width * height * 3):
                return self._read(image, reduction, bgr, rows, columns)()
            whole = image.decode(reduction, bgr)
            self._cache.put(image.key + form, whole)  # Decoding may have found a newer file.
        return whole[rows, columns]
