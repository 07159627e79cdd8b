"""Tables of images with their classes or boxes, as Roboflow, Kaggle and Hugging Face have them."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from prefetchd.data.file_names import composed
from prefetchd.data.formats import text
from prefetchd.data.formats.plan import DataPlan, Guide
from prefetchd.data.formats.table_columns import Columns
from prefetchd.data.formats.table_rows import RowSource
from prefetchd.data.index.box_signs import BoxSigns
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.classes import MAX_CLASSES, whole
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage.path import DataPath
from prefetchd.data.targets.given import Annotations
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

_UNNAMED = "object"  # The class of boxes that are given none.
_NO_BOX = frozenset(("", "0", "0.0", "NA", "N/A", "#N/A", "nan", "NaN", "null", "NULL", "None"))
_BETWEEN = re.compile(r"[\s,;]+")


class _Chunk(NamedTuple):
    """Some rows of a table, as the cells of each role."""

    table: RowSource
    numbers: Sequence[int]
    cells: dict[str, Sequence[str]]

    def __call__(self, *roles: str) -> Iterator[tuple[str, ...]]:
        """Yield each row's cells for these roles. A role that the table lacks is blank."""
        return zip(
            *(self.cells.get(role) or [""] * len(self.numbers) for role in roles), strict=True
        )

    def only(self, keep: Sequence[bool]) -> "_Chunk":
        if all(keep):
            return self
        cells: dict[str, Sequence[str]] = {
            role: [*itertools.compress(some, keep)] for role, some in self.cells.items()
        }
        return _Chunk(self.table, [*itertools.compress(self.numbers, keep)], cells)

    def boxed(self) -> list[bool]:
        return [not _NO_BOX.issuperset(box) for box in self(*"0123")]

    def place(self, row: int) -> tuple[str, str]:
        return self.table.place(self.numbers[row])

    def wrong(self, row: int, problem: object) -> DataError:
        return DataError("In {}, {}: {}.".format(*self.place(row), problem))

    def values(self, role: str) -> NDArray[np.float64]:
        """An empty cell is NaN."""
        cells, values = self.cells.get(role, ()), np.full(len(self.numbers), np.nan)
        with contextlib.suppress(ValueError):
            if cells and "_" not in "".join(
                cells
            ):  # Python takes that for a separator of thousands.
                return np.array(list(map(float, cells)))
        for row, cell in enumerate(cells):
            try:
                values[row] = text.optional_number(cell)
            except ValueError as error:
                raise self.wrong(row, error) from None
        return values


