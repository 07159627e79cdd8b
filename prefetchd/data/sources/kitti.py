"""KITTI's objects: image_2/ beside label_2/, with a row of 15 values for each object."""

from __future__ import annotations

import itertools
import re

from prefetchd.data.index.builder import Builder, Row
from prefetchd.data.sources import text
from prefetchd.data.sources.per_image import ImageAnnotation, PerImage
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError

_ROW = re.compile(r"[^\W\d]\S*(?:\s+[^\W\d]\S*)*(?:\s+[-+.,\d][-+.,\deE]*){14,15}")
_IGNORED = "dontcare"


class Kitti(PerImage):
    """The source for one split of a KITTI dataset. Only the 2D boxes are read."""

    suffix = ".txt"
    label_folders = ("label_2", "labels", "label", "annotations")
    states_sizes = False

    @staticmethod
    def recognises(file: DataPath, apart: bool) -> bool:
        return any(map(_ROW.fullmatch, text.first_lines(file)[:1]))

    def annotation(self, file: str, builder: Builder) -> ImageAnnotation:
        rows = []
        for number, line in text.read_lines(file):
            fields = line.split()
            name = " ".join(words := list(itertools.takewhile(_is_word, fields)))
            values = fields[len(words) :]
            try:
                if not name or len(values) not in (14, 15):  # The last may be a score.
                    raise ValueError("a KITTI row is a class name and then 14 numbers")
                box = [text.number(value) for value in values[3:7]]
            except ValueError as error:
                raise DataError(f"In {file}, line {number}: {error}.") from None
            place = file, f"line {number}"
            rows.append(Row(builder.label_of(name), box, place, name.lower() == _IGNORED))
        return ImageAnnotation("", None, rows)


def _is_word(field: str) -> bool:
    return field[0] not in "+-.0123456789"
