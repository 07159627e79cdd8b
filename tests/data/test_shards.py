import gzip

import numpy as np
import pytest
from PIL import Image

from prefetchd_client.errors import DataError
from tests.data.datasets import boxes, encoded, found, image, names, read, shard, write

JPEG = encoded()


def test_images_are_read_in_place(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "large.png")
    large = (tmp_path / "large.png").read_bytes()
    members = {"./é/a.jpg": JPEG, "./é/a.cls": "2\n", "b.cls": "0", "b.png": large, "._b.png": "x"}
    catalog = read(shard(tmp_path / "a.tar", members))
    small, big = catalog[0], catalog[1]
    assert [(own.id, own.target) for own in (small, big)] == [("é/a", 2), ("b", 0)]
    assert (small.file, small.open().data()) == (f"{tmp_path}/a.tar/é/a.jpg", JPEG)
    assert (big.open().data(), small.open().is_ordinary_jpeg) == (large, True)
    assert (big.open().decode(1, False) == noise).all()
    assert small.open().key != big.open().key
    assert catalog.sizes().tolist() == [[100, 80], [400, 300]]


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"a.jpg": JPEG, "a.cls": "1.0\r\n".encode("utf-8-sig")}, "1"),
        ({"a.JPG": JPEG, "a.json": '{"label": 1}'}, "1"),
        ({"a.jpg": JPEG, "a.cls": "cat", "a.json": '{"label": 1}'}, "cat"),
        ({"a.1.jpg": JPEG, "a.1.cls": "1"}, "1"),
        ({"a.rgb.jpg": JPEG, "a.cls": "1"}, "1"),
    ],
)
def test_a_class_is_a_number_or_a_name(tmp_path, members, expected):
    assert names(read(shard(tmp_path / "a.tar", members))) == [expected]


def test_splits_and_patterns_pick_shards(tmp_path):
    for name, label in (("train-000", 2), ("train-001", 0), ("val-000", 1)):
        shard(tmp_path / f"{name}.tar", {"a.jpg": JPEG, "a.cls": str(label)})
    assert read(tmp_path, split="val").info.classes == ["0", "1", "2"]
    assert names(read(tmp_path / "train-{000..001}.tar")) == ["2", "0"]
    with pytest.raises(DataError, match=r"no shard .*train-002"):
        read(tmp_path / "train-{000..002}.tar")
    write(tmp_path / "classes.txt", "ant\nbee\ncat")
    assert names(read(tmp_path / "train-*.tar")) == ["cat", "ant"]
    assert names(read(tmp_path, split="train")) == ["cat", "ant"]


def test_what_is_not_a_whole_sample_is_counted(tmp_path):
    members = {"a.jpg": JPEG, "a.cls": "0", "a.mask.png": JPEG, "a.txt": "a caption"}
    path = shard(tmp_path / "a.tar", members | {"b.jpg": JPEG, "c.cls": "0"})
    catalog = read(path, skip_missing=True)
    assert catalog.info.size == 1
    assert found(catalog) == ["extra_image", "missing_image", "no_class", "not_an_image"]
    assert read(shard(tmp_path / "b.tar", {"a.jpg": JPEG, "a.cls": "-1"}))[0].target == -1


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:700], "cut short"),
        (lambda data: data[: data.index(b"b.jpg")], "cut short"),
        (lambda data: data.replace(b"b.jpg", b"c.jpg"), "damaged"),
        (gzip.compress, "compressed"),
    ],
)
def test_a_damaged_shard_is_refused_and_not_read_in_part(tmp_path, damage, cause):
    path = shard(tmp_path / "a.tar", {"a.jpg": JPEG, "b.jpg": JPEG})
    with pytest.raises(DataError, match=cause):
        read(write(path, damage(path.read_bytes())))


def test_an_archive_beside_its_unpacked_images_is_not_a_shard(tmp_path):
    image(tmp_path / "cat/a.jpg")
    shard(tmp_path / "download.tar", {"cat/a.jpg": JPEG})
    assert read(tmp_path).formats == ["folders"]


def test_a_pattern_may_list_its_choices(tmp_path):
    for name, label in (("a-0", 2), ("b-0", 0), ("c-0", 1)):
        shard(tmp_path / f"{name}.tar", {"a.jpg": JPEG, "a.cls": str(label)})
    assert names(read(tmp_path / "{c,a}-{0..0}.tar")) == ["1", "2"]


def test_splits_inside_an_archive_share_one_numbering(tmp_path):
    files = ["pets/train/ant/a.jpg", "pets/train/bee/a.jpg", "pets/val/bee/a.jpg"]
    path = shard(tmp_path / "a.tar", dict.fromkeys(files, JPEG))
    assert read(path, split="val").annotations()[1].tolist() == [1]
    with pytest.raises(DataError, match="several splits"):
        read(path)


def test_an_archive_of_a_yolo_dataset_gives_its_boxes(tmp_path):
    members = {"images/a.jpg": JPEG, "images/b.jpg": JPEG, "labels/a.txt": "1 0.5 0.5 0.2 0.25"}
    catalog = read(shard(tmp_path / "a.tar", members))
    assert (boxes(catalog), names(catalog), found(catalog)) == (
        [[40, 30, 60, 50]],
        ["1"],
        ["no_labels"],
    )


def test_annotations_in_an_archive_that_are_not_read_are_named(tmp_path):
    members = {"x/a.jpg": JPEG, "y/b.jpg": JPEG, "all.json": '{"annotations": [{"bbox": []}]}'}
    with pytest.raises(DataError, match=r'all\.json.*format="webdataset"'):
        read(path := shard(tmp_path / "a.tar", members))
    catalog = read(path, format="webdataset")
    assert ("all.json" in catalog.info.notes[0], catalog.info.classes) == (True, [])
