"""Parquet files with their images inside, as Hugging Face lays them out."""

import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from torch.utils.data import Subset

from prefetchd import DataError, ImageData, PrefetchClient, PrefetchError, ops
from prefetchd.data.storage import row_groups
from tests.data.shades import encoded, shade, shown, whole, write_shades


def write(file, numbers, names=None, group=2, **columns):
    images = [{"bytes": encoded(number), "path": None} for number in numbers]
    table = pa.table({"image": images, **(columns or {"label": [n % 2 for n in numbers]})})
    if names:
        label = {"names": names, "_type": "ClassLabel"}
        features = {"label": label, "objects": {"category": {"feature": label, "_type": "List"}}}
        table = table.replace_schema_metadata(
            {"huggingface": json.dumps({"info": {"features": features}})}
        )
    file.parent.mkdir(exist_ok=True)
    pq.write_table(table, file, row_group_size=group)
    return file


@pytest.fixture
def loads(monkeypatch):
    """The row groups that this process has read."""
    found, load = [], row_groups.RowGroups._load
    spy = lambda self, group, row: found.append(group.number) or load(self, group, row)  # noqa: E731
    monkeypatch.setattr(row_groups.RowGroups, "_load", spy)
    return found


def test_files_are_read_in_place_with_each_ones_class_names(tmp_path, on_the_shared_daemon):
    write(tmp_path / "data/train-0.parquet", range(5), ["dog", "cat"])
    write(tmp_path / "data/train-1.parquet", range(5, 8), ["cat", "eel"])
    write(tmp_path / "data/test-0.parquet", [9], ["dog", "cat"], label=[-1])
    for data in (
        ImageData(tmp_path / "data/train-*.parquet", []),
        ImageData(tmp_path, [], split="train"),
    ):
        (batch,) = PrefetchClient(data, 8)
        assert batch.images[:, 0, 0, 0].tolist() == list(map(shade, range(8)))
        assert (data.classes, batch.image_ids) == (["dog", "cat", "eel"], [*range(8)])
        assert batch.labels.tolist() == [0, 1, 0, 1, 0, 2, 1, 2]
    assert ImageData(tmp_path, [], split="test").labels.tolist() == [-1]


def test_objects_are_read_as_hugging_face_nests_them(tmp_path):
    objects = [
        {"id": [7], "bbox": [[10.0, 8, 4, 5]], "category": [1]},
        {"id": [], "bbox": [], "category": []},
    ]
    file = write(tmp_path / "a.parquet", [0, 1], ["dog", "cat"], id=[3, 4], objects=objects)
    batch = whole(data := ImageData(file, [], columns={"extra": ["objects.id", "id"]}))
    assert [target["boxes"].tolist() for target in batch.targets] == [[[10, 8, 14, 13]], []]
    assert data.classes[batch.targets[0]["labels"][0]] == "cat"
    assert (batch.targets[0]["objects.id"].tolist(), batch.extra["id"].tolist()) == ([7], [3, 4])


def test_images_may_be_paths_or_bytes_in_memory(tmp_path):
    paths = [{"bytes": None, "path": name} for name in write_shades(tmp_path, 3)]
    pq.write_table(pa.table({"image": paths, "label": [0, 1, 0]}), tmp_path / "a.parquet")
    for source in (tmp_path / "a.parquet", {"picture": list(map(encoded, range(3)))}):
        assert shown(whole(ImageData(source, [])).images) == {0, 1, 2}


def test_a_shuffle_mixes_a_window_of_row_groups_and_resumes(tmp_path, loads):
    data = ImageData(write(tmp_path / "a.parquet", range(240)), [ops.Mosaic(16)])
    loader = PrefetchClient(data, 8, shuffle=True, seed=0, in_process=True)
    loads.clear()
    batches = iter(loader)
    first = next(batches).indices.tolist()
    assert len(loads) < 40  # Partners cost no further groups.
    state = loader.state_dict()
    order = first + (rest := [index for batch in batches for index in batch.indices.tolist()])
    assert (sorted(order), sorted(loads)) == ([*range(240)], [*range(120)])
    gaps = np.ptp(np.argsort(order).reshape(-1, 2), axis=1)
    assert np.minimum(gaps, 240 - gaps).max() < 3 * row_groups.MOST_MIXED
    assert np.median(gaps) > 8
    loader.load_state_dict(state)
    assert [index for indices in loader.batch_sampler for index in indices] == rest


def test_any_other_order_works_and_says_that_it_is_slow(tmp_path):
    data = ImageData(write(tmp_path / "a.parquet", range(240), group=6), [])
    order = np.random.RandomState(0).permutation(240).tolist()
    for dataset, sampler in ((data, order), (Subset(data, order), None)):
        with pytest.warns(UserWarning, match="slow on Parquet"):
            batch = whole(dataset, sampler=sampler)
        assert batch.images[:, 0, 0, 0].tolist() == list(map(shade, order))


def test_an_image_that_was_overwritten_is_read_again(tmp_path, loads):
    data = ImageData(write(tmp_path / "a.parquet", range(40)), [])
    reader = data._catalog.parts[0].row_groups
    reader._capacity = 500
    for _ in range(2):
        assert [shown(data[index][0]) for index in range(40)] == [{n} for n in range(40)]
    assert len(loads) > 35
    assert os.fstat(reader._scratch).st_size < reader._ring + 1000


def test_damage_and_changes_are_named(tmp_path):
    file = write(tmp_path / "a.parquet", range(4))
    data = ImageData(file, [])
    assert len(data) == 4
    write(file, range(4, 8))
    with pytest.raises(PrefetchError, match=r"a\.parquet/row 3.*changed"):
        data[3]
    for second, cause in ((b"no image", r"a\.parquet/row 1"), (None, "row 1: it has no image")):
        pq.write_table(pa.table({"image": [encoded(0), second]}), file)
        with pytest.raises(PrefetchError, match=cause):
            ImageData(file, [])[1]
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(DataError, match=r"a\.parquet is damaged"):
        len(ImageData(file, []))
