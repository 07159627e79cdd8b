"""Finds the tar or Parquet files of one split: in a folder, or by a pattern."""

import fnmatch
import re
from collections import defaultdict

from braceexpand import braceexpand

from prefetchd.data.detect.splits import choose_split, split_in
from prefetchd.data.detect.tree import Folder, Search, is_litter, names_file
from prefetchd.data.formats import text
from prefetchd.data.formats.plan import DataPlan
from prefetchd.data.storage.path import DataPath, common_folder
from prefetchd_client.errors import DataError

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")


def is_pattern(path: str) -> bool:
    return path.lower().endswith((*TAR_SUFFIXES, ".parquet")) and bool(
        re.search(r"\{.*(,|\.\.).*\}|\*", path)
    )


def find_shards(search: Search, suffixes: tuple[str, ...], inner: str = "") -> DataPlan | None:
    """Find a split's files: by a pattern, or in the folder, its splits' or the folder `inner`."""
    origin, top = search.origin, search.folder
    if not search.file:
        folders = [top, *(f for f in top.folders if split_in(f.name) or f.name == inner)]
        files = [folder.path / name for folder in folders for name in folder.files(*suffixes)]
        files = [file for file in files if file.suffix.lower() == suffixes[0]] or files
        # An archive often lies beside what was unpacked from it.
        files = [] if files and not search.insists and top.holds_images() else files
    elif not (search.insists or search.file.lower().endswith(suffixes)):
        return None
    elif is_pattern(str(path := top.path / search.file)) and not path.probe():
        files = _expand(path)
        top = Folder(common_folder(file.parent for file in files))
    else:
        files = [path]
    if not files:
        return None
    splits: dict[str, list[DataPath]] = defaultdict(list)
    for file in files:
        picked = search.file and origin.split is None  # By the path.
        splits["" if picked else split_in(file.seen_from(top.path))].append(file)
    if len(splits) > 1 and "" in splits:
        splits["other"] = splits.pop("")
    chosen = splits.get("") or choose_split(origin, splits)
    names = names_file(Folder(chosen[0].parent), top)
    others = () if names or origin.classes else tuple(sorted(set(files) - set(chosen)))
    return DataPlan(top.path, tuple(chosen), others, names=names, whole_split="" not in splits)


def _expand(pattern: DataPath) -> list[DataPath]:
    """Expand braces and then *, as a shell does."""

    def matches(path: DataPath) -> list[DataPath]:
        if "*" not in "".join(path.parts[1:]):
            return [path] * bool(path.probe())
        name = re.sub(r"[?[]", r"[\g<0>]", path.name)
        inner = (
            (f, e.name) for f in matches(path.parent) if f.probe() == "folder" for e in f.listing()
        )
        return [
            f / found
            for f, found in inner
            if fnmatch.fnmatchcase(found, name) and not is_litter(found)
        ]

    files: list[DataPath] = []
    with text.Blame(pattern):
        for name in braceexpand(str(pattern), escape=False):
            if not (found := sorted(matches(DataPath(name, pattern.storages)), key=str)):
                raise DataError(f"There is no shard {name}.")
            files += found
    return list(dict.fromkeys(files))
