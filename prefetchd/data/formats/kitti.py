"""KITTI's objects: a row of 15 values for each. Only the 2D boxes are read."""

import itertools
import re

from prefetchd.data.formats import text
from prefetchd.data.formats.plan import ImageAnnotation, LabelOf
from prefetchd.data.index.builder import Row

NEEDS = "rows of a name and 14 numbers"
_ROW = re.compile(r"\s*[^\W\d]\S*(?: [^\W\d]\S*)*(?:[^\S\n]+[-+.,\d][-+.,\deE]*){14}")


def recognises(name: str, head: str) -> bool:
    return bool(_ROW.match(head))


def parse(file: str, data: bytes, label_of: LabelOf) -> ImageAnnotation:
    def row(line: str, place: tuple[str, str]) -> Row:
        fields = line.split()
        words = list(itertools.takewhile(lambda field: field[0] not in "+-.0123456789", fields))
        name, values = " ".join(words), fields[len(words) :]
        if not name or len(values) not in (14, 15):  # The last may be a score.
            raise ValueError("a KITTI row is a class name and then 14 numbers")
        ignored = name.lower() == "dontcare"  # A region to ignore, which is no class.
        return Row(-1 if ignored else label_of(name), text.numbers(values[3:7]), place, ignored)

    return ImageAnnotation(text.rows_of(file, data, row))
