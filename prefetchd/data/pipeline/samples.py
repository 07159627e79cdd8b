"""A catalog as one recipe sees it: which images and objects count, and how labels are numbered."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from prefetchd.data.catalog.part import IndexedImage
from prefetchd.data.ops import CopyPaste, CutMix, Flip, MixUpOrCutMix, Overlay
from prefetchd.data.origin import Origin
from prefetchd.data.pipeline.map_classes import map_classes
from prefetchd.data.pipeline.needs import open_for
from prefetchd.data.recipe import Keep, Recipe
from prefetchd.data.render.map_sources import DrawnMap, Values
from prefetchd.data.request import Selection
from prefetchd.data.storage.reader import Reader
from prefetchd.data.targets.held import HeldKinds
from prefetchd.data.targets.label_maps import LabelMaps
from prefetchd.data.targets.labels import relabelled
from prefetchd.producer import Report
from prefetchd_client.batches.output import Output
from prefetchd_client.errors import DataError
from prefetchd_client.protocol.encoding import encode
from prefetchd_client.protocol.images import ImageInfo, KindFields
from prefetchd_client.protocol.ordering import REPEAT_UNIT, Asked, Ordering

UNUSED = "__background__"
"""The name of each label that no class has."""

_Indices = NDArray[np.intp] | None

_MAX_ID = 2**17
_ASPECT_EDGES = 2 ** np.linspace(-1, 1, 7)


class Samples:
    """The dataset that a loader indexes: a selection of a catalog's images, under one recipe.

    An image has three numbers. Its *position* is in the catalog. Its *number* is its index in the
    `ImageData`, which no recipe changes. Its *index* is in this object, and so in any Subset.
    """

    def __init__(
        self,
        origin: Origin,
        recipe: Recipe,
        report: Report,
        selection: Selection,
        reader: Reader | None = None,
    ) -> None:
        self.catalog = catalog = open_for(origin, recipe, report, reader)
        self._draws_maps = bool(origin.label_maps) and "label_maps" not in catalog.info.kinds
        fields = _yielded(catalog.info.kinds, origin, recipe)
        self.kinds = HeldKinds(fields)
        self.in_row_groups = any(part.row_groups for part in catalog.parts)
        if "boxes" in fields and any(isinstance(op, CutMix | MixUpOrCutMix) for op in recipe.steps):
            raise DataError(
                "CutMix would hide objects and keep their boxes. Use CutPaste, MixUp or Mosaic."
            )
        _check_output(recipe.output, fields, origin)
        self.keep = recipe.keep
        self._selector = HeldKinds({"extra": {}} | catalog.info.kinds)
        self._map_table: Values | None = None
        chosen = [part.origin.chosen for part in catalog.parts if part.origin.chosen]
        self.info, labels = self._number(recipe.output, origin.classes is not None or bool(chosen))
        self.kinds.category_ids = self.info.category_ids
        samples = self.info.samples
        if chosen or selection.picked is not None:  # A checkpoint of another split must not fit.
            positions = selection.positions()
            picked = b"" if positions is None else positions.astype("<i8").tobytes()
            facts = encode([samples, [[one.names, one.labels] for one in chosen], picked])
            samples = hashlib.sha256(facts).hexdigest()[:16]
        self._drops_masks = "masks" in catalog.info.kinds and "masks" not in fields
        self.label_table = np.append(labels, -1)  # The last is for an image with no class.
        # By index. None stands for 0, 1, 2 and so on, which then takes no memory.
        self._positions, self._numbers = self._select(selection, origin)
        size = catalog.info.size if self._positions is None else len(self._positions)
        notes = list(self.info.notes)
        self._visited: NDArray[np.intp] | None = None  # The indices of images that are not empty.
        if not recipe.keep.empty_images and catalog.has_boxes:
            full = np.isin(self.positions(), self._with_objects(recipe.keep, origin))
            if left_out := size - int(full.sum()):
                self._visited = np.flatnonzero(full)
                notes.append(f"images without objects, which only a sampler visits: {left_out}")
        sideless = origin.keypoints and catalog.mirrored_keypoints is None
        self.may_mirror = not sideless
        if sideless and any(map(_mirrors, recipe.steps)):
            notes.append(
                "no names or flip_idx pair left and right keypoints, so no image is mirrored"
            )
        self.info = msgspec.structs.replace(
            self.info, size=size, samples=samples, notes=notes, kinds=fields
        )

    def _select(self, selection: Selection, origin: Origin) -> tuple[_Indices, _Indices]:
        """Return the position and the number of each selected image."""
        positions = selection.positions()
        if selection.with_objects and self.catalog.has_boxes:
            full = self._with_objects(selection.with_objects, origin)
            positions = full if positions is None else positions[np.isin(positions, full)]
        if selection.subset is None:
            return positions, None
        size = self.catalog.info.size if positions is None else len(positions)
        numbers = np.frombuffer(selection.subset, "<i4").astype(np.intp)
        if len(stray := numbers[(numbers < -size) | (numbers >= size)]):
            raise DataError(f"A Subset has index {stray[0]}, of a dataset of {size} images.")
        numbers[numbers < 0] += size
        return numbers if positions is None else positions[numbers], numbers

    def positions(self) -> NDArray[np.intp]:
        """Return each image's position in the catalog."""
        return np.arange(self.catalog.info.size) if self._positions is None else self._positions

    def _with_objects(self, keep: Keep, origin: Origin) -> NDArray[np.intp]:
        """Return the positions of the catalog's images that have an object which is kept."""
        positions = np.unique(self.annotations(keep)[0])
        if not len(positions):
            raise DataError(f"No image of {origin.path} has an object that this recipe keeps.")
        return positions

    def _number(self, output: Output, given: bool) -> tuple[ImageInfo, NDArray[np.int64]]:
        """Return the classes as the recipe yields them, and its label for each catalog label."""
        info = self.catalog.info
        if self._draws_maps:
            info, labels = _numbered(info, msgspec.structs.replace(output, first_label=1), given)
            if len(info.classes) > output.ignore_label > 0:
                raise DataError(
                    f"Label {output.ignore_label} is both a class and ignored. Give the recipe "
                    "another ignore_label, such as -100."
                )
            if not output.relabel:
                return info, labels
            stored, given = LabelMaps(classes=info.classes), False
        elif "label_maps" in info.kinds:
            stored, labels = self.kinds["label_maps"], np.arange(len(info.classes))
        else:
            return _numbered(info, output, given)
        self._map_table, names, values, notes = map_classes(stored, info.classes, given, output)
        changes = {"classes": names, "category_ids": values, "notes": [*info.notes, *notes]}
        return msgspec.structs.replace(info, **changes), labels

    def __len__(self) -> int:
        return self.info.size

    def __getitem__(self, index: int) -> IndexedImage:
        if not -len(self) <= index < len(self):
            raise IndexError(f"Index {index} is outside a dataset of {len(self)} images.")
        position = index % len(self) if self._positions is None else int(self._positions[index])
        entry = self.catalog[position]
        targets = entry.targets | {"labels": relabelled(entry.targets["labels"], self.label_table)}
        if "extra" in self.info.kinds:  # A recipe's function may add the first.
            targets.setdefault("extra", {})
        if "object_extra" in self.info.kinds:
            targets.setdefault("object_extra", [{}] * len(targets["boxes"]))
        if "iscrowd" in targets:
            if self.keep.difficult and self._is_voc(position):
                targets["iscrowd"] = np.zeros_like(targets["iscrowd"])
            if not self.keep.crowds:
                targets = self._selector.select(targets, targets["iscrowd"] == 0)
        if self._draws_maps:
            shapes = targets.pop("outlines") if self._drops_masks else targets["outlines"]
            targets["label_maps"] = DrawnMap(shapes, targets["labels"])
        if "label_maps" in targets:
            targets["label_maps"].table = self._map_table
        return msgspec.structs.replace(entry, targets=targets)

    def numbers(self, indices: Sequence[int]) -> NDArray[np.int64]:
        """Return these images' indices in the `ImageData`, beneath any Subset."""
        wrapped = np.array(indices, np.int64) % len(self)
        return wrapped if self._numbers is None else self._numbers[wrapped].astype(np.int64)

    def visited_among(self, indices: Sequence[int]) -> list[int]:
        """Return these indices without those of the empty images that the recipe leaves out."""
        if (visited := self._visited) is None or not len(visited):
            return list(indices)
        wrapped = np.array(indices, np.intp) % len(self)
        nearest = visited[np.searchsorted(visited, wrapped).clip(max=len(visited) - 1)]
        return list(wrapped[nearest == wrapped].tolist())

    def partner_of(self, index: int, up_to: Callable[[int], int]) -> int:
        """Return the index of a random image to mix with. `up_to(n)` draws from 0 to n.

        The draw is counted from `index`, so the stand-in for a sample with a bad partner gets
        other partners.
        """
        if (visited := self._visited) is None or not len(visited):
            return (index + up_to(len(self) - 1)) % len(self)
        start = int(np.searchsorted(visited, index % len(self)))
        return int(visited[(start + up_to(len(visited) - 1)) % len(visited)])

    def _is_voc(self, position: int) -> bool:
        return self.catalog.formats[self.catalog.locate(position)[0]] == "voc"

    def ordering(self, asked: Asked) -> Ordering:
        """Return what a client needs to know of each image, for the order that it asked for."""
        groups = repeats = flags = None
        visited = slice(None) if self._visited is None else self._visited
        if self._visited is not None:
            flags = np.zeros(len(self), np.bool_)
            flags[visited] = True
        if asked.group_by_aspect:
            width, height = self.catalog.sizes()[self.positions()[visited]].T
            groups = np.searchsorted(_ASPECT_EDGES, width / np.maximum(height, 1), side="right")
        if asked.repeat_threshold:
            repeats = self._repeats(asked.repeat_threshold, self.positions()[visited])
        blocks, window = self.catalog.blocks()
        blocks = None if blocks is None else blocks[self.positions()]
        return Ordering.of(groups, repeats, flags, blocks, window)

    def annotations(self, keep: Keep) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        """Return the image's position and the catalog's label for each object that is kept."""
        starts, labels, iscrowd = self.catalog.annotations()
        owners = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        kept = (iscrowd == 0) | keep.crowds
        if keep.difficult:
            kept[~kept] = [self._is_voc(owner) for owner in owners[~kept].tolist()]
        kept &= labels >= 0
        return owners[kept], labels[kept]

    def _repeats(self, threshold: float, positions: NDArray[np.intp]) -> NDArray[np.int64]:
        """Return LVIS's factors: sqrt(threshold / f), if an image's rarest class is in f of all."""
        owners, labels = self.annotations(self.keep)
        count = max(1, len(self.catalog.info.classes))
        pairs = np.unique((owners * count + labels)[np.isin(owners, positions)])
        owners, labels = np.divmod(pairs, count)
        rarity = np.sqrt(threshold * len(positions) / np.bincount(labels)[labels])
        factors = np.ones(self.catalog.info.size)
        np.maximum.at(factors, owners, rarity)
        return np.asarray(np.rint(factors[positions] * REPEAT_UNIT), np.int64)


