"""Writes one dataset in every format. It maps each image's name to its (w, h) and its objects."""

import functools
import json
from xml.sax.saxutils import escape, quoteattr

from PIL import Image

from tests.data.datasets import encoded, image, shard, write

SMALL = {
    "a": ((100, 80), [("cat", (40, 30, 60, 50)), ("dog", (5, 6, 25, 16))]),
    "b": ((64, 48), [("dog", (30, 20, 60, 45))]),
}


def classes_of(data):
    return sorted({name for _, objects in data.values() for name, _ in objects})


def images(folder, data):
    for key, (size, _) in data.items():
        image(folder / f"{key}.jpg", size)


def sizes(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


def corners(box):
    return [box[at] for at in (0, 1, 2, 1, 2, 3, 0, 3)]


def lines(rows, between=" "):
    return "".join(between.join(map(str, row)) + "\n" for row in rows)


def coco(top, data, panoptic=False):
    images(top / "images", data)
    names = classes_of(data)
    listed, annotations = [], []
    for number, (key, ((w, h), objects)) in enumerate(data.items()):
        listed.append({"id": number, "file_name": f"{key}.jpg", "width": w, "height": h})
        own = [
            {"id": at, "image_id": number, "category_id": names.index(name), "bbox": sizes(box)}
            for at, (name, box) in enumerate(objects, 1)
        ]
        annotations += [{"image_id": number, "segments_info": own}] if panoptic else own
    categories = [{"id": number, "name": name} for number, name in enumerate(names)]
    whole = {"images": listed, "annotations": annotations, "categories": categories}
    write(top / "a.json", json.dumps(whole))


def voc_text(size, objects):
    tags = ("xmin", "ymin", "xmax", "ymax")
    parts = (
        f"<object><name>{escape(name)}</name><bndbox>"
        + "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, box, strict=True))
        + "</bndbox></object>"
        for name, box in objects
    )
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{stated}{''.join(parts)}</annotation>"


def yolo_text(size, objects, names):
    (w, h), rows = size, []
    for name, (x0, y0, x1, y1) in objects:
        centre = (x0 + x1) / 2 / w, (y0 + y1) / 2 / h
        rows.append((names.index(name), *centre, (x1 - x0) / w, (y1 - y0) / h))
    return lines(rows)


def each(top, data, folder, labels, content):
    images(top / folder, data)
    for key, (size, objects) in data.items():
        write(top / labels.format(key), content(size, objects))


def voc(top, data):
    each(top, data, "JPEGImages", "Annotations/{}.xml", voc_text)


def yolo(top, data):
    names = classes_of(data)
    each(top, data, "images", "labels/{}.txt", functools.partial(yolo_text, names=names))
    write(top / "classes.txt", "\n".join(names))


def kitti(top, data):
    def content(_, objects):
        return lines((name, 0.0, 0, -1.5, *box, 1, 1, 1, 2, 2, 2, 0.5) for name, box in objects)

    each(top, data, "image_2", "label_2/{}.txt", content)
    write(top / "calib/a.txt", "P0: 7.2e+02 0 6.0e+02 0")


def dota(top, data):
    def content(_, objects):
        return "imagesource:none\ngsd:0.1\n" + lines((*corners(b), name, 0) for name, b in objects)

    each(top, data, "images", "labelTxt/{}.txt", content)


def labelme(top, data):
    def content(size, objects):
        shapes = [
            {"label": name, "points": [box[2:], box[:2]], "shape_type": "rectangle"}
            for name, box in objects
        ]
        return json.dumps({"shapes": shapes, "imageWidth": size[0], "imageHeight": size[1]})

    each(top, data, "", "{}.json", content)


def cvat_box(box):
    return 'xtl="{}" ytl="{}" xbr="{}" ybr="{}"'.format(*box)


def cvat(top, data):
    images(top / "images", data)
    parts = (
        f'<image name="{key}.jpg" width="{w}" height="{h}">'
        + "".join(f"<box label={quoteattr(name)} {cvat_box(box)}/>" for name, box in objects)
        + "</image>\n"
        for key, ((w, h), objects) in data.items()
    )
    write(top / "annotations.xml", f"<annotations>\n{''.join(parts)}</annotations>")


def table(top, data, between=","):
    images(top, data)
    rows = [("filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax")]
    for key, (size, objects) in data.items():
        rows += [(f"{key}.jpg", *size, name, *box) for name, box in objects or [("", [""] * 4)]]
    write(top / "_annotations.csv", lines(rows, between))


def hub_record(objects):
    boxes = [sizes(box) for _, box in objects]
    columns = {"bbox": boxes, "category": [name for name, _ in objects]}
    return {"objects": columns | {"area": [w * h for _, _, w, h in boxes]}}


def json_lines(top, data):
    images(top, data)
    records = ({"file_name": f"{key}.jpg"} | hub_record(own) for key, (_, own) in data.items())
    write(top / "metadata.jsonl", "\n".join(map(json.dumps, records)))


def keras_list(top, data):
    images(top, data)
    names = classes_of(data)
    rows = (
        (f"{key}.jpg", *(",".join(map(str, (*box, names.index(name)))) for name, box in objects))
        for key, (_, objects) in data.items()
    )
    write(top / "_annotations.txt", lines(rows))
    write(top / "_classes.txt", "\n".join(names))


def shards(top, data, suffix):
    names, members = classes_of(data), {}
    for key, (size, objects) in data.items():
        members[f"{key}.jpg"] = encoded(size)
        members[f"{key}.{suffix}"] = {
            "json": json.dumps(hub_record(objects)),
            "xml": voc_text(size, objects),
            "txt": yolo_text(size, objects, names),
        }[suffix]
    shard(top / "0.tar", members)
    write(top / "classes.txt", "\n".join(names))


OF_BOXES = [
    ("coco", coco),
    ("coco", functools.partial(coco, panoptic=True)),
    ("voc", voc),
    ("yolo", yolo),
    ("kitti", kitti),
    ("dota", dota),
    ("labelme", labelme),
    ("cvat", cvat),
    ("table", table),
    ("table", functools.partial(table, between="\t")),
    ("table", json_lines),
    ("table", keras_list),
    *(("webdataset", functools.partial(shards, suffix=own)) for own in ("json", "xml", "txt")),
]


def label_map(path, size=(100, 80), value=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", size, value).save(path)
    return path


def label_maps(top, data):
    images(top / "images", data)
    for key, (size, _) in data.items():
        label_map(top / f"masks/{key}.png", size)


NEW_CASES = [
    (format, functools.partial(make, data=SMALL), "", {})
    for format, make in [*OF_BOXES[4:], ("label_maps", label_maps)]
]
"""For the tests that every storage gives the disk's samples."""
