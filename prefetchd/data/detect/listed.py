"""Finds the one file that lists a split's images: COCO's JSON, CVAT's XML, or a table."""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from prefetchd.data.detect.finder import Finder, ImageSearch
from prefetchd.data.detect.folders import classes_of_a_split
from prefetchd.data.detect.splits import choose_split, is_split_name, mentions, split_in
from prefetchd.data.detect.tree import (
    File,
    Search,
    is_read_me,
    list_names,
    names_file,
    stem,
    with_heads,
)
from prefetchd.data.formats import table, text
from prefetchd.data.formats.plan import DataPlan, Guide
from prefetchd.data.formats.table import TableReader
from prefetchd.data.formats.table_columns import IMAGES, columns_of, plain
from prefetchd.data.formats.table_rows import (
    CORNERS_AND_CLASS,
    LISTED,
    SAMPLED,
    TextTable,
    flattened,
)
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

T = TypeVar("T")
Named = Mapping[str, list[str]]

_TABLES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".lst")
_MOST_TITLES, _MOST_TABLES = 20, 32
_BOX = ("box1", "box2", "box3", "box4")


def find(suffix: str, recognises: Callable[[str, str], bool], search: Search) -> DataPlan | None:
    if search.file:
        head = (
            ""
            if suffix == ".json"
            else search.folder.head(search.file) * search.file.lower().endswith(suffix)
        )
        taken = (
            search.insists
            or search.file.lower().endswith(".json") * (suffix == ".json")
            or recognises("", head)
        )
        files = [(search.folder, search.file)] * bool(taken)
    else:
        files = [
            (f, name)
            for f, name, head in with_heads(_near(search, suffix))
            if recognises(name, head)
        ]
    # COCO's own download has captions and keypoints beside the boxes.
    for prefix in ("person_keypoints", "instances")[not search.origin.keypoints :]:
        if taken_folders := [folder for folder, name in files if name.startswith(prefix)]:
            files = [
                (f, n)
                for f, n in files
                if n.startswith(prefix) or (f not in taken_folders and is_split_name(f.name))
            ]
    return (
        _choose(search, {folder.path / name: folder.path / name for folder, name in files})
        if files
        else None
    )


def read(
    reader: Callable[[DataPlan, Builder, Guide], None], plan: DataPlan, builder: Builder
) -> None:
    reader(plan, builder, Finder(plan, builder, plan.files[0]))


def _near(search: Search, *suffixes: str) -> list[File]:
    """Return the files that may each annotate a split: in the folder, or a level or two down."""
    # More folders than splits could account for are classes, and too many to list each time.
    inner = search.folder.folders if len(search.folder.folders) <= 32 else []
    folders = [
        search.folder,
        *inner,
        *filter(None, (folder.child("annotations") for folder in inner)),
    ]
    found = [(folder, folder.files(*suffixes)) for folder in folders]
    # Likewise, so many files are one for each image.
    return [(folder, name) for folder, names in found if len(names) <= 256 for name in names]


def _choose(
    search: Search, found: Mapping[DataPath, object], splits_inside: bool = False
) -> DataPlan:
    """Pick the file of the split that is wanted. One that is named for none may hold several."""
    origin, top = search.origin, search.folder.parent if search.file else search.folder
    splits = {stem(file.seen_from(top.path)): file for file in found}
    if len(splits) < len(found):
        splits = {file.seen_from(top.path): file for file in found}
    (name, file), *more = splits.items()
    named = split_in(file.stem) or is_split_name(file.parent.name)
    whole = bool(
        more or (origin.split and mentions(name, origin.split)) or (named and not splits_inside)
    )
    file = choose_split(origin, splits) if whole else file
    others = [found[other] for other in found if other != file and origin.classes is None]
    return DataPlan(search.folder.path, (found[file],), tuple(others), whole_split=whole)


