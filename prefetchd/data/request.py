"""What a rank sends to have an `ImageData` opened, with which of its images are served."""

from __future__ import annotations

import zlib

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.origin import Origin
from prefetchd.data.recipe import Keep
from prefetchd_client.protocol.encoding import Record
from prefetchd_client.protocol.ordering import Asked


class Selection(Record, frozen=True):
    """Which of a catalog's images a loader serves, in three stages.

    `picked` and `with_objects` belong to the `ImageData` and number its images, so `Batch.indices`
    count in what they leave. `subset` then picks among those, and leaves their numbers alone.
    """

    with_objects: Keep | None = None  # Takes only the images that have an object which this keeps.
    subset: bytes | None = None  # A Subset's indices, as int32.
    picked: bytes | None = None  # The steps from each position to the next, compressed.

    @classmethod
    def of(cls, positions: NDArray[np.intp]) -> Selection:
        """Select the images at these positions in the catalog, in this order."""
        return cls(picked=zlib.compress(np.diff(positions, prepend=0).astype("<i4").tobytes(), 1))

    def positions(self) -> NDArray[np.intp] | None:
        if self.picked is None:
            return None
        return np.frombuffer(zlib.decompress(self.picked), "<i4").cumsum(dtype=np.intp)


class ImageRequest(Record, frozen=True):
    """All that a rank sends for a template to open an `ImageData`."""

    origin: Origin
    recipe: bytes
    asked: Asked
    code: bytes | None  # The recipe's functions, if it has any.
    selection: Selection
    variables: dict[str, str] = {}  # noqa: RUF012 - The rank's settings for the data's storage.
