"""A catalog as one recipe sees it: which images and objects count, and how labels are numbered."""

from __future__ import annotations

from dataclasses import replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from prefetchd.data.catalog.catalog import Catalog
from prefetchd.data.catalog.part import IndexedImage
from prefetchd.data.ops import CutMix, Flip, MixUpOrCutMix, Overlay
from prefetchd.data.origin import Origin
from prefetchd.data.recipe import Recipe
from prefetchd.producer import Report
from prefetchd_client.wire.errors import DataError
from prefetchd_client.wire.images import ImageInfo
from prefetchd_client.wire.ordering import REPEAT_UNIT, Asked, Ordering
from prefetchd_client.wire.output import Output

UNUSED = "__background__"
"""The name of each label that no class has."""

_MAX_ID = 2**17
_ASPECT_EDGES = 2 ** np.linspace(-1, 1, 7)


class Samples:
    """The dataset that a loader indexes: the catalog's images that a recipe and a Subset keep."""

    def __init__(
        self, origin: Origin, recipe: Recipe, report: Report, chosen: NDArray[np.intp] | None = None
    ) -> None:
        """`chosen` picks among the images that the recipe keeps, as a `Subset` does."""
        self.catalog = catalog = Catalog(origin, report)
        if catalog.has_boxes and any(isinstance(op, CutMix | MixUpOrCutMix) for op in recipe.ops):
            raise DataError("CutMix would hide objects and keep their boxes. Use MixUp or Mosaic.")
        self._keep = recipe.keep
        self.info, labels = _numbered(catalog.info, recipe.output, origin.classes is not None)
        self._labels = np.append(labels, -1)  # The last is for an image with no class.
        self._positions: NDArray[np.intp] | None = None
        notes = list(self.info.notes)
        if not recipe.keep.empty_images and catalog.has_boxes:
            self._positions = np.unique(self._annotations()[0])
            if not len(self._positions):
                raise DataError(f"No image of {origin.path} has an object that this recipe keeps.")
            if left_out := catalog.info.size - len(self._positions):
                notes.append(f"images without objects, left out by the recipe: {left_out}")
        if chosen is not None:
            kept = np.arange(catalog.info.size) if self._positions is None else self._positions
            if len(stray := chosen[(chosen < -len(kept)) | (chosen >= len(kept))]):
                raise DataError(
                    f"A Subset has index {stray[0]}, of a dataset of {len(kept)} images."
                )
            self._positions = kept[chosen]
        size = catalog.info.size if self._positions is None else len(self._positions)
        flips = any(isinstance(op, Flip | Overlay) for op in recipe.ops)
        if origin.keypoints and flips and catalog.mirrored_keypoints is None:
            notes.append("keypoints have no names, so a flip cannot swap left and right")
        self.info = msgspec.structs.replace(self.info, size=size, notes=notes)

    def __len__(self) -> int:
        return self.info.size

    def __getitem__(self, index: int) -> IndexedImage:
        if not -len(self) <= index < len(self):
            raise IndexError(f"Index {index} is outside a dataset of {len(self)} images.")
        entry = self.catalog[index if self._positions is None else int(self._positions[index])]
        targets = entry.targets | {"labels": self._labels[entry.targets["labels"]]}
        if not self._keep.crowds and "iscrowd" in targets:
            targets = self.catalog.kinds.select(targets, targets["iscrowd"] == 0)
        return replace(entry, targets=targets)

    def ordering(self, asked: Asked) -> Ordering:
        """What a client needs to know of each image, for the order that it asked for."""
        own = slice(None) if self._positions is None else self._positions
        groups = repeats = None
        if asked.group_by_aspect:
            width, height = self.catalog.sizes()[own].T
            groups = np.searchsorted(_ASPECT_EDGES, width / np.maximum(height, 1), side="right")
        if asked.repeat_threshold:
            repeats = self._repeats(asked.repeat_threshold)[own]
        return Ordering.of(groups, repeats)

    def _annotations(self) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        """The image and the catalog's label of each object that is kept."""
        starts, labels, iscrowd = self.catalog.annotations()
        owners = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        kept = ((iscrowd == 0) | self._keep.crowds) & (labels >= 0)
        if self._positions is not None:
            kept &= np.isin(owners, self._positions)
        return owners[kept], labels[kept]

    def _repeats(self, threshold: float) -> NDArray[np.int64]:
        """LVIS's factor: sqrt(threshold / f) for an image whose rarest class is in f of them."""
        owners, labels = self._annotations()
        count = max(1, len(self.catalog.info.classes))
        owners, labels = np.divmod(np.unique(owners * count + labels), count)
        rarity = np.sqrt(threshold * len(self) / np.bincount(labels)[labels])
        factors = np.ones(self.catalog.info.size)
        np.maximum.at(factors, owners, rarity)
        return np.asarray(np.rint(factors * REPEAT_UNIT), np.int64)


def _numbered(info: ImageInfo, output: Output, given: bool) -> tuple[ImageInfo, NDArray[np.int64]]:
    """The recipe's label for each of the catalog's. `given` says that `classes=` set those."""
    labels = np.arange(len(info.classes))
    notes = info.notes
    if given and info.classes[:1] == [UNUSED]:  # Another loader's `classes`, numbered already.
        return info, labels
    if output.labels == "category_id" and not given:
        ids = info.category_ids
        if len(set(ids)) == len(ids) and all(type(i) is int and 0 < i < _MAX_ID for i in ids):
            labels = np.array(ids, np.int64) - 1
        else:
            notes = [*notes, "category ids do not count from 1, so labels follow their order"]
    labels = labels + output.first_label
    classes = [UNUSED] * (labels.max(initial=-1) + 1)
    category_ids: list[int | str] = [-1] * len(classes)
    for label, name, own in zip(labels.tolist(), info.classes, info.category_ids, strict=True):
        classes[label], category_ids[label] = name, own
    info = msgspec.structs.replace(info, classes=classes, category_ids=category_ids, notes=notes)
    return info, labels