def find_table(search: Search) -> DataPlan | None:
    origin, found, roots = search.origin, dict[DataPath, TableReader](), dict[DataPath, DataPath]()
    files = [(search.folder, search.file)] if search.file else _near(search, *_TABLES)
    files = [
        (f, n) for f, n in files if search.file or not ("submission" in n.lower() or is_read_me(n))
    ]
    files.sort(key=lambda file: file[1].lower().endswith(".txt") and not split_in(file[1]))
    if search.file and not (search.insists or search.file.lower().endswith(_TABLES)):
        return None
    for folder, name, head in with_heads(files[:_MOST_TABLES]):
        path = folder.path / name
        with (
            text.Blame(path),
            contextlib.suppress(*[ValueError] * bool(origin.columns and not search.file)),
        ):
            if not (sniffed := _sniff(path, head, origin.columns or {})):
                continue
            reader, names = sniffed
            if search.file or (len(reader.table.header) > 1 and any(map(text.is_image, names))):
                found[path] = reader
            if names and (path not in found or (origin.split and not split_in(name))):
                with contextlib.suppress(DataError):
                    fit = ImageSearch(path, search.images.path if search.images else None).best(
                        names
                    )
                    found, roots[path] = found | ({path: reader} if fit.hits else {}), fit.folder
    if search.file and not found:
        raise DataError(
            f"{search.folder.path / search.file} is not a table of images with classes. It "
            f"opens with {brief(search.folder.head(search.file)[:80])}. Pass columns=."
        )
    labelled = {path: reader for path, reader in found.items() if reader.columns.is_labelled}
    if not (search.file or search.insists or origin.columns):  # Others count only as a test split.
        wanted = [
            path
            for path in found
            if labelled and origin.split and mentions(path.stem, origin.split)
        ]
        found = labelled | {path: found[path] for path in wanted}
    if not found:
        return None
    plan = _choose(search, found, all("split" in reader.columns.roles for reader in found.values()))
    (rows, columns), others = (
        plan.files[0],
        [other for other in plan.others if other.columns.is_labelled],
    )
    if not plan.whole_split and origin.split and "split" not in columns.roles:
        choose_split(
            origin, {split_in(roots.get(rows.name, plan.top).seen_from(plan.top)): None}
        )  # As Kaggle's labels.csv is of train/.
        plan = replace(plan, whole_split=True)
    if not columns.is_labelled and any(
        {*rows.header} < {*one.table.header} for one in labelled.values()
    ):
        note = Kind.UNLABELLED_SPLIT, rows.name, "it has no column of classes"
        return replace(
            plan, files=(TableReader(rows, replace(columns, doubt="")),), others=(), notes=(note,)
        )
    folder = next(folder for folder, name in files if folder.path / name == rows.name)
    return replace(
        plan,
        others=tuple(other for other in others if bool(other.columns.form) == bool(columns.form)),
        names=tuple(file for file in names_file(folder, search.folder) if file != rows.name),
        classes=() if columns.form or search.file else classes_of_a_split(search.folder),
    )


def read_table(plan: DataPlan, builder: Builder) -> None:
    builder.names.listed = list(plan.classes)
    list_names(plan.names, builder)
    table.read(plan, builder, Finder(plan, builder, plan.files[0].table.name))


def _sniff(path: DataPath, head: str, named: Named) -> tuple[TableReader, list[str]] | None:
    """Return the first reading that has labels, or else that has images, with some of those."""
    lines = head.splitlines(keepends=True)
    lines, first = (
        lines[: min(8 * SAMPLED, len(lines) - (len(head) > 2**15 and len(lines) > 1))],
        None,
    )
    for rows, given in _readings(path, lines, named):
        sample = [row for _, row in _first_rows(rows, lines)]
        if columns := columns_of(rows.header, sample, given):
            names = [text.local_path(row[columns.roles["image"]].strip()) for row in sample]
            found = TableReader(rows, columns), list(filter(None, names))
            if columns.is_labelled:
                return found
            first = first or found
    return first


def _first_rows(rows: TextTable, lines: list[str]) -> list[tuple[int, Sequence[str]]]:
    """Return as many as can be read. Reading the table reports the rest."""
    found: list[tuple[int, Sequence[str]]] = []
    with contextlib.suppress(DataError):
        found.extend(itertools.islice(rows.parse(lines), SAMPLED))
    return found


