"""Saves a table from Python as Parquet in the cache folder, so that no process need hold it.

The file is named by its content, so ranks with equal tables share one file, index and template.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import itertools
import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from prefetchd.data.storage.arrow import arrow
from prefetchd.data.storage.shared_file import delete_unused
from prefetchd_client.errors import DataError
from prefetchd_client.protocol.directories import cache_directory
from prefetchd_client.text import brief

REFUSALS = b"prefetchd.refusals"
"""The key in the file's metadata of why some columns are empty. It is an error only to use one."""
_GROUP_BYTES, _DATASET_ROWS = 2**23, 1000


def is_table(given: object) -> bool:
    """Tell whether this is a table: of a library that speaks Arrow, of rows, or of columns."""
    if isinstance(given, list | tuple):
        return bool(given) and isinstance(given[0], Mapping)
    speaks_arrow = hasattr(type(given), "__arrow_c_stream__")
    return speaks_arrow or isinstance(given, Mapping) or _library(given) in ("pandas", "datasets")


def save_table(table: Any) -> tuple[str, str]:
    """Return a name for the table in messages, and the path of its copy."""
    name, folder = f"the {type(table).__name__}", cache_directory() / "tables"
    name += " of rows" if isinstance(table, list | tuple) else ""
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        delete_unused(folder, "*")  # With what killed writers left.
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".partial", delete=False) as file:
            try:
                _write(_pieces(table, name), file, name)
                return name, str(_publish(file, folder))
            finally:
                Path(file.name).unlink(missing_ok=True)
    except OSError as error:
        raise DataError(
            f"Cannot save {name} in {folder}: {error.strerror or error}. Set XDG_CACHE_HOME to a "
            "writable folder with free space."
        ) from None


def _library(given: object) -> str:
    packages = [kind.__module__.partition(".")[0] for kind in type(given).__mro__]
    return next((name for name in ("pandas", "datasets") if name in packages), "")


def _pieces(table: Any, name: str) -> Iterator[Any]:
    """Yield the table as one or more of pyarrow's."""
    library = _library(table)
    if library == "datasets":
        if not hasattr(table, "num_rows") or isinstance(table, Mapping):
            raise TypeError(f"Give one split as a Dataset, such as data['train'], not {name}.")
        for piece in table.with_format("arrow").iter(_DATASET_ROWS):
            yield piece.replace_schema_metadata(table.features.arrow_schema.metadata)
    elif library == "pandas":
        yield _from_pandas(table, name)
    elif isinstance(table, Mapping):
        yield _from_columns(table, name)
    elif isinstance(table, list | tuple):
        yield _from_rows(table, name)
    else:
        whole = arrow().table(table)
        yield _from_columns(_by_name(whole.column_names, whole.columns, name), name, whole.schema)


def _from_pandas(frame: Any, name: str) -> Any:
    """Keep a named index as a column."""
    if not hasattr(frame, "columns"):
        raise TypeError(f"Give a DataFrame, not {name}.")
    levels = [level for level in frame.index.names if level and level not in frame.columns]
    columns = {level: frame.index.get_level_values(level) for level in levels}
    columns |= _by_name([*frame.columns], (column for _, column in frame.items()), name)
    for key, column in columns.items():
        if column.dtype == "category" and column.dtype.categories.dtype.kind not in "biuf":
            columns[key] = column.array.rename_categories(str).as_ordered()
    return _from_columns(columns, name)


def _by_name(keys: Sequence[Any], columns: Iterable[Any], name: str) -> dict[Any, Any]:
    if twice := [key for key, count in Counter(keys).items() if count > 1]:
        raise DataError(f"In {name}, two columns are named {brief(twice[0])}. Rename one.")
    return dict(zip(keys, columns, strict=True))


def _from_rows(rows: Sequence[Any], name: str) -> Any:
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise DataError(f"In {name}, row {number}: it is {brief(row)}, not a dict.")
    keys = dict.fromkeys(itertools.chain.from_iterable(rows))
    return _from_columns({key: [row.get(key) for row in rows] for key in keys}, name)


