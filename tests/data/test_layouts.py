"""Datasets as tools export them and archives unpack them."""

import json
import os
import subprocess
import sys

import pytest

from prefetchd_client.errors import DataError
from tests.data.datasets import (
    BOX,
    IMAGE,
    ROW,
    boxes,
    coco,
    document,
    encoded,
    found,
    image,
    names,
    read,
    shard,
    sheet,
    voc,
    write,
    yolo,
)
from tests.support import ROOT


def folders(top, *paths):
    for path in paths:
        image(top / path / "a.jpg")
    return top


@pytest.mark.parametrize(
    ("train", "other", "split"),
    [
        ("training_set", "test_set", "test"),
        ("seg_train/seg_train", "seg_test/seg_test", "test"),
        ("train/train", "test/test", "test"),
        ("train", "eval", "eval"),
    ],
)
def test_splits_of_class_folders_do_not_pass_for_classes(tmp_path, train, other, split):
    folders(tmp_path, f"{train}/cat", f"{train}/dog", f"{other}/dog")
    catalog = read(tmp_path, split=split)
    assert (catalog.info.classes, names(catalog)) == (["cat", "dog"], ["dog"])
    with pytest.raises(DataError, match="several splits"):
        read(tmp_path)


def test_classes_with_a_splits_word_in_them_stay_classes(tmp_path):
    classes = ["bullet_train", "cat", "dog", "test_tube"]
    assert read(folders(tmp_path, *classes)).info.classes == classes


def test_splits_that_spell_a_class_in_two_cases_are_refused(tmp_path):
    folders(tmp_path, "train/Cat", "train/dog", "val/cat", "val/dog")
    with pytest.raises(DataError, match=r"'cat'.*'Cat'"):
        read(tmp_path, split="val")
    assert read(folders(tmp_path, "train/cat"), split="val").info.classes == ["Cat", "cat", "dog"]


def test_img2datasets_folders_are_not_classes(tmp_path):
    write(folders(tmp_path, "00000", "00001") / "00000_stats.json", "{}")
    assert (read(tmp_path).formats, read(tmp_path).info.size) == (["images"], 2)


@pytest.mark.parametrize(
    ("images", "labels"), [("images/val", "labels/valid"), ("val_images", "val_labels")]
)
def test_a_splits_labels_are_found_under_a_like_name(tmp_path, images, labels):
    write(folders(tmp_path, images) / labels / "a.txt", ROW)
    assert boxes(read(tmp_path, split="val")) == [[40, 30, 60, 50]]


@pytest.mark.parametrize("config", ["", "train: train.txt\nval: val.txt"])
def test_listed_splits_without_names_share_one_numbering(tmp_path, config):
    for split, label in (("train", 2), ("val", 0)):
        image(tmp_path / f"obj/{split}1.jpg")
        write(tmp_path / f"obj/{split}1.txt", f"{label}{ROW[1:]}")
        write(tmp_path / f"{split}.txt", f"./obj/{split}1.jpg")
    if config:
        write(tmp_path / "data.yaml", config)
    catalog = read(tmp_path, split="val")
    assert (catalog.info.size, catalog.info.classes, found(catalog)) == (1, ["0", "1", "2"], [])


def test_a_blank_line_does_not_shift_class_names(tmp_path):
    write(yolo(tmp_path) / "classes.txt", "\na\r\r\nb\r\r\nc\r\r\n\n")
    assert read(tmp_path).info.classes == ["a", "b", "c"]
    write(tmp_path / "classes.txt", "a\n\nc\nd")
    with pytest.raises(DataError, match="line 2 is blank"):
        read(tmp_path)


def test_rows_with_a_class_of_two_words_do_not_pass_for_captions(tmp_path):
    write(folders(tmp_path, "") / "a.txt", f"traffic light{ROW[1:]}")
    with pytest.raises(DataError, match="'traffic' is not a number"):
        read(tmp_path)


def test_fiftyones_splits_are_kept_beside_cocos_own_files(tmp_path):
    coco(tmp_path / "train", name="labels.json")
    coco(tmp_path / "validation", name="labels.json", categories=[{"id": 1, "name": "e\u0301"}])
    coco(tmp_path / "raw", name="instances_val2017.json")
    assert read(tmp_path, split="train")[0].file == str(tmp_path / "train/a.jpg")


