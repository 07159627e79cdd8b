"""A user's Dataset: a pickle of it goes out, and pickles with raw buffers come back.

The snapshot stays in an unnamed file, out of the rank's heap, since recovery needs the same one.
"""

from __future__ import annotations

import hashlib
import io
import os
import tempfile
from typing import Any

import torch

from prefetchd_client.datasets import environment
from prefetchd_client.datasets.objects import ServedObjects
from prefetchd_client.errors import DataError
from prefetchd_client.pickling.canonical import CanonicalPickler
from prefetchd_client.pickling.settings import collect_settings
from prefetchd_client.pickling.walk import path_to
from prefetchd_client.protocol.datasets import Payload, UserCode
from prefetchd_client.protocol.directories import cache_directory
from prefetchd_client.protocol.encoding import encode
from prefetchd_client.protocol.messages import Spec


class _DiskError(Exception):
    pass


class PickledDataset(ServedObjects):
    """Sends a Dataset to a template that the daemon starts. Equal pickles share one template."""

    def __init__(self, code: UserCode) -> None:
        payload = Payload(code, torch.get_default_dtype(), collect_settings(code.roots()))
        name = code.name
        self.file, digest, known = _save(payload, name)
        super().__init__(known)
        self.spec = Spec(
            "dataset", name, encode(environment.surroundings(digest)), environment.runtime()
        )

    def descriptor(self) -> int:
        return os.dup(self.file.fileno())

    def close(self) -> None:
        self.file.close()

    def join(self) -> None:
        """Do nothing, since the rank has started no process for this dataset."""


def _save(payload: Payload, name: str) -> tuple[io.FileIO, bytes, list[object]]:
    """Pickle to an unnamed file. The temporary folder comes last, since it is often in memory."""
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
        path = path_to(pickler.latest, payload.code.roots()) or f"something in {name}"
        advice = "Make it a plain function, or open the thing on first use."
        if not path.startswith(("collate_fn", "worker_init_fn")):
            advice = (
                "Make it where it is used instead: pass Lazy(YourDataset, *arguments), which "
                "builds the dataset in the daemon, or open it on first use in __getitem__."
            )
        if isinstance(pickler.latest, torch.Tensor) and pickler.latest.is_cpu:
            advice = "If it never changes, keep a clone() of it instead."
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
