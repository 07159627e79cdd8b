"""An image's class, several classes or numbers to regress, and how mixing images blends them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from prefetchd.data import geometry
from prefetchd.data.geometry import EPSILON, Affine, Polygon, corners
from prefetchd.data.scene import Blend, Scene, Shot, Targets, Tinted
from prefetchd.data.targets.kind import BatchForm, Columns, ImageKind, Returned
from prefetchd_client.errors import DataError
from prefetchd_client.protocol.layout import Arrays

Valued = tuple[tuple[int, float], ...]
"""An image's labels, each with its value, such as 1 for each of several classes. The rest are 0."""
Shares = dict[int | Valued, float]
"""The labels of a sample's images, each with its part of the sample."""
PAIR = np.dtype([("label", "<i4"), ("value", "<f4")])
"""How the index holds each item of a `Valued`."""


@dataclass
class Labels(ImageKind):
    """The value is a label, which is -1 for an image with no class, a `Valued`, or `Shares`."""

    name = "labels"
    form: str = ""  # For a `Valued`: "several" classes, "numbers", or a single "number".

    def store(self, values: Sequence[Any]) -> Columns:
        """A reader gives labels, or with a `form` the bytes of an array of `PAIR`."""
        return {"labels": list(values) if self.form else np.array(values, np.int32)}

    def join(self, parts: Sequence[Labels], path: str) -> Labels:
        forms = {part.form for part in parts}
        if len(forms) > 1 and forms != {"several", "numbers"}:
            raise DataError(
                f"The datasets of {path} differ in whether an image has one class, several, or "
                "numbers. Make them alike, or train on each apart."
            )
        return Labels(min(forms))

    def load(self, stored: Mapping[str, Any]) -> Targets:
        labels = stored["labels"]
        return {"labels": tuple(labels.view(PAIR).tolist()) if self.form else labels}

    def move(self, scene: Scene) -> Any:
        """Weigh each class by the area that it shows, and in a blend by its weight too."""
        picture = scene.picture
        while isinstance(picture, Tinted):
            picture = picture.scene.picture
        if isinstance(picture, Shot) and not isinstance(picture.targets["labels"], dict):
            return picture.targets["labels"]
        areas = _areas(scene, Affine(), corners((0, 0, scene.width, scene.height)))
        if (total := sum(areas.values())) > EPSILON:
            return {label: max(0, area) / total for label, area in areas.items()}
        return next(scene.sights()).shot.targets["labels"]

    def to_function(self, targets: Targets, height: int, width: int) -> Arrays:
        return {}

    def from_function(self, returned: Returned) -> Targets:
        return {"labels": returned.before["labels"]}

    def pack(self, samples: Sequence[Targets], form: BatchForm) -> Arrays:
        if not (form.mixed or self.form):
            return {"labels": np.array([next(iter(_shares(one))) for one in samples], np.int64)}
        soft = np.zeros((len(samples), form.classes), np.float32)
        for row, sample in zip(soft, samples, strict=True):
            for labels, share in _shares(sample).items():
                for label, value in labels if isinstance(labels, tuple) else [(labels, 1.0)]:
                    if label >= 0:
                        row[label] += share * value
        return {"labels": soft.sum(axis=1) if self.form == "number" else soft}


def relabelled(labels: Any, table: NDArray[np.int64]) -> Any:
    """Look up an image's labels, or its objects', in a table that has -1 for a class left out."""
    if isinstance(labels, tuple):
        return tuple({int(table[label]): value for label, value in labels}.items())
    return table[labels]


def _shares(targets: Targets) -> Shares:
    return own if isinstance(own := targets["labels"], dict) else {own: 1.0}


def _areas(scene: Scene, outer: Affine, clip: Polygon) -> Counter[int]:
    matrix, window = scene.matrix.then(outer), geometry.overlap(outer.map(scene.window), clip)
    area, picture = abs(geometry.signed_area(window)), scene.picture
    areas: Any = Counter()
    if isinstance(picture, Shot):
        areas.update({label: share * area for label, share in _shares(picture.targets).items()})
    elif isinstance(picture, Tinted):
        areas = _areas(picture.scene, matrix, window)
    elif isinstance(picture, Blend):
        for inner, weight in zip(picture.scenes, (picture.weight, 1 - picture.weight), strict=True):
            own = _areas(inner, matrix, window)
            total = max(sum(own.values()), EPSILON)
            areas.update({label: weight * area * part / total for label, part in own.items()})
    else:
        first, *others = picture.scenes
        areas = _areas(first, matrix, window)
        for inner in others:
            areas.update(_areas(inner, matrix, window))
            if hidden := geometry.overlap(matrix.map(inner.window), window):
                areas.subtract(_areas(first, matrix, hidden))
    return Counter(areas)
