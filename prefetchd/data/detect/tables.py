"""Finds a split's table, and works out from its first lines how it is written."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from prefetchd.data.detect import folders, listed, tree
from prefetchd.data.detect.finder import Finder, ImageSearch
from prefetchd.data.detect.splits import choose_split, mentions, split_in
from prefetchd.data.detect.tree import Folder, Search
from prefetchd.data.formats import table_images, table_rows, text
from prefetchd.data.formats.plan import DataPlan
from prefetchd.data.formats.table import TableReader
from prefetchd.data.formats.table_columns import IMAGES, columns_of, plain
from prefetchd.data.formats.table_rows import SAMPLED, TextTable
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

_Named = Mapping[str, list[str]]
_Rows = list[tuple[int, Sequence[str]]]
SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".lst")
_MOST_TITLES, _MOST_TABLES = 20, 32
_BOX = ["box1", "box2", "box3", "box4"]  # With no header, only the numbers tell corners from sizes.


def find(search: Search) -> DataPlan | None:
    origin, top, file = search.origin, search.folder, search.file
    if file and not (search.insists or file.lower().endswith(SUFFIXES)):
        return None
    found, roots = _tables(search)
    if file and not found:
        raise DataError(
            f"{top.path / file} is not a table of images with classes. It opens with "
            f"{brief(top.head(file)[:80])}. Name its columns with columns=."
        )
    labelled = {path: reader for path, reader in found.items() if reader.columns.is_labelled}
    if not (file or search.insists or origin.columns):  # Others count only as a split to predict.
        wanted = labelled and origin.split
        found = labelled | {p: found[p] for p in found if wanted and mentions(p.stem, wanted)}
    if not found:
        return None
    plan = listed.choose(search, found, all("split" in one.columns.roles for one in found.values()))
    rows, columns = plan.files[0]
    if not plan.whole_split and origin.split and "split" not in columns.roles:
        # Its images tell its split, as Kaggle's labels.csv is of train/.
        choose_split(origin, {split_in(roots.get(rows.name, plan.top).seen_from(plan.top)): None})
        plan = replace(plan, whole_split=True)
    if not columns.is_labelled and any({*rows.header} < {*t.header} for t, _ in labelled.values()):
        notes = ((Kind.UNLABELLED_SPLIT, rows.name, "it has no column of classes"),)
        return replace(plan, files=(TableReader(rows, replace(columns, doubt="")),), notes=notes)
    alike = [one for one in plan.others if bool(one.columns.form) == bool(columns.form)]
    names = tree.names_file(top if rows.name.parent == top.path else Folder(rows.name.parent), top)
    return replace(
        plan,
        others=tuple(other for other in alike if other.columns.is_labelled),
        names=() if names == (rows.name,) else names,
        classes=() if columns.form or file else folders.classes_of_a_split(top),
    )


def read(plan: DataPlan, builder: Builder) -> None:
    builder.names.listed = list(plan.classes)
    tree.list_names(plan.names, builder)
    table_images.read(plan, builder, Finder(plan, builder, plan.files[0].table.name))


def agrees(reader: TableReader, root: Folder) -> bool:
    """Tell whether a table's first rows give the images the classes that their folders do."""
    (rows, columns), classes = reader, {folder.name for folder in root.folders}
    by_stem = {tree.stem(name): f.name for f in root.folders[:64] for name in f.images}
    pairs = set()
    for row in rows.sample():
        *way, name = text.local_path(row[columns.roles["image"]].strip()).split("/")
        label = tuple(row[at].strip() for at in columns.one_hot or [columns.roles.get("label", 0)])
        if folder := min(classes & {*way}, default=by_stem.get(name, by_stem.get(tree.stem(name)))):
            pairs.add((folder, label))
    return len(pairs) == len({pair[0] for pair in pairs}) == len({pair[1] for pair in pairs})


def _tables(search: Search) -> tuple[dict[DataPath, TableReader], dict[DataPath, DataPath]]:
    """Return the tables that name images, and the images' folder wherever that was needed."""
    origin, found, roots, misfits = search.origin, {}, {}, []
    files = [(search.folder, search.file)] if search.file else []
    for folder, name in () if search.file else listed.near(search, *SUFFIXES):
        if not ("submission" in name.lower() or tree.is_read_me(name)):
            files.append((folder, name))
    files.sort(key=lambda file: file[1].lower().endswith(".txt") and not split_in(file[1]))
    for folder, name, head in tree.with_heads(files[:_MOST_TABLES]):
        path = folder.path / name
        try:
            with text.Blame(path):
                reader, names = _sniff(path, head, origin.columns or {})
        except DataError as error:
            if search.file or not origin.columns:
                raise
            misfits.append(error)  # It may be some other table, with other columns.
            continue
        if reader and (search.file or any(map(text.is_image, names))):
            found[path] = reader
        if reader and names and (path not in found or (origin.split and not split_in(name))):
            with contextlib.suppress(DataError):  # Reading the table reports it.
                images = search.images.path if search.images else None
                hits, roots[path], _ = ImageSearch(path, images).best(names)
                found |= {path: reader} if hits else {}
    if misfits and search.insists and not found:
        raise misfits[0]
    return found, roots


