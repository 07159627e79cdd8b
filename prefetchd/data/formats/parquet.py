"""Parquet files as a table: nested objects become a row each, and images may lie inside."""

import bisect
import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from prefetchd.data.formats.table_columns import IMAGES, names_boxes, plain
from prefetchd.data.formats.table_rows import SAMPLED, Rows, RowSource
from prefetchd.data.formats.table_samples import NO_CLASS
from prefetchd.data.storage.arrow import arrow, open_parquet, parquet_errors
from prefetchd.data.storage.path import DataPath
from prefetchd.data.storage.python_tables import REFUSALS
from prefetchd.data.storage.row_groups import RowGroup
from prefetchd.data.storage.stamps import stamp
from prefetchd.images.image_file import Member
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

_CHUNK_ROWS = 2**13
_ANY_SIZE = 2**31  # An image's length is known only once its row group has been read.


class _Leaf(NamedTuple):
    """One column of the table, which may lie inside structs and lists of them."""

    path: tuple[str, ...]
    type: Any  # Of one cell.
    of_objects: bool


class ParquetTable(RowSource):
    """The rows of some Parquet files, end to end and numbered from 0.

    In the column of images that lie inside the files, a cell is the row's number.
    """

    unit = "row"

    def __init__(
        self, files: Sequence[DataPath], shown: str | None, named: Mapping[str, list[str]]
    ) -> None:
        """Messages use the name `shown`, if given. `named` is the user's `columns=`."""
        self.files, self._shown = files, shown
        self.name = shown or f"{files[0]}{' and the other files' * (len(files) > 1)}"
        self._footers = [self._footer(file) for file in files]
        self._starts = [0, *itertools.accumulate(footer.num_rows for footer in self._footers)]
        schemas = [footer.schema.to_arrow_schema() for footer in self._footers]
        self._leaves = _leaves(schemas[0], named)
        for file, schema in zip(files, schemas, strict=True):
            paths = {leaf.path for leaf in _leaves(schema, named)}
            if odd := paths ^ {leaf.path for leaf in self._leaves}:
                raise DataError(
                    f"Only one of {files[0]} and {file} has {brief('.'.join(min(odd)))}."
                )
        self.refusals = json.loads((self._footers[0].metadata or {}).get(REFUSALS, "{}"))
        self.header = _header(self._leaves)
        self._features = [_features(footer.metadata or {}) for footer in self._footers]
        self.types = [
            "text"
            if self.class_names(at) and _type_name(leaf.type) == "int"
            else _type_name(leaf.type)
            for at, leaf in enumerate(self._leaves)
        ]
        nested = any(leaf.of_objects for leaf in self._leaves)
        self.outer = [at for at, leaf in enumerate(self._leaves) if nested and not leaf.of_objects]
        self.embedded: int | None = None  # The column whose images are read from the files.

    def image_columns(self) -> list[int]:
        """Return the columns of bytes, and of Hugging Face's images, which have bytes or a path."""
        return [at for at, leaf in enumerate(self._leaves) if _holds_images(leaf.type)]

    def class_names(self, at: int) -> list[str]:
        """Return the classes that the files list for a column, in their order."""
        each = (_class_names(features, self._leaves[at].path) for features in self._features)
        return list(dict.fromkeys(itertools.chain(*each)))

    def row_groups(self, at: int) -> list[RowGroup]:
        """Return where a column's images lie, or nothing if it holds only their paths."""
        leaf = self._leaves[at]
        path = [*leaf.path, "bytes"] if arrow().types.is_struct(leaf.type) else list(leaf.path)
        groups, empty = [], 0
        for file, footer, first in zip(self.files, self._footers, self._starts, strict=False):
            names = [footer.schema.column(n).path for n in range(footer.num_columns)]
            version = b"" if self._shown else stamp(str(file), file.storages)
            for number in range(footer.num_row_groups):
                group = footer.row_group(number)
                chunk = group.column(names.index(".".join(path)))
                known = chunk.is_stats_set and chunk.statistics.has_null_count
                nulls = chunk.statistics.null_count if known else 0
                empty += nulls if chunk.physical_type == "BYTE_ARRAY" else group.num_rows
                size, rows = chunk.total_uncompressed_size, group.num_rows
                groups.append(RowGroup(str(file), version, path, number, first, rows, size))
                first += rows
        if 0 < empty < self._starts[-1]:
            self._refuse_missing_bytes(path)
        return [] if empty else [group for group in groups if group.rows]

    def _refuse_missing_bytes(self, path: list[str]) -> None:
        for first, _, batch in self._batches([".".join(path)], 64):
            missing = _reach(batch, path, False)[0].is_null().to_pylist()
            if any(missing):
                where = "{}, {}".format(*self.place(first + missing.index(True)))
                raise DataError(f"In {where}: it has no image bytes, and other rows have.")

    def place(self, number: int) -> tuple[str, str]:
        which = bisect.bisect(self._starts, number) - 1
        return self._shown or str(self.files[which]), f"row {number - self._starts[which]}"

    def member(self, image: str) -> Member | None:
        if self.embedded is None:
            return None
        row = int(image)
        return Member(str(self.files[bisect.bisect(self._starts, row) - 1]), row, _ANY_SIZE)

    def image_id(self, image: str) -> int | str:
        return image if self.embedded is None else int(image)

    def rows(self, report: Callable[[float], None] = lambda _: None) -> Rows:
        """Yield every column, without checking that the lists of a row have one length."""
        for numbers, cells in self._chunks(range(len(self.header)), SAMPLED, strict=False):
            yield from zip(numbers, zip(*cells, strict=True), strict=True)

    def chunks(
        self, columns: Sequence[int], report: Callable[[float], None]
    ) -> Iterator[tuple[Sequence[int], Sequence[Sequence[str]]]]:
        for name in {self._leaves[at].path[0] for at in columns} & self.refusals.keys():
            raise DataError(self.refusals[name])
        for numbers, cells in self._chunks(columns, _CHUNK_ROWS, strict=True):
            report(numbers[0] / self._starts[-1])
            yield numbers, cells

    def _footer(self, file: DataPath) -> Any:
        with parquet_errors(str(file)):
            return open_parquet(str(file), file.storage).metadata

    def _batches(self, columns: list[str], size: int) -> Iterator[tuple[int, int, Any]]:
        """Yield the number of each batch's first row, that of its file, and the batch."""
        for which, (file, first) in enumerate(zip(self.files, self._starts, strict=False)):
            with parquet_errors(str(file)):
                opened = open_parquet(str(file), file.storage, self._footers[which])
                for batch in opened.iter_batches(size, columns=columns, use_threads=False):
                    if batch.num_rows:
                        yield first, which, batch
                    first += batch.num_rows

    def _chunks(
        self, columns: Sequence[int], size: int, strict: bool
    ) -> Iterator[tuple[list[int], list[list[str]]]]:
        paths = {at: path for at in columns if (path := self._text_path(at))}
        wanted = {self._stored_name(at, path) for at, path in paths.items()}
        for first, which, batch in self._batches(sorted(wanted), size):
            found = {at: _reach(batch, paths[at], self._leaves[at].of_objects) for at in paths}
            lengths = {at: counts for at, (_, counts) in found.items() if counts is not None}
            longest = np.max([np.zeros(batch.num_rows, np.int64), *lengths.values()], axis=0)
            if strict:
                self._refuse_ragged(first, lengths, longest)
            spread = np.maximum(longest, 1)  # An image with no objects keeps one row.
            parents = np.arange(batch.num_rows).repeat(spread)
            within = np.arange(len(parents)) - (spread.cumsum() - spread)[parents]
            numbers = (first + parents).tolist()
            cells = {at: [""] * len(numbers) for at in columns}
            for at, (values, counts) in found.items():
                texts = _texts(values, _class_names(self._features[which], paths[at]))
                places = parents
                if counts is not None:
                    places = (counts.cumsum() - counts)[parents] + within
                    places[within >= counts[parents]] = -1
                if counts is not None or len(parents) > len(texts):
                    texts = list(map([*texts, ""].__getitem__, places.tolist()))
                cells[at] = texts
            if self.embedded in cells:
                cells[self.embedded] = list(map(str, numbers))
            yield numbers, [cells[at] for at in columns]

    def _text_path(self, at: int) -> tuple[str, ...]:
        """Return the way to a column's text. Of images, only the paths are text."""
        path, kind = self._leaves[at][:2]
        if not _holds_images(kind):
            return path
        has_path = arrow().types.is_struct(kind) and kind.get_field_index("path") >= 0
        return (*path, "path") if has_path else ()

    def _stored_name(self, at: int, path: tuple[str, ...]) -> str:
        """Name no more than is needed of a struct, since it may hold images too."""
        inner = _holds_images(self._leaves[at].type) and not self._leaves[at].of_objects
        return ".".join(path) if inner else path[0]

    def _refuse_ragged(self, first: int, lengths: dict[int, Any], longest: Any) -> None:
        for counts in lengths.values():
            if len(rows := np.flatnonzero(counts != longest)):
                each = ", ".join(
                    f"{n[rows[0]]} in {brief(self.header[at])}" for at, n in lengths.items()
                )
                where = "{}, {}".format(*self.place(first + int(rows[0])))
                raise DataError(f"In {where}: its lists differ in length, with {each}.")


