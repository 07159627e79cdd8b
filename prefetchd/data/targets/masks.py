"""Each object's mask. It is an outline until it has been moved, and is drawn only then."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from prefetchd.data import outlines
from prefetchd.data.outlines import Patch, Runs
from prefetchd.data.scene import Sight, Targets
from prefetchd.data.targets.given import KeptObjects
from prefetchd.data.targets.kind import BatchForm, Columns, MissingKind, ObjectKind, Returned
from prefetchd.data.targets.placement import Placement
from prefetchd_client.batches.arrays import filled
from prefetchd_client.protocol.layout import Arrays

if TYPE_CHECKING:
    from prefetchd.data.targets.canvas import Canvas

_CUT = 0.999  # An object that keeps less of its box than this counts as cut.


@dataclass
class Masks(ObjectKind):
    """uint8 [n, H, W] for the user, and until then the column `outlines`."""

    name = "masks"
    on_cpu = ("patch_boxes",)
    outlined: int = 0  # How many objects have an outline on file.
    stride: int = 1  # The recipe sets it.

    def store(self, objects: KeptObjects) -> Columns:
        """An object with no usable outline is masked by its box."""
        rows = []
        numbers = objects.numbers.tolist()
        for number, box, size in zip(numbers, objects.boxes, objects.sizes, strict=True):
            usable = outlines.usable(shape := objects.given.outline(number), size)
            if isinstance(shape, Runs) and not usable:
                objects.note("BAD_RUNS", number)
            elif not isinstance(shape, Runs):
                if box.max() > 2 and shape and all(v <= 1 for polygon in shape for v in polygon):
                    usable = None  # It is in fractions, and its box in pixels.
                for _ in range(len(shape or ()) - len(usable or ())):
                    objects.note("BAD_POLYGON", number)
            self.outlined += bool(shape)
            if not usable:
                objects.note("OUTLINE_FROM_BOX", number)
            rows.append(outlines.pack_outline(usable or [box[[0, 1, 2, 1, 2, 3, 0, 3]].tolist()]))
        return {"outlines": rows}

    def join(self, parts: Sequence[Masks], path: str) -> Masks:
        if not (outlined := sum(own.outlined for own in parts)):
            raise MissingKind(path, "masks", "masks", " or polygons")
        return Masks(outlined)

    def load(self, stored: Mapping[str, Any]) -> Targets:
        return {"outlines": list(map(outlines.unpack_outline, stored["outlines"]))}

    def move(self, objects: Targets, sight: Sight) -> Targets:
        """A box says little of what is left of a cut or turned object, so it follows the mask."""
        from prefetchd.data.render.masks import draw

        size, matrix, window = sight.shot.size, sight.matrix, sight.window
        patches = [draw(outline, size, matrix, window) for outline in objects["outlines"]]
        boxes, area = objects["boxes"], objects["area"]
        loose = ((objects["visible"] < _CUT) | (not matrix.is_upright())).tolist()
        for number, patch in enumerate(patches):
            if loose[number] or (sight.min_side and not patch.pixels.size):
                boxes[number], area[number] = patch.box, np.count_nonzero(patch.pixels)
        return {"outlines": patches, "boxes": boxes, "area": area}

    def hide(self, objects: Targets, cover: Patch) -> Targets:
        from prefetchd.data.render.masks import without

        patches = [without(patch, cover) for patch in objects["outlines"]]
        boxes, area = objects["boxes"].copy(), objects["area"].copy()
        for number, (patch, before) in enumerate(zip(patches, objects["outlines"], strict=True)):
            if patch is not before:
                boxes[number], area[number] = patch.box, np.count_nonzero(patch.pixels)
        return {"outlines": patches, "boxes": boxes, "area": area}

    def to_function(self, targets: Targets, height: int, width: int) -> Arrays:
        return {"masks": _pasted(_patches(targets["outlines"]), height, width)}

    def from_function(self, returned: Returned) -> Targets:
        masks = returned.column("masks", image_sized=True)
        area = np.count_nonzero(masks, axis=(1, 2)).astype(np.float32)
        return {"outlines": [Patch(0, 0, mask) for mask in masks.clip(0, 1)], "area": area}

    def pack(self, samples: Sequence[Targets], form: BatchForm) -> Arrays:
        """Masks travel as patches, which are a small part of the full masks that the rank makes."""
        patches = [patch for own in samples for patch in own["outlines"]]
        return _patches([own.every(self.stride) for own in patches] if self.stride > 1 else patches)

    def assemble(self, packed: Mapping[str, Any]) -> Targets:
        sides = (-(-side // self.stride) for side in packed["images"].shape[1:3])
        return {"masks": _pasted(packed, *sides)}

    def restore(self, found: Mapping[str, Any], placement: Placement) -> Targets:
        placement = placement._replace(matrix=placement.matrix / self.stride)
        return {"masks": placement.resampled(found["masks"])}

    def draw(self, target: Mapping[str, Any], canvas: Canvas) -> None:
        for label, mask in zip(target["labels"].tolist(), target["masks"], strict=True):
            canvas.veil(label, mask)


def _patches(patches: Sequence[Patch]) -> Arrays:
    return {
        "patch_boxes": np.array([patch.box for patch in patches], np.int64).reshape(-1, 4),
        "patches": np.concatenate([np.zeros(0, np.uint8), *(p.pixels.ravel() for p in patches)]),
    }


def _pasted(packed: Mapping[str, Any], height: int, width: int) -> Any:
    patches, boxes = packed["patches"], packed["patch_boxes"].tolist()
    masks, start = filled((len(boxes), height, width), 0, patches, "uint8"), 0
    for number, (x0, y0, x1, y1) in enumerate(boxes):
        end = start + (x1 - x0) * (y1 - y0)
        masks[number, y0:y1, x0:x1] = patches[start:end].reshape(y1 - y0, x1 - x0)
        start = end
    return masks
