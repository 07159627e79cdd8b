"""The producer for `ImageData`."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator

import cv2

from prefetchd.data.pipeline.compose import Composer
from prefetchd.data.pipeline.samples import Samples
from prefetchd.data.recipe import Recipe
from prefetchd.data.request import ImageRequest
from prefetchd.data.storage import access
from prefetchd.data.storage.reader import Reader
from prefetchd.data.storage.requester import REQUESTER
from prefetchd.images.cached_reader import CachedReader
from prefetchd.images.decoded_cache import open_decoded_cache
from prefetchd.images.disk_cache import open_disk_cache
from prefetchd.images.image_file import Read
from prefetchd.images.seek.regions import RegionDecoder
from prefetchd.producer import Report, Sink
from prefetchd.system.cache_counts import Counters
from prefetchd.system.disk_caches import DiskCaches
from prefetchd.worker.inputs import Inputs
from prefetchd.worker.seeding import Generators
from prefetchd_client.protocol.encoding import Decoder, encode
from prefetchd_client.protocol.messages import Work

_decode: Decoder[ImageRequest] = Decoder(ImageRequest)


class ImageProducer:
    """Opens built-in data in a template, and makes its batches in the workers."""

    def __init__(self, description: bytes, cache: io.FileIO, report: Report) -> None:
        cv2.setNumThreads(0)  # Its thread pool would not survive the fork.
        self.description, given = description, _decode(description)
        self._inputs, functions = None, []
        if given.code is not None:
            from prefetchd_client.pickling.functions import unpack_functions

            with Inputs() as self._inputs:
                functions = unpack_functions(given.code)
        recipe = Recipe.decode(given.recipe, functions)
        access.adopt(given.variables)
        disk, counters = DiskCaches.from_variables(), Counters(cache)
        self._files = open_disk_cache(disk.files_folder, disk.disk_cache)
        self._reader = Reader(self._files, counters)
        with _opening(self._reader):
            self._samples = Samples(given.origin, recipe, report, given.selection, self._reader)
            self.info = encode((self._samples.info, self._samples.ordering(given.asked)))
        read: Read = RegionDecoder().read
        if decoded := open_decoded_cache(cache):
            read = CachedReader(decoded, read).read
        # Until a worker's first batch, in which a function may make a generator.
        self._untried = Generators({"functions": functions}) if functions else None
        seed = self._untried.seed if self._untried else None
        self._composer = Composer(self._samples, recipe, read, seed)

    def fresh(self) -> bool:
        """Return whether the data, the versions of its files and the user's code are unchanged."""
        with _opening(now := Reader(self._files)):
            fresh = self._samples.catalog.fresh(now) and now.agrees_with(self._reader)
        return fresh and (not self._inputs or self._inputs.unchanged())

    def start_worker(self) -> None:
        REQUESTER.work_here()

    def produce(self, work: Work, sink: Sink) -> None:
        with self._reader.visit():
            self._composer.compose(work, sink)
            generators, self._untried = self._untried, None
            if generators and generators.look_again():  # The batch drew on one that had no seed.
                self._composer.compose(work, sink)


@contextlib.contextmanager
def _opening(reader: Reader) -> Iterator[None]:
    """Read inside this, and the template is left with no thread and no child, ready to fork."""
    try:
        with reader.visit(rest=True):
            yield
    finally:
        REQUESTER.rest()
