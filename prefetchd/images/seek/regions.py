"""Gives the render step just the pixels that it asks for, by the cheapest way to them."""

from __future__ import annotations

import itertools

import cv2
import numpy as np

from prefetchd.images.image_file import Decode, ImageFile, Pixels, decode_jpeg, read_whole
from prefetchd.images.seek.scan import DECODED_REDUCTIONS, Points, Scan, read_scan
from prefetchd.images.seek.seeker import SWITCH, Seeker, is_worth_decoding
from prefetchd.images.seek.store import Store, seek_folder
from prefetchd.kernels.library import is_off


class RegionDecoder:
    """Decodes a part of an image, from its seek points where that is quicker.

    A template makes one before it forks.
    """

    def __init__(self) -> None:
        self._seeker = Seeker(Store(seek_folder()))
        self._seeks = not is_off(SWITCH)
        self._kernels_decode = _kernels_agree_with_opencv()

    def read(
        self, image: ImageFile, reduction: int, bgr: bool, rows: slice, columns: slice
    ) -> Decode:
        """Return what decodes that region of the image.

        A large file is read only when its turn comes, so that a batch holds one at a time.
        """
        width, height = image.reduced_size(reduction)
        down, across = range(height)[rows], range(width)[columns]
        is_rectangle = down and across and down.step == across.step == 1
        if not (self._seeks and image.is_ordinary_jpeg and is_rectangle):
            return read_whole(image, reduction, bgr, rows, columns)
        early = self._find(image.data(), reduction) if image.is_in_memory else None

        def decode() -> Pixels:
            data = image.data()
            found = early if image.is_in_memory else self._find(data, reduction)
            part = found[0].decode(found[1], bgr, down, across, None, reduction) if found else None
            if part is None:
                part = self._spliced(data, reduction, bgr, down, across)
            return image.decode(reduction, bgr, data)[rows, columns] if part is None else part

        return decode

    def _find(self, data: bytes, reduction: int) -> tuple[Scan, Points] | None:
        """Return what the kernels need to decode the image themselves, if they should."""
        scan = read_scan(data) if self._kernels_decode and reduction in DECODED_REDUCTIONS else None
        points = self._seeker.points(scan) if scan and is_worth_decoding(scan) else None
        return (scan, points) if scan and points else None

    def _spliced(
        self, data: bytes, reduction: int, bgr: bool, rows: range, columns: range
    ) -> Pixels | None:
        if not (splice := self._seeker.splice(data, reduction, rows, columns)):
            return None
        jpeg, x, y = splice
        pixels = decode_jpeg(jpeg, reduction, bgr)
        return None if pixels is None else pixels[y : y + len(rows), x : x + len(columns)]


def _kernels_agree_with_opencv() -> bool:
    """Say whether OpenCV has libjpeg-turbo's pixels. Some are built with another libjpeg."""
    noise = np.random.default_rng(0).integers(0, 256, (19, 21, 3), np.uint8)
    for sampling, reduction in itertools.product(
        (0x111111, 0x211111, 0x221111), DECODED_REDUCTIONS
    ):
        options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling]
        scan = read_scan(data := cv2.imencode(".jpg", noise, options)[1].tobytes())
        if scan is None or (theirs := decode_jpeg(data, reduction, True)) is None:
            return False
        rows, columns = map(range, theirs.shape[:2])
        ours = scan.decode(scan.record(1), True, rows, columns, reduction=reduction)
        if ours is None or (ours != theirs).any():
            return False
    return True
