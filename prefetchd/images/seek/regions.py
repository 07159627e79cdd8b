"""Gives the render step just the pixels that it asks for, by the cheapest way to them."""

from __future__ import annotations

from prefetchd.data.kernels.start import is_off, kernels
from prefetchd.images.image_file import Decode, ImageFile, Pixels
from prefetchd.images.seek.seeker import Seeker
from prefetchd.images.seek.store import Store, seek_folder

SWITCH = "PREFETCHD_SEEK_POINTS"


class RegionDecoder:
    """Decodes a part of an image, from its seek points where that is quicker.

    A template makes one before it forks. `crops` says whether parts will be asked for.
    """

    def __init__(self, crops: bool) -> None:
        wanted = crops and not is_off(SWITCH)
        self._seeker = Seeker(kernels, Store(seek_folder())) if wanted else None

    def read(
        self, image: ImageFile, reduction: int, bgr: bool, rows: slice, columns: slice
    ) -> Decode:
        """A large file is spliced only when its turn comes, so that a batch holds one at a time."""
        seeker, region = self._seeker, (image, reduction, bgr, rows, columns)
        early = seeker.read(*region) if seeker and image.is_in_memory else None

        def decode() -> Pixels:
            spliced = seeker.read(*region) if seeker and not image.is_in_memory else early
            part = spliced() if spliced else None
            return image.decode(reduction, bgr)[rows, columns] if part is None else part

        return decode
