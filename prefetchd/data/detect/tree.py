"""A dataset's folders, each listed once, without what desktops and archivers leave behind."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from prefetchd.data.file_names import as_text, composed
from prefetchd.data.formats import text
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.origin import Origin
from prefetchd.data.storage.interface import Listed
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
        with contextlib.suppress(
            *[FileNotFoundError, NotADirectoryError, PermissionError] * (not self._needed)
        ):
            for entry in self.path.listing():
                if not is_litter(name := entry.name) and (entry.is_dir() or entry.is_file()):
                    (
                        folders if entry.is_dir() else images if text.is_image(name) else others
                    ).append(name)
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
        return next(
            filter(None, (found.get(name) or found.get(name.lower()) for name in names)), None
        )

    def tree(
        self, wanted: Callable[[Folder], bool] = lambda _: True, most: int = 64
    ) -> Iterator[Folder]:
        """Yield it and some of the folders below it, nearest first."""
        found = [self]
        for folder in found:
            yield folder
            found += [*filter(wanted, folder.folders)][: most - len(found)]

    def holds_images(self) -> bool:
        return any(folder.images for folder in self.tree())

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
            if name.lower() in NAMES_FILES or name.lower().endswith(".names"):  # noqa: SIM102
                if not any(
                    suffix in folder.head(name)[:4096].lower() for suffix in text.IMAGE_SUFFIXES
                ):
                    return (folder.path / name,)
    return ()


def list_names(names: Iterable[DataPath], builder: Builder, optional: bool = False) -> None:
    """Give the builder the dataset's own list of classes. An `optional` one may be unreadable."""
    for file in names:
        builder.watch(file)
        with contextlib.suppress(*[DataError] * optional):
            builder.names.listed = [name for name in text.read_names(file) if name != "__ignore__"]


def walk(top: DataPath, builder: Builder, deep: bool = True) -> Iterator[tuple[str, Listed]]:
    """Yield every file below a folder, in order of name, as (path from `top`, entry)."""

    def below(folder: DataPath, prefix: str, above: frozenset[str]) -> Iterator[tuple[str, Listed]]:
        if (real := folder.storage.resolve(str(folder))) in above:
            raise DataError(f"{folder} is a link to a folder that contains it. Remove it.")
        builder.watch(folder)
        found = sorted((e for e in folder.listing() if not is_litter(e.name)), key=lambda e: e.name)
        inner = ahead(
            (folder / entry.name for entry in found if entry.is_dir()), lambda path: [path]
        )
        for entry in found:
            if not entry.is_dir():
                yield prefix + entry.name, entry
            elif deep:
                yield from below(next(inner), f"{prefix}{entry.name}/", above | {real})

    return below(top, "", frozenset())


def images_below(top: DataPath, builder: Builder, expected: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the images' paths from `top`, and note other files, but for `expected` suffixes."""
    for name, entry in walk(top, builder):
        if text.is_image(name) and entry.is_file():
            yield name
        elif text.is_image(name):
            builder.note(Kind.MISSING_IMAGE, top / name)
        elif not name.lower().endswith(expected):
            builder.note(Kind.NOT_AN_IMAGE, top / name)