def _check_output(output: Output, fields: KindFields, origin: Origin) -> None:
    """Refuse the fields of `Output` that would leave some of these targets unchanged."""
    if output.relabel and ("label_maps" not in fields or "boxes" in fields):
        what = "boxes" if "boxes" in fields else "images"
        raise DataError(
            f"relabel= changes only label maps, and not the labels of the {what} of {origin.path}. "
            "Number those with classes=, or change them in a function of the recipe."
        )
    if output.label_smoothing and fields.get("labels", {"form": "none"}).get("form"):
        raise DataError(
            f"label_smoothing= needs a class for each image, which {origin.path} does not give."
        )


def _mirrors(op: object) -> bool:
    return isinstance(op, Flip | Overlay) or (isinstance(op, CopyPaste) and op.mirror)


def _yielded(held: KindFields, origin: Origin, recipe: Recipe) -> KindFields:
    """Return the kinds of target that batches have, with the fields that the recipe sets."""
    fields, output = dict(held), recipe.output
    if origin.label_maps or "label_maps" in held:
        fields["label_maps"] = held.get("label_maps", {}) | {"ignore": output.ignore_label}
        fields.pop("labels", None)
        if not origin.masks:  # Outlines are there only to draw the maps from.
            fields.pop("masks", None)
            if not (origin.keypoints or origin.oriented or "boxes" in recipe.needs):
                fields.pop("boxes", None)
    if recipe.functions:
        fields.setdefault("extra", {})
        fields.setdefault("object_extra", {})
    if "boxes" not in fields:
        fields.pop("object_extra", None)
    if "masks" in fields:
        fields["masks"] = fields["masks"] | {"stride": output.mask_stride}
    return fields


def _numbered(info: ImageInfo, output: Output, given: bool) -> tuple[ImageInfo, NDArray[np.int64]]:
    """Number the classes as `output` asks. `given` says that `classes=` named them."""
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
    for label, name, category in zip(labels.tolist(), info.classes, info.category_ids, strict=True):
        classes[label], category_ids[label] = name, category
    info = msgspec.structs.replace(info, classes=classes, category_ids=category_ids, notes=notes)
    return info, labels
