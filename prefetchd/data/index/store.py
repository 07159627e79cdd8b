"""A dataset's annotations as flat arrays in one memory-mapped file, built once and then shared."""

from __future__ import annotations

import hashlib
import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import msgspec
import numpy as np

from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.index.spool import replay
from prefetchd.data.origin import Origin
from prefetchd.data.storage import ahead
from prefetchd.data.storage.scratch import map_file, unnamed_file, wherever_there_is_room, writing
from prefetchd.data.storage.shared_file import map_shared, publish, taking_turns
from prefetchd.data.storage.stamps import StampDigest
from prefetchd.producer import Report
from prefetchd_client.errors import DataError
from prefetchd_client.protocol import layout
from prefetchd_client.protocol.address import cache_directory
from prefetchd_client.protocol.encoding import ProtocolError, Record, encode
from prefetchd_client.protocol.images import ImageInfo

if TYPE_CHECKING:
    from prefetchd.data.sources.source import Source

VERSION = 8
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

    def fresh(self, report: Report = lambda *_: None) -> bool:
        watched, digest = self.columns["watched"], StampDigest()
        done = 0
        for number, path in enumerate(ahead(replay(watched), lambda path: [path], size=0), 1):
            digest.add(path)
            done += len(path)
            if number % 256 == 0:
                report("Checking for changes", done / len(watched))
        return digest.value() == self.summary.stamps


def open_index(source: Source, origin: Origin, report: Report) -> Index:
    """The source's index from the cache folder, built first if it is absent, stale or damaged."""
    key = source, origin.masks, origin.keypoints, origin.exif, origin.oriented, origin.label_maps
    name = hashlib.sha256(ascii(key).encode()).hexdigest()[:32]
    path = cache_directory() / f"{name}.v{VERSION}.index"
    if index := _read_if_fresh(path, report):
        return index
    with taking_turns(path):
        if index := _read_if_fresh(path, report):  # Built while we waited for the lock.
            return index
        return wherever_there_is_room(
            lambda in_cache: _read(_build(path if in_cache else None, source, origin, report))
        )


def _read_if_fresh(path: Path, report: Report) -> Index | None:
    try:
        index = _read(map_shared(path))
        return index if index.fresh(report) else None
    except (OSError, ValueError, TypeError, KeyError, struct.error, ProtocolError, DataError):
        return None


def _read(content: bytes | mmap.mmap) -> Index:
    header, buffers = layout.read(np.frombuffer(content, np.uint8))
    table = layout.decode_table(header)
    return Index(msgspec.convert(table.note, Summary), table.view(buffers))


def _build(path: Path | None, source: Source, origin: Origin, report: Report) -> bytes | mmap.mmap:
    """Without a `path`, the index lasts only as long as its map."""
    builder = Builder(origin)
    try:
        source.read(builder, report)
    except OSError as error:
        raise DataError(f"Cannot read {error.filename or origin.path}: {error.strerror}.") from None
    columns = builder.finish()
    summary = _summarise(builder, columns)
    # These hold absolute paths, so they are no part of the digest.
    columns |= {"findings": builder.findings.array(), "watched": builder.watched.array()}

    def write(file: BinaryIO) -> None:
        layout.write(file, layout.Table.of(columns, summary).header(), _buffers(columns))
        file.flush()

    if path:
        return publish(path, write)
    with writing(), unnamed_file() as file:
        write(file)
        return map_file(file)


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
        builder.stamps.value(),
        info,
        builder.named,
        builder.counts[Kind.MISSING_IMAGE.name],
    )


def _buffers(columns: layout.Arrays) -> list[layout.Bytes]:
    return [column.reshape(-1).view(np.uint8) for column in columns.values()]
