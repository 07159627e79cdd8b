"""Names what looks like annotations, for images that no layout has found any for."""

import re
from collections.abc import Iterable

from prefetchd.data.detect.splits import mentions, split_in
from prefetchd.data.detect.tree import Folder, folded, is_read_me, stem, with_heads
from prefetchd.data.formats import text
from prefetchd.data.formats.table_columns import IMAGES, plain
from prefetchd.data.index.builder import Builder
from prefetchd.data.storage.path import DataPath

_TABLES = ".csv", ".tsv", ".jsonl", ".lst"
_TEXT = (*_TABLES, ".json", ".ndjson", ".geojson", ".xml", ".txt", ".odgt", ".yaml")
_BINARY = ".mat", ".parquet", ".arrow", ".xlsx", ".xls", ".ods", ".pkl", ".npy", ".h5", ".tfrecord"
_NOT_DATA = ("imagesets", "runs", "wandb", "node_modules", "venv", "calib", "velodyne")
_NAMED_SO = re.compile(
    r"annot(ation)?s?|labels?|target|ground_?truth|bbox|(?<![a-z])(gt|anno?s?)\b"
)
_NO_ROWS = re.compile(r"\s*(.*(file|image|path|label|class)[^.\n]*)?\s*", re.IGNORECASE)
_AFFIX = re.compile(r"^(gt|ann|label)_|_(gt|ann|labels?|annotations?)$")
_CAPTION = re.compile(
    r'(?s)([^\W\d]+[ ,]+){2}[^\W\d]+ |(?!.*(label|class)).*(caption|prompt|"text")'
)


class Leftovers:
    """Looks, in a bounded number of files, for labels of the images below `root`."""

    def __init__(self, root: Folder, split: str | None, builder: Builder | None = None) -> None:
        names = [folded(name) for folder in root.tree() for name in folder.images[:20_000]]
        self._images, self._split, self._builder = {*names, *map(stem, names)}, split, builder

    def inside(self, top: Folder) -> list[DataPath]:
        folders = top.tree(lambda f: f.name.lower() not in _NOT_DATA and self._is_of_split(f.name))
        return self._suspects(folders, by_name=not self._split)

    def beside(self, top: Folder) -> list[DataPath]:
        others = (folder for folder in top.parent.folders if folder.path != top.path)
        named = [folder for folder in others if _NAMED_SO.fullmatch(folder.name.lower())]
        return self._suspects([top.parent, *named], by_name=False)

    def is_named_after_image(self, file: DataPath) -> bool:
        """Tell whether a file has the name of one of the images.

        a.json, a.jpg.json and gt_a.txt have the name of a.jpg. Ultralytics' a.npy is only a cache.
        """
        return _AFFIX.sub("", folded(file.stem)) in self._images and file.suffix != ".npy"

    def _suspects(self, folders: Iterable[Folder], by_name: bool) -> list[DataPath]:
        files, found = [], []
        for folder in folders:
            names = [name for name in folder.files(*_TEXT, *_BINARY) if "submission" not in name]
            names.sort(key=lambda name: not _NAMED_SO.search(name))
            files += [(folder, name) for name in names[:8] if not is_read_me(name)]
        texts = [(folder, name) for folder, name in files[:64] if name.lower().endswith(_TEXT)]
        heads = {folder.path / name: head for folder, name, head in with_heads(texts)}
        for file in (folder.path / name for folder, name in files[:64]):
            head, named = heads.get(file, ""), by_name and _NAMED_SO.search(file.name.lower())
            if by_name and file.suffix.lower() in _TABLES:
                if self._builder is not None:
                    self._builder.watch(file)  # A table that is being filled in may become one.
                named = named or _NO_ROWS.fullmatch(head)  # As a failed export leaves it.
            tied = self._is_of_split(file.name) and (named or self._names_an_image(head))
            if (tied or self.is_named_after_image(file)) and not _CAPTION.match(head[:4096]):
                found.append(file)
        return found

    def _is_of_split(self, name: str) -> bool:
        return not (self._split and split_in(name)) or mentions(name, self._split)

    def _names_an_image(self, head: str) -> bool:
        """A split's list of bare names does not count, nor short names under no header for them."""
        lines = [line for _, line in text.lines_of(head)[:200]]
        if all(line in self._images or (text.is_image(line) and "," not in line) for line in lines):
            return False
        header = set(map(plain, re.split("[,;\t]", lines[0])))
        shortest = 1 if len(header) > 1 and header & {*IMAGES} else 5
        words = re.findall(rf"[\w.-]{{{shortest},}}", folded(head))
        return any(map(self._images.__contains__ if self._images else text.is_image, words))
