"""Collects what a source reads, has it cleaned, and flattens it into an index's columns."""

from __future__ import annotations

import hashlib
import json
import os
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.file_names import as_text, composed
from prefetchd.data.images.image_file import UNMEASURED, BadImage, ImageFile
from prefetchd.data.index.cleaning import Annotations, Cleaner, Shape
from prefetchd.data.index.findings import Kind
from prefetchd.data.index.spool import Journal, Spool, Texts
from prefetchd.data.origin import Origin
from prefetchd.data.storage.path import DataPath
from prefetchd.data.storage.stamps import StampDigest
from prefetchd_client.wire.layout import Arrays

_OBJECT_COLUMNS: dict[str, tuple[Any, ...]] = {
    "owners": (np.int32,),
    "labels": (np.int32,),
    "boxes": (np.float32, 4),
    "iscrowd": (np.uint8,),
    "area": (np.float32,),
    "outlines": (np.int64, 2),  # These two say where in the column "shapes".
    "keypoints": (np.int64, 2),
}
_ROWS_AT_ONCE = 2**12


class Row(NamedTuple):
    """One object, for sources that read a small file at a time."""

    label: int
    box: Sequence[float]
    place: tuple[str, str]
    iscrowd: bool = False
    outline: Shape = None
    keypoints: Sequence[float] = ()