def _sniff(path: DataPath, head: str, named: _Named) -> tuple[TableReader | None, list[str]]:
    """Return the first reading that has labels, or else that has images, with some of those."""
    lines = head.splitlines(keepends=True)
    if len(head) > 2**15 and lines[1:]:
        lines.pop()  # It may be cut.
    del lines[8 * SAMPLED :]
    first = None
    for rows, given in _readings(path, lines, named):
        sample = [row for _, row in _first_rows(rows, lines)]
        if columns := columns_of(rows.header, sample, given):
            names = [text.local_path(row[columns.roles["image"]].strip()) for row in sample]
            found = TableReader(rows, columns), list(filter(None, names))
            if columns.is_labelled:
                return found
            first = first or found
    return first or (None, [])


def _first_rows(rows: TextTable, lines: list[str]) -> _Rows:
    """Return as many as can be read. Reading the table reports the rest."""
    found: _Rows = []
    with contextlib.suppress(DataError):
        found.extend(itertools.islice(rows.parse(lines), SAMPLED))
    return found


def _readings(
    path: DataPath, lines: list[str], named: _Named
) -> Iterator[tuple[TextTable, _Named]]:
    """Yield each way in which the first lines could be a table, with the columns that it names."""
    if any(line.lstrip().startswith("{") for line in lines[:2]):
        yield TextTable(path, "json", _json_keys(lines)), named
        return
    known = {*IMAGES, *map(plain, itertools.chain(*named.values()))}
    unheaded: list[tuple[str, _Rows, _Rows]] = []
    for separator in "\t;|, ":
        rows = _first_rows(TextTable(path, separator, ()), lines)
        rows = [(line, row) for line, row in rows if sum(map(bool, map(str.strip, row))) > 1]
        # A header lies above the first row that names an image.
        above = list(itertools.takewhile(lambda row: not _image_places(row[1]), rows))
        headers = [(n, row) for n, row in above[:_MOST_TITLES] if known & set(map(plain, row))]
        for line, row in reversed(headers):
            yield TextTable(path, separator, tuple(row), line + 1), named
        if rows[len(above) :] and not headers:
            unheaded.append((separator, above, rows[len(above) :]))
    # These come second, since a mark in a few cells can pass for the separator.
    for separator, above, below in sorted(unheaded, key=lambda one: -len(one[2])):
        data = [row for _, row in below]
        if above and len(above[-1][1]) == len(data[0]) and separator != " ":
            yield TextTable(path, separator, tuple(above[-1][1]), above[-1][0] + 1), named
        elif header := _header_for(data, separator, named):
            box = {"box": _BOX} if _BOX[0] in header and named.keys() <= {"image", "label"} else {}
            yield TextTable(path, separator, header, below[0][0]), {**box, **named}
    matches = [table_rows.LISTED.fullmatch(line.strip()) for line in lines]
    rests = [match[2] for match in matches if match and match[2]]
    if rests and 2 * sum(map(bool, matches)) >= sum(map(bool, map(str.strip, lines))) - 3:
        first = next(number for number, match in enumerate(matches, 1) if match)
        if table_rows.CORNERS_AND_CLASS.match(rests[0]):
            header = "image", "xmin", "ymin", "xmax", "ymax", "class"
            yield TextTable(path, "list", header, first), named
        elif not any(text.is_image(rest) or len(rest.split()) > 3 for rest in rests):
            yield TextTable(path, "list", ("image", "class"), first), named


def _json_keys(lines: list[str]) -> tuple[str, ...]:
    """Once some keys show it to be a table, reading it reports the bad lines."""
    keys: dict[str, None] = {}
    for number, line in enumerate(lines, 1):
        try:
            keys |= {key: None for row in table_rows.flattened(json.loads(line)) for key in row}
        except (ValueError, RecursionError) as error:
            if not (keys or isinstance(error, json.JSONDecodeError)):
                raise ValueError(f"line {number}: {error}") from None
    return tuple(keys)


def _image_places(row: Sequence[str]) -> list[int]:
    return [at for at, cell in enumerate(row) if text.is_image(cell.strip())]


def _header_for(rows: list[Sequence[str]], separator: str, named: _Named) -> tuple[str, ...]:
    """Name the columns of a table that has no header: an image and a class, and perhaps a box."""
    images, width = _image_places(rows[0]), max(at for at, c in enumerate(rows[0], 1) if c.strip())
    if any(map(str.isdecimal, itertools.chain(*named.values()))):  # The user gave their numbers.
        return tuple(map(str, range(len(rows[0]))))
    if width == 2 and len(images) == 1:
        others = [row[1 - images[0]].strip() for row in rows]
        # A caption is no class, and nor is a row's number. Names may have spaces in them.
        if others[0].count(" ") > 3 or len(set(others)) == len(others) > 20:
            return ()
        if images == [1] and (separator != " " or all(map(str.isdecimal, others))):
            return "class", "image"
        return () if separator == " " else ("image", "class")
    if width != 6 or images != [0] or separator == " ":
        return ()
    seconds, lasts = ([r[at].strip() for r in rows if r[5:] and r[at].strip()] for at in (1, 5))
    if all(re.fullmatch(r"[-\d.]+", last) for last in lasts) and _may_be_classes(seconds, lasts):
        raise ValueError("a line's class could be its second value or its last. Pass columns=")
    return "image", *_BOX, "class"


def _may_be_classes(seconds: list[str], lasts: list[str]) -> bool:
    """A class at a line's end is a whole number that stays below the boxes' left edges."""
    if not all(map(str.isdecimal, seconds)):
        return any(map(str.isalpha, seconds))
    return not all(map(str.isdecimal, lasts)) or max(map(int, lasts)) >= max(map(int, seconds))
