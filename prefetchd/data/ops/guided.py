"""Crops that look at the targets to choose their place."""

from __future__ import annotations

import numpy as np

from prefetchd.data.ops.crop import cropped_anywhere
from prefetchd.data.ops.op import Draw, Op, Sized, check_range, check_within
from prefetchd.data.scene import Scene
from prefetchd.data.targets.boxes import extents, intersections

_LEAST_IOUS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, None)
_TRIALS = 40


class IoUCrop(Op, frozen=True):
    """Cut out a part that overlaps some box well, as SSD and torchvision's `RandomIoUCrop` do.

    The least IoU is drawn from 0, 0.1, 0.3, 0.5, 0.7, 0.9 and no crop at all. Objects whose centres
    fall outside are dropped.

    Args:
        scale: The (low, high) of each side of the part, as a fraction of the image's.
        ratio: The (low, high) of its width over its height.
        p: The chance that the op is applied.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.IoUCrop(p=0.8), ops.Resize(640)])
    """

    needs = ("boxes",)
    scale: tuple[float, float] = (0.3, 1.0)
    ratio: tuple[float, float] = (0.5, 2.0)
    p: float = 1.0

    def check(self) -> None:
        check_range(scale=self.scale, ratio=self.ratio)
        check_within(0, 1, scale=self.scale[1])

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        targets = draw.kinds.move(scene)
        boxes, size = targets["boxes"], np.array([scene.width, scene.height])
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        while len(boxes) and (least := draw.choice(_LEAST_IOUS)) is not None:
            chance = np.frombuffer(draw.randbytes(16 * _TRIALS), "<u4").reshape(2, -1, 2) / 2**32
            sides = (size * (self.scale[0] + np.ptp(self.scale) * chance[0])).astype(int).clip(1)
            low = ((size - sides) * chance[1]).astype(int)
            inside = ((centres > low[:, None]) & (centres < (low + sides)[:, None])).all(axis=2)
            shared = intersections(np.hstack([low, low + sides]), boxes)
            ious = shared / (sides.prod(axis=1)[:, None] + extents(boxes).prod(axis=1) - shared)
            ratios = sides[:, 0] / sides[:, 1]
            fits = (ratios >= self.ratio[0]) & (ratios <= self.ratio[1])
            for trial in np.flatnonzero(fits & (inside & (ious >= least)).any(axis=1))[:1]:
                if not inside[trial].all():
                    scene = scene.annotated(draw.kinds.select(targets, inside[trial]))
                return scene.cropped(*low[trial].tolist(), *sides[trial].tolist())
        return scene


class BalancedCrop(Sized, frozen=True):
    """Cut out a random part in which no class of the label map prevails. It does not pad.

    Args:
        size: A square's side, or (height, width), in pixels. A smaller image keeps its side.
        max_share: Of the pixels that are not ignored, no class should have this much.
        tries: How many parts are tried, up to 100. If none will do, the last is taken.

    Raises:
        ValueError: For an argument outside its range.

    Example:
        >>> recipe = Recipe([ops.BalancedCrop(512, max_share=0.75), ops.Pad(512)])
    """

    needs = ("label_maps",)
    max_share: float = 0.75
    tries: int = 10

    def check(self) -> None:
        super().check()
        check_within(0, 1, max_share=self.max_share)
        check_within(1, 100, tries=self.tries)

    def apply(self, scene: Scene, draw: Draw) -> Scene:
        width, height = map(min, self.width_and_height, (scene.width, scene.height))
        if (width, height) == (scene.width, scene.height):
            return scene
        kind = draw.kinds["label_maps"]
        for _ in range(self.tries - 1):
            part = cropped_anywhere(scene, width, height, draw)
            if kind.largest_share(part) < self.max_share:
                return part
        return cropped_anywhere(scene, width, height, draw)
