"""COCO's panoptic JSON, whose annotations are an image's segments and a PNG of their ids."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec import Raw, Struct
from numpy.typing import NDArray

from prefetchd.data.index.builder import Builder
from prefetchd.data.sources import shapes
from prefetchd.data.sources.coco_objects import Annotation, Id
from prefetchd.data.sources.large_json import LargeJson
from prefetchd.data.sources.locator import local_path
from prefetchd.data.storage import ahead, storage_of
from prefetchd.data.storage.path import DataPath
from prefetchd.images.image_file import BadImage, ImageFile
from prefetchd_client.errors import DataError


class _Segment(Struct, gc=False):
    id: int
    category_id: Id
    bbox: list[float | str | None] | None = None
    iscrowd: bool | float | str | None = None
    area: float | str | None = None


class _Segments(Struct, gc=False):
    image_id: Id
    segments_info: list[_Segment]
    file_name: str = ""


def is_panoptic(document: LargeJson) -> bool:
    return b'"segments_info"' in document.head("annotations", 2**12)


def records(document: LargeJson, builder: Builder) -> Iterator[tuple[list[Annotation], float]]:
    """Things and stuff alike, as ordinary records. The PNGs are read only for masks."""
    folder = document.path.parent / document.path.stem

    def png(own: _Segments) -> DataPath | None:
        return folder / local_path(own.file_name) if builder.masks else None

    for chunk, done in document.records("annotations", _Segments):
        found = []
        for own in ahead(chunk, lambda own: [png(own)]):
            ids = _ids(file, builder) if (file := png(own)) else None
            for part in own.segments_info:
                record = Annotation(own.image_id, part.category_id, part.bbox, part.iscrowd)
                record.area = part.area
                if ids is not None:
                    record.segmentation = _outline(ids == part.id)
                found.append(record)
        yield found, done


def _ids(file: DataPath, builder: Builder) -> NDArray[np.int64]:
    builder.watch(file)
    try:
        colours = ImageFile(str(file), storage=storage_of(str(file))).decode(1, bgr=False)
    except BadImage as error:
        raise DataError(f"Cannot read panoptic segments from {file}: {error}") from None
    return np.asarray(colours @ np.array([1, 2**8, 2**16]), np.int64)


def _outline(mask: NDArray[np.bool_]) -> Raw:
    runs = shapes.runs_of(mask, 0, 0, (mask.shape[1], mask.shape[0]))
    return Raw(msgspec.json.encode({"size": mask.shape, "counts": runs.counts.tolist()}))
