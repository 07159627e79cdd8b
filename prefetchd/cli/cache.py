"""`prefetchd cache`: show or clear what prefetchd keeps on disk."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from stat import S_ISREG
from typing import Annotated, NamedTuple

import typer

from prefetchd.cli import _options as shared
from prefetchd.system.disk_caches import DiskCaches
from prefetchd_client.errors import PrefetchError
from prefetchd_client.protocol.directories import cache_directory
from prefetchd_client.text import format_size, one_line


class Kept(str, Enum):
    """The kinds of thing that are kept."""

    INDEXES = "indexes"
    OLD_INDEXES = "old-indexes"
    SEEK_POINTS = "seek-points"
    FILES = "files"
    DECODED = "decoded"
    TABLES = "tables"


class _Group(NamedTuple):
    kind: Kept
    folder: Path
    files: list[Path]


def cache(
    context: typer.Context,
    kinds: Annotated[
        list[Kept] | None,
        typer.Argument(help="Only these. Default: all, but --clear takes tables only if named."),
    ] = None,
    clear: Annotated[
        bool, typer.Option("--clear", help="Free their space. Running jobs need only their tables.")
    ] = False,
    as_json: shared.AsJson = False,
) -> None:
    """Show or clear the indexes, seek points, tables and caches that are kept on disk."""
    given = context.find_root().params
    folders = (given[name] and Path(given[name]) for name in ("disk_cache_dir", "cache_dir"))
    named = DiskCaches(disk_cache_dir=next(folders), cache_dir=next(folders))
    rows = []
    for kind, folder, files in _groups(named):
        is_spared = clear and kind is Kept.TABLES  # Unless named, as a running job may read them.
        if kind in kinds if kinds else not is_spared:
            rows.append((kind.value, sum(map(_size, files)), str(folder)))
            for file in files if clear else ():
                _free(file, kind)
    if as_json:
        print(json.dumps([dict(zip(("kind", "bytes", "folder"), r, strict=True)) for r in rows]))
        return
    for name, size, place in rows:
        print(f"{name:12} {format_size(size):>10}  {one_line(place)}")
    total = format_size(sum(size for _, size, _ in rows))
    print(f"Freed {total}." if clear else f"{total} in all. --clear frees it.")


def _groups(named: DiskCaches) -> Iterator[_Group]:
    """List the kept files. Only prefetchd's own names count, since users choose the folders."""
    from prefetchd.data.index.store import VERSION
    from prefetchd.images.seek.store import seek_folder

    top = cache_directory()
    indexes = [*top.glob("*.v[0-9]*.index*"), *top.glob("*.v[0-9]*.lock")]
    current = [file for file in indexes if f".v{VERSION}." in file.name]
    yield _Group(Kept.INDEXES, top, current)
    yield _Group(Kept.OLD_INDEXES, top, [file for file in indexes if file not in current])
    yield _Group(Kept.SEEK_POINTS, seek_folder(), [*seek_folder().glob("*")])
    if tables := [*(top / "tables").glob("*")]:
        yield _Group(Kept.TABLES, top / "tables", tables)
    folders = [DiskCaches().files_folder, *named.folders(), *DiskCaches.ever_used()]
    for folder in dict.fromkeys(map(Path.resolve, folders)):
        files = [*folder.glob("v[0-9]*.table"), *folder.glob("v[0-9]*.entries")]
        if files:
            yield _Group(Kept.DECODED if folder.name == "decoded" else Kept.FILES, folder, files)


def _size(file: Path) -> int:
    with contextlib.suppress(FileNotFoundError):
        found = file.lstat()
        return found.st_blocks * 512 if S_ISREG(found.st_mode) else 0
    return 0


def _free(file: Path, kind: Kept) -> None:
    """Delete a file, or empty it if workers hold it open, when deleting would free nothing."""
    try:
        if kind in (Kept.FILES, Kept.DECODED, Kept.SEEK_POINTS) and not file.is_symlink():
            os.truncate(file, 0)
        else:
            file.unlink()
    except FileNotFoundError:
        pass
    except OSError as error:
        raise PrefetchError(
            f"Cannot clear {file}: {error.strerror}. Run this as its owner."
        ) from None
