"""Reads a text file that lists class names, one in each line, with or without their numbers."""

from __future__ import annotations

import itertools
import re

from prefetchd.data.formats.text import read_lines
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError

_NUMBERED = re.compile(r"(\d{1,6})(?:\s*[:,;]\s*|\s+)(\S.*)")


def read_names(path: DataPath) -> list[str]:
    """Read a list of classes. Tools disagree on whether a blank line takes a number."""
    lines = read_lines(path, 2**24)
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
