"""Collects what a source reads, has it cleaned, and flattens it into an index's columns."""

from __future__ import annotations

import hashlib
import json
import os
import unicodedata
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.file_names import as_text, composed
from prefetchd.data.index.cleaning import Annotations, Cleaner, Shape
from prefetchd.data.index.findings import Kind
from prefetchd.data.index.spool import Journal, Spool, Texts
from prefetchd.data.origin import Origin
from prefetchd.data.outlines import Runs
from prefetchd.data.storage import host_of, join, storage_of
from prefetchd.data.storage.interface import Unreachable
from prefetchd.data.storage.path import DataPath
from prefetchd.data.storage.stamps import StampDigest
from prefetchd.data.targets import KINDS
from prefetchd.data.targets.kind import Columns, ImageKind, ObjectKind, TargetKind
from prefetchd.images.image_file import UNMEASURED, BadImage, ImageFile, Member
from prefetchd_client.protocol.images import KindFields
from prefetchd_client.protocol.layout import Arrays

OF_OBJECTS, OF_IMAGES, SPANS = "objects/", "images/", "/spans"
"""How columns of targets are named. Spans say where in "shapes" each row's bytes are."""
_ROWS_AT_ONCE = 2**12
_SAMPLED = 32


class Row(NamedTuple):
    """One object, for sources that read a small file at a time. `more` is as `Annotations`'."""

    label: int
    box: Sequence[float]
    place: tuple[str, str]
    iscrowd: bool = False
    outline: Shape = None
    keypoints: Sequence[float] = ()
    more: Mapping[str, Any] = {}


