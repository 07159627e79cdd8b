"""Turns the bytes of a dataset's files into text, and that into numbers and paths."""

from __future__ import annotations

import io
import json
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO

from prefetchd.data.file_names import on_disk
from prefetchd.data.index.builder import Row
from prefetchd.data.index.classes import MAX_CLASSES
from prefetchd.data.storage.path import DataPath
from prefetchd.images import HEAD_BYTES
from prefetchd_client.errors import DataError
from prefetchd_client.text import format_size

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".avif"),
)
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([,. '])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_LAST_MARK = re.compile(r"([.,])\d+\s*$")
_WORDS = {"false": 0.0, "no": 0.0, "true": 1.0, "yes": 1.0}
_WORDS |= dict.fromkeys(("", "none", "null", "unknown", "unspecified"), math.nan)


@dataclass
class Blame:
    """Within it, a ValueError becomes a DataError that names the file, and the `place` in it."""

    file: object
    place: str = ""

    def __enter__(self) -> Blame:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, UnicodeDecodeError):
            near = error.object[max(0, error.start - 20) : error.end + 20]
            error = ValueError(f"it is not valid {error.encoding} near {near!r}. Save it as UTF-8")
        elif isinstance(error, json.JSONDecodeError):
            error = ValueError(f"it is not valid JSON: {error}")
        elif isinstance(error, RecursionError):
            error = ValueError("it is nested too deeply")
        if isinstance(error, ValueError):
            place = f", {self.place}" if self.place else ""
            raise DataError(f"In {self.file}{place}: {error}.") from None


def decoded(stream: IO[bytes], errors: str = "strict", encoding: str | None = None) -> IO[str]:
    """Read a stream as UTF-8, or as the UTF-16 or UTF-32 that its first bytes show."""
    encoding = encoding or json.detect_encoding(stream.read(4))
    stream.seek(0)
    return io.TextIOWrapper(stream, encoding, errors)


def decode(data: bytes, errors: str = "strict", encoding: str | None = None) -> str:
    return decoded(io.BytesIO(data), errors, encoding).read().rstrip("\0\x1a")


def read_bytes(path: DataPath, limit: int = 2**24) -> bytes:
    head, found = (storage := path.storage).read(str(path), 0, HEAD_BYTES)
    if found.size > limit:
        raise DataError(f"{path} is too large for its kind: the limit is {format_size(limit)}.")
    return head if found.size <= HEAD_BYTES else storage.read(str(path))[0]


def lines_of(content: str) -> list[tuple[int, str]]:
    """Return the non-blank lines as (line number, stripped text)."""
    stripped = (line.strip() for line in content.replace("\ufeff", "").split("\n"))
    return [(number, line) for number, line in enumerate(stripped, 1) if line]


def read_lines(path: DataPath, limit: int = 2**30) -> list[tuple[int, str]]:
    with Blame(path):
        return lines_of(decode(read_bytes(path, limit)))


def rows_of(
    file: str, data: bytes, parse: Callable[[str, tuple[str, str]], Row | None]
) -> list[Row]:
    """Read a file that has an object in each line. `parse` takes a line and its place."""
    rows = []
    with Blame(file) as blame:
        for at, line in lines_of(decode(data)):
            blame.place = f"line {at}"
            if row := parse(line, (file, blame.place)):
                rows.append(row)
    return rows


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def local_path(written: str) -> str:
    """Return a path from a dataset's text as this system spells it."""
    return on_disk(written.replace("\\", "/"))


def number(text: str) -> float:
    """Parse a number with a decimal point or comma. Raises ValueError, with the cause."""
    if _THOUSANDS.fullmatch(text):
        raise ValueError(
            f"{text!r} could have a decimal comma or a thousands separator. Write it with a "
            "decimal point, or with no separator"
        )
    digits = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("_", "?")
    grouped = _GROUPED.fullmatch(digits)
    if grouped and (grouped[1] in " '" or sum(map(digits.count, ",.")) > 1):  # As 1.234,5 is.
        digits = digits.replace(grouped[1], "")
    try:
        return float(digits.replace(",", "."))
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a number") from None


def with_decimal_points(column: Sequence[str]) -> Sequence[str]:
    """Take 1,234 for a fraction if the column's other cells have decimal commas."""
    marks = {m[1] for c in column if not _THOUSANDS.fullmatch(c) and (m := _LAST_MARK.search(c))}
    settled = marks == {","} and all(cell.count(",") < 2 for cell in column)
    return [c.replace(",", ".") if settled and _THOUSANDS.fullmatch(c) else c for c in column]


def numbers(texts: list[str]) -> list[float]:
    """Parse several numbers as `number` does, but faster where they are spelt as usual."""
    try:
        return list(map(number if "_" in "".join(texts) else float, texts))
    except ValueError:
        return [number(text.strip()) for text in texts]


def optional_number(given: float | str | None) -> float:
    """Parse a number. A flag is 0 or 1, and a value that is left out is NaN."""
    if not isinstance(given, str):
        return math.nan if given is None else given
    word = given.strip().lower()
    return _WORDS[word] if word in _WORDS else number(given.strip())


def side(given: float | str | None) -> int:
    """An image's width or height, or 0 if it is not stated."""
    pixels = optional_number(given)
    if pixels >= 2**31 - 1:
        raise ValueError(f"{str(given)[:40]!r} is not a number of pixels")
    return round(pixels) if pixels > 0 else 0


def class_number(text: str) -> int:
    value = number(text)
    if not (0 <= value < MAX_CLASSES and value.is_integer()):
        raise ValueError(
            f"the class {text[:40]!r} is not a whole number from 0 to {MAX_CLASSES - 1}"
        )
    return int(value)
