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
from prefetchd.images.image_file import Pixels, Read
from prefetchd.producer import Sink
from prefetchd_client.errors import DataError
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
        """Images of different sizes are padded, right and below, to the largest."""
        assert isinstance(work.indices, list)
        if not work.indices:
            raise DataError("The batch_sampler gave a batch with no indices.")
        output, kinds = self.recipe.output, self.samples.kinds
        stage = Stage(self.samples, self.recipe, self.read, work.indices, work.step, sink)
        renderer = Renderer(
            output.fill, output.channels == "bgr", cubic=output.resample == "bicubic"
        )
        scenes, paints = [], []
        for slot, seed in enumerate(work.seeds):
            if self.seed_globals:
                self.seed_globals(seed)
            scenes.append(stage.scene(slot, seed))
        for slot, scene in enumerate(scenes):  # By now every partner's file has been asked for.
            sink.note(slot)
            paints.append(renderer.plan(scene))
        for photo in stage.photos:
            photo.prepare()
        sink.note(None)
        found = stage.targets(scenes)
        sink.note(None)

        sides = max(scene.height for scene in scenes), max(scene.width for scene in scenes)
        height, width = (-(-side // output.multiple) * output.multiple for side in sides)
        classes, smoothing = len(self.samples.info.classes), output.label_smoothing
        form = BatchForm(height, width, classes, self.recipe.images > 1 or smoothing > 0)
        small = _placement(scenes, stage) | kinds.pack(found, form)
        if smoothing:
            small["labels"] = small["labels"] * (1 - smoothing) + smoothing / max(1, classes)
        shape = len(scenes), height, width, 1 if output.channels == "gray" else 3
        ids = [entry.id for entry in stage.entries]
        table = Table([*Table.of(small, None).arrays, ("images", "|u1", shape)], ids)
        sizes = [*(array.nbytes for array in small.values()), math.prod(shape)]
        arrays = table.view(sink.reserve(table.header(), sizes))
        for name, array in small.items():
            arrays[name][...] = array
        for slot, (paint, canvas) in enumerate(zip(paints, arrays["images"], strict=True)):
            sink.note(slot)
            _paint(paint, canvas)


def _paint(paint: Paint, canvas: Pixels) -> None:
    if canvas.shape[2] == 3:
        paint(canvas)
    else:
        paint(rgb := np.empty((*canvas.shape[:2], 3), np.uint8))
        into(grey := canvas[..., 0], cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY, dst=grey))


def _placement(scenes: Sequence[Scene], stage: Stage) -> Arrays:
    unpadded = np.array([pixels_in(scene.unpadded) for scene in scenes], np.int64)
    return {
        "indices": stage.samples.numbers(stage.indices),
        "unpadded": unpadded,
        "sizes": (unpadded[:, 2:] - unpadded[:, :2])[:, ::-1],
        "original_sizes": np.array([(s.height, s.width) for s in stage.originals], np.int64),
        "matrices": np.array([s.from_original for s in scenes], np.float32).reshape(-1, 2, 3),
    }
