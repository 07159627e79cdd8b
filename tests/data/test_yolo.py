import pytest

from prefetchd.images.image_file import BadImage
from prefetchd_client.errors import DataError
from tests.data.datasets import ROW, boxes, found, image, names, read, write, yolo


@pytest.mark.parametrize(
    "content",
    [
        "0 0,5 0,5 0,2 0,25",
        "0\t0.5\t0.5\t0.2\t0.25\r\n",
        "\n \n0.0  .5 5e-1 +0.2 0.250 \r\r",
        "0,0.5,0.5,0.2,0.25",
        "0, 0.5, 0.5, 0.2, 0.25",
        "0;0,5;0,5;0,2;0,25",
        "# class x y w h\n0\u00a00.5 0.5 0.2 0.25 # a cat",
        ROW.encode("utf-8-sig"),
        ROW.encode("utf-16"),
    ],
)
def test_spellings_of_one_row_agree(tmp_path, content):
    catalog = read(yolo(tmp_path, content))
    assert (boxes(catalog), found(catalog)) == ([[40, 30, 60, 50]], [])


def test_boxes_and_polygons_are_each_read_as_what_they_are(tmp_path):
    catalog = read(yolo(tmp_path, f"{ROW}\n1 0.1 0.25 0.3 0.25 0.3 0.5"), masks=True)
    assert boxes(catalog) == [[40, 30, 60, 50], [10, 20, 30, 40]]
    assert catalog[0].target.outlines[1][0].tolist() == [[10, 20], [30, 20], [30, 40]]


def test_backgrounds_and_stray_files_are_counted(tmp_path):
    yolo(tmp_path, "")
    image(tmp_path / "images/b.jpg")
    write(tmp_path / "labels/c.txt", ROW)
    catalog = read(tmp_path)
    assert [catalog[n].target.boxes.shape for n in (0, 1)] == [(0, 4)] * 2
    assert found(catalog) == ["no_labels", "stray_labels"]


