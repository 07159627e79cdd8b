"""A class for each image, or its classes' shares where a recipe mixes images."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from prefetchd.data import geometry
from prefetchd.data.geometry import EPSILON, Affine, Polygon, corners
from prefetchd.data.scene import Blend, Scene, Shot, Targets, Tinted
from prefetchd.data.targets.kind import BatchForm, Columns, ImageKind, Returned
from prefetchd_client.protocol.layout import Arrays

Shares = dict[int, float]
"""Class labels, each with its part of the sample."""


class Labels(ImageKind):
    """The value is a label, which is -1 for an image with no class, or `Shares`."""

    name = "labels"

    def store(self, values: Sequence[int]) -> Columns:
        return {"labels": np.array(values, np.int32)}

    def move(self, scene: Scene) -> Any:
        """By the area that each class shows, and in a blend by its weight too."""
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
        if not form.mixed:
            return {"labels": np.array([min(_shares(own)) for own in samples], np.int64)}
        soft = np.zeros((len(samples), form.classes), np.float32)
        for row, own in zip(soft, samples, strict=True):
            for label, share in _shares(own).items():
                if label >= 0:
                    row[label] += share
        return {"labels": soft}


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
