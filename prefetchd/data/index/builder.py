"""Collects what a reader reads, has it cleaned, and flattens it into an index's columns."""

from __future__ import annotations

import contextlib
import hashlib
import json
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.file_names import as_text, on_disk
from prefetchd.data.index.box_signs import BoxSigns
from prefetchd.data.index.classes import ClassNames
from prefetchd.data.index.cleaning import Cleaner
from prefetchd.data.index.findings import SPELT_OUT, Kind
from prefetchd.data.index.spool import Journal, Spool, Texts
from prefetchd.data.origin import Origin
from prefetchd.data.outlines import Runs, Shape
from prefetchd.data.storage import Storages, host_of
from prefetchd.data.storage.interface import Unreachable
from prefetchd.data.storage.path import DataPath, ahead
from prefetchd.data.storage.row_groups import RowGroup
from prefetchd.data.storage.stamps import stamp
from prefetchd.data.targets import KINDS
from prefetchd.data.targets.given import Annotations, DatasetFacts
from prefetchd.data.targets.kind import Columns, ImageKind, ObjectKind, TargetKind
from prefetchd.images.image_file import UNMEASURED, BadImage, ImageFile, Member
from prefetchd.producer import Report
from prefetchd_client.errors import DataError
from prefetchd_client.protocol.images import KindFields
from prefetchd_client.protocol.layout import Arrays

T = TypeVar("T")

OF_OBJECTS, OF_IMAGES, SPANS = "objects/", "images/", "/spans"
"""How columns of targets are named. Spans say where in "shapes" each row's bytes are."""
_ROWS_AT_ONCE = 2**12
_SAMPLED = 32


class Row(NamedTuple):
    """One object, for readers that read a small file at a time. `more` is as `Annotations`'."""

    label: int
    box: Sequence[float]
    place: tuple[str, str]
    iscrowd: bool = False
    outline: Shape = None
    keypoints: Sequence[float] = ()
    more: Mapping[str, Any] = {}