class TableReader(NamedTuple):
    """Reads one table, whatever its rows come from."""

    table: RowSource
    columns: Columns

    def chunks(self, builder: Builder, doing: str) -> Iterator[_Chunk]:
        """A box's cells have the roles "0" to "3". One-hot columns become one of labels."""
        table, columns = self
        roles = columns.roles | {str(n): at for n, at in enumerate(columns.box)}
        roles |= {f"hot {at}": at for at in columns.one_hot}
        title = f"{doing} {str(table.name).rpartition('/')[2]}"
        for numbers, cells in table.chunks([*roles.values()], lambda x: builder.report(title, x)):
            chunk = _Chunk(table, numbers, dict(zip(roles, cells, strict=True)))
            if len(columns.box) == 1:
                chunk.cells.update(zip("0123", zip(*_unpacked(chunk), strict=True), strict=True))
            if columns.one_hot:
                chunk.cells["label"] = self._hot_labels(chunk)
            elif columns.form and "label" not in roles:
                chunk.cells["label"] = [_UNNAMED] * len(numbers)
            if "confidence" in roles:  # Open Images gives 0 to a class that the image lacks.
                pairs = zip(chunk.cells.get("label", ()), chunk.cells["confidence"], strict=False)
                chunk.cells["denied"] = ["1" * (whole(sure.strip()) == 0) for _, sure in pairs]
            yield chunk

    def _hot_labels(self, chunk: _Chunk) -> list[str]:
        names = [self.table.header[at].strip() for at in self.columns.one_hot]
        flags = np.nan_to_num([chunk.values(f"hot {at}") for at in self.columns.one_hot]).T
        for row in np.flatnonzero(
            ~np.isin(flags, (0, 1)).all(axis=1) | (flags.sum(axis=1) > 1)
        ).tolist():
            both = " and ".join(brief(names[at]) for at in np.flatnonzero(flags[row])[:2])
            what = f"it sets both {both}" if flags[row].max() == 1 else f"{both} is not 0 or 1"
            raise chunk.wrong(
                row, f"{what}. An image has one class; name their columns with columns="
            )
        return [
            names[at] if on else "" for at, on in zip(flags.argmax(1), flags.max(1), strict=True)
        ]

    def meet_classes(self, chunk: _Chunk, builder: Builder) -> None:
        """In a table of boxes, a row with no box names no class, as "No finding" does not."""
        labels = chunk("label", "number")
        for name, number in set(
            itertools.compress(labels, chunk.boxed()) if self.columns.form else labels
        ):
            builder.label_of(name)
            if name.strip() and (stated := whole(number.strip())) is not None:
                builder.names.state_number(name, stated)
        for at in self.columns.one_hot:
            builder.label_of(self.table.header[at])
        if len(builder.names.met) > MAX_CLASSES:
            raise DataError(f"{self.table.name} has over {MAX_CLASSES:,} classes. Pass columns=.")

    def add_boxes(self, builder: Builder, owners_of: Callable[[_Chunk], list[int]]) -> None:
        """`owners_of` gives the position of each row's image, or -1 for a row to pass over."""

        def objects() -> Iterator[tuple[_Chunk, NDArray[np.int64], NDArray[np.float64]]]:
            for chunk in self.chunks(builder, "Reading the boxes of"):
                owners, boxed = np.array(owners_of(chunk)), np.array(chunk.boxed())
                for row in np.flatnonzero((owners >= 0) & ~boxed).tolist():
                    if (name := chunk.cells["label"][row]) in builder.names.met and name not in (
                        "",
                        _UNNAMED,
                    ):
                        builder.note(Kind.EMPTY_BOX, *chunk.place(row))
                keep = (owners >= 0) & boxed & np.array([not no for (no,) in chunk("denied")])
                if keep.any():
                    chunk = chunk.only(keep.tolist())
                    yield chunk, owners[keep], np.column_stack([*map(chunk.values, "0123")])

        form, signs, fractions = self.columns.form, BoxSigns(), None
        if form == "box":
            for chunk, owners, boxes in objects():
                signs.add(boxes, builder.sizes()[owners], chunk.values("area"))
            if (corners := signs.are_corners()) is None:
                raise DataError(
                    f"In {self.table.name}, the boxes could be corners or have sizes. Name them "
                    'bbox_xyxy or bbox_xywh, or pass columns={"xyxy": ...} or {"xywh": ...}.'
                )
            form = "xyxy" if corners else "xywh"
        final = np.array(builder.names.settle()[2], np.int64)
        for chunk, owners, boxes in objects():
            labels = np.array(list(map(builder.label_of, chunk.cells["label"])))
            if (classless := final[labels] < 0).any():
                raise chunk.wrong(int(classless.argmax()), "the box has no class. Fill it in")
            far, sizes = (abs(boxes) > 1.5).any(axis=1), builder.sizes()[owners]
            if fractions is None:  # In fractions, x and y beside a size could be the centre.
                fractions = not far.any() and (
                    form != "xywh" or "xywh" in (builder.origin.columns or ())
                )
            if fractions and far.any():
                raise chunk.wrong(
                    int(far.argmax()), "the box is in pixels, and others in fractions"
                )
            with np.errstate(over="ignore", invalid="ignore"):
                boxes[:, :2] -= boxes[:, 2:] / 2 if form == "cxcywh" else 0
                boxes[:, 2:] += boxes[:, :2] if form != "xyxy" else 0
                boxes *= np.tile(abs(sizes), 2) if fractions else 1
            if form == "xyxy":
                builder.corner_signs.add(boxes, sizes)
            _add_distinct(
                chunk, np.column_stack([owners, labels, chunk.values("crowd") > 0, boxes]), builder
            )


