"""Names what looks like annotations, in a folder where no layout has found any."""

import itertools
import re
from collections.abc import Iterable, Iterator

from prefetchd.data.detect.splits import mentions, split_in
from prefetchd.data.detect.tree import File, Folder, folded, is_read_me, stem, with_heads
from prefetchd.data.formats import text
from prefetchd.data.storage.path import DataPath

_TEXT = (
    ".json",
    ".jsonl",
    ".ndjson",
    ".geojson",
    ".xml",
    ".csv",
    ".tsv",
    ".txt",
    ".odgt",
    ".lst",
    ".yaml",
)
_BINARY = (
    ".mat",
    ".parquet",
    ".arrow",
    ".xlsx",
    ".xls",
    ".ods",
    ".pkl",
    ".npy",
    ".npz",
    ".h5",
    ".tfrecord",
)
_NOT_DATA = ("imagesets", "runs", "wandb", "node_modules", "venv", "calib", "velodyne")
_NAMED_SO = re.compile(r"annot|label|target|ground_?truth|bbox|(?<![a-z])(gt|anno?s?)(?![a-z])")
_CAPTION = re.compile(
    r'([^\W\d]+[ ,]+){3}|(?!.*(label|class)).*(caption|prompt|"text"|"url")', re.DOTALL
)


def unexplained(
    top: Folder, root: Folder, split: str | None, beside: bool = False
) -> Iterator[tuple[DataPath, bool]]:
    """Yield such files for the images below `root`, each with whether it is named after one.

    They are in `top`, or with `beside`, in the folder above it.
    """

    def of_this_split(name: str) -> bool:
        return not (split and split_in(name)) or mentions(name, split)

    def wanted(folder: Folder) -> bool:
        named = not beside or (
            folder.path != top.path and bool(_NAMED_SO.fullmatch(folder.name.rstrip("s")))
        )
        return named and folder.name.lower() not in _NOT_DATA and of_this_split(folder.name)

    images = {
        folded(n) for f in root.tree() for name in f.images[:20_000] for n in (name, stem(name))
    }
    files: list[File] = []
    for folder in (top.parent if beside else top).tree(wanted):
        names = [
            n for n in folder.files(*_TEXT, *_BINARY) if not (is_read_me(n) or "submission" in n)
        ]
        files += [
            (folder, name) for name in sorted(names, key=lambda n: not _NAMED_SO.search(n))[:8]
        ]
    for (folder, name), head in _heads(files[:64]):
        after_image = (
            re.sub(r"^(gt|ann|label)_|_(gt|ann|labels?|annotations?)$", "", folded(stem(name)))
            in images
        )
        if (
            _CAPTION.match(head[:4096])
            or (after_image and name.endswith(".npy"))
            or not (after_image or of_this_split(name))
        ):
            continue
        # A list of a split has nothing but names, and a short name could be any word or number.
        words = re.findall(r"[\w.-]+", folded(head))
        lists = all(
            (text.is_image(line) and "," not in line) or line in images
            for _, line in text.lines_of(head)[:-1] or text.lines_of(head)
        )
        tied = not lists and any(
            (word in images and len(word) > 4) or (not images and text.is_image(word))
            for word in words
        )
        named_so = _NAMED_SO.search(name.lower()) and not (split or beside)
        if after_image or tied or named_so:
            yield folder.path / name, after_image


def _heads(files: list[File]) -> Iterable[tuple[File, str]]:
    texts = with_heads(file for file in files if file[1].lower().endswith(_TEXT))
    binaries = ((file, "") for file in files if file[1].lower().endswith(_BINARY))
    return itertools.chain((((folder, name), head) for folder, name, head in texts), binaries)
