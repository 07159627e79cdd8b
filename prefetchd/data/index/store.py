"""A dataset's annotations as flat arrays in one memory-mapped file, built once and then shared."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import mmap
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from prefetchd.data.index.builder import Builder
from prefetchd.data.index.findings import Kind
from prefetchd.data.index.spool import replay, writing_cache
from prefetchd.data.origin import Origin
from prefetchd.data.sources.source import Source
from prefetchd.data.storage.stamps import StampDigest
from prefetchd.producer import Report
from prefetchd_client.wire import layout
from prefetchd_client.wire.address import cache_directory
from prefetchd_client.wire.errors import DataError
from prefetchd_client.wire.images import ImageInfo
from prefetchd_client.wire.messages import ProtocolError, Record, encode

VERSION = 5
"""Part of the file's name: raise it when the layout or a cleaning rule changes."""


class Summary(Record, frozen=True):
    """What an index holds beside its columns. Nothing here grows with the number of images."""

    root: str
    stamps: bytes
    info: ImageInfo
    named: bool
    missing: int
    outlined: int
    keypoint_count: int
    mirrored_keypoints: list[int] | None
    skeleton: list[tuple[int, int]]


@dataclass(frozen=True)
class Index:
    summary: Summary
    columns: layout.Arrays

    def fresh(self) -> bool:
        return StampDigest(replay(self.columns["watched"])).value() == self.summary.stamps


def open_index(source: Source, origin: Origin, report: Report) -> Index:
    key = source, origin.masks, origin.keypoints, origin.exif
    name = hashlib.sha256(ascii(key).encode()).hexdigest()[:32]
    path = cache_directory() / f"{name}.v{VERSION}.index"
    if index := _read_if_fresh(path):
        return index
    with _locked(path):
        if index := _read_if_fresh(path):  # Built while we waited for the lock.
            return index
        _build(path, source, origin, report)
        with writing_cache():
            return _read(path)


def _read_if_fresh(path: Path) -> Index | None:
    try:
        index = _read(path)
        return index if index.fresh() else None
    except (OSError, ValueError, TypeError, KeyError, struct.error, ProtocolError):
        return None


def _read(path: Path) -> Index:
    with path.open("rb") as file:
        block = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    header, buffers = layout.read(block)
    table = layout.decode_table(header)
    return Index(msgspec.convert(table.note, Summary), table.view(buffers))


def _build(path: Path, source: Source, origin: Origin, report: Report) -> None:
    builder = Builder(origin)
    try:
        source.read(builder, report)
    except OSError as error:
        raise DataError(f"Cannot read {error.filename or origin.path}: {error.strerror}.") from None
    columns = builder.finish()
    summary = _summarise(builder, columns)
    # These hold absolute paths, so they are no part of the digest.
    columns |= {"findings": builder.findings.array(), "watched": builder.watched.array()}
    with writing_cache():
        _write(path, layout.Table.of(columns, summary).header(), _buffers(columns))


def _summarise(builder: Builder, columns: layout.Arrays) -> Summary:
    digest = hashlib.sha256(encode([builder.classes, builder.category_ids]))
    for buffer in _buffers(columns):
        digest.update(buffer.data)
    counts, points = builder.counts, builder.cleaner.keypoint_count
    info = ImageInfo(
        len(builder),
        digest.hexdigest()[:32],
        builder.samples_digest(),
        builder.classes,
        builder.category_ids,
        [f"{kind.text}: {counts[kind.name]}" for kind in Kind if counts[kind.name]],
    )
    return Summary(
        str(builder.root),
        builder.stamps.value(),
        info,
        builder.named,
        counts[Kind.MISSING_IMAGE.name],
        builder.cleaner.outlined,
        points,
        builder.mirrored_keypoints if len(builder.mirrored_keypoints or ()) == points else None,
        [(a, b) for a, b in builder.skeleton if 0 <= a < points and 0 <= b < points],
    )


def _buffers(columns: layout.Arrays) -> list[layout.Bytes]:
    return [column.reshape(-1).view(np.uint8) for column in columns.values()]


def _write(path: Path, header: bytes, buffers: list[layout.Bytes]) -> None:
    """The file appears whole or not at all."""
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            layout.write(file, header, buffers)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    with writing_cache():
        lock = path.with_suffix(".lock").open("ab")
    with lock:
        with writing_cache():
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
