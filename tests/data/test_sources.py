import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from prefetchd import DataError, ImageData, PrefetchError
from prefetchd.data.formats import large_json
from prefetchd.data.storage.path import DataPath
from tests.data.datasets import BOX, IMAGE, document
from tests.support import make_coco, make_folders, picture


def coco_data(folder, content, **options):
    picture(100, 80).save(folder / "a.jpg")
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    (folder / "a.json").write_bytes(data)
    return ImageData(folder / "a.json", [], **options)


@pytest.mark.parametrize(
    "content",
    [
        document(),
        dict(reversed(document().items())),
        document(annotations=[BOX | {"image_id": "1", "category_id": 1.0, "area": None, "x": {}}]),
        document(annotations=[BOX | {"bbox": ["10", "10.0", 2e1, 30], "iscrowd": False}]),
        document(
            annotations=[BOX | {"iscrowd": 0.0}, BOX | {"bbox": []}, BOX | {"bbox": [None] * 4}]
        ),
        document(
            images=[{"id": 2**40, "file_name": "a.jpg"}], annotations=[BOX | {"image_id": 2**40}]
        ),
        document(info={"score": float("nan"), "note": 'a "NaN" \\'}),
        json.dumps(document(), indent=2, ensure_ascii=False).encode("utf-8-sig"),
        json.dumps(document(), ensure_ascii=False).encode("utf-16"),
    ],
)
def test_spellings_of_one_coco_file_agree(tmp_path, content):
    data = coco_data(tmp_path, content)
    target = data[0][1]
    assert (target["boxes"].tolist(), target["area"].tolist()) == ([[10, 10, 30, 40]], [600])
    assert data.classes == ["é"]


