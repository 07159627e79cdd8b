"""Tiny datasets in each format, and a way to read them without torch or a daemon."""

import io
import json
import tarfile

from PIL import Image

from prefetchd.data.catalog.catalog import Catalog
from prefetchd.data.origin import describe

IMAGE = {"id": 1, "file_name": "a.jpg", "width": 100, "height": 80}
BOX = {"image_id": 1, "category_id": 1, "bbox": [10, 10, 20, 30]}
ROW = "0 0.5 0.5 0.2 0.25"


def read(path, **options):
    return Catalog(describe(path, **options), lambda *_: None)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def image(path, size=(100, 80), orientation=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    Image.new("RGB", size, (200, 100, 50)).save(path, exif=exif)
    return path


def document(**changes):
    categories = [{"id": 1, "name": "é"}]
    return {"images": [IMAGE], "annotations": [BOX], "categories": categories} | changes


def coco(folder, content=None, name="a.json", **changes):
    image(folder / "a.jpg")
    content = document(**changes) if content is None else content
    return write(folder / name, content if isinstance(content, bytes) else json.dumps(content))


def yolo(folder, labels=ROW, name="a", **options):
    image(folder / f"images/{name}.jpg", **options)
    write(folder / f"labels/{name}.txt", labels)
    return folder


def sheet(name="cat", box=(10, 20, 30, 40), size=(100, 80), file="a.jpg", more=""):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=False)
    corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
    return (
        f"<annotation><filename>{file}</filename>"
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
        f"<object><name>{name}</name>{more}<bndbox>{corners}</bndbox></object></annotation>"
    )


def voc(folder, content=None, name="a", **options):
    image(folder / f"JPEGImages/{name}.jpg", **options)
    write(folder / f"Annotations/{name}.xml", sheet() if content is None else content)
    return folder


def encoded(size=(100, 80), format="JPEG"):
    data = io.BytesIO()
    Image.new("RGB", size, (200, 100, 50)).save(data, format)
    return data.getvalue()


def shard(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            data = content.encode() if isinstance(content, str) else content
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def boxes(catalog, position=0):
    return catalog[position].target.boxes.astype(float).round(3).tolist()


def found(catalog):
    return sorted(finding.kind.name.lower() for finding in catalog.findings())


def names(catalog):
    """The class name of every label, in order."""
    return [catalog.info.classes[label] for label in catalog.annotations()[1]]
