"""Whatever is done to a file, the result is a sound dataset or an error of our own."""

import base64
import contextlib
import functools
import json
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefetchd.data.storage.local_disk import LocalDisk
from prefetchd.images.image_file import BadImage, ImageFile
from prefetchd_client.errors import DataError
from tests.data import writers
from tests.data.datasets import BOX, coco, encoded, image, read, shard, sheet, voc, write, yolo
from tests.support import python

PIECES = [
    *(b"", b"\0", b"\xff", b"\n", b" ", b"-", b",", b":", b'"', b"[", b"]", b"{}", b"[]", b"<a>"),
    *(b"null", b"NaN", b"inf", b"1e999", b"9" * 30, b"0", b"\\u0000", b"\\ud800", b"*a", b"../"),
]
edits = st.lists(
    st.tuples(
        st.integers(0, 9999), st.integers(0, 6), st.sampled_from(PIECES) | st.binary(max_size=2)
    ),
    min_size=1,
    max_size=3,
)


def damaged(data, changes):
    for at, length, piece in changes:
        at %= len(data) + 1
        data = data[:at] + piece + data[at + length :]
    return data


def assert_sound_or_refused(path, options):
    with contextlib.suppress(DataError):
        catalog = read(path, **options)
        for entry in map(catalog.__getitem__, range(catalog.info.size)):
            if catalog.has_boxes:
                boxes = entry.target.boxes
                assert np.isfinite(boxes).all()
                assert ((boxes[:, :2] >= 0) & (boxes[:, :2] < boxes[:, 2:])).all()
        assert (catalog.annotations()[1] < len(catalog.info.classes)).all()


def coco_file(folder):
    polygon = {"segmentation": [[10, 10, 30, 10, 30, 40]], "keypoints": [1, 2, 2]}
    runs = {"segmentation": {"size": [80, 100], "counts": "ho3:nd4"}, "bbox": None}
    return coco(folder, annotations=[BOX | polygon, BOX | runs]), {"masks": True, "keypoints": True}


def yolo_labels(folder):
    return yolo(folder, "0 0.5 0.5 0.2 0.25\n1 0.1 0.1 0.3 0.1 0.3 0.5") / "labels/a.txt", {
        "masks": True
    }


def yolo_config(folder):
    content = "path: .\ntrain: [images]\nnc: 1\nnames: {0: a}\nkpt_shape: [1, 3]\nflip_idx: [0]"
    return write(yolo(folder, "0 .5 .5 .2 .2 .5 .5 2") / "data.yaml", content), {"keypoints": True}


def voc_sheet(folder):
    content = '<?xml version="1.0" encoding="latin1"?>' + sheet(more="<difficult>0</difficult>")
    return voc(folder, content) / "Annotations/a.xml", {}


def voc_set(folder):
    return write(voc(folder) / "ImageSets/Main/val.txt", "a 1\na.jpg"), {"split": "val"}


def tar_shard(folder):
    path = shard(folder / "a.tar", {"é.jpg": "x", "é.json": json.dumps({"label": 1})})
    return write(path, path.read_bytes().rstrip(b"\0") + bytes(2000)), {}


def written(write_all, name):
    def make(folder):
        write_all(folder, writers.SMALL)
        return folder / name, {}

    make.__name__ = name
    return make


def cvat_shapes(folder):
    image(folder / "frame_000001.png")
    content = (
        "<annotations><meta><label><name>l</name><parent>s</parent></label></meta>"
        '<image name="frame_000001" width="100" height="80">'
        '<mask label="a" rle="1, 3" left="7" top="5" width="2" height="2"/>'
        '<ellipse label="a" cx="50" cy="40" rx="20" ry="10" rotation="9"/>'
        '<skeleton label="s"><points label="l" points="1,2;3,4"/></skeleton></image>'
        '<track label="a"><polygon frame="1" points="1,1;9,1;9,9"/></track></annotations>'
    )
    return write(folder / "annotations.xml", content), {"masks": True, "keypoints": True}


def labelme_shapes(folder):
    mask = base64.b64encode(encoded((2, 2), "PNG")).decode()
    shapes = [
        {"label": "a", "points": [[1, 1], [9, 1], [9, 9]], "group_id": 0},
        {"label": "a", "points": [[5, 5], [6, 7]], "shape_type": "circle", "group_id": 0},
        {"label": "a", "points": [[7, 5], [8, 6]], "shape_type": "mask", "mask": mask},
    ]
    content = json.dumps({"shapes": shapes, "imageWidth": 100, "imageHeight": 80})
    return write(image(folder / "a.jpg").with_suffix(".json"), content), {"masks": True}


def one_hot(folder):
    return write(image(folder / "a.jpg").with_name("a.csv"), "file, cat, dog\na.jpg, 1, 0"), {}


def map_classes(folder):
    writers.label_maps(folder, writers.SMALL)
    return write(folder / "labelmap.txt", "sky:0,0,9::\nroad:1,2,3::"), {}


def tar_of_boxes(folder):
    path = shard(folder / "a.tar", {"a.json": '{"boxes": [[9, 9, 2, 2]]}', "a.jpg": "x"})
    return write(path, path.read_bytes().rstrip(b"\0") + bytes(2000)), {}