def _is_list(kind: Any) -> bool:
    types = arrow().types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _holds_images(kind: Any) -> bool:
    if arrow().types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return "binary" in str(kind).partition("<")[0]


def _leaves(schema: Any, named: Mapping[str, list[str]]) -> list[_Leaf]:
    """Flatten structs. Lists are of objects only where they hold boxes, or lie beside those."""
    is_struct, of_images = arrow().types.is_struct, named.get("image_extra", ())

    def are_boxes(leaves: list[_Leaf]) -> bool:
        return names_boxes([".".join(leaf.path) for leaf in leaves], named)

    def walk(path: tuple[str, ...], kind: Any, listed: bool) -> Iterator[_Leaf]:
        if _is_list(kind) and is_struct(kind.value_type) and not listed:
            inner = list(walk(path, kind.value_type, True))
            yield from inner if are_boxes(inner) else [_Leaf(path, kind, False)]
        elif is_struct(kind) and not _holds_images(kind):
            for field in kind:
                yield from walk((*path, field.name), field.type, listed)
        else:
            yield _Leaf(path, kind, listed)

    def lists_boxes(leaf: _Leaf) -> bool:
        inner = leaf.type.value_type if _is_list(leaf.type) else None
        if inner is None or leaf.of_objects or not are_boxes([leaf]):
            return False
        return _is_list(inner) or bool(inner == arrow().null())

    leaves = [leaf for field in schema for leaf in walk((field.name,), field.type, False)]
    holders = {leaf.path[:-1] for leaf in leaves if lists_boxes(leaf)}
    for at, (path, kind, listed) in enumerate(leaves):
        if _is_list(kind) and not listed and path[:-1] in holders and path[-1] not in of_images:
            leaves[at] = _Leaf(path, kind.value_type, True)
    return leaves


