"""DOTA: images/ beside labelTxt/, with four corners in pixels and a class name in each row."""

from __future__ import annotations

import re

from prefetchd.data.index.builder import Builder
from prefetchd.data.sources import shapes, text
from prefetchd.data.sources.per_image import ImageAnnotation, PerImage
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError

_HEADER = re.compile(r"(imagesource|gsd|acquisition dates?)\s*:", re.IGNORECASE)
_ROW = re.compile(r"(?:[-+.,\d][-+.,\deE]*\s+){8}(?:\d*[^\W\deE]|[^\W\d])")


class Dota(PerImage):
    """The source for one split of a DOTA dataset. A difficult object is a crowd."""

    suffix = ".txt"
    label_folders = ("labelTxt", "annfiles", "labels", "annotations")
    states_sizes = False

    @staticmethod
    def recognises(file: DataPath, apart: bool) -> bool:
        return any(_HEADER.match(line) or _ROW.match(line) for line in text.first_lines(file)[:1])

    def annotation(self, file: str, builder: Builder) -> ImageAnnotation:
        rows = []
        for number, line in text.read_lines(file):
            if _HEADER.match(line):
                continue
            fields = line.split()
            difficult = fields.pop() if len(fields) > 9 and fields[-1] in ("0", "1", "2") else "0"
            try:
                if len(fields) < 9 or (len(fields) > 9 and not _ROW.match(line)):
                    raise ValueError("a DOTA row is 8 numbers, a class name, and 1 if difficult")
                corners = list(map(text.number, fields[:8]))
            except ValueError as error:
                raise DataError(f"In {file}, line {number}: {error}.") from None
            label = builder.label_of(" ".join(fields[8:]))
            rows.append(shapes.oriented(label, corners, (file, f"line {number}"), difficult != "0"))
        return ImageAnnotation("", None, rows)