def test_a_box_past_the_edge_is_clipped(tmp_path):
    catalog = read(yolo(tmp_path, "0 0.1 0.5 0.205 0.25\n0 nan 0.5 0.2 0.2"))
    assert (boxes(catalog), found(catalog)) == ([[0, 30, 20.25, 50]], ["clipped_box", "empty_box"])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 50 40 20 20", "50 is not a fraction"),
        ("0 10 10 30 10 30 40", "10 is not a fraction"),
        ("0 0.5 0.5 0.2", "4 values"),
        ("0 0.5 0.5 0.2 0.2 0.9", "6 values"),
        ("0.5 0.5 0.2 0.2 0", "not a whole number"),
        ("-1 0.5 0.5 0.2 0.2", "not a whole number"),
        ("cat 0.5 0.5 0.2 0.2", "'cat' is not a number"),
        ("2 0.5 0.5 0.2 0.2", "class 2 is not among"),
    ],
)
def test_a_bad_row_names_file_line_and_cause(tmp_path, row, cause):
    write(yolo(tmp_path, f"{ROW}\n\n{row}") / "classes.txt", "a\nb")
    with pytest.raises(DataError, match=rf"a\.txt, line 3: .*{cause}"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("file", "content", "classes"),
    [
        ("data.yaml", "names: [no, 010]", ["no", "010"]),
        ("data.yaml", "Names:\r\n\t1: é\r\n\t'0': a\r\n".encode("utf-16"), ["a", "é"]),
        ("mine.yml", "nc: 3", ["0", "1", "2"]),
        ("classes.txt", "a b\r\nc\r\n\r\n", ["a b", "c"]),
        ("labels/classes.txt", "a\nb", ["a", "b"]),
        ("obj.names", "a\nb", ["a", "b"]),
        ("README.txt", "Made in 2024", ["0", "1"]),
    ],
)
def test_names_come_from_wherever_they_are(tmp_path, file, content, classes):
    write(yolo(tmp_path, "1 0.5 0.5 0.2 0.25") / file, content)
    catalog = read(tmp_path)
    assert (catalog.info.classes, names(catalog), found(catalog)) == (classes, classes[1:2], [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("nc: 3\nnames: [a b, c]", "nc: is 3, but there are 2 names"),
        ("names: {0: a, 0: b}", "'0' stands twice"),
        ("names: [a\nnc: 1", "not valid YAML at line 2"),
        ("names: [[a]]", r"names\[0\]"),
        ("names: [é]".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_bad_data_file_names_the_cause(tmp_path, content, cause):
    write(yolo(tmp_path) / "data.yaml", content)
    with pytest.raises(DataError, match=cause):
        read(tmp_path)


@pytest.mark.parametrize(
    "declared",
    [
        "train: ../train/images\nval: ../valid/images",
        "path: /content/data\ntrain: train/images\nval: valid/images\ntest:",
        "train: C:\\data\\train\\images\\\nval: C:\\data\\valid\\images\\",
        "train: [train]\nval: train",
        "train: list.txt",
        "",
    ],
)
def test_declared_splits_count_only_if_they_are_on_disk(tmp_path, declared):
    top = tmp_path / "data"
    yolo(top / "train")
    yolo(tmp_path / "train", name="of another dataset")
    write(top / "list.txt", "./train/images/a.jpg\n")
    path = write(top / "data.yaml", f"{declared}\nnames: [cat]")
    for catalog in (read(path), read(top, split="train"), read(top / "train/images")):
        assert (catalog[0].file, names(catalog)) == (str(top / "train/images/a.jpg"), ["cat"])
    with pytest.raises(DataError, match="no split 'test' on disk"):
        read(top, split="test")


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("images/{}", "labels/{}"),
        ("{}/images", "{}/labels"),
        ("{}", "{}"),
        ("obj_{}_data", "obj_{}_data"),
        ("unpacked/Images/{}/deeper", "unpacked/Labels/{}/deeper"),
    ],
)
def test_splits_share_one_numbering_in_each_layout(tmp_path, images, labels):
    for split, label in (("train", 2), ("valid", 1)):
        image(tmp_path / images.format(split) / "é.1.JPG")
        write(tmp_path / labels.format(split) / "E\u0301.1.TXT", f"{label} 0.5 0.5 0.2 0.25")
    catalog = read(tmp_path, split="val")
    assert (catalog.info.size, catalog.info.classes, names(catalog)) == (1, ["0", "1", "2"], ["1"])
    assert names(read(tmp_path, split="val", classes=["a", "b", "c"])) == ["b"]
    with pytest.raises(DataError, match="several splits"):
        read(tmp_path)


def test_splits_that_list_classes_differently_are_matched_only_by_name(tmp_path):
    write(yolo(tmp_path / "train") / "labels/classes.txt", "a\nb")
    write(yolo(tmp_path / "val") / "labels/classes.txt", "b")
    with pytest.raises(DataError, match="number the classes differently"):
        read(tmp_path, split="val")
    assert read(tmp_path, split="val", classes=["a", "b"])[0].target.labels.tolist() == [1]


def test_images_may_lie_elsewhere(tmp_path):
    write(tmp_path / "notes/a.txt", ROW)
    image(tmp_path / "photos/a.jpg")
    assert boxes(read(tmp_path / "notes", images=tmp_path / "photos")) == [[40, 30, 60, 50]]


@pytest.mark.parametrize(
    ("depth", "points"), [(3, "0.5 0.5 2 0.1 0.1 0"), (2, "0.5 0.5 0 0")], ids=["xyv", "xy"]
)
def test_keypoints_follow_the_box(tmp_path, depth, points):
    yolo(tmp_path, f"{ROW} {points}")
    write(tmp_path / "data.yaml", f"names: [a]\nkpt_shape: [2, {depth}]\nflip_idx: [1, 0]")
    catalog = read(tmp_path, keypoints=True)
    assert catalog[0].target.keypoints.tolist() == [[[50, 40, 2], [0, 0, 0]]]
    assert catalog.mirrored_keypoints == [1, 0]
    assert boxes(read(tmp_path)) == [[40, 30, 60, 50]]


def test_an_edited_label_file_and_a_repaired_image_are_noticed(tmp_path):
    write(yolo(tmp_path) / "images/a.jpg", "no picture")
    with pytest.raises(BadImage, match="damaged"):
        read(tmp_path)[0].open()
    image(tmp_path / "images/a.jpg")
    assert boxes(read(tmp_path)) == [[40, 30, 60, 50]]
    write(tmp_path / "labels/a.txt", "0 0.5 0.5 1 1")
    assert boxes(read(tmp_path)) == [[0, 0, 100, 80]]


def test_darknets_lists_are_splits(tmp_path):
    for name, label in (("a", 0), ("b", 1)):
        image(tmp_path / f"obj/{name}.jpg")
        write(tmp_path / f"obj/{name}.txt", f"{label} 0.5 0.5 0.2 0.25")
    write(tmp_path / "obj.names", "ant\nbee")
    write(tmp_path / "valid.txt", "data\\obj\\b.jpg\r\n")
    assert (names(read(tmp_path)), names(read(tmp_path, split="val"))) == (["ant", "bee"], ["bee"])


def test_a_data_file_with_no_split_on_disk_says_so(tmp_path):
    write(tmp_path / "data.yaml", "train: gone/images\nnames: [a]")
    with pytest.raises(DataError, match=r"None of the splits.*gone/images"):
        read(tmp_path)


def test_bad_labels_beside_images_do_not_pass_for_captions(tmp_path):
    image(tmp_path / "a.jpg")
    write(tmp_path / "a.txt", "0 0.5 0.5")
    with pytest.raises(DataError, match="3 values"):
        read(tmp_path)
