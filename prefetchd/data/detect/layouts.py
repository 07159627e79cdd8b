"""The one table of layouts. Each row says how a format is found, and how it is read."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import NamedTuple

from prefetchd.data.detect import folders, label_maps, listed, parquet, shards, tables, yolo
from prefetchd.data.detect.per_image import PerImage
from prefetchd.data.detect.tree import Search
from prefetchd.data.formats import coco, cvat, dota, kitti, labelme, voc
from prefetchd.data.formats.plan import DataPlan
from prefetchd.data.index.builder import Builder


class Layout(NamedTuple):
    """One format. A near miss has files with one of its `signs`, and lacks what it `needs`."""

    find: Callable[[Search], DataPlan | None]
    read: Callable[[DataPlan, Builder], None]
    signs: tuple[str, ...] = ()
    needs: str = ""
    loose: bool = False  # Such files also lie beside other layouts, which come first.


def one_file(reader: ModuleType, suffix: str, loose: bool = False) -> Layout:
    """Make the row of a format in which one file lists the images."""
    find = partial(listed.find, suffix, reader.recognises)
    return Layout(find, partial(listed.read, reader.read), (suffix,), reader.NEEDS, loose)


def file_for_each(reader: ModuleType, suffix: str, roles: str, loose: bool = False) -> Layout:
    """Make the row of a format with a file for each image, beside it or in a folder of `roles`."""
    limit = getattr(reader, "LIMIT", 2**24)
    form = PerImage(suffix, roles.split(), reader.recognises, reader.parse, limit)
    needs = f"{reader.NEEDS}, beside each image or in {form.roles[0]}/"
    return Layout(form.find, form.read, (suffix,), needs, loose)


LAYOUTS = {
    "coco": one_file(coco, ".json"),
    "voc": file_for_each(voc, ".xml", "annotations annotation annots xmls xml labels"),
    "kitti": file_for_each(kitti, ".txt", "label_2 labels label annotations"),
    "dota": file_for_each(dota, ".txt", "labeltxt annfiles labels annotations"),
    "yolo": Layout(yolo.find, yolo.read, (".txt", ".yaml"), "rows of numbers for each image"),
    "webdataset": Layout(shards.find, shards.read),
    "parquet": Layout(parquet.find, parquet.read, (".parquet",), "its own path, beside images"),
    "labelme": file_for_each(labelme, ".json", "annotations labels json jsons labelme", loose=True),
    "cvat": one_file(cvat, ".xml", loose=True),
    "table": Layout(tables.find, tables.read, tables.SUFFIXES, "known names, or columns=", True),
    "label_maps": Layout(label_maps.find, label_maps.read, loose=True),
    "folders": Layout(folders.find, folders.read),
    "images": Layout(folders.find_plain, folders.read_plain),
}
"""They are tried in this order."""