class Builder(DatasetFacts):
    """What a reader hands its images and objects to.

    Before it adds any, a reader sets `root` and `has_boxes`, and puts in `more` the names of the
    kinds of target that it will give as `more=`. It sets its classes outright, or by `label_of`.
    A kind that must be told of the dataset before it stores anything goes in `fields` instead.
    """

    def __init__(self, origin: Origin, storages: Storages, report: Report) -> None:
        super().__init__(DataPath("", storages))
        self.origin, self.report = origin, report
        self.has_boxes = False
        self.more: set[str] = {"oriented_boxes"} if origin.oriented else set()
        self.fields: KindFields = {}
        self.row_groups: list[RowGroup] = []  # Where the images lie, if in Parquet.
        self.category_ids: list[int | str] = []
        self.named = True
        self.names = ClassNames(origin)
        self.label_of = self.names.label_of
        self.cleaner, self.corner_signs = Cleaner(self.note), BoxSigns()
        self.counts: Counter[str] = Counter()
        self.findings, self.watched, self.stamps = Journal(), Journal(), hashlib.sha256()
        self.sampled: list[tuple[str, Member | None]] = []  # Some images, spread ever wider.
        self._firsts: dict[Kind, str] = {}
        self._files, self._ids = Texts(), Texts()
        self._id_is_text = array("B")
        self._stated_sizes, self._sizes = array("i"), array("i")
        self._members, self._shapes = Spool(np.int64, 3), Spool()
        self._targets: dict[str, Spool] = {}
        self._images: list[tuple[str, str, Mapping[str, Any]]] = []  # Not yet flushed.
        self._rows: list[tuple[int, Row]] = []

    def __len__(self) -> int:
        return len(self._id_is_text)

    @cached_property
    def _kinds(self) -> list[TargetKind]:
        asked = {"labels": not self.has_boxes, "boxes": self.has_boxes}
        asked |= {"masks": self.origin.masks, "keypoints": self.origin.keypoints}
        more = {*self.more, *self.fields}
        held = [kind for kind in KINDS if asked.get(kind.name, kind.name in more)]
        return [kind(**self.fields.get(kind.name, {})) for kind in held]

    def watch(self, path: DataPath, earlier: bytes | None = None) -> None:
        """Call before reading a file or listing a folder: the index is rebuilt when it changes.

        For one that has been read already, `earlier` is its stamp from before that.
        """
        self.watched.log(str(path))
        self.stamps.update(earlier or stamp(str(path), path.storages))

    def progress(
        self,
        items: Sequence[T],
        title: str,
        needs: Callable[[T], Iterable[DataPath | None]] = lambda _: (),
    ) -> Iterator[T]:
        """Yield the items under a progress bar. `needs` gives the paths that each one reads."""
        step = len(items) // 1000 + 1
        for done, item in enumerate(ahead(items, needs)):
            if done % step == 0:
                self.report(title, done / len(items))
            yield item

    def note(self, kind: Kind, file: str | DataPath | int, detail: str = "") -> None:
        """Record a finding. `file` is an image's position, or a path, perhaps from `root`."""
        self.counts[kind.name] += 1
        self.findings.log((kind.name, file if isinstance(file, int) else str(file), detail))
        if kind in SPELT_OUT:
            self._firsts.setdefault(kind, f" ({as_text(str(file))}: {detail})")

    def notes(self) -> list[str]:
        """Return a line for each kind of finding."""
        found = [kind for kind in Kind if self.counts[kind.name]]
        return [f"{k.text}: {self.counts[k.name]}{self._firsts.get(k, '')}" for k in found]

    def number_classes(self, count: int) -> None:
        """Set classes that have only numbers, which `classes=` may then name."""
        self.classes, self.category_ids = list(map(str, range(count))), list(range(count))
        self.named = False

    def measure(self, file: str, member: Member | None = None) -> tuple[int, int]:
        """Return an image's (w, h) from its header. An unreadable one fails when it is loaded."""
        path = self.root / file
        if not member:
            self.watch(path)
        try:
            return ImageFile(str(path), path.storage, None, self.origin.exif, member).size
        except (OSError, BadImage) as error:
            # An object's version would not change when an outage ends, or a key is renewed.
            if host_of(str(path)) and isinstance(error, Unreachable | PermissionError):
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
        member: Member | None = None,
    ) -> int:
        """Add an image and return its position. `file` starts from `root`, and sizes are (w, h).

        A size that is unknown is (0, 0).
        With a `member`, `file` is its archive's path and then a name. All images have one, or none.
        """
        position = len(self._id_is_text)
        if self.has_boxes and not measured and not all(stated):  # Boxes are clipped to it.
            measured = self.measure(file, member)
            self.note(Kind.NO_SIZE, position)
        if position >= len(self.sampled) ** 3 // 8 and len(self.sampled) < _SAMPLED:
            self.sampled.append((file, member))
        if member:
            inner = as_text(str(self.root / file).removeprefix(member.archive))
            self._members.add([member.offset, member.size, len(inner)])
        self._id_is_text.append(isinstance(image_id, str))
        self._stated_sizes.extend(stated)
        self._sizes.extend(measured or stated)
        self._images.append((str(image_id), file, {"labels": label, **more}))
        if len(self._images) >= _ROWS_AT_ONCE:
            self._flush_images()
        return position

    def add_rows(self, owner: int, rows: Sequence[Row]) -> None:
        """Add all the objects of the image at the position `owner`, without exact repeats."""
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
        """Return each image's (w, h) so far. No image can be added while this view is held."""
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
        images, self._images = self._images, []
        self._ids.extend(as_text(image_id) for image_id, _, _ in images)
        self._files.extend(as_text(file) for _, file, _ in images)
        for kind in self._kinds:
            if isinstance(kind, ImageKind):
                self._store(OF_IMAGES, kind.store([given.get(kind.name) for _, _, given in images]))

    def _flush_rows(self) -> None:
        owners, rows = [owner for owner, _ in self._rows], [row for _, row in self._rows]
        self._rows = []
        annotations = Annotations(
            owners,
            [row.label for row in rows],
            [row.box for row in rows],
            [row.iscrowd for row in rows],
            np.zeros(len(rows)),
            lambda number: rows[number].place,
            lambda number: rows[number].outline,
            lambda number: rows[number].keypoints,
            lambda number: rows[number].more,
        )
        self.corner_signs.add(np.reshape(annotations.boxes, (-1, 4)), self.sizes()[owners])
        self.add_objects(annotations)

    def samples_digest(self) -> str:
        digest = hashlib.sha256(json.dumps(self.classes).encode())
        for texts in (self._ids, self._files):
            digest.update(texts.data.array().data)
            digest.update(texts.ends)
        digest.update(self._stated_sizes)
        return digest.hexdigest()[:16]

    def finish(self) -> Arrays:
        """Return the index's columns.

        Image i owns objects starts[i] to starts[i + 1], in the order that they were added.
        """
        self._flush_images()
        columns: Arrays = {
            "files": self._files.data.array(),
            "file_ends": np.asarray(self._files.ends),
            "ids": self._ids.data.array(),
            "id_ends": np.asarray(self._ids.ends),
            "id_is_text": np.asarray(self._id_is_text),
            "sizes": np.asarray(self._sizes).reshape(-1, 2),
            "members": self._members.array(),
        }
        columns |= self._object_columns() if self.has_boxes else {}
        columns |= {n: spool.array() for n, spool in self._targets.items() if n not in columns}
        columns["shapes"] = self._shapes.array()
        if self.names.met or self.names.listed:
            self.classes, self.named, labels = self.names.settle()
            self.category_ids = list(range(len(self.classes)))
            name = f"{OF_OBJECTS if self.has_boxes else OF_IMAGES}labels"
            if name in columns:  # Else images have several, which were given as final labels.
                columns[name] = _take(np.array([*labels, -1], np.int32), columns[name])
        return columns

    def kind_fields(self) -> KindFields:
        """The kinds of target that were stored, each with what it remembers of the dataset."""
        for kind in self._kinds:
            kind.finish(self)
        return {kind.name: vars(kind) for kind in self._kinds}

    def _object_columns(self) -> Arrays:
        self._flush_rows()
        self.cleaner.finish(self.origin.path)
        self.corner_signs.refuse_sizes(self.origin.path)
        self._refuse_turned_boxes()
        owners = self._targets.pop(f"{OF_OBJECTS}owners").array()
        columns = {n: s.array() for n, s in self._targets.items() if n.startswith(OF_OBJECTS)}
        if (owners[1:] < owners[:-1]).any():
            order = np.argsort(owners, kind="stable")
            columns = {name: _take(column, order) for name, column in columns.items()}
            owners = _take(owners, order)
        starts = np.searchsorted(owners, np.arange(len(self) + 1, dtype=np.int32))
        return columns | {"starts": starts}

    def _refuse_turned_boxes(self) -> None:
        """Refuse boxes that fit a photo only in its other orientation, if EXIF turns the photo."""
        names, ends = self._files.data.array(), self._files.ends
        for at in sorted(self.cleaner.sideways) if self.origin.exif else ():
            name = names[ends[at] : ends[at + 1]].tobytes().decode(errors="surrogatepass")
            path = self.root / on_disk(name)
            with contextlib.suppress(OSError, BadImage):
                image = ImageFile(str(path), path.storage)
                if image.size != (image.width, image.height):
                    raise DataError(
                        f"EXIF turns {path}, and a box of it fits only with its width and height "
                        "swapped. If boxes were drawn on the upright picture, state that size, or "
                        "none. If they were drawn on the stored picture, pass exif=False."
                    )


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