def read(plan: DataPlan, builder: Builder, guide: Guide) -> None:
    """Read the `TableReader` that is the plan's file. Images keep the order of their first rows."""
    reader: TableReader = plan.files[0]
    (table, columns), builder.names.are_cells = reader, True
    if columns.doubt:
        raise DataError(
            f"{table.name} is not a table of images with classes or boxes as it stands: "
            f'{columns.doubt}. Name its columns, as in columns={{"label": "breed"}}, with None for '
            "a role that it lacks."
        )
    builder.has_boxes = bool(columns.form)
    for other in (reader, *plan.others):
        if isinstance(other.table.name, DataPath):
            builder.watch(other.table.name)
    by_split = _images(reader, builder)
    images = by_split.pop(split := guide.choose_split(by_split), {})
    for other in plan.others:
        with contextlib.suppress(DataError):  # It is reported when its own split is read.
            for chunk in other.chunks(builder, "Reading the classes of"):
                other.meet_classes(chunk, builder)

    def of_others() -> Iterator[str]:
        with contextlib.suppress(DataError):
            for other in plan.others:
                yield from (
                    row[other.columns.roles["image"]].strip() for _, row in other.table.rows()
                )

    guide.locate(images)
    builder.label_of("")  # For an image with no class.
    final, positions = builder.names.settle()[2], dict[str, int]()
    unlisted = (
        guide.unlisted(itertools.chain(*by_split.values(), of_others())) if columns.form else []
    )
    measured = bool(columns.form) and not {"width", "height"} <= columns.roles.keys()
    labelled = max(final, default=-1) >= 0

    def needs(name: str) -> list[DataPath]:
        return [builder.root / file] if measured and (file := guide.find(name, True)) else []

    by_split.clear()
    for name in builder.progress(list(images), f"Indexing {builder.root.name}", needs):
        cells = images.pop(name)
        if not (file := guide.find(name)):
            continue
        if measured:
            positions[name] = builder.add_image(name, file, measured=builder.measure(file))
        elif columns.form:
            with text.Blame(table.name, f"the size of {brief(name)}"):
                positions[name] = builder.add_image(
                    name, file, (text.side(cells[0]), text.side(cells[1]))
                )
        elif final[label := builder.label_of(cells[0])] >= 0 or not labelled:
            builder.add_image(name, file, label=label)
        else:
            builder.note(Kind.NO_CLASS, file)
    for file in builder.progress(unlisted, "Measuring images", lambda file: [builder.root / file]):
        builder.note(Kind.NO_LABELS, builder.add_image(file, file, measured=builder.measure(file)))
    for name in columns.unread:
        builder.note(Kind.UNREAD_ANNOTATIONS, str(table.name), f"the column {brief(name)}")
    if columns.is_labelled and not (labelled or columns.form):
        builder.note(Kind.UNLABELLED_SPLIT, str(table.name), "its column of classes is empty")

    def owners_of(chunk: _Chunk) -> list[int]:
        rows = chunk("image", "split")
        return [positions.get(name.strip(), -1) if _split(s) == split else -1 for name, s in rows]

    if columns.form:
        reader.add_boxes(builder, owners_of)


def _images(reader: TableReader, builder: Builder) -> dict[str, dict[str, tuple[str, str]]]:
    """Return each split's images, each with its width and height, or else with its class."""
    found: dict[str, dict[str, tuple[str, str]]] = {}
    shared: dict[tuple[str, str], tuple[str, str]] = {}  # Most images have the same few values.
    boxed = builder.has_boxes
    builder.label_of("")
    for chunk in reader.chunks(builder, "Listing the images of"):
        reader.meet_classes(chunk, builder)
        rows = list(
            chunk("image", "split", *(("width", "height") if boxed else ("label", "denied")))
        )
        for row, (name, split, first, second) in enumerate(rows):
            if not (name := name.strip()):
                if chunk.boxed()[row] if boxed else first.strip():
                    raise chunk.wrong(row, "it names no image. Fill in its name on every line")
                continue
            images = found.get(split := _split(split)) or found.setdefault(split, {})
            earlier, cells = (
                images.get(name),
                (first, second) if boxed or not second else ("", second),
            )
            if earlier is None or (not boxed and earlier[1]):
                images[name] = shared.setdefault(cells, cells)
            elif not (boxed or second):
                if earlier[0].strip() != first.strip():
                    both = (
                        f"{brief(name)} has the class {brief(first)}, and above {brief(earlier[0])}"
                    )
                    raise chunk.wrong(
                        row, f"{both}. An image has one class, and boxes need columns"
                    )
                builder.note(Kind.REPEATED_OBJECT, *chunk.place(row))
    return found


def _split(cell: str) -> str:
    return cell and composed(cell.strip().lower())


def _unpacked(chunk: _Chunk) -> Iterator[list[str]]:
    for row, cell in enumerate(chunk.cells["0"]):
        inner = cell.strip("[]() ")
        if len(box := [""] * 4 if inner in _NO_BOX else _BETWEEN.split(inner)) != 4:
            raise chunk.wrong(row, f"{brief(cell)} is not one box of four numbers")
        yield box


def _add_distinct(chunk: _Chunk, rows: NDArray[np.float64], builder: Builder) -> None:
    """Add rows of owner, label, crowd and corners, without their exact repeats."""
    kept = np.sort(np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_index=True)[1])
    for row in np.delete(np.arange(len(rows)), kept).tolist():
        builder.note(Kind.REPEATED_OBJECT, *chunk.place(row))
    (owners, labels, crowds), area = rows[kept, :3].T.astype(np.int64), chunk.values("area")[kept]
    boxes = rows[kept, 3:]
    builder.add_objects(
        Annotations(owners, labels, boxes, crowds, area, lambda n: chunk.place(kept[n]))
    )
