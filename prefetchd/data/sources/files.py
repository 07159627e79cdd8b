"""Lists a dataset's folders, without what desktops and archivers leave behind."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator

from prefetchd.data.file_names import as_text, composed
from prefetchd.data.storage import ahead, storage_of
from prefetchd.data.storage.interface import Listed
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".avif"),
)
_LITTER = {
    *("__macosx", "@eadir", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "lost+found"),
    *("$recycle.bin", "#recycle", "system volume information", "__pycache__", "pax_global_header"),
}


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER or name.endswith(":Zone.Identifier")


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def folded(name: str) -> str:
    """The same for names that macOS or Windows would take for one."""
    return name.lower() if name.isascii() else composed(as_text(name).casefold())


def stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def entries(folder: DataPath) -> list[Listed]:
    return sorted((e for e in folder.listing() if not is_litter(e.name)), key=lambda e: e.name)


def subfolders(folder: DataPath) -> list[DataPath]:
    return _select(folder, lambda entry: entry.is_dir())


def files_in(folder: DataPath, *suffixes: str) -> list[DataPath]:
    return _select(folder, lambda entry: entry.name.lower().endswith(suffixes) and entry.is_file())


def _select(folder: DataPath, wanted: Callable[[Listed], bool]) -> list[DataPath]:
    names = [e.name for e in folder.listing() if wanted(e) and not is_litter(e.name)]
    return [folder / name for name in sorted(names)]


def walk(
    top: DataPath, watch: Callable[[str], None] = lambda _: None, depth: int = 100
) -> Iterator[tuple[str, Listed]]:
    """All but the folders, in order of name, each with its path below `top`."""

    def below(folder: str, prefix: str, above: frozenset[str]) -> Iterator[tuple[str, Listed]]:
        if (real := storage_of(folder).resolve(folder)) in above:
            raise DataError(f"{folder} is a link to a folder that contains it. Remove it.")
        watch(folder)
        found = entries(DataPath(folder))
        inner = ahead((entry.path for entry in found if entry.is_dir()), lambda path: [path])
        for entry in found:
            if not entry.is_dir():
                yield prefix + entry.name, entry
            elif len(above) < depth:
                yield from below(next(inner), f"{prefix}{entry.name}/", above | {real})

    return below(str(top), "", frozenset())


def holds_images(folder: DataPath) -> bool:
    return any(is_image(name) for name, _ in walk(folder))


def files_near(folder: DataPath, *suffixes: str) -> list[DataPath]:
    """Those that may each annotate a whole split: in a folder, or one or two levels down."""
    inner = subfolders(folder)
    # More folders than splits could account for are classes, and too many to list each time.
    places = [folder, *inner] if len(inner) <= 32 else [folder]
    places += [own / "annotations" for own in places[1:] if (own / "annotations").is_dir()]
    found = [files_in(place, *suffixes) for place in places]
    # Likewise, so many files are one for each image.
    return sorted(file for files in found if len(files) <= 256 for file in files)
