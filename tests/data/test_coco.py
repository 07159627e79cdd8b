import json
import unicodedata

import pytest

from prefetchd.data.formats import large_json
from prefetchd.data.storage.path import DataPath
from prefetchd_client.errors import DataError
from tests.data.datasets import BOX, IMAGE, boxes, coco, document, found, image, read, write


def listing(folder, *files):
    images = [IMAGE | {"id": number, "file_name": file} for number, file in enumerate(files, 1)]
    return write(folder / "a.json", json.dumps(document(images=images)))


@pytest.mark.parametrize(("own", "other"), [(0, "0"), ("0", 0), ("x", "x"), (2**70, str(2**70))])
def test_ids_match_however_they_are_written(tmp_path, own, other):
    path = coco(
        tmp_path,
        images=[IMAGE | {"id": own}],
        categories=[{"id": own}],
        annotations=[BOX | {"image_id": other, "category_id": other}],
    )
    assert boxes(read(path)) == [[10, 10, 30, 40]]


def test_null_fields_are_as_good_as_absent(tmp_path):
    nulls = dict.fromkeys(["id", "iscrowd", "area", "segmentation", "keypoints"])
    catalog = read(coco(tmp_path, annotations=[BOX | nulls, BOX | {"image_id": None}]))
    assert (boxes(catalog), catalog[0].target.area.tolist()) == ([[10, 10, 30, 40]], [600])
    assert found(catalog) == ["stray_annotation"]


def test_category_ids_may_have_gaps_and_share_names(tmp_path):
    categories = [{"id": 20, "name": "a"}, {"id": 0, "name": "a"}, {"id": 11, "name": "b"}]
    annotations = [BOX | {"category_id": own} for own in (0, 11, 20)]
    catalog = read(coco(tmp_path, categories=categories, annotations=annotations))
    assert (catalog.info.classes, catalog.info.category_ids) == (["a", "b", "a"], [0, 11, 20])
    assert catalog[0].target.labels.tolist() == [0, 1, 2]


def test_an_image_without_annotations_has_no_boxes(tmp_path):
    assert read(coco(tmp_path, annotations=[]))[0].target.boxes.shape == (0, 4)


@pytest.mark.parametrize("box", [{}, {"bbox": None}, {"bbox": []}, {"bbox": [0, 0, 0, 0]}])
def test_an_outline_gives_the_box_that_is_absent(tmp_path, box):
    annotation = {"image_id": 1, "category_id": 1, "segmentation": [[10, 10, 30, 10, 20, 40]]}
    catalog = read(coco(tmp_path, annotations=[annotation | box]))
    assert (boxes(catalog), found(catalog)) == ([[10, 10, 30, 40]], ["box_from_outline"])


@pytest.mark.parametrize("size", [{}, {"width": 0, "height": None}, {"width": -1, "height": -1}])
def test_an_absent_size_is_measured_and_boxes_are_clipped_to_it(tmp_path, size):
    images = [{"id": 1, "file_name": "a.jpg"} | size]
    catalog = read(coco(tmp_path, images=images, annotations=[BOX | {"bbox": [90, 70, 20, 20]}]))
    assert (boxes(catalog), found(catalog)) == ([[90, 70, 100, 80]], ["clipped_box", "no_size"])


def test_fractions_in_place_of_pixels_are_an_error(tmp_path):
    with pytest.raises(DataError, match="fractions"):
        read(coco(tmp_path, annotations=[BOX | {"bbox": [0.1, 0.1, 0.5, 0.5]}]))


@pytest.mark.parametrize(
    ("listed", "stored"),
    [
        ("images\\a.png", "images/a.png"),
        ("images\\a.png", "a.png"),
        ("C:\\Users\\x\\data\\a.png", "images/a.png"),
        ("/mnt/elsewhere/a.png", "some/where/a.png"),
        ("A.PNG", "a.png"),
        ("é.png", unicodedata.normalize("NFD", "é.png")),
        (unicodedata.normalize("NFD", "é/é 1.2.png"), "é/é 1.2.png"),
    ],
)
def test_an_image_is_found_under_another_machines_path(tmp_path, listed, stored):
    image(tmp_path / "data" / stored)
    assert read(listing(tmp_path / "data", listed))[0].file == str(tmp_path / "data" / stored)


def test_a_base_name_is_trusted_only_if_nothing_else_could_be_meant(tmp_path):
    for folder in ("one", "two"):
        image(tmp_path / f"data/{folder}/a.png")
    catalog = read(listing(tmp_path / "data", "/x/two/a.png", "/x/one/a.png"))
    assert [catalog[n].file[-9:] for n in (0, 1)] == ["two/a.png", "one/a.png"]
    with pytest.raises(DataError, match=r"could be 'one/a\.png' or 'two/a\.png'"):
        read(listing(tmp_path / "data", "/x/a.png"))
    with pytest.raises(DataError, match="1 of the 3 images"):
        read(listing(tmp_path / "data", "gone/a.png", "one/a.png", "two/a.png"))


def test_another_splits_image_does_not_stand_in(tmp_path):
    image(tmp_path / "train/a.png")
    with pytest.raises(DataError, match="missing"):
        read(listing(tmp_path, "val/a.png"))


def test_missing_images_are_one_error_or_left_out_until_they_appear(tmp_path):
    image(tmp_path / "b.png")
    path = listing(tmp_path, "a.png", "b.png", "c.png")
    with pytest.raises(DataError, match=r"2 of the 3 .*'a\.png', 'c\.png'.*skip_missing=True"):
        read(path)
    catalog = read(path, skip_missing=True)
    assert (catalog.info.size, catalog[0].id, boxes(catalog)) == (1, 2, [])
    assert found(catalog) == ["missing_image"] * 2
    image(tmp_path / "a.png")
    assert not catalog.fresh()
    assert read(path, skip_missing=True).info.size == 2


def test_records_that_open_with_other_keys_still_come_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(large_json, "_CHUNK", 100)
    path = write(tmp_path / "a.json", json.dumps({"a": [{"x": 1}] + [{"y": 2}] * 500}))
    lengths = [len(chunk) for chunk, _ in large_json.LargeJson(DataPath(path)).records("a", dict)]
    assert (sum(lengths), max(lengths) < 30) == (501, True)


@pytest.mark.parametrize("content", [b"", b'{"info": {"year": 20'])
def test_a_broken_export_does_not_pass_for_plain_images(tmp_path, content):
    coco(tmp_path, content, name="_annotations.coco.json")
    with pytest.raises(DataError, match=r"is empty|not valid JSON"):
        read(tmp_path)
