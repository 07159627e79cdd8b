"""Digests of batches and of code, which show whether two machines compute the same."""

from __future__ import annotations

import contextlib
import inspect
import io
import pickle
import platform
import sys
import types
import zlib
from pathlib import Path
from typing import Any

import xxhash

from prefetchd_client.pickling.walk import is_library
from prefetchd_client.protocol import layout
from prefetchd_client.protocol.lanes import decode_indexed_note
from prefetchd_client.protocol.sides import release


class NotPortable(Exception):
    """Says why a dataset's batches cannot be computed on another machine."""


def digest_of(producer: Any, block: layout.Bytes) -> bytes:
    """Return what is equal for equal batches in any process, or nothing if a sample failed."""
    header, buffers = layout.read(block)
    if not hasattr(producer, "code"):
        return xxhash.xxh3_128_digest(b"".join([header, *map(xxhash.xxh3_128_digest, buffers)]))  # type: ignore[arg-type]
    states = None
    if producer.code.in_lanes:
        if not is_whole(producer, block):
            return b""
        states = pickle.loads(decode_indexed_note(buffers.pop().tobytes()).carried)
    pickler = _Digester(file := io.BytesIO())
    pickler.fast = True  # Which objects are the very same differs between processes.
    pickler.dump((producer.codec.unpack((header, buffers)), states))
    return xxhash.xxh3_128_digest(file.getvalue())


def is_whole(producer: Any, block: layout.Bytes) -> bool:
    """Return whether no sample failed. A lane reports that in its note, and does not raise."""
    if not (hasattr(producer, "code") and producer.code.in_lanes):
        return True
    note = decode_indexed_note(layout.read(block)[1][-1].tobytes())
    if note.pinned:
        raise NotPortable(f"its workers keep state, since {note.pinned}")
    return not (note.is_lost or note.failure or note.skipped)


def code_marks() -> dict[str, str]:
    """Return the version of each loaded library, and a checksum of each of the user's modules."""
    marks = {"Python": ".".join(platform.python_version_tuple()[:2]), "prefetchd": release()}
    for name, module in list(sys.modules.items()):
        if not is_library(name) and name not in ("__main__", "__mp_main__"):
            with contextlib.suppress(OSError):
                marks[name] = f"{zlib.crc32(Path(str(module.__file__)).read_bytes()):08x}"
        elif "." not in name and name not in sys.stdlib_module_names:
            version = inspect.getattr_static(module, "__version__", None)
            marks |= {name: str(version)} if isinstance(version, str) else {}
    return marks


class _Digester(pickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        torch = sys.modules["torch"]
        if isinstance(value, type | types.FunctionType):
            return value.__qualname__
        if isinstance(value, torch.Tensor):
            flat = value.detach().as_subclass(torch.Tensor).contiguous().view(-1).view(torch.uint8)
            about = type(value).__name__, value.dtype, value.shape, value.stride(), vars(value)
            return f"{about} {xxhash.xxh3_128_hexdigest(flat.numpy())}"
        return repr(sorted(map(repr, value))) if type(value) in (set, frozenset) else None
