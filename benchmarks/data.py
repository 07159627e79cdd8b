"""Lays any COCO dataset out as each peer expects it, at the length that a run needs."""

import contextlib
import itertools
import json
import random
import struct
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from prefetchd import ImageData

SAMPLE = Path(__file__).resolve().parents[2] / "shared/data/coco"
"""The real images that the tests read too, where they are present."""


@contextlib.contextmanager
def laid_out(path, count, masks=False, distinct=False):
    """Yields a folder of `count` images, which go round the dataset's as often as it takes.

    It holds images/, COCO's annotations/instances.json, and YOLO's labels/. With `masks`, objects
    have polygons, and maps/ has a PNG of classes for each image. Images are links, unless they
    must be `distinct`: then each is a copy with a comment of its own, which no cache has seen.
    """
    catalog = ImageData(path, [], masks=masks)._catalog
    entries = [catalog[index] for index in range(min(count, catalog.info.size))]
    sizes = [entry.open().size for entry in entries]
    images, annotations = [], []
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch)
        for name in ("images", "labels", "annotations", *["maps"] * masks):
            (top / name).mkdir()
        rounds = itertools.cycle(zip(entries, sizes, strict=True))
        for number, (entry, (width, height)) in zip(range(count), rounds, strict=False):
            name = f"{number}{Path(entry.file).suffix}"
            if distinct:
                (top / "images" / name).write_bytes(_commented(entry.file, number))
            else:
                (top / "images" / name).symlink_to(entry.file)
            images.append({"id": number, "file_name": name, "width": width, "height": height})
            objects = _records(catalog.kinds.select(entry.targets, entry.targets["iscrowd"] == 0))
            for record in objects:
                annotations.append({"id": len(annotations), "image_id": number} | record)
            rows = (_yolo_row(record, width, height) for record in objects)
            (top / f"labels/{number}.txt").write_text("".join(rows))
            if masks and number < len(entries):
                _label_map(objects, width, height).save(top / f"maps/{number}.png")
            elif masks:
                (top / f"maps/{number}.png").symlink_to(f"{number % len(entries)}.png")
        categories = [{"id": n + 1, "name": name} for n, name in enumerate(catalog.info.classes)]
        document = {"images": images, "annotations": annotations, "categories": categories}
        annotation_file(top).write_text(json.dumps(document))
        yield top


def annotation_file(top):
    return Path(top) / "annotations/instances.json"


def files_in(top):
    """In the order of the annotations."""
    return [str(file) for file in sorted((top / "images").iterdir(), key=lambda own: int(own.stem))]


def long_order(count):
    """Many shuffled epochs as one, so that a timed run seldom meets the end of an epoch."""
    return [i for _ in range(-(-200_000 // count)) for i in random.sample(range(count), count)]


def _commented(file, number):
    jpeg = Path(file).read_bytes()
    return jpeg[:2] + struct.pack(">HHQ", 0xFFFE, 10, number) + jpeg[2:]


def _records(objects):
    records = []
    for number, (x0, y0, x1, y1) in enumerate(objects["boxes"].tolist()):
        record = {"category_id": int(objects["labels"][number]) + 1, "iscrowd": 0}
        record |= {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0)}
        if "outlines" in objects:
            polygons = objects["outlines"][number]
            record["segmentation"] = [np.ravel(polygon).tolist() for polygon in polygons]
        records.append(record)
    return records


def _yolo_row(record, width, height):
    x, y, w, h = record["bbox"]
    centre = f"{(x + w / 2) / width} {(y + h / 2) / height}"
    return f"{record['category_id'] - 1} {centre} {w / width} {h / height}\n"


def _label_map(records, width, height):
    classes = Image.new("L", (width, height))
    for record in records:
        for polygon in record["segmentation"]:
            ImageDraw.Draw(classes).polygon(polygon, record["category_id"])
    return classes
