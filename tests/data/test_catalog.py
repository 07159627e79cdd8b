import pytest

from prefetchd.data.origin import describe
from prefetchd_client.errors import DataError
from tests.data.datasets import boxes, coco, found, image, names, read, sheet, voc, write, yolo


def test_checkpoints_keep_their_identities(tmp_path):
    image(tmp_path / "folders/é/x/a.jpg")
    image(tmp_path / "folders/é/b.png")
    assert read(tmp_path / "folders").info.identity == "2 images (fa7cd7ff5d681be9)"
    assert read(coco(tmp_path / "one")).info.identity == "1 images (b642b7d27f36b366)"
    unsized = coco(tmp_path / "two", images=[{"id": "1", "file_name": "a.jpg"}])
    assert read(unsized).info.identity == "1 images (df524bece2a795b7)"


def test_a_plain_folder_has_no_classes(tmp_path):
    image(tmp_path / "b.jpg", (30, 20))
    write(tmp_path / "a.jpg", "no picture")
    write(tmp_path / "b.txt", "A photograph of 3 cats")
    (tmp_path / "results").mkdir()
    catalog = read(tmp_path)
    assert (catalog[1].id, catalog[1].target, catalog.info.classes) == ("b.jpg", -1, [])
    assert (catalog.sizes().tolist(), found(catalog)) == ([[0, 0], [30, 20]], ["not_an_image"])
    image(tmp_path / "results/c.jpg")
    assert read(tmp_path, format="images").annotations()[1].tolist() == [-1] * 3


def test_a_wrapping_folder_is_not_a_class(tmp_path):
    for name in ("ant", "bee"):
        image(tmp_path / f"archive/{name}/a.jpg")
    assert names(read(tmp_path)) == ["ant", "bee"]


def test_a_class_is_one_however_its_accents_are_encoded(tmp_path):
    image(tmp_path / "train/é/a.jpg")
    image(tmp_path / "train/f/a.jpg")
    image(tmp_path / "val/e\u0301/a.jpg")
    assert read(tmp_path, split="val")[0].target == 1
    assert read(tmp_path / "val", classes=["f", "é"])[0].target == 1


def test_joined_datasets_match_classes_by_name(tmp_path):
    write(yolo(tmp_path / "yolo", "0 0.5 0.5 0.2 0.25\n1 0.5 0.5 1 1") / "classes.txt", "zebra\né")
    parts = [tmp_path / "yolo", describe(coco(tmp_path / "coco")), voc(tmp_path / "voc")]
    catalog = read(parts)
    assert (catalog.info.classes, catalog.info.size) == (["zebra", "é", "cat"], 3)
    assert [part.tolist() for part in catalog.annotations()[:2]] == [[0, 2, 3, 4], [0, 1, 1, 2]]
    assert (boxes(catalog, 1), catalog[-1].target.labels.tolist()) == ([[10, 10, 30, 40]], [2])
    assert read(parts, classes=["cat", "é", "zebra"]).annotations()[1].tolist() == [2, 1, 1, 0]
    assert read(parts[::-1]).info.identity != catalog.info.identity
    voc(tmp_path / "voc", sheet("dog"))
    assert not catalog.fresh()


def test_datasets_that_do_not_match_are_not_joined(tmp_path):
    named, unnamed = coco(tmp_path / "coco"), yolo(tmp_path / "yolo")
    image(tmp_path / "folders/cat/a.jpg")
    with pytest.raises(DataError, match=r"has boxes, and .* has a class for each image"):
        read([named, tmp_path / "folders"])
    with pytest.raises(DataError, match="numbers for classes and no names"):
        read([named, unnamed])
    assert names(read([named, describe(unnamed, classes=["é"])])) == ["é", "é"]


@pytest.mark.parametrize(
    "options", [{"path": []}, {"path": 3}, {"classes": "ab"}, {"classes": {"a"}}, {"masks": "no"}]
)
def test_a_bad_description_is_refused_in_the_rank(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        describe(**{"path": "data"} | options)
