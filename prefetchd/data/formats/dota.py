"""DOTA: four corners in pixels and a class name in each row. A difficult object is a crowd."""

import re

from prefetchd.data.formats import shapes, text
from prefetchd.data.formats.plan import ImageAnnotation, LabelOf
from prefetchd.data.index.builder import Row

NEEDS = "rows of 8 numbers and a name"
_HEADER = re.compile(r"\s*(imagesource|gsd|acquisition dates?)\s*:", re.IGNORECASE)
_ROW = re.compile(r"\s*(?:[-+.,\d][-+.,\deE]*[^\S\n]+){8}(?:\d*[^\W\deE]|[^\W\d])")


def recognises(name: str, head: str) -> bool:
    return bool(_HEADER.match(head) or _ROW.match(head))


def parse(file: str, data: bytes, label_of: LabelOf) -> ImageAnnotation:
    def row(line: str, place: tuple[str, str]) -> Row | None:
        if _HEADER.match(line):
            return None
        fields = line.split()
        difficult = len(fields) > 9 and fields[-1] in ("0", "1", "2") and fields.pop() != "0"
        if len(fields) < 9 or (len(fields) > 9 and not _ROW.match(line)):
            raise ValueError("a DOTA row is 8 numbers, a class name, and 1 if difficult")
        label = label_of(" ".join(fields[8:]))
        return shapes.oriented(label, text.numbers(fields[:8]), place, difficult)

    return ImageAnnotation(text.rows_of(file, data, row))
