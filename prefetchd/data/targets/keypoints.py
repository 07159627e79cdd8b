"""Each object's keypoints, whose left and right swap in a mirror image."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from prefetchd.data.geometry import EPSILON, FARTHEST
from prefetchd.data.outlines import Patch
from prefetchd.data.scene import Sight, Targets
from prefetchd.data.targets.given import DatasetFacts, KeptObjects
from prefetchd.data.targets.kind import Columns, MissingKind, ObjectKind
from prefetchd.data.targets.placement import Placement, as_float
from prefetchd_client.batches.arrays import library
from prefetchd_client.errors import DataError

if TYPE_CHECKING:
    from prefetchd.data.targets.canvas import Canvas

_SIDES = {"left": "right", "right": "left", "l": "r", "r": "l"}
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W_]")


@dataclass
class Keypoints(ObjectKind):
    """float32 [n, count, 3]: x, y, and COCO's visibility, which is 0 where there is none."""

    name = "keypoints"
    count: int = 0
    mirrored: list[int] | None = None  # Each one's twin.
    skeleton: list[tuple[int, int]] = field(default_factory=list)

    def store(self, objects: KeptObjects) -> Columns:
        rows = []
        for number in objects.numbers.tolist():
            points = np.array(objects.given.keypoints(number), np.float32).reshape(-1, 3)
            shown, finite = points[:, 2] > 0, (abs(points) < FARTHEST).all(axis=1)
            if (shown & ~finite).any():
                objects.note("BAD_KEYPOINT", number)
            points[~(shown & finite)] = 0
            self.count = max(self.count, len(points))
            rows.append(points.tobytes())
        return {"keypoints": rows}

    def finish(self, facts: DatasetFacts) -> None:
        twins, count = facts.mirrored_keypoints, self.count
        self.mirrored = twins if len(twins or ()) == count else None
        self.skeleton = [(a, b) for a, b in facts.skeleton if 0 <= a < count and 0 <= b < count]

    def join(self, parts: Sequence[Keypoints], path: str) -> Keypoints:
        if not (posed := [own for own in parts if own.count]):
            raise MissingKind(path, "keypoints", "keypoints")
        mirrors = {tuple(own.mirrored) for own in posed if own.mirrored}
        if len({own.count for own in posed}) > 1 or len(mirrors) > 1:
            raise DataError(
                f"The datasets of {path} have different keypoints. "
                "Make them alike, or train on each apart."
            )
        skeleton = next((own.skeleton for own in posed if own.skeleton), [])
        return Keypoints(posed[0].count, list(mirrors.pop()) if mirrors else None, skeleton)

    def load(self, stored: Mapping[str, Any]) -> Targets:
        points = np.zeros((len(stored["keypoints"]), self.count, 3), np.float32)
        for row, own in zip(points, stored["keypoints"], strict=True):
            row.reshape(-1)[: len(own) // 4] = own.view(np.float32)
        return {"keypoints": points}

    def move(self, objects: Targets, sight: Sight) -> Targets:
        own = objects["keypoints"]
        own = own[:, self.mirrored] if self.mirrored and sight.matrix.determinant < 0 else own
        points = sight.map(own[..., :2])
        shown = (own[..., 2] > 0) & (sight.depths(points) >= -EPSILON).all(axis=-1)
        moved = np.where(shown[..., None], np.dstack([points, own[..., 2]]), 0)
        return {"keypoints": moved.astype(np.float32)}

    def hide(self, objects: Targets, cover: Patch) -> Targets:
        """A covered point gets COCO's visibility 1: it is labelled, and not seen."""
        points = objects["keypoints"].copy()
        x, y = np.moveaxis(points[..., :2].astype(np.intp) - (cover.left, cover.top), -1, 0)
        inside = (x >= 0) & (y >= 0) & (x < cover.pixels.shape[1]) & (y < cover.pixels.shape[0])
        inside[inside] = cover.pixels[y[inside], x[inside]] > 0
        points[inside, 2] = np.minimum(points[inside, 2], 1)
        return {"keypoints": points}

    def restore(self, found: Mapping[str, Any], placement: Placement) -> Targets:
        """Map points back. A point with a visibility of 0 is absent, and stays as it is."""
        points = as_float(found["keypoints"])
        for axis, values in enumerate(placement.back(points[..., 0], points[..., 1])):
            if points.shape[-1] > 2:
                values = library(points).where(points[..., 2] == 0, points[..., axis], values)
            points[..., axis] = values
        own = {"keypoints": points} | {n: found[n] for n in found.keys() & {"keypoints_scores"}}
        swapped = self.mirrored and placement.determinant < 0
        return {name: own[name][:, self.mirrored] for name in own} if swapped else own

    def draw(self, target: Mapping[str, Any], canvas: Canvas) -> None:
        for points in target["keypoints"] * canvas.scale:
            shown = {n: (x, y) for n, (x, y, seen) in enumerate(points) if seen}
            for start, end in self.skeleton:
                if start in shown and end in shown:
                    canvas.pen.line([shown[start], shown[end]], canvas.INK)
            for number, (x, y) in shown.items():
                canvas.pen.ellipse((x - 3, y - 3, x + 3, y + 3), canvas.colour(number + 1), "black")


def mirror_of(names: Sequence[str]) -> list[int] | None:
    """Return each keypoint's twin, as "left_eye" has "right_eye", or None if names do not say."""
    words = [tuple(word.lower() for word in _WORDS.findall(name)) for name in names]
    places = {own: place for place, own in enumerate(words)}
    twins = [places.get(tuple(_SIDES.get(word, word) for word in own), -1) for own in words]
    plain = list(range(len(names)))
    return twins if sorted(twins) == plain != twins else None
