"""The one table of layouts. Each row says how a format is found, and how it is read."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import NamedTuple

from prefetchd.data.detect import folders, label_maps, listed, shards, yolo
from prefetchd.data.detect.per_image import PerImage
from prefetchd.data.detect.tree import Search
from prefetchd.data.formats import coco, cvat, dota, kitti, labelme, voc
from prefetchd.data.formats.plan import DataPlan
from prefetchd.data.index.builder import Builder


class Layout(NamedTuple):
    """One format. A near miss has files that end in a `sign`, and lacks what the format `needs`."""

    find: Callable[[Search], DataPlan | None]
    read: Callable[[DataPlan, Builder], None]
    signs: tuple[str, ...] = ()
    needs: str = ""
    loose: bool = False  # Such files also lie beside other layouts, which come first.


def one_file(reader: ModuleType, suffix: str, needs: str, loose: bool = False) -> Layout:
    """Make the row of a format in which one file lists the images, from `recognises` and `read`."""
    find = partial(listed.find, suffix, reader.recognises)
    return Layout(find, partial(listed.read, reader.read), (suffix,), needs, loose)


def file_for_each(
    reader: ModuleType, suffix: str, roles: str, needs: str, limit: int = 2**24, loose: bool = False
) -> Layout:
    """Make the row of a format with a file for each image, from `recognises` and `parse`."""
    form = PerImage(suffix, roles.split(), reader.recognises, reader.parse, limit)
    return Layout(
        form.find, form.read, (suffix,), f"{needs}, beside the images or in {form.roles[0]}/", loose
    )


LAYOUTS = {
    "coco": one_file(coco, ".json", 'an object with "images" and "annotations"'),
    "voc": file_for_each(
        voc, ".xml", "annotations annotation annots xmls xml labels", "<annotation>", 2**22
    ),
    "kitti": file_for_each(
        kitti, ".txt", "label_2 labels label annotations", "rows of a name and 14 numbers"
    ),
    "dota": file_for_each(
        dota, ".txt", "labeltxt annfiles labels annotations", "rows of 8 numbers and a name"
    ),
    "yolo": Layout(
        yolo.find, yolo.read, (".txt", ".yaml"), "rows of numbers, beside the images or in labels/"
    ),
    "webdataset": Layout(shards.find, shards.read),
    "labelme": file_for_each(
        labelme, ".json", "annotations labels json jsons labelme", '"shapes"', 2**26, loose=True
    ),
    "cvat": one_file(cvat, ".xml", "<annotations> with <image> or <track>", loose=True),
    "table": Layout(
        listed.find_table,
        listed.read_table,
        (".csv", ".tsv", ".jsonl", ".txt"),
        "columns known by name, or by columns=",
        True,
    ),
    "label_maps": Layout(label_maps.find, label_maps.read, loose=True),
    "folders": Layout(folders.find, folders.read),
    "images": Layout(folders.find_plain, folders.read_plain),
}
"""They are tried in this order."""
