"""The way to pyarrow, which is an optional dependency, and to a Parquet file in any storage."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from prefetchd.data.storage.interface import RangeStream, Storage
from prefetchd_client.errors import DataError

_BUFFER = 2**23  # A column is fetched in pieces of this size, so a huge row group fits in memory.


@functools.cache
def arrow() -> Any:
    """Return pyarrow, with its modules `compute` and `parquet`."""
    try:
        import pyarrow
        import pyarrow.compute
        import pyarrow.parquet
    except ImportError:
        raise DataError(
            "Parquet, and tables from Python, need pyarrow. Install it with: "
            "pip install 'prefetchd[tables]'"
        ) from None
    return pyarrow


def open_parquet(name: str, storage: Storage, footer: Any = None) -> Any:
    """Open a Parquet file, of which only the columns that are read will be fetched."""
    options = {"metadata": footer, "buffer_size": _BUFFER, "pre_buffer": False}
    return arrow().parquet.ParquetFile(RangeStream(storage, name), **options)


@contextlib.contextmanager
def parquet_errors(name: str) -> Iterator[None]:
    """Within it, damage becomes a DataError that names the file. A storage's faults pass."""
    try:
        yield
    except (arrow().ArrowException, OSError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise DataError(f"{name} is damaged, or is not Parquet: {error}") from None
