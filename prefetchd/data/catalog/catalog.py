"""A dataset as the user described it: its indexes end to end, under one numbering of classes."""

from __future__ import annotations

import bisect
import hashlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from prefetchd.data.catalog import numbering
from prefetchd.data.catalog.part import IndexedImage, Part
from prefetchd.data.index.classes import class_name
from prefetchd.data.index.findings import Finding, Kind
from prefetchd.data.origin import Origin
from prefetchd.data.storage import announced
from prefetchd.data.storage.interface import Unreachable
from prefetchd.data.storage.object_store import ObjectStorage
from prefetchd.data.storage.reader import Reader
from prefetchd.data.targets.held import HeldKinds, joined_fields
from prefetchd.images.image_file import BadImage
from prefetchd.producer import Report
from prefetchd_client.errors import DataError
from prefetchd_client.protocol.encoding import encode
from prefetchd_client.protocol.images import ImageInfo, KindFields


class Catalog:
    """Every image of a dataset, by position, before any recipe has had its say."""

    def __init__(self, origin: Origin, report: Report, reader: Reader | None = None) -> None:
        self._report, self.reader, origins = report, reader or Reader(), origin.parts or [origin]
        self.reader.urls = ObjectStorage(query for part in origins for query in part.queries)
        with self.reader.visit(rest=True):
            self.parts = parts = [_open(part, self.reader, report) for part in origins]
        self.starts = [0, *itertools.accumulate(part.summary.info.size for part in parts)]
        _check_alike(parts)
        self.has_boxes = parts[0].has_boxes
        self.formats = [part.plan.format for part in parts]
        classes = numbering.number(
            [_classes(part) for part in parts], origin.classes if origin.parts else None
        )
        # The last is for the label -1, of an image with no class.
        self.label_tables = [np.array([*numbered.labels, -1], np.int64) for numbered in classes]
        fields = joined_fields([part.summary.info.kinds for part in parts], origin.path)
        self.label_form: str = fields.get("labels", {}).get("form", "")
        if self.label_form.startswith("number") and any(
            {*_classes(part).names} != {*classes[0].names} for part in parts
        ):
            raise DataError(f"The datasets of {origin.path} regress different columns.")
        self.info = _info(parts, classes, fields)
        self.kinds = HeldKinds(fields)
        self.mirrored_keypoints = fields.get("keypoints", {}).get("mirrored")

    def __getitem__(self, position: int) -> IndexedImage:
        if not -self.info.size <= position < self.info.size:
            raise IndexError(f"Index {position} is outside a dataset of {self.info.size} images.")
        which, place = self.locate(position % self.info.size)
        return self.parts[which].entry(place, self.label_tables[which], self.kinds)

    def locate(self, position: int) -> tuple[int, int]:
        """Return the number of the part that has an image, and its position there."""
        which = bisect.bisect(self.starts, position) - 1
        return which, position - self.starts[which]

    def blocks(self) -> tuple[NDArray[np.int64] | None, int]:
        """Return each image's row group and how many to mix, if there are more than stay at hand.

        An image that is a file of its own counts as in a small group with its neighbours.
        """
        readers = [part.row_groups for part in self.parts if part.row_groups]
        if all(len(reader.groups) <= reader.window for reader in readers):
            return None, 0
        blocks, first = [], 0
        for part in self.parts:
            size = part.summary.info.size
            if part.row_groups:
                blocks.append(first + part.row_groups.group_of(part.columns["members"][:, 0]))
            else:
                blocks.append(first + np.arange(size) // 64)
            first = int(blocks[-1].max()) + 1
        return np.concatenate(blocks), min(reader.window for reader in readers)

    def fresh(self, reader: Reader | None = None) -> bool:
        reader = reader or Reader()
        reader.urls = self.reader.urls
        with reader.visit(rest=True):
            return all(part.fresh(reader) for part in self.parts)

    def findings(self) -> Iterator[Finding]:
        for part in self.parts:
            yield from part.findings()

    def sizes(self) -> NDArray[np.int64]:
        """Return each image's (w, h), as `IndexedImage.open` gives it; (0, 0) where that fails."""
        sizes = np.concatenate([part.columns["sizes"] for part in self.parts], dtype=np.int64)
        unknown = np.flatnonzero((sizes <= 0).any(axis=1))
        entries = announced(map(self.__getitem__, map(int, unknown)), IndexedImage.expect_header)
        with self.reader.visit(rest=True):
            for done, entry in enumerate(entries):
                if done % 256 == 0:
                    self._report("Reading image sizes", done / len(unknown))
                try:
                    sizes[unknown[done]] = entry.open().size
                except Unreachable as error:  # Ranks would disagree on the order.
                    raise DataError(f"Cannot read {entry.file}: {error.strerror}.") from None
                except (OSError, BadImage):
                    sizes[unknown[done]] = 0
        return sizes

    def annotations(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.uint8]]:
        """Return (starts, labels, iscrowd). Image i has the rows starts[i] to starts[i + 1]."""
        counts, stored, _ = zip(*(part.labels() for part in self.parts), strict=True)
        tables = zip(self.label_tables, stored, strict=True)
        labels = np.concatenate([table[column] for table, column in tables])
        starts = np.concatenate([[0], *counts]).cumsum()
        if not self.has_boxes:
            return starts, labels, np.zeros(len(labels), np.uint8)
        return starts, labels, np.concatenate([part.column("iscrowd") for part in self.parts])

    def label_values(self) -> NDArray[np.float32]:
        """Return the value of each label of `annotations`, where there is a `label_form`."""
        values: list[Any] = [part.labels()[2] for part in self.parts]
        return np.concatenate(values)


