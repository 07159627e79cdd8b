"""Tells whether a rank and its daemon run the same code, since each may have its own container."""

from __future__ import annotations

import inspect
import os
import sys
import sysconfig
import zlib

from msgspec.structs import replace

from prefetchd_client.errors import DataError
from prefetchd_client.protocol.failure import Failure
from prefetchd_client.protocol.messages import Spec

Fingerprints = dict[str, int]

_SAME_IMAGE = (
    "Your own code, be it a Dataset or a function in a recipe, runs in the daemon's container, "
    "so use the trainer's image on both sides, with your code and data at the same paths."
)
_SAME_PATHS = (
    "The daemon has its own view of the files, as in another container. It needs the data at the "
    "same path as the trainer, and the right to read it."
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def release() -> str:
    """Return this code's version. Asking `importlib.metadata` would cost each process 2 MiB."""
    return "0.2.0"


def python_version() -> str:
    """Return the major and minor version, which decide whose bytecode this process can run."""
    return "{}.{}".format(*sys.version_info)


def module_files() -> list[str]:
    # Some modules make up any attribute that they are asked for, and lazy ones load at a touch.
    files = (inspect.getattr_static(m, "__file__", None) for m in list(sys.modules.values()))
    return [file for file in files if isinstance(file, str) and os.path.isabs(file)]


def imported_code() -> Fingerprints:
    return {path: mark for path in module_files() if (mark := _fingerprint(path)) is not None}


def check_same_code(theirs: Fingerprints, spec: Spec) -> None:
    """Raise DataError if a file that both sides have differs between them."""
    if paths := [path for path, mark in theirs.items() if _fingerprint(path) not in (mark, None)]:
        others = f", as one of {len(paths)} files that do" if len(paths) > 1 else ""
        raise DataError(
            f"The daemon would run other code for {spec.name} than this rank has: its {paths[-1]} "
            f"differs{others}. {_SAME_IMAGE}"
        )


def with_advice(failure: Failure, spec: Spec) -> Failure:
    """Add advice to the failure of a daemon in another container to load a dataset."""
    if failure.kind == "budget":
        return failure
    advice = _SAME_IMAGE if spec.runtime else _SAME_PATHS
    return replace(failure, message=f"{failure.message}\n{advice}")


def _fingerprint(path: str) -> int | None:
    """Return a checksum of a user's file, or the size of a library's, which is cheaper."""
    try:
        if "-packages/" in path or path.startswith(_STANDARD_LIBRARY) or path.endswith(".so"):
            return os.stat(path).st_size
        with open(path, "rb") as file:
            return zlib.crc32(file.read())
    except OSError:
        return None
