"""Lays any COCO dataset out, by links, as each peer expects it, at the length that a run needs."""

import contextlib
import itertools
import json
import tempfile
from pathlib import Path

from prefetchd import ImageData


@contextlib.contextmanager
def laid_out(path, count):
    """Yields a folder of `count` images, which go round the dataset's as often as it takes.

    It holds images/, COCO's annotations/instances.json, and YOLO's labels/.
    """
    catalog = ImageData(path, [])._catalog
    entries = [catalog[index] for index in range(min(count, catalog.info.size))]
    sizes = [entry.open().size for entry in entries]
    images, annotations = [], []
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch)
        for name in ("images", "labels", "annotations"):
            (top / name).mkdir()
        rounds = itertools.cycle(zip(entries, sizes, strict=True))
        for number, (entry, (width, height)) in zip(range(count), rounds, strict=False):
            name = f"{number}{Path(entry.file).suffix}"
            (top / "images" / name).symlink_to(entry.file)
            images.append({"id": number, "file_name": name, "width": width, "height": height})
            objects, rows = catalog.kinds.select(entry.targets, entry.targets["iscrowd"] == 0), []
            for box, label in zip(
                objects["boxes"].tolist(), objects["labels"].tolist(), strict=True
            ):
                x, y, w, h = box[0], box[1], box[2] - box[0], box[3] - box[1]
                record = {"id": len(annotations), "image_id": number, "category_id": label + 1}
                annotations.append(record | {"bbox": [x, y, w, h], "area": w * h, "iscrowd": 0})
                centre = (x + w / 2) / width, (y + h / 2) / height
                rows.append(f"{label} {centre[0]} {centre[1]} {w / width} {h / height}\n")
            (top / f"labels/{number}.txt").write_text("".join(rows))
        categories = [{"id": n + 1, "name": name} for n, name in enumerate(catalog.info.classes)]
        document = {"images": images, "annotations": annotations, "categories": categories}
        annotation_file(top).write_text(json.dumps(document))
        yield top


def annotation_file(top):
    return Path(top) / "annotations/instances.json"
