"""Finds a split's Parquet files, and picks their columns. A table from Python is one such file."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from prefetchd.data.detect import tree
from prefetchd.data.detect.finder import Finder
from prefetchd.data.detect.shard_files import find_shards
from prefetchd.data.detect.tree import Search
from prefetchd.data.formats import table_images, text
from prefetchd.data.formats.parquet import ParquetTable
from prefetchd.data.formats.plan import DataPlan
from prefetchd.data.formats.table import TableReader
from prefetchd.data.formats.table_columns import IMAGES, columns_of, plain
from prefetchd.data.index.builder import Builder
from prefetchd.data.origin import Origin
from prefetchd.data.storage.path import DataPath
from prefetchd.data.storage.row_groups import RowGroups
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

_SUFFIXES = {b"\x89PNG": ".png", b"II*\0": ".tif", b"MM\0*": ".tif"}  # These may have 16 bits.


def find(search: Search) -> DataPlan | None:
    plan = find_shards(search, (".parquet",), "data")
    return plan and replace(plan, names=()) if search.origin.table else plan


def read(plan: DataPlan, builder: Builder) -> None:
    origin = builder.origin
    for file in () if origin.table else (*plan.files, *plan.others):  # A copy never changes.
        builder.watch(file)
    reader, table = _reader(plan.files, origin)
    tree.list_names(plan.names, builder)
    if "label" in reader.columns.roles:
        listed = table.class_names(reader.columns.roles["label"])
        builder.names.listed = listed or builder.names.listed
    others = []
    for file in plan.others if reader.columns.is_labelled else ():
        try:
            other = _reader([file], origin)[0]
        except DataError:  # It is reported when its own split is read.
            continue
        alike = other.columns.roles.keys() == reader.columns.roles.keys()
        others += [other] if alike and other.columns.form == reader.columns.form else []
    guide = Finder if table.embedded is None else _ImagesInside
    plan, lister = replace(plan, files=(reader,), others=tuple(others)), plan.files[0]
    table_images.read(plan, builder, guide(plan, builder, lister))


def _reader(files: Sequence[DataPath], origin: Origin) -> tuple[TableReader, ParquetTable]:
    named = dict(origin.columns or {})
    table = ParquetTable(files, origin.table and origin.path, named)
    header, holders = table.header, table.image_columns()
    for name in table.refusals.keys() & {"objects", "annotations"}:  # They would have had roles.
        raise DataError(table.refusals[name])
    if holders and "image" not in named:
        named["image"] = [header[min(holders, key=lambda at: plain(header[at]) not in IMAGES)]]
    # Class names say that a column holds classes, even if it is of floats, as pandas makes them.
    types = ["int" if origin.classes and kind == "float" else kind for kind in table.types]
    with text.Blame(table.name):
        columns = columns_of(header, table.sample(), named, types, table.outer)
        if not columns:
            raise ValueError(
                f'none of {brief(list(header))} names images. Pass columns={{"image": ...}}'
            )
        if unfit := {*holders} & {*columns.extras, *columns.image_extras}:
            raise ValueError(f"{brief(header[min(unfit)])} holds bytes, not numbers or text")
    if origin.table and columns.form == "box" and header[columns.box[0]] == "boxes":
        columns = replace(columns, form="xyxy")  # As a batch's targets and a detector's are.
    image = columns.roles["image"]
    if image in holders and table.row_groups(image):
        table.embedded = image
    unread = (*columns.unread, *(header[at] for at in holders if at != image))
    return TableReader(table, replace(columns, unread=tuple(dict.fromkeys(unread)))), table


class _ImagesInside(Finder):
    """The guide of a table that holds its images' bytes. An image is named by its file and row."""

    def locate(self, names: Iterable[str]) -> None:
        builder, self._table = self._builder, self._plan.files[0].table
        builder.row_groups = groups = self._table.row_groups(self._table.embedded)
        storage = RowGroups(groups, self._lister.storages)
        # A copy's name follows its bytes, which a checkpoint must not depend on.
        builder.root = root = DataPath(builder.origin.table or str(self._plan.top), storage)
        self._suffix = _SUFFIXES.get(storage.read(groups[0].file, groups[0].first, 4)[0], "")
        self._ways = {str(file): file.prefix_from(root) for file in self._table.files}

    def find(
        self, name: str, quietly: bool = False, place: Callable[[str], str] | None = None
    ) -> str:
        way, row = self._ways[self._table.member(name).archive], self._table.place(int(name))[1]
        return f"{way}{row}{self._suffix}"
