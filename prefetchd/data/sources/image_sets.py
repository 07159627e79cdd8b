"""Splits that are lists of names, as in VOC's ImageSets/Main/val.txt."""

from __future__ import annotations

from collections.abc import Collection

from prefetchd.data.index.builder import Builder
from prefetchd.data.sources import text
from prefetchd.data.sources.files import files_in, folded, is_image, stem
from prefetchd.data.sources.locator import local_path
from prefetchd.data.sources.pairs import FolderPair, child
from prefetchd.data.sources.splits import split_in
from prefetchd.data.storage.path import DataPath


def image_sets(pair: FolderPair, task: str) -> dict[str, DataPath]:
    """Those in ImageSets, or else the text files that are named for splits."""
    top = pair.labels if pair.labels == pair.images else pair.labels.parent
    loose = {file.stem: file for file in files_in(top, ".txt") if split_in(file.stem)}
    return sets_in(top, task) if child(top, ["ImageSets"]) else loose


def sets_in(top: DataPath, task: str) -> dict[str, DataPath]:
    sets = child(top, ["ImageSets"])
    return {f.stem: f for f in files_in(child(sets, [task]) or sets, ".txt")} if sets else {}


def listed(image_set: DataPath, files: Collection[str], builder: Builder) -> list[str]:
    """The names that a list holds, spelt as in `files` where they are there."""
    builder.watch(image_set)
    known = {folded(key): key for key in files} | {key: key for key in files}
    keys = []
    for _, line in text.read_lines(image_set, limit=2**30):
        if line.startswith("#"):
            continue
        # In one class's list, such as dog_train.txt, -1 marks the images that lack it.
        name, *flag = line.rsplit(None, 1)
        if line in known or flag not in (["1"], ["0"], ["-1"]):
            name = line
        elif flag == ["-1"]:
            continue
        name = local_path(name)
        bare = (
            stem(name)
            if is_image(name) or name.lower().endswith((".xml", ".json", ".txt"))
            else name
        )
        spellings = (name, bare, folded(bare), folded(bare).rpartition("/")[2])
        keys.append(next((known[own] for own in spellings if own in known), bare))
    return keys
