"""Lists every file below a folder for the index, which then watches the folders for changes."""

from __future__ import annotations

from collections.abc import Iterator

from prefetchd.data.detect.tree import is_annotation, is_litter
from prefetchd.data.formats import text
from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.storage.interface import Listed
from prefetchd.data.storage.path import DataPath, ahead
from prefetchd_client.errors import DataError


def _walk(top: DataPath, builder: Builder, deep: bool = True) -> Iterator[tuple[str, Listed]]:
    """Yield every file below a folder, in order of name, as (path from `top`, entry)."""

    def below(folder: DataPath, prefix: str, above: frozenset[str]) -> Iterator[tuple[str, Listed]]:
        if (real := folder.storage.resolve(str(folder))) in above:
            raise DataError(f"{folder} is a link to a folder that contains it. Remove it.")
        builder.watch(folder)
        found = sorted((e for e in folder.listing() if not is_litter(e.name)), key=lambda e: e.name)
        inner = ahead((folder / e.name for e in found if e.is_dir()), lambda path: [path])
        for entry in found:
            if not entry.is_dir():
                yield prefix + entry.name, entry
            elif deep:
                yield from below(next(inner), f"{prefix}{entry.name}/", above | {real})

    return below(top, "", frozenset())


def images_below(
    top: DataPath, builder: Builder, expected: tuple[str, ...] | None
) -> Iterator[str]:
    """Yield the images' paths from `top`. Other files are noted, but for `expected` suffixes.

    With None, nothing is noted.
    """
    for name, entry in _walk(top, builder):
        if text.is_image(name) and entry.is_file():
            yield name
        elif expected is not None and not name.lower().endswith(expected):
            builder.note(
                Kind.MISSING_IMAGE if text.is_image(name) else Kind.NOT_AN_IMAGE, top / name
            )


def files_below(folder: DataPath, suffix: str, builder: Builder, deep: bool = True) -> list[str]:
    """Return the paths, from the folder, of the annotation files with this suffix."""
    found = _walk(folder, builder, deep)
    return [name for name, entry in found if is_annotation(name, suffix) and entry.is_file()]
