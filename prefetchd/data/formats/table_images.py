"""Tables of images with their classes or boxes, as Roboflow, Kaggle and Hugging Face have them."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from prefetchd.data.formats import table_samples, text
from prefetchd.data.formats.plan import DataPlan, Guide
from prefetchd.data.formats.table import TableReader
from prefetchd.data.formats.table_chunks import TableChunk, split_of
from prefetchd.data.formats.table_extras import ExtraColumns
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

_Images = dict[str, tuple[str, ...]]
"""Images by name, each with the cells of its width, height and extras."""


def read(plan: DataPlan, builder: Builder, guide: Guide) -> None:
    """Read the `TableReader` that is the plan's file. Images keep the order of their first rows."""
    reader: TableReader = plan.files[0]
    table, columns = reader
    if any("\ufffd" in columns.names[at] for at in (*columns.one_hot, *columns.values)):
        raise DataError(f"The header of {table.name} is not UTF-8. Save it as UTF-8.")
    if columns.doubt:
        raise DataError(
            f"{table.name} is not a table of images with classes or boxes as it stands: "
            f'{columns.doubt}. Name its columns, as in columns={{"label": "breed"}}, with None for '
            "a role that it lacks."
        )
    builder.has_boxes, builder.names.are_cells = bool(columns.form), True
    for source, _ in (reader, *plan.others):
        if isinstance(source.name, DataPath):
            builder.watch(source.name)
    for name in columns.unread:
        builder.note(Kind.UNREAD_ANNOTATIONS, str(table.name), f"the column {brief(name)}")
    if columns.form:
        _read_boxes(reader, plan.others, builder, guide)
    else:
        table_samples.read(reader, plan.others, builder, guide)


def _read_boxes(
    reader: TableReader, others: Sequence[TableReader], builder: Builder, guide: Guide
) -> None:
    table, of_images, of_objects = reader.table, reader.extras(), reader.extras(of_objects=True)
    by_split = _images(reader, of_images, of_objects, builder)
    for kind, extras in {"extra": of_images, "object_extra": of_objects}.items():
        builder.fields |= {kind: extras.fields()} if extras.roles else {}
    images = by_split.pop(split := guide.choose_split(by_split), {})
    elsewhere = set(chain(*by_split.values()))
    by_split.clear()
    for other in others:
        with contextlib.suppress(DataError):  # It is reported when its own split is read.
            for chunk in other.chunks(builder, "Reading the classes of"):
                other.meet_classes(chunk, builder)
                elsewhere.update(chunk.cells["image"])
    guide.locate(images)
    positions = _add_sized(reader, images, of_images, builder, guide)
    unlisted = guide.unlisted(elsewhere)
    if unlisted and of_images.roles:
        raise DataError(f"{table.name} has no row for {unlisted[0]}, which needs its extras too.")
    for file in builder.progress(unlisted, "Measuring images", lambda file: [builder.root / file]):
        builder.note(Kind.NO_LABELS, builder.add_image(file, file, measured=builder.measure(file)))

    def owners_of(chunk: TableChunk) -> list[int]:
        names = chunk.cells["image"]
        found = {name: positions.get(name.strip(), -1) for name in set(names)}
        owners = list(map(found.__getitem__, names))
        if "split" not in chunk.cells:
            return owners
        ours = {cell for cell in set(chunk.cells["split"]) if split_of(cell) == split}
        rows = zip(owners, chunk.cells["split"], strict=True)
        return [owner if cell in ours else -1 for owner, cell in rows]

    reader.add_boxes(builder, owners_of, of_objects if of_objects.roles else None)


def _images(
    reader: TableReader, of_images: ExtraColumns, of_objects: ExtraColumns, builder: Builder
) -> dict[str, _Images]:
    """Return the images of each split, and meet the classes and extras of all."""
    found: dict[str, _Images] = defaultdict(dict)
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}  # Most images have the same few values.
    for chunk in reader.chunks(builder, "Listing the images of", noting=True):
        reader.meet_classes(chunk, builder)
        of_images.meet(chunk)
        if of_objects.roles:
            of_objects.meet(chunk.only(chunk.boxed()))
        rows = list(chunk.of("image", "split", "width", "height", *of_images.roles))
        for row in dict.fromkeys(rows):
            name, images, cells = row[0].strip(), found[split_of(row[1])], row[2:]
            if not name:
                if reader.table.types or chunk.boxed()[rows.index(row)]:
                    raise chunk.wrong(rows.index(row), table_samples.NAMELESS)
            elif name not in images:
                images[name] = shared.setdefault(cells, cells)
            elif images[name][2:] != cells[2:]:
                raise chunk.wrong(rows.index(row), f"{brief(name)} has other extras than above")
    return {split: images for split, images in found.items() if images}


def _add_sized(
    reader: TableReader, images: _Images, extras: ExtraColumns, builder: Builder, guide: Guide
) -> dict[str, int]:
    """Add the images of a table of boxes, and return the position of each that is on disk."""
    stated, positions = {"width", "height"} <= reader.columns.roles.keys(), {}
    table, row_of = reader.table, reader.row_finder(builder)

    def needs(name: str) -> list[DataPath]:
        file = None if stated or table.member(name) else guide.find(name, True)
        return [builder.root / file] if file else []

    with text.Blame(table.name) as blame:
        for name in builder.progress(list(images), f"Indexing {builder.root.name}", needs):
            (width, height, *cells), blame.place = images.pop(name), f"the size of {name[:200]!r}"
            if not (file := guide.find(name, False, row_of)):
                continue
            member, more = table.member(name), {"extra": extras.parse(cells)} if cells else {}
            size = (text.side(width), text.side(height)) if stated else (0, 0)
            measured = None if stated else builder.measure(file, member)
            image_id = table.image_id(name)
            positions[name] = builder.add_image(image_id, file, size, -1, measured, more, member)
    return positions