def _header(leaves: list[_Leaf]) -> tuple[str, ...]:
    """Name columns by their last part. Of two with one name, the objects' keeps it, but for ids."""
    counts, header = Counter(leaf.path[-1] for leaf in leaves), []
    for path, _, of_objects in leaves:
        name, is_id = path[-1], plain(path[-1]) in IMAGES and path[-1] != "name"
        if counts[name] > 1 and len(path) > 1 and (is_id or not of_objects):
            name = ".".join(path)
        elif counts[name] > 1 and not (of_objects or is_id):
            name = f"image.{name}"
        header.append(name)
    return tuple(header)


def _type_name(kind: Any) -> str:
    types = arrow().types
    kind = kind.value_type if types.is_dictionary(kind) else kind
    if _is_list(kind):
        return "floats" if _type_name(kind.value_type) == "float" else "list"
    if types.is_integer(kind) or types.is_boolean(kind):
        return "int"
    if types.is_floating(kind) or types.is_decimal(kind):
        return "float"
    return "json" if types.is_nested(kind) and not _holds_images(kind) else "text"


def _reach(batch: Any, path: Sequence[str], of_objects: bool) -> tuple[Any, Any]:
    """Return a column's values, and for objects how many of them each row has."""
    values, counts = batch.column(path[0]), None
    for name in [*path[1:], None]:
        if of_objects and counts is None and _is_list(values.type):
            counts = values.value_lengths().fill_null(0).to_numpy().astype(np.int64)
            values = values.flatten()
        values = values if name is None else arrow().compute.struct_field(values, [name])
    return values, counts


def _texts(values: Any, names: list[str]) -> list[str]:
    """Write values as a table's cells. Numbers become the `names` of their classes, if given."""
    pyarrow = arrow()
    values = values.dictionary_decode() if pyarrow.types.is_dictionary(values.type) else values

    def named(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(named, value))
        if type(value) is not int or not names:
            return int(value) if isinstance(value, bool) else value
        if not -1 <= value < len(names):
            raise ValueError(f"it has the class {value}, and names for 0 to {len(names) - 1}")
        return NO_CLASS if value < 0 else names[value]

    if pyarrow.types.is_nested(values.type):
        return ["" if v is None else json.dumps(named(v), default=str) for v in values.to_pylist()]
    if names and pyarrow.types.is_integer(values.type):
        return ["" if value is None else named(value) for value in values.to_pylist()]
    values = values.cast("int8") if pyarrow.types.is_boolean(values.type) else values
    return list(values.cast("large_string").fill_null("").to_pylist())


def _features(metadata: dict[bytes, bytes]) -> Any:
    """Return the description of the columns that Hugging Face's datasets writes, if it is there."""
    try:
        return json.loads(metadata[b"huggingface"])["info"]["features"]
    except (KeyError, TypeError, ValueError):
        return {}


def _class_names(features: Any, path: Sequence[str]) -> list[str]:
    """Return a ClassLabel's names. One that stands twice is numbered, to remain two classes."""
    for name in [*path, "names"]:
        while isinstance(features, list) or (isinstance(features, dict) and name not in features):
            features = features.get("feature") if isinstance(features, dict) else features[0]
        features = features[name] if isinstance(features, dict) else None
    seen, names = Counter[str](), []
    for name in map(str, features if isinstance(features, list) else ()):
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names