def _from_columns(columns: Mapping[Any, Any], name: str, schema: Any = None) -> Any:
    """Return an Arrow table. Ordered categories become classes, in Hugging Face's metadata."""
    if stray := [
        key for key, c in columns.items() if isinstance(c, str) or not hasattr(c, "__len__")
    ]:
        raise TypeError(f"A dict is a table of columns, and its {brief(stray[0])} is no list.")
    arrays, refusals, features = {}, {}, dict[str, object]()
    for key, column in columns.items():
        try:
            arrays[str(key)], names = _storable(_array(column, key, name), key, name)
            features |= {str(key): {"names": names}} if names else {}
        except DataError as error:
            arrays[str(key)], refusals[str(key)] = arrow().nulls(len(column)), str(error)
    if len(set(map(len, arrays.values()))) > 1:
        each = ", ".join(f"{len(array)} in {brief(key)}" for key, array in arrays.items())
        raise DataError(f"In {name}, the columns differ in length, with {each}.")
    metadata = {b"huggingface": json.dumps({"info": {"features": features}})}
    metadata |= (schema and schema.metadata) or {}
    return arrow().table(arrays, metadata=metadata | {REFUSALS: json.dumps(refusals)})


def _storable(array: Any, key: object, name: str) -> tuple[Any, list[str]]:
    """Return a column as Parquet can hold it, with the names of any ordered categories."""
    pyarrow, names = arrow(), []
    try:
        if pyarrow.types.is_dictionary(array.type):
            array = array.combine_chunks() if hasattr(array, "chunks") else array
            values = pyarrow.array(array.dictionary.to_pylist())
            if array.type.ordered and pyarrow.types.is_string(values.type):
                names = values.to_pylist()
            array = values.take(array.indices)
        pyarrow.parquet.write_table(pyarrow.table({str(key): array[:1]}), io.BytesIO())
    except (pyarrow.ArrowException, TypeError) as error:
        raise DataError(f"In {name}, {brief(key)} cannot be read: {error}") from None
    return array, names


def _array(column: Any, key: object, name: str) -> Any:
    """Convert a column, which may hold paths, arrays and tensors, or name its odd row."""
    pyarrow = arrow()
    if isinstance(column, pyarrow.Array | pyarrow.ChunkedArray):
        return column
    errors = pyarrow.ArrowException, TypeError, ValueError, OverflowError
    with contextlib.suppress(*errors):
        return pyarrow.array(column, from_pandas=True)
    values = list(map(_plain, column))
    with contextlib.suppress(*errors):
        return pyarrow.array(values, from_pandas=True)
    good, bad = 0, len(values)  # How many of the first rows convert, and how many do not.
    while bad - good > 1:
        try:
            pyarrow.array(values[: (middle := (good + bad) // 2)], from_pandas=True)
            good = middle
        except errors:
            bad = middle
    raise DataError(
        f"In {name}, row {good}: its {brief(key)} is {brief(values[good])}. A column holds "
        "numbers, text, bytes or lists, and the same in every row."
    )


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def _write(pieces: Iterator[Any], file: IO[bytes], name: str) -> None:
    pyarrow, first = arrow(), next(pieces, None)
    if first is None or not first.num_rows:
        raise DataError(f"There are no rows in {name}.")
    try:
        options = {"compression": "none", "use_dictionary": False}
        with pyarrow.parquet.ParquetWriter(file, first.schema, **options) as writer:
            for piece in itertools.chain([first], pieces):
                rows = _GROUP_BYTES * piece.num_rows // max(1, piece.nbytes)
                writer.write_table(piece, max(1, min(rows, piece.num_rows)))
    except (pyarrow.ArrowInvalid, pyarrow.ArrowNotImplementedError) as error:
        raise DataError(f"Cannot take {name}: {error}. Drop the column that it names.") from None


def _publish(file: Any, folder: Path) -> Path:
    """Give the file its content's name."""
    file.seek(0)
    digest = hashlib.sha256()
    while data := file.read(2**20):
        digest.update(data)
    path = folder / f"{digest.hexdigest()[:32]}.parquet"
    if path.exists():
        path.touch()
    else:
        os.fsync(file.fileno())
        os.replace(file.name, path)
    return path
