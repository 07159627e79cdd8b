"""A dataset's folders, each listed once, without what desktops and archivers leave behind."""

from __future__ import annotations

import contextlib
import itertools
import posixpath
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from prefetchd.data.file_names import as_text, composed
from prefetchd.data.formats import text
from prefetchd.data.formats.class_lists import read_names
from prefetchd.data.index.builder import Builder
from prefetchd.data.origin import Origin
from prefetchd.data.storage.path import DataPath, ahead
from prefetchd_client.errors import DataError

_LITTER = {
    *("__macosx", "@eadir", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "lost+found"),
    *("$recycle.bin", "#recycle", "system volume information", "__pycache__", "pax_global_header"),
}
NAMES_FILES = ("classes.txt", "_classes.txt", "_darknet.labels", "labels.txt", "names.txt")


class Folder:
    """A folder as detection sees it. One that is absent or forbidden is empty, unless `needed`."""

    def __init__(self, path: DataPath, parent: Folder | None = None, needed: bool = False) -> None:
        self.path, self.name, self._parent, self._needed = path, path.name, parent, needed
        self._heads: dict[str, str] = {}

    @cached_property
    def parent(self) -> Folder:
        return self._parent or Folder(self.path.parent)

    @cached_property
    def _names(self) -> tuple[list[str], list[str], list[str]]:
        folders, images, others = list[str](), list[str](), list[str]()
        try:
            for entry in (entry for entry in self.path.listing() if not is_litter(entry.name)):
                if entry.is_dir():
                    folders.append(entry.name)
                elif entry.is_file():
                    (images if text.is_image(entry.name) else others).append(entry.name)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            if self._needed:
                raise
        return sorted(folders), sorted(images), sorted(others)

    @cached_property
    def folders(self) -> list[Folder]:
        return [Folder(self.path / name, self) for name in self._names[0]]

    @property
    def images(self) -> list[str]:
        return self._names[1]

    def files(self, *suffixes: str) -> list[str]:
        """Return the names of the files that are no images, and end in one of the suffixes."""
        return [name for name in self._names[2] if name.lower().endswith(suffixes)]

    def child(self, *names: str) -> Folder | None:
        """Return the subfolder with the earliest of these names, in any letter case."""
        found = {f.name.lower(): f for f in self.folders} | {f.name: f for f in self.folders}
        matches = (found.get(name) or found.get(name.lower()) for name in names)
        return next(filter(None, matches), None)

    def tree(self, wanted: Callable[[Folder], bool] = bool, most: int = 64) -> Iterator[Folder]:
        """Yield it and some of the folders below it, nearest first."""
        found = [self]
        for folder in found:
            yield folder
            found += [*filter(wanted, folder.folders)][: most - len(found)]

    def holds_images(self, depth: int = 8) -> bool:
        return bool(self.images or (depth and any(f.holds_images(depth - 1) for f in self.folders)))

    def head(self, name: str) -> str:
        """Return the start of a file, well enough decoded to tell its format."""
        if name not in self._heads:
            self._heads[name] = text.decode((self.path / name).head(), "replace")
        return self._heads[name]


File = tuple[Folder, str]


class Search(NamedTuple):
    """Where a layout is looked for. If it `insists`, it takes files that it would not recognise."""

    origin: Origin
    folder: Folder
    file: str | None = None  # The path is this file of the folder.
    images: Folder | None = None
    insists: bool = False


def with_heads(files: Iterable[File]) -> Iterator[tuple[Folder, str, str]]:
    for folder, name in ahead(files, lambda f: [] if f[1] in f[0]._heads else [f[0].path / f[1]]):
        yield folder, name, folder.head(name)


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER or name.endswith(":Zone.Identifier")


def is_read_me(name: str) -> bool:
    return name.rpartition("/")[2].lower().startswith(("readme", "license", "licence"))


def folded(name: str) -> str:
    """Return the same text for names that macOS or Windows would take for one."""
    return name.lower() if name.isascii() else composed(as_text(name).casefold())


def stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def names_file(*folders: Folder) -> tuple[DataPath, ...]:
    """Return the first file in these folders that lists class names, and not images' classes."""
    for folder in folders:
        guesses = (name for name in NAMES_FILES if (folder.path / name).probe())
        for name in guesses if folder.path.is_unlisted() else folder.files(".names", *NAMES_FILES):
            if name.lower() in NAMES_FILES or name.lower().endswith(".names"):
                head = folder.head(name)[:4096].lower()
                if not any(suffix in head for suffix in text.IMAGE_SUFFIXES):
                    return (folder.path / name,)
    return ()


def list_names(names: Iterable[DataPath], builder: Builder, optional: bool = False) -> None:
    """Give the builder the dataset's own list of classes. An `optional` one may be unreadable."""
    for file in names:
        builder.watch(file)
        with contextlib.suppress(DataError) if optional else contextlib.nullcontext():
            builder.names.listed = [name for name in read_names(file) if name != "__ignore__"]


def some_heads(folder: Folder, suffix: str, deep: bool) -> Iterator[tuple[Folder, str, str]]:
    """Yield the first few annotation files with this suffix, as (folder, name, head)."""
    folders = folder.tree() if deep else [folder]
    files = ((f, name) for f in folders for name in f.files(suffix) if is_annotation(name, suffix))
    return with_heads(itertools.islice(files, 20))


def is_annotation(name: str, suffix: str) -> bool:
    lists_classes = name.rpartition("/")[2].lower() in NAMES_FILES
    return name.lower().endswith(suffix) and not (lists_classes or is_read_me(name))
