"""Where a table's rows come from: CSV and its kin, a plain list, or records such as JSON lines."""

import csv
import io
import itertools
import json
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from prefetchd.data.formats import text
from prefetchd.data.formats.table_columns import CLASSES, PACKED, plain
from prefetchd.data.storage.path import DataPath
from prefetchd.images.image_file import Member

SAMPLED = 200
"""How many of a table's first rows show what its columns hold."""
LISTED = re.compile(rf'"?(.+?(?:{"|".join(text.IMAGE_SUFFIXES)}))"?(?:\s+(.*))?', re.IGNORECASE)
CORNERS_AND_CLASS = re.compile(r"([-\d.]+),([-\d.]+),([-\d.]+),([-\d.]+),(\d+)")
_FENCE = "```"  # Which a table that was copied from Markdown lies between.
_MAX_LINE, _CHUNK_ROWS = 2**20, 2**11  # Larger chunks outgrow the processor's cache.

Rows = Iterator[tuple[int, Sequence[str]]]
"""Each row's number, such as its line, and a cell of text for each column."""


class RowSource:
    """Rows from any source, which can be read several times. A subclass gives `rows`."""

    name: object
    header: tuple[str, ...]
    unit = "line"  # What messages call a row.
    types: Sequence[str] = ()
    """If the source has them, each column's: "int", "float" or "text", or with cells of JSON,
    "floats" for lists of those, "list" for other lists, and "json" for anything else."""

    @property
    def has_decimal_commas(self) -> bool:
        """Whether it is written as spreadsheets write tables where the comma is decimal."""
        return False

    def rows(self, report: Callable[[float], None] = lambda _: None) -> Rows:
        raise NotImplementedError

    def place(self, number: int) -> tuple[str, str]:
        """Return the file and the place in it, for messages about a row."""
        return str(self.name), f"{self.unit} {number}"

    def member(self, image: str) -> Member | None:
        """Return where the image that a cell names lies, if the table holds its bytes."""
        return None

    def image_id(self, image: str) -> int | str:
        return image

    def sample(self) -> list[Sequence[str]]:
        return [row for _, row in itertools.islice(self.rows(), SAMPLED)]

    def chunks(
        self, columns: Sequence[int], report: Callable[[float], None]
    ) -> Iterator[tuple[Sequence[int], Sequence[Sequence[str]]]]:
        """Yield some thousands of rows at a time: their numbers, and the cells of these columns."""
        pick = operator.itemgetter(*columns, 0)
        rows = self.rows(report)
        while some := [(number, pick(row)) for number, row in itertools.islice(rows, _CHUNK_ROWS)]:
            numbers, picked = zip(*some, strict=True)
            yield numbers, list(zip(*picked, strict=True))[:-1]


@dataclass(frozen=True)
class TextTable(RowSource):
    """A file whose `syntax` is a separator, "json" or "list". Its rows start at line `first`."""

    name: DataPath
    syntax: str
    header: tuple[str, ...]
    first: int = 0

    @property
    def has_decimal_commas(self) -> bool:
        return self.syntax == ";"

    def rows(self, report: Callable[[float], None] = lambda _: None) -> Rows:
        def blocks() -> Iterator[list[str]]:
            while block := content.read(2**16) + content.readline(_MAX_LINE):
                *lines, last = io.StringIO(block).readlines()
                yield lines
                if len(last) >= _MAX_LINE:
                    raise ValueError("a line is too long: the limit is 1 MiB")
                yield [last.rstrip("\x1a")]
                report(stream.tell() / size)

        size = self.name.stat().size
        with self.name.stream() as stream, text.decoded(stream, "surrogateescape") as content:
            yield from self.parse(itertools.chain.from_iterable(blocks()))

    def parse(self, lines: Iterable[str]) -> Rows:
        """Skip titles, empty rows and repeats of the header."""
        header, width, number = list(self.header), len(self.header), 0
        with text.Blame(self.name) as blame:
            try:
                for row, number in self._split(lines):
                    if number < self.first or not any(row) or row == header:
                        continue
                    if len(row) != width and width:
                        if row[0].startswith(_FENCE):
                            continue
                        if any(map(str.strip, row[width:])):
                            number -= 1
                            raise ValueError(
                                f"it has {len(row)} values for {width} columns. Put quotes around "
                                "a value that has the separator in it"
                            )
                        row = [*row, *[""] * width][:width]
                    yield number, row
            except csv.Error as error:
                raise ValueError(error) from None
            finally:
                blame.place = f"line {number + 1}"

    def _split(self, lines: Iterable[str]) -> Iterator[tuple[list[str], int]]:
        if len(self.syntax) > 1:
            return self._records(lines)
        reader = csv.reader(lines, delimiter=self.syntax, skipinitialspace=True, strict=True)
        numbers = map(operator.attrgetter("line_num"), itertools.repeat(reader))
        return zip(reader, numbers, strict=False)  # A generator here would slow indexing.

    def _records(self, lines: Iterable[str]) -> Iterator[tuple[list[str], int]]:
        for number, line in enumerate(map(str.strip, lines), 1):
            if not line or line.startswith(("#", "//", _FENCE)):
                yield [], number
            elif self.syntax == "json":
                yield from ((row, number) for row in cells_of(json.loads(line), self.header))
            else:
                yield from ((row, number) for row in _of_list(line, len(self.header)))