def test_bad_boxes_are_mended_and_counted(tmp_path):
    changes = [{"bbox": [10, 10, 5, 0]}, {"bbox": [90, -5, 20, 20]}, {"image_id": 9}]
    data = coco_data(tmp_path, document(annotations=[BOX | change for change in changes]))
    assert data[0][1]["boxes"].tolist() == [[90, 0, 100, 15]]
    assert [note[-3:] for note in data._catalog.info.notes] == [": 1"] * 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"[1]", "one JSON object"),
        (b'{"images": [}', "not valid JSON"),
        (b'{"images": ' + b"[" * 100_000, "nested too deeply"),
        (json.dumps(document(), ensure_ascii=False).encode("cp1252"), "Save it as UTF-8"),
        ({"annotations": []}, 'no "images"'),
        (document(images={}), '"images" must be a list'),
        (document(images=[], annotations=[]), "holds no images"),
        (document(images=[IMAGE, IMAGE]), "two images have the id 1"),
        (document(images=[IMAGE | {"file_name": "b.jpg"}]), "'b.jpg'.*images="),
        (document(annotations=[BOX, BOX | {"bbox": "box"}]), r"annotations\[1\]\.bbox"),
        (document(annotations=[BOX | {"bbox": [1, 2]}]), "x, y, width, height"),
        (document(annotations=[BOX | {"category_id": 2}]), "category id 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_coco_file_names_the_cause(tmp_path, content, cause):
    with pytest.raises(DataError, match=cause):
        len(coco_data(tmp_path, content))


def test_an_image_of_another_size_than_annotated_is_an_error(tmp_path):
    data = coco_data(tmp_path, document(images=[IMAGE | {"width": 200}]))
    with pytest.raises(PrefetchError, match="100 × 80, but its annotations are for 200 × 80"):
        data[0]


@pytest.mark.parametrize(("width", "height"), [(80, 100), (100, 80)])
def test_the_annotated_size_decides_whether_exif_applies(tmp_path, width, height):
    data = coco_data(tmp_path, document(images=[IMAGE | {"width": width, "height": height}]))
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(100, 80).save(tmp_path / "a.jpg", exif=exif)
    assert data[0][0].shape == (3, height, width)


tricky = st.recursive(
    st.sampled_from(['},{"k":', "\\", '"', "NaN", 1, float("nan")]),
    lambda inner: st.lists(st.fixed_dictionaries({"k": inner}), max_size=3),
)


@given(st.lists(tricky, max_size=12), st.integers(1, 40), st.sampled_from([None, 1]))
def test_records_are_the_same_wherever_the_text_is_cut(tmp_path, values, chunk, indent):
    text = json.dumps({"a": [{"k": value} for value in values]}, indent=indent)
    (tmp_path / "a.json").write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(large_json, "_CHUNK", chunk)
        chunks = large_json.LargeJson(DataPath(tmp_path / "a.json")).records("a", dict)
        records = [record for some, _ in chunks for record in some]
    assert records == json.loads(text, parse_constant=lambda _: None)["a"]


def test_cocos_own_layout_is_recognised(tmp_path):
    (tmp_path / "annotations").mkdir()
    for split, count in (("train2017", 3), ("val2017", 2)):
        path = make_coco(tmp_path / "new" / split, count)
        (path.parent / "images").rename(tmp_path / split)
        (tmp_path / f"annotations/captions_{split}.json").write_text('{"images": []}')
        path.rename(tmp_path / f"annotations/instances_{split}.json")
    assert [len(ImageData(tmp_path, [], split=name)) for name in ("train", "val2017")] == [3, 2]
    with pytest.raises(DataError, match=r"several splits.*split="):
        len(ImageData(tmp_path, []))
    with pytest.raises(DataError, match="no split 'test'"):
        len(ImageData(tmp_path, [], split="test"))


def test_splits_of_class_folders_share_one_numbering(tmp_path):
    make_folders(tmp_path / "train", {"ant": 1, "bee": 1, "cat": 1})
    make_folders(tmp_path / "valid", {"cat": 1})
    assert ImageData(tmp_path, [], split="val")[0][1] == 2
    assert ImageData(tmp_path / "valid", [], classes=["dog", "cat"])[0][1] == 1
    with pytest.raises(DataError, match="class 'cat', and classes= lacks it"):
        len(ImageData(tmp_path / "valid", [], classes=["dog"]))


def test_coco_splits_share_one_numbering(tmp_path):
    def split(name, categories):
        (tmp_path / name).mkdir(exist_ok=True)
        listed = [{"id": key, "name": value} for key, value in categories.items()]
        coco_data(tmp_path / name, document(categories=listed))

    split("train", {0: "cat", 1: "dog"})
    split("valid", {1: "dog"})
    assert ImageData(tmp_path, [], split="val")[0][1]["labels"].tolist() == [1]
    split("train", {1: "cat", 2: "dog"})
    with pytest.raises(DataError, match="classes="):
        len(ImageData(tmp_path, [], split="val"))
    named = ImageData(tmp_path, [], split="val", classes=["cat", "ant", "dog"])
    assert named[0][1]["labels"].tolist() == [2]


def test_splits_and_classes_are_not_taken_for_each_other(tmp_path):
    tiny = make_folders(
        tmp_path / "a", {"train/n1/images": 1, "train/n2/images": 1, "val/images": 1}
    )
    assert ImageData(tiny, [], split="train").classes == ["n1", "n2"]
    vehicles = make_folders(tmp_path / "b", {"car": 1, "train/steam": 1})
    (vehicles / "meta.json").write_text('{"categories": ["car", "train"]}')
    assert ImageData(vehicles, []).classes == ["car", "train"]
    with pytest.raises(DataError, match="several splits"):
        len(ImageData(make_folders(tmp_path / "c", {"train": 1, "test": 1}), []))


def test_litter_is_neither_sample_nor_class(tmp_path):
    make_folders(tmp_path, {"a": 2, "a/deeper": 1, "__MACOSX": 1, ".ipynb_checkpoints": 1})
    for name in ("._0.jpg", "Thumbs.db", "notes.txt"):
        (tmp_path / "a" / name).touch()
    data = ImageData(tmp_path, [])
    assert (len(list(data)), data.classes) == (3, ["a"])
    assert data._catalog.info.notes == ["files not named like images, left out: 1"]


@pytest.mark.parametrize("above", ["", "2007/"])
def test_an_unknown_detection_layout_does_not_pass_for_classes(tmp_path, above):
    make_folders(tmp_path, {f"{above}images": 1, f"{above}labels": 1, "2012": 1})
    with pytest.raises(DataError, match="not a dataset in a format"):
        len(ImageData(tmp_path, []))


def test_a_used_dataset_pickles_small(coco):
    data = ImageData(coco, [])
    assert len(data) == len(pickle.loads(pickle.dumps(data))) == 37
    assert len(pickle.dumps(data)) < 1000
