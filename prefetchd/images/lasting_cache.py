"""Decoded images in the files of `--cache-dir`, which outlast the daemon."""

from __future__ import annotations

import struct
import zlib
from functools import partial

import cv2
import numpy as np
import PIL

from prefetchd.data.storage.disk_cache import DiskCache
from prefetchd.images.image_file import Decode, ImageFile, Pixels, Read
from prefetchd.system.cache_counts import Counters

VERSION = 1
"""Part of every key: raise it when `ImageFile.decode` gives other pixels for some file."""

_SHAPE = struct.Struct("<II")


class LastingCache:
    """Keeps decoded images in `files`, and leaves to `read` those that do not fit."""

    def __init__(self, files: DiskCache, counters: Counters, read: Read) -> None:
        self._files, self._counters, self._read = files, counters, read
        self._decoders = VERSION, zlib.crc32(cv2.getBuildInformation().encode()), PIL.__version__

    def read(
        self, image: ImageFile, reduction: int, bgr: bool, rows: slice, columns: slice
    ) -> Decode:
        return partial(self._pixels, image, reduction, bgr, rows, columns)

    def _pixels(
        self, image: ImageFile, reduction: int, bgr: bool, rows: slice, columns: slice
    ) -> Pixels:
        """Another build of a decoder may round differently, so it has entries of its own."""
        form = ascii((self._decoders, reduction, bgr)).encode()
        size = -(-image.width // reduction) * -(-image.height // reduction) * 3
        entry = self._files.get(image.key + form)
        self._counters.add("misses" if entry is None else "hits")
        if entry is not None:
            pixels = np.frombuffer(entry, np.uint8, offset=_SHAPE.size)
            pixels = pixels.reshape(*_SHAPE.unpack_from(entry), 3)[rows, columns]
        elif self._files.admits(_SHAPE.size + size):
            whole = np.ascontiguousarray(image.decode(reduction, bgr))
            self._files.put(image.key + form, _SHAPE.pack(*whole.shape[:2]), whole.reshape(-1).data)
            pixels = whole[rows, columns]
        else:
            pixels = self._read(image, reduction, bgr, rows, columns)()
        self._counters.set("images", self._files.count)
        self._counters.set("used", self._files.used)
        return pixels
