"""A dataset's annotations as flat arrays in one memory-mapped file, built once and then shared."""

from __future__ import annotations

import contextlib
import hashlib
import mmap
import os
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

import msgspec
import numpy as np

from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.index.spool import replay
from prefetchd.data.origin import Origin
from prefetchd.data.storage import Storages, announced
from prefetchd.data.storage.scratch import NoRoom, ScratchFile, warn_of_no_room
from prefetchd.data.storage.shared_file import delete_unused, map_shared, publish, taking_turns
from prefetchd.data.storage.stamps import stamp
from prefetchd.producer import Report
from prefetchd_client.errors import DataError
from prefetchd_client.protocol import layout
from prefetchd_client.protocol.directories import cache_directory
from prefetchd_client.protocol.encoding import ProtocolError, Record, encode
from prefetchd_client.protocol.images import ImageInfo

VERSION = 12
"""Part of the file's name: raise it when the layout or a cleaning rule changes."""


class Summary(Record, frozen=True):
    """What an index holds beside its columns. Nothing here grows with the number of images."""

    root: str
    stamps: bytes
    info: ImageInfo
    named: bool
    missing: int


@dataclass(frozen=True)
class Index:
    """One dataset's annotations, mapped. It is `fresh` until a file it was read from changes."""

    summary: Summary
    columns: layout.Arrays

    def fresh(self, storages: Storages, report: Report = lambda *_: None) -> bool:
        watched, digest, done = self.columns["watched"], hashlib.sha256(), 0
        paths = announced(replay(watched), lambda path: storages(path).expect(path, 0, 0))
        for number, path in enumerate(paths, 1):
            digest.update(stamp(path, storages))
            done += len(path)
            if number % 256 == 0:
                report("Checking for changes", done / len(watched))
        return digest.digest() == self.summary.stamps


def open_index(
    plan: object,
    read: Callable[[Builder], None],
    origin: Origin,
    storages: Storages,
    report: Report,
) -> Index:
    """Open the index that a plan's repr names. `read` builds one that is absent, stale or cut."""
    key = (
        plan,
        msgspec.structs.replace(origin, skip_missing=False, queries=(), chosen=None, samples=""),
    )
    name = hashlib.sha256(ascii(key).encode()).hexdigest()[:32]
    path = cache_directory() / f"{name}.v{VERSION}.index"
    try:
        if index := _read_if_fresh(path, storages, report):
            return index
        with taking_turns(path):
            if index := _read_if_fresh(path, storages, report):  # Built while we waited.
                return index
            delete_unused(path.parent, "*.index")
            read(builder := Builder(origin, storages, report))
            return _read(_write(path, builder))
    except NoRoom as error:
        raise DataError(str(error)) from None


def _read_if_fresh(path: Path, storages: Storages, report: Report) -> Index | None:
    try:
        index = _read(map_shared(path))
        with contextlib.suppress(OSError):
            os.utime(path)
        return index if index.fresh(storages, report) else None
    except (OSError, ValueError, TypeError, KeyError, struct.error, ProtocolError, DataError):
        return None


def _read(content: bytes | mmap.mmap) -> Index:
    header, buffers = layout.read(np.frombuffer(content, np.uint8))
    table = layout.decode_table(header)
    return Index(msgspec.convert(table.note, Summary), table.view(buffers))


def _write(path: Path, builder: Builder) -> bytes | mmap.mmap:
    """If the cache folder has no room, the index lasts only as long as its map."""
    columns = builder.finish()
    summary = _summarise(builder, columns)
    # These hold absolute paths, so they are no part of the digest.
    columns |= {"findings": builder.findings.array(), "watched": builder.watched.array()}
    if builder.row_groups:
        columns["row_groups"] = np.frombuffer(encode(builder.row_groups), np.uint8)

    def write(file: BinaryIO) -> None:
        layout.write(file, layout.Table.of(columns, summary).header(), _buffers(columns))

    try:
        return publish(path, write)
    except OSError as error:
        warn_of_no_room(error)
        write(cast(BinaryIO, scratch := ScratchFile()))
        return scratch.map()


def _summarise(builder: Builder, columns: layout.Arrays) -> Summary:
    digest = hashlib.sha256(encode([builder.classes, builder.category_ids]))
    for buffer in _buffers(columns):
        digest.update(buffer.data)
    info = ImageInfo(
        len(builder),
        digest.hexdigest()[:32],
        builder.samples_digest(),
        builder.classes,
        builder.category_ids,
        builder.notes(),
        builder.kind_fields(),
    )
    return Summary(
        str(builder.root),
        builder.stamps.digest(),
        info,
        builder.named,
        builder.counts[Kind.MISSING_IMAGE.name],
    )


def _buffers(columns: layout.Arrays) -> list[layout.Bytes]:
    return [column.reshape(-1).view(np.uint8) for column in columns.values()]
