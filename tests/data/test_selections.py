"""Splits, selections and joins of an `ImageData`."""

import numpy as np
import pytest
import torch
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    Subset,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from prefetchd import DataError, ImageData, PrefetchClient, ops, recipes
from tests.data.datasets import write
from tests.data.shades import shown, whole, write_shades
from tests.support import make_folders


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    names = write_shades(folder := tmp_path_factory.mktemp("shades"), 60)
    table = {"image": names, "label": [*"a" * 40, *"b" * 15, *"c" * 5]}
    table["patient"] = [f"p{number % 20}" for number in range(60)]
    return ImageData(table, [], images=folder)


def numbers(data):
    return [int(name.removesuffix(".png")) for name in data.image_ids]


def test_a_split_keeps_classes_even_and_groups_whole(data):
    train, val = data.random_split(0.2, stratify=True, seed=0)
    assert np.bincount(val.labels).tolist() == [8, 3, 1]
    assert sorted(numbers(train) + numbers(val)) == [*range(60)]
    assert numbers(val) == numbers(data.random_split(0.2, stratify=data.labels)[1])
    assert numbers(val) != numbers(data.random_split(0.2, stratify=True, seed=1)[1])
    parts = data.random_split([0.6, 0.2, 0.2], groups="patient", stratify=True)
    assert [len({number % 20 for number in numbers(part)}) for part in parts] == [12, 4, 4]
    folds = data.k_fold(5, stratify=True)
    assert sorted(number for _, val in folds for number in numbers(val)) == [*range(60)]
    assert {(len(train), *np.bincount(val.labels)) for train, val in folds} == {(48, 8, 3, 1)}


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda data: data.random_split(20), "between 0 and 1"),
        (lambda data: data.random_split(0.001), "part 1 would be empty"),
        (lambda data: data.random_split(0.2, groups=[1, 2]), "values for 60 images"),
        (lambda data: data.random_split(0.2, groups=[1.0] * 59 + [np.nan]), "image 59"),
        (lambda data: data.select(classes=["z"]), "classes= has .'z'"),
        (lambda data: data.select([]), "no image"),
        (lambda data: data + data.with_recipe([ops.Flip()]), "different recipes"),
    ],
)
def test_what_cannot_be_selected_is_refused(data, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(data)


def test_no_validation_image_reaches_a_training_batch(data, on_the_shared_daemon):
    data = data.with_recipe([ops.Mosaic((16, 24)), ops.CutMix()])
    train, val = data.random_split(0.5, seed=3)
    kept, flags = numbers(train), np.isin(range(60), numbers(train))
    subset, stacked = Subset(data, kept), lambda pairs: [torch.stack([p[0] for p in pairs])]

    def client(dataset, *shuffle, **options):
        return PrefetchClient(dataset, 6, *shuffle, in_process=True, **options)

    loaders = {
        "split": PrefetchClient(train, 6, True),
        "sampler": PrefetchClient(data, 6, sampler=SubsetRandomSampler(kept)),
        "join": client(train.select(slice(10)) + train.select(slice(10, None)), True),
        "subset": client(subset, True),
        "list": client(data, sampler=kept),
        "weighted sampler": client(data, sampler=WeightedRandomSampler(flags * 1.0, 30)),
        "sharded sampler": client(data, sampler=kept, shard=(1, 2)),
        "weights": client(data, weights=flags),
        "subset with a collate_fn": client(subset, collate_fn=stacked),
        "sampler with a collate_fn": client(data, sampler=kept, collate_fn=stacked),
        "split in a DataLoader": DataLoader(train, 6),
        "subset in a DataLoader": DataLoader(subset, 6),
        "subset in a wrapper": client(ConcatDataset([Subset(subset, range(30))])),
        "sampler in a DataLoader": DataLoader(data, 6, sampler=kept),
    }
    for name, loader in loaders.items():
        each = [shown(image) for images, *_ in loader for image in images]
        assert set().union(*each) <= {*kept}, name
        assert max(map(len, each)) > 2, name
    assert shown(whole(data, seed=0).images[kept]) & {*numbers(val)}  # The test can see a leak.
    with pytest.raises(ValueError, match=r"data\.select"):
        PrefetchClient(subset, None)
    with pytest.raises(ValueError, match=r"data\.select"):
        Subset(ConcatDataset([data]), kept)[0]


def test_selections_and_joins_compose_and_resume(data):
    train, val = data.random_split(0.5)
    merged = train.select(classes={"c": "rare", "b": "rare"})
    joined = (merged + val.select([3, 0])).select(slice(1, None))
    expected = [number for number in numbers(train) if number >= 40][1:]
    expected += [numbers(val)[3], numbers(val)[0]]
    assert (numbers(joined), joined.classes) == (expected, ["rare", "a", "b", "c"])
    batch = whole(joined.with_recipe([ops.Flip()]))
    assert batch.labels.tolist() == joined.labels.tolist() == [0] * (len(joined) - 2) + [1, 1]
    assert [shown(image) for image in batch.images] == [{number} for number in expected]

    def client(dataset):
        return PrefetchClient(dataset, 4, True, in_process=True)

    next(batches := iter(loader := client(train)))
    (resumed := client(data.random_split(0.5)[0])).load_state_dict(state := loader.state_dict())
    assert [b.image_ids for b in resumed] == [b.image_ids for b in batches]
    with pytest.raises(DataError, match="other data"):
        client(val).load_state_dict(state)


def test_classes_of_objects_are_merged_and_dropped(coco):
    data = ImageData(coco, recipes.letterbox(32))
    chosen = data.select(classes={data.classes[1]: "thing"})
    assert (chosen.classes, len(chosen)) == (["thing"], len(data))
    counts = [int((labels == 1).sum()) for labels in data.labels]
    assert [target["labels"].tolist() for target in whole(chosen).targets] == [
        [0] * count for count in counts
    ]
    assert [len(labels) for labels in chosen.without_empty_images().labels] == [
        *filter(None, counts)
    ]
    train, val = data.without_empty_images().random_split(0.3, stratify=True)
    assert len((train + val).with_recipe(recipes.faster_rcnn())) == 27


def test_a_split_of_files_that_have_changed_is_refused(tmp_path):
    train, _ = ImageData(make_folders(tmp_path, {"a": 2, "b": 2}), []).random_split(0.5)
    make_folders(tmp_path, {"c": 1})
    with pytest.raises(DataError, match="when it was split"):
        len(train)


def test_a_region_to_ignore_outlasts_a_choice_of_classes(tmp_path):
    write_shades(tmp_path / "image_2", 1)
    lines = (f"{name} 0 0 0 1 1 9 9 0 0 0 0 0 0 0\n" for name in ("Car", "DontCare", "Van"))
    write(tmp_path / "label_2/0.txt", "".join(lines))
    _, target = ImageData(tmp_path, []).select(classes=["Van"])[0]
    assert (target["labels"].tolist(), target["iscrowd"].tolist()) == ([-1, 0], [1, 0])
