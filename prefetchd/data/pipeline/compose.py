"""Makes one batch of built-in data: plans every sample, asks for the bytes, then paints."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from prefetchd.data.geometry import pixels_in
from prefetchd.data.images.image_file import Pixels
from prefetchd.data.objects import Objects, Patch
from prefetchd.data.pipeline.samples import Samples
from prefetchd.data.pipeline.staging import Stage
from prefetchd.data.recipe import Recipe
from prefetchd.data.render.masks import box_of
from prefetchd.data.render.photo import Paint, Read
from prefetchd.data.render.renderer import Renderer
from prefetchd.data.render.resample import into
from prefetchd.data.render.targets import objects_in, shares_in
from prefetchd.data.scene import Scene
from prefetchd.producer import Sink
from prefetchd_client.wire.errors import DataError
from prefetchd_client.wire.layout import Arrays, Table
from prefetchd_client.wire.messages import Work


@dataclass(frozen=True)
class Composer:
    samples: Samples
    recipe: Recipe
    read: Read
    seed_globals: Callable[[int], None] | None = None  # For the sake of a user's functions.

    def compose(self, work: Work, sink: Sink) -> None:
        """Images of different sizes are padded, right and below, to the largest."""
        assert isinstance(work.indices, list)
        if not work.indices:
            raise DataError("The batch_sampler gave a batch with no indices.")
        output, mirrored = self.recipe.output, self.samples.catalog.mirrored_keypoints
        stage = Stage(self.samples, self.recipe, self.read, work.indices, work.step, sink)
        renderer = Renderer(output.fill, output.channels == "bgr")
        scenes, paints, found = [], [], []
        for slot, seed in enumerate(work.seeds):
            if self.seed_globals:
                self.seed_globals(seed)
            scenes.append(scene := stage.scene(slot, seed))
            paints.append(renderer.plan(scene))
            if self.samples.catalog.has_boxes:
                found.append(objects_in(scene, mirrored, self.recipe.keep.min_side))
        sink.note(None)

        small = _placement(scenes, stage) | (
            _objects(found) if found else self._labels(scenes, stage)
        )
        if "keypoints" in small and mirrored:
            small["mirrored"] = np.array(mirrored)
        sides = max(scene.height for scene in scenes), max(scene.width for scene in scenes)
        height, width = (-(-side // output.multiple) * output.multiple for side in sides)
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

    def _labels(self, scenes: Sequence[Scene], stage: Stage) -> Arrays:
        if self.recipe.images == 1:
            return {"labels": np.array([entry.target for entry in stage.entries], np.int64)}
        soft = np.zeros((len(scenes), len(self.samples.info.classes)), np.float32)
        for row, scene in zip(soft, scenes, strict=True):
            for label, share in shares_in(scene).items():
                if label >= 0:
                    row[label] += share
        return {"labels": soft}


def _paint(paint: Paint, canvas: Pixels) -> None:
    if canvas.shape[2] == 3:
        paint(canvas)
    else:
        paint(rgb := np.empty((*canvas.shape[:2], 3), np.uint8))
        into(grey := canvas[..., 0], cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY, dst=grey))


def _placement(scenes: Sequence[Scene], stage: Stage) -> Arrays:
    unpadded = np.array([pixels_in(scene.unpadded) for scene in scenes], np.int64)
    return {
        "indices": np.array(stage.indices, np.int64),
        "unpadded": unpadded,
        "sizes": (unpadded[:, 2:] - unpadded[:, :2])[:, ::-1],
        "original_sizes": np.array([(s.height, s.width) for s in stage.originals], np.int64),
        "matrices": np.array([s.from_original for s in scenes], np.float32).reshape(-1, 2, 3),
    }


def _objects(found: Sequence[Objects]) -> Arrays:
    """Masks travel as patches, which are a small part of the full masks that the client makes."""
    joined = Objects.join(found)
    arrays: Arrays = {"counts": np.array([len(own.boxes) for own in found], np.int64)}
    arrays |= {name: getattr(joined, name) for name in ("boxes", "labels", "iscrowd", "area")}
    if joined.keypoints is not None:
        arrays["keypoints"] = joined.keypoints
    if joined.outlines is not None:
        patches = [patch for patch in joined.outlines if isinstance(patch, Patch)]
        arrays["patch_boxes"] = np.array(list(map(box_of, patches)), np.int64).reshape(-1, 4)
        arrays["patches"] = np.concatenate(
            [np.zeros(0, np.uint8), *(p.pixels.ravel() for p in patches)]
        )
    return arrays