def _readings(path: DataPath, lines: list[str], named: Named) -> Iterator[tuple[TextTable, Named]]:
    """Yield each way in which the first lines could be a table."""
    if "".join(lines[:_MOST_TITLES]).lstrip().startswith("{"):
        keys: dict[str, str] = {}
        for number, line in enumerate(lines, 1):
            with (
                contextlib.suppress(json.JSONDecodeError),
                text.Blame(path, f"line {number}") if not keys else contextlib.suppress(ValueError),
            ):
                keys |= {key: "" for row in flattened(_json(line)) for key in row}
        yield TextTable(path, "json", tuple(keys)), named
        return
    known = {*IMAGES, *map(plain, itertools.chain(*named.values()))}
    for separator in "\t;|, ":
        rows = _first_rows(TextTable(path, separator, ()), lines)
        rows = [(line, row) for line, row in rows if sum(map(bool, map(str.strip, row))) > 1]
        imaged = [any(text.is_image(cell.strip()) for cell in row) for _, row in rows]
        above = rows[: min([*imaged, True].index(True), _MOST_TITLES)]
        headers = [(line, row) for line, row in above if known & set(map(plain, row))][::-1]
        if (
            any(imaged)
            and above
            and len(above[-1][1]) == len(rows[len(above)][1])
            and separator != " "
        ):
            headers = headers or above[-1:]
        yield from (
            (TextTable(path, separator, tuple(row), line + 1), named) for line, row in headers
        )
        if (
            any(imaged)
            and not headers
            and (header := _header_for([row for _, row in rows[len(above) :]], separator, named))
        ):
            box = (
                {"box": list(_BOX)}
                if _BOX[0] in header and not named.keys() - {"image", "label"}
                else {}
            )
            yield TextTable(path, separator, header, rows[len(above)][0]), {**box, **named}
    listed = [
        (number, m) for number, line in enumerate(lines, 1) if (m := LISTED.fullmatch(line.strip()))
    ]
    rests = [match[2] for _, match in listed if match[2]]
    if rests and 2 * len(listed) >= sum(map(bool, map(str.strip, lines))) - 3:
        if CORNERS_AND_CLASS.match(rests[0]):
            yield (
                TextTable(
                    path, "list", ("image", "xmin", "ymin", "xmax", "ymax", "class"), listed[0][0]
                ),
                named,
            )
        elif not any(text.is_image(rest) or len(rest.split()) > 3 for rest in rests):
            yield TextTable(path, "list", ("image", "class"), listed[0][0]), named


def _json(line: str) -> object:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(line)
    return {}


def _header_for(rows: list[Sequence[str]], separator: str, named: Named) -> tuple[str, ...]:
    """Name the columns of a table that has no header: an image and a class, and perhaps a box."""
    first = [cell.strip() for cell in rows[0]]
    images, width = (
        list(map(text.is_image, first)),
        max(at for at, cell in enumerate(first) if cell) + 1,
    )
    if any(map(str.isdecimal, itertools.chain(*named.values()))):  # Columns by their numbers.
        return tuple(map(str, range(len(first))))
    if width == 2 and sum(images) == 1 and first[images[0]].count(" ") <= 3:
        counted = len(rows) > 20 and len({row[images[0]] for row in rows}) == len(rows)
        spaced = separator == " " and (images[0] or not all(row[0].isdecimal() for row in rows))
        return () if counted or spaced else ("image", "class") if images[0] else ("class", "image")
    if width != 6 or images[:2] != [True, False] or separator == " ":
        return ()
    # A class at the end is a name, or a whole number that stays below the boxes' left edges.
    seconds, lasts = (
        [row[at].strip() for row in rows if row[5:] and row[at].strip()] for at in (1, 5)
    )
    if all(re.fullmatch(r"[-\d.]+", last) for last in lasts) and (
        any(map(str.isalpha, seconds))
        or (
            all(map(str.isdecimal, seconds))
            and not (
                all(map(str.isdecimal, lasts)) and max(map(int, lasts)) < max(map(int, seconds))
            )
        )
    ):
        raise ValueError(
            "a line's class could be its second value or its last. Add a header, or pass columns="
        )
    return ("image", *_BOX, "class")
