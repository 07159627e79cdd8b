"""Reads the small text files of datasets, and the numbers and class names in them."""

from __future__ import annotations

import itertools
import json
import math
import re
from collections.abc import Iterable

from prefetchd.data.sources.files import files_in, is_image
from prefetchd.data.storage import HEAD_BYTES, storage_of
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError
from prefetchd_client.text import format_size

MAX_CLASSES = 2**17
"""Bare class numbers imply all those below them, so one absurd number would fill the memory."""

_LINE_END = re.compile(r"\r\n?|\n")
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_NUMBERED = re.compile(r"(\d{1,6})(?:\s*[:,;]\s*|\s+)(\S.*)")
_WORDS = {"false": 0.0, "no": 0.0, "true": 1.0, "yes": 1.0}
_WORDS |= dict.fromkeys(("", "none", "null", "unknown", "unspecified"), math.nan)
_NAMES_FILES = ("classes.txt", "_classes.txt", "_darknet.labels", "labels.txt", "names.txt")


def read_bytes(path: str | DataPath, limit: int = 2**24) -> bytes:
    name = str(path)
    head, found = storage_of(name).read(name, 0, HEAD_BYTES)
    if found.size > limit:
        raise DataError(f"{path} is too large for its kind: the limit is {format_size(limit)}.")
    return head if found.size <= HEAD_BYTES else storage_of(name).read(name)[0]


def decode(data: bytes, name: object) -> str:
    """UTF-8, or the UTF-16 or UTF-32 that the first bytes show."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise bad_encoding(name, error) from None


def bad_encoding(name: object, error: UnicodeDecodeError) -> DataError:
    near = error.object[max(0, error.start - 20) : error.end + 20]
    return DataError(f"{name} is not valid {error.encoding} near {near!r}. Save it as UTF-8.")


def read_lines(path: str | DataPath, limit: int = 2**24) -> list[tuple[int, str]]:
    """Those that are not blank, stripped, each with its number."""
    return lines_of(read_bytes(path, limit), path)


def lines_of(data: bytes, name: object) -> list[tuple[int, str]]:
    lines = _LINE_END.split(decode(data, name).rstrip("\x1a"))
    stripped = (line.replace("\ufeff", "").strip() for line in lines)
    return [(number, line) for number, line in enumerate(stripped, 1) if line]


def first_lines(file: DataPath) -> list[str]:
    """Those at a file's start that are not blank, well enough decoded to tell its format."""
    head = file.head(4096)
    lines = head.decode(json.detect_encoding(head), "replace").splitlines()
    return list(filter(None, (line.strip(" \t\x1a\ufeff") for line in lines[:64])))


def number(text: str) -> float:
    """With a decimal point or a decimal comma. Raises ValueError, with the cause."""
    if _THOUSANDS.fullmatch(text):
        raise ValueError(
            f"{text!r} could have a decimal comma or a thousands separator. Write it with a "
            "decimal point, or with no separator"
        )
    try:
        return float(text.replace(",", ".").replace("\u2212", "-").replace("_", "?"))
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a number") from None


def numbers(texts: list[str]) -> list[float]:
    """The usual spelling is tried first, for speed."""
    try:
        return list(map(number if "_" in "".join(texts) else float, texts))
    except ValueError:
        return [number(own.strip()) for own in texts]


def optional_number(given: float | str | None) -> float:
    """A flag is 0 or 1, and a value that is left out, in any of the usual ways, is NaN."""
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


def is_prose(path: str) -> bool:
    """Whether a file is by its name a read-me, a licence or a list of class names."""
    return is_read_me(path) or path.rpartition("/")[2].lower() in _NAMES_FILES


def is_read_me(path: str) -> bool:
    return path.rpartition("/")[2].lower().startswith(("readme", "license", "licence"))


def names_images(file: DataPath) -> bool:
    """Whether its first lines do. A labels.txt may give each image its class, or list classes."""
    return any(map(is_image, re.split(r'[\s,;|"]+', " ".join(first_lines(file)))))


def find_names(folders: Iterable[DataPath]) -> DataPath | None:
    """The first file in these folders that lists class names, one to a line."""
    for folder in folders:
        guesses = (folder / name for name in _NAMES_FILES if (folder / name).probe())
        for file in guesses if folder.is_unlisted() else files_in(folder, ".names", *_NAMES_FILES):
            named = file.name.lower() in _NAMES_FILES or file.suffix.lower() == ".names"
            if named and not names_images(file):
                return file
    return None


def read_names(path: DataPath) -> list[str]:
    """Tools disagree on whether a blank line takes a number, unless every line has one after it."""
    lines = read_lines(path)
    gaps = [(after - before, after - 1) for (before, _), (after, _) in itertools.pairwise(lines)]
    if len({gap for gap, _ in gaps}) > 1:
        raise DataError(
            f"In {path}, line {max(gaps)[1]} is blank, so the numbers of the classes after it are "
            "in doubt. Remove it, or put a name there."
        )
    return _unnumbered([line for _, line in lines], path)


def _unnumbered(lines: list[str], path: DataPath) -> list[str]:
    """Lines such as "0 cat" state their numbers. In "0 star" and "1 star", those are the names."""
    found = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    names = {int(match[1]): match[2] for match in found}
    if not lines or len(set(names.values())) < len(lines):
        return lines
    if sorted(names) == list(range(1, len(lines) + 1)) and len(lines) > 1:
        raise DataError(
            f"{path} numbers its classes from 1, so it is unclear whether {names[1]!r} is class 0 "
            "or class 1. Remove the numbers, or add a line for class 0."
        )
    return [names[n] for n in sorted(names)] if max(names) == len(lines) - 1 else lines
