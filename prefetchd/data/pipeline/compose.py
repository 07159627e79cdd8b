"""Makes one batch of built-in data: plans every sample, asks for the bytes, then paints."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from prefetchd.data.geometry import pixels_in
from prefetchd.data.pipeline.samples import Samples
from prefetchd.data.pipeline.staging import Stage
from prefetchd.data.recipe import Recipe
from prefetchd.data.render.photo import Paint
from prefetchd.data.render.renderer import Renderer
from prefetchd.data.render.resample import into
from prefetchd.data.scene import Scene
from prefetchd.data.targets.kind import BatchForm
from prefetchd.images.image_file import Decode, ImageFile, Pixels, Read
from prefetchd.producer import Sink
from prefetchd_client.errors import DataError
from prefetchd_client.protocol.images import VIEW_START
from prefetchd_client.protocol.layout import Arrays, Table
from prefetchd_client.protocol.messages import Work


@dataclass(frozen=True)
class Composer:
    """Makes the batches of one dataset under one recipe."""

    samples: Samples
    recipe: Recipe
    read: Read
    seed_globals: Callable[[int], None] | None = None  # For the sake of a user's functions.

    def compose(self, work: Work, sink: Sink) -> None:
        """Compute one batch, and write it into the sink.

        Images of different sizes are padded, right and below, to the largest.

        Indices beyond the seeds are only partners, for the ops that mix within a batch.
        """
        assert isinstance(work.indices, list)
        if not work.indices:
            raise DataError("The batch_sampler gave a batch with no indices.")
        recipe, output = self.recipe, self.recipe.output
        has_views = recipe.views_at is not None
        read = _OneDecode(self.read).read if has_views and recipe.functions else self.read
        stage = Stage(self.samples, recipe, read, work.indices, work.step, sink, work.partners)
        renderer = Renderer(
            output.fill, output.channels == "bgr", cubic=output.resample == "bicubic"
        )
        scenes, paints = [], []  # By slot, and then by view.
        for slot, seed in enumerate(work.seeds):
            if self.seed_globals:
                self.seed_globals(seed)
            scenes.append(stage.scenes(slot, seed))
        for slot, views in enumerate(scenes):  # By now every partner's file has been asked for.
            sink.note(slot)
            paints.append(list(map(renderer.plan, views)))
        for photo in stage.photos:
            photo.prepare()
        sink.note(None)
        packed = [self._pack(view, stage) for view in zip(*scenes, strict=True)]

        described, sizes = [], []
        for small, shape in packed:
            described += [*Table.of(small, None).arrays, ("images", "|u1", shape)]
            sizes += [*(array.nbytes for array in small.values()), math.prod(shape)]
        table = Table(described, ([entry.id for entry in stage.entries[: len(scenes)]], has_views))
        buffers, canvases = iter(sink.reserve(table.header(), sizes)), []
        for small, shape in packed:
            for array in small.values():
                next(buffers).view(array.dtype).reshape(array.shape)[...] = array
            canvases.append(next(buffers).reshape(shape))
        for slot, strokes in enumerate(paints):  # An image's views follow its one decoding.
            sink.note(slot)
            for paint, canvas in zip(strokes, canvases, strict=True):
                _paint(paint, canvas[slot])

    def _pack(self, scenes: Sequence[Scene], stage: Stage) -> tuple[Arrays, tuple[int, ...]]:
        """Return all of one view's arrays but its images, and the shape of those."""
        output, found = self.recipe.output, stage.targets(scenes)
        stage.sink.note(None)
        sides = max(scene.height for scene in scenes), max(scene.width for scene in scenes)
        height, width = (-(-side // output.multiple) * output.multiple for side in sides)
        classes, smoothing = len(self.samples.info.classes), output.label_smoothing
        form = BatchForm(height, width, classes, self.recipe.images > 1 or smoothing > 0)
        small = _placement(scenes, stage) | self.samples.kinds.pack(found, form)
        if smoothing:
            small["labels"] = small["labels"] * (1 - smoothing) + smoothing / max(1, classes)
        return small, (len(scenes), height, width, 1 if output.channels == "gray" else 3)


class _OneDecode:
    """Keeps the latest image whole, since each view that calls a function is rendered apart."""

    def __init__(self, read: Read) -> None:
        self._read = read
        self._image: ImageFile | None = None
        self._decoded: dict[tuple[int, bool], Pixels] = {}

    def read(
        self, image: ImageFile, reduction: int, bgr: bool, rows: slice, columns: slice
    ) -> Decode:
        def decode() -> Pixels:
            if image is not self._image:
                self._image, self._decoded = image, {}
            if (reduction, bgr) not in self._decoded:
                whole = self._read(image, reduction, bgr, slice(None), slice(None))
                self._decoded[reduction, bgr] = whole()
            return self._decoded[reduction, bgr][rows, columns]

        return decode


def _paint(paint: Paint, canvas: Pixels) -> None:
    if canvas.shape[2] == 3:
        paint(canvas)
    else:
        paint(rgb := np.empty((*canvas.shape[:2], 3), np.uint8))
        into(grey := canvas[..., 0], cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY, dst=grey))


def _placement(scenes: Sequence[Scene], stage: Stage) -> Arrays:
    originals = stage.originals[: len(scenes)]
    unpadded = np.array([pixels_in(scene.unpadded) for scene in scenes], np.int64)
    return {
        VIEW_START: stage.samples.numbers(stage.indices[: len(scenes)]),
        "unpadded": unpadded,
        "sizes": (unpadded[:, 2:] - unpadded[:, :2])[:, ::-1],
        "original_sizes": np.array([(s.height, s.width) for s in originals], np.int64),
        "matrices": np.array([s.from_original for s in scenes], np.float32).reshape(-1, 2, 3),
    }
