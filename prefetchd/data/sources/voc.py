"""Pascal VOC: an XML file for each image, with splits as folders or as lists in ImageSets."""

from __future__ import annotations

import re

from prefetchd.data.index.builder import Builder
from prefetchd.data.sources.per_image import ImageAnnotation, PerImage
from prefetchd.data.sources.voc_xml import read_annotation
from prefetchd.data.storage.path import DataPath

CVAT_OPENING = re.compile(
    rb"<annotations[^>]*>\s*(<version>[^<]*</version>\s*)?<(meta\b|image\s|track\s)", re.IGNORECASE
)
"""CVAT's root has the same name as some tools give VOC's."""


class Voc(PerImage):
    """The source for one split of a Pascal VOC dataset."""

    suffix = ".xml"
    label_folders = ("Annotations", "annotation", "annots", "xmls", "xml", "labels")

    @staticmethod
    def recognises(file: DataPath, apart: bool) -> bool:
        head = file.head(4096).replace(b"\0", b"").lower()
        likely = apart or b"annotation" in head or not head.strip()
        return likely and not CVAT_OPENING.search(head)

    def annotation(self, file: str, builder: Builder) -> ImageAnnotation:
        return read_annotation(file, builder.label_of)
