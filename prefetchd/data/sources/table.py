"""Tables of images with their classes or boxes, as Roboflow, Kaggle and Hugging Face have them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from prefetchd.data.file_names import composed
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.origin import Origin
from prefetchd.data.sources import table_file, text
from prefetchd.data.sources.files import files_near, is_image
from prefetchd.data.sources.locator import ImageLocator, image_folder, suffixer
from prefetchd.data.sources.source import collector_paused, reporting
from prefetchd.data.sources.splits import InnerSplit, choose_file, split_in
from prefetchd.data.sources.table_columns import BOX, CLASS, HEIGHT, IMAGE, SPLIT, WIDTH, Cells
from prefetchd.data.sources.table_file import TableFile
from prefetchd.data.sources.table_objects import (
    UNNAMED,
    BoxAdder,
    Chunk,
    has_object,
    labels_for,
    settled_form,
)
from prefetchd.data.storage import ahead
from prefetchd.data.storage.path import DataPath
from prefetchd.producer import Report
from prefetchd_client.errors import DataError

_MOST_TRIED = 32


def find(origin: Origin, path: DataPath) -> TableSource | None:
    images = DataPath(origin.images) if origin.images else None
    tables: dict[DataPath, tuple[TableFile, DataPath]] = {}
    if path.is_file() and (origin.format or path.name.lower().endswith(table_file.SUFFIXES)):
        table = table_file.sniff(path) or _refuse(path)
        tables[path] = table, images or image_folder(path, table.some_images()) or path.parent
    elif path.is_dir():
        near = [own for own in files_near(path, *table_file.SUFFIXES) if _may_be_table(own)]
        near.sort(key=lambda file: file.suffix.lower() == ".txt" and not split_in(file.stem))
        for found in filter(None, map(table_file.sniff, ahead(near[:_MOST_TRIED], lambda f: [f]))):
            names = found.some_images()
            root = images or image_folder(found.path, names)
            if root or (len(found.syntax) == 1 and any(map(is_image, names))):
                tables[found.path] = found, root or found.path.parent
    if not tables:
        return None
    file, split = choose_file(origin, path, list(tables))
    table, root = tables[file]
    if len(tables) == 1 and origin.split and split_in(root.name) == split_in(origin.split) != "":
        split = split._replace(named=True)  # As Kaggle's labels.csv is of train/.
    others = [own for own, _ in tables.values() if own != table and origin.classes is None]
    alike = [own for own in others if bool(own.columns.form) == bool(table.columns.form)]
    top = path if path.is_dir() else file.parent
    listed = text.find_names([file.parent, top])
    return TableSource(table, root, split, tuple(alike), None if listed == file else listed)


def _may_be_table(file: DataPath) -> bool:
    return "submission" not in file.name.lower() and not text.is_read_me(file.name)


def _refuse(file: DataPath) -> TableFile:
    opening = "".join(text.first_lines(file)[:1])[:200]
    raise DataError(
        f"{file} is not a table of images with classes or boxes. It opens with {opening!r}. Name "
        "its columns filename and class, with xmin, ymin, xmax and ymax for boxes."
    )


@dataclass(frozen=True)
class TableSource:
    """The source for one table, or the rows of one split in it. Images keep their first order."""

    file: TableFile
    root: DataPath
    split: InnerSplit
    others: tuple[TableFile, ...]  # The other splits give their classes, so that labels agree.
    names: DataPath | None

    @collector_paused()
    def read(self, builder: Builder, report: Report) -> None:
        path, columns = self.file.path, self.file.columns
        builder.root, builder.has_boxes = self.root, bool(columns.form)
        classes: set[str] = set()
        by_split = self._images(classes, builder, report)
        split = self.split.choose(by_split)
        images = by_split.pop(split, {})
        by_split.clear()
        for other in self.others:
            with contextlib.suppress(DataError):  # It is reported when its own split is read.
                for rows, _ in _chunks(other, builder, report, "Reading the classes of"):
                    classes.update(_classes(other, rows))
        if columns.form and columns.places[CLASS] < 0:
            labels = {"": labels_for([UNNAMED], None, path, builder)[UNNAMED]}
        else:
            labels = labels_for(classes, self.names, path, builder)
        for name in columns.unread:
            detail = f"the column {name!r}. Name it class, or xmin and so on, or remove it"
            builder.note(Kind.UNREAD_ANNOTATIONS, path, detail)
        if classes and not "".join(classes).strip() and not columns.form:
            builder.note(Kind.UNREAD_ANNOTATIONS, path, "its column of classes is empty")
        positions = self._add_images(images, labels, builder, report)
        if form := columns.form:
            if form == "open":
                form = settled_form(self._objects(split, positions, builder, report), path, builder)
            adder = BoxAdder(form, labels, builder)
            for chunk in self._objects(split, positions, builder, report):
                adder.add(chunk)

    def _images(
        self, classes: set[str], builder: Builder, report: Report
    ) -> dict[str, dict[str, Cells]]:
        """For each split, each image with its class, or with its width and height."""
        found: dict[str, dict[str, Cells]] = {}
        shared: dict[Cells, Cells] = {}  # Most images have the same few values.
        own = slice(WIDTH, HEIGHT + 1) if builder.has_boxes else slice(CLASS, CLASS + 1)
        for rows, lines in _chunks(self.file, builder, report, "Listing the images of"):
            classes.update(_classes(self.file, rows))
            if len(classes) > text.MAX_CLASSES:
                raise DataError(
                    f"{self.file.path} has over {text.MAX_CLASSES:,} classes. Name the column of "
                    "classes class."
                )
            for row, line in zip(rows, lines, strict=True):
                name, value = row[IMAGE].strip(), row[own]
                if not name:
                    if has_object(row):
                        raise DataError(
                            f"In {self.file.path}, line {line} names no image. Fill in its name on "
                            "every line."
                        )
                    continue
                images = found.get(split := _split_of(row)) or found.setdefault(split, {})
                if (first := images.get(name)) is None:
                    images[name] = shared.setdefault(value, value)
                elif not builder.has_boxes:
                    self._repeated(name, first[0], value[0], line, builder)
        return found

    def _repeated(self, name: str, first: str, second: str, line: int, builder: Builder) -> None:
        if first.strip() != second.strip():
            raise DataError(
                f"In {self.file.path}, line {line}: {name!r} has the class {second!r}, and above "
                f"{first!r}. An image has one class, and boxes need columns such as xmin."
            )
        builder.note(Kind.REPEATED_OBJECT, self.file.path, f"line {line}")

    def _add_images(
        self, images: dict[str, Cells], labels: dict[str, int], builder: Builder, report: Report
    ) -> dict[str, int]:
        """Returns the position of each image that is on disk."""
        suffixed, positions = suffixer(builder), {}
        locator = ImageLocator(builder, map(suffixed, images), self.file.path)
        measured = builder.has_boxes and min(self.file.columns.places[WIDTH : HEIGHT + 1]) < 0

        def needs(name: str) -> list[DataPath]:
            file = locator.where(suffixed(name)) if measured else None
            return [self.root / file] if file else []

        for name in reporting(list(images), f"Indexing {self.root.name}", report, needs):
            value = images.pop(name)
            if not (file := locator.find(suffixed(name))):
                continue
            if measured:
                positions[name] = builder.add_image(name, file, measured=builder.measure(file))
            elif builder.has_boxes:
                try:
                    size = text.side(value[0]), text.side(value[1])
                except ValueError as error:
                    raise DataError(
                        f"In {self.file.path}, the size of {name!r}: {error}."
                    ) from None
                positions[name] = builder.add_image(name, file, size)
            elif (label := labels[value[0]]) >= 0 or not builder.classes:
                builder.add_image(name, file, label=label)
            else:
                builder.note(Kind.NO_CLASS, file)
        return positions

    def _objects(
        self, split: str, positions: dict[str, int], builder: Builder, report: Report
    ) -> Iterator[Chunk]:
        path = str(self.file.path)
        for rows, lines in _chunks(self.file, builder, report, "Reading the boxes of"):
            owners = [positions.get(row[IMAGE].strip(), -1) for row in rows]
            kept = [
                at
                for at, row in enumerate(rows)
                if owners[at] >= 0
                and _split_of(row) == split
                and (row[BOX.start].strip() or has_object(row))
            ]
            if kept:
                own = [lines[at] for at in kept]
                yield Chunk(
                    [rows[at] for at in kept],
                    np.array(owners, np.int64)[kept],
                    lambda number, own=own: (path, f"line {own[number]}"),  # type: ignore[misc]
                )


def _chunks(
    table: TableFile, builder: Builder, report: Report, doing: str
) -> Iterator[tuple[list[Cells], list[int]]]:
    builder.watch(table.path)
    for rows, lines, done in table.chunks():
        yield rows, lines
        report(f"{doing} {table.path.name}", done)


def _split_of(row: Cells) -> str:
    return row[SPLIT] and composed(row[SPLIT].strip().lower())


def _classes(table: TableFile, rows: list[Cells]) -> set[str]:
    return {row[CLASS] for row in rows} | {name for _, name in table.columns.one_hot}