class Builder:
    """A source sets `root`, `has_boxes`, and its classes: outright, or through `label_of`."""

    def __init__(self, origin: Origin) -> None:
        self.masks, self.keypoints, self._origin = origin.masks, origin.keypoints, origin
        self.root = DataPath()
        self.has_boxes = False
        self.classes: list[str] = []
        self.category_ids: list[int | str] = []
        self.named = True
        self.mirrored_keypoints: list[int] | None = None
        self.skeleton: list[tuple[int, int]] = []
        self.cleaner = Cleaner(self.note)
        self.counts: Counter[str] = Counter()
        self.findings, self.watched, self.stamps = Journal(), Journal(), StampDigest()
        self._met: dict[str, int] = {}
        self._files, self._ids = Texts(), Texts()
        self._id_is_text = array("B")
        self._stated_sizes, self._sizes, self._image_labels = array("i"), array("i"), array("i")
        self._members, self._shapes = Spool(np.int64, 3), Spool()
        self._objects = {name: Spool(*kind) for name, kind in _OBJECT_COLUMNS.items()}
        self._rows: list[tuple[int, Row]] = []

    def __len__(self) -> int:
        return len(self._id_is_text)

    def watch(self, path: str | os.PathLike[str]) -> None:
        """Call before reading a file or listing a folder: the index is rebuilt when it changes."""
        self.watched.log(str(path))
        self.stamps.add(str(path))

    def note(self, kind: Kind, file: str | os.PathLike[str] | int, detail: str = "") -> None:
        """`file` is an image's position, or a path, which may be relative to `root`."""
        self.counts[kind.name] += 1
        self.findings.log((kind.name, file if isinstance(file, int) else str(file), detail))

    def label_of(self, name: str) -> int:
        """For classes that are known only by being met. They are sorted by name in the end."""
        return self._met.setdefault(composed(name), len(self._met))

    def number_classes(self, count: int) -> None:
        """For classes that have only numbers, which `classes=` may then name."""
        self.classes, self.category_ids = list(map(str, range(count))), list(range(count))
        self.named = False

    def measure(self, file: str) -> tuple[int, int]:
        """An image's (w, h) from its header. One that is unreadable fails when it is loaded."""
        path = os.path.join(self.root, file)
        self.watch(path)
        try:
            return ImageFile(path, exif=self._origin.exif).size
        except (OSError, BadImage):
            return UNMEASURED

    def add_image(
        self,
        image_id: int | str,
        file: str,
        stated: tuple[int, int] = (0, 0),
        label: int = -1,
        measured: tuple[int, int] | None = None,
    ) -> int:
        """Returns its position. `file` is relative to `root`. Sizes are (w, h), or 0 if unknown."""
        position = len(self._id_is_text)
        if self.has_boxes and not measured and not all(stated):  # Boxes are clipped to it.
            measured = self.measure(file)
            self.note(Kind.NO_SIZE, position)
        self._files.add(as_text(file))
        self._ids.add(as_text(image_id) if isinstance(image_id, str) else str(image_id))
        self._id_is_text.append(isinstance(image_id, str))
        self._stated_sizes.extend(stated)
        self._sizes.extend(measured or stated)
        self._image_labels.append(label)
        return position

    def add_member(self, key: str, shard: str, name: str, span: Sequence[int], label: int) -> None:
        """An image inside an archive, at (offset, size). A dataset has only these, or none."""
        self.add_image(key, f"{shard}/{name}", label=label)
        self._members.add([*span, len(as_text(name)) + 1])

    def add_rows(self, owner: int, rows: Sequence[Row]) -> None:
        self._rows += [(owner, row) for row in rows]
        if len(self._rows) >= _ROWS_AT_ONCE:
            self._flush_rows()

    def add_objects(self, annotations: Annotations) -> None:
        sizes = np.frombuffer(self._sizes, np.int32).reshape(-1, 2)
        for name, kept in self.cleaner.clean(
            annotations, sizes, self.masks, self.keypoints
        ).items():
            self._objects[name].add(self._shapes.write_each(kept) if type(kept) is list else kept)

    def _flush_rows(self) -> None:
        owners, rows = [owner for owner, _ in self._rows], [row for _, row in self._rows]
        self._rows = []
        annotations = Annotations(
            owners,
            [row.label for row in rows],
            [row.box for row in rows],
            [row.iscrowd for row in rows],
            np.zeros(len(rows)),
            lambda number: rows[number].outline,
            lambda number: rows[number].keypoints,
            lambda number: rows[number].place,
        )
        self.add_objects(annotations)

    def samples_digest(self) -> str:
        digest = hashlib.sha256(json.dumps(self.classes).encode())
        for texts in (self._ids, self._files):
            digest.update(texts.data.array().data)
            digest.update(texts.ends)
        digest.update(self._stated_sizes)
        return digest.hexdigest()[:16]

    def finish(self) -> Arrays:
        """Image i owns objects starts[i] to starts[i + 1], in the order that they were added."""
        columns: Arrays = {
            "files": self._files.data.array(),
            "file_ends": np.asarray(self._files.ends),
            "ids": self._ids.data.array(),
            "id_ends": np.asarray(self._ids.ends),
            "id_is_text": np.asarray(self._id_is_text),
            "sizes": np.asarray(self._sizes).reshape(-1, 2),
            "members": self._members.array(),
        }
        if self.has_boxes:
            columns |= self._object_columns()
        else:
            columns["labels"] = np.asarray(self._image_labels)
        if self._met:
            self.classes, self.category_ids = sorted(self._met), list(range(len(self._met)))
            ranks = np.argsort([self._met[name] for name in self.classes]).astype(np.int32)
            columns["labels"] = _take(np.append(ranks, np.int32(-1)), columns["labels"])
        return columns

    def _object_columns(self) -> Arrays:
        if self._rows:
            self._flush_rows()
        self.cleaner.finish(self._origin.path)
        owners = self._objects.pop("owners").array()
        columns = {name: spool.array() for name, spool in self._objects.items()}
        for name, wanted in (("outlines", self.masks), ("keypoints", self.keypoints)):
            if not wanted:
                del columns[name]
        if (owners[1:] < owners[:-1]).any():
            order = np.argsort(owners, kind="stable")
            columns = {name: _take(column, order) for name, column in columns.items()}
            owners = _take(owners, order)
        starts = np.searchsorted(owners, np.arange(len(self) + 1, dtype=np.int32))
        return columns | {"starts": starts, "shapes": self._shapes.array()}


def _take(column: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
    """`column[rows]`, on disk."""
    taken = Spool(column.dtype, *column.shape[1:])
    for start in range(0, len(rows), 2**16):
        taken.add(column[rows[start : start + 2**16]])
    return taken.array()