def test_cocos_numbers_may_be_text_or_blank(tmp_path):
    odd = {"image_id": "1.0", "bbox": ["10,5", " 10", 20, 30], "area": "", "iscrowd": "None"}
    catalog = read(coco(tmp_path, annotations=[BOX | odd, BOX | {"iscrowd": "True"}]))
    assert boxes(catalog) == [[10.5, 10, 30.5, 40], [10, 10, 30, 40]]
    target = catalog[0].target
    assert (target.area.tolist(), target.iscrowd.tolist()) == ([600, 600], [0, 1])
    with pytest.raises(DataError, match=r"annotations\[1\].*bbox.*'x' is not a number"):
        read(coco(tmp_path, annotations=[BOX, BOX | {"bbox": [1, 2, 3, "x"]}]))


def test_vocs_optional_numbers_may_be_blank(tmp_path):
    catalog = read(voc(tmp_path, sheet(size=("NaN", "NaN"), more="<difficult>None</difficult>")))
    assert (catalog[0].size, catalog[0].target.iscrowd.tolist()) == ((100, 80), [0])


def test_a_polygon_in_fractions_is_not_taken_for_a_tiny_one(tmp_path):
    outline = {"segmentation": [[0.1, 0.1, 0.3, 0.1, 0.2, 0.4]]}
    catalog = read(coco(tmp_path, annotations=[BOX | outline]), masks=True)
    assert found(catalog) == ["bad_polygon", "outline_from_box"]


def test_accented_names_read_alike_in_an_ascii_locale(tmp_path):
    top = tmp_path / "é"
    image(top / "coco/é.jpg")
    write(top / "coco/a.json", json.dumps(document(images=[IMAGE | {"file_name": "é.jpg"}])))
    voc(top / "voc", name="é")
    write(yolo(top / "yolo", name="é/é") / "data.yaml", "train: images/é\nnames: [é]")
    folders(top / "folders", "é", "b")
    shard(top / "shards/é.tar", {"é.jpg": encoded(), "é.cls": "é"})
    paths = [str(path) for path in top.iterdir()]
    script = f"""
from tests.data.datasets import read
for catalog in map(read, {paths!a}):
    print(ascii([catalog.info.digest, catalog.info.samples, catalog[-1].open().size]))
"""
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    expected = [ascii([own.info.digest, own.info.samples, (100, 80)]) for own in map(read, paths)]
    command = [sys.executable, "-c", script]
    output = subprocess.check_output(command, cwd=ROOT, env=os.environ | locale, text=True)
    assert output.splitlines() == expected


def test_two_xml_files_cannot_share_an_image_by_a_stale_name(tmp_path):
    image(tmp_path / "JPEGImages/a.jpg")
    write(tmp_path / "Annotations/a.jpg.xml", sheet(file=""))
    assert boxes(read(tmp_path)) == [[10, 20, 30, 40]]
    write(tmp_path / "Annotations/b.xml", sheet(file="a.jpg"))
    with pytest.raises(DataError, match=r"1 of the 2 images .* missing"):
        read(tmp_path)


def test_one_folder_of_xml_files_serves_images_in_split_folders(tmp_path):
    write(folders(tmp_path, "images/train") / "annotations/a.xml", sheet())
    assert boxes(read(tmp_path)) == [[10, 20, 30, 40]]


def test_a_split_wins_over_one_classs_list_of_it(tmp_path):
    write(voc(tmp_path) / "ImageSets/Main/val.txt", "a")
    write(tmp_path / "ImageSets/Main/cat_val.txt", "a -1")
    assert read(tmp_path, split="valid").info.size == 1


def test_a_blank_size_in_coco_is_measured(tmp_path):
    assert read(coco(tmp_path, images=[IMAGE | {"width": "", "height": ""}]))[0].size == (100, 80)


def test_a_lists_images_come_from_the_folder_that_is_named(tmp_path):
    write(folders(tmp_path, "old", "new") / "new/a.txt", ROW)
    catalog = read(write(tmp_path / "train.txt", "old/a.jpg"), images=tmp_path / "new")
    assert (catalog[0].file, boxes(catalog)) == (str(tmp_path / "new/a.jpg"), [[40, 30, 60, 50]])


def test_a_coco_files_folder_tells_which_splits_image_is_meant(tmp_path):
    photos = folders(tmp_path / "photos", "train", "val")
    path = write(tmp_path / "valid/a.json", json.dumps(document()))
    assert read(path, images=photos)[0].file == str(photos / "val/a.jpg")
