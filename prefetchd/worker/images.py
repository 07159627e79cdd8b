"""The producer for `ImageData`."""

from __future__ import annotations

import io
import os

import cv2
import numpy as np

from prefetchd.data.images.cache import Cache
from prefetchd.data.images.image_file import Read
from prefetchd.data.pipeline.compose import Composer
from prefetchd.data.pipeline.samples import Samples
from prefetchd.data.recipe import ImageRequest, Recipe
from prefetchd.data.seek.regions import RegionDecoder
from prefetchd.producer import Report, Sink
from prefetchd.worker.inputs import Inputs
from prefetchd.worker.seeding import seed_all
from prefetchd_client.wire.messages import Decoder, Work, encode

_decode: Decoder[ImageRequest] = Decoder(ImageRequest)


class ImageProducer:
    """Opens built-in data in a template, and makes its batches in the workers."""

    def __init__(self, description: bytes, cache: io.FileIO, report: Report) -> None:
        cv2.setNumThreads(0)  # Its thread pool would not survive the fork.
        given = _decode(description)
        self._inputs, functions = None, []
        if given.code is not None:
            from prefetchd_client.wire.functions import unpack_functions

            with Inputs() as self._inputs:
                functions = unpack_functions(given.code)
        recipe = Recipe.decode(given.recipe, functions)
        chosen = (
            None if given.chosen is None else np.frombuffer(given.chosen, "<i4").astype(np.intp)
        )
        self._samples = Samples(given.origin, recipe, report, chosen)
        read: Read = RegionDecoder(crops=any(op.crops for op in recipe.ops)).read
        if os.fstat(cache.fileno()).st_size:
            read = Cache(cache, read).read
        self._composer = Composer(self._samples, recipe, read, seed_all if functions else None)
        self.info = encode((self._samples.info, self._samples.ordering(given.asked)))

    def fresh(self) -> bool:
        return self._samples.catalog.fresh() and (not self._inputs or self._inputs.unchanged())

    def start_worker(self, number: int, count: int) -> None:
        pass

    def produce(self, work: Work, sink: Sink) -> None:
        self._composer.compose(work, sink)