def _open(origin: Origin, reader: Reader, report: Report) -> Part:
    part = Part(origin, reader, report)
    missing, size = part.summary.missing, part.summary.info.size
    if missing and not (origin.skip_missing and size):
        absent = (found for found in part.findings() if found.kind is Kind.MISSING_IMAGE)
        top = f"{part.summary.root.rstrip('/')}/"
        some = [
            repr(file.removeprefix(top)) + (place and f" ({place})")
            for _, file, place in itertools.islice(absent, 3)
        ]
        advice = "Pass skip_missing=True to leave them out. `prefetchd check` lists them all."
        raise DataError(
            f"{missing} of the {missing + size} images that {origin.path} lists are missing from "
            f"{part.summary.root}: {', '.join(some)}{' and more' * (missing > 3)}. "
            + (advice if size else "Name their folder with images=.")
        )
    if not size:
        notes = "".join(f" It has {note}." for note in part.summary.info.notes)
        raise DataError(f"{origin.path} holds no images.{notes} Check the path and split=.")
    if origin.samples not in ("", part.summary.info.samples):
        raise DataError(
            f"{origin.path} has other images or classes than when it was split or selected from. "
            "Do that again, on the data as it is now."
        )
    return part


def _check_alike(parts: list[Part]) -> None:
    shared = {"boxes", "labels"} | set.intersection(*({*p.summary.info.kinds} for p in parts))
    kinds = {}
    for part in parts:
        labelled = part.has_boxes or part.label_form or part.column("labels")[0] >= 0
        main = "boxes" if part.has_boxes else "a class for each image" if labelled else "no labels"
        kinds[" and ".join([main, *sorted(part.summary.info.kinds.keys() - shared)])] = part
    if len(kinds) > 1:
        described = ", and ".join(f"{part.origin.path} has {kind}" for kind, part in kinds.items())
        raise DataError(
            f"These datasets cannot be joined: {described}. Give each kind a loader of its own."
        )


def _classes(part: Part) -> numbering.Classes:
    info, origin = part.summary.info, part.origin
    if chosen := origin.chosen:
        return numbering.Classes(
            origin.path, chosen.names, chosen.category_ids, True, chosen.labels
        )
    names, labels = list(map(class_name, info.classes)), list(range(len(info.classes)))
    numbered = numbering.Classes(origin.path, names, info.category_ids, part.summary.named, labels)
    return numbered.renumbered(origin.classes)


def _info(parts: list[Part], classes: list[numbering.Classes], kinds: KindFields) -> ImageInfo:
    infos = [part.summary.info for part in parts]
    names, ids = classes[0].names, numbering.category_ids(classes)
    if len(parts) == 1:
        return replace(infos[0], classes=names, category_ids=ids, kinds=kinds)
    digest = hashlib.sha256(encode([[i.digest for i in infos], [one.labels for one in classes]]))
    samples = hashlib.sha256("".join(info.samples for info in infos).encode())
    notes = [f"in {part.origin.path}, {note}" for part in parts for note in part.summary.info.notes]
    size = sum(info.size for info in infos)
    return ImageInfo(
        size, digest.hexdigest()[:32], samples.hexdigest()[:16], names, ids, notes, kinds
    )
