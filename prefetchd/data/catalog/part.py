"""Looks up images and their annotations in one index, of the one or more that a dataset joins."""

from __future__ import annotations

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from prefetchd.data.detect import Detection
from prefetchd.data.file_names import on_disk
from prefetchd.data.index.builder import OF_IMAGES, OF_OBJECTS, SPANS
from prefetchd.data.index.findings import Finding, Kind
from prefetchd.data.index.spool import replay
from prefetchd.data.index.store import open_index
from prefetchd.data.origin import Origin
from prefetchd.data.scene import Targets
from prefetchd.data.storage import Storages, join, storage_of
from prefetchd.data.storage.path import DataPath
from prefetchd.data.storage.row_groups import RowGroups, decode_row_groups
from prefetchd.data.targets.held import HeldKinds
from prefetchd.data.targets.labels import PAIR, relabelled
from prefetchd.images import HEAD_BYTES
from prefetchd.images.image_file import ImageFile, Member
from prefetchd.producer import Report
from prefetchd_client.errors import DataError


class IndexedImage(Struct, frozen=True):
    """One image of a dataset: where its file is, and its targets.

    For an image in a shard, `file` is the shard's path and then the name inside it.
    """

    id: int | str
    file: str
    size: tuple[int, int] | None  # The (w, h) that was annotated.
    targets: Targets
    exif: bool = True
    member: Member | None = None
    value_range: tuple[int, int] | None = None
    storages: Storages = storage_of

    @property
    def target(self) -> Any:
        """Its objects, with each column as an attribute, or else its label."""
        targets = self.targets
        if "boxes" in targets:
            return SimpleNamespace(**targets)
        return targets["labels"] if isinstance(targets["labels"], tuple) else int(targets["labels"])

    def expect(self) -> None:
        """Say that it will soon be loaded, with the files that its targets name."""
        name, offset, size = self.member or (self.file, 0, None)
        self.storages(name).expect(name, offset, size)
        for target in self.targets.values():
            if file := getattr(target, "file", None):
                self.storages(file).expect(file)

    def expect_header(self) -> None:
        name, offset, size = self.member or (self.file, 0, HEAD_BYTES)
        self.storages(name).expect(name, offset, min(size, HEAD_BYTES))

    def open(self) -> ImageFile:
        storage = self.storages(self.file)
        return ImageFile(self.file, storage, self.size, self.exif, self.member, self.value_range)


class Part:
    """One dataset on disk, with its index open."""

    def __init__(self, origin: Origin, storages: Storages, report: Report) -> None:
        try:
            found = Detection(origin, storages)
            self._index = open_index(found.plan, found.read, origin, storages, report)
        except OSError as error:
            where = error.filename or origin.path
            raise DataError(f"Cannot read {where}: {error.strerror}.") from None
        self.origin, self.plan = origin, found.plan
        self.summary, self.columns = self._index.summary, self._index.columns
        self.row_groups: RowGroups | None = None
        if "row_groups" in self.columns:
            groups = decode_row_groups(self.columns["row_groups"].tobytes())
            storages = self.row_groups = RowGroups(groups, storages)
        self._root = DataPath(self.summary.root, storages)
        self.label_form: str = self.summary.info.kinds.get("labels", {}).get("form", "")
        self.has_boxes = "boxes" in self.summary.info.kinds
        self._targets = [
            (key.split("/")[1], column, key.startswith(OF_OBJECTS), key.endswith(SPANS))
            for key, column in self.columns.items()
            if key.startswith((OF_OBJECTS, OF_IMAGES))
        ]

    def column(self, name: str) -> NDArray[Any]:
        """A column of targets, for all objects or all images."""
        return next(column for key, column, *_ in self._targets if key == name)

    def labels(self) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float32] | None]:
        """Return how many labels each image has, those end to end, and any values of theirs."""
        column = self.column("labels")
        if not self.label_form:
            starts = self.columns["starts"] if self.has_boxes else np.arange(len(column) + 1)
            return np.diff(starts), column, None
        lengths = column[:, 1] - column[:, 0]
        places = np.arange(lengths.sum()) + (column[:, 1] - lengths.cumsum()).repeat(lengths)
        pairs = self.columns["shapes"][places].view(PAIR)
        return lengths // PAIR.itemsize, pairs["label"], pairs["value"]

    def image_id(self, position: int) -> int | str:
        text = self._text("ids", "id_ends", position)
        return text if self.columns["id_is_text"][position] else int(text)

    def file(self, position: int) -> str:
        return join(self.summary.root, self._text("files", "file_ends", position))

    def extras(self, position: int, kinds: HeldKinds) -> dict[str, Any]:
        start, end = self.column("extra")[position].tolist()
        return dict(kinds["extra"].load({"extra": self.columns["shapes"][start:end]})["extra"])

    def fresh(self, storages: Storages) -> bool:
        try:  # In this order, the folders that are listed answer for the files in them.
            return Detection(self.origin, storages).plan == self.plan and self._index.fresh(
                storages
            )
        except (DataError, OSError):
            return False

    def findings(self) -> Iterator[Finding]:
        for kind, file, detail in replay(self.columns["findings"]):
            name = self._text("files", "file_ends", file) if isinstance(file, int) else file
            yield Finding(Kind[kind], on_disk(join(self.summary.root, name)), detail)

    def entry(self, position: int, labels: NDArray[np.int64], kinds: HeldKinds) -> IndexedImage:
        """Return the image at a position, with its targets.

        `labels` has the whole dataset's label for each of this index's.
        """
        columns, file = self.columns, self.file(position)
        width, height = columns["sizes"][position].tolist()
        member = None
        if len(columns["members"]):
            offset, size, name_length = columns["members"][position].tolist()
            member = Member(on_disk(file[:-name_length]), offset, size)
        targets = kinds.load(self._stored(position))
        stored = targets["labels"]
        targets["labels"] = relabelled(stored, labels)
        if self.origin.chosen and self.has_boxes:  # A region to ignore never had a class.
            targets = kinds.select(targets, (targets["labels"] >= 0) | (stored < 0))
        return IndexedImage(
            self.image_id(position),
            on_disk(file),
            (width, height) if width and height else None,
            targets,
            self.origin.exif,
            member,
            self.origin.value_range,
            self._root.storages,
        )

    def _stored(self, position: int) -> dict[str, Any]:
        """An image's rows of every column of targets, and the root for those that name files."""
        stored: dict[str, Any] = {"root": self._root}
        shapes = self.columns["shapes"]
        starts = self.columns["starts"][position : position + 2].tolist() if self.has_boxes else [0]
        for name, column, of_objects, spans in self._targets:
            rows = column[slice(*starts)] if of_objects else column[position : position + 1]
            values = [shapes[start:end] for start, end in rows.tolist()] if spans else rows
            stored[name] = values if of_objects else values[0]
        return stored

    def _text(self, data: str, ends: str, position: int) -> str:
        start, end = self.columns[ends][position : position + 2].tolist()
        return self.columns[data][start:end].tobytes().decode(errors="surrogatepass")
