"""Finds the table that lists a split's images, among a folder's text files."""

import contextlib
from dataclasses import replace

from prefetchd.data.detect import folders, listed, tree
from prefetchd.data.detect.finder import Finder, ImageSearch
from prefetchd.data.detect.splits import choose_split, mentions, split_in
from prefetchd.data.detect.table_syntax import sniff
from prefetchd.data.detect.tree import Folder, Search
from prefetchd.data.formats import table_images, text
from prefetchd.data.formats.plan import DataPlan
from prefetchd.data.formats.table import TableReader
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError
from prefetchd_client.text import brief

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".lst")
_MOST_TABLES = 32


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
                reader, names = sniff(path, head, origin.columns or {})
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
