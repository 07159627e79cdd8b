"""Real exports, against the plainest possible reading of their files."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageOps

from prefetchd.data.storage.local_disk import LocalDisk
from prefetchd.images.image_file import BadImage, ImageFile
from prefetchd_client.errors import DataError
from tests.data.datasets import read


def assert_objects(catalog, count, expected):
    """`expected` gives an entry's objects as (class name, x0, y0, x1, y1)."""
    assert catalog.info.size == count
    for entry in map(catalog.__getitem__, range(count)):
        size = Image.open(entry.file).size
        rows = [row for row in expected(entry, size) if row[3] > row[1] and row[4] > row[2]]
        assert [catalog.info.classes[n] for n in entry.target.labels] == [row[0] for row in rows]
        boxes = np.reshape([row[1:] for row in rows], (-1, 4)).clip(0, size * 2)
        np.testing.assert_allclose(entry.target.boxes, boxes, atol=1e-3)


@pytest.mark.parametrize("name", ["roboflow_coco_chess", "roboflow_coco_seg_facade"])
def test_coco_exports(shared_data, name):
    top = shared_data / "exports" / name
    document = json.loads((top / "test/_annotations.coco.json").read_text())
    classes = {own["id"]: own["name"] for own in document["categories"]}

    def expected(entry, _):
        for own in document["annotations"]:
            x, y, w, h = own["bbox"]
            if own["image_id"] == entry.id:
                yield classes[own["category_id"]], x, y, x + w, y + h

    assert_objects(read(top, skip_missing="chess" in name), 12, expected)


def test_the_export_with_missing_images(shared_data):
    with pytest.raises(DataError, match=r"17 of the 29 images.*\.jpg.*skip_missing=True"):
        read(shared_data / "exports/roboflow_coco_chess")


def test_the_yolo_export(shared_data):
    top = shared_data / "exports/roboflow_yolo_books"

    def expected(entry, size):
        for line in (top / f"train/labels/{Path(entry.file).stem}.txt").read_text().splitlines():
            label, *box = line.split()
            middle, extent = np.array(box, float).reshape(2, 2) * size
            name = ["LuckPim", "Zenshu", "bongkoch"][int(label)]
            yield name, *(middle - extent / 2), *(middle + extent / 2)

    assert_objects(read(top), 15, expected)


def test_the_voc_export(shared_data):
    top = shared_data / "exports/voc_bccd"

    def expected(entry, _):
        for own in ElementTree.parse(top / f"BCCD/Annotations/{entry.id}.xml").iter("object"):
            yield own.findtext("name"), *(float(corner.text) for corner in own.find("bndbox"))

    assert_objects(read(top), 15, expected)


def test_every_format_decodes_as_pillow_shows_it(shared_data):
    files = [file for file in (shared_data / "formats").glob("*/*") if file.suffix]
    assert len(files) == 43
    for file in files:
        if file.name == "testorig12.jpg":
            with pytest.raises(BadImage, match="8-bit"):
                ImageFile(str(file), LocalDisk())
            continue
        image, reference = ImageFile(str(file), LocalDisk()), Image.open(file)
        assert image.size == ImageOps.exif_transpose(reference).size
        if reference.mode.startswith("I"):
            reference = Image.fromarray((np.asarray(reference) // 256).astype(np.uint8))
        difference = image.decode(1, False) - np.asarray(reference.convert("RGB"), np.int16)
        assert abs(difference).mean() < 0.5, file
