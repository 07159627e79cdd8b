"""A user's Dataset: a pickle of it goes out, and pickles with raw buffers come back.

The snapshot stays in an unnamed file, out of the rank's heap, since recovery needs the same one.
"""

from __future__ import annotations

import hashlib
import io
import os
import sys
import tempfile
from typing import Any

import torch

from prefetchd_client.datasets import environment
from prefetchd_client.datasets.blame import path_to
from prefetchd_client.datasets.canonical import CanonicalPickler
from prefetchd_client.datasets.lazy import Lazy
from prefetchd_client.wire import objects
from prefetchd_client.wire.address import cache_directory
from prefetchd_client.wire.datasets import DatasetInfo, Payload, decode_info
from prefetchd_client.wire.errors import DataError, SampleError
from prefetchd_client.wire.layout import Parts
from prefetchd_client.wire.messages import Spec, encode

_PILLOW = (("PIL.ImageFile", "LOAD_TRUNCATED_IMAGES"), ("PIL.Image", "MAX_IMAGE_PIXELS"))


class _DiskError(Exception):
    pass


class Snapshot:
    info: DatasetInfo

    def __init__(self, dataset: Any, collate_fn: Any, worker_init_fn: Any, batched: bool) -> None:
        pillow = {
            (m, name): getattr(sys.modules[m], name) for m, name in _PILLOW if m in sys.modules
        }
        dtype = torch.get_default_dtype()
        payload = Payload(dataset, collate_fn, worker_init_fn, batched, dtype, pillow)
        self._lazy = dataset if isinstance(dataset, Lazy) else None
        name = repr(dataset) if self._lazy else type(dataset).__name__
        self.file: io.FileIO | None
        self.file, digest, self._known = _save(payload, name)
        self._packer = objects.Packer(self._known)
        self.spec = Spec(
            "dataset", name, encode(environment.description(digest)), environment.runtime()
        )

    def opened(self, info: bytes) -> None:
        self.info = decode_info(info)
        if self._lazy:
            self._lazy._size = self.info.size

    def pack_indices(self, indices: Any) -> list[int] | bytes:
        if type(indices) is list and all(type(i) is int and abs(i) < 2**63 for i in indices):
            return indices
        return self._packer.to_bytes(indices)

    def unpack(self, parts: Parts) -> Any:
        return objects.unpack(*parts, self._known)

    def finish(self, unpacked: Any) -> Any:
        return unpacked

    def culprit(self, error: SampleError) -> str:
        return repr(error.index)


def _save(payload: Payload, name: str) -> tuple[io.FileIO, bytes, list[object]]:
    """The cache folder comes first because the temporary one is often in memory."""
    problems = []
    for folder in (cache_directory(), tempfile.gettempdir()):
        try:
            os.makedirs(folder, mode=0o700, exist_ok=True)
            with tempfile.TemporaryFile(dir=folder) as file:
                writer = _HashingWriter(file)
                known = _dump(payload, name, writer)
                file.flush()
                return io.FileIO(os.dup(file.fileno())), writer.hash.digest(), known
        except (OSError, _DiskError) as error:
            problems.append(f"{folder} ({error})")
    raise DataError(
        f"Cannot write a snapshot of {name} in {' or '.join(problems)}. "
        "Set XDG_CACHE_HOME to a writable folder with free space."
    )


def _dump(payload: Payload, name: str, writer: _HashingWriter) -> list[object]:
    pickler = CanonicalPickler(writer)
    try:
        pickler.dump(payload)
        known = list(pickler.by_value)
        pickler.dump(known)
    except _DiskError:
        raise
    except Exception as error:
        roots = {key: vars(payload)[key] for key in ("dataset", "collate_fn", "worker_init_fn")}
        path = path_to(pickler.latest, roots) or f"something in {name}"
        advice = "Make it a plain function, or open the thing on first use."
        if not path.startswith(("collate_fn", "worker_init_fn")):
            advice = (
                "Make it where it is used instead: pass Lazy(YourDataset, *arguments), which "
                "builds the dataset in the daemon, or open it on first use in __getitem__."
            )
        kind = type(pickler.latest).__name__
        raise DataError(
            f"Cannot send {path}, a {kind}, to the daemon: {error}. {advice}"
        ) from error
    return known


class _HashingWriter:
    def __init__(self, file: Any) -> None:
        self._file = file
        self.hash = hashlib.sha256()

    def write(self, data: Any) -> None:
        data = data.raw() if hasattr(data, "raw") else data
        self.hash.update(data)
        try:
            self._file.write(data)
        except OSError as error:
            raise _DiskError(error.strerror) from None