class Builder:
    """What a source hands its images and objects to.

    Before it adds any, a source sets `root` and `has_boxes`, and puts in `more` the names of the
    kinds of target that it will give as `more=`. It sets its classes outright, or by `label_of`.
    """

    def __init__(self, origin: Origin) -> None:
        self.masks, self.keypoints, self._origin = origin.masks, origin.keypoints, origin
        self.root = DataPath()
        self.has_boxes = False
        self.more: set[str] = {"oriented_boxes"} if origin.oriented else set()
        self.map_colours: list[tuple[int, int, int]] = []  # By label, where a file lists them.
        self.map_layout = ""  # "voc", "ade20k" or "cityscapes", which number their maps their way.
        self.classes: list[str] = []
        self.category_ids: list[int | str] = []
        self.named = True
        self.mirrored_keypoints: list[int] | None = None
        self.skeleton: list[tuple[int, int]] = []
        self.cleaner = Cleaner(self.note)
        self.counts: Counter[str] = Counter()
        self.findings, self.watched, self.stamps = Journal(), Journal(), StampDigest()
        self.sampled: list[str] = []  # Some of the images' files, spread ever wider.
        self._doubts: dict[Kind, tuple[str | int, str]] = {}  # The first of each kind.
        self._met: dict[str, int] = {}
        self._files, self._ids = Texts(), Texts()
        self._id_is_text = array("B")
        self._stated_sizes, self._sizes = array("i"), array("i")
        self._members, self._shapes = Spool(np.int64, 3), Spool()
        self._targets: dict[str, Spool] = {}
        self._of_images: list[Mapping[str, Any]] = []
        self._rows: list[tuple[int, Row]] = []

    def __len__(self) -> int:
        return len(self._id_is_text)

    @cached_property
    def _kinds(self) -> list[TargetKind]:
        asked = {"labels": not self.has_boxes, "boxes": self.has_boxes}
        asked |= {"masks": self.masks, "keypoints": self.keypoints}
        return [kind() for kind in KINDS if asked.get(kind.name, kind.name in self.more)]

    def watch(self, path: str | os.PathLike[str]) -> None:
        """Call before reading a file or listing a folder: the index is rebuilt when it changes."""
        self.watched.log(str(path))
        self.stamps.add(str(path))

    def note(self, kind: Kind, file: str | os.PathLike[str] | int, detail: str = "") -> None:
        """`file` is an image's position, or a path, which may be relative to `root`."""
        self.counts[kind.name] += 1
        place = file if isinstance(file, int) else str(file)
        self.findings.log((kind.name, place, detail))
        if kind.outcome == "doubtful":
            self._doubts.setdefault(kind, (place, detail))

    def notes(self) -> list[str]:
        """A line for each kind of finding. A doubt is the user's to settle, so it is spelt out."""
        lines = {kind: f"{kind.text}: {n}" for kind in Kind if (n := self.counts[kind.name])}
        for kind, (file, detail) in self._doubts.items():
            lines[kind] += f" ({as_text(str(file))}: {detail})"
        return list(lines.values())

    def label_of(self, name: str) -> int:
        """For classes that are known only by being met. They are sorted by name in the end."""
        known = self._met.get(name)
        return self._met.setdefault(composed(name), len(self._met)) if known is None else known

    def doubt_twins(self) -> None:
        """For classes that were typed, and not picked from a list. A letter's case may be meant."""
        first: dict[str, str] = {}
        for name in self.classes:
            plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".\0")
            other = first.setdefault("".join(plain.split()), name)
            if other != name and len(name) > 1:
                detail = f"{other!r} and {name!r} get two labels. If they are one, spell them alike"
                self.note(Kind.TWIN_CLASSES, self.root, detail)

    def number_classes(self, count: int) -> None:
        """For classes that have only numbers, which `classes=` may then name."""
        self.classes, self.category_ids = list(map(str, range(count))), list(range(count))
        self.named = False

    def measure(self, file: str, member: Member | None = None) -> tuple[int, int]:
        """An image's (w, h) from its header. One that is unreadable fails when it is loaded."""
        path = join(str(self.root), file)
        if not member:
            self.watch(path)
        try:
            return ImageFile(
                path, exif=self._origin.exif, member=member, storage=storage_of(path)
            ).size
        except (OSError, BadImage) as error:
            # An object's version would not change when an outage ends, or a key is renewed.
            if host_of(path) and isinstance(error, Unreachable | PermissionError):
                raise
            return UNMEASURED

    def add_image(
        self,
        image_id: int | str,
        file: str,
        stated: tuple[int, int] = (0, 0),
        label: int = -1,
        measured: tuple[int, int] | None = None,
        more: Mapping[str, Any] = {},
    ) -> int:
        """Returns its position. `file` is relative to `root`. Sizes are (w, h), or 0 if unknown."""
        position = len(self._id_is_text)
        if self.has_boxes and not measured and not all(stated):  # Boxes are clipped to it.
            measured = self.measure(file)
            self.note(Kind.NO_SIZE, position)
        if position >= len(self.sampled) ** 3 // 8 and len(self.sampled) < _SAMPLED:
            self.sampled.append(file)
        self._files.add(as_text(file))
        self._ids.add(as_text(image_id) if isinstance(image_id, str) else str(image_id))
        self._id_is_text.append(isinstance(image_id, str))
        self._stated_sizes.extend(stated)
        self._sizes.extend(measured or stated)
        self._of_images.append({"labels": label, **more})
        if len(self._of_images) >= _ROWS_AT_ONCE:
            self._flush_images()
        return position

    def add_member(self, key: str, shard: str, name: str, span: Sequence[int], label: int) -> int:
        """An image inside an archive, at (offset, size). A dataset has only these, or none."""
        file, member = f"{shard}/{name}", Member(join(str(self.root), shard), *span)
        self._members.add([*span, len(as_text(name)) + 1])
        measured = self.measure(file, member) if self.has_boxes else None
        return self.add_image(key, file, label=label, measured=measured)

    def add_rows(self, owner: int, rows: Sequence[Row]) -> None:
        """All of one image's objects."""
        seen: dict[tuple[float, ...], list[Row]] = {}
        for row in rows:
            alike = seen.setdefault((row.label, *row.box), [])
            if alike and any(_is_repeat(row, other) for other in alike[-8:]):
                self.note(Kind.REPEATED_OBJECT, *row.place)
            else:
                alike.append(row)
                self._rows.append((owner, row))
        if len(self._rows) >= _ROWS_AT_ONCE:
            self._flush_rows()

    def sizes(self) -> NDArray[np.int32]:
        """Each image's (w, h) so far. No image can be added while this view is held."""
        return np.frombuffer(self._sizes, np.int32).reshape(-1, 2)

    def add_objects(self, annotations: Annotations) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            kept = self.cleaner.clean(annotations, self.sizes())
            columns: Columns = {"owners": np.asarray(annotations.owners, np.int32)[kept.numbers]}
            for kind in self._kinds:
                columns |= kind.store(kept) if isinstance(kind, ObjectKind) else {}
        self._store(OF_OBJECTS, columns)

    def _store(self, prefix: str, columns: Columns) -> None:
        for name, rows in columns.items():
            if isinstance(rows, list):
                name, rows = name + SPANS, self._shapes.write_each(rows)
            self._targets.setdefault(prefix + name, Spool(rows.dtype, *rows.shape[1:])).add(rows)

    def _flush_images(self) -> None:
        for kind in self._kinds:
            if isinstance(kind, ImageKind):
                self._store(OF_IMAGES, kind.store([own.get(kind.name) for own in self._of_images]))
        self._of_images = []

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
            lambda number: rows[number].more,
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
        self._flush_images()
        columns |= self._object_columns() if self.has_boxes else {}
        columns |= {name: own.array() for name, own in self._targets.items() if name not in columns}
        columns["shapes"] = self._shapes.array()
        if self._met:
            self.classes, self.category_ids = sorted(self._met), list(range(len(self._met)))
            self.doubt_twins()
            ranks = np.argsort([self._met[name] for name in self.classes]).astype(np.int32)
            name = f"{OF_OBJECTS if self.has_boxes else OF_IMAGES}labels"
            columns[name] = _take(np.append(ranks, np.int32(-1)), columns[name])
        return columns

    def kind_fields(self) -> KindFields:
        """The kinds of target that were stored, each with what it remembers of the dataset."""
        for kind in self._kinds:
            kind.finish(self)
        return {kind.name: vars(kind) for kind in self._kinds}

    def _object_columns(self) -> Arrays:
        self._flush_rows()
        self.cleaner.finish(self._origin.path)
        owners = self._targets.pop(f"{OF_OBJECTS}owners").array()
        columns = {n: own.array() for n, own in self._targets.items() if n.startswith(OF_OBJECTS)}
        if (owners[1:] < owners[:-1]).any():
            order = np.argsort(owners, kind="stable")
            columns = {name: _take(column, order) for name, column in columns.items()}
            owners = _take(owners, order)
        starts = np.searchsorted(owners, np.arange(len(self) + 1, dtype=np.int32))
        return columns | {"starts": starts}


def _is_repeat(row: Row, other: Row) -> bool:
    if isinstance(row.outline, Runs) or isinstance(other.outline, Runs):
        return False
    return row._replace(place=other.place) == other


def _take(column: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
    """`column[rows]`, on disk."""
    taken = Spool(column.dtype, *column.shape[1:])
    for start in range(0, len(rows), 2**16):
        taken.add(column[rows[start : start + 2**16]])
    return taken.array()
