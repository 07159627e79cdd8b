"""Tables from Python, and the labels and extras of any table."""

import gc
import json
import pickle
import sys
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from prefetchd import DataError, ImageData, PrefetchClient, ops
from prefetchd.data.storage.arrow import arrow
from tests.data.shades import shade, whole, write_shades


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_shades(tmp_path / "photos", 4)


def table(**columns):
    return {"path": [f"{number}.png" for number in range(4)], **columns}


def rows(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def as_csv(columns):
    pd.DataFrame(columns).to_csv("table.csv", index=False)
    return "table.csv"


def as_lines(columns):
    with open("table.jsonl", "w") as file:
        file.writelines(f"{json.dumps(row)}\n" for row in rows(columns))
    return "table.jsonl"


def opened(source, recipe=(), **columns):
    return ImageData(source, recipe, images="photos", columns=columns or None)


SOURCES = [pd.DataFrame, pl.DataFrame, pa.table, dict, rows, as_csv, as_lines]


@pytest.mark.parametrize("source", SOURCES)
def test_every_kind_of_table_gives_the_same_batch(source):
    more = {"age": [3, 4, 5, 2**40], "mass": [0.5, 1, 2, 3.0], "code": ["007", "8", "9", "é"]}
    given = source(table(a=[1, 0, 1, 0], b=[1, 1, 0, 0], **more))
    data = opened(given, label=["a", "b"], extra=[*more])
    batch = whole(data)
    assert batch.images[:, 0, 0, 0].tolist() == list(map(shade, range(4)))
    assert batch.labels.tolist() == data.labels.tolist() == [[1, 1], [0, 1], [1, 0], [0, 0]]
    assert (data.classes, data.image_ids) == (["a", "b"], table()["path"])
    assert (batch.extra["age"].dtype, batch.extra["mass"].dtype) == (torch.int64, torch.float32)
    for extra in (batch.to("cpu").extra, data.extra, batch.extra):
        assert {name: list(values) for name, values in extra.items()} == more
    assert data[0][2]["code"] == "007"


@pytest.mark.parametrize("source", SOURCES)
def test_numbers_are_regressed_and_lists_are_several_classes(source):
    scores = [0.25, -3.0, 0.0, 2.0]
    batch = whole(opened(source(table(score=scores)), label="score"))
    assert (batch.labels.tolist(), batch.labels.dtype) == (scores, torch.float32)
    assert opened(source(table(age=[3, 9, 0, 1])), values="age").labels.tolist() == [3, 9, 0, 1]
    tags = [["sea lion", "ant"], ["ant"], [], ["sea lion"]]
    data = opened(source(table(tags=tags)), multi_label="tags")
    assert data.classes == ["ant", "sea lion"]
    assert whole(data).labels.tolist() == [[1, 1], [1, 0], [0, 0], [0, 1]]


def test_a_columns_type_says_what_its_label_is():
    assert opened(table(label=[2, 0, 1, 1])).labels.tolist() == [2, 0, 1, 1]
    assert opened(table(target=[2.0, 0, 1, 1])).labels.dtype == np.float32
    assert opened(table(labels=[[0, 2], [1], [], [2]])).labels[0].tolist() == [1, 0, 1]
    assert opened(table(label=np.eye(4).tolist())).labels.tolist() == np.eye(4).tolist()
    kinds = pd.Categorical(["b", "a", "b", "a"], ["c", "b", "a"])
    data = opened(pd.DataFrame(table(label=kinds)).set_index("path"))
    assert (data.classes, data.labels.tolist()) == (["c", "b", "a"], [1, 2, 1, 2])
    spaced = opened(table(tags=["a b", "b", "a", "b a"]), multi_label="tags")
    assert spaced.labels.sum(axis=0).tolist() == [3, 3]


def test_mixing_blends_numbers_as_it_blends_pixels():
    numbers = list(map(shade, range(4)))
    batch = whole(opened(table(level=numbers), [ops.MixUp(5)], values="level"), seed=0)
    assert torch.allclose(batch.labels, batch.images[:, 0, 0, 0].float(), atol=0.51)
    assert (batch.labels % 1).any()


def test_a_column_that_is_an_extra_keeps_its_role():
    data = opened(table(label=[*"abab"], split=["train"] * 4), extra=["label", "path"])
    assert (data.labels.tolist(), list(data.extra["label"])) == ([0, 1, 0, 1], [*"abab"])


def test_each_row_is_a_sample_and_an_image_stays_in_one_part():
    captions = [{"image": f"{n // 2}.png", "caption": f"text {n}"} for n in range(8)]
    data = opened(captions, extra="caption")
    assert whole(data).extra["caption"] == [row["caption"] for row in captions]
    for seed in range(4):
        train, val = data.random_split(0.5, seed=seed)
        assert not {*train.image_ids} & {*val.image_ids}


def boxed():
    counts = [2, 0, 1, 3]
    return table(
        boxes=[[[2 + k, 2, 8 + 2 * k + n, 9] for k in range(c)] for n, c in enumerate(counts)],
        labels=[[n] * count for n, count in enumerate(counts)],
        track_id=[[100 * n + k for k in range(count)] for n, count in enumerate(counts)],
        who=[[f"{n}.{k}" for k in range(count)] for n, count in enumerate(counts)],
        camera=[7, 8, 9, 10],
    )


def nested(columns):
    inner = ["boxes", "labels", "track_id", "who"]
    objects = [rows({name: row[name] for name in inner}) for row in rows(columns)]
    return {"path": columns["path"], "camera": columns["camera"], "objects": objects}


@pytest.mark.parametrize("source", [rows, pl.DataFrame, pd.DataFrame, nested])
def test_extras_follow_their_objects_through_crops_and_mosaics(source):
    data = opened(source(boxed()), extra=["track_id", "who", "camera"])
    batch = whole(data)
    assert [target["boxes"].tolist() for target in batch.targets] == boxed()["boxes"]
    assert [target["who"] for target in batch.to("cpu").targets] == boxed()["who"]
    assert batch.targets[1]["track_id"].dtype == torch.int64
    steps = [ops.Mosaic(24), lambda image, target: (image, target), ops.RandomCrop(20)]
    batch = whole(data.with_recipe(steps), seed=1)
    assert batch.extra["camera"].tolist() == [7, 8, 9, 10]
    assert len({label for target in batch.targets for label in target["labels"].tolist()}) > 1
    for target in batch.targets:
        assert (target["track_id"] // 100).tolist() == target["labels"].tolist()
        assert [f"{t // 100}.{t % 100}" for t in target["track_id"].tolist()] == target["who"]


def test_pseudo_labels_may_be_tensors_and_bring_no_other_image(tmp_path):
    found = {"boxes": torch.tensor([[2.0, 3, 6, 7]]), "labels": torch.tensor([1])}
    empty = {"boxes": torch.zeros(0, 4), "labels": torch.zeros(0, dtype=torch.int64)}
    given = [{"image": tmp_path / "photos/1.png", **found}, {"image": "photos/2.png", **empty}]
    targets = whole(ImageData(given, [])).targets
    assert [target["boxes"].tolist() for target in targets] == [[[2, 3, 6, 7]], []]


def test_a_column_that_arrow_cannot_hold_may_go_unused():
    odd = {"notes": [1, "b", object(), None], "empty": [{}] * 4, "bins": pd.cut(range(4), 2)}
    assert len(opened(pd.DataFrame(table(label=[*"abab"], **odd)))) == 4


def test_polars_has_categories_too():
    for kind, classes in ((pl.Enum([*"cba"]), [*"cba"]), (pl.Categorical, [*"ab"])):
        data = opened(pl.DataFrame(table(label=pl.Series([*"baba"], dtype=kind))))
        assert (data.classes, [classes[label] for label in data.labels]) == (classes, [*"baba"])


def test_only_boxes_make_lists_into_objects():
    lists = {"points": [[[1, 2], [3, 4]]] * 4, "captions": [[{"raw": "a"}, {"raw": "b"}]] * 4}
    extra = whole(opened(table(label=[*"abab"], **lists), extra=[*lists])).extra
    assert extra == lists
    assert opened(boxed() | {"label": ["day"] * 4}).labels[3].tolist() == [3, 3, 3]


@pytest.mark.parametrize("source", [dict, as_csv])
def test_large_extras_keep_their_units_and_the_name_that_was_asked_for(source):
    times = [1.7e9 + number for number in range(4)]
    given = source(table(a=[1, 0] * 2, b=[0, 1] * 2, male=[0] * 4, Time=times))
    data = opened(given, extra=["time", "male"])
    assert (whole(data).extra["time"].tolist(), data.classes) == (times, ["a", "b"])


@pytest.mark.parametrize("source", [dict, as_csv])
@pytest.mark.parametrize("long", [2**53, 2**62])
def test_a_missing_value_does_not_round_long_ids(source, long):
    ids = [long + 1, long + 3, None, 7]
    cells = ids if source is dict else [str(number or "") for number in ids]  # Pandas would round.
    data = opened(source(table(label=["a"] * 4, post=cells)), extra="post")
    assert whole(data).extra["post"] == [str(number or "") for number in ids]


def test_a_repeated_line_does_not_hinder_a_split_by_a_column():
    lines = {"path": ["0.png", "0.png", "1.png", "2.png"], "label": ["None"] * 4}
    data = opened(as_csv(lines | {"Patient": ["p", "p", "q ", "q"]}))
    parts = data.random_split(0.5, groups="patient", stratify="label")
    assert sorted(part.image_ids for part in parts) == [["0.png"], ["1.png", "2.png"]]


def test_coco_has_extras_too(tmp_path):
    images = [{"id": n, "file_name": f"{n}.png", "video": n // 2} for n in range(4)]
    box = {"image_id": 1, "category_id": 1, "bbox": [1, 1, 5, 5]}
    boxes = [box | {"track_id": 8}, box | {"attributes": {"track_id": 9}}]
    content = {"images": images, "annotations": boxes, "categories": [{"id": 1}]}
    images[0]["post"] = 2**53 + 1
    (tmp_path / "a.json").write_text(json.dumps(content))
    batch = whole(opened("a.json", extra=["track_id", "video", "post"]))
    assert batch.extra["post"] == [2**53 + 1, None, None, None]
    assert batch.targets[1]["track_id"].tolist() == [8, 9]
    assert batch.extra["video"].tolist() == [0, 0, 1, 1]
    assert opened("a.json").random_split(0.5, groups="video")[0].image_ids in ([0, 1], [2, 3])
    with pytest.raises(DataError, match="no image or object has 'track'"):
        len(opened("a.json", extra="track"))
    with pytest.raises(DataError, match="Only tables and COCO have extras"):
        len(ImageData("photos", [], format="images", columns={"extra": "track"}))


def test_a_row_for_each_box_has_extras_of_both_kinds():
    flat = {"image": ["0.png"] * 2, "x": [1, 5], "y": [2, 2], "w": [3, 3], "h": [4, 4]}
    flat |= {"label": [*"ab"], "track": [5, 6], "site": ["north"] * 2}
    batch = whole(opened(flat, extra="track", image_extra="site"))
    assert (batch.targets[0]["track"].tolist(), batch.extra) == ([5, 6], {"site": ["north"]})
    with pytest.raises(DataError, match=r"row 1: '0\.png' has other extras"):
        len(opened(flat, image_extra="track"))


@pytest.mark.parametrize(
    ("given", "columns", "cause"),
    [
        (table(a=[1] * 4), {"label": "b"}, r"names 'b', and its columns are \['path', 'a'\]"),
        (table(label=[0.5, 1, np.nan, 2]), {}, "row 2: its label 'label' is missing or NaN"),
        (table(label=["a", None, "b", "a"]), {}, "row 1: its label is missing or NaN"),
        (table(a=[1, 0, 1, None], b=[1] * 4), {"label": ["a", "b"]}, "row 3: its label 'a' is"),
        (table(label=[[1], [2], None, []]), {}, "row 2: a label is missing"),
        (table(label=[[0.5, 1]] * 3 + [[0.5]]), {}, "row 3: its label has 1 numbers"),
        (table(label=[[0, 1], [1, 0]] * 2), {}, "flags or classes"),
        (table(label=[1, 2, "c", 3]), {}, "row 2: its 'label' is 'c'"),
        ([{"image": "0.png", "label": 1}, {"label": 2}], {}, "row 1: it names no image"),
        ([{"image": "0.png"}, "1.png"], {}, "row 1: it is '1.png', not a dict"),
        ({"image": ["0.png", "no.png"], "label": [1, 2]}, {}, r"'no.png' \(row 1\)"),
        ({"image": ["0.png", "0.png"], "label": [1, 2]}, {}, "row 1.*multi_label"),
        (boxed() | {"path": ["0.png", "1.png", "no.png", "3.png"]}, {}, r"'no.png' \(row 2\)"),
        (boxed() | {"labels": [[0, 0], [], [], [1] * 3]}, {}, "row 2: its lists differ in length"),
        (boxed() | {"boxes": [[[1, 2, 3]] * n for n in (2, 0, 1, 3)]}, {}, "row 0.*four numbers"),
        ([{"image": "0.png", "boxes": [[1, 2, 3, np.nan]]}], {}, "row 0: a number of a box is"),
        (table(label=[1]), {}, "columns differ in length"),
        (pd.DataFrame({"image": []}), {}, "no rows"),
    ],
    ids=lambda _: "",
)
def test_a_bad_table_names_its_row(given, columns, cause):
    with pytest.raises(DataError, match=cause):
        len(opened(given, **columns))


def test_without_pyarrow_the_error_says_what_to_install(monkeypatch):
    arrow.cache_clear()
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(DataError, match=r"prefetchd\[tables\]"):
        opened(table())


def test_a_rank_keeps_no_copy_and_equal_tables_are_one(on_the_shared_daemon):
    frame = pd.DataFrame(table(label=[*"abab"], note=["x" * 9999] * 4))
    data, twin, held = opened(frame, extra="note"), opened(frame, extra="note"), weakref.ref(frame)
    frame["label"] = "c"
    del frame
    gc.collect()
    assert (held(), data._origin) == (None, twin._origin)
    assert len(pickle.dumps(data)) < 2000
    (batch,) = PrefetchClient(data, 4)
    assert (batch.labels.tolist(), len(batch.extra["note"][3])) == ([0, 1, 0, 1], 9999)