class RecordTable(RowSource):
    """Records such as {"image": "a.jpg", "objects": [...]}, each with its number."""

    unit = "sample"

    def __init__(self, name: object, records: Callable[[], Iterable[tuple[int, object]]]) -> None:
        self.name, self._records, keys = name, records, dict[str, str]()
        for number, record in itertools.islice(records(), SAMPLED):
            with text.Blame(*self.place(number)):
                keys |= {key: "" for row in flattened(record) for key in row}
        self.header = tuple(keys)

    def rows(self, report: Callable[[float], None] = lambda _: None) -> Rows:
        for number, record in self._records():
            with text.Blame(*self.place(number)):
                yield from ((number, row) for row in cells_of(record, self.header))


def _of_list(line: str, width: int) -> list[list[str]]:
    """Read "a.jpg 1", or as Keras' YOLO has it, "a.jpg 40,30,60,50,0 ..."."""
    if not (match := LISTED.fullmatch(line)):
        return [[line]]  # A title, or else an image that will be missed.
    name, rest = match[1], match[2] or ""
    if width == 2:
        if re.fullmatch(r"[-\d.]+([\s,]+[-\d.]+)+", rest):
            raise ValueError(f"{rest[:40]!r} is several numbers. An image has one class")
        return [[name, rest]]
    boxes = [CORNERS_AND_CLASS.fullmatch(box) for box in rest.split()]
    if not all(boxes):
        raise ValueError("its boxes are not each xmin,ymin,xmax,ymax,class")
    return [[name, *box.groups()] for box in boxes if box] or [[name]]


def cells_of(record: object, header: Sequence[str]) -> Iterator[list[str]]:
    for row in flattened(record):
        if any("box" in key and key not in header for key in row):
            raise ValueError("it has boxes, and the first records have none. Put it first")
        yield [row.get(key, "") for key in header]


def flattened(record: object) -> Iterator[dict[str, str]]:
    """Yield a record as rows: one for each object in it, or else one for its image.

    Objects are a list of records, or lists side by side, as in Hugging Face's "objects".
    """
    if not isinstance(record, dict):
        raise ValueError("it is not a JSON object, in braces")
    outer = {plain(key): value for key, value in record.items()}
    nested = outer.pop("objects", None), outer.pop("annotations", None)
    inner: Any = next((value for value in nested if isinstance(value, list | dict)), None)
    boxes = next((outer[key] for key in PACKED if isinstance(outer.get(key), list)), None)
    if inner is None and boxes is not None and all(isinstance(box, list) for box in boxes):
        known = *PACKED, *CLASSES, "area", "iscrowd"
        lists = {key: value for key, value in outer.items() if isinstance(value, list)}
        inner = {k: outer.pop(k) for k in lists if k in known or len(lists[k]) == len(boxes)}
    if isinstance(inner, dict):
        lists = {key: value for key, value in inner.items() if isinstance(value, list)}
        if len(set(map(len, lists.values()))) > 1:
            raise ValueError(f"its lists {', '.join(map(repr, lists))} differ in length")
        rows = zip(*lists.values(), strict=True)
        inner = [inner | dict(zip(lists, row, strict=True)) for row in rows]
    for part in inner or [{}]:
        if not isinstance(part, dict):
            raise ValueError("its objects are not records in braces")
        parts = {plain(key): value for key, value in part.items() if key not in ("id", "image_id")}
        # The image's own class is not that of objects which have theirs.
        apart = inner is not None and (not part or parts.keys() & CLASSES)
        own = {"image" * bool(apart and key in CLASSES) + key: outer[key] for key in outer}
        yield {key: _cell(key, value) for key, value in (own | parts).items()}


def _cell(key: str, value: object) -> str:
    if key in CLASSES and isinstance(value, list | dict):
        if isinstance(value, dict) or (value and isinstance(value[0], dict)):
            raise ValueError(f'its {key} is not one number or name. Boxes go under "objects"')
        value = value if len(value) > 1 else value[0] if value else None
    if isinstance(value, list):
        return json.dumps(value)
    return "" if value is None else str(int(value) if isinstance(value, bool) else value)
