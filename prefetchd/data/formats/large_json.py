"""Reads the arrays of a JSON object of any size, a few megabytes of records at a time.

A streaming parser is simpler, but ijson's C backend was measured to take 4 times as long on COCO.
"""

from __future__ import annotations

import contextlib
import mmap
import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from prefetchd.data.formats.text import Blame, decoded
from prefetchd.data.storage.path import DataPath
from prefetchd.data.storage.scratch import ScratchFile
from prefetchd_client.errors import DataError

T = TypeVar("T")

_CHUNK = 2**21
_ANY_CUT = re.compile(rb"\}\s*(,)\s*\{\s*")
_FIRST_KEY = re.compile(rb'\[\s*\{\s*("[^"\\]*")')
_STRING_OR_NAN = re.compile(r'("(?:[^"\\\n]|\\.)*")|-?Infinity|NaN')
_members = msgspec.json.Decoder(dict[str, msgspec.Raw])


class LargeJson:
    """A JSON object whose members stay text, in a mapped file, until their records are wanted."""

    def __init__(self, path: DataPath) -> None:
        self.path = path
        with Blame(path):
            try:
                self._members = _split(path.map())
            except msgspec.DecodeError:
                # Perhaps UTF-16, a byte-order mark, or the NaN that Python's json writes.
                try:
                    self._members = _split(_standardised(path))
                except msgspec.DecodeError as error:
                    raise ValueError(f"it is not valid JSON: {error}") from None

    def __contains__(self, key: str) -> bool:
        return key in self._members and bytes(memoryview(self._members[key])[:4]) != b"null"

    def head(self, key: str, size: int) -> bytes:
        """Return the start of a member's text."""
        return bytes(memoryview(self._members[key])[:size])

    def records(self, key: str, kind: type[T]) -> Iterator[tuple[list[T], float]]:
        """Yield lists of an array's records, each with the fraction of the array that is read.

        A cut is guessed at a `},{` before the key that the first record opens with. A guess inside
        a string or a nested value leaves a piece that is not JSON, so one that decodes was right.
        """
        text = memoryview(self._members[key])
        if text[0] != ord("["):
            raise DataError(f'In {self.path}, "{key}" must be a list.')
        first = _FIRST_KEY.match(text)
        cut = re.compile(_ANY_CUT.pattern + (re.escape(first[1]) if first else b""))
        decoder = msgspec.json.Decoder(list[kind], strict=False)  # type: ignore[valid-type]
        start, length, skip, done = 1, _CHUNK, 1, 0
        while start < len(text):
            # Later records may open with other keys, and must still not be read all at once.
            at = start + length
            guess = cut.search(text, at, at + _CHUNK) or _ANY_CUT.search(text, at)
            end = guess.start(1) if guess else len(text) - 1
            try:
                records = decoder.decode(b"".join((b"[", text[start:end], b"]")))
            except msgspec.ValidationError as error:
                raise self._bad_record(key, done, error) from None
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                if "utf-8" in str(error).lower():
                    raise DataError(f"{self.path} is not valid UTF-8. Save it as UTF-8.") from None
                if not guess:
                    raise DataError(f"{self.path} is not valid JSON: {error}.") from None
                length, skip = end - start + skip, 2 * skip
                continue
            start, length, skip, done = end + 1, _CHUNK, 1, done + len(records)
            yield records, start / len(text)

    def _bad_record(self, key: str, done: int, error: msgspec.ValidationError) -> DataError:
        problem, _, place = str(error).partition(" - at `$[")
        number, _, field = place.rstrip("`").partition("]")
        with contextlib.suppress(ValueError):
            key += f"[{done + int(number)}]{field}"
        return DataError(f"In {self.path}, {key} is wrong: {problem}.")


def _split(content: bytes | mmap.mmap) -> dict[str, Any]:
    """Check the syntax, and find each member's text without copying it."""
    if not content:
        raise ValueError("the file is empty")
    try:
        return _members.decode(content)
    except msgspec.ValidationError:
        raise ValueError("there must be one JSON object, in braces") from None


def _standardised(path: DataPath) -> bytes | mmap.mmap:
    """Return a copy in UTF-8, with null for each NaN and Infinity outside strings."""
    rest, copy = "", ScratchFile()
    with decoded(path.stream()) as content:
        while text := rest + (more := content.read(max(_CHUNK, len(rest)))):
            plain = text.replace("\\\\", "__").replace('\\"', "__")
            end = plain.rfind('"') + 1 - plain.count('"') % 2 if more else len(text)
            text, rest = text[:end], text[end:]  # The cut lies outside all strings.
            if "NaN" in text or "Infinity" in text:
                text = _STRING_OR_NAN.sub(lambda match: match[1] or "null", text)
            copy.write(text.encode())
    return copy.map()
