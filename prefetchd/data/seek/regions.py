"""Gives the render step just the pixels that it asks for, by the cheapest way to them."""

from __future__ import annotations

from prefetchd.data.images.image_file import ImageFile, Pixels
from prefetchd.data.seek.start import start_seeker


class RegionDecoder:
    """Decodes a part of an image, from its seek points where that is quicker.

    A template makes one before it forks. `crops` says whether parts will be asked for.
    """

    def __init__(self, crops: bool) -> None:
        self._seeker = start_seeker() if crops else None

    def read(
        self, image: ImageFile, reduction: int, bgr: bool, rows: slice, columns: slice
    ) -> Pixels:
        """Always the same bytes as `image.decode(reduction, bgr)[rows, columns]`."""
        part = self._seeker.read(image, reduction, bgr, rows, columns) if self._seeker else None
        return image.decode(reduction, bgr)[rows, columns] if part is None else part