COMMONEST = coco_file, yolo_labels, yolo_config, voc_sheet, voc_set, tar_shard


@pytest.mark.parametrize(
    "make",
    [
        *COMMONEST,
        *(cvat_shapes, labelme_shapes, one_hot, map_classes, tar_of_boxes),
        written(writers.kitti, "label_2/a.txt"),
        written(writers.dota, "labelTxt/a.txt"),
        written(writers.table, "_annotations.csv"),
        written(writers.json_lines, "metadata.jsonl"),
        written(writers.keras_list, "_annotations.txt"),
        written(functools.partial(writers.coco, panoptic=True), "a.json"),
    ],
)
def test_a_damaged_file_is_read_soundly_or_is_a_data_error(tmp_path, make):
    file, options = make(tmp_path)
    whole = file.read_bytes()
    assert read(tmp_path, **options).info.size

    @settings(max_examples=120 if make in COMMONEST else 25)
    @given(edits)
    def check(changes):
        file.write_bytes(damaged(whole, changes))
        assert_sound_or_refused(tmp_path, options)

    check()


def slots(value):
    """Every (container, key) in a JSON document."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("a0/.\0\ud800", max_size=3),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(st.just("id"), inner),
    max_leaves=6,
)


def json_line(folder):
    writers.json_lines(folder, {"a": writers.SMALL["a"]})
    return folder / "metadata.jsonl", {}


@pytest.mark.parametrize("make", [coco_file, labelme_shapes, json_line])
def test_any_value_in_any_field_is_read_soundly_or_is_a_data_error(tmp_path, make):
    file, options = make(tmp_path)
    whole = file.read_text()

    @settings(max_examples=200 if make in COMMONEST else 40)
    @given(st.integers(0, len(list(slots(json.loads(whole)))) - 1), values)
    def check(place, value):
        document = json.loads(whole)
        container, key = list(slots(document))[place]
        container[key] = value
        file.write_text(json.dumps(document))
        assert_sound_or_refused(tmp_path if make is labelme_shapes else file, options)

    check()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP"])
def test_a_damaged_image_has_its_stated_size_or_is_refused(tmp_path, format):
    whole = encoded((8, 6), format)

    @settings(max_examples=40)
    @given(edits)
    def check(changes):
        with contextlib.suppress(BadImage):
            image = ImageFile(str(write(tmp_path / "a.jpg", damaged(whole, changes))), LocalDisk())
            if image.width * image.height < 10**6:
                assert image.decode(1, False).shape == (image.height, image.width, 3)

    check()


def test_bombs_are_refused_under_caps_on_memory_and_time(tmp_path):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    aliases = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(10))
    header = b"IHDR" + struct.pack(">IIBBBBB", 10**5, 10**5, 8, 2, 0, 0, 0)
    png = encoded(format="PNG")
    png = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    opening = '<annotations><image name="a">'
    bombs = {
        "line 1: it declares XML entities": write(
            tmp_path / "a.xml", f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]>{opening}&e10;'
        ),
        "line 1: it is nested too deeply": write(tmp_path / "b.xml", opening + "<a>" * 10**6),
        "the limit is 16 MiB": write(tmp_path / "c.xml", opening + '<box a="' + "x" * 2**25),
        "line 2: it is nested too deeply": write(
            tmp_path / "a.jsonl", '{"file": "a.jpg", "label": 1}\n' + "[" * 10**5
        ),
        "a.json: it is nested too deeply": write(
            image(tmp_path / "9/a.jpg").with_suffix(".json"), '{"shapes": [{"a": ' + "[" * 10**6
        ).parent,
        "entities": voc(tmp_path / "0", f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]><a>&e10;</a>'),
        "a.xml: it is nested too deeply": voc(tmp_path / "1", "<annotation>" + "<a>" * 10**6),
        "2/a.json: it is nested": coco(tmp_path / "2", b'{"images": ' + b"[" * 10**6),
        "yaml: it is nested too deeply": write(yolo(tmp_path / "3") / "data.yaml", "- " * 10**5),
        "Expected `str`": write(tmp_path / "4/data.yaml", f"a0: &a0 x\n{aliases}names: *a10"),
        "whole number": yolo(tmp_path / "5", "4000000000 0.5 0.5 0.2 0.2"),
        "number of pixels": voc(tmp_path / "6", sheet(size=(10**12, 10**12))),
        "tar/a.json: it is nested": shard(
            tmp_path / "7.tar", {"a.jpg": "x", "a.json": "[" * 10**6}
        ),
        "the limit is 134,217,728": write(tmp_path / "8/a.png", png).parent,
    }
    code = """
        import resource, sys, psutil
        from prefetchd import PrefetchError
        from tests.data.datasets import read
        used = psutil.Process().memory_info().vms
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**27,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
        for path in sys.argv[1:]:
            try:
                read(path)[0].open()
            except PrefetchError as error:
                print(error)
    """
    messages = python(code, *bombs.values()).communicate()[0].splitlines()
    for cause, message in zip(bombs, messages, strict=True):
        assert cause in message
