"""Datasets whose labels are easily lost or misread, each with its right result."""

import json

import numpy as np
import pytest
from PIL import Image

from prefetchd_client.errors import DataError
from tests.data import writers
from tests.data.datasets import (
    BOX,
    ROW,
    boxes,
    coco,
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

RIGHT = [[40, 30, 60, 50]]
RECTANGLE = {"label": "cat", "shape_type": "rectangle", "points": [[40, 30], [60, 50]]}
CVAT = (
    '<annotations><version>1.1</version><image name="a.jpg" width="100" height="80">'
    '<box label="cat" xtl="40" ytl="30" xbr="60" ybr="50"/></image></annotations>'
)
ROTATED = "<robndbox><cx>50</cx><cy>40</cy><w>20</w><h>20</h><angle>0</angle></robndbox>"


def tree(top, files):
    """A value of None is an image."""
    for name, content in files.items():
        image(top / name) if content is None else write(top / name, content)
    return top


def refusal(path, **options):
    with pytest.raises(DataError) as error:
        read(path, **options)
    return str(error.value)


def notes(catalog):
    return " ".join(catalog.info.notes)


@pytest.mark.parametrize(
    "files",
    [
        {
            "train/a.jpg": None,
            "train/_annotations.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n"
            "a.jpg,100,80,cat,40,30,60,50",
        },
        {"a.jpg": None, "a.json": json.dumps({"shapes": [RECTANGLE]})},
        {"a.jpg": None, "annotations.xml": CVAT},
        {"images/a.jpg": None, "annotations.xml": CVAT},
        {"images/a.jpg": None, "annotations/default.xml": CVAT},
        {
            "training/image_2/a.png": None,
            "training/label_2/a.txt": "cat 0.00 0 -1.5 40 30 60 50 1 1 1 2 2 2 0.1",
            "training/calib/a.txt": "P0: 1 0 0",
            "testing/image_2/a.png": None,
        },
        {"images/a.jpg": None, "labelTxt/a.txt": "40 30 60 30 60 50 40 50 cat 0"},
        {"a.jpg": None, "a.xml": sheet(box=RIGHT[0]).replace("<size>", "<image/><size>")},
        {"a.jpg": None, "a.xml": sheet(box=(), more=ROTATED)},
        {"images/a.jpg": None, "labels/a.txt": ROW, "classes.txt": "1 dog\n0 cat"},
        {
            "images/train/a.jpg": None,
            "images/train/b.jpg": None,
            "labels/train/a.txt": ROW,
            "data.yaml": "train: [images/train/a.jpg]\nnames: [cat]",
        },
    ],
)
def test_one_box_of_a_cat(tmp_path, files):
    catalog = read(tree(tmp_path, files))
    assert (catalog.info.size, boxes(catalog), names(catalog)) == (1, RIGHT, ["cat"])
    assert set(found(catalog)) <= {"no_size"}


@pytest.mark.parametrize(
    ("folder", "file", "content", "expected"),
    [
        ("train", "train/_classes.csv", "filename, cat, dog\na.jpg, 1, 0\nb.jpg, 0, 1", "cat dog"),
        ("images", "train.csv", "image,label\na.jpg,dog\nb.jpg,cat", "dog cat"),
        ("images", "train.txt", "a.jpg 1\nb.jpg 0", "1 0"),
        (
            ".",
            "metadata.jsonl",
            '{"file_name": "a.jpg", "label": "dog"}\n{"file_name": "b.jpg", "label": "cat"}',
            "dog cat",
        ),
    ],
)
def test_classes_in_a_table(tmp_path, folder, file, content, expected):
    tree(tmp_path, {f"{folder}/a.jpg": None, f"{folder}/b.jpg": None, file: content})
    for path in (tmp_path, tmp_path / file):
        assert (names(read(path)), found(read(path))) == (expected.split(), [])


def test_a_map_beside_its_image_is_no_sample(tmp_path):
    writers.label_map(tree(tmp_path, {"a.jpg": None}) / "a_mask.png")
    catalog = read(tmp_path)
    assert (catalog.formats, catalog.info.size, catalog[0].id) == (["label_maps"], 1, "a.jpg")


def test_a_folder_for_predictions_is_no_class(tmp_path):
    tree(tmp_path, dict.fromkeys(["train/cat/a.jpg", "train/dog/a.jpg", "predict/a.jpg"]))
    assert (read(tmp_path).info.classes, found(read(tmp_path))) == (
        ["cat", "dog"],
        ["other_folder"],
    )
    assert read(tmp_path, split="predict").info.size == 1


@pytest.mark.parametrize("above", ["", "pets/", "pets/train/"])
def test_a_tar_of_class_folders(tmp_path, above):
    members = {f"{above}dog/a.jpg": encoded(), f"{above}cat/a.jpg": encoded()}
    assert names(read(shard(tmp_path / "a.tar", members))) == ["dog", "cat"]


def test_cvats_rotation_in_coco(tmp_path):
    turned = BOX | {"bbox": [20, 35, 60, 10], "attributes": {"rotation": 90}}
    assert boxes(read(coco(tmp_path, annotations=[turned]))) == [[45, 10, 55, 70]]


def test_corners_in_coco_are_refused(tmp_path):
    with pytest.raises(DataError, match=r"two corners.*area"):
        read(coco(tmp_path, annotations=[BOX | {"bbox": RIGHT[0], "area": 400}]))
    with pytest.raises(DataError, match=r"two corners.*outside"):
        read(coco(tmp_path, annotations=[BOX | {"bbox": [60, 30, 70 + n, 50]} for n in range(10)]))


def test_what_coco_ignores_is_a_crowd(tmp_path):
    catalog = read(coco(tmp_path, annotations=[BOX | {"ignore": 1}, BOX | {"ignore": 0}]))
    assert catalog[0].target.iscrowd.tolist() == [1, 0]


def test_panoptic_segments(tmp_path):
    segment = {"id": 258, "category_id": 1, "bbox": [40, 30, 20, 20]}
    own = {"image_id": 1, "file_name": "a.png", "segments_info": [segment]}
    path = coco(tmp_path, name="panoptic.json", annotations=[own])
    assert boxes(read(path)) == RIGHT
    ids = np.zeros((80, 100, 3), np.uint8)
    ids[30:50, 40:60] = 2, 1, 0
    Image.fromarray(ids).save(image(tmp_path / "panoptic/a.png"))
    (runs,) = read(path, masks=True)[0].target.outlines
    assert (runs.counts[0], runs.counts[1::2].tolist()) == (40 * 80 + 30, [20] * 20)


@pytest.mark.parametrize("step", [1, -1])
def test_roboflows_unused_category_does_not_split_a_class(tmp_path, step):
    first = coco(tmp_path / "a", categories=[{"id": 0, "name": "cat"}, {"id": 1, "name": "cat"}])
    write(yolo(tmp_path / "b") / "classes.txt", "cat")
    joined = read([first, tmp_path / "b"][::step])
    assert (joined.info.classes, joined.annotations()[1].tolist()) == (["cat"], [0, 0])
    assert read([first, first]).annotations()[1].tolist() == [1, 1]


def test_keypoints_do_not_pass_for_a_polygon(tmp_path):
    yolo(tmp_path, f"{ROW} 0.45 0.4 0.55 0.4 0.5 0.55")
    with pytest.raises(DataError, match="kpt_shape"):
        read(tmp_path)
    assert 'format="yolo"' in refusal(tmp_path, masks=True)
    assert len(read(tmp_path, masks=True, format="yolo")[0].target.outlines) == 1
    assert boxes(read(write(tmp_path / "data.yaml", "kpt_shape: [3, 2]"))) == RIGHT


def test_identical_rows_are_one_object(tmp_path):
    catalog = read(yolo(tmp_path, f"{ROW}\n{ROW}\n1{ROW[1:]}"))
    assert (names(catalog), found(catalog)) == (["0", "1"], ["repeated_object"])


def test_two_images_of_one_label_file_are_both_named(tmp_path):
    image(yolo(tmp_path) / "images/a.png")
    assert "both images/a.jpg and images/a.png" in refusal(tmp_path)
    assert boxes(read(tmp_path, format="yolo"), 1) == RIGHT


@pytest.mark.parametrize("layout", ["images/{}", "{}/images", "{}"])
def test_one_flat_folder_of_labels_serves_every_split(tmp_path, layout):
    train, val = layout.format("train"), layout.format("val")
    tree(tmp_path, {f"{train}/a.jpg": None, f"{val}/b.jpg": None})
    tree(tmp_path, {"labels/a.txt": f"1{ROW[1:]}", "labels/b.txt": ROW})
    catalog = read(tmp_path, split="val")
    assert (boxes(catalog), catalog.info.classes, found(catalog)) == (RIGHT, ["0", "1"], [])
    image(tmp_path / val / "a.jpg")
    assert "either of two images" in refusal(tmp_path, split="val")


def test_names_that_count_from_one_are_ambiguous(tmp_path):
    with pytest.raises(DataError, match="numbers its classes from 1"):
        read(write(yolo(tmp_path) / "classes.txt", "1 cat\n2 dog").parent)
    assert names(read(write(tmp_path / "classes.txt", "0 star\n1 star").parent)) == ["0 star"]


def test_an_empty_class_folder_keeps_its_label(tmp_path):
    (tree(tmp_path, {"ant/a.jpg": None, "cat/a.jpg": None}) / "bee").mkdir()
    catalog = read(tmp_path)
    assert (catalog.annotations()[1].tolist(), found(catalog)) == ([0, 2], ["empty_class"])
    assert "bee" in notes(catalog)


def test_numbered_class_folders_keep_their_numbers(tmp_path):
    tree(tmp_path, {f"{number}/a.jpg": None for number in range(12)})
    catalog = read(tmp_path)
    assert (catalog[10].id, catalog[10].target) == ("10/a.jpg", 10)
    assert found(catalog) == ["number_order"]
    assert read(tmp_path, classes=sorted(map(str, range(12))))[10].target == 2


def test_twelve_bits_in_sixteen(tmp_path):
    Image.fromarray(np.array([[0, 2048, 4095]], np.uint16)).save(tmp_path / "a.png")
    assert "max_value=4095" in refusal(tmp_path)
    catalog = read(tmp_path, max_value=4095)
    assert (catalog[0].open().decode(1, False)[0, :, 0].tolist(), found(catalog)) == (
        [0, 127, 255],
        [],
    )


def test_a_tiff_of_five_bands(tmp_path):
    first, *others = (Image.new("L", (8, 6), band) for band in range(5))
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    assert "several pages" in refusal(tmp_path)
    assert read(tmp_path, format="images").info.size == 1


@pytest.mark.skipif(".avif" not in Image.registered_extensions(), reason="Pillow has no AVIF")
def test_avif(tmp_path):
    pixels = read(image(tmp_path / "a.avif").parent)[0].open().decode(1, False)
    assert abs(pixels - np.array([200, 100, 50])).max() < 4


UNKNOWN = {
    "via.json": json.dumps({"a.jpg1": {"filename": "a.jpg", "regions": [{"x": 1}]}}),
    "export.json": json.dumps([{"image": "a.jpg", "annotations": [{"label": "cat"}]}]),
    "ann/a.jpg.json": json.dumps({"objects": [{"classTitle": "cat", "points": {}}]}),
    "things.xml": '<dataset><image file="a.jpg"><box top="1" left="2"/></image></dataset>',
    "wider.txt": "a.jpg\n1\n40 30 20 20 0 0 0\n",
    "gt/gt_a.txt": "40,30,60,50,word",
    "a.mat": b"MATLAB\0",
    "labels.xlsx": b"PK\3\4",
    "scores.csv": "image,age,weight\na.jpg,3.5,4.25\n",
}


@pytest.mark.parametrize("file", UNKNOWN)
@pytest.mark.parametrize("folder", [".", "images"])
def test_a_format_that_is_not_known_is_named(tmp_path, folder, file):
    tree(tmp_path, {f"{folder}/a.jpg": None, file: UNKNOWN[file]})
    said = refusal(tmp_path)
    assert file in said
    assert "format=" in said
    assert "unread_annotations" not in found(read(tmp_path, format="images"))


@pytest.mark.parametrize("file", ["train.csv", "labels/a.json"])
def test_annotations_beside_the_folder_that_is_given_are_named(tmp_path, file):
    tree(tmp_path, {"photos/a.jpg": None, file: "image,label\na.jpg,cat"})
    assert file in notes(read(tmp_path / "photos"))


def test_a_second_format_is_named_unless_one_is_chosen(tmp_path):
    path = coco(tree(tmp_path, {"annotations.xml": CVAT}))
    assert "annotations.xml" in notes(read(tmp_path))
    assert not notes(read(path)) + notes(read(tmp_path, format="coco"))
    assert boxes(read(tmp_path, format="cvat")) == RIGHT
    writers.label_map(voc(tmp_path / "voc") / "SegmentationClass/a.png")
    assert "label_maps=True" in notes(read(tmp_path / "voc"))


def test_what_is_no_annotation_raises_no_doubt(tmp_path):
    files = {
        "README.txt": "See a.jpg for the bbox, label and class.",
        "requirements.txt": "torch",
        "train.txt": "images/a.jpg",
        "results.csv": "epoch,box_loss\n1,0.5",
        "sample_submission.csv": "image,label\na.jpg,0",
        "images/a.npy": b"\x93NUMPY",
    }
    assert found(read(tree(yolo(tmp_path), files))) == []


def test_a_split_with_no_labels_is_still_read(tmp_path):
    tree(tmp_path, {"train/a.jpg": None, "test/b.jpg": None, "train.csv": "id,label\na,cat"})
    catalog = read(tmp_path, split="test")
    assert (catalog.formats, catalog[0].id, found(catalog)) == (
        ["images"],
        "b.jpg",
        ["unlabelled_split"],
    )


@pytest.mark.parametrize("odd", ["depth_gt", "train/x"])
def test_a_folder_that_seems_no_class_is_named(tmp_path, odd):
    tree(tmp_path, dict.fromkeys(["cat/a.jpg", "dog/a.jpg", f"{odd}/b.jpg", f"{odd}2/b.jpg"]))
    assert 'format="folders"' in refusal(tmp_path)
    assert found(read(tmp_path, format="folders")) == []


def test_class_folders_win_over_a_table_of_them(tmp_path):
    tree(tmp_path, {"dog/a.jpg": None, "cat/a.jpg": None, "a.csv": "path,label\ndog/a.jpg,x"})
    assert (names(read(tmp_path)), found(read(tmp_path))) == (
        ["cat", "dog"],
        ["unread_annotations"],
    )


def test_a_folder_of_lists_does_not_make_class_folders_yolo(tmp_path):
    tree(tmp_path, dict.fromkeys(["train/cat/a.jpg", "train/dog/b.jpg", "val/cat/c.jpg"]))
    write(tmp_path / "labels/train.txt", "cat/a.jpg 0\ndog/b.jpg 1")
    assert names(read(tmp_path, split="train")) == ["cat", "dog"]


def test_cvats_rotation_in_voc(tmp_path):
    turned = (
        "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    )
    assert boxes(read(voc(tmp_path, sheet(box=(20, 35, 80, 45), more=turned)))) == [
        [45, 10, 55, 70]
    ]


def test_vocs_boxes_count_only_in_objects_that_were_not_erased(tmp_path):
    assert boxes(read(voc(tmp_path / "a", sheet(more="<deleted>1</deleted>")))) == []
    with pytest.raises(DataError, match="has boxes, and no <object>"):
        read(voc(tmp_path / "b", sheet().replace("object", "defect")))


def test_a_box_before_its_polygon_is_no_part_of_it(tmp_path):
    catalog = read(yolo(tmp_path, f"{ROW} 0.4 0.375 0.6 0.375 0.5 0.625"), masks=True)
    assert (boxes(catalog), found(catalog)) == (RIGHT, [])
    assert catalog[0].target.outlines[0][0].tolist() == [[40, 30], [60, 30], [50, 50]]


def test_one_reversed_box_does_not_hide_corners_in_coco(tmp_path):
    given = [BOX | {"bbox": RIGHT[0], "area": 400}] * 200 + [BOX | {"bbox": [9, 9, 1, 1]}]
    with pytest.raises(DataError, match="two corners"):
        read(coco(tmp_path, annotations=given))


def test_classes_that_differ_only_in_case_are_named(tmp_path):
    voc(voc(tmp_path), sheet("Cat", file="b.jpg"), "b")
    assert "'Cat' and 'cat'" in refusal(tmp_path)
    assert names(read(tmp_path, classes=["cat"])) == ["cat", "cat"]
    assert names(read(tmp_path, classes=["cat", "Cat"])) == ["cat", "Cat"]


@pytest.mark.parametrize("content", ["a.jpg dog\nb.jpg cat", "id,label\na,dog\nb,cat"])
def test_labels_txt_may_be_a_table(tmp_path, content):
    tree(tmp_path, {"images/a.jpg": None, "images/b.jpg": None, "labels.txt": content})
    for path in (tmp_path, tmp_path / "labels.txt"):
        assert (names(read(path)), found(read(path))) == (["dog", "cat"], [])


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("labels.txt", "3\n"),
        ("targets.csv", "row,label\n1,3"),
        ("labels.npy", b"\x93NUMPY"),
        ("img_1.yaml", "class: cat"),
    ],
)
def test_labels_that_name_no_image_are_named(tmp_path, file, content):
    assert file in refusal(tree(tmp_path, {"img_1.jpg": None, file: content}))


def test_a_table_beside_shards_with_no_labels_is_named(tmp_path):
    shard(tmp_path / "0.tar", {"a.jpg": encoded()})
    assert "all.csv" in refusal(write(tmp_path / "all.csv", "image,label\na.jpg,cat").parent)


@pytest.mark.parametrize(
    "members",
    [["images/a.jpg", "masks/a.png"], ["a.jpg", "a_mask.png"], ["train/a.jpg", "test/b.jpg"]],
)
def test_a_tar_of_another_layout_is_refused(tmp_path, members):
    assert "Unpack it" in refusal(shard(tmp_path / "a.tar", dict.fromkeys(members, encoded())))


def test_what_cannot_be_seen_is_no_part_of_a_class_name(tmp_path):
    path = coco(tmp_path, categories=[{"id": 1, "name": " cafe\u0301\xa0noir\0"}])
    assert names(read(path)) == names(read(path, classes=["caf\xe9 noir"])) == ["caf\xe9 noir"]
