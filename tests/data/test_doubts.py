"""Datasets that invite a wrong guess. Each is read rightly, or refused with a keyword to pass."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.data.datasets import (
    BOX,
    IMAGE,
    ROW,
    boxes,
    coco,
    found,
    image,
    names,
    read,
    sheet,
    voc,
    write,
    yolo,
)
from tests.data.test_inputs import RIGHT, notes, refusal, tree
from tests.data.writers import label_map, voc_text

CORNERS = "xmin,ymin,xmax,ymax"


def table(top, content, images="abc"):
    return tree(top, {f"images/{name}.jpg": None for name in images} | {"train.csv": content})


def labels(catalog):
    return catalog.annotations()[1].tolist()


@pytest.mark.parametrize(
    ("content", "expected", "classes"),
    [
        ("filename,label\na.jpg,-1\nb.jpg,1", [0, 1], ["-1", "1"]),
        ("filename,label\na.jpg,1\nb.jpg,NA\nc.jpg,10", [1, 10], None),
        ("filename,label\na.jpg,2\nb.jpg,unknown\nc.jpg,#DIV/0!", [2], None),
        ("filename,label\na.jpg,none\nb.jpg,nan\nc.jpg,cat", [1, 0], ["cat", "none"]),
        ("filename,cat,dog,notes\na.jpg,0,1,blurry\nb.jpg,1,0,", [1, 0], ["cat", "dog"]),
        ("fold,dog,filename,cat\n1,1,a.jpg,0\n0,0,b.jpg,1", [1, 0], ["cat", "dog"]),
        ("filename,class_name,class_id\na.jpg,ant,1\nb.jpg,bee,0", [1, 0], ["bee", "ant"]),
        ("label,region,id\ndog,north,a\ncat,south,b", [1, 0], ["cat", "dog"]),
        ("filename,A+,A-\na.jpg,0,1\nb.jpg,1,0", [1, 0], ["A+", "A-"]),
        ("dog,a.jpg\ncat,b.jpg", [1, 0], ["cat", "dog"]),
        (
            "ImageID,LabelName,Confidence\na,dog,0\na,cat,1\nb,dog,1\nc,cat,0",
            [0, 1],
            ["cat", "dog"],
        ),
        (
            "annotator,choice,id,image,lead_time\n1,dog,7,/data/upload/3/1f2e-a.jpg,2.5\n"
            "1,cat,8,/data/upload/3/77ab-b.jpg,1.5",
            [1, 0],
            ["cat", "dog"],
        ),
    ],
)
def test_a_tables_classes(tmp_path, content, expected, classes):
    for path in (table(tmp_path, content), tmp_path / "train.csv"):
        catalog = read(path)
        assert (labels(catalog), classes or catalog.info.classes) == (
            expected,
            catalog.info.classes,
        )
        assert catalog[0].file == str(tmp_path / "images/a.jpg")


def test_minus_one_beside_zero_and_one_is_the_users_to_settle(tmp_path):
    assert "classes=" in refusal(table(tmp_path, "id,label\na,-1\nb,0\nc,1"))
    assert labels(read(tmp_path, classes=["-1", "0", "1"])) == [0, 1, 2]
    assert names(read(tmp_path, classes=["no", "yes"])) == ["no", "yes"]


@pytest.mark.parametrize("column", ["fold", "patient_id", "has_cactus"])
def test_no_column_is_the_class_by_elimination(tmp_path, column):
    table(tmp_path, f"filename,{column}\na.jpg,1\nb.jpg,0")
    for path in (tmp_path, tmp_path / "train.csv"):
        assert "columns=" in refusal(path)
        assert labels(read(path, columns={"label": column})) == [1, 0]
        assert labels(read(path, columns={"label": None})) == [-1, -1]
    assert "'breed'" in refusal(tmp_path / "train.csv", columns={"label": "breed"})


def test_columns_name_every_role(tmp_path):
    table(tmp_path, "l,t,w,h,photo,what,part\n40,30,20,20,a,cat,fit\n1,2,3,4,b,dog,tune", "ab")
    named = {"image": "photo", "label": "what", "xywh": ["l", "t", "w", "h"], "split": "part"}
    catalog = read(tmp_path, columns=named, split="fit")
    assert (catalog.info.size, boxes(catalog), catalog.info.classes) == (1, RIGHT, ["cat", "dog"])


def test_ids_are_kept_and_no_finding_is_background(tmp_path):
    rows = "a,mass,0,40,30,60,50\nb,No finding,2,,,,\nc,cyst,1,1,2,3,4"
    catalog = read(table(tmp_path, f"image_id,class_name,class_id,{CORNERS}\n{rows}"))
    assert (catalog.info.classes, labels(catalog), boxes(catalog, 1)) == (
        ["mass", "cyst"],
        [0, 1],
        [],
    )


@pytest.mark.parametrize(("written", "stored"), [("1001.0", "1001"), ("17", "00017")])
def test_ids_that_a_spreadsheet_has_respelt(tmp_path, written, stored):
    catalog = read(table(tmp_path, f"id,label\n{written},cat", [stored]))
    assert (catalog[0].file, names(catalog)) == (str(tmp_path / f"images/{stored}.jpg"), ["cat"])


def test_open_images_unknown_group_is_no_crowd(tmp_path):
    rows = "a,cat,0.4,0.6,0.375,0.625,-1\na,cat,0.1,0.6,0.3,0.6,1"
    catalog = read(table(tmp_path, f"ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\n{rows}"))
    assert catalog[0].target.iscrowd.tolist() == [0, 1]


def test_an_image_with_no_row_is_background_unless_it_may_be_another_splits(tmp_path):
    catalog = read(table(tmp_path, f"filename,class,{CORNERS}\na.jpg,cat,40,30,60,50"))
    assert (catalog.info.size, found(catalog)) == (3, ["no_labels"] * 2)
    write(tmp_path / "val.csv", f"filename,class,{CORNERS}\nb.jpg,cat,40,30,60,50")
    for catalog in (read(tmp_path, split="train"), read(tmp_path / "train.csv", format="table")):
        assert (catalog.info.size, found(catalog)) == (1, ["not_annotated"])


@pytest.mark.parametrize(
    ("listed", "stored", "missing"),
    [
        (["day/a.jpg", "night/b.jpg"], ["day/a.jpg", "day/b.jpg"], "1 of the 2"),
        (
            ["day/a.jpg", "night/b.jpg", "night/c.jpg"],
            ["day/a.jpg", "day/b.jpg", "day/c.jpg"],
            "2 of the 3",
        ),
        (["/x/day/a.jpg", "/x/night/b.jpg"], ["day/a.jpg", "day/b.jpg"], "1 of the 2"),
        (["train/a.jpg"], ["val/a.jpg"], "1 of the 1"),
    ],
)
def test_no_other_image_stands_in_for_a_missing_one(tmp_path, listed, stored, missing):
    rows = "".join(f"{name},cat\n" for name in listed)
    tree(tmp_path, dict.fromkeys(stored) | {"labels.csv": f"filename,label\n{rows}"})
    assert missing in refusal(tmp_path / "labels.csv")


def test_bare_names_may_lie_in_several_folders(tmp_path):
    files = {"part_1/a.jpg": None, "part_2/b.jpg": None, "part_2/c.jpg": None}
    tree(tmp_path, files | {"metadata.csv": "image_id,dx\na,mel\nb,mel\nc,nv"})
    assert 'format="table"' in refusal(tmp_path)
    assert names(read(tmp_path, format="table")) == ["mel", "mel", "nv"]


def test_a_data_file_whose_path_is_gone_says_what_was_read(tmp_path):
    write(yolo(tmp_path) / "data.yaml", "path: /gone/pets\ntrain: images\nnames: [cat]")
    assert f"'/gone/pets' does not exist, so {tmp_path}/images was read" in notes(read(tmp_path))


@pytest.mark.parametrize(
    "files",
    [
        {"labels/other.txt": ROW},
        {"labels/1f2e3a4b-a.txt": ROW, "labels/b.txt": ROW},
        {"lables/a.txt": ROW, "data.yaml": "train: images\nnames: [cat]"},
    ],
)
def test_yolo_labels_that_no_image_finds_are_refused(tmp_path, files):
    assert "label file" in refusal(
        tree(tmp_path, {"images/a.jpg": None, "images/b.jpg": None} | files)
    )


def test_empty_label_files_are_background(tmp_path):
    catalog = read(tree(tmp_path, {"obj_train_data/a.jpg": None, "obj_train_data/a.txt": ""}))
    assert (catalog.formats, catalog.info.classes, boxes(catalog)) == (["yolo"], [], [])


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"img/a.jpeg": None, "ann/a.jpeg.json": '{"objects": []}'}, "'ann'"),
        ({"photos/a.jpg": None, "notes/a.json": "{}"}, "notes/a.json"),
        ({"day/a.jpg": None, "night/b.jpg": None, "day/a.xml": sheet()}, "day/a.xml"),
    ],
)
def test_parts_of_a_layout_are_no_classes(tmp_path, files, named):
    assert named in refusal(tree(tmp_path, files))


@pytest.mark.parametrize(
    ("file", "map", "options"),
    [
        ("PNGImages/a.png", "PedMasks/a_mask.png", {}),
        ("images/beagle_1.jpg", "annotations/trimaps/beagle_1.png", {"split": "trainval"}),
        (
            "leftImg8bit/train_extra/ulm/a_leftImg8bit.png",
            "gtCoarse/train_extra/ulm/a_gtCoarse_labelIds.png",
            {"split": "train_extra"},
        ),
        (
            "leftImg8bit/val/ulm/a_leftImg8bit.png",
            "gtFine/val/ulm/a_gtFine_labelIds.png",
            {"split": "val", "images": "leftImg8bit"},
        ),
        (
            "leftImg8bit/val/ulm/a_leftImg8bit.png",
            "gtFine/val/ulm/a_gtFine_labelIds.png",
            {"split": "val", "images": "leftImg8bit/val"},
        ),
    ],
)
def test_an_image_comes_with_its_map(tmp_path, file, map, options):
    label_map(tree(tmp_path, {file: None}) / map)
    if "trimaps" in map:
        tree(tmp_path, {"images/pug_1.jpg": None, "annotations/trainval.txt": "beagle_1 5 2 3"})
        label_map(tmp_path / "annotations/trimaps/pug_1.png")
    if "ulm" in map:
        image(tmp_path / "leftImg8bit/train/jena/b_leftImg8bit.png")
        label_map(tmp_path / "gtFine/train/jena/b_gtFine_labelIds.png")
    catalog = read(
        tmp_path, **options | {k: tmp_path / options[k] for k in options.keys() & {"images"}}
    )
    assert (catalog.info.size, catalog[0].file) == (1, str(tmp_path / file))
    assert catalog[0].targets["label_maps"].file == str(tmp_path / map)


def test_coco_with_no_boxes_gives_each_image_its_class(tmp_path):
    categories = [{"id": 3, "name": "ant"}, {"id": 7, "name": "bee"}]
    path = coco(tmp_path, categories=categories, annotations=[{"image_id": 1, "category_id": 7}])
    assert (read(path).has_boxes, names(read(path))) == (False, ["bee"])


def test_swapped_corners_are_put_in_order(tmp_path):
    reversed_box = BOX | {"bbox": [60, 50, -20, -20]}
    for path in (
        coco(tmp_path / "a", annotations=[reversed_box]),
        voc(tmp_path / "b", sheet(box=(60, 50, 40, 30))),
    ):
        assert (boxes(read(path)), found(read(path))) == (RIGHT, ["reversed_box"])


def test_sizes_in_place_of_corners_are_refused(tmp_path):
    objects = [("cat", (40, 30, 20, 20)), ("cat", (5, 6, 20, 30))]
    assert "seem to be sizes" in refusal(voc(tmp_path, voc_text((100, 80), objects)))


def test_a_box_that_fits_only_the_upright_photo_is_refused(tmp_path):
    path = coco(tmp_path, annotations=[BOX | {"bbox": [10, 70, 20, 25]}])
    assert found(read(path)) == ["clipped_box"]
    image(tmp_path / "a.jpg", orientation=6)
    write(path, json.dumps(json.loads(path.read_text()) | {"images": [IMAGE]}))
    assert "EXIF" in refusal(path)
    assert found(read(path, exif=False)) == ["clipped_box"]


def test_black_shapes_on_a_transparent_ground_stay_visible(tmp_path):
    Image.fromarray(np.array([[[0, 0, 0, 255], [0, 0, 0, 0]]], np.uint8)).save(tmp_path / "a.png")
    assert read(tmp_path)[0].open().decode(1, False)[0, :, 0].tolist() == [0, 255]


def test_a_narrow_range_of_sixteen_bits_needs_both_its_ends(tmp_path):
    Image.fromarray(np.array([[51300, 51700, 52100]], np.uint16)).save(tmp_path / "a.png")
    assert "value_range=(51300, 52100)" in refusal(tmp_path)
    pixels = read(tmp_path, value_range=(51300, 52100))[0].open().decode(1, False)
    assert pixels[0, :, 0].tolist() == [0, 127, 255]


@pytest.mark.parametrize(
    ("classes", "label"), [(["ant", "bee", "cat"], "cat"), (["1", "02", "10"], "10")]
)
def test_a_test_table_is_numbered_as_the_class_folders_are(tmp_path, classes, label):
    tree(tmp_path, dict.fromkeys([*(f"Train/{name}/a.jpg" for name in classes), "Test/b.jpg"]))
    write(tmp_path / "Test.csv", f"Width,ClassId,Path\n100,{label},Test/b.jpg")
    train, test = read(tmp_path, split="train"), read(tmp_path, split="test")
    assert (train.info.classes, test.info.classes, labels(test)) == (classes, classes, [2])


@pytest.mark.parametrize("test", ["test/b.jpg", "test/unknown/b.jpg"])
def test_a_split_with_no_classes_is_said_so(tmp_path, test):
    tree(tmp_path, dict.fromkeys(["train/ant/a.jpg", "train/bee/a.jpg", test]))
    catalog = read(tmp_path, split="test")
    assert (labels(catalog), found(catalog)) == ([-1], ["unlabelled_split"])


def test_a_list_of_names_numbers_voc_and_class_folders_too(tmp_path):
    write(voc(tmp_path / "a") / "classes.txt", "dog\ncat")
    tree(tmp_path / "b", {"cat/a.jpg": None, "dog/a.jpg": None, "classes.txt": "dog\ncat"})
    for top in tmp_path.iterdir():
        assert (read(top).info.classes, found(read(top))) == (["dog", "cat"], [])


def test_a_refusal_says_what_a_near_miss_lacked(tmp_path):
    said = refusal(tree(tmp_path, {"a.jpg": None, "a.json": '{"regions": []}'}))
    assert "As 'labelme' it lacks \"shapes\"" in said


def test_a_table_that_gains_unknown_columns_is_noticed(tmp_path):
    assert labels(read(table(tmp_path, "a.jpg\n"))) == [-1] * 3
    assert "train.csv" in refusal(table(tmp_path, "a.jpg,cat,checked\n", ""))
